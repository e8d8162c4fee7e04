//! Observations, which every source emits, and the trait that receives them.

use std::io;

use flowwarden_common::time::{MINUTE, Micros};

use crate::Flow;
use crate::standard::StandardRow;

/// A snapshot of a flow. A log gives one observation of each flow; a capture gives several of a long one.
#[derive(Clone, Debug)]
pub struct Observation {
    /// When it was observed, by the clock of its source. It decreases only if that clock steps back.
    pub time: Micros,
    /// The stage of the flow's lifetime.
    pub stage: Stage,
    /// The flow, with its counters from its start.
    pub flow: Flow,
    /// The counters at the previous observation of this flow; `None` if this is the first.
    pub previous: Option<PreviousCounters>,
    /// For a log row, its zero-based index in the input.
    pub row: Option<u64>,
    /// The index of its source among the live inputs, each of which has its own clock.
    pub source: u8,
    /// The index of the file in which the flow began, by the order of [`Sink::on_next_input`].
    pub input: u32,
    /// The row of [`crate::ReadSettings::standard_set`], if this is a flow as that set cuts them. Its packets are also
    /// counted by the observations that have none.
    pub standard: Option<Box<StandardRow>>,
}

/// The stage of a flow's lifetime at which an observation was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// It is five seconds old, long enough to have been answered, and still open.
    Opened,
    /// It is still active.
    Interim,
    /// It has ended. This is the record that a log holds.
    Final,
}

/// A flow's counters at its previous observation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PreviousCounters {
    /// Its duration.
    pub duration: Micros,
    /// The originator's packets.
    pub orig_packets: u64,
    /// The originator's IP bytes.
    pub orig_ip_bytes: u64,
    /// The responder's packets.
    pub resp_packets: u64,
    /// The responder's IP bytes.
    pub resp_ip_bytes: u64,
}

impl Stage {
    /// The name in the output.
    pub fn name(self) -> &'static str {
        match self {
            Self::Opened => "opened",
            Self::Interim => "interim",
            Self::Final => "final",
        }
    }
}

impl Observation {
    /// The maximum interval between observations of an active flow.
    pub const MAX_INTERVAL: Micros = 10 * MINUTE;
    /// This many new packets trigger the next observation early.
    pub const BURST_PACKETS: u64 = 2_000;

    /// The highest [`Self::source`]. Further inputs share it.
    pub const MAX_SOURCE: u8 = 31;

    /// The only observation of a flow that has ended.
    pub fn from_finished_flow(time: Micros, flow: Flow) -> Self {
        Self { time, stage: Stage::Final, flow, previous: None, row: None, source: 0, input: 0, standard: None }
    }

    /// The packets that no earlier observation counted.
    pub fn new_packets(&self) -> u64 {
        self.flow
            .packet_count()
            .saturating_sub(self.previous.map_or(0, |previous| previous.orig_packets + previous.resp_packets))
    }

    /// The IP bytes that no earlier observation counted.
    pub fn new_bytes(&self) -> u64 {
        let (Flow { orig, resp, .. }, previous) = (&self.flow, self.previous.unwrap_or_default());
        let delta = |now: Option<u64>, before| now.unwrap_or(0).saturating_sub(before);
        delta(orig.ip_bytes, previous.orig_ip_bytes).saturating_add(delta(resp.ip_bytes, previous.resp_ip_bytes))
    }

    /// Whether this is the flow's first observation, or has new packets.
    pub fn has_new_data(&self) -> bool {
        self.previous.is_none() || self.new_packets() > 0
    }

    /// The amount of evidence, in units of ordinary flows. A long flow counts once for each observation that a meter
    /// would make of it, so that one log row equals a capture's many observations. A high-rate flow counts by its
    /// packets, since a whole flood may be one flow.
    pub fn weight(&self) -> f32 {
        let packets = self.new_packets() as f32;
        let span = self.flow.duration.unwrap_or(0) - self.previous.map_or(0, |previous| previous.duration);
        let by_time = (span as f32 / Self::MAX_INTERVAL as f32).min(packets / 2.0);
        let by_packets =
            if packets > 100.0 * flowwarden_common::time::to_seconds(span) { packets / 300.0 } else { 0.0 };
        by_time.max(by_packets).max(1.0)
    }
}

/// The receiver of a source's observations.
pub trait Sink {
    /// Receives the next observation.
    fn on_observation(&mut self, observation: Observation);

    /// Called when an unrelated recording starts. Earlier context must be discarded.
    fn restart(&mut self) {}

    /// Called before each input file is read, with its path.
    fn on_next_input(&mut self, _name: &str) {}

    /// Called before the source waits for more input, with the total bytes read so far. An error stops the reading.
    fn on_pause(&mut self, _bytes_read: u64) -> io::Result<()> {
        Ok(())
    }
}

impl<F: FnMut(Observation)> Sink for F {
    fn on_observation(&mut self, observation: Observation) {
        self(observation);
    }
}

/// A sink that reports the number of bytes read, and passes everything on to another.
pub struct ProgressSink<'a> {
    /// The receiver of the observations.
    pub sink: &'a mut dyn Sink,
    /// Called at each pause with the total bytes read. An error stops the reading.
    pub on_progress: &'a dyn Fn(u64) -> io::Result<()>,
}

impl Sink for ProgressSink<'_> {
    fn on_observation(&mut self, observation: Observation) {
        self.sink.on_observation(observation);
    }

    fn restart(&mut self) {
        self.sink.restart();
    }

    fn on_next_input(&mut self, name: &str) {
        self.sink.on_next_input(name);
    }

    fn on_pause(&mut self, bytes_read: u64) -> io::Result<()> {
        (self.on_progress)(bytes_read)?;
        self.sink.on_pause(bytes_read)
    }
}
