//! The reasons for a verdict: the features with the largest Shapley values, as sentences with the observed values.

use flowwarden_common::text::{Thousands, escape_unprintable};
use flowwarden_explain::{Explainer, ExplainerSettings, ExplanationMethod, Target};
use flowwarden_flows::features::{FEATURE_COUNT, FEATURES, Feature, FeatureType, FeatureUnit, Features};
use flowwarden_models::{Field, Scorer, TrainingControl};

use crate::{Reason, display};

const MAX_REASONS: usize = 4;
/// The number of perturbed rows that SHAP evaluates for a gate that is not a tree ensemble.
const SAMPLE_COUNT: usize = 1000;

/// Explains one model's verdicts. It is initialized at the first alert, as most hours have none.
#[derive(Default)]
pub struct ReasonExplainer(Option<Explainer>);

impl ReasonExplainer {
    /// The reasons for the verdict on `features`, most important first.
    pub fn explain(&mut self, scorer: &Scorer, features: &Features) -> Vec<Reason> {
        let weights = self.compute_shapley_values(scorer, &features.values());
        weights.map_or_else(Vec::new, |weights| {
            select_reasons(&weights, features, &find_typical_values(scorer, FEATURE_COUNT))
        })
    }

    /// The same for a `row` of the model's own columns, which have no descriptions. The model's class comes first.
    pub fn explain_columns(&mut self, scorer: &mut Scorer, row: &[f32]) -> Vec<Reason> {
        let mut probabilities = Vec::new();
        scorer.predict_attack_classes(row, &mut probabilities);
        let classes = scorer.attack_class_names().into_iter().zip(&probabilities).filter(|_| probabilities.len() > 1);
        let class =
            classes.max_by(|a, b| a.1.total_cmp(b.1)).map(|(name, _)| (format!("the model's class: {name}"), None));

        let (weights, typical) =
            (self.compute_shapley_values(scorer, row).unwrap_or_default(), find_typical_values(scorer, row.len()));
        let mut columns: Vec<_> =
            (0..weights.len()).filter(|&index| weights[index] > 0.0 && !row[index].is_nan()).collect();
        columns.sort_by(|&a, &b| weights[b].total_cmp(&weights[a]));
        let describe_column = |index: usize| {
            let Field { name, levels } = &scorer.model().fields[index];
            let text = match levels.as_ref().and_then(|levels| levels.get(row[index] as usize)) {
                Some(level) => format!("{name}: {level}"),
                None if typical[index].is_nan() || typical[index] == row[index] => format!("{name}: {}", row[index]),
                None => format!("{name}: {} (typical: {})", row[index], typical[index]),
            };
            (text, Some(weights[index]))
        };
        let reasons = class.into_iter().chain(columns.into_iter().take(MAX_REASONS).map(describe_column));
        reasons.map(|(text, weight)| Reason { text: escape_unprintable(text.as_bytes()).into(), weight }).collect()
    }

    /// The Shapley value of each of `values`.
    fn compute_shapley_values(&mut self, scorer: &Scorer, values: &[f32]) -> Option<Vec<f32>> {
        if self.0.is_none() {
            let settings = ExplainerSettings {
                method: ExplanationMethod::Shap,
                target: Target::Attack,
                samples: SAMPLE_COUNT,
                seed: 0,
            };
            self.0 = Explainer::new(scorer.model(), &scorer.model().background_rows, settings).ok();
        }
        let row = scorer.encode_rows(values);
        let explanations = self.0.as_mut()?.explain(&row, &TrainingControl::default()).ok()?;
        let mut weights = vec![0.0; values.len()];
        for (column, contribution) in scorer.source_columns().zip(explanations.row(0)) {
            weights[column] += contribution;
        }
        Some(weights)
    }
}

