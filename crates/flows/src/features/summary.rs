//! Summary of a connection, derived from its history so that a direction the sensor cannot see is not counted as
//! unanswered.

use crate::{ConnState, Flow, Mac, Protocol, Service};

/// The direction of a flow relative to the local networks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From a local host to a remote one.
    Outbound,
    /// From a remote host to a local one.
    Inbound,
    /// Between local hosts.
    Internal,
    /// Neither host is known to be local.
    Transit,
    /// To a multicast or broadcast address.
    Multicast,
}

/// The result of a flow that expects a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The responder replied.
    Answered,
    /// The responder only reset the connection.
    Refused,
    /// The responder sent nothing.
    Unanswered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Opening {
    Complete,
    /// Accepted, and never acknowledged.
    Half,
    Syn,
    /// Data or acknowledgements with no handshake before them.
    Midstream,
    /// Packets that belong to no valid connection: a lone FIN or RST, no flags, or contradictory flags.
    Stray,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Open,
    OrigClosed,
    RespClosed,
    OrigReset,
    RespReset,
}

impl Direction {
    pub(super) const NAMES: [&str; 5] = ["outbound", "inbound", "internal", "transit", "group"];
}

impl Outcome {
    pub(super) const NAMES: [&str; 3] = ["answered", "refused", "unanswered"];
}

impl Opening {
    pub const NAMES: [&str; 5] = ["complete", "half", "syn", "midstream", "stray"];
}

impl Ending {
    pub const NAMES: [&str; 5] = ["open", "orig-closed", "resp-closed", "orig-reset", "resp-reset"];
}

/// The evidence of a reply in the flow itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReplyEvidence {
    Seen,
    Reset,
    /// No reply was seen, but the originator's later packets imply one.
    Implied,
    /// A SYN with no later packet, which is a failure even on a path where replies are invisible.
    Absent,
    /// No reply was seen. This is a failure only on a path where replies are visible.
    Unseen,
    NotExpected,
}

pub(super) struct ConnectionSummary {
    pub direction: Direction,
    pub reply: ReplyEvidence,
    pub opening: Option<Opening>,
    pub ending: Option<Ending>,
    /// The originator's packets were not seen, or Zeek dropped them for their checksums.
    pub orig_hidden: bool,
    /// Payload went both ways.
    pub exchanged: bool,
    /// The first payload was seen, so a service could have been recognized.
    pub seen_from_start: bool,
}

/// A bit set of the letters in a history string.
#[derive(Clone, Copy)]
struct HistoryLetters(u64);

impl HistoryLetters {
    #[inline]
    const fn parse(text: &str) -> Self {
        let (mut set, mut index) = (0, 0);
        while index < text.len() {
            set |= 1 << (text.as_bytes()[index] & 63);
            index += 1;
        }
        Self(set)
    }

    #[inline(always)]
    fn contains_any(self, letters: &'static str) -> bool {
        self.0 & Self::parse(letters).0 != 0
    }
}

impl ConnectionSummary {
    pub fn from_flow(flow: &Flow) -> Self {
        let is_tcp = flow.protocol == Protocol::TCP;
        let history = if flow.history.is_empty() && is_tcp { get_typical_history(flow) } else { &flow.history };
        let letters = HistoryLetters::parse(history);
        let replied = flow.resp.packets.or(flow.resp.ip_bytes) > Some(0)
            || letters.contains_any("d")
            || matches!(flow.state, Some(ConnState::Sf | ConnState::Shr));
        let direction = classify_direction(flow, replied);
        // An exporter may omit TCP flags, and a sampling exporter cannot show that there was no reply.
        let has_flags = is_tcp && flow.state.is_some();
        let opening = has_flags.then(|| classify_opening(letters)).flatten();
        let reply = if flow.state.is_none() && flow.resp.packets.or(flow.resp.ip_bytes).is_none() {
            ReplyEvidence::NotExpected
        } else if has_flags {
            match opening {
                _ if letters.contains_any("hadf") => ReplyEvidence::Seen,
                _ if letters.contains_any("ri") => ReplyEvidence::Reset,
                Some(Opening::Complete) => ReplyEvidence::Implied,
                Some(Opening::Syn) => ReplyEvidence::Absent,
                _ if letters.contains_any("H") && letters.contains_any("ADF") => ReplyEvidence::Implied,
                _ if letters.contains_any("RH") => ReplyEvidence::NotExpected,
                _ => ReplyEvidence::Unseen,
            }
        } else if replied {
            ReplyEvidence::Seen
        } else if direction == Direction::Multicast || !expects_reply(flow) {
            ReplyEvidence::NotExpected
        } else {
            ReplyEvidence::Unseen
        };
        let sent_payload = |bytes: Option<u64>, letter| bytes > Some(0) || letters.contains_any(letter);
        Self {
            direction,
            reply,
            opening,
            ending: has_flags.then(|| classify_ending(history)),
            orig_hidden: flow.orig.packets == Some(0),
            exchanged: sent_payload(flow.orig.bytes, "D") && sent_payload(flow.resp.bytes, "d"),
            seen_from_start: !is_tcp || opening == Some(Opening::Complete),
        }
    }

