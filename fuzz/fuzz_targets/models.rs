//! Model files. The checksum is recomputed, so that a change reaches the checks behind it, and what loads must work.
#![no_main]

use flowwarden_explain::{Explainer, ExplainerSettings, ExplanationMethod, Target};
use flowwarden_models::{Model, Scorer, TrainingControl};
use flowwarden_tables::Column;

const VALUES: [f32; 5] = [0.0, 1.0, f32::NAN, -1e30, f32::INFINITY];

libfuzzer_sys::fuzz_target!(init: flowwarden_fuzz::use_one_thread(), |bytes: &[u8]| {
    let body = &bytes[..bytes.len().saturating_sub(4)];
    let Ok(model) = Model::from_bytes(&[body, &crc32fast::hash(body).to_le_bytes()].concat()) else { return };
    let column = |field: &flowwarden_tables::Field| {
        let level = |levels: &Vec<String>, row: usize| if row < levels.len() { row as f32 } else { f32::NAN };
        let values = (0..VALUES.len()).map(|row| field.levels.as_ref().map_or(VALUES[row], |levels| level(levels, row)));
        Column { field: field.clone(), values: values.collect() }
    };
    let columns: Vec<_> = model.fields.iter().map(column).collect();
    for row in model.predict_proba(&columns).unwrap_or_default().chunks(model.classes.len()) {
        assert!(model.predict_class(row) < model.classes.len());
    }
    let fields = model.fields.clone();
    if let Ok(mut scorer) = Scorer::new(model, &fields) {
        let row: Vec<_> = columns.iter().map(|column| column.values[1]).collect();
        scorer.predict_attack_probabilities(&row, &mut Vec::new());
        scorer.predict_attack_classes(&row, &mut Vec::new());
        let method = ExplanationMethod::ALL[bytes.len() % ExplanationMethod::ALL.len()];
        let settings = ExplainerSettings { method, target: Target::Attack, samples: 32, seed: 0 };
        if let Ok(mut explainer) = Explainer::new(scorer.model(), &scorer.model().background_rows, settings) {
            _ = explainer.explain(&scorer.encode_rows(&row), &TrainingControl::default());
        }
    }
});
