//! Counts of the packets and records that gave no flow, so that unread traffic is never taken for a quiet network.

use std::collections::BTreeMap;
use std::fmt;

use compact_str::CompactString;
use flowwarden_common::text::Thousands;

/// Beyond this many different reasons, a new one is counted without its number or name.
const MAX_REASONS: usize = 32;

/// The number of reasons that are described one by one.
const MAX_DESCRIBED_REASONS: usize = 8;

/// Why a packet or a record gave no flow.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SkipReason {
    /// A header is truncated or invalid.
    Malformed,
    /// An IP fragment whose datagram was never completed.
    IncompleteFragment,
    /// A frame that manages the link, such as STP, LLDP or an 802.11 beacon.
    LinkControl,
    /// A frame of another protocol than IP and ARP, with its EtherType if it has one.
    NotIp(Option<u16>),
    /// A packet of a pcapng interface with this link type.
    LinkType(u32),
    /// An 802.11 data frame that is encrypted.
    EncryptedWifi,
    /// A UDP datagram to this port, which carries an IP packet under an unknown header.
    UnknownEncapsulation(u16),
    /// A NetFlow, IPFIX or sFlow datagram in a capture. It is metered, but its records are not decoded.
    CapturedExport,
    /// An sFlow datagram at the NetFlow collector.
    Sflow,
    /// A row of a log that cannot be parsed.
    BadRow,
    /// An EVE event of this type.
    EveEvent(CompactString),
    /// A row of the Zeek log of this name.
    ZeekRow(CompactString),
    /// A line of another program in a syslog file.
    ForeignLine,
    /// A set of exported records whose template has not arrived.
    MissingTemplate,
    /// An exported record that lacks an address.
    NoAddresses,
    /// An exported NAT event, or the start of a firewall session. The counters are in other records.
    ExportedEvent,
    /// An exported record of packets that another interface or exporter has reported too.
    ExportedCopy,
    /// Any reason beyond the first 32.
    Other {
        /// Whether the skipped input may describe traffic that nothing else does.
        hides_traffic: bool,
    },
}

impl SkipReason {
    /// Whether the skipped input may describe traffic that nothing else does.
    fn hides_traffic(&self) -> bool {
        match self {
            Self::LinkControl | Self::ForeignLine | Self::ExportedEvent | Self::ExportedCopy => false,
            Self::EveEvent(_) | Self::ZeekRow(_) | Self::CapturedExport => false,
            Self::Other { hides_traffic } => *hides_traffic,
            _ => true,
        }
    }

    fn get_advice(&self) -> Option<&'static str> {
        Some(match self {
            Self::Malformed => "a capture needs the right link type and 128 bytes of each packet",
            Self::LinkControl | Self::LinkType(_) => "capture on an interface that carries the devices' IP traffic",
            Self::EncryptedWifi => "capture on the access point, or decrypt the capture first",
            Self::UnknownEncapsulation(_) => "mirror by TZSP, ERSPAN or VXLAN, or capture inside the tunnel",
            Self::CapturedExport => "collect NetFlow live, or pass the output of `nfdump -o json`",
            Self::Sflow => "export NetFlow or IPFIX instead",
            Self::EveEvent(_) => "enable `flow` or `netflow` under `types` of `eve-log` in suricata.yaml",
            Self::ZeekRow(_) => "include the rows of conn.log",
            Self::MissingTemplate => "have the exporter send its templates every minute",
            Self::NoAddresses => "add the source and destination address to the exporter's template",
            Self::ExportedEvent => "export flow records or teardown events too",
            _ => return None,
        })
    }
}

