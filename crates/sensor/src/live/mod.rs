//! Live inputs. Each runs on its own thread and sends its observations to one consumer.

mod counts;
mod exporters;
mod follow;
#[cfg(target_os = "linux")]
mod interfaces;
mod log_file;
mod log_source;
#[cfg(target_os = "linux")]
mod packet_buffer;
mod positions;
mod protocol_logs;
#[cfg(target_os = "linux")]
mod ring;
mod rotation;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use flowwarden_common::time::Micros;
use flowwarden_flows::{ClockCorrections, Observation, ObservationBatch, ReadSettings, Sink, SkipCounts};

use self::counts::SourceCounts;
pub use self::counts::{InputCounts, Losses};
use self::positions::FilePosition;
pub use self::positions::LogPositions;
use crate::{Error, InputConfig, Result};

/// When the channel and the kernel's buffer are both full, packets are dropped and counted.
const MAX_BATCHES_IN_FLIGHT: usize = 32;
/// The longest sleep of any input, so that flows expire on time and a stop request is handled promptly.
pub const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
struct Shared {
    counts: Mutex<InputCounts>,
    stop: AtomicBool,
}

/// Observations, and the index and position of the log that they were read from.
type SourceMessage = (Vec<Observation>, Option<(usize, FilePosition)>);

/// An input thread's end of the channel. It ignores [`Sink::restart`], since a live input is one recording whatever
/// its clock does.
struct SourceSender {
    channel: SyncSender<SourceMessage>,
    source: u8,
    batch: Vec<Observation>,
    shared: Arc<Shared>,
    /// What this input has added to the shared counters.
    clock_corrections: ClockCorrections,
    missing_log: Option<String>,
}

impl SourceSender {
    fn send(&self, mut observations: Vec<Observation>, position: Option<(usize, FilePosition)>) {
        for observation in &mut observations {
            observation.source = self.source;
        }
        if !observations.is_empty() && self.channel.send((observations, position)).is_err() {
            self.shared.stop.store(true, Ordering::Relaxed);
        }
    }

    fn must_stop(&self) -> bool {
        self.shared.stop.load(Ordering::Relaxed)
    }

    /// Sends the buffered observations. Returns false once the input must stop.
    fn flush(&mut self) -> bool {
        let observations = std::mem::take(&mut self.batch);
        self.send(observations, None);
        !self.must_stop()
    }

    fn update_counts(&self, update: impl FnOnce(&mut InputCounts)) {
        update(&mut self.shared.counts.lock().unwrap_or_else(PoisonError::into_inner));
    }

    /// Reports how many of this input's packets or records have given flows, and which have not.
    fn set_read_counts(&self, read_count: u64, skipped: SkipCounts) {
        self.update_counts(|counts| {
            _ = counts.sources.insert(self.source, SourceCounts { read_count: Some(read_count), skipped })
        });
    }

    fn set_clock_corrections(&mut self, corrections: ClockCorrections) {
        let previous = std::mem::replace(&mut self.clock_corrections, corrections);
        self.update_counts(|counts| {
            counts.row_clock.outliers += corrections.outliers - previous.outliers;
            counts.row_clock.late_records += corrections.late_records - previous.late_records;
        });
    }

    /// Reports the log at `path` as missing, or with `None` as present.
    fn set_missing(&mut self, path: Option<&PathBuf>) {
        let previous = std::mem::replace(&mut self.missing_log, path.map(|path| path.display().to_string()));
        if let (None, Some(path)) = (&previous, &self.missing_log) {
            tracing::warn!("{path} does not exist; waiting for it");
        }
        self.update_counts(|counts| {
            counts.missing_logs.retain(|log| Some(log) != previous.as_ref());
            counts.missing_logs.extend(self.missing_log.clone());
        });
    }
}

/// When an input ends, also by a panic, the others stop. The sensor would otherwise keep reporting good health.
impl Drop for SourceSender {
    fn drop(&mut self) {
        self.shared.stop.store(true, Ordering::Relaxed);
        self.flush();
    }
}

impl Sink for SourceSender {
    fn on_observation(&mut self, observation: Observation) {
        self.batch.push(observation);
        if self.batch.len() == ObservationBatch::CAPACITY {
            self.flush();
        }
    }
}

type SourceTask = Box<dyn FnOnce(&mut SourceSender) -> Result<()> + Send>;

