//! What a model does on a network, and adapting it to one.

use std::path::PathBuf;
use std::sync::Arc;

use flowwarden_flows::Inputs;
use flowwarden_training::adapt::{AdaptMethod, AdaptSettings, Adaptation};
use flowwarden_training::scenario::{IncidentScore, ScoreOptions, TrafficScorer};

use crate::detect::report_reading;
use crate::error::check_option;
use crate::{Control, Data, Model, Result, tables};

/// The result of [`score`].
#[derive(Clone, Debug)]
pub struct ScoreResult {
    /// The attacks found and the false alerts.
    pub score: IncidentScore,
    /// Warnings about the input and its labels, one sentence each.
    pub warnings: Vec<String>,
}

/// Runs `model` on labelled captures and logs as [`crate::detect`] does, and counts incidents. Traffic without labels is
/// benign. A directory with a `TRUTH.tsv` stands for the recordings that this lists.
///
/// ```
/// use flowwarden::{Control, ScoreOptions};
///
/// # let directory = tempfile::tempdir()?;
/// # let (capture, recording) = (directory.path().join("home.pcap"), flowwarden_simulate::record_smart_home());
/// # recording.write_pcap(std::fs::File::create(&capture)?)?;
/// # recording.write_labels(&mut std::fs::File::create(directory.path().join("home.labels.csv"))?)?;
/// let model = flowwarden::detection::load_built_in_model()?.into();
/// let score = flowwarden::score(&model, &[capture], &ScoreOptions::default(), &Control::default())?.score;
/// assert!(score.found > 0 && score.false_alerts == 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn score(model: &Arc<Model>, paths: &[PathBuf], options: &ScoreOptions, control: &Control) -> Result<ScoreResult> {
    let on_progress = &|inputs: &Inputs, bytes_read| report_reading(inputs, bytes_read, control);
    let (score, warnings) = TrafficScorer { model, options, on_progress }.score_paths(paths)?;
    Ok(ScoreResult { score, warnings })
}

/// The options of [`adapt`].
#[derive(Clone, Debug, Default)]
pub struct AdaptOptions {
    /// The method, the target and the held-out share.
    pub settings: AdaptSettings,
    /// The labelled data that the model was trained on, which further training rehearses.
    pub original_data: Option<Data>,
}

/// Adapts `model` to the network whose benign traffic is in `paths`, and compares it with the original on a held-out part.
pub fn adapt(model: &Arc<Model>, paths: &[PathBuf], options: &AdaptOptions, control: &Control) -> Result<Adaptation> {
    let AdaptOptions { settings, original_data } = options;
    check_option(
        settings.holdout_fraction > 0.0 && settings.holdout_fraction < 1.0,
        "`holdout_fraction` must be between 0 and 1",
    )?;
    check_option(settings.target_rate >= 0.0, "the target rate of false alerts must not be negative")?;
    check_option(
        original_data.is_none() || settings.method == AdaptMethod::Train,
        "the original data is only used by further training",
    )?;
    let load = |data: Data| data.load_for_model(model, tables::LabelMode::Required, control);
    let table = original_data.clone().map(load).transpose()?.map(|(table, _)| table);
    let (inputs, control) = (Inputs::find(paths)?, control.to_training_control());
    Ok(flowwarden_training::adapt::adapt(model, &inputs, table.as_ref(), settings, &control)?)
}
