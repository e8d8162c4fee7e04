//! Observations in batches, the unit in which they move between threads and into a detector.

use flowwarden_common::time::Micros;

use crate::{Observation, Sink};

/// Consecutive observations of one source.
#[derive(Clone, Debug, Default)]
pub struct ObservationBatch {
    /// The observations, in time order.
    pub observations: Vec<Observation>,
    /// The source's clock after the observations, for a live source whose clock advances without traffic.
    pub now: Option<Micros>,
    /// Whether the recording ends here, so that later batches are unrelated to this one.
    pub ends_timeline: bool,
    /// The paths of the files that were opened since the previous batch. See [`Observation::input`].
    pub opened_inputs: Vec<String>,
}

impl ObservationBatch {
    /// The size at which a source sends a batch: enough for a model's vector code, and small enough for the CPU cache.
    pub const CAPACITY: usize = 512;

    /// A batch that holds a whole recording.
    pub fn from_recording(observations: Vec<Observation>) -> Self {
        Self { observations, ends_timeline: true, ..Self::default() }
    }

    /// Passes the observations, and the end of the timeline, to `sink`.
    pub fn send_to(self, sink: &mut dyn Sink) {
        for observation in self.observations {
            sink.on_observation(observation);
        }
        if self.ends_timeline {
            sink.restart();
        }
    }
}