/// The running live inputs.
pub struct LiveSources {
    batches: Receiver<SourceMessage>,
    positions: LogPositions,
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<Result<()>>>,
    /// The latest observation's timestamp, and when it was received.
    latest: Option<(Micros, Instant)>,
}

impl LiveSources {
    /// Opens every input, or none. With a `state_directory`, a followed log resumes at its saved position.
    pub fn start(input: &InputConfig, settings: &ReadSettings, state_directory: Option<&Path>) -> Result<Self> {
        if let Some(set) = settings.standard_set.filter(|_| input.netflow.is_some() || !input.follow.is_empty()) {
            return Err(Error::Setting(format!(
                "the feature set {set} is computed from packets, which NetFlow and logs do not have\n  capture on an interface instead"
            )));
        }
        let mut tasks: Vec<SourceTask> = Vec::new();
        if !input.interfaces.is_empty() {
            #[cfg(target_os = "linux")]
            tasks.push(interfaces::open_interfaces(input, settings)?);
            #[cfg(not(target_os = "linux"))]
            return Err(Error::CaptureUnsupported);
        }
        tasks.extend(input.netflow.map(|addr| exporters::open_collector(addr, input, settings)).transpose()?);
        let mut positions = LogPositions::default();
        for path in protocol_logs::list_flow_logs(&input.follow) {
            tasks.push(log_source::open_log(&path, settings, &mut positions, state_directory)?);
        }
        Ok(Self::spawn(tasks, positions))
    }

    fn spawn(tasks: Vec<SourceTask>, positions: LogPositions) -> Self {
        let ((channel, batches), shared) = (sync_channel(MAX_BATCHES_IN_FLIGHT), Arc::<Shared>::default());
        let spawn_task = |(index, task): (usize, SourceTask)| {
            let mut sender = SourceSender {
                channel: channel.clone(),
                source: index.min(Observation::MAX_SOURCE.into()) as u8,
                batch: Vec::new(),
                shared: shared.clone(),
                clock_corrections: ClockCorrections::default(),
                missing_log: None,
            };
            std::thread::spawn(move || task(&mut sender))
        };
        let threads = tasks.into_iter().enumerate().map(spawn_task).collect();
        Self { threads, batches, shared, positions, latest: None }
    }

    /// Waits briefly for the next batch, which is empty if there is no traffic. `None` once the inputs have ended.
    pub fn poll(&mut self) -> Option<ObservationBatch> {
        let (observations, position) = match self.batches.recv_timeout(POLL_INTERVAL) {
            Ok(message) => message,
            Err(RecvTimeoutError::Timeout) => SourceMessage::default(),
            Err(RecvTimeoutError::Disconnected) => return None,
        };
        if let Some((index, position)) = position {
            self.positions.set(index, position);
        }
        self.latest = observations.last().map(|last| (last.time, Instant::now())).or(self.latest);
        // While there is no traffic, the latest source's clock is extrapolated with the monotonic clock.
        let now = self.latest.map(|(time, received_at)| time + received_at.elapsed().as_micros() as Micros);
        Some(ObservationBatch { observations, now, ..ObservationBatch::default() })
    }

    /// The position in each followed log after the batches that [`Self::poll`] has returned.
    pub fn positions(&mut self) -> &mut LogPositions {
        &mut self.positions
    }

    /// The counts so far.
    pub fn counts(&self) -> InputCounts {
        self.shared.counts.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Requests that the inputs end their open flows and stop. Call [`Self::poll`] until it returns `None`.
    pub fn stop(&self) {
        self.shared.stop.store(true, Ordering::Relaxed);
    }

    /// The final counts, or the error that ended an input.
    pub fn finish(mut self) -> Result<InputCounts> {
        self.stop();
        while self.batches.recv().is_ok() {}
        let on_panic = |_| Err(Error::Setting("an input stopped unexpectedly".into()));
        self.threads.drain(..).try_for_each(|thread| thread.join().unwrap_or_else(on_panic))?;
        Ok(self.counts())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_of_one_input_stops_the_others_and_is_an_error() {
        let healthy: SourceTask = Box::new(|sender| {
            while sender.flush() {
                std::thread::yield_now();
            }
            Ok(())
        });
        let mut sources = LiveSources::spawn(vec![healthy, Box::new(|_| panic!("injected"))], LogPositions::default());
        while sources.poll().is_some() {}
        assert_eq!(sources.finish().unwrap_err().to_string(), "an input stopped unexpectedly");
    }
}