/// A plural noun phrase.
impl fmt::Display for SkipReason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Malformed => f.write_str("malformed packets"),
            Self::IncompleteFragment => f.write_str("fragments of unfinished datagrams"),
            Self::LinkControl => f.write_str("link control frames"),
            Self::NotIp(Some(ethertype)) => write!(f, "frames of EtherType {ethertype:#06x}"),
            Self::NotIp(None) => f.write_str("frames that are not IP"),
            Self::LinkType(number) => write!(f, "packets of the unsupported link type {number}"),
            Self::EncryptedWifi => f.write_str("encrypted 802.11 frames"),
            Self::UnknownEncapsulation(port) => write!(f, "packets inside an unknown tunnel on UDP port {port}"),
            Self::CapturedExport => f.write_str("payloads of NetFlow or sFlow"),
            Self::Sflow => f.write_str("sFlow datagrams"),
            Self::BadRow => f.write_str("bad rows"),
            Self::EveEvent(event_type) => write!(f, "`{event_type}` events"),
            Self::ZeekRow(path) => write!(f, "`{path}` rows"),
            Self::ForeignLine => f.write_str("lines of other programs"),
            Self::MissingTemplate => f.write_str("sets of records whose template never came"),
            Self::NoAddresses => f.write_str("exported records without addresses"),
            Self::ExportedEvent => f.write_str("NAT and firewall events without counters"),
            Self::ExportedCopy => f.write_str("copies of exported records"),
            Self::Other { .. } => f.write_str("of other types"),
        }
    }
}

/// The number of skipped packets and records, by reason.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SkipCounts(BTreeMap<SkipReason, u64>);

impl SkipCounts {
    /// Counts `count` more for `reason`.
    pub fn add(&mut self, mut reason: SkipReason, count: u64) {
        let has_parameter = matches!(
            reason,
            SkipReason::NotIp(Some(_)) | SkipReason::LinkType(_) | SkipReason::UnknownEncapsulation(_)
        ) || matches!(reason, SkipReason::EveEvent(_) | SkipReason::ZeekRow(_));
        if has_parameter && self.0.len() >= MAX_REASONS && !self.0.contains_key(&reason) {
            reason = SkipReason::Other { hides_traffic: reason.hides_traffic() };
        }
        if count > 0 {
            *self.0.entry(reason).or_default() += count;
        }
    }

    /// Adds every count of `other`.
    pub fn add_all(&mut self, other: &Self) {
        for (reason, &count) in &other.0 {
            self.add(reason.clone(), count);
        }
    }

    /// The count of `reason`.
    pub fn get(&self, reason: &SkipReason) -> u64 {
        self.0.get(reason).copied().unwrap_or(0)
    }

    /// The sum of all counts.
    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }

    /// The sum of the counts of what may describe traffic that nothing else does.
    pub(crate) fn count_hidden(&self) -> u64 {
        self.0.iter().filter(|(reason, _)| reason.hides_traffic()).map(|(_, count)| count).sum()
    }

    /// What has been added since these counts were `earlier`.
    pub(crate) fn subtract(&self, earlier: &Self) -> Self {
        let differences =
            self.0.iter().map(|(reason, count)| (reason.clone(), count.saturating_sub(earlier.get(reason))));
        Self(differences.filter(|(_, count)| *count > 0).collect())
    }

    /// A phrase for each reason, such as `12 encrypted 802.11 frames`, the largest count first.
    pub fn describe(&self) -> Vec<String> {
        let mut counts = Vec::from_iter(&self.0);
        counts.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        let rest_count: u64 = counts.drain(MAX_DESCRIBED_REASONS.min(counts.len())..).map(|(_, count)| count).sum();
        let rest = SkipReason::Other { hides_traffic: true };
        counts.extend((rest_count > 0).then_some((&rest, &rest_count)));
        counts.into_iter().map(|(reason, &count)| format!("{} {reason}", Thousands(count))).collect()
    }

    /// The main cause with advice, if more traffic was skipped than the `read_count` packets or records that were
    /// read, or if something was skipped and nothing read.
    pub fn find_unread_cause(&self, read_count: u64) -> Option<String> {
        let hiding = || self.0.iter().filter(|(reason, _)| reason.hides_traffic());
        let (reason, &count) = match read_count {
            _ if self.count_hidden() > read_count => hiding().max_by_key(|(_, count)| **count)?,
            0 => self.0.iter().max_by_key(|(_, count)| **count)?,
            _ => return None,
        };
        let advice = reason.get_advice().map_or(String::new(), |advice| format!("; {advice}"));
        Some(format!("{} of {} are {reason}{advice}", Thousands(count), Thousands(read_count + self.total())))
    }
}
