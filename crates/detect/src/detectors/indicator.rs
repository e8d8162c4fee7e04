//! Traffic with a host that is on one of the operator's lists of indicators.

use flowwarden_common::hash::compute_stable_hash;
use flowwarden_flows::features::{Direction, Outcome};
use flowwarden_flows::{AlignedTime, FlowEndpoint, Observation};

use super::ScoredRecord;
use crate::finding::{Finding, FindingSource, Owner};
use crate::indicators::IndicatorMatch;
use crate::{IncidentKind, IndicatorSet, display};

pub fn inspect<'a>(
    indicators: &IndicatorSet,
    observation: &'a Observation,
    time: AlignedTime,
    ScoredRecord { record, .. }: ScoredRecord<'a>,
) -> Option<Finding<'a>> {
    let flow = &observation.flow;
    let find_address = |side: &FlowEndpoint| indicators.find_address(side.addr, !side.local && !side.addr.is_private());
    let [src, dst] = [&flow.orig, &flow.resp].map(|side| move || display::format_host(side));
    let port = || display::format_port(flow.protocol, flow.resp.port);
    let describe = |IndicatorMatch { entry, list_name }| format!("{entry} is listed in {list_name}");
    let names = [
        flow.resp.name.as_deref(),
        flow.tls().map(|tls| &*tls.server_name),
        flow.http().and_then(|http| http.host.split(':').next()),
    ];
    let find_destination =
        || find_address(&flow.resp).or_else(|| names.into_iter().flatten().find_map(|name| indicators.find_name(name)));
    let query = flow.dns().map(|dns| &*dns.query).filter(|_| flow.orig.local);

    let (owner, description) = if record.direction == Direction::Multicast {
        return None;
    } else if let Some(found) = find_destination().filter(|_| record.direction != Direction::Inbound) {
        let verb =
            if matches!(record.outcome, Some(Outcome::Refused | Outcome::Unanswered)) { "tried" } else { "contacted" };
        (Owner::Actor(flow.orig.addr), format!("{} {verb} {} on {}; {}", src(), dst(), port(), describe(found)))
    } else if let Some((query, found)) = query.and_then(|query| Some((query, indicators.find_name(query)?))) {
        (Owner::Actor(flow.orig.addr), format!("{} looked up {query}; {}", src(), describe(found)))
    } else {
        // Listed scanners probe every public address all day, so only their sessions count.
        let has_session = flow.orig.bytes.is_none_or(|bytes| bytes > 0) && record.outcome == Some(Outcome::Answered);
        let found = find_address(&flow.orig).filter(|_| has_session || flow.orig.local)?;
        let owner = if flow.orig.local { Owner::Actor(flow.orig.addr) } else { Owner::Victim(flow.resp.addr) };
        (owner, format!("{} contacted {} on {}; {}", src(), dst(), port(), describe(found)))
    };
    let topic = if flow.orig.local { flow.resp.addr } else { flow.orig.addr };
    Some(Finding {
        source: FindingSource::Protocol {
            description,
            topic: compute_stable_hash(&topic.to_octets()),
            is_conclusive: flow.orig.local,
        },
        kind: IncidentKind::Indicator,
        owner,
        observation,
        time,
        record: Some(record),
        score: None,
    })
}
