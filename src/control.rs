//! Progress reporting and cancellation.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use flowwarden_models::experiment::Trial;
use flowwarden_models::{Progress, ProgressCallback, TrainingControl};

use crate::DataSummary;

/// A progress report from a running call.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A batch of rows or observations was read from a file.
    Reading {
        /// The number of bytes read so far.
        bytes_read: u64,
        /// The size of all files, or 0 for a pipe.
        total_bytes: u64,
    },
    /// Training, explaining or shrinking has advanced.
    Progress(Progress<'a>),
    /// [`crate::explain`] has read an input without labels: the background, or the rows to explain.
    InputLoaded(&'a DataSummary),
    /// [`crate::explain`] explains only a sample of the rows.
    RowsSampled {
        /// The size of the sample.
        sampled: usize,
        /// The number of rows in the input.
        total: usize,
    },
    /// [`crate::compare`] has finished one recipe on one split.
    TrialFinished {
        /// The result.
        trial: &'a Trial,
        /// The number of finished trials, including this one.
        completed: usize,
        /// The number of all trials.
        total: usize,
        /// The time since the first trial started.
        elapsed: Duration,
    },
}

/// Receives [`Event`]s, from any thread.
pub type EventCallback = Arc<dyn Fn(Event<'_>) + Send + Sync>;

/// The caller's handle on a running call. Clones share the stop flag. Nothing here changes the result of a call that
/// runs to completion.
#[derive(Clone, Default)]
pub struct Control {
    /// Set from any thread to stop the call. It then returns [`crate::Error::Interrupted`], except that
    /// [`crate::train`] returns the best model so far if an iterative learner has one. Captures and logs that are
    /// read as a table are read to their end before the flag is checked.
    pub stop_requested: Arc<AtomicBool>,
    /// Receives progress events.
    pub on_event: Option<EventCallback>,
}

impl Control {
    /// A control that passes every event to `on_event`.
    pub fn with_callback(on_event: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        Self { on_event: Some(Arc::new(on_event)), ..Self::default() }
    }

    /// Asks the running call to stop.
    pub fn request_stop(&self) {
        self.stop_requested.store(true, Ordering::Relaxed);
    }

    /// Whether a stop was requested.
    pub fn is_stop_requested(&self) -> bool {
        self.stop_requested.load(Ordering::Relaxed)
    }

    /// The same flag and callback, in the form that the lower layers take.
    pub fn to_training_control(&self) -> TrainingControl {
        let adapt = |on_event: EventCallback| -> ProgressCallback {
            Arc::new(move |progress| on_event(Event::Progress(progress)))
        };
        TrainingControl {
            stop_requested: self.stop_requested.clone(),
            on_progress: self.on_event.clone().map(adapt),
            ..TrainingControl::default()
        }
    }

    pub(crate) fn emit(&self, event: Event<'_>) {
        if let Some(on_event) = &self.on_event {
            on_event(event);
        }
    }
}
