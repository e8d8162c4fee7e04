//! Progress reporting, interruption and checkpoint paths of a training run.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Error, Result};

const CHECKPOINT_EXTENSION: &str = "flowwarden-state";

/// The progress of one task.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    /// The name of the task, such as `binary: boosting`.
    pub task_name: &'a str,
    /// The number of completed units.
    pub completed: usize,
    /// The total number of units.
    pub total: usize,
    /// Further text to display, such as the loss.
    pub detail: &'a str,
}

/// Receives [`Progress`] reports, from any thread.
pub type ProgressCallback = Arc<dyn Fn(Progress<'_>) + Send + Sync>;

/// The caller's control over a training run. No field affects the model that a completed run produces.
#[derive(Clone, Default)]
pub struct TrainingControl {
    /// Set to request a stop. An iterative learner then returns its best model so far.
    pub stop_requested: Arc<AtomicBool>,
    /// Called with each progress report.
    pub on_progress: Option<ProgressCallback>,
    /// The directory in which long-running learners write checkpoints, and from which they resume.
    pub checkpoint_directory: Option<PathBuf>,
}

/// The seed, name and control of one piece of work, such as a step's fit or the growing of a forest.
#[derive(Clone, Copy)]
pub struct WorkContext<'a> {
    /// The seed of its random choices.
    pub seed: u64,
    /// Its name in progress reports.
    pub task_name: &'a str,
    /// Progress reporting and interruption.
    pub control: &'a TrainingControl,
}

impl TrainingControl {
    /// Whether a stop has been requested.
    pub fn is_stop_requested(&self) -> bool {
        self.stop_requested.load(Ordering::Relaxed)
    }

    /// Returns [`Error::Interrupted`] if a stop has been requested.
    pub fn check_interrupted(&self) -> Result<()> {
        if self.is_stop_requested() { Err(Error::Interrupted) } else { Ok(()) }
    }

    /// The checkpoint file of the fit called `name`.
    pub(crate) fn get_checkpoint_path(&self, name: &str) -> Option<PathBuf> {
        let file_name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        Some(self.checkpoint_directory.as_ref()?.join(file_name).with_extension(CHECKPOINT_EXTENSION))
    }

    fn list_checkpoints(&self) -> impl Iterator<Item = PathBuf> {
        let files = self.checkpoint_directory.iter().flat_map(fs::read_dir).flatten().flatten();
        files
            .map(|file| file.path())
            .filter(|path| path.extension().is_some_and(|extension| extension == CHECKPOINT_EXTENSION))
    }

    /// Whether there is a checkpoint to resume from.
    pub fn has_checkpoints(&self) -> bool {
        self.list_checkpoints().next().is_some()
    }

    /// Removes the checkpoints, and their directory if it is then empty.
    pub fn remove_checkpoints(&self) {
        self.list_checkpoints().for_each(|path| _ = fs::remove_file(path));
        self.checkpoint_directory.iter().for_each(|directory| _ = fs::remove_dir(directory));
    }

    /// Passes the progress of `task_name` to the callback.
    pub fn report_progress(&self, task_name: &str, completed: usize, total: usize, detail: &str) {
        if let Some(on_progress) = &self.on_progress {
            on_progress(Progress { task_name, completed, total, detail });
        }
    }
}
