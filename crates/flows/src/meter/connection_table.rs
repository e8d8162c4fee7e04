//! The open connections of one shard, and when each is observed.

use flowwarden_common::time::{Micros, SECOND};

use super::connection::{Connection, FlowKey, GRACE_PERIOD};
use super::events::{Event, EventSink, FirstPacket, FlowHandle};
use super::inspect::{finish_inspection, inspect_payload, recognize_service};
use super::packet::MeteredPacket;
use super::table::{FlowIndex, FlowTable, KeyHash, OpenFlows};
use super::{MAX_INSPECTED_PAYLOADS, direction};
use crate::analyzers::SharedTables;
use crate::wire::transport::{ACK, FIN, RST, SYN};
use crate::{Observation, OutputMode, Service, Stage};

pub struct ConnectionTable {
    pub table: FlowTable<Connection>,
    pub shared_tables: SharedTables,
    mode: OutputMode,
}

impl ConnectionTable {
    /// `index` is the [`FlowHandle::table`] of its connections.
    pub fn new(index: u16, mode: OutputMode) -> Self {
        Self { table: FlowTable::new(index), shared_tables: SharedTables::new(), mode }
    }

    /// Counts a packet towards its connection, and returns that connection's slot.
    #[inline(always)]
    pub fn add_packet(&mut self, packet: &MeteredPacket, events: &mut dyn EventSink) -> u32 {
        let &MeteredPacket { context, now, datagram, segment, .. } = packet;
        let (key, sender) = FlowKey::from_packet(datagram, segment);
        let hash = self.table.hash(&key);
        let mut found = self.table.find(hash, &key);
        if let Some(slot) = found {
            let connection = self.table.get_mut(slot);
            if connection.deadline <= context.time || (segment.has_flag(SYN) && connection.tcp.is_reused_by(segment)) {
                self.close_flow(slot, now, events);
                found = None;
            }
        }
        let slot = found.unwrap_or_else(|| self.open_flow(hash, packet, events));

        let (handle, connection) = (self.table.get_handle(slot), self.table.get_mut(slot));
        if connection.is_lone_syn_ack && found.is_some() {
            connection.resolve_lone_syn_ack(sender ^ usize::from(connection.orig_index), segment);
        }
        if connection.vlan == 0 {
            connection.vlan = context.vlan;
        }
        let (side, old_deadline) = (sender ^ usize::from(connection.orig_index), connection.deadline);
        let is_service_new = connection.inspections_left > 0 && recognize_service(connection, segment);
        connection.count_packet(side, context.time, datagram.length, segment);
        if segment.payload.length > 0 {
            inspect_payload(connection, &mut self.shared_tables, context, side, segment, is_service_new);
        }
        if now >= connection.next_report {
            emit_interim_if_due(connection, handle, now, events);
        }
        if packet.tunnel != Service::None {
            (connection.service, connection.inspections_left) = (packet.tunnel, 0);
            events.emit(Event::TunnelEntered { depth: context.depth, id: connection.compute_id() });
        }
        let deadline = connection.deadline;
        if deadline < old_deadline {
            self.table.schedule_by(slot, deadline);
        }
        if !self.shared_tables.events.is_empty() {
            self.emit_analyzer_events(now, events);
        }
        slot
    }

    /// Handles the timer of the connection in `slot`, which fired at `at`.
    pub fn run_timer(&mut self, slot: u32, at: Micros, events: &mut dyn EventSink) {
        let (handle, connection) = (self.table.get_handle(slot), self.table.get_mut(slot));
        let deadline = connection.deadline;
        if deadline <= at {
            return self.close_flow(slot, at, events);
        }
        // A closed connection in its grace period is about to get its final observation.
        if self.mode == OutputMode::Observations && connection.previous.is_none() && !connection.tcp.is_finished {
            emit_observation(connection, handle, Stage::Opened, at, events);
        }
        self.table.schedule_by(slot, deadline);
    }

