//! Divides a flow's payloads into messages and exchanges, as [`Dialogue`] defines them.

use flowwarden_common::time::{Micros, SECOND};

use super::add_count;
use crate::facts::{Dialogue, Message, Messages, Side};

/// A longer silence ends a message.
const PAUSE: Micros = SECOND / 2;
/// The first message of the other side is the reply to a request if it comes within this time, even after a pause.
const MAX_REPLY_DELAY: Micros = 3 * SECOND;
const INTERVAL_TOLERANCE: f32 = 0.2;
const SIZE_TOLERANCE: f32 = 0.1;

pub struct DialogueTracker {
    /// The end of each side's TCP stream so far.
    stream_ends: [i64; 2],
    last_time: Micros,
    last_sender: Option<Side>,
    /// Who started the current exchange, or the opening.
    asker: Side,
    message_counts: [u32; 2],
    /// The bytes of the current request and of its reply.
    current_sizes: [u32; 2],
    exchange_start: Micros,
    first_messages: Messages,
    /// Most flows end before their first exchange.
    exchanges: Option<Box<ExchangeTotals>>,
}

/// Sizes and the counts that depend on them exclude the current exchange.
#[derive(Clone, Default)]
struct ExchangeTotals {
    count: u32,
    resp_count: u32,
    answered_count: u32,
    regular_count: u32,
    same_size_count: u32,
    previous_interval: f32,
    previous_request_size: u32,
    log_interval_sum: f64,
    size_sums: [u64; 2],
}

impl ExchangeTotals {
    fn add_start(&mut self, asker: Side, interval: f32) {
        add_count(&mut self.count, 1);
        add_count(&mut self.resp_count, asker == Side::Resp);
        add_count(&mut self.regular_count, is_close(interval, self.previous_interval, INTERVAL_TOLERANCE));
        self.previous_interval = interval;
        self.log_interval_sum += f64::from(interval.ln());
    }

    fn add_sizes(&mut self, [request, reply]: [u32; 2]) {
        let is_same_size = is_close(request as f32, self.previous_request_size as f32, SIZE_TOLERANCE);
        add_count(&mut self.same_size_count, is_same_size);
        add_count(&mut self.answered_count, reply > 0);
        self.previous_request_size = request;
        self.size_sums[0] += u64::from(request);
        self.size_sums[1] += u64::from(reply);
    }
}

fn is_close(value: f32, reference: f32, tolerance: f32) -> bool {
    (value - reference).abs() <= tolerance * reference
}

impl DialogueTracker {
    pub fn new(start: Micros) -> Self {
        Self {
            stream_ends: [0; 2],
            last_time: start,
            last_sender: None,
            asker: Side::Orig,
            message_counts: [0; 2],
            current_sizes: [0; 2],
            exchange_start: start,
            first_messages: Messages::default(),
            exchanges: None,
        }
    }

    pub fn get_stream_end(&self, side: Side) -> i64 {
        self.stream_ends[side as usize]
    }

    /// Adds a payload. For TCP, `offset` is its position in the sender's stream, and only new positions count.
    #[inline]
    pub fn add_payload(&mut self, sender: Side, time: Micros, offset: Option<i64>, length: u32) {
        let mut size = length;
        if let Some(offset) = offset {
            let (end, stream_end) = (offset + i64::from(length), &mut self.stream_ends[sender as usize]);
            if end <= *stream_end {
                return;
            }
            size = (end - std::mem::replace(stream_end, end)).try_into().unwrap_or(u32::MAX);
        }
        if self.last_sender != Some(sender) || time - self.last_time > PAUSE {
            self.start_message(sender, time);
        }
        self.last_time = self.last_time.max(time);
        add_count(&mut self.current_sizes[usize::from(sender != self.asker)], size);
        if self.message_counts[0].saturating_add(self.message_counts[1]) as usize <= Messages::CAPACITY
            && let Some(message) = self.first_messages.0.last_mut()
        {
            add_count(&mut message.size, size);
        }
    }

    fn start_message(&mut self, sender: Side, time: Micros) {
        let gap = (time - self.last_time).max(0);
        if self.first_messages.len() < Messages::CAPACITY {
            self.first_messages.0.push(Message {
                sender,
                size: 0,
                gap_ms: (gap / 1000).try_into().unwrap_or(u32::MAX),
            });
        }
        add_count(&mut self.message_counts[sender as usize], 1);
        let is_first = self.last_sender.replace(sender).is_none();
        let is_slow_reply = sender != self.asker && self.current_sizes[1] == 0 && gap <= MAX_REPLY_DELAY;
        if !is_first {
            if gap <= PAUSE || is_slow_reply {
                return;
            }
            if let Some(totals) = &mut self.exchanges {
                totals.add_sizes(self.current_sizes);
            }
            self.exchanges.get_or_insert_default().add_start(sender, (time - self.exchange_start).max(PAUSE) as f32);
        }
        (self.asker, self.exchange_start, self.current_sizes) = (sender, time, [0; 2]);
    }

    /// The facts so far; `None` before the first payload. `has_start` says whether the flow was seen from its start.
    pub fn to_facts(&self, has_start: bool) -> Option<Dialogue> {
        let first_sender = self.first_messages.first()?.sender;
        let mut dialogue = Dialogue {
            first_speaker: has_start.then_some(first_sender),
            first_messages: self.first_messages.clone(),
            orig_messages: self.message_counts[0],
            resp_messages: self.message_counts[1],
            ..Dialogue::default()
        };
        if let Some(mut totals) = self.exchanges.as_deref().cloned() {
            totals.add_sizes(self.current_sizes);
            let compute_mean = |sum: u64, count: u32| sum.checked_div(count.into()).map(|mean| mean as u32);
            let period_ms = ((totals.log_interval_sum / f64::from(totals.count)).exp() / 1000.0).round();
            dialogue = Dialogue {
                exchanges: totals.count,
                resp_exchanges: totals.resp_count,
                answered_exchanges: totals.answered_count,
                regular_exchanges: totals.regular_count,
                same_size_exchanges: totals.same_size_count,
                period: Some(period_ms as Micros * 1000),
                request_bytes: compute_mean(totals.size_sums[0], totals.count),
                reply_bytes: compute_mean(totals.size_sums[1], totals.answered_count),
                ..dialogue
            };
        }
        Some(dialogue)
    }
}
