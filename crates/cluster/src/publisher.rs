//! Sending a site's observations to the broker.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use async_nats::jetstream::context::PublishErrorKind;
use bytes::Bytes;
use flowwarden_common::time::{Micros, is_due};
use flowwarden_flows::{Observation, Sink};
use flowwarden_store::Health;
use tokio::runtime::Runtime;
use tokio::sync::Notify;

use crate::broker::{Broker, FLOWS_SUBJECT_PREFIX, RETRY_DELAY};
use crate::wire::{self, BatchHeader};
use crate::{Error, NatsSettings, Result, generate_unique_id, is_valid_site_name};

const BATCH_BYTES: usize = 64 << 10;
/// The maximum time that an observation waits for its batch to fill.
const LINGER: Duration = Duration::from_secs(1);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
/// How long a file reader, or a stopping sensor, waits for a broker that accepts nothing.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

/// What to do when the buffer is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OverflowPolicy {
    /// Drop the oldest flows, for live traffic.
    Drop,
    /// Block until the broker accepts more, for files.
    Wait,
}

/// A publisher's counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PublishCounts {
    /// Flows received from the source.
    pub flows: u64,
    /// Flows dropped from the buffer.
    pub lost: u64,
    /// The bytes in the buffer.
    pub buffered: usize,
}

struct SealedBatch {
    number: u64,
    flow_count: u64,
    bytes: Bytes,
}

#[derive(Default)]
struct Queue {
    /// The first is being sent.
    batches: VecDeque<SealedBatch>,
    counts: PublishCounts,
    /// Why the latest attempt failed.
    last_error: Option<String>,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    filled: Notify,
    drained: Condvar,
}

impl Shared {
    fn lock_queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A sink that publishes observations under a site's name, from its own thread.
pub struct Publisher {
    shared: Arc<Shared>,
    broker: Broker,
    capacity: usize,
    overflow_policy: OverflowPolicy,
    header: BatchHeader,
    observations: Vec<u8>,
    flows: u64,
    health: Health,
    sealed_at: Instant,
    health_polled_at: Option<Instant>,
    health_sent_at: Option<Instant>,
    /// The broker accepted nothing for `DRAIN_TIMEOUT`, so reading a file must stop.
    has_timed_out: bool,
    _runtime: Runtime,
}

impl Publisher {
    /// Connects. A live sensor starts even if the broker is unreachable.
    pub fn start(settings: &NatsSettings, overflow_policy: OverflowPolicy) -> Result<Self> {
        let site = settings.site.as_deref().filter(|site| is_valid_site_name(site)).ok_or(Error::InvalidSiteName)?;
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let broker = runtime.block_on(Broker::connect(settings, site, overflow_policy == OverflowPolicy::Drop))?;
        let shared = Arc::<Shared>::default();
        runtime.spawn(send_batches(broker.clone(), format!("{FLOWS_SUBJECT_PREFIX}{site}"), shared.clone()));
        Ok(Self {
            shared,
            broker,
            capacity: usize::from(settings.buffer_mib.get()) << 20,
            overflow_policy,
            header: BatchHeader { run: generate_unique_id(), ..BatchHeader::default() },
            observations: Vec::new(),
            flows: 0,
            health: Health::default(),
            sealed_at: Instant::now(),
            health_polled_at: None,
            health_sent_at: None,
            has_timed_out: false,
            _runtime: runtime,
        })
    }

    /// Sends what is due. A live sensor calls it at least once a second, with the traffic clock in `now` once that has
    /// started. `health` is for the console; its flow counters are filled in here.
    pub fn tick(&mut self, now: Option<Micros>, health: impl FnOnce() -> Health) {
        if is_due(self.health_polled_at, LINGER) {
            (self.health, self.health_polled_at) = (health(), Some(Instant::now()));
        }
        if self.sealed_at.elapsed() >= if self.observations.is_empty() { HEARTBEAT_INTERVAL } else { LINGER } {
            self.header.now = now;
            self.seal_batch();
        }
    }

    /// The counts so far.
    pub fn counts(&self) -> PublishCounts {
        self.shared.lock_queue().counts
    }

    /// The number of batches that hold the observations so far.
    pub fn count_batches(&self) -> u64 {
        self.header.number + u64::from(!self.observations.is_empty())
    }

    /// The number of first batches that are no longer buffered.
    pub fn count_stored_batches(&self) -> u64 {
        self.shared.lock_queue().batches.front().map_or(self.header.number, |batch| batch.number)
    }

    /// Whether a source that can wait should do so.
    pub fn is_half_full(&self) -> bool {
        self.counts().buffered > self.capacity / 2
    }

