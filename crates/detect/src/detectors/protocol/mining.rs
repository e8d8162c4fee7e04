//! Cryptocurrency mining: a client that speaks Stratum or getwork.

use flowwarden_flows::Flow;

use super::{Violation, format_endpoints, is_inbound};
use crate::finding::Owner;
use crate::{IncidentKind, display};

pub(super) fn check_stratum(flow: &Flow) -> Option<Violation> {
    let stratum = flow.stratum()?;
    let has_work = stratum.jobs > 0;
    // Scanners send a miner's greeting to every port, and other protocols have a `login` method.
    if !has_work && (is_inbound(flow) || stratum.method == "login") {
        return None;
    }
    let (client, server) = format_endpoints(flow);
    let description = match has_work {
        true => format!(
            "{client} mines cryptocurrency for the pool {server}, which sent it {}; only a miner speaks this protocol",
            display::format_count(stratum.jobs.into(), "job"),
        ),
        false => {
            format!("{client} called `{}` on {server} and got no work; only a miner makes that call", stratum.method)
        }
    };
    let is_conclusive = has_work || stratum.method.starts_with("mining.");
    Some(Violation { kind: IncidentKind::Mining, owner: Owner::Actor(flow.orig.addr), description, is_conclusive })
}
