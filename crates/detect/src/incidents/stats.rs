//! The aggregate statistics of an incident's flows, and its summary sentence.

use flowwarden_common::time::{MINUTE, Micros, to_seconds};
use flowwarden_flows::features::{ChannelTotals, Outcome};
use flowwarden_flows::{Addr, Flow, Protocol};
use serde::{Deserialize, Serialize};

use super::sketches::{DistinctSketch, HeavyHitter};
use crate::finding::Finding;
use crate::{BlockTarget, Targets, display};

#[derive(Serialize, Deserialize)]
pub struct IncidentStats {
    /// The earliest start and the latest end of a flow, on the timeline.
    pub first_seen: Micros,
    pub last_seen: Micros,
    /// The start of the first flow in which the responder sent payload.
    pub answered_since: Option<Micros>,
    pub flows: u64,
    pub packets: [u64; 2],
    pub bytes: [u64; 2],
    unanswered: u64,
    refused: u64,
    pub sources: DistinctSketch,
    destinations: DistinctSketch,
    ports: DistinctSketch,
    pairs: HeavyHitter<(Addr, Addr)>,
    services: HeavyHitter<(Protocol, u16)>,
    /// A flow of the top host pair.
    pub example: Flow,
    /// The counts of the example's channel, which include its flows from before any was flagged.
    channel: ChannelTotals,
    /// Whether the example's source has completed a handshake.
    pub is_source_verified: bool,
    #[serde(default)]
    pub targets: Targets,
}

impl IncidentStats {
    pub fn new(finding: &Finding) -> Self {
        let first = &finding.observation.flow;
        Self {
            first_seen: finding.time.align_start(first),
            last_seen: finding.time.align_start(first),
            answered_since: None,
            flows: 0,
            packets: [0; 2],
            bytes: [0; 2],
            unanswered: 0,
            refused: 0,
            sources: DistinctSketch::default(),
            destinations: DistinctSketch::default(),
            ports: DistinctSketch::default(),
            pairs: HeavyHitter::default(),
            services: HeavyHitter::default(),
            example: first.clone(),
            channel: ChannelTotals::default(),
            is_source_verified: false,
            targets: Targets::default(),
        }
    }

    /// `is_counted` means that an earlier observation of this flow has been added.
    pub fn add(&mut self, finding: &Finding, is_counted: bool, key_limit: usize) {
        let (flow, record) = (&finding.observation.flow, finding.record);
        let previous = finding.observation.previous.filter(|_| is_counted).unwrap_or_default();
        let new = |now: Option<u64>, before: u64| now.unwrap_or(0).saturating_sub(before);
        let packets = [new(flow.orig.packets, previous.orig_packets), new(flow.resp.packets, previous.resp_packets)];
        let bytes = [new(flow.orig.ip_bytes, previous.orig_ip_bytes), new(flow.resp.ip_bytes, previous.resp_ip_bytes)];
        for side in 0..2 {
            self.packets[side] = self.packets[side].saturating_add(packets[side]);
            self.bytes[side] = self.bytes[side].saturating_add(bytes[side]);
        }
        let (flows, outcome) = (u64::from(!is_counted), record.and_then(|record| record.outcome));
        self.flows += flows;
        self.unanswered += flows * u64::from(outcome == Some(Outcome::Unanswered));
        self.refused += flows * u64::from(outcome == Some(Outcome::Refused));
        self.first_seen = self.first_seen.min(finding.time.align_start(flow));
        self.last_seen = self.last_seen.max(finding.time.align_end(flow));
        if flow.resp.bytes > Some(0) {
            self.answered_since.get_or_insert(finding.time.align_start(flow));
        }

        let service = (flow.protocol, flow.resp.port);
        self.targets.add(flow);
        self.sources.add(&flow.orig.addr.to_octets());
        self.destinations.add(&flow.resp.addr.to_octets());
        self.ports.add(&(u32::from(flow.protocol.0) << 16 | u32::from(flow.resp.port)).to_be_bytes());
        let is_top_service = self.services.add(service, flows, packets[0], key_limit);
        let is_example = (flow.orig.addr, flow.resp.addr) == (self.example.orig.addr, self.example.resp.addr);
        if self.pairs.add((flow.orig.addr, flow.resp.addr), flows, packets[0].saturating_add(packets[1]), key_limit) {
            self.is_source_verified &= flow.orig.addr == self.example.orig.addr;
            if !is_example || (is_top_service && service != (self.example.protocol, self.example.resp.port)) {
                self.example = flow.clone();
            }
            self.channel = record.map(|record| record.channel).unwrap_or_default();
        }
        self.is_source_verified |=
            record.is_some_and(|record| record.completed_handshake) && flow.orig.addr == self.example.orig.addr;
    }

    /// The source and destination MAC addresses of the example's frames.
    pub fn link_addrs(&self) -> Vec<String> {
        [self.example.orig.mac, self.example.resp.mac].iter().flatten().map(ToString::to_string).collect()
    }

    /// The host pair of most of the flows.
    pub fn dominant_pair(&self) -> Option<(Addr, Addr)> {
        self.pairs.dominant()
    }

