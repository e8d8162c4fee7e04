//! The flows of some host pairs.

use flowwarden_common::time::Micros;

use super::connection_table::ConnectionTable;
use super::events::{CauseKind, EventCause, EventSink};
use super::packet::MeteredPacket;
use super::standard::{StandardFlows, create_standard_flows};
use super::table::OpenFlows;
use crate::{OutputMode, ReadSettings, Service};

/// A shard's tables: its connections, and the flows of a standard set.
pub const TABLES_PER_SHARD: usize = 2;

pub struct Shard {
    pub connections: ConnectionTable,
    pub standard_flows: Option<Box<dyn StandardFlows>>,
    /// False if only the rows of a standard set are emitted.
    tracks_connections: bool,
}

pub fn tracks_connections(settings: &ReadSettings) -> bool {
    settings.standard_set.is_none() || settings.mode == OutputMode::Observations
}

impl Shard {
    pub fn new(index: usize, settings: &ReadSettings) -> Self {
        let first_table = (index * TABLES_PER_SHARD) as u16;
        Self {
            connections: ConnectionTable::new(first_table, settings.mode),
            standard_flows: create_standard_flows(first_table + 1, settings),
            tracks_connections: tracks_connections(settings),
        }
    }

    pub fn get_tables(&mut self) -> [Option<&mut dyn OpenFlows>; TABLES_PER_SHARD] {
        [Some(&mut self.connections), self.standard_flows.as_deref_mut().map(|flows| flows as _)]
    }

    #[inline(always)]
    pub fn add_packet(&mut self, packet: &MeteredPacket, events: &mut impl EventSink) {
        self.advance_to(packet.now, events);
        events.set_cause(EventCause { now: packet.now, kind: CauseKind::Packet, sequence: packet.sequence });
        let slot = if self.tracks_connections { Some(self.connections.add_packet(packet, events)) } else { None };
        // The frame inside a tunnel is counted in place of its carrier.
        if let Some(flows) = self.standard_flows.as_mut().filter(|_| packet.tunnel == Service::None) {
            let table = &mut self.connections.table;
            flows.add_packet(packet, slot.map(|slot| (table.get_handle(slot), &*table.get_mut(slot))), events);
        }
    }

    /// Runs the timers that are due by `now`.
    #[inline]
    pub fn advance_to(&mut self, now: Micros, events: &mut impl EventSink) {
        if now >= self.connections.table.next_tick_time() {
            self.run_timers(now, events);
        }
    }

    #[inline(never)]
    fn run_timers(&mut self, now: Micros, events: &mut dyn EventSink) {
        while let Some(timer) = self.connections.table.pop_due(now) {
            if let Some(flows) = &mut self.standard_flows {
                flows.run_timers(timer.time, events);
            }
            events.set_cause(EventCause {
                now: timer.time,
                kind: CauseKind::ConnectionTimer,
                sequence: timer.sequence,
            });
            self.connections.run_timer(timer.slot, timer.time, events);
        }
        if let Some(flows) = &mut self.standard_flows {
            flows.run_timers(now, events);
        }
    }
}
