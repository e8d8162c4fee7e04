//! Distributes packets among the shards, and passes their events to the annotator in order.
//!
//! One shard runs on the caller's thread, packet by packet. Several run in rounds, each on its own thread: while they
//! meter one round, the caller annotates the previous one and decodes the next.

use std::mem::{swap, take};
use std::sync::mpsc::{Receiver, Sender, channel};

use flowwarden_common::time::Micros;

use super::annotator::{AnnotatingSink, Annotator};
use super::events::{CauseKind, Event, EventCause, EventQueue, EventSink, merge_queues};
use super::limits;
use super::packet::{MeteredPacket, PacketQueue};
use super::shard::{Shard, TABLES_PER_SHARD, tracks_connections};
use crate::analyzers::service::may_be_dhcp;
use crate::standard::{CicRevision, StandardSet};
use crate::{CappedTable, EvictionCounts, OutputMode, Protocol, ReadSettings, Sink};

/// Beyond this, the decoder and the annotator limit the speed.
const MAX_SHARDS: usize = 8;
/// The capacities are checked after this many packets or captured bytes, whatever the rounds, so that the output does
/// not depend on those. Each check also ends a round.
const MAX_UNCHECKED_PACKETS: usize = 4096;
const MAX_UNCHECKED_BYTES: usize = 1 << 20;
/// The open flows exceed their capacity by at most this fraction of it, or by one.
const MAX_EXCESS_DIVISOR: usize = 32;
/// A smaller round is metered on the caller's thread, which is faster than waking the others.
const MIN_THREADED_PACKETS: usize = 512;

pub struct ShardPool {
    pub annotator: Annotator,
    /// The [`MeteredPacket::sequence`] of the next packet.
    pub next_sequence: u64,
    /// Empty while the workers have them.
    shards: Vec<Shard>,
    /// `None` with one shard.
    rounds: Option<Rounds>,
    tracks_connections: bool,
    max_flows: usize,
    packets_between_checks: usize,
    unchecked_packets: usize,
    unchecked_bytes: usize,
    evictions: EvictionCounts,
}

/// The buffers of three rounds: the next, the running and the finished one.
struct Rounds {
    next_packets: Vec<PacketQueue>,
    next_link_events: EventQueue,
    /// Empty while the workers have them.
    running: Vec<ShardBuffers>,
    running_link_events: EventQueue,
    /// The end time of the running round, if the capacities must be checked after it.
    check_time: Option<Micros>,
    /// The decoder's events, and then each shard's.
    finished_events: Vec<EventQueue>,
    /// Empty until a round is large enough for threads.
    workers: Vec<Worker>,
}

#[derive(Default)]
struct ShardBuffers {
    packets: PacketQueue,
    events: EventQueue,
}

/// A thread that meters the rounds of one shard. It ends when this is dropped.
struct Worker {
    jobs: Sender<(Shard, ShardBuffers, Micros)>,
    results: Receiver<(Shard, ShardBuffers)>,
}

impl ShardBuffers {
    /// Meters the packets, and runs the timers up to `end_time`.
    fn run_round(&mut self, shard: &mut Shard, end_time: Micros) {
        self.packets.drain(|packet| shard.add_packet(packet, &mut self.events));
        shard.advance_to(end_time, &mut self.events);
    }
}

impl Worker {
    fn spawn() -> Self {
        let ((jobs, job_receiver), (result_sender, results)) = (channel::<(Shard, ShardBuffers, Micros)>(), channel());
        let run_jobs = move || {
            for (mut shard, mut buffers, end_time) in job_receiver {
                buffers.run_round(&mut shard, end_time);
                _ = result_sender.send((shard, buffers));
            }
        };
        std::thread::Builder::new().name("meter shard".into()).spawn(run_jobs).expect("a thread can be started");
        Self { jobs, results }
    }
}

/// The number of shards. The other half of the threads is left to the stages before and after them.
fn choose_shard_count(settings: &ReadSettings) -> usize {
    match settings.standard_set {
        // This revision reads a header length from the previous TCP packet of any flow.
        Some(StandardSet::Cicflowmeter(CicRevision::Of2017)) => 1,
        // CICFlowMeter counts an ICMP error towards the UDP flow that it quotes, which for DHCP is in another shard.
        Some(StandardSet::Cicflowmeter(_)) if settings.mode == OutputMode::Observations => 1,
        _ => (settings.thread_count / 2).clamp(1, MAX_SHARDS),
    }
}

