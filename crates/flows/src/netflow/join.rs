//! Joining the records of one connection into one flow.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;

use flowwarden_common::time::{MINUTE, Micros, SECOND};
use foldhash::HashMap;

use super::record::{Orientation, RecordKey, RecordType};
use super::sessions::{self, SessionTable};
use super::{Record, TimeoutStats, direction};
use crate::{Flow, GenerationalCache, Protocol, SkipCounts, SkipReason};

const MAX_PENDING_RECORDS: usize = 65_536;
/// Includes the deadlines of records that have been paired since.
const MAX_DEADLINES: usize = 2 * MAX_PENDING_RECORDS;
const MAX_RECENT_RECORDS: usize = 65_536;
/// A record waits for its reverse direction until this long after its last packet. An exporter sends a direction that
/// ends with FIN or RST at once, and the other after its inactive timeout, commonly 15 s.
const PAIRING_AGE: Micros = 20 * SECOND;
/// It waits at least this long after its arrival.
const MIN_PAIRING_TIMEOUT: Micros = 6 * SECOND;
/// A file has no export times, and no alert waits for it.
const FILE_PAIRING_TIMEOUT: Micros = 2 * MINUTE;
/// The updates of an open session are emitted as one flow after this long.
const SESSION_TIMEOUT: Micros = 5 * MINUTE;
/// The difference between the times that two observation points give one packet.
const MAX_COPY_OFFSET: Micros = SECOND;

struct PendingRecord {
    sequence_number: u64,
    record: Record,
}

/// The observation point and the time range of the latest record with some key.
#[derive(Clone, Copy)]
struct RecentRecord {
    observation_point: u64,
    start: Micros,
    end: Micros,
}

/// Buffers each record until the record of the reverse direction arrives, or until a timeout.
pub struct FlowJoiner {
    is_file: bool,
    pending: HashMap<RecordKey, PendingRecord>,
    /// The keys in `pending` of records with an uncertain port, by their key without that port.
    partial_keys: HashMap<RecordKey, RecordKey>,
    /// The deadline, sequence number and key of each record. The record may since have left `pending`.
    deadlines: BinaryHeap<Reverse<(Micros, u64, RecordKey)>>,
    recent: GenerationalCache<RecordKey, RecentRecord>,
    sessions: SessionTable,
    record_count: u64,
    /// The records that gave no flow.
    pub skipped: SkipCounts,
    /// What the records show of the exporters' timeouts.
    pub timeouts: TimeoutStats,
}

impl Default for FlowJoiner {
    fn default() -> Self {
        Self {
            is_file: false,
            pending: HashMap::default(),
            partial_keys: HashMap::default(),
            deadlines: BinaryHeap::new(),
            recent: GenerationalCache::new(MAX_RECENT_RECORDS),
            sessions: SessionTable::default(),
            record_count: 0,
            skipped: SkipCounts::default(),
            timeouts: TimeoutStats::default(),
        }
    }
}

fn reverse_key((protocol, src, dst): RecordKey) -> RecordKey {
    (protocol, dst, src)
}

/// The key of `record` with zeros for the ports that its reverse direction may not repeat, if there are any.
fn get_partial_key(record: &Record) -> Option<RecordKey> {
    let is_uncertain = if is_echo(record) { [true; 2] } else { record.has_uncertain_port };
    let mask = |side: usize, (addr, port)| (addr, if is_uncertain[side] { 0 } else { port });
    is_uncertain.contains(&true).then(|| (record.protocol, mask(0, record.src), mask(1, record.dst)))
}

/// Whether it is an ICMP echo, or has the type zero of an exporter that omits the type.
fn is_echo(record: &Record) -> bool {
    matches!((record.protocol, record.src.1), (Protocol::ICMP, 0 | 8) | (Protocol::ICMP6, 0 | 128 | 129))
}

fn set_echo_request(record: &mut Record) {
    let request_type = if record.protocol == Protocol::ICMP { 8 } else { 128 };
    (record.src.1, record.dst.1) = record.protocol.get_icmp_ports(request_type, 0);
}

