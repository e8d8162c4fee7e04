//! The meter's last stage, which has the state that spans host pairs: names, on-link addresses and ARP.

use flowwarden_common::time::Micros;

use super::connection::format_uid;
use super::decapsulate::MAX_TUNNEL_DEPTH;
use super::events::{Event, EventSink, FirstPacket, FlowHandle};
use super::generate_uid;
use super::neighbors::NeighborTable;
use crate::analyzers::{AnalyzerEvent, ArpAnalyzer, HostName, NameTable};
use crate::facts::NameSource;
use crate::{CappedTable, EvictionCounts, Flow, LocalNetworks, Observation, Sink, Stage};

/// The first sequence number of link records, which no packet reaches.
const FIRST_RECORD_SEQUENCE: u64 = 1 << 62;

pub struct Annotator {
    /// The index of the current file.
    pub input: u32,
    local: LocalNetworks,
    names: NameTable,
    neighbors: NeighborTable,
    arp: ArpAnalyzer,
    /// Indexed by [`FlowHandle`].
    annotations: Vec<Vec<Annotation>>,
    /// The id of the latest tunnel at each depth.
    tunnel_ids: [u64; MAX_TUNNEL_DEPTH as usize + 1],
    /// Records of ARP and DHCP that have not been emitted.
    link_records: Vec<Flow>,
    record_sequence: u64,
}

/// What was known of a connection at its first packet. The host with the lesser address comes first.
#[derive(Clone, Default)]
struct Annotation {
    names: [Option<HostName>; 2],
    is_local: [bool; 2],
    parent_id: Option<u64>,
}

/// Passes events through an annotator, and the resulting observations to `sink`.
pub struct AnnotatingSink<'a> {
    pub annotator: &'a mut Annotator,
    pub sink: &'a mut dyn Sink,
}

impl EventSink for AnnotatingSink<'_> {
    fn emit(&mut self, event: Event) {
        let Self { annotator, sink } = self;
        match event {
            Event::ConnectionOpened(flow, packet) => {
                annotator.annotate_connection(flow, &packet);
                annotator.emit_link_records(packet.now, *sink);
            }
            Event::StandardFlowOpened { flow, connection } => {
                *annotator.get_annotation(flow) = annotator.get_annotation(connection).clone();
            }
            Event::Observed(flow, observation) => self.observe(flow, observation),
            Event::TunnelEntered { depth, id } => annotator.tunnel_ids[usize::from(depth)] = id,
            Event::Analyzed { now, event } => match event {
                AnalyzerEvent::DeviceName(mac, name) => annotator.names.set_device_name(mac, &name),
                AnalyzerEvent::Answers(question, addresses) => annotator.names.record_answers(&question, &addresses),
                AnalyzerEvent::LinkRecord(flow) => {
                    annotator.link_records.push(*flow);
                    annotator.emit_link_records(now, *sink);
                }
            },
            Event::Arp { time, now, claim, destination } => {
                annotator.arp.record_packet(time, &claim, destination, &mut annotator.link_records);
                annotator.emit_link_records(now, *sink);
            }
            Event::OnLink(addr) => annotator.neighbors.mark_on_link(addr),
        }
    }

    fn observe(&mut self, flow: Option<FlowHandle>, mut observation: Observation) {
        if let Some(flow) = flow {
            self.annotator.get_annotation(flow).apply(&mut observation);
        }
        self.sink.on_observation(observation);
    }
}

impl Annotator {
    pub fn new(local: LocalNetworks, table_count: usize) -> Self {
        Self {
            input: 0,
            local,
            names: NameTable::new(),
            neighbors: NeighborTable::new(),
            arp: ArpAnalyzer::new(),
            annotations: vec![Vec::new(); table_count],
            tunnel_ids: Default::default(),
            link_records: Vec::new(),
            record_sequence: FIRST_RECORD_SEQUENCE,
        }
    }

    pub fn add_evictions(&self, evictions: &mut EvictionCounts) {
        evictions[CappedTable::Names] += self.names.eviction_count();
        evictions[CappedTable::Neighbors] += self.neighbors.eviction_count() + self.arp.eviction_count();
    }

    #[inline]
    fn get_annotation(&mut self, flow: FlowHandle) -> &mut Annotation {
        let (table, slot) = (&mut self.annotations[usize::from(flow.table)], flow.slot as usize);
        if slot >= table.len() {
            table.resize_with(slot + 1, Annotation::default);
        }
        &mut table[slot]
    }

    fn annotate_connection(&mut self, flow: FlowHandle, packet: &FirstPacket) {
        let &FirstPacket { time, addrs, macs, is_reply, parent_depth, .. } = packet;
        let is_local = addrs.map(|addr| self.local.contains(addr, || self.neighbors.is_on_link(addr)));
        let sides = if addrs[0] > addrs[1] { [1, 0] } else { [0, 1] };
        *self.get_annotation(flow) = Annotation {
            // A remote host has its router's MAC address, and must not get the router's name.
            names: sides.map(|side| self.names.get_name(addrs[side], macs[side].filter(|_| is_local[side]))),
            is_local: sides.map(|side| is_local[side]),
            parent_id: parent_depth.map(|depth| self.tunnel_ids[usize::from(depth)]),
        };
        let is_outbound = !is_reply && is_local == [true, false] && addrs[1].as_v4().is_some();
        if let (true, Some(host), Some(next_hop)) = (is_outbound, macs[0], macs[1].filter(|mac| !mac.is_multicast())) {
            self.arp.record_next_hop(time, host, next_hop, &mut self.link_records);
        }
    }

    /// Emits the records of ARP and DHCP as flows, so that they reach logs and the detector like other evidence.
    #[inline]
    fn emit_link_records(&mut self, now: Micros, sink: &mut dyn Sink) {
        for mut flow in self.link_records.drain(..) {
            self.record_sequence += 1;
            flow.uid = generate_uid(flow.start, self.record_sequence);
            sink.on_observation(Observation { input: self.input, ..Observation::from_finished_flow(now, flow) });
        }
    }
}

impl Annotation {
    #[inline]
    fn apply(&mut self, Observation { flow, stage, .. }: &mut Observation) {
        let Flow { orig, resp, .. } = flow;
        let endpoints = if orig.addr > resp.addr { [resp, orig] } else { [orig, resp] };
        for ((endpoint, name), is_local) in endpoints.into_iter().zip(&mut self.names).zip(self.is_local) {
            endpoint.local = is_local;
            let name = if *stage == Stage::Final { name.take() } else { name.clone() };
            // The name in the flow's own DHCP request is the newest.
            if let Some((name, source)) = name.filter(|_| endpoint.name_source != Some(NameSource::Dhcp)) {
                (endpoint.name, endpoint.name_source) = (Some(name), Some(source));
            }
        }
        if let Some(id) = self.parent_id {
            flow.extra.get_or_insert_default().tunnel_parents = format_uid(id);
        }
    }
}