impl ShardPool {
    pub fn new(settings: &ReadSettings) -> Self {
        let (shard_count, max_flows) = (choose_shard_count(settings), settings.max_flows.get());
        fn create_defaults<T: Default>(count: usize) -> Vec<T> {
            (0..count).map(|_| T::default()).collect()
        }
        let rounds = (shard_count > 1).then(|| Rounds {
            next_packets: create_defaults(shard_count),
            next_link_events: EventQueue::default(),
            running: create_defaults(shard_count),
            running_link_events: EventQueue::default(),
            check_time: None,
            finished_events: create_defaults(1 + shard_count),
            workers: Vec::new(),
        });
        Self {
            annotator: Annotator::new(settings.local.clone(), shard_count * TABLES_PER_SHARD),
            next_sequence: 0,
            shards: (0..shard_count).map(|index| Shard::new(index, settings)).collect(),
            rounds,
            tracks_connections: tracks_connections(settings),
            max_flows,
            packets_between_checks: (max_flows / MAX_EXCESS_DIVISOR).clamp(1, MAX_UNCHECKED_PACKETS),
            unchecked_packets: 0,
            unchecked_bytes: 0,
            evictions: EvictionCounts::default(),
        }
    }

    pub fn get_evictions(&self) -> EvictionCounts {
        let mut evictions = self.evictions;
        self.annotator.add_evictions(&mut evictions);
        evictions
    }

    /// Starts the timers at `time`. There must be no open flow.
    pub fn start_at(&mut self, time: Micros) {
        for table in self.shards.iter_mut().flat_map(Shard::get_tables).flatten() {
            table.get_index().start_at(time);
        }
    }

    #[inline(always)]
    pub fn add_packet(&mut self, packet: &MeteredPacket, sink: &mut dyn Sink) {
        match &mut self.rounds {
            None => self.shards[0].add_packet(packet, &mut AnnotatingSink { annotator: &mut self.annotator, sink }),
            Some(rounds) => rounds.queue_packet(packet, self.tracks_connections),
        }
        self.next_sequence += 1;
        self.unchecked_bytes += packet.datagram.body.bytes.len();
        self.count_unchecked_packet(packet.now, sink);
    }

    /// Passes an event of the decoder to the annotator, before the events of the next packet.
    pub fn add_link_event(&mut self, now: Micros, event: Event, sink: &mut dyn Sink) {
        if !self.tracks_connections {
            return;
        }
        if let Some(Rounds { next_link_events, .. }) = &mut self.rounds {
            next_link_events.set_cause(EventCause { now, kind: CauseKind::Packet, sequence: self.next_sequence });
            next_link_events.emit(event);
        } else {
            let events = &mut AnnotatingSink { annotator: &mut self.annotator, sink };
            self.shards[0].advance_to(now, events);
            events.emit(event);
        }
        self.count_unchecked_packet(now, sink);
    }

    /// Emits everything that the packets so far, and the timers up to `now`, cause.
    pub fn flush(&mut self, now: Micros, sink: &mut dyn Sink) {
        if self.rounds.is_some() {
            self.start_round(now, sink);
            self.finish_round(sink);
            self.annotate_round(sink);
        } else {
            self.shards[0].advance_to(now, &mut AnnotatingSink { annotator: &mut self.annotator, sink });
        }
        self.collect_refusal_counts();
    }

    /// Ends every open flow at `now`.
    pub fn end_flows(&mut self, now: Micros, sink: &mut dyn Sink) {
        self.flush(now, sink);
        limits::end_flows(&mut self.shards, now, &mut AnnotatingSink { annotator: &mut self.annotator, sink });
    }

    #[inline(always)]
    fn count_unchecked_packet(&mut self, now: Micros, sink: &mut dyn Sink) {
        self.unchecked_packets += 1;
        if self.unchecked_packets >= self.packets_between_checks || self.unchecked_bytes >= MAX_UNCHECKED_BYTES {
            self.schedule_check(now, sink);
        }
    }