    /// Waits until the broker has stored everything. The timeline of files ends; a live site's incidents stay open for
    /// its next run.
    pub fn finish(&mut self) -> Result<()> {
        (self.health.finished, self.health_sent_at) = (true, None);
        self.header.ends_timeline = self.overflow_policy == OverflowPolicy::Wait;
        self.seal_batch();
        self.wait_for_buffer_below(0);
        if self.has_timed_out { Err(self.build_timeout_error()) } else { Ok(()) }
    }

    fn build_timeout_error(&self) -> Error {
        let queue = self.shared.lock_queue();
        let unsent: u64 = queue.batches.iter().map(|batch| batch.flow_count).sum();
        self.broker.wrap_error(format!(
            "{}; {unsent} flows were not sent",
            queue.last_error.as_deref().unwrap_or("it is unreachable")
        ))
    }

    fn wait_for_buffer_below(&mut self, bytes: usize) {
        let mut queue = self.shared.lock_queue();
        while queue.counts.buffered > bytes && !self.has_timed_out {
            let (guard, wait) =
                self.shared.drained.wait_timeout(queue, DRAIN_TIMEOUT).unwrap_or_else(PoisonError::into_inner);
            (queue, self.has_timed_out) = (guard, wait.timed_out());
        }
    }

    fn seal_batch(&mut self) {
        self.sealed_at = Instant::now();
        if is_due(self.health_sent_at, HEARTBEAT_INTERVAL) {
            let PublishCounts { flows, lost, .. } = self.counts();
            self.header.health = Some(Health { flows: flows + self.flows, lost_flows: lost, ..self.health.clone() });
            self.health_sent_at = Some(self.sealed_at);
        }
        let BatchHeader { run, number, .. } = self.header;
        let header =
            std::mem::replace(&mut self.header, BatchHeader { run, number: number + 1, ..BatchHeader::default() });
        let (batch, flows) =
            (Bytes::from(wire::encode_batch(&header, &self.observations)), std::mem::take(&mut self.flows));
        self.observations.clear();
        if self.overflow_policy == OverflowPolicy::Wait {
            self.wait_for_buffer_below(self.capacity.saturating_sub(batch.len()));
        }

        let mut queue = self.shared.lock_queue();
        queue.counts.flows += flows;
        queue.counts.buffered += batch.len();
        queue.batches.push_back(SealedBatch { number, flow_count: flows, bytes: batch });
        while queue.counts.buffered > self.capacity
            && let Some(SealedBatch { flow_count: flows, bytes: dropped, .. }) = queue.batches.remove(1)
        {
            if queue.counts.lost == 0 && flows > 0 {
                tracing::warn!(
                    "the buffer is full, and the oldest flows are being dropped; see `buffer_mib` under [nats]"
                );
            }
            queue.counts.lost += flows;
            queue.counts.buffered -= dropped.len();
        }
        self.shared.filled.notify_one();
    }
}

impl Sink for Publisher {
    fn on_observation(&mut self, observation: Observation) {
        wire::write_observation(&mut self.observations, &observation);
        self.flows += u64::from(observation.previous.is_none());
        if self.observations.len() >= BATCH_BYTES {
            self.seal_batch();
        }
    }

    fn restart(&mut self) {
        self.header.ends_timeline = true;
        self.seal_batch();
    }

    fn on_pause(&mut self, _bytes_read: u64) -> io::Result<()> {
        self.tick(None, Health::default);
        if self.has_timed_out { Err(io::Error::other(self.build_timeout_error())) } else { Ok(()) }
    }
}

/// Sends one batch at a time, each until the broker has stored it, so that they keep their order.
async fn send_batches(broker: Broker, subject: String, shared: Arc<Shared>) {
    loop {
        let Some(batch) = shared.lock_queue().batches.front().map(|batch| batch.bytes.clone()) else {
            shared.filled.notified().await;
            continue;
        };
        broker.wait_until_connected().await;
        let sent = async { broker.context.publish(subject.clone(), batch.clone()).await?.await }.await;
        let Err(error) = sent else {
            let mut queue = shared.lock_queue();
            queue.batches.pop_front();
            queue.counts.buffered -= batch.len();
            queue.last_error = None;
            shared.drained.notify_all();
            continue;
        };
        // The first worker creates the stream, and so does a sensor that has the permission.
        let reason = if error.kind() != PublishErrorKind::StreamNotFound {
            error.to_string()
        } else if let Err(refusal) = broker.open_flows_stream().await {
            format!("the stream does not exist, and cannot be created: {refusal}")
        } else {
            tokio::time::sleep(RETRY_DELAY / 10).await;
            continue;
        };
        if shared.lock_queue().last_error.replace(reason.clone()).as_ref() != Some(&reason) {
            tracing::warn!("cannot publish to {subject}: {reason}; trying again");
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}
