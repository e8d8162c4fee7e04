//! Qualifies the model's verdicts by what the flows plainly show. The model sees rates and counts, which a busy but
//! healthy client shares with an attack.

use flowwarden_flows::features::{Direction, FeatureRecord, Outcome};
use flowwarden_flows::{Flow, Protocol};

use crate::{IncidentKind, Rule, RuleSet};

/// A flood needs more connections a minute than a client makes that retries, or downloads, without a pause.
const MAX_CLIENT_FLOWS_PER_MINUTE: f32 = 2000.0;
/// Connections of one size are more suspect, but a server that completes this many a minute is not overloaded.
const MAX_UNIFORM_FLOWS_PER_MINUTE: f32 = 600.0;
const PACKETS_PER_REQUEST: f32 = 8.0;
/// A worm tries more addresses in an hour than a peer-to-peer program has on its list.
const MAX_LISTED_PEERS: f32 = 100.0;
const MIN_SCANNED_PORTS: f32 = 20.0;
/// A scanner probes each port once, or repeats an unanswered probe.
const MAX_PROBES_PER_PORT: f32 = 3.5;
/// Most services listen below this port, and so most probes of a scan go there. Few random ports do.
const SERVICE_PORT_LIMIT: u16 = 10_000;
/// The spread of the logarithm of flow sizes above which they differ in content. Guesses and floods repeat themselves.
const MIN_VARIED_SIZE_SPREAD: f32 = 0.1;
/// A server delays a refused login by about this long, and says less than this many bytes.
const REFUSAL_DELAY_SECONDS: f32 = 2.0;
const MAX_REFUSAL_BYTES: f32 = 2500.0;

/// What remains of a verdict.
#[derive(Debug, PartialEq)]
pub enum Review {
    Confirmed,
    /// It is evidence of this other kind.
    Reclassified(IncidentKind),
    /// It may open an incident, and must not notify or block.
    Weakened,
    Dismissed,
}

pub fn review_verdict(kind: &IncidentKind, flow: &Flow, record: &FeatureRecord, rules: RuleSet) -> Review {
    let features = &record.features;
    match kind {
        IncidentKind::Flood if rules.contains(Rule::PortScan) && is_port_scan(flow, record) => {
            Review::Reclassified(IncidentKind::Scan)
        }
        IncidentKind::Flood if rules.contains(Rule::RetryLoop) && is_retry_loop(record) => Review::Dismissed,
        IncidentKind::Flood if rules.contains(Rule::BusyClient) && is_busy_client(flow, record) => Review::Dismissed,
        IncidentKind::PasswordGuessing if rules.contains(Rule::PlainPageRequest) && is_plain_page_request(flow) => {
            Review::Dismissed
        }
        IncidentKind::Flood | IncidentKind::PasswordGuessing
            if rules.contains(Rule::ServedClient) && is_being_served(flow, record) =>
        {
            Review::Weakened
        }
        IncidentKind::Scan
            if rules.contains(Rule::PeerList)
                && record.direction == Direction::Outbound
                && flow.resp.port >= 1024
                && features.pair_ports_1h < MIN_SCANNED_PORTS
                && features.port_hosts_1h < MAX_LISTED_PEERS
                && features.src_hosts_1h < 2.0 * MAX_LISTED_PEERS =>
        {
            Review::Dismissed
        }
        // A server that was looked up by name and has never answered may be a maker's cloud that has shut down.
        IncidentKind::CommandAndControl
            if rules.contains(Rule::DeadCloud)
                && flow.resp.verified_name().is_some()
                && features.channel_failed_share_1h > 0.99
                && features.channel_exchanges == 0.0 =>
        {
            Review::Weakened
        }
        _ => Review::Confirmed,
    }
}

/// One source sends small probes to many ports, and does not return to them.
fn is_port_scan(flow: &Flow, FeatureRecord { features, .. }: &FeatureRecord) -> bool {
    let is_probe = flow.orig.packets <= Some(3) && (flow.protocol == Protocol::TCP || flow.orig.bytes <= Some(100));
    let is_searching =
        flow.resp.port < SERVICE_PORT_LIMIT || flow.resp.packets > Some(0) && features.pair_failed_share_1h > 0.9;
    is_probe
        && is_searching
        && features.pair_ports_1m >= MIN_SCANNED_PORTS
        && features.pair_flows_per_port_1h <= MAX_PROBES_PER_PORT
}

/// A local client keeps asking one service that refuses it. That costs the server nothing.
fn is_retry_loop(FeatureRecord { features, direction, outcome, .. }: &FeatureRecord) -> bool {
    *outcome == Some(Outcome::Refused)
        && matches!(direction, Direction::Outbound | Direction::Internal)
        && features.pair_ports_1m < 2.5
        && features.dst_flows_1m < MAX_CLIENT_FLOWS_PER_MINUTE
}

/// A local client makes short connections that its server completes, as a package manager or a page of many parts does.
fn is_busy_client(flow: &Flow, FeatureRecord { features, direction, .. }: &FeatureRecord) -> bool {
    let is_varied = features.channel_size_spread >= MIN_VARIED_SIZE_SPREAD;
    let max_flows = if is_varied { MAX_CLIENT_FLOWS_PER_MINUTE } else { MAX_UNIFORM_FLOWS_PER_MINUTE };
    flow.protocol == Protocol::TCP
        && flow.resp.bytes > Some(0)
        && matches!(direction, Direction::Outbound | Direction::Internal)
        && features.channel_failed_share_1h < 0.05
        && features.channel_duration < REFUSAL_DELAY_SECONDS
        && features.dst_flows_1m < max_flows
        && features.channel_pkts_1m < max_flows * PACKETS_PER_REQUEST
}

/// An HTTP request with no credentials or form, which the server does not refuse for want of them. One query parameter
/// is allowed: pages that poll add one to bypass caches, and a login needs two.
fn is_plain_page_request(flow: &Flow) -> bool {
    flow.login().is_none()
        && flow.http().is_some_and(|http| {
            http.method == "GET"
                && http.path_shape.split_once('?').is_none_or(|(_, parameter_count)| parameter_count == "1")
                && http.status.is_some_and(|status| !matches!(status, 401 | 403))
        })
}

/// The server promptly gives the client's requests answers of differing sizes, as with a proxy, a DNS forwarder or a
/// configuration tool.
fn is_being_served(flow: &Flow, FeatureRecord { features, .. }: &FeatureRecord) -> bool {
    let is_substantial = flow.protocol != Protocol::TCP || features.channel_size >= MAX_REFUSAL_BYTES;
    is_substantial
        && flow.resp.bytes != Some(0)
        && features.channel_failed_share_1h < 0.05
        && features.channel_size_spread >= MIN_VARIED_SIZE_SPREAD
        && features.channel_duration < REFUSAL_DELAY_SECONDS
}
