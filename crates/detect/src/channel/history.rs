//! Adds up the flows of each channel.

use flowwarden_common::hash::compute_stable_hash;
use flowwarden_common::time::{DAY, Micros, SECOND};
use flowwarden_flows::facts::{CertificateIssuer, Content, Dialogue, HttpFacts, NameSource, Side};
use flowwarden_flows::{Addr, AlignedTime, Flow, GenerationalCache, Mac, Observation, Protocol, Service, Stage};
use serde::{Deserialize, Serialize};

use super::ChannelEvidence;

const MAX_CHANNELS: usize = 32_768;
const MAX_SERVERS: usize = 16_384;
/// The number of a channel's open flows whose counts are remembered.
const MAX_OPEN_FLOWS: usize = 4;
/// With fewer contacts, a channel is a download or a page view.
const MIN_CONTACTS: u32 = 6;
/// With less time between its first and last contact, a channel is a page view or a burst of retries.
const MIN_AGE: Micros = 30 * SECOND;
/// Connections that start closer together than this are one contact.
const MIN_CONTACT_GAP: Micros = SECOND / 2;
/// A browser sends at least the host, its agent, and the types, languages and encodings that it accepts.
const MIN_BROWSER_HEADERS: u32 = 6;
const BROWSER_ENGINES: [&str; 4] = ["AppleWebKit", "Gecko", "MSIE", "Trident"];
const SCRIPT_AGENTS: [&str; 6] = ["python", "go-http-client", "curl", "powershell", "libwww-perl", "ruby"];

/// The counts of flows that add up.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct DialogueCounts {
    /// Exchanges inside connections.
    pub exchanges: u32,
    /// Those in which the server asks, and the client answers.
    pub server_questions: u32,
    pub regular_exchanges: u32,
    pub requests: u32,
    pub new_paths: u32,
    /// Payload bytes: the client's and the server's.
    pub bytes: [u64; 2],
}

/// What any flow of a channel has shown.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ChannelTraits {
    pub is_resolved: bool,
    pub claims_name: bool,
    pub has_numeric_host: bool,
    pub imitates_browser: bool,
    pub is_browser: bool,
    pub is_script: bool,
    pub posts: bool,
    pub gets_pages: bool,
    pub gets_structured_data: bool,
    pub is_tls: bool,
    pub is_anonymous_tls: bool,
    pub is_unknown_protocol: bool,
    pub is_text: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ChannelHistory {
    pub first_seen: Micros,
    pub last_seen: Micros,
    /// Connections with payload, without those that start together.
    pub connections: u32,
    pub regular_connections: u32,
    last_start: Micros,
    last_gap: Micros,
    pub counts: DialogueCounts,
    pub traits: ChannelTraits,
    /// The least and the most bytes that one contact has moved, as a mean over an observation.
    pub contact_bytes: Option<(u64, u64)>,
    /// The hash of each open flow's `uid`, and the counts that have been added.
    open_flows: Vec<(u64, DialogueCounts)>,
    /// The number of contacts at the latest report.
    reported_contacts: u32,
}

/// What is known of a server from all its channels.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct ServerHistory {
    first_client: Addr,
    pub has_several_clients: bool,
    /// The latest client to which it sent a program.
    pub program_receiver: Option<Addr>,
}

/// The state of a channel that has grown since its last report.
pub struct ChannelReport {
    /// What the model weighs.
    pub evidence: ChannelEvidence,
    /// Its connections, and the exchanges inside them.
    pub contact_count: u32,
    /// The time from its first packet to its latest.
    pub age: Micros,
    /// Payload bytes: the client's and the server's.
    pub bytes: [u64; 2],
}

/// The history of the most recent channels.
pub struct ChannelTracker {
    channels: GenerationalCache<(Addr, Addr, u16), ChannelHistory>,
    servers: GenerationalCache<Addr, ServerHistory>,
}

impl Default for ChannelTracker {
    fn default() -> Self {
        Self { channels: GenerationalCache::new(MAX_CHANNELS), servers: GenerationalCache::new(MAX_SERVERS) }
    }
}

/// The contents of a [`ChannelTracker`], in a checkpoint.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SavedChannels {
    channels: Vec<((Addr, Addr, u16), ChannelHistory)>,
    servers: Vec<(Addr, ServerHistory)>,
}

impl ChannelTracker {
    pub(crate) fn save(&self) -> SavedChannels {
        SavedChannels {
            channels: self.channels.iter().map(|(key, history)| (*key, history.clone())).collect(),
            servers: self.servers.iter().map(|(addr, history)| (*addr, *history)).collect(),
        }
    }

