//! The columns of a conn log, and their names.

use crate::facts::FactIndex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    Start,
    Uid,
    Protocol,
    ProtocolNumber,
    Service,
    Duration,
    State,
    MissedBytes,
    History,
    TunnelParents,
    UnknownName,
    Vlan,
    Label,
    DetailedLabel,
    /// IoT-23 joins `tunnel_parents`, `label` and `detailed-label` with spaces.
    Joined,
    Orig(EndpointColumn),
    Resp(EndpointColumn),
    Fact(FactIndex),
    /// An ignored column.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndpointColumn {
    Addr,
    Port,
    Local,
    Mac,
    Name,
    NameSource,
    Bytes,
    Packets,
    IpBytes,
}

use Column::*;
use EndpointColumn::*;

/// The columns that a conn log must have. Zeek's other logs share all but the last.
pub const REQUIRED_COLUMNS: [(Column, &str); 7] = [
    (Start, "ts"),
    (Orig(Addr), "id.orig_h"),
    (Orig(Port), "id.orig_p"),
    (Resp(Addr), "id.resp_h"),
    (Resp(Port), "id.resp_p"),
    (Protocol, "proto"),
    (State, "conn_state"),
];

impl Column {
    /// The column of this name, ignoring case and treating dots, dashes and spaces as underscores.
    pub fn from_name(name: &str) -> Self {
        // Fast path: the numeric rows of a wide table are tried as headers too.
        if name.starts_with(|c: char| c.is_ascii_digit()) {
            return Other;
        }
        let words: Vec<_> = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
        match words.join("_").to_ascii_lowercase().as_str() {
            "ts" => Start,
            "uid" => Uid,
            "id_orig_h" => Orig(Addr),
            "id_orig_p" => Orig(Port),
            "id_resp_h" => Resp(Addr),
            "id_resp_p" => Resp(Port),
            "proto" => Protocol,
            "ip_proto" => ProtocolNumber,
            "service" => Service,
            "duration" => Duration,
            "orig_bytes" => Orig(Bytes),
            "resp_bytes" => Resp(Bytes),
            "conn_state" => State,
            "local_orig" => Orig(Local),
            "local_resp" => Resp(Local),
            "missed_bytes" => MissedBytes,
            "history" => History,
            "orig_pkts" => Orig(Packets),
            "orig_ip_bytes" => Orig(IpBytes),
            "resp_pkts" => Resp(Packets),
            "resp_ip_bytes" => Resp(IpBytes),
            "tunnel_parents" => TunnelParents,
            "orig_l2_addr" => Orig(Mac),
            "resp_l2_addr" => Resp(Mac),
            "orig_name" => Orig(Name),
            "resp_name" => Resp(Name),
            "orig_name_source" => Orig(NameSource),
            "resp_name_source" => Resp(NameSource),
            "unknown_name" => UnknownName,
            "vlan" => Vlan,
            "label" => Label,
            "detailed_label" | "detailedlabel" | "det_label" => DetailedLabel,
            "tunnel_parents_label_detailed_label" => Joined,
            name => FactIndex::from_name(name).map_or(Other, Fact),
        }
    }
}