/// The median of each feature over the benign half of the model's background rows, which comes first.
fn find_typical_values(scorer: &Scorer, row_width: usize) -> Vec<f32> {
    let (model, mut typical) = (scorer.model(), vec![f32::NAN; row_width]);
    let benign_rows = model.background_rows[..model.background_rows.len() / 2].chunks_exact(model.fields.len().max(1));
    for (input, column) in scorer.source_columns().enumerate() {
        let mut values: Vec<f32> = benign_rows.clone().map(|row| row[input]).filter(|value| !value.is_nan()).collect();
        values.sort_by(f32::total_cmp);
        typical[column] = values.get(values.len() / 2).copied().unwrap_or(f32::NAN);
    }
    typical
}

/// The windows of one quantity form one reason, which shows the window with the largest weight.
fn select_reasons(weights: &[f32], features: &Features, typical: &[f32]) -> Vec<Reason> {
    let values = features.values();
    let get_quantity = |column: usize| {
        let name = FEATURES[column].name;
        ["_1m", "_1h", "_1d"].iter().find_map(|window| name.strip_suffix(window)).unwrap_or(name)
    };
    let mut candidates = Vec::new();
    for column in (0..FEATURE_COUNT).filter(|&column| is_convincing(&FEATURES[column], values[column])) {
        let windows = (0..FEATURE_COUNT).filter(|&other| get_quantity(other) == get_quantity(column));
        let weight: f32 = windows.clone().map(|window| weights[window]).sum();
        if weight > 0.0 && windows.max_by(|&a, &b| weights[a].total_cmp(&weights[b])) == Some(column) {
            candidates.push((column, weight));
        }
    }
    candidates.sort_by(|a, b| b.1.total_cmp(&a.1));
    let to_reason = |(column, weight): (usize, f32)| Reason {
        text: format_reason(&FEATURES[column], values[column], typical[column], features),
        weight: Some(weight),
    };
    candidates.into_iter().take(MAX_REASONS).map(to_reason).collect()
}

/// A count of none or one may move the model, and tells a reader nothing.
fn is_convincing(feature: &Feature, value: f32) -> bool {
    !value.is_nan() && (feature.unit != FeatureUnit::WindowedCount || value >= 1.5)
}

fn format_reason(feature: &Feature, value: f32, typical: f32, features: &Features) -> String {
    let text = format_value(feature, value);
    let description = match feature.unit {
        FeatureUnit::PortClass => return format_port_class(&text, features.resp_port),
        FeatureUnit::Seconds => feature.description.replacen("seconds", "time", 1),
        _ => feature.description.into(),
    };
    let has_scale =
        matches!(feature.kind, FeatureType::Number) && feature.unit != FeatureUnit::Port && !typical.is_nan();
    match has_scale.then(|| format_value(feature, typical)).filter(|typical| *typical != text) {
        Some(typical) => format!("{description}: {text} (typical: {typical})"),
        None => format!("{description}: {text}"),
    }
}

fn format_value(feature: &Feature, value: f32) -> String {
    let level = match feature.kind {
        FeatureType::Category(levels) => levels[value as usize],
        FeatureType::Number => "",
    };
    match feature.unit {
        FeatureUnit::PortClass => level.into(),
        FeatureUnit::Seconds => display::format_duration((f64::from(value) * 1e6) as i64),
        FeatureUnit::Level if level == "-" => "none".into(),
        FeatureUnit::Level => level.replace("orig-", "the source ").replace("resp-", "the destination "),
        FeatureUnit::Share => format!("{:.0}%", 100.0 * value),
        FeatureUnit::Boolean => if value > 0.5 { "yes" } else { "no" }.into(),
        FeatureUnit::LogSpread => format!("by about {:.0}%", 100.0 * value.exp_m1()),
        FeatureUnit::Port => value.to_string(),
        FeatureUnit::Count if value < 9.95 && value.fract() != 0.0 => format!("{value:.1}"),
        FeatureUnit::Count | FeatureUnit::WindowedCount => Thousands(value.round() as u64).to_string(),
    }
}

/// `level` is one of the levels of the `port_class` feature, which never change.
fn format_port_class(level: &str, port: f32) -> String {
    match level {
        "ping" => "it is a ping".into(),
        "none" => "its protocol has no ports".into(),
        "system" | "registered" | "dynamic" => {
            format!("the destination port: {port}, which is none of the common services'")
        }
        _ => format!("it goes to a port for {level}, {port}"),
    }
}