    pub(crate) fn restore(&mut self, saved: SavedChannels) {
        for (key, history) in saved.channels {
            self.channels.get_or_insert_with(key, || history);
        }
        for (addr, history) in saved.servers {
            self.servers.get_or_insert_with(addr, || history);
        }
    }

    /// Adds `observation` to its channel. Returns a report whenever the contacts have grown by a quarter.
    #[inline]
    pub fn observe(&mut self, observation: &Observation, time: AlignedTime) -> Option<ChannelReport> {
        let flow = &observation.flow;
        let dialogue = flow.dialogue().filter(|_| is_candidate(flow))?;
        let (client, server) = (flow.orig.addr, flow.resp.addr);
        let create_server =
            || ServerHistory { first_client: client, has_several_clients: false, program_receiver: None };
        let server_history = self.servers.get_or_insert_with(server, create_server);
        server_history.has_several_clients |= server_history.first_client != client;
        if flow.http().map_or(dialogue.resp_content, |http| http.response_content) == Some(Content::Executable) {
            server_history.program_receiver = Some(client);
        }

        let history = self.channels.get_or_insert_with((client, server, flow.resp.port), ChannelHistory::default);
        let start = time.align_start(flow);
        if history.connections == 0 || start - history.last_seen > DAY {
            *history = ChannelHistory { first_seen: start, last_start: start - DAY, ..ChannelHistory::default() };
        }
        history.add(observation, dialogue, time);
        let contact_count = history.count_contacts();
        let next_report =
            MIN_CONTACTS.max(history.reported_contacts.saturating_add(history.reported_contacts.min(400) / 4));
        let age = history.last_seen - history.first_seen;
        if contact_count < next_report || age < MIN_AGE {
            return None;
        }
        history.reported_contacts = contact_count;
        Some(ChannelReport {
            evidence: ChannelEvidence::new(history, server_history, flow),
            contact_count,
            age,
            bytes: history.counts.bytes,
        })
    }

    /// The number of channels evicted at capacity.
    pub fn eviction_count(&self) -> u64 {
        self.channels.eviction_count
    }
}

/// Whether `flow` may be a command channel that nothing else identifies. Protocols with a purpose of their own have
/// their own checks, and in a connection that is seen from midstream not even the client is known.
fn is_candidate(flow: &Flow) -> bool {
    matches!(flow.service, Service::None | Service::Http | Service::Tls | Service::Irc)
        && flow.protocol == Protocol::TCP
        && (flow.orig.local || !flow.resp.local)
        && (flow.history.starts_with('S') || flow.http().is_some_and(|http| http.requests > 0))
        && flow.industrial().is_none()
        && flow.stratum().is_none()
        && flow.login().is_none()
        && !flow.resp.mac.is_some_and(Mac::is_multicast)
}

impl ChannelHistory {
    pub fn count_contacts(&self) -> u32 {
        self.connections.saturating_add(self.counts.exchanges)
    }

    fn add(&mut self, Observation { flow, stage, .. }: &Observation, dialogue: &Dialogue, time: AlignedTime) {
        let (id, contacts_before) = (compute_stable_hash(flow.uid.as_bytes()), self.count_contacts());
        let added =
            self.open_flows.iter().position(|(other, _)| *other == id).map(|index| self.open_flows.remove(index).1);
        let counts = DialogueCounts::from_flow(flow, dialogue);
        if *stage != Stage::Final && self.open_flows.len() < MAX_OPEN_FLOWS {
            self.open_flows.push((id, counts));
        } else if *stage != Stage::Final {
            // A flow that cannot be remembered is counted once, at its end.
            return;
        }
        if added.is_none() {
            self.add_connection(time.align_start(flow));
        }
        let bytes_before: u64 = self.counts.bytes.iter().sum();
        self.counts.add_difference(counts, added.unwrap_or_default());
        if let Some(new_contacts @ 1..) = self.count_contacts().checked_sub(contacts_before) {
            let bytes = (self.counts.bytes.iter().sum::<u64>() - bytes_before) / u64::from(new_contacts);
            self.contact_bytes =
                Some(self.contact_bytes.map_or((bytes, bytes), |(min, max)| (min.min(bytes), max.max(bytes))));
        }
        self.last_seen = self.last_seen.max(time.align_end(flow));
        self.traits.add(flow, dialogue);
    }

