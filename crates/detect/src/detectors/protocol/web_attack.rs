//! Attacks on web servers: injected syntax, and scanners that try a list of paths.

use flowwarden_common::time::{MINUTE, Micros};
use flowwarden_flows::Flow;
use flowwarden_flows::facts::InjectionSyntax;

use super::{Inspection, Violation, attribute_to_client, format_endpoints, is_inbound};
use crate::{IncidentKind, display};

static TOOLS: [(&str, IncidentKind); 11] = [
    ("commix", IncidentKind::WebAttack),
    ("DirBuster", IncidentKind::WebAttack),
    ("feroxbuster", IncidentKind::WebAttack),
    ("gobuster", IncidentKind::WebAttack),
    ("Nikto", IncidentKind::WebAttack),
    ("sqlmap", IncidentKind::WebAttack),
    ("Wfuzz", IncidentKind::WebAttack),
    ("WPScan", IncidentKind::WebAttack),
    ("masscan", IncidentKind::Scan),
    ("Nmap", IncidentKind::Scan),
    ("zgrab", IncidentKind::Scan),
];
const MIN_TOOL_NAME_BYTES: usize = 4;

const WINDOW: Micros = 10 * MINUTE;
const CONCLUSIVE_INJECTIONS: u32 = 3;
const MIN_MISSING_PATHS: u32 = 40;
/// Package managers and map viewers ask public sites for many files that may not exist.
const MIN_MISSING_PUBLIC_PATHS: u32 = 400;

/// Whether the server is a site on the Internet that the client asked for by name.
fn is_public_site(flow: &Flow) -> bool {
    let has_host_name = || flow.http().is_some_and(|http| http.host.bytes().any(|byte| byte.is_ascii_alphabetic()));
    flow.orig.local && !flow.resp.local && has_host_name()
}

pub(super) fn check_injections(inspection: &mut Inspection) -> Option<Violation> {
    let (flow, http) = (inspection.flow, inspection.flow.http()?);
    let syntax = http.injection_syntax?;
    let evidence = inspection.add_counts(("injections", flow.orig.addr), WINDOW, [http.injections])?;
    let [injections] = evidence.counts;
    let is_repeated = injections.reaches(CONCLUSIVE_INJECTIONS);
    // People search and post about such syntax, and advertisements pass markup in their parameters.
    if is_public_site(flow) && (!is_repeated || syntax == InjectionSyntax::Script) {
        return None;
    }
    let name = match syntax {
        InjectionSyntax::Sql => "SQL that alters a query",
        InjectionSyntax::Script => "a script for the browser",
        InjectionSyntax::Traversal => "a path outside the web root",
        InjectionSyntax::Shell => "a shell command",
        InjectionSyntax::Code => "server-side code",
    };
    let (client, server) = format_endpoints(flow);
    let description = format!(
        "{client} sent {server} an HTTP request that contains {name}, and has sent {} with injected syntax in {}; an \
         ordinary client sends none",
        injections.format_total("request"),
        display::format_duration(evidence.duration),
    );
    let is_conclusive = is_repeated || matches!(syntax, InjectionSyntax::Shell | InjectionSyntax::Code);
    Some(Violation { kind: IncidentKind::WebAttack, owner: attribute_to_client(flow), description, is_conclusive })
}

pub(super) fn check_missing_paths(inspection: &mut Inspection) -> Option<Violation> {
    let (flow, http) = (inspection.flow, inspection.flow.http()?);
    let key = ("paths", flow.orig.addr, flow.resp.addr);
    let evidence = inspection.add_counts(key, WINDOW, [http.missing_paths, http.new_paths])?;
    let [missing, paths] = evidence.counts;
    let threshold = if is_public_site(flow) { MIN_MISSING_PUBLIC_PATHS } else { MIN_MISSING_PATHS };
    if !missing.reaches(threshold) || missing.recent < 0.5 * paths.recent {
        return None;
    }
    let (client, server) = format_endpoints(flow);
    let description = format!(
        "{client} asked {server} for {} in {}, of which {} do not exist or are forbidden; a client that follows links \
         misses a few",
        paths.format_total("different path"),
        display::format_duration(evidence.duration),
        display::format_percent(missing.total.into(), paths.total.into()),
    );
    let is_conclusive = missing.reaches(2 * threshold);
    Some(Violation { kind: IncidentKind::WebAttack, owner: attribute_to_client(flow), description, is_conclusive })
}

/// A client whose `User-Agent` is that of an attack tool or a port scanner.
pub(super) fn check_agent(flow: &Flow) -> Option<Violation> {
    let mut words = flow.http()?.agent.as_bytes().split(|byte| !byte.is_ascii_alphabetic());
    let find_tool = |word: &[u8]| TOOLS.iter().find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(word));
    let (tool, kind) = words.find_map(|word| (word.len() >= MIN_TOOL_NAME_BYTES).then(|| find_tool(word))?)?.clone();
    // Every public address is scanned all day.
    if kind == IncidentKind::Scan && is_inbound(flow) {
        return None;
    }
    let (client, server) = format_endpoints(flow);
    let description = format!("{client} identified itself to {server} as {tool}, a scanning tool that no device runs");
    Some(Violation { kind, owner: attribute_to_client(flow), description, is_conclusive: true })
}
