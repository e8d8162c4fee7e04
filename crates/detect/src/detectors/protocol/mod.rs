//! The protocol checks: plain rules on the facts that the analyzers state. `docs/protocols.md` lists their thresholds.
//!
//! Each check is one module, listed in [`ProtocolChecks::inspect`]. A check that counts over several flows keeps an
//! [`evidence::EvidenceTable`].

mod arp;
mod dhcp;
mod dns_conflict;
mod dns_tunnel;
mod evidence;
mod exfiltration;
mod icmp_tunnel;
mod industrial;
mod login;
mod mining;
mod mqtt;
mod shell;
mod web_attack;

use flowwarden_common::hash::compute_stable_hash;
use flowwarden_flows::{AlignedTime, Flow, Observation};

use self::evidence::EvidenceTable;
use super::ScoredRecord;
use crate::finding::{Finding, FindingSource, Owner};
use crate::{IncidentKind, Rule, RuleSet, display};

/// The state of all checks.
#[derive(Default)]
pub struct ProtocolChecks {
    /// One table for all checks, so that they share one capacity.
    evidence: EvidenceTable,
}

/// What a check has found in an observation.
struct Violation {
    kind: IncidentKind,
    owner: Owner,
    /// One sentence, with the value beside what is normal.
    description: String,
    /// Whether no benign explanation is likely, so that the incident notifies.
    is_conclusive: bool,
}

/// An observation at its time on the timeline, and the table in which checks add up its counts.
struct Inspection<'a> {
    observation: &'a Observation,
    flow: &'a Flow,
    time: AlignedTime,
    table: &'a mut EvidenceTable,
}

impl ProtocolChecks {
    /// Runs every check on `observation`.
    #[inline]
    pub fn inspect<'a>(
        &mut self,
        observation: &'a Observation,
        time: AlignedTime,
        scored: Option<ScoredRecord<'a>>,
        rules: RuleSet,
        findings: &mut Vec<Finding<'a>>,
    ) {
        let flow = &observation.flow;
        if flow.facts.is_none() && !flow.service.is_link_event() {
            return;
        }
        let inspection = &mut Inspection { observation, flow, time, table: &mut self.evidence };
        let mut add_finding = |rule: Rule, violation: Option<Violation>| {
            if let Some(Violation { kind, owner, description, is_conclusive }) =
                violation.filter(|_| rules.contains(rule))
            {
                let topic = compute_stable_hash(&[&[rule as u8][..], &flow.orig.addr.to_octets()].concat());
                let (record, score) =
                    (scored.map(|scored| scored.record), scored.and_then(|scored| scored.verdict.score));
                let source = FindingSource::Protocol { description, topic, is_conclusive };
                findings.push(Finding { source, kind, owner, observation, time, record, score });
            }
        };
        if flow.service.is_link_event() {
            add_finding(Rule::ArpConflict, arp::check_conflict(flow));
            add_finding(Rule::ArpSweep, arp::check_sweep(flow));
            add_finding(Rule::DhcpConflict, dhcp::check_conflict(flow));
        }
        if flow.dns().is_some() {
            add_finding(Rule::DnsConflict, dns_conflict::check_answers(inspection));
            add_finding(Rule::DnsTunnel, dns_tunnel::check_subdomains(inspection));
        }
        if flow.http().is_some() {
            add_finding(Rule::WebAgent, web_attack::check_agent(flow));
            add_finding(Rule::WebInjection, web_attack::check_injections(inspection));
            add_finding(Rule::WebScan, web_attack::check_missing_paths(inspection));
        }
        if flow.mqtt().is_some() {
            add_finding(Rule::MqttAbuse, mqtt::check_packets(inspection));
            add_finding(Rule::MqttFlood, mqtt::check_rates(inspection));
        }
        if flow.industrial().is_some() {
            add_finding(Rule::IcsEnumeration, industrial::check_enumeration(inspection));
            add_finding(Rule::IcsCommand, industrial::check_commands(inspection));
            add_finding(Rule::IcsFlood, industrial::check_write_rate(inspection));
        }
        add_finding(Rule::DhcpStarvation, dhcp::check_starvation(inspection));
        add_finding(Rule::IcmpTunnel, icmp_tunnel::check_payloads(inspection));
        add_finding(Rule::Upload, exfiltration::check_upload(flow));
        add_finding(Rule::Mining, mining::check_stratum(flow));
        add_finding(Rule::Shell, shell::check_content(flow));
        add_finding(Rule::Login, login::check_results(inspection));
    }

    /// The number of entries of evidence evicted at capacity.
    pub fn eviction_count(&self) -> u64 {
        self.evidence.eviction_count()
    }

    /// Discards all evidence, at the end of a timeline.
    pub fn clear(&mut self) {
        self.evidence.clear();
    }
}

/// Whether a remote host connects to a local one.
fn is_inbound(flow: &Flow) -> bool {
    !flow.orig.local && flow.resp.local
}

/// The party of an attack by the originator: the originator, unless it is remote and its target local.
fn attribute_to_client(flow: &Flow) -> Owner {
    if is_inbound(flow) { Owner::Victim(flow.resp.addr) } else { Owner::Actor(flow.orig.addr) }
}

/// The originator, and the responder with its port.
fn format_endpoints(flow: &Flow) -> (String, String) {
    (display::format_host(&flow.orig), display::format_socket(&flow.resp, flow.protocol, flow.resp.port))
}
