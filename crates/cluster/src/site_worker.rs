//! Detection for one site at a worker, from the takeover on.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::LastRawMessageErrorKind;
use flowwarden_common::time::{DAY, HOUR, MINUTE, Micros, is_due};
use flowwarden_detect::{Baselines, Detector};
use flowwarden_flows::ObservationBatch;
use flowwarden_store::SiteUpdate;
use tokio::sync::watch;

use crate::broker::{FLOWS_SUBJECT_PREFIX, RETRY_DELAY, Streams, UPDATES_SUBJECT_PREFIX, get_creation_time};
use crate::deduplicator::AlertDeduplicator;
use crate::reader::{Message, StreamReader};
use crate::update_message::{StreamOffset, UpdateMessage, decode_message, encode_message};
use crate::worker::{RulesBySite, Shared};
use crate::{RetryResult, wire};

/// A replay starts this long before the oldest open incident, or before the present.
const REPLAY_CONTEXT: Micros = HOUR;
const MAX_REPLAY_DURATION: Micros = DAY;
/// The traffic time between two possible start points of a replay.
const REPLAY_POINT_INTERVAL: Micros = 5 * MINUTE;
const UPDATE_INTERVAL: Duration = Duration::from_secs(30);
const DEVICE_INTERVAL: Duration = Duration::from_secs(300);
/// These keep an update within the broker's default message limit of 1 MB.
const MAX_EVENTS_PER_UPDATE: usize = 48;
const MAX_ROWS_PER_UPDATE: usize = 1024;
const FETCH_BATCH_SIZE: u64 = 16;

struct SiteWorker {
    site: String,
    shared: Arc<Shared>,
    streams: Streams,
    detector: Detector,
    deduplicator: AlertDeduplicator,
    /// The results that have not been published yet.
    pending: SiteUpdate,
    /// The offset in the last update, and that update's sequence number.
    offset: StreamOffset,
    last_update_sequence: u64,
    /// The saved baselines, and the sequence number of the batch after which they were saved.
    saved_baselines: Option<(u64, Baselines)>,
    /// The time and sequence number of each batch at which a replay may start.
    replay_points: VecDeque<(Micros, u64)>,
    /// The sensor's run id and batch number of the latest batch.
    latest_batch: Option<(u64, u64)>,
    published_at: Option<Instant>,
}

/// Processes a site's flows from the offset in its last update, until another worker publishes an update first.
pub async fn run(
    site: String,
    shared: Arc<Shared>,
    streams: Streams,
    mut rules: watch::Receiver<RulesBySite>,
) -> RetryResult<()> {
    let mut worker = SiteWorker::take_over(site, shared.clone(), streams.clone()).await?;
    let mut reader = StreamReader::new(
        shared.broker.clone(),
        streams.flows,
        format!("{FLOWS_SUBJECT_PREFIX}{}", worker.site),
        worker.offset.context_from,
        FETCH_BATCH_SIZE,
        shared.fetch_permits.clone(),
    );
    rules.mark_changed();
    loop {
        let messages = reader.read_messages().await?;
        if rules.has_changed()? {
            let site_rules = rules.borrow_and_update().get(&worker.site).cloned().unwrap_or_default();
            worker.detector.set_allow_rules([&shared.config.allow[..], &site_rules].concat());
        }
        for message in messages {
            worker.process_message(message).await?;
            tokio::task::yield_now().await;
        }
    }
}