    pub fn get_outcome(&self, replies_visible: bool) -> Option<Outcome> {
        match self.reply {
            ReplyEvidence::Seen | ReplyEvidence::Implied => Some(Outcome::Answered),
            ReplyEvidence::Reset => Some(Outcome::Refused),
            ReplyEvidence::Absent => Some(Outcome::Unanswered),
            ReplyEvidence::Unseen => replies_visible.then_some(Outcome::Unanswered),
            ReplyEvidence::NotExpected => None,
        }
    }

    pub fn is_resp_hidden(&self, replies_visible: bool) -> bool {
        self.reply == ReplyEvidence::Implied || (self.reply == ReplyEvidence::Unseen && !replies_visible)
    }

    pub fn has_completed_handshake(&self) -> bool {
        self.opening == Some(Opening::Complete) && self.reply == ReplyEvidence::Seen
    }
}

fn classify_direction(flow: &Flow, replied: bool) -> Direction {
    let resp = &flow.resp;
    // Without a MAC address, a subnet's broadcast address can only be guessed.
    let looks_broadcast = || {
        let unanswered_udp = flow.protocol == Protocol::UDP && !replied;
        unanswered_udp && resp.local && resp.addr.as_v4().is_some_and(|octets| octets[3] == 255)
    };
    match (flow.orig.local, resp.local) {
        _ if resp.addr.is_multicast() || resp.mac.map_or_else(looks_broadcast, Mac::is_multicast) => {
            Direction::Multicast
        }
        (true, false) => Direction::Outbound,
        (false, true) => Direction::Inbound,
        (true, true) => Direction::Internal,
        (false, false) => Direction::Transit,
    }
}

fn expects_reply(flow: &Flow) -> bool {
    match flow.protocol {
        Protocol::TCP => true,
        Protocol::UDP => flow.service != Service::Ssdp,
        Protocol::ICMP => matches!(flow.orig.port, 8 | 13 | 15 | 17),
        Protocol::ICMP6 => flow.orig.port == 128,
        _ => false,
    }
}

/// `None` where the originator's packets are missing.
fn classify_opening(letters: HistoryLetters) -> Option<Opening> {
    Some(match () {
        () if letters.contains_any("Q") => Opening::Stray,
        () if letters.contains_any("Sh") && letters.contains_any("ADF") => Opening::Complete,
        () if letters.contains_any("S") && letters.contains_any("h") => Opening::Half,
        () if letters.contains_any("S") => Opening::Syn,
        () if letters.contains_any("C^") && !letters.contains_any("ADFRI") => return None,
        () if letters.contains_any("ADad") => Opening::Midstream,
        () => Opening::Stray,
    })
}

fn classify_ending(history: &str) -> Ending {
    let ends = |letter| match letter {
        b'F' => Some(Ending::OrigClosed),
        b'f' => Some(Ending::RespClosed),
        b'R' | b'I' => Some(Ending::OrigReset),
        b'r' | b'i' => Some(Ending::RespReset),
        _ => None,
    };
    history.bytes().find_map(ends).unwrap_or(Ending::Open)
}

/// The most common history of a TCP flow in this state, for inputs without the column.
fn get_typical_history(flow: &Flow) -> &'static str {
    match flow.state {
        Some(ConnState::S0) => "S",
        Some(ConnState::Rej) => "Sr",
        Some(ConnState::S1) => "ShA",
        Some(ConnState::Sf | ConnState::S2) => "ShAF",
        Some(ConnState::S3) => "ShAf",
        Some(ConnState::Rsto) => "ShAR",
        Some(ConnState::Rstr) => "ShAr",
        Some(ConnState::Rstos0) => "SR",
        Some(ConnState::Rstrh) => "r",
        Some(ConnState::Sh) => "SF",
        Some(ConnState::Shr) => "hf",
        _ if flow.resp.packets > Some(0) => "Aa",
        _ => "",
    }
}
