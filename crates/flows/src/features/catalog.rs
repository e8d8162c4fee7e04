//! The list of features, which is append-only: see [`super::FeatureSet`].
//! `docs/detection.md` explains the windows.

use super::summary::{Direction, Ending, Opening, Outcome};
use crate::{ConnState, Flow, Protocol, Service};

/// One input column of a model.
#[derive(Clone, Copy, Debug)]
pub struct Feature {
    /// The column's name.
    pub name: &'static str,
    /// The type of its values.
    pub kind: FeatureType,
    /// How a value is displayed.
    pub unit: FeatureUnit,
    /// What it measures, as alerts describe it.
    pub description: &'static str,
}

/// The type of a feature.
#[derive(Clone, Copy, Debug)]
pub enum FeatureType {
    /// A numeric value.
    Number,
    /// One of these levels, stored as its index.
    Category(&'static [&'static str]),
}

/// What a feature's value means, which determines how it is displayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FeatureUnit {
    /// An exact count, a size or a rate.
    Count,
    /// A count that decays over a window, and so is only approximately an integer.
    WindowedCount,
    /// A duration in seconds.
    Seconds,
    /// A fraction from 0 to 1.
    Share,
    /// 0 or 1.
    Boolean,
    /// The mean absolute deviation of a logarithm.
    LogSpread,
    /// A port number.
    Port,
    /// The index of a class of destination ports.
    PortClass,
    /// The index of one of the feature's levels.
    Level,
}