impl SiteWorker {
    async fn take_over(site: String, shared: Arc<Shared>, streams: Streams) -> RetryResult<Self> {
        let (last_update_sequence, last_update) =
            match streams.updates.get_last_raw_message_by_subject(&format!("{UPDATES_SUBJECT_PREFIX}{site}")).await {
                Ok(message) => (message.sequence, decode_message(&message.payload)?),
                Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => (0, UpdateMessage::default()),
                Err(error) => return Err(error.into()),
            };
        let stream = get_creation_time(&streams.flows);
        let offset = if last_update.offset.stream == stream {
            last_update.offset
        } else {
            StreamOffset { stream, ..StreamOffset::default() }
        };
        let mut saved_baselines = shared.config.learning.map(|learning| (0, Baselines::new(learning)));
        if let Some((learning, saved)) =
            shared.config.learning.zip(streams.state.get(format!("baselines.{site}")).await?)
        {
            let (sequence, json): (u64, Box<serde_json::value::RawValue>) = decode_message(&saved)?;
            saved_baselines =
                Some((sequence.min(offset.done), Baselines::from_bytes(json.get().as_bytes(), learning)?));
        }
        let mut detector = Detector::new(shared.config.model.clone())?;
        detector.enable_recording(DEVICE_INTERVAL);
        detector.set_indicators(shared.config.indicators.clone());
        Ok(Self {
            pending: SiteUpdate { model: Some(shared.model_card.clone()), ..SiteUpdate::default() },
            site,
            shared,
            streams,
            detector,
            deduplicator: AlertDeduplicator::new(last_update.emitted),
            offset,
            last_update_sequence,
            saved_baselines,
            replay_points: VecDeque::new(),
            latest_batch: None,
            published_at: None,
        })
    }

    async fn process_message(&mut self, Message { sequence, payload, .. }: Message) -> RetryResult<()> {
        if let Some((_, baselines)) = self.saved_baselines.take_if(|(saved_after, _)| sequence > *saved_after) {
            self.detector.set_baselines(baselines);
        }
        let Some(batch) = self.decode_new_batch(sequence, &payload) else { return Ok(()) };
        let results = self.detector.process(&batch);
        self.update_replay_points(sequence, &batch);
        if sequence <= self.offset.done {
            for event in results.events {
                self.deduplicator.record_replayed(event);
            }
            return Ok(());
        }
        self.deduplicator.end_replay();
        self.pending.add_results(results);
        let is_last = batch.ends_timeline || self.pending.health.as_ref().is_some_and(|health| health.finished);
        let is_urgent = !self.pending.events.is_empty() || is_last || self.pending.should_flush();
        if is_urgent || is_due(self.published_at, UPDATE_INTERVAL) {
            self.publish_pending(sequence, batch.ends_timeline).await?;
        }
        Ok(())
    }

    /// Decodes a batch and keeps its health report. `None` if the batch is damaged or a duplicate.
    fn decode_new_batch(&mut self, sequence: u64, payload: &[u8]) -> Option<ObservationBatch> {
        let mut observations = Vec::with_capacity(payload.len() / 64);
        let Some(header) = wire::decode_batch(payload, &mut observations) else {
            tracing::warn!("{}: batch {sequence} is damaged or from another release, and was skipped", self.site);
            return None;
        };
        match self.latest_batch.filter(|(run, _)| *run == header.run).map(|(_, number)| number) {
            Some(number) if header.number <= number => return None,
            Some(number) if header.number - number > 1 && sequence > self.offset.done => {
                let lost_count = header.number - number - 1;
                tracing::warn!("{}: {lost_count} batches were dropped before they were processed", self.site);
            }
            _ => {}
        }
        self.latest_batch = Some((header.run, header.number));
        self.pending.health = header.health.or(self.pending.health.take());
        Some(ObservationBatch {
            observations,
            now: header.now,
            ends_timeline: header.ends_timeline,
            ..Default::default()
        })
    }

    fn update_replay_points(&mut self, sequence: u64, batch: &ObservationBatch) {
        let now = self.detector.now();
        // The points of an earlier timeline are no context for this one.
        if batch.ends_timeline || self.replay_points.back().is_some_and(|(time, _)| *time > now) {
            self.replay_points.clear();
        }
        let start = batch.observations.first().map_or(now, |first| first.time);
        if !batch.ends_timeline
            && self.replay_points.back().is_none_or(|(time, _)| start - time >= REPLAY_POINT_INTERVAL)
        {
            self.replay_points.push_back((start, sequence));
        }
        // An incident may turn out to have started before its first alert, so the points of a whole day are kept.
        while self.replay_points.get(1).is_some_and(|(time, _)| *time <= now - MAX_REPLAY_DURATION) {
            self.replay_points.pop_front();
        }
    }

