//! The open flows of a standard feature set, which has its own timeouts.

use flowwarden_common::time::Micros;

use super::connection::{Connection, FlowKey};
use super::events::{CauseKind, Event, EventCause, EventSink, FlowHandle};
use super::packet::MeteredPacket;
use super::table::{FlowIndex, FlowTable, FlowTime, KeyHash, OpenFlows, TableEntry, Timer};
use super::{direction, generate_uid};
use crate::flags::infer_state_and_history;
use crate::standard::accumulator::{Accumulator, FlowTotals, Packet, PacketEffect};
use crate::standard::cicflowmeter::CicAccumulator;
use crate::standard::sequence::SequenceAccumulator;
use crate::standard::{StandardRow, StandardSet};
use crate::wire::transport::{Segment, UDP_HEADER_LENGTH};
use crate::{Flow, FlowEndpoint, GenerationalCache, Observation, OutputMode, Protocol, ReadSettings};

/// A packet's connection, if the meter tracks that too.
pub type TrackedConnection<'a> = Option<(FlowHandle, &'a Connection)>;

/// The meter's interface to the table of any set.
pub trait StandardFlows: OpenFlows {
    fn add_packet(&mut self, packet: &MeteredPacket, connection: TrackedConnection, events: &mut dyn EventSink);
    /// Ends the flows that have timed out by `now`.
    fn run_timers(&mut self, now: Micros, events: &mut dyn EventSink);
    /// The source's index in the key of each flow that has timed out, for [`Accumulator::INHERITS_SOURCE`]. The caller
    /// limits its size.
    fn get_previous_sources(&mut self) -> &mut GenerationalCache<FlowKey, u8>;
}

/// The table of the set in `settings`, if they name one. `index` is the [`FlowHandle::table`] of its flows.
pub fn create_standard_flows(index: u16, settings: &ReadSettings) -> Option<Box<dyn StandardFlows>> {
    let set = settings.standard_set?;
    Some(match set {
        StandardSet::Netflow(version) => Box::new(StandardTable::new(index, set, version)),
        StandardSet::Cicflowmeter(revision) => Box::new(StandardTable::new(
            index,
            set,
            CicAccumulator::new(revision, settings.mode == OutputMode::Records),
        )),
        StandardSet::PacketSequence(length) => Box::new(StandardTable::new(index, set, SequenceAccumulator { length })),
    })
}

struct StandardTable<A: Accumulator> {
    table: FlowTable<OpenFlow<A::State>>,
    set: StandardSet,
    accumulator: A,
    previous_sources: GenerationalCache<FlowKey, u8>,
}

#[repr(C)] // The fields that every packet touches come first, to share cache lines.
struct OpenFlow<S> {
    key: FlowKey,
    deadline: Micros,
    /// The index in `key` of the tool's source.
    source_index: u8,
    /// Whether that source is the responder, by the rules for connections.
    is_reversed: bool,
    input: u32,
    totals: FlowTotals,
    state: S,
    timer: Timer,
    /// Its connection at the first packet, for the MAC addresses and the service that detection needs.
    connection: Option<Box<Flow>>,
}

impl<S> TableEntry for OpenFlow<S> {
    #[inline]
    fn key(&self) -> &FlowKey {
        &self.key
    }

    #[inline]
    fn timer_mut(&mut self) -> &mut Timer {
        &mut self.timer
    }

    fn last_seen(&self) -> Micros {
        self.totals.last_seen
    }
}

impl<A: Accumulator> StandardTable<A> {
    fn new(index: u16, set: StandardSet, accumulator: A) -> Self {
        Self { table: FlowTable::new(index), set, accumulator, previous_sources: GenerationalCache::unlimited() }
    }

    #[inline(never)]
    fn open_flow(
        &mut self,
        hash: KeyHash,
        packet: &Packet,
        metered: &MeteredPacket,
        connection: TrackedConnection,
        events: &mut dyn EventSink,
    ) -> u32 {
        let (key, sender) = FlowKey::from_packet(&packet.datagram, &packet.segment);
        let inherited = if A::INHERITS_SOURCE { self.previous_sources.remove(&key) } else { None };
        let source_index = inherited.map_or(sender, usize::from);
        let MeteredPacket { datagram, segment, .. } = metered;
        let is_reply = match connection {
            Some((_, connection)) => (connection.addr(0), connection.port(0)) != (datagram.src, segment.src_port),
            None => direction::is_reply(datagram, segment),
        };
        let totals = FlowTotals {
            start: packet.time,
            last_seen: packet.time,
            ports: [key.port(source_index), key.port(source_index ^ 1)],
            protocol: key.protocol(),
            ..FlowTotals::default()
        };
        let mut flow = OpenFlow {
            key,
            deadline: packet.time,
            source_index: source_index as u8,
            is_reversed: is_reply ^ (sender != source_index),
            input: metered.input,
            totals,
            state: A::State::default(),
            timer: Timer::default(),
            connection: connection.map(|(_, connection)| Box::new(Flow { facts: None, ..connection.to_flow() })),
        };
        flow.timer.sequence = metered.sequence;
        let slot = self.table.insert(hash, flow);
        if let Some((connection, _)) = connection {
            events.emit(Event::StandardFlowOpened { flow: self.table.get_handle(slot), connection });
        }
        self.table.schedule_by(slot, packet.time + A::ACTIVE_TIMEOUT.min(self.accumulator.get_idle_timeout()));
        slot
    }

