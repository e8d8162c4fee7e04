//! The section on model compression.

use flowwarden_shrink::{CompressionResult, ModelMetrics};

use super::format_optional;
use crate::format::{format_count, format_number, format_percent};
use crate::{Document, TextTable};

/// Adds the candidates, and the metrics before and after compression.
pub fn add_shrink_result(
    document: &mut Document,
    CompressionResult { candidates, before, after, training_overlap, .. }: &CompressionResult,
) {
    if let Some(fraction) = training_overlap.filter(|&fraction| fraction >= 0.1) {
        document.add_warning(format!(
            "The model was trained on about {:.0}% of the distinct rows that are held out, which flatters it and makes \
             smaller ones look worse. Give the options for the split that `train` had.",
            fraction * 100.0
        ));
    }
    if !candidates.is_empty() {
        document.add_heading("Tried, on half of the held-out rows");
        let mut table_view = TextTable::new(["Stage", "Candidate", "Model (bytes)", "Accuracy (points)", "Outcome"]);
        for candidate in candidates {
            let outcome = candidate
                .rejection_reason
                .clone()
                .unwrap_or(if candidate.kept { "kept" } else { "good, but larger" }.into());
            let change = format!("{:+.2}", candidate.accuracy_change * 100.0);
            table_view.add_row([
                candidate.stage.to_string(),
                candidate.name.clone(),
                format_count(candidate.model_bytes),
                change,
                outcome,
            ]);
        }
        document.add_table(table_view);
    }
    document.add_heading(format!("Before and after, on the other {} rows", format_count(after.test.rows)));
    let mut table_view = TextTable::new(["", "Before", "After", "Change"]);
    let mut add_rate = |name: &str, get_value: &dyn Fn(&ModelMetrics) -> Option<f64>| {
        if let (Some(old), Some(new)) = (get_value(before), get_value(after)) {
            table_view.add_row([
                name.into(),
                format_percent(old),
                format_percent(new),
                format!("{:+.2} points", (new - old) * 100.0),
            ]);
        }
    };
    add_rate("Accuracy", &|metrics| Some(metrics.test.accuracy));
    add_rate("Macro-F1", &|metrics| Some(metrics.test.macro_f1));
    add_rate("False alarms", &|metrics| metrics.test.binary.as_ref()?.false_alarm_rate);
    for (index, class) in before.classes.iter().enumerate().filter(|(_, class)| class.rows > 0) {
        let recall = |metrics: &ModelMetrics| Some(metrics.classes[index].correct as f64 / class.rows as f64);
        add_rate(&format!("Recall of {} ({})", class.name, format_count(class.rows)), &recall);
    }
    let mut add_cost = |name: &str, get_value: fn(&ModelMetrics) -> Option<f64>| {
        let [old, new] = [before, after].map(get_value);
        let ratio = |(old, new): (f64, f64)| {
            format!("{:.1}x {}", (old / new).max(new / old), if new > old { "more" } else { "less" })
        };
        let text = |value: f64| if value < 100.0 { format_number(value) } else { format_count(value as u64) };
        table_view.add_row([
            name.into(),
            format_optional(old, text),
            format_optional(new, text),
            format_optional(old.zip(new), ratio),
        ]);
    };
    add_cost("Size (bytes)", |metrics| Some(metrics.cost.model_bytes as f64));
    add_cost("Latency (µs a row, in batches, one core)", |metrics| Some(metrics.cost.microseconds_per_row));
    add_cost("Memory (bytes)", |metrics| Some(metrics.cost.memory_bytes? as f64));
    add_cost("Estimated energy (µJ a row)", |metrics| Some(metrics.cost.microjoules_per_row));
    document.add_table(table_view);
}