    #[inline(never)]
    fn schedule_check(&mut self, now: Micros, sink: &mut dyn Sink) {
        (self.unchecked_packets, self.unchecked_bytes) = (0, 0);
        self.start_round(now, sink);
        match &mut self.rounds {
            Some(rounds) => rounds.check_time = Some(now),
            None => self.check_capacities(now, sink),
        }
    }

    fn check_capacities(&mut self, now: Micros, sink: &mut dyn Sink) {
        if limits::has_excess_flows(&mut self.shards, self.max_flows) {
            self.annotate_round(sink);
            let events = &mut AnnotatingSink { annotator: &mut self.annotator, sink };
            self.evictions[CappedTable::OpenFlows] +=
                limits::evict_flows(&mut self.shards, self.max_flows, now, events);
        }
        limits::limit_histories(&mut self.shards, self.max_flows);
        self.collect_refusal_counts();
    }

    fn collect_refusal_counts(&mut self) {
        for shard in &mut self.shards {
            self.evictions[CappedTable::ReassemblyBuffers] +=
                take(&mut shard.connections.shared_tables.refused_buffer_count);
        }
    }

    /// Finishes the running round, starts the next one, and annotates the finished one meanwhile.
    fn start_round(&mut self, end_time: Micros, sink: &mut dyn Sink) {
        self.finish_round(sink);
        if let Some(rounds) = &mut self.rounds {
            rounds.start(&mut self.shards, end_time);
        }
        self.annotate_round(sink);
    }

    fn finish_round(&mut self, sink: &mut dyn Sink) {
        if let Some(check_time) = self.rounds.as_mut().and_then(|rounds| rounds.finish(&mut self.shards)) {
            self.check_capacities(check_time, sink);
        }
    }

    fn annotate_round(&mut self, sink: &mut dyn Sink) {
        if let Some(rounds) = &mut self.rounds {
            merge_queues(&mut rounds.finished_events, &mut AnnotatingSink { annotator: &mut self.annotator, sink });
        }
    }
}

impl Rounds {
    /// Analyzers compare values within a host pair, and DHCP's analyzer across all of them.
    #[inline(never)]
    fn queue_packet(&mut self, packet: &MeteredPacket, is_analyzed: bool) {
        let (src, dst) = (packet.datagram.src, packet.datagram.dst);
        let is_dhcp = is_analyzed && packet.datagram.protocol == Protocol::UDP && may_be_dhcp(packet.segment);
        let hash = if is_dhcp { 0 } else { super::compute_fixed_hash(src.1.wrapping_add(dst.1)) >> 32 };
        let shard_index = (hash * self.next_packets.len() as u64) >> 32;
        self.next_packets[shard_index as usize].push(packet);
    }

    fn start(&mut self, shards: &mut Vec<Shard>, end_time: Micros) {
        let packet_count: usize = self.next_packets.iter().map(PacketQueue::len).sum();
        swap(&mut self.running_link_events, &mut self.next_link_events);
        for (buffers, packets) in self.running.iter_mut().zip(&mut self.next_packets) {
            swap(&mut buffers.packets, packets);
        }
        if packet_count < MIN_THREADED_PACKETS {
            for (shard, buffers) in shards.iter_mut().zip(&mut self.running) {
                buffers.run_round(shard, end_time);
            }
            return;
        }
        self.workers.resize_with(shards.len(), Worker::spawn);
        for ((worker, shard), buffers) in self.workers.iter().zip(shards.drain(..)).zip(self.running.drain(..)) {
            worker.jobs.send((shard, buffers, end_time)).expect("a shard's thread panicked");
        }
    }

    /// Waits for the running round, whose events become the finished ones. Returns its `check_time`.
    fn finish(&mut self, shards: &mut Vec<Shard>) -> Option<Micros> {
        if shards.is_empty() {
            for worker in &self.workers {
                let (shard, buffers) = worker.results.recv().expect("a shard's thread panicked");
                shards.push(shard);
                self.running.push(buffers);
            }
        }
        let shard_events = self.running.iter_mut().map(|buffers| &mut buffers.events);
        for (finished, events) in
            self.finished_events.iter_mut().zip([&mut self.running_link_events].into_iter().chain(shard_events))
        {
            swap(finished, events);
        }
        self.check_time.take()
    }
}
