//! The evidence that a channel's history gives, each piece as a number from 0 to 1.

use flowwarden_common::time::SECOND;
use flowwarden_flows::Flow;

use super::history::{ChannelHistory, ServerHistory};

/// The ports on which web servers and their APIs usually listen, without and with TLS.
const WEB_PORTS: [u16; 6] = [80, 81, 3128, 8000, 8008, 8080];
const TLS_PORTS: [u16; 9] = [443, 465, 636, 853, 993, 995, 5061, 5223, 8883];
/// A contact that moves this many times the bytes of another carries a task or its result.
const BURST_RATIO: u64 = 10;
const MIN_BURST_BYTES: u64 = 5000;

macro_rules! define_evidence {
    ($($name:ident: $description:literal,)+) => {
        /// The evidence of one channel.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub struct ChannelEvidence {
            $(#[doc = $description] pub $name: f32,)+
        }

        /// The name of each piece of evidence.
        pub const EVIDENCE_NAMES: [&str; EVIDENCE_COUNT] = [$(stringify!($name)),+];
        /// The number of pieces of evidence.
        pub const EVIDENCE_COUNT: usize = [$(stringify!($name)),+].len();

        impl ChannelEvidence {
            /// What an alert says of each piece, in the order of [`EVIDENCE_NAMES`].
            pub(crate) const DESCRIPTIONS: [&str; EVIDENCE_COUNT] = [$($description),+];

            /// The values, in the order of [`EVIDENCE_NAMES`].
            pub fn values(&self) -> [f32; EVIDENCE_COUNT] {
                [$(self.$name),+]
            }
        }
    };
}

define_evidence! {
    is_regular: "it keeps a fixed interval",
    is_local: "the server is local",
    is_resolved: "the server was looked up by name",
    is_nameless: "the server is known only by its address, where a cloud service has a name",
    is_named_tls: "it is TLS to a server with a name",
    is_shared: "other devices use the server too",
    polls_fast: "it polls every few seconds, where a cloud client waits for minutes",
    has_bursts: "idle polls alternate with large transfers, as with tasks and their results",
    received_program: "the server has sent it a program",
    imitates_browser: "it claims to be a browser, and lacks the headers that every browser sends",
    is_browser: "it has a browser's headers",
    is_script: "it is a script, or names no program",
    posts_to_few_paths: "it keeps posting to the same few paths",
    polls_for_pages: "it polls for web pages, where an API returns JSON or XML",
    gets_structured_data: "it gets JSON, XML or media",
    has_many_paths: "it asks for many paths",
    is_on_odd_port: "its protocol does not belong on that port",
    hides_on_tls_port: "it uses a port for TLS without TLS",
    is_anonymous_tls: "its TLS names no server, or has a self-signed certificate",
    is_unknown_protocol: "its protocol is unknown",
    server_commands: "the server asks at irregular times and the device answers, where normally a client asks",
    server_sends_text: "the server's requests are plain text",
    reports_to_server: "the device sends far more than it is asked",
}

impl ChannelEvidence {
    pub(super) fn new(history: &ChannelHistory, server: &ServerHistory, flow: &Flow) -> Self {
        let (traits, counts, port) = (history.traits, history.counts, flow.resp.port);
        let (contact_count, age) = (history.count_contacts().max(1), history.last_seen - history.first_seen);
        let get_share = |count: u32| (count as f32 / contact_count as f32).min(1.0);
        let regularity = get_share(history.regular_connections.saturating_add(counts.regular_exchanges));
        let (is_http, is_remote) = (counts.requests > 0, !flow.resp.local);
        let has_few_paths = is_http && counts.new_paths <= 3.max(counts.requests / 8);
        let server_commands =
            counts.server_questions >= 4 && get_share(counts.server_questions) >= 0.3 && regularity < 0.5;
        let has_bursts =
            history.contact_bytes.is_some_and(|(min, max)| max >= MIN_BURST_BYTES && max / BURST_RATIO >= min);
        let is_plain = is_http || traits.is_unknown_protocol;
        Self {
            is_regular: regularity,
            is_local: (!is_remote).into(),
            is_resolved: traits.is_resolved.into(),
            is_nameless: (is_remote
                && !traits.is_resolved
                && !traits.claims_name
                && (traits.has_numeric_host || !is_http))
                .into(),
            is_named_tls: (traits.is_tls && (traits.is_resolved || traits.claims_name)).into(),
            is_shared: server.has_several_clients.into(),
            polls_fast: (contact_count >= 15 && age / i64::from(contact_count) < 10 * SECOND && regularity >= 0.5)
                .into(),
            has_bursts: has_bursts.into(),
            received_program: (server.program_receiver == Some(flow.orig.addr)).into(),
            imitates_browser: (traits.imitates_browser && has_few_paths).into(),
            is_browser: traits.is_browser.into(),
            is_script: traits.is_script.into(),
            posts_to_few_paths: (traits.posts && has_few_paths).into(),
            polls_for_pages: (traits.gets_pages && has_few_paths).into(),
            gets_structured_data: traits.gets_structured_data.into(),
            has_many_paths: (is_http && !has_few_paths).into(),
            is_on_odd_port: ((is_http && !WEB_PORTS.contains(&port)) || (traits.is_tls && !TLS_PORTS.contains(&port)))
                .into(),
            hides_on_tls_port: (is_plain && !traits.is_tls && port == 443).into(),
            is_anonymous_tls: traits.is_anonymous_tls.into(),
            is_unknown_protocol: traits.is_unknown_protocol.into(),
            server_commands: server_commands.into(),
            server_sends_text: (server_commands && traits.is_text).into(),
            reports_to_server: (server_commands && counts.bytes[0] / 5 > counts.bytes[1]).into(),
        }
    }
}