    /// The protocol and destination port of most of the flows.
    pub fn dominant_service(&self) -> Option<(Protocol, u16)> {
        self.services.dominant()
    }

    /// Whether every flow went to the destination host of `flow`, and most to its port.
    pub fn targets_same_service(&self, flow: &Flow) -> bool {
        let is_its_host = self.destinations.count() == 1 && self.example.resp.addr == flow.resp.addr;
        is_its_host && self.dominant_service() == Some((flow.protocol, flow.resp.port))
    }

    /// The narrowest block target, chosen from the observed traffic independently of the incident's kind.
    pub fn choose_block_target(&self) -> Option<BlockTarget> {
        let (src, dst) = (self.example.orig.addr.to_ip(), self.example.resp.addr.to_ip());
        let is_one_source = self.sources.count() == 1;
        match (self.dominant_pair(), self.dominant_service()) {
            (Some(_), _) => Some(BlockTarget::Pair { src, dst }),
            (None, Some((protocol, port))) if is_one_source && protocol.has_ports() => {
                Some(BlockTarget::Port { src, protocol: protocol.0, port })
            }
            _ if is_one_source && self.is_source_verified => Some(BlockTarget::Source { src }),
            (None, Some((protocol, port))) if self.destinations.count() == 1 && protocol.has_ports() => {
                Some(BlockTarget::Flooded { dst, protocol: protocol.0, port })
            }
            _ => is_one_source.then_some(BlockTarget::Pair { src, dst }),
        }
    }

    /// The flow counts and start time. If all flows are of one channel, that channel's exact counts are used.
    pub fn totals(&self) -> ChannelTotals {
        let is_one_channel =
            [&self.sources, &self.destinations, &self.ports].iter().all(|distinct| distinct.count() == 1);
        // A channel that was in use long before the incident has counts that do not belong to it.
        if is_one_channel && (self.flows..2 * self.flows + 50).contains(&self.channel.flows.into()) {
            return ChannelTotals { since: self.channel.since.min(self.first_seen), ..self.channel };
        }
        let [flows, unanswered, refused] =
            [self.flows, self.unanswered, self.refused].map(|count| count.try_into().unwrap_or(u32::MAX));
        ChannelTotals { since: self.first_seen, flows, unanswered, refused }
    }

    pub fn describe(&self) -> String {
        let (flow, totals) = (&self.example, self.totals());
        let format_distinct = |distinct: &DistinctSketch, noun| {
            let about = if distinct.is_exact() { "" } else { "about " };
            format!("{about}{}", display::format_count(distinct.count_up_to(self.flows), noun))
        };
        let (one_host, one_port) = (self.destinations.count() == 1, self.ports.count() == 1);
        let source = if self.sources.count() == 1 {
            display::format_host(&flow.orig)
        } else {
            format_distinct(&self.sources, "source")
        };
        let destination = match (one_host, self.dominant_service()) {
            (true, Some((protocol, port))) if one_port => display::format_socket(&flow.resp, protocol, port),
            (true, _) => format!("{} on {}", format_distinct(&self.ports, "port"), display::format_host(&flow.resp)),
            (false, Some((protocol, port))) => {
                format!(
                    "{} {} {}",
                    format_distinct(&self.destinations, "host"),
                    if one_port { "on" } else { "mostly on" },
                    display::format_port(protocol, port)
                )
            }
            (false, None) => {
                format!("{} on {}", format_distinct(&self.ports, "port"), format_distinct(&self.destinations, "host"))
            }
        };
        let (flows, duration) = (u64::from(totals.flows), self.last_seen - self.first_seen);
        let (duration_text, packets) =
            (display::format_duration(duration), display::format_count(self.packets[0], "packet"));
        if self.packets[0] > 50 * self.flows && self.packets[0] as f32 > 10.0 * to_seconds(duration) {
            return format!(
                "{source} sent {packets} ({}) to {destination} in {duration_text}",
                display::format_bytes(self.bytes[0])
            );
        }
        if self.flows == 1 && duration > MINUTE {
            return format!("{source} stayed in touch with {destination} for {duration_text}, sending {packets}");
        }
        let span = display::format_duration(self.last_seen - totals.since);
        let times = match flows {
            _ if !(one_host && one_port) && flows < 2 * self.ports.count().max(self.destinations.count()) => {
                String::new()
            }
            1 => " once".into(),
            _ => format!(" {}", display::format_count(flows, "time")),
        };
        let outcomes = [(totals.unanswered, "went unanswered"), (totals.refused, "were refused")]
            .into_iter()
            .filter(|(count, _)| *count > 0);
        let outcomes: Vec<_> = outcomes
            .map(|(count, outcome)| format!("{} {outcome}", display::format_percent(count.into(), flows)))
            .collect();
        match outcomes.is_empty() {
            true => format!(
                "{source} reached{}{destination}{times} in {span}",
                if flow.resp.packets > Some(0) { " " } else { " for " }
            ),
            false => format!("{source} tried {destination}{times} in {span}; {}", outcomes.join(" and ")),
        }
    }
}