    #[inline(never)]
    fn open_flow(&mut self, hash: KeyHash, packet: &MeteredPacket, events: &mut dyn EventSink) -> u32 {
        let &MeteredPacket { context, now, sequence, input, datagram, segment, .. } = packet;
        let (key, sender) = FlowKey::from_packet(datagram, segment);
        let (time, is_reply, macs) = (context.time, direction::is_reply(datagram, segment), context.get_macs());
        let mut connection = Connection {
            key,
            start: time,
            last_seen: time,
            next_report: Micros::MAX,
            input,
            hop_limit: (!is_reply).then_some(datagram.hop_limit),
            orig_index: sender as u8 ^ u8::from(is_reply),
            macs: if is_reply { [macs[1], macs[0]] } else { macs },
            inspections_left: if datagram.protocol.has_ports() { MAX_INSPECTED_PAYLOADS } else { 0 },
            is_lone_syn_ack: !is_reply
                && segment.flags & (SYN | ACK | FIN | RST) == SYN | ACK
                && segment.payload.length == 0,
            ..Connection::default()
        };
        connection.timer.sequence = sequence;
        if is_reply {
            connection.history.mark_flipped();
        }
        let slot = self.table.insert(hash, connection);
        self.table.schedule_by(slot, time + GRACE_PERIOD);
        let (addrs, parent_depth) = ([datagram.src, datagram.dst], context.parent_depth);
        let first_packet = FirstPacket { time, now, addrs, macs, is_reply, parent_depth };
        events.emit(Event::ConnectionOpened(self.table.get_handle(slot), first_packet));
        slot
    }

    #[inline(never)]
    fn emit_analyzer_events(&mut self, now: Micros, events: &mut dyn EventSink) {
        for event in self.shared_tables.events.drain(..) {
            events.emit(Event::Analyzed { now, event });
        }
    }
}

impl OpenFlows for ConnectionTable {
    fn get_index(&mut self) -> &mut dyn FlowIndex {
        &mut self.table
    }

    fn close_flow(&mut self, slot: u32, at: Micros, events: &mut dyn EventSink) {
        let (handle, connection) = (self.table.get_handle(slot), self.table.get_mut(slot));
        finish_inspection(connection, &mut self.shared_tables);
        emit_observation(connection, handle, Stage::Final, at, events);
        connection.inspector = None;
        self.table.remove(slot);
        if !self.shared_tables.events.is_empty() {
            self.emit_analyzer_events(at, events);
        }
    }
}

fn emit_observation(
    connection: &mut Connection,
    handle: FlowHandle,
    stage: Stage,
    at: Micros,
    events: &mut dyn EventSink,
) {
    let (previous, input) = (connection.previous, connection.input);
    events.observe(
        Some(handle),
        Observation {
            time: at,
            stage,
            flow: connection.to_flow(),
            previous,
            row: None,
            source: 0,
            input,
            standard: None,
        },
    );
    connection.previous = Some(connection.snapshot_counters());
    connection.next_report = at + SECOND;
}

/// Observes an active flow whenever its age has doubled, at least every ten minutes, and every second at a high packet
/// rate.
#[inline(never)]
fn emit_interim_if_due(connection: &mut Connection, handle: FlowHandle, now: Micros, events: &mut dyn EventSink) {
    let (previous, current) = (connection.previous.unwrap_or_default(), connection.snapshot_counters());
    let new_packets = current.orig_packets + current.resp_packets - previous.orig_packets - previous.resp_packets;
    let is_due =
        current.duration - previous.duration >= previous.duration.clamp(2 * GRACE_PERIOD, Observation::MAX_INTERVAL);
    if (is_due || new_packets >= Observation::BURST_PACKETS) && !connection.tcp.is_finished {
        emit_observation(connection, handle, Stage::Interim, now, events);
    } else {
        connection.next_report = now + SECOND;
    }
}
