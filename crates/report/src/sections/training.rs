//! The sections on training.

use flowwarden_models::experiment::ExperimentResult;
use flowwarden_models::learners::LearningCurve;
use flowwarden_models::{Model, StageLog};
use flowwarden_tables::format_names;

use super::top_indices;
use crate::format::{format_count, format_number, format_percent};
use crate::plots::{Axis, Plot, Series, plot_bars, plot_lines};
use crate::{Document, TextTable};

/// Adds the logs of the hyperparameter search, the preprocessing steps and the learners.
pub fn add_training(document: &mut Document, outcome: &ExperimentResult) {
    let (model, seconds) = (&outcome.model, outcome.seconds);
    document.add_heading("Training");
    let times = [
        ("search", seconds.search),
        ("steps", seconds.prepare),
        ("resampling", seconds.resample),
        ("fitting", seconds.fit),
    ];
    let times: Vec<String> = times
        .iter()
        .filter(|(name, time)| *time >= 0.05 || *name == "fitting")
        .map(|(name, time)| format!("{name} {time:.1} s"))
        .collect();
    document.add_paragraph(format!(
        "Recipe `{}`, task {}, seed {}: {}.",
        model.recipe_name,
        model.task,
        model.seed,
        times.join(", ")
    ));
    if let Some(threshold) = model.chosen_threshold {
        document.add_paragraph(format!("A row is an attack above a probability of {threshold}."));
    }
    if !outcome.search.is_empty() {
        let mut table_view = TextTable::new(["Random search", "Macro-F1", ""]);
        for trial in &outcome.search {
            let settings =
                if trial.settings.is_empty() { "the recipe as it stands".into() } else { trial.settings.join(" ") };
            table_view.add_row([settings, format_percent(trial.macro_f1), format_chosen(trial.chosen)]);
        }
        document.add_table(table_view);
    }
    outcome.stages.iter().for_each(|log| add_stage(document, model, log));
}

fn format_chosen(chosen: bool) -> String {
    if chosen { "chosen" } else { "" }.into()
}

fn add_stage(document: &mut Document, model: &Model, log: &StageLog) {
    if !log.alternatives.is_empty() {
        let mut table_view = TextTable::new([
            &format!("Alternatives, {}", log.stage),
            "Validation accuracy",
            "Macro-F1",
            "µs per row",
            "",
        ]);
        for trial in &log.alternatives {
            table_view.add_row([
                trial.name.clone(),
                format_percent(trial.accuracy),
                format_percent(trial.macro_f1),
                format_number(trial.microseconds_per_row),
                format_chosen(trial.chosen),
            ]);
        }
        document.add_table(table_view);
    }
    let steps = &log.pipeline.steps;
    if steps.iter().any(|step| ["select", "union"].contains(&step.step.as_str()))
        && steps.iter().all(|step| step.step != "pca")
    {
        let features = &log.pipeline.features;
        document.text_only(|document| {
            document.add_paragraph(format!("Selected for the {} stage: {}.", log.stage, format_names(features)))
        });
        document.html_only(|document| {
            document.add_paragraph(format!("Selected for the {} stage: `{}`.", log.stage, features.join("`, `")))
        });
    }
    document.html_only(|document| {
        let mut table_view = TextTable::new([
            &format!("Steps, {} stage", log.stage),
            "Rows",
            "Change",
            "Smallest class",
            "Largest class",
            "Columns",
            "Seconds",
        ]);
        let mut before = None;
        for step in steps {
            let rows: usize = step.rows.iter().sum();
            let change = match before.replace(rows) {
                Some(before) if before != rows => {
                    format!("{}{}", if rows > before { '+' } else { '-' }, format_count(rows.abs_diff(before)))
                }
                _ => String::new(),
            };
            let [min_rows, max_rows] =
                [step.rows.iter().min(), step.rows.iter().max()].map(|rows| format_count(*rows.unwrap_or(&0)));
            table_view.add_row([
                step.step.clone(),
                format_count(rows),
                change,
                min_rows,
                max_rows,
                format_count(step.columns),
                format!("{:.2}", step.seconds),
            ]);
        }
        document.add_table(table_view);
        if log.validation_rows > 0 {
            document.add_paragraph(format!(
                "{} further rows were set aside for validation before any step.",
                format_count(log.validation_rows)
            ));
        }
    });
    log.pipeline.curves.iter().for_each(|curve| document.add_plot(plot_learning_curve(log, curve)));
    let importance = &log.pipeline.importance;
    let shown = top_indices(importance.iter().map(|&fraction| fraction.into()), 15)
        .into_iter()
        .filter(|&column| importance[column] > 0.0);
    let shown: Vec<_> =
        shown.map(|column| (model.fields[column].name.as_str(), f64::from(importance[column]) * 100.0, 0)).collect();
    if let Some(first) = shown.first() {
        document.add_plot(plot_bars(
            &format!("Feature importance, {} stage", log.stage),
            &Axis::linear("% of the total", [0.0, first.1]),
            &shown,
        ));
    }
}

fn plot_learning_curve(log: &StageLog, curve: &LearningCurve) -> Plot {
    let series = |(name, values): (&str, &Vec<f32>)| Series {
        name: name.into(),
        points: (1..).zip(values).map(|(step, &value)| [f64::from(step), value.into()]).collect(),
    };
    let series: Vec<Series> = [("training", &curve.train), ("validation", &curve.validation)]
        .into_iter()
        .filter(|s| !s.1.is_empty())
        .map(series)
        .collect();
    let values = |axis: usize| series.iter().flat_map(|series| &series.points).map(move |point| point[axis]);
    let axes = [Axis::linear(&curve.unit, values(0).chain([0.0, 5.0])), Axis::logarithmic(&curve.name, values(1))];
    plot_lines(&format!("Learning curve, {} stage", log.stage), axes, &series)
}

/// Adds, in HTML only, the `command` that reproduces a run and the name and text of each recipe.
pub fn add_provenance(document: &mut Document, command: &str, recipes: &[(&str, &str)]) {
    document.html_only(|document| {
        document.add_heading("To repeat this");
        document.add_paragraph(format!("With flowwarden {}:", env!("CARGO_PKG_VERSION")));
        document.add_code(command);
        for (name, text) in recipes {
            document.add_paragraph(format!("The recipe `{name}`, as it was run:"));
            document.add_code(*text);
        }
    });
}