macro_rules! features {
    (@kind) => { FeatureType::Number };
    (@kind $levels:expr) => { FeatureType::Category($levels) };
    ($($name:ident: $unit:ident $(in $levels:expr)?, $description:literal;)*) => {
        /// Every feature, in the order of a row.
        pub const FEATURES: &[Feature] = &[$(Feature {
            name: stringify!($name),
            kind: features!(@kind $($levels)?),
            unit: FeatureUnit::$unit,
            description: $description,
        }),*];

        /// One feature row. NaN marks a missing value.
        #[derive(Clone, Debug)]
        pub struct Features {
            $(#[doc = $description] pub $name: f32,)*
        }

        impl Features {
            /// The values, in the order of [`FEATURES`].
            #[inline]
            pub fn values(&self) -> [f32; FEATURE_COUNT] {
                [$(self.$name),*]
            }

            /// The row with `values`, in the order of [`FEATURES`].
            pub fn from_values(values: [f32; FEATURE_COUNT]) -> Self {
                let [$($name),*] = values;
                Self { $($name),* }
            }
        }

        impl Default for Features {
            #[inline]
            fn default() -> Self {
                Self { $($name: f32::NAN),* }
            }
        }
    };
}

/// The length of a row.
pub const FEATURE_COUNT: usize = FEATURES.len();

features! {
    proto: Level in &["tcp", "udp", "icmp", "other"], "the transport";
    service: Level in &SERVICE_LEVELS, "the service recognised in the payload";
    conn_state: Level in &ConnState::NAMES, "Zeek's connection state";
    resp_port: Port, "the destination port";
    port_class: PortClass in &PORT_CLASSES, "what the destination port is usually for";
    direction: Level in &Direction::NAMES, "the direction";
    outcome: Level in &Outcome::NAMES, "whether it was answered";
    opening: Level in &Opening::NAMES, "how far the TCP handshake got";
    ending: Level in &Ending::NAMES, "who ended the connection, and how";
    duration: Seconds, "seconds that it lasted";
    orig_bytes: Count, "payload bytes sent";
    resp_bytes: Count, "payload bytes received";
    missed_bytes: Count, "payload bytes that the sensor missed";
    orig_pkts: Count, "packets sent";
    resp_pkts: Count, "packets received";
    orig_ip_bytes: Count, "IP bytes sent";
    resp_ip_bytes: Count, "IP bytes received";
    orig_pkt_rate: Count, "packets sent a second";
    orig_byte_rate: Count, "bytes sent a second";
    orig_pkt_size: Count, "mean size of a packet sent";
    resp_pkt_size: Count, "mean size of a packet received";
    orig_payload_per_pkt: Count, "mean payload of a packet sent";
    resp_payload_per_pkt: Count, "mean payload of a packet received";
    resp_pkt_share: Share, "share of its packets that were replies";
    resp_byte_share: Share, "share of its payload that was replies";
    peer_named: Boolean, "whether the destination was looked up by name";

    channel_flows_1m: WindowedCount, "flows to this host and port in the last minute";
    channel_flows_1h: WindowedCount, "flows to this host and port in the last hour";
    channel_flows_1d: WindowedCount, "flows to this host and port in the last day";
    channel_pkts_1m: WindowedCount, "packets sent to this host and port in the last minute";
    channel_failed_share_1h: Share, "share of the last hour's flows to this host and port that failed";
    channel_failure_run: Count, "flows in a row to this host and port that failed";
    channel_failing_for: Seconds, "seconds for which flows to this host and port have been failing";
    channel_exchanges: Count, "flows to this host and port that ever carried data both ways";
    channel_service_share: Share, "share of those flows in which a service was recognised";
    channel_periods_1d: Count, "five-minute periods of the last day in which this host and port were used";
    channel_gap: Seconds, "usual seconds between flows to this host and port";
    channel_gap_spread: LogSpread, "how much the time between those flows varies";
    channel_size: Count, "usual bytes of a flow to this host and port";
    channel_size_spread: LogSpread, "how much the size of those flows varies";
    channel_duration: Seconds, "usual seconds that an answered flow to this host and port lasts";
    channel_age: Seconds, "seconds since the source first used this host and port";
    channel_novelty: Seconds, "seconds that the source was known before it first used this host and port";

    pair_flows_1m: WindowedCount, "flows to this host in the last minute";
    pair_ports_1m: WindowedCount, "ports tried on this host in the last minute";
    pair_ports_1h: WindowedCount, "ports tried on this host in the last hour";
    pair_failed_share_1h: Share, "share of the last hour's flows to this host that failed";
    pair_flows_per_port_1h: WindowedCount, "flows for each port tried on this host in the last hour";

    port_hosts_1m: WindowedCount, "hosts tried on this port in the last minute";
    port_hosts_1h: WindowedCount, "hosts tried on this port in the last hour";
    port_failed_share_1h: Share, "share of the last hour's flows to this port that failed";
    port_flows_per_host_1h: WindowedCount, "flows for each host tried on this port in the last hour";

    src_flows_1m: WindowedCount, "flows from the source in the last minute";
    src_flows_1h: WindowedCount, "flows from the source in the last hour";
    src_pkts_1m: WindowedCount, "packets from the source in the last minute";
    src_hosts_1m: WindowedCount, "hosts that the source tried in the last minute";
    src_hosts_1h: WindowedCount, "hosts that the source tried in the last hour";
    src_ports_1h: WindowedCount, "ports that the source tried in the last hour";
    src_failed_share_1m: Share, "share of the source's flows that failed in the last minute";
    src_failed_share_1h: Share, "share of the source's flows that failed in the last hour";
    src_failed_channels_1h: WindowedCount, "hosts and ports on which the source failed in the last hour";
    src_named_share_1h: Share, "share of the source's outbound flows in the last hour that went to a named host";
    src_lookups_1h: WindowedCount, "the source's DNS flows in the last hour";
    src_unknown_names_1h: WindowedCount, "names that do not exist which the source looked up in the last hour";
    src_other_exchanges_1h: WindowedCount, "the source's other outbound connections that carried data in the last hour";

    dst_flows_1m: WindowedCount, "flows to the destination in the last minute";
    dst_pkts_1m: WindowedCount, "packets to the destination in the last minute";
    dst_sources_1m: WindowedCount, "sources that tried the destination in the last minute";
    dst_sources_1h: WindowedCount, "sources that tried the destination in the last hour";
    dst_failed_share_1m: Share, "share of the last minute's flows to the destination that failed";

    internet_answered_share_10m: Share, "share of the network's other outbound flows that were answered in the last ten minutes";
}

/// The levels of the `service` feature: the services up to [`Service::Other`]. A service that is appended after it is
/// `other` in this feature, as it would be in a log, and needs a new feature to be distinguished.
const SERVICE_LEVELS: [&str; 19] = *Service::NAMES.first_chunk().unwrap();

/// The index of `service` in [`SERVICE_LEVELS`].
pub(super) fn classify_service(service: Service) -> u8 {
    (service as u8).min(Service::Other as u8)
}

const PORT_CLASSES: [&str; 17] = [
    "web",
    "tls",
    "dns",
    "ntp",
    "dhcp",
    "discovery",
    "ssh",
    "telnet",
    "login",
    "messaging",
    "irc",
    "industrial",
    "system",
    "registered",
    "dynamic",
    "ping",
    "none",
];

/// The index in [`PORT_CLASSES`] of the flow's destination port, by its IANA assignment or its common use.
pub(super) fn classify_port(flow: &Flow) -> u8 {
    if !flow.protocol.has_ports() {
        let is_echo = matches!((flow.protocol, flow.orig.port), (Protocol::ICMP, 8) | (Protocol::ICMP6, 128));
        return if is_echo { 15 } else { 16 };
    }
    match flow.resp.port {
        80 | 81 | 3128 | 8000 | 8008 | 8080 | 8081 | 8888 => 0,
        443 | 465 | 853 | 993 | 995 | 5223 | 5228 | 5671 | 8443 | 8883 => 1,
        53 => 2,
        123 => 3,
        67 | 68 | 546 | 547 => 4,
        137 | 138 | 161 | 1900 | 3702 | 5351 | 5353 | 5355 => 5,
        22 => 6,
        23 | 2323 => 7,
        21 | 445 | 1433 | 3306 | 3389 | 5432 | 5900 => 8,
        1883 | 3478 | 5222 | 5672 | 5683 | 5684 => 9,
        6660..=6669 | 6697 => 10,
        102 | 502 | 2404 | 4840 | 20000 | 44818 | 47808 => 11,
        ..1024 => 12,
        1024..32768 => 13,
        _ => 14,
    }
}
