//! Reads inputs in batches, on a second thread if that helps.

use std::io;
use std::sync::mpsc::{IntoIter, Sender, channel, sync_channel};

use crate::{Error, Inputs, Observation, ObservationBatch, ReadSettings, ReadSummary, Result, Sink};

/// Below this input size, a second thread costs more to start than it saves.
const MIN_THREADED_BYTES: u64 = 64 << 10;
const MAX_BATCHES_IN_FLIGHT: usize = 16;
/// A partial batch is sent after this many input bytes, so that progress shows on a capture with few flows.
const PROGRESS_INTERVAL_BYTES: u64 = 16 << 20;

/// A batch from [`Inputs::stream_batches`].
pub struct InputBatch {
    /// The observations.
    pub batch: ObservationBatch,
    /// The input bytes read so far.
    pub bytes_read: u64,
    recycler: Sender<ObservationBatch>,
}

/// Returns the batch to the reading thread: freeing facts on the thread that allocated them is several times as fast.
impl Drop for InputBatch {
    fn drop(&mut self) {
        _ = self.recycler.send(std::mem::take(&mut self.batch));
    }
}

impl Inputs {
    /// Reads everything, and calls `on_batch` on this thread with each batch and the number of input bytes read so far.
    ///
    /// The last batch ends the timeline, even if reading fails. An error from `on_batch` stops the reading. The caller
    /// must report the [`ReadSummary::failures`].
    pub fn read_batches(
        &self,
        settings: &ReadSettings,
        on_batch: &mut dyn FnMut(&mut ObservationBatch, u64) -> io::Result<()>,
    ) -> Result<ReadSummary> {
        if !self.is_worth_threads(settings) {
            return self.read_into_batches(settings, on_batch);
        }
        self.stream_batches(settings, |mut batches| {
            batches.try_for_each(|mut input| on_batch(&mut input.batch, input.bytes_read))
        })
    }

    /// Whether `settings` allow threads, and the input is so large that they save more than they cost. A pipe is read on
    /// the caller's thread.
    pub fn is_worth_threads(&self, settings: &ReadSettings) -> bool {
        settings.thread_count > 1 && self.total_bytes().is_some_and(|size| size >= MIN_THREADED_BYTES)
    }

    /// Reads on a second thread, while `consume` receives the batches of [`Self::read_batches`] on this one. Reading
    /// stops when the iterator is dropped.
    pub fn stream_batches(
        &self,
        settings: &ReadSettings,
        consume: impl FnOnce(IntoIter<InputBatch>) -> io::Result<()>,
    ) -> Result<ReadSummary> {
        let (sender, batches) = sync_channel(MAX_BATCHES_IN_FLIGHT);
        let (recycler, recycled) = channel();
        std::thread::scope(|scope| {
            let reader = scope.spawn(move || {
                self.read_into_batches(settings, &mut |batch, bytes_read| {
                    let mut next_batch: ObservationBatch = recycled.try_recv().unwrap_or_default();
                    next_batch.observations.clear();
                    let input = InputBatch {
                        batch: std::mem::replace(batch, next_batch),
                        bytes_read,
                        recycler: recycler.clone(),
                    };
                    sender.send(input).map_err(|_| io::ErrorKind::BrokenPipe.into())
                })
            });
            let consumed = consume(batches.into_iter());
            let summary = reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            consumed.map_err(Error::Output).and(summary)
        })
    }

    fn read_into_batches(
        &self,
        settings: &ReadSettings,
        on_batch: &mut dyn FnMut(&mut ObservationBatch, u64) -> io::Result<()>,
    ) -> Result<ReadSummary> {
        let mut sink = BatchingSink {
            on_batch,
            batch: ObservationBatch::default(),
            is_stream: self.total_bytes().is_none(),
            bytes_read: 0,
            error: None,
        };
        let summary = self.read_available(settings, &mut sink);
        if !matches!(summary, Err(Error::Output(_))) {
            sink.send(true);
        }
        sink.error.map_or(summary, |error| Err(Error::Output(error)))
    }
}

struct BatchingSink<'a> {
    on_batch: &'a mut dyn FnMut(&mut ObservationBatch, u64) -> io::Result<()>,
    batch: ObservationBatch,
    /// On a pipe, the next observation may be delayed indefinitely, so partial batches are sent before each wait.
    is_stream: bool,
    bytes_read: u64,
    /// The first error of `on_batch`, which the next pause returns.
    error: Option<io::Error>,
}

impl BatchingSink<'_> {
    fn send(&mut self, ends_timeline: bool) {
        self.batch.ends_timeline = ends_timeline;
        if self.error.is_none() {
            self.error = (self.on_batch)(&mut self.batch, self.bytes_read).err();
        }
        self.batch.observations.clear();
        self.batch.opened_inputs.clear();
    }
}

impl Sink for BatchingSink<'_> {
    fn on_observation(&mut self, observation: Observation) {
        self.batch.observations.push(observation);
        if self.batch.observations.len() == ObservationBatch::CAPACITY {
            self.send(false);
        }
    }

    fn restart(&mut self) {
        self.send(true);
    }

    fn on_next_input(&mut self, name: &str) {
        self.batch.opened_inputs.push(name.into());
    }

    fn on_pause(&mut self, bytes_read: u64) -> io::Result<()> {
        let previous_bytes = std::mem::replace(&mut self.bytes_read, bytes_read);
        if self.is_stream || bytes_read / PROGRESS_INTERVAL_BYTES != previous_bytes / PROGRESS_INTERVAL_BYTES {
            self.send(false);
        }
        self.error.take().map_or(Ok(()), Err)
    }
}
