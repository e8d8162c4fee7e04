//! Reads a stream in order, from an offset that the caller keeps.

use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull};
use async_nats::jetstream::stream::Stream;
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::RetryResult;
use crate::broker::{Broker, RETRY_DELAY};

const IDLE_FETCH_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Message {
    pub sequence: u64,
    pub subject: String,
    pub payload: Bytes,
}

/// Delivers each message once and in order, across reconnections and broker restarts.
pub struct StreamReader {
    broker: Broker,
    stream: Stream,
    subject: String,
    next_sequence: u64,
    /// The maximum number of messages in one fetch.
    batch_size: u64,
    /// The consumer, and the number of messages that it has delivered.
    consumer: Option<(PullConsumer, u64)>,
    /// The number of messages that were pending after the last one.
    pending: u64,
    /// Limits concurrent backlog fetches, which together would exceed a connection's in-flight limit.
    fetch_permits: Arc<Semaphore>,
    fetch_permit: Option<OwnedSemaphorePermit>,
}

impl StreamReader {
    pub fn new(
        broker: Broker,
        stream: Stream,
        subject: String,
        next_sequence: u64,
        batch_size: u64,
        fetch_permits: Arc<Semaphore>,
    ) -> Self {
        Self {
            broker,
            stream,
            subject,
            next_sequence: next_sequence.max(1),
            batch_size,
            consumer: None,
            pending: 0,
            fetch_permits,
            fetch_permit: None,
        }
    }

    /// The next messages; empty after a timeout. Fails if the stream was recreated.
    pub async fn read_messages(&mut self) -> RetryResult<Vec<Message>> {
        let (mut messages, mut connections) = (Vec::new(), self.broker.connections.clone());
        self.fetch_permit = None;
        self.broker.wait_until_connected().await;
        if self.consumer.is_none() {
            self.broker.connections.mark_unchanged();
            connections.mark_unchanged();
            match self.stream.get_info().await {
                Ok(now) if now.created.unix_timestamp() != crate::broker::get_creation_time(&self.stream) => {
                    return Err("the stream was recreated".into());
                }
                Err(error) if error.to_string().contains("stream not found") => return Err(error.into()),
                _ => {}
            }
        }
        let fetched = tokio::select! {
            fetched = self.fetch(&mut messages) => fetched,
            _ = connections.changed() => Err("the client reconnected".into()),
        };
        if let Err(error) = fetched {
            tracing::debug!("reading {} again: {error}", self.subject);
            (self.consumer, self.pending, self.fetch_permit) = (None, 0, None);
            tokio::time::sleep(RETRY_DELAY).await;
        }
        Ok(messages)
    }

    async fn fetch(&mut self, messages: &mut Vec<Message>) -> RetryResult<()> {
        let (consumer, delivered) = match &mut self.consumer {
            Some(consumer) => consumer,
            none => {
                let config = pull::Config {
                    deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: self.next_sequence },
                    filter_subject: self.subject.clone(),
                    ack_policy: AckPolicy::None,
                    inactive_threshold: 4 * IDLE_FETCH_TIMEOUT,
                    memory_storage: true,
                    num_replicas: 1,
                    ..Default::default()
                };
                let consumer = self.stream.create_consumer(config).await?;
                self.pending = consumer.cached_info().num_pending;
                none.insert((consumer, 0))
            }
        };
        // A count of pending messages can be out of date, so they are not waited for.
        let fetch_count = self.pending.min(self.batch_size) as usize;
        let mut batch = if fetch_count > 0 {
            self.fetch_permit = Some(self.fetch_permits.clone().acquire_owned().await?);
            self.pending = 0;
            consumer.batch().max_messages(fetch_count).expires(RETRY_DELAY).messages().await?
        } else {
            consumer.batch().max_messages(1).expires(IDLE_FETCH_TIMEOUT).messages().await?
        };
        while let Some(message) = batch.next().await.transpose()? {
            let info = message.info()?;
            *delivered += 1;
            if info.consumer_sequence != *delivered {
                return Err("a message was lost".into());
            }
            let sequence = info.stream_sequence;
            (self.next_sequence, self.pending) = (sequence + 1, info.pending);
            messages.push(Message { sequence, subject: message.subject.to_string(), payload: message.message.payload });
        }
        if messages.is_empty() && consumer.info().await?.delivered.consumer_sequence != *delivered {
            return Err("a message was lost".into());
        }
        Ok(())
    }
}