    fn expire_flow(&mut self, slot: u32, at: Micros, events: &mut dyn EventSink) {
        if A::INHERITS_SOURCE {
            let flow = self.table.get_mut(slot);
            self.previous_sources.get_or_insert_with(flow.key, || flow.source_index);
        }
        self.close_flow(slot, at, events);
    }
}

impl<A: Accumulator> OpenFlows for StandardTable<A> {
    fn get_index(&mut self) -> &mut dyn FlowIndex {
        &mut self.table
    }

    #[inline(never)]
    fn close_flow(&mut self, slot: u32, at: Micros, events: &mut dyn EventSink) {
        self.emit_row(slot, at, events);
        self.table.remove(slot);
    }
}

impl<A: Accumulator> StandardFlows for StandardTable<A> {
    fn add_packet(&mut self, metered: &MeteredPacket, connection: TrackedConnection, events: &mut dyn EventSink) {
        let (&datagram, &segment) = (metered.datagram, metered.segment);
        let mut packet = Packet { time: metered.context.time, datagram, segment, header_length: 0 };
        match datagram.protocol {
            Protocol::TCP => packet.header_length = datagram.body.length - segment.payload.length,
            Protocol::UDP => packet.header_length = UDP_HEADER_LENGTH,
            _ => packet.segment = Segment { src_port: 0, dst_port: 0, is_one_way: false, ..segment },
        }
        if !self.accumulator.decode_packet(&mut packet) {
            return;
        }
        let (key, sender) = FlowKey::from_packet(&packet.datagram, &packet.segment);
        let hash = self.table.hash(&key);
        let mut found = self.table.find(hash, &key);
        if let Some(slot) = found.take_if(|slot| self.table.get_mut(*slot).deadline < packet.time) {
            self.expire_flow(slot, metered.now, events);
        }
        let slot = found.unwrap_or_else(|| self.open_flow(hash, &packet, metered, connection, events));
        let (flow, accumulator) = (self.table.get_mut(slot), &self.accumulator);
        let side = sender ^ usize::from(flow.source_index);
        let effect = accumulator.add_packet(&mut flow.state, &flow.totals, side, &packet);
        if effect != PacketEffect::Ignored {
            flow.totals.add_packet(side, &packet);
            let idle_deadline = flow.deadline.max(packet.time + accumulator.get_idle_timeout());
            flow.deadline = idle_deadline.min(flow.totals.start + A::ACTIVE_TIMEOUT);
        }
        if effect == PacketEffect::Ended {
            self.close_flow(slot, metered.now, events);
        }
    }

    fn run_timers(&mut self, now: Micros, events: &mut dyn EventSink) {
        while let Some(FlowTime { time: at, sequence, slot }) = self.table.pop_due(now) {
            events.set_cause(EventCause { now: at, kind: CauseKind::StandardTimer, sequence });
            // A packet at the deadline still belongs to the flow.
            match self.table.get_mut(slot).deadline {
                deadline if deadline < at => self.expire_flow(slot, at, events),
                deadline => self.table.schedule_by(slot, deadline + 1),
            }
        }
    }

    fn get_previous_sources(&mut self) -> &mut GenerationalCache<FlowKey, u8> {
        &mut self.previous_sources
    }
}

impl<A: Accumulator> StandardTable<A> {
    fn emit_row(&mut self, slot: u32, at: Micros, events: &mut dyn EventSink) {
        let (handle, open) = (self.table.get_handle(slot), self.table.get_mut(slot));
        let (totals, connection) = (&open.totals, open.connection.take());
        let handle = connection.is_some().then_some(handle);
        let Some(values) = self.accumulator.compute_values(&open.state, totals) else { return };
        let sides = if open.is_reversed { [1, 0] } else { [0, 1] };
        let create_endpoint = |side: usize| FlowEndpoint {
            addr: open.key.addr(side ^ usize::from(open.source_index)),
            port: totals.ports[side],
            ..FlowEndpoint::default()
        };
        let mut flow = connection.map_or_else(
            || {
                let [orig, resp] = sides.map(create_endpoint);
                Flow { orig, resp, protocol: totals.protocol, ..Flow::default() }
            },
            |connection| *connection,
        );
        for (endpoint, side) in [&mut flow.orig, &mut flow.resp].into_iter().zip(sides) {
            endpoint.packets = Some(totals.packets[side]);
            (endpoint.ip_bytes, endpoint.bytes) = (Some(totals.ip_bytes[side]), Some(totals.payload_bytes[side]));
        }
        (flow.start, flow.duration) = (totals.start, Some((totals.last_seen - totals.start).max(0)));
        // The complement keeps it apart from the connection that the same packet opened.
        flow.uid = generate_uid(totals.start, !open.timer.sequence);
        infer_state_and_history(&mut flow, Some(sides.map(|side| totals.flags[side])));
        let standard = Some(Box::new(StandardRow { set: self.set, is_reversed: open.is_reversed, values }));
        events
            .observe(handle, Observation { standard, input: open.input, ..Observation::from_finished_flow(at, flow) });
    }
}