    /// The sequence number from which a replay rebuilds the context of every open incident.
    fn find_replay_start(&self) -> Option<u64> {
        let now = self.detector.now();
        let earliest_start = self.deduplicator.get_earliest_start().unwrap_or(now).min(now);
        let start = (earliest_start - REPLAY_CONTEXT).max(now - MAX_REPLAY_DURATION);
        let point = self.replay_points.iter().rfind(|(time, _)| *time <= start).or(self.replay_points.front());
        point.map(|(_, sequence)| *sequence)
    }

    /// Publishes the pending results, which account for the batches up to `sequence`.
    async fn publish_pending(&mut self, sequence: u64, ends_timeline: bool) -> RetryResult<()> {
        let mut update = std::mem::take(&mut self.pending);
        while update.events.len() > MAX_EVENTS_PER_UPDATE {
            let events = update.events.drain(..MAX_EVENTS_PER_UPDATE);
            let events = events.filter_map(|event| self.deduplicator.deduplicate(event)).collect();
            self.publish_update(SiteUpdate { events, ..SiteUpdate::default() }).await?;
        }
        update.events = update.events.into_iter().filter_map(|event| self.deduplicator.deduplicate(event)).collect();
        let now = if ends_timeline { Micros::MAX } else { self.detector.now() };
        update.abandoned = self.deduplicator.expire_inherited(now);
        update.samples.truncate(MAX_ROWS_PER_UPDATE);
        if let Some(devices) = &mut update.devices {
            devices.truncate(MAX_ROWS_PER_UPDATE);
        }
        if let Some(health) = &mut update.health {
            let evictions = self.detector.counts().evictions;
            health.evictions = health.evictions.saturating_add(evictions.total());
            health.notices.extend(evictions.describe());
        }
        let context_from = self.find_replay_start().unwrap_or(sequence);
        self.offset = StreamOffset { context_from, done: sequence, ..self.offset };
        let has_devices = update.devices.as_ref().is_some_and(|devices| !devices.is_empty());
        self.publish_update(update).await?;
        self.published_at = Some(Instant::now());
        if has_devices { self.save_baselines().await } else { Ok(()) }
    }

    async fn save_baselines(&mut self) -> RetryResult<()> {
        let payload = encode_message(&(self.offset.done, self.detector.baselines()))?;
        if let Err(error) = self.streams.state.put(format!("baselines.{}", self.site), payload).await {
            tracing::warn!("{}: cannot save the baselines: {error}", self.site);
        }
        Ok(())
    }

    /// Appends `update` directly after the last one, retrying for as long as the broker is unreachable.
    async fn publish_update(&mut self, update: SiteUpdate) -> RetryResult<()> {
        let (broker, subject) = (&self.shared.broker, format!("{UPDATES_SUBJECT_PREFIX}{}", self.site));
        let content = UpdateMessage { update, offset: self.offset, emitted: self.deduplicator.list_emitted() };
        // The message id lets the broker deduplicate a retry after a lost acknowledgement.
        let message = PublishMessage::build()
            .payload(encode_message(&content)?)
            .message_id(format!("{:x}", crate::generate_unique_id()))
            .expected_last_subject_sequence(self.last_update_sequence);
        self.last_update_sequence = loop {
            broker.wait_until_connected().await;
            match async { broker.context.send_publish(subject.clone(), message.clone()).await?.await }.await {
                Ok(acknowledgement) => break acknowledgement.sequence,
                Err(error) if matches!(error.kind(), PublishErrorKind::TimedOut | PublishErrorKind::BrokenPipe) => {
                    tokio::time::sleep(RETRY_DELAY).await;
                }
                Err(error) => return Err(error.into()),
            }
        };
        if !content.update.events.is_empty() {
            (self.shared.config.on_events)(&self.site, &content.update.events);
        }
        Ok(())
    }
}