impl FlowJoiner {
    /// Creates a joiner for the records of a file.
    pub(crate) fn for_file() -> Self {
        Self { is_file: true, ..Self::default() }
    }

    /// Adds a record that arrived at `now`, which may come from any clock.
    pub fn push(&mut self, now: Micros, mut record: Record, callback: &mut dyn FnMut(Flow)) {
        self.release_due(now, callback);
        self.record_count += 1;
        self.timeouts.add(&record);
        // The two directions agree on the real sender and the real receiver.
        record.dst = record.translated_dst.unwrap_or(record.dst);
        match record.record_type {
            RecordType::Event => self.skipped.add(SkipReason::ExportedEvent, 1),
            _ if self.is_copy(&record) => self.skipped.add(SkipReason::ExportedCopy, 1),
            RecordType::SessionUpdate | RecordType::SessionEnd => self.push_session(now, record, callback),
            RecordType::Flow if record.is_bidirectional() => self.push_biflow(now, record, callback),
            RecordType::Flow => self.push_direction(now, record, callback),
        }
    }

    /// Emits the records whose timeout has passed at `now`.
    pub fn release_due(&mut self, now: Micros, callback: &mut dyn FnMut(Flow)) {
        while let Some(&Reverse((deadline, sequence_number, key))) = self.deadlines.peek()
            && (deadline <= now || self.deadlines.len() > MAX_DEADLINES || self.pending.len() > MAX_PENDING_RECORDS)
        {
            self.deadlines.pop();
            if self.pending.get(&key).is_some_and(|pending| pending.sequence_number == sequence_number) {
                self.release(key, callback);
            }
        }
    }

    /// Emits every buffered record.
    pub fn flush(&mut self, callback: &mut dyn FnMut(Flow)) {
        self.release_due(Micros::MAX, callback);
    }

    /// Whether another observation point has reported the same direction for an overlapping time.
    fn is_copy(&mut self, record: &Record) -> bool {
        let Record { observation_point, start, end, .. } = *record;
        let current = RecentRecord { observation_point, start, end };
        let recent = self.recent.get_or_insert_with(record.get_key(), || current);
        let is_copy = recent.observation_point != observation_point
            && record.record_type == RecordType::Flow
            && start <= recent.end + MAX_COPY_OFFSET
            && recent.start <= end + MAX_COPY_OFFSET;
        if !is_copy {
            *recent = current;
        }
        is_copy
    }

    fn push_session(&mut self, now: Micros, record: Record, callback: &mut dyn FnMut(Flow)) {
        let key = record.get_key();
        if self.pending.get(&key).is_some_and(|pending| pending.record.record_type != RecordType::SessionUpdate) {
            self.release(key, callback);
        }
        if record.record_type == RecordType::SessionEnd {
            let updates = self.take_pending(key).map(|pending| pending.record);
            if let Some(rest) = self.sessions.emit_rest(record, updates) {
                callback(rest.into_flow(self.record_count));
            }
        } else if let Some(pending) = self.pending.get_mut(&key) {
            sessions::add_update(&mut pending.record, record);
        } else {
            self.add_pending(now + SESSION_TIMEOUT, record);
        }
    }

    fn push_biflow(&mut self, now: Micros, mut record: Record, callback: &mut dyn FnMut(Flow)) {
        if record.is_empty(0) && !record.is_empty(1) && record.orientation != Orientation::Initiator {
            record.swap_directions();
            if record.protocol.is_icmp() {
                // The type belongs to the direction that has packets. softflowd exports zero for the reverse one.
                (record.src.1, record.dst.1, record.has_unknown_icmp_type) = (record.dst.1, record.src.1, true);
            }
        }
        if record.protocol.is_icmp() && record.is_empty(1) && record.orientation != Orientation::Initiator {
            // A request and its reply are separate biflows for an exporter whose key has the type.
            (record.packets[1], record.bytes[1]) = (None, None);
            return self.push_direction(now, record, callback);
        }
        let is_reversed = if record.is_empty(1) {
            direction::is_lone_reply(&record)
        } else {
            direction::is_reversed(&record, Ordering::Equal)
        };
        if is_reversed {
            record.swap_directions();
        }
        callback(record.into_flow(self.record_count));
    }

