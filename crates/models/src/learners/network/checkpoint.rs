//! Saves the state of a training run in a file, so that it can be resumed.

use std::fmt::Display;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io};

use flowwarden_common::files::{AtomicFile, FileMode};
use flowwarden_nn::{Checkpoint, LabeledRows, Loss, NetworkConfig, TrainingLoop, TrainingProgress};
use serde::{Deserialize, Serialize};

use crate::learners::{FitContext, FittedLearner};
use crate::{Error, Result, Tensor};

/// The maximum training time that a crash or a power failure loses.
const SAVE_INTERVAL: Duration = Duration::from_secs(60);
/// A finished run that took less than this is faster to repeat than to save.
const MIN_DURATION_TO_SAVE: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct CheckpointFile {
    /// A checksum of everything that determines the run, except its number of epochs.
    fingerprint: u32,
    #[serde(rename = "position")]
    progress: TrainingProgress,
    weights: Vec<Tensor>,
    moments: [Vec<Tensor>; 2],
    #[serde(rename = "best")]
    best_weights: Option<Vec<Tensor>>,
}

pub(super) struct Checkpointer {
    path: PathBuf,
    fingerprint: u32,
    start_time: Instant,
    last_save: Instant,
}

impl Checkpointer {
    /// Restores `training` from the file at `path`, if it exists.
    pub fn resume(
        path: PathBuf,
        training: &mut TrainingLoop,
        config: &NetworkConfig,
        context: &FitContext<'_>,
        train: LabeledRows,
    ) -> Result<Self> {
        let now = Instant::now();
        let checkpointer =
            Self { path, fingerprint: compute_fingerprint(config, context, train), start_time: now, last_save: now };
        let make_error = |reason: &dyn Display| {
            Error::Fit(format!(
                "cannot resume from {}: {reason}\n  delete it, or train without resuming",
                checkpointer.path.display()
            ))
        };
        let bytes = match fs::read(&checkpointer.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(checkpointer),
            read => read.map_err(|error| make_error(&error))?,
        };
        let verified =
            bytes.split_last_chunk().filter(|(body, checksum)| crc32fast::hash(body).to_le_bytes() == **checksum);
        let (body, _) = verified.ok_or_else(|| make_error(&"the file is damaged"))?;
        let CheckpointFile { fingerprint, progress, weights, moments, best_weights } =
            rmp_serde::from_slice(body).map_err(|error| make_error(&error))?;
        if fingerprint != checkpointer.fingerprint {
            return Err(make_error(&"it was made with other rows, settings or seed"));
        }
        let unwrap_tensors = |tensors: Vec<Tensor>| tensors.into_iter().map(|tensor| tensor.0).collect();
        training
            .restore(Checkpoint {
                progress,
                weights: unwrap_tensors(weights),
                moments: moments.map(unwrap_tensors),
                best_weights: best_weights.map(unwrap_tensors),
            })
            .map_err(|error| make_error(&error))?;
        Ok(checkpointer)
    }

    pub fn save_if_due(&mut self, training: &mut TrainingLoop) -> Result<()> {
        if self.last_save.elapsed() > SAVE_INTERVAL { self.save(training) } else { Ok(()) }
    }

    /// Saves an interrupted run, and also a finished one, because a later stage may still be interrupted.
    pub fn finish(mut self, training: &mut TrainingLoop) -> Result<()> {
        if !training.is_finished() || self.start_time.elapsed() > MIN_DURATION_TO_SAVE {
            self.save(training)
        } else {
            Ok(())
        }
    }

    fn save(&mut self, training: &mut TrainingLoop) -> Result<()> {
        let Checkpoint { progress, weights, moments, best_weights } = training.checkpoint();
        let wrap_tensors = |tensors: Vec<Vec<f32>>| tensors.into_iter().map(Tensor).collect();
        let (weights, moments, best_weights) =
            (wrap_tensors(weights), moments.map(wrap_tensors), best_weights.map(wrap_tensors));
        self.write_file(&CheckpointFile { fingerprint: self.fingerprint, progress, weights, moments, best_weights })
            .map_err(|error| Error::Fit(format!("cannot write the checkpoint {}: {error}", self.path.display())))?;
        self.last_save = Instant::now();
        Ok(())
    }

    fn write_file(&self, file: &CheckpointFile) -> io::Result<()> {
        let mut bytes = rmp_serde::to_vec_named(file).map_err(io::Error::other)?;
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
        AtomicFile::new(&self.path, FileMode::Default)?.with_contents(&bytes)?.commit()
    }
}

fn compute_fingerprint(config: &NetworkConfig, context: &FitContext<'_>, train: LabeledRows) -> u32 {
    let mut checksum = crc32fast::Hasher::new();
    // Saved checkpoints depend on this exact text.
    let NetworkConfig { layers, epochs: _, batch, loss, optimizer, rate, schedule, patience, pretrain } = config;
    let description = format!(
        "Settings {{ layers: {layers:?}, epochs: 0, batch: {batch}, optimizer: {optimizer:?}, rate: {rate:?}, \
         schedule: {schedule:?}, patience: {patience}, pretrain: {pretrain} }} {}",
        context.seed
    );
    checksum.update(description.as_bytes());
    if let Loss::Focal { gamma } = loss {
        checksum.update(&gamma.to_le_bytes());
    }
    checksum.update(bytemuck::cast_slice(train.rows));
    checksum.update(bytemuck::cast_slice(train.labels));
    checksum.update(bytemuck::cast_slice(&context.train.weights));
    if let Some(FittedLearner::Network(warm_start)) = context.warm_start {
        warm_start.network().tensors().iter().for_each(|tensor| checksum.update(bytemuck::cast_slice(&tensor.values)));
    }
    checksum.finalize()
}