    fn add_connection(&mut self, start: Micros) {
        let gap = (start - self.last_start).abs();
        if gap >= MIN_CONTACT_GAP {
            self.connections = self.connections.saturating_add(1);
            self.regular_connections += u32::from(5 * (gap - self.last_gap).abs() <= self.last_gap);
            (self.last_start, self.last_gap) = (start, gap);
        }
    }
}

impl DialogueCounts {
    /// Sums of many such byte counts cannot overflow.
    const MAX_BYTES: u64 = 1 << 60;

    fn from_flow(flow: &Flow, dialogue: &Dialogue) -> Self {
        let client_questions = dialogue.exchanges.saturating_sub(dialogue.resp_exchanges);
        let http = flow.http();
        // In HTTP, what a server sends after a pause is a slow response.
        let late_responses = if http.is_some() { dialogue.resp_exchanges } else { 0 };
        // A single one is a slow response, followed by the client's closing message.
        let later_questions = dialogue.answered_exchanges.saturating_sub(client_questions);
        let opens_with_question = dialogue.first_speaker == Some(Side::Resp) && dialogue.orig_messages > 0;
        Self {
            exchanges: dialogue.exchanges.saturating_sub(late_responses),
            server_questions: match http {
                Some(_) => 0,
                None => {
                    if later_questions > 1 { later_questions } else { 0 }.saturating_add(opens_with_question.into())
                }
            },
            regular_exchanges: dialogue.regular_exchanges,
            requests: http.map_or(0, |http| http.requests),
            new_paths: http.map_or(0, |http| http.new_paths),
            bytes: [&flow.orig, &flow.resp].map(|side| side.bytes.unwrap_or(0)),
        }
    }

    fn add_difference(&mut self, now: Self, before: Self) {
        let add = |total: &mut u32, get: fn(&Self) -> u32| {
            *total = total.saturating_add(get(&now).saturating_sub(get(&before)))
        };
        add(&mut self.exchanges, |counts| counts.exchanges);
        add(&mut self.server_questions, |counts| counts.server_questions);
        add(&mut self.regular_exchanges, |counts| counts.regular_exchanges);
        add(&mut self.requests, |counts| counts.requests);
        add(&mut self.new_paths, |counts| counts.new_paths);
        for side in 0..2 {
            let new_bytes = now.bytes[side].saturating_sub(before.bytes[side]);
            self.bytes[side] = self.bytes[side].saturating_add(new_bytes).min(Self::MAX_BYTES);
        }
    }
}

impl ChannelTraits {
    fn add(&mut self, flow: &Flow, dialogue: &Dialogue) {
        self.is_resolved |= flow.resp.name_source == Some(NameSource::Dns);
        self.is_tls |= flow.service == Service::Tls;
        if let Some(tls) = flow.tls() {
            let has_name = !tls.server_name.is_empty() && !is_numeric_host(&tls.server_name);
            self.claims_name |= has_name;
            self.is_anonymous_tls |=
                (!has_name && !tls.fingerprint.is_empty()) || tls.certificate == Some(CertificateIssuer::SelfSigned);
        }
        match flow.http() {
            Some(http) => self.add_http(http),
            None if self.is_tls => {}
            None => {
                self.is_unknown_protocol |= dialogue.orig_content.or(dialogue.resp_content).is_some();
                self.is_text |= matches!(dialogue.resp_content, Some(Content::Text | Content::Shell));
            }
        }
    }

    fn add_http(&mut self, http: &HttpFacts) {
        self.has_numeric_host |= is_numeric_host(&http.host);
        self.claims_name |= !http.host.is_empty() && !is_numeric_host(&http.host);
        self.posts |= http.method == "POST";
        if let Some(header_count) =
            http.header_count.filter(|_| BROWSER_ENGINES.iter().any(|name| http.agent.contains(name)))
        {
            *if header_count < MIN_BROWSER_HEADERS { &mut self.imitates_browser } else { &mut self.is_browser } = true;
        }
        let agent = http.agent.to_ascii_lowercase();
        self.is_script |=
            SCRIPT_AGENTS.iter().any(|name| agent.contains(name)) || (agent.is_empty() && http.header_count.is_some());
        self.gets_pages |= http.content_type.starts_with("text/html");
        self.gets_structured_data |=
            ["json", "xml", "image/", "video/"].iter().any(|name| http.content_type.contains(name));
    }
}

/// Whether `host`, with or without a port, is an address.
fn is_numeric_host(host: &str) -> bool {
    host.starts_with('[')
        || (!host.is_empty() && host.bytes().all(|byte| byte.is_ascii_digit() || b".:".contains(&byte)))
}