    fn push_direction(&mut self, now: Micros, record: Record, callback: &mut dyn FnMut(Flow)) {
        let key = record.get_key();
        if let Some(first) = self.take_reverse(reverse_key(key), &record) {
            return callback(merge_directions(first.record, record).into_flow(first.sequence_number));
        }
        self.release(key, callback);
        let timeout = match self.is_file {
            true => FILE_PAIRING_TIMEOUT,
            false => (PAIRING_AGE - (record.exported - record.end)).clamp(MIN_PAIRING_TIMEOUT, PAIRING_AGE),
        };
        self.add_pending(now + timeout, record);
    }

    fn add_pending(&mut self, deadline: Micros, record: Record) {
        let (key, sequence_number) = (record.get_key(), self.record_count);
        self.partial_keys.extend(get_partial_key(&record).map(|partial_key| (partial_key, key)));
        self.deadlines.push(Reverse((deadline, sequence_number, key)));
        self.pending.insert(key, PendingRecord { sequence_number, record });
    }

    fn take_pending(&mut self, key: RecordKey) -> Option<PendingRecord> {
        let pending = self.pending.remove(&key)?;
        if let Some(partial_key) = get_partial_key(&pending.record)
            && self.partial_keys.get(&partial_key) == Some(&key)
        {
            self.partial_keys.remove(&partial_key);
        }
        Some(pending)
    }

    /// Removes the pending record at `key`, if it can be the reverse direction of `record`.
    fn take_reverse(&mut self, key: RecordKey, record: &Record) -> Option<PendingRecord> {
        let other = &self.pending.get(&key)?.record;
        let overlaps = other.start <= record.end + MINUTE && record.start <= other.end + MINUTE;
        if overlaps && other.record_type == RecordType::Flow && key != record.get_key() {
            self.take_pending(key)
        } else {
            None
        }
    }

    /// Emits the pending record at `key`, if there is one. It pairs by its partial key only now, since an exact match
    /// takes precedence.
    fn release(&mut self, key: RecordKey, callback: &mut dyn FnMut(Flow)) {
        let Some(PendingRecord { sequence_number, mut record }) = self.take_pending(key) else { return };
        let partial_match = get_partial_key(&record).and_then(|key| self.partial_keys.get(&reverse_key(key)).copied());
        if record.record_type == RecordType::SessionUpdate {
            self.sessions.emit_part(&mut record);
        } else if let Some(other) = partial_match.and_then(|key| self.take_reverse(key, &record)) {
            record = merge_directions(record, other.record);
        } else if is_echo(&record) && record.src.1 == 0 && record.has_unknown_icmp_type {
            set_echo_request(&mut record);
        } else if direction::is_lone_reply(&record) {
            record.swap_directions();
        }
        callback(record.into_flow(sequence_number));
    }
}

/// The record of both directions, with the originator as its source.
fn merge_directions(first: Record, second: Record) -> Record {
    let start_order = first.start.cmp(&second.start);
    let mut merged = Record {
        dst: second.src,
        start: first.start.min(second.start),
        end: first.end.max(second.end),
        packets: [first.packets[0], second.packets[0]],
        bytes: [first.bytes[0], second.bytes[0]],
        flags: [first.flags[0], second.flags[0]],
        macs: [first.macs[0], second.macs[0]],
        vlan: first.vlan.or(second.vlan),
        ..first
    };
    if direction::is_reversed(&merged, start_order) {
        merged.swap_directions();
    }
    if is_echo(&merged) {
        set_echo_request(&mut merged);
    }
    merged
}
