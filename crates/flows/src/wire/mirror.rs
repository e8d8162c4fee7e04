//! Remote mirrors and flow exports over UDP. Their ports are chosen by the operator, so their content identifies them.

use super::link::{self, ARP, ETHERNET, Frame, IPV4, IPV6, LinkType};
use super::{Cursor, Malformed, PacketSlice, ip, read_be16, read_be32, wifi};
use crate::SkipReason;

const TZSP_PORT: u16 = 37_008;
const SWITCH_MIRROR_PORT: u16 = 7932;
const SWITCH_MIRROR_HEADER_BYTES: usize = 12;
const PCAP_RECORD_BYTES: usize = 16;
const RADIO_HEADER_BYTES: usize = 4;
/// The padding of a short Ethernet frame, and its checksum.
const MAX_TRAILER_BYTES: u32 = 22;
/// An IP header is looked for this far into an unknown payload.
const MAX_UNKNOWN_HEADER_BYTES: usize = 128;

/// What the payloads of a UDP flow carry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encapsulation {
    /// MikroTik's mirror.
    Tzsp,
    /// The encapsulated remote mirror of HP and Aruba switches.
    SwitchMirror,
    /// 802.11 from an Aruba access point, after a pcap record header (its type 0).
    PcapRecord,
    /// The same with a radio header (type 3).
    PcapRecordWithRadio,
    /// Type 4.
    Ppi,
    /// Type 6.
    Radiotap,
    Netflow,
    Sflow,
    /// An IPv4 packet after a header of another protocol.
    Unknown,
}

impl Encapsulation {
    /// Identifies a payload that was sent to `port`. Outside their default ports, mirrors are accepted only if
    /// `is_local`, since a mirror's own flow is not scored.
    pub fn detect(port: u16, payload: PacketSlice, is_local: bool) -> Option<Self> {
        let has_record_header = || {
            let captured_length = payload.first_bytes::<PCAP_RECORD_BYTES>().map_or(0, |header| read_be32(header, 8));
            let after_header = payload.length.saturating_sub(PCAP_RECORD_BYTES as u32);
            captured_length > 0 && after_header.checked_sub(captured_length).is_some_and(|excess| excess <= 4)
        };
        let is_match = |format: &Self| {
            let has_default_port =
                matches!((format, port), (Self::Tzsp, TZSP_PORT) | (Self::SwitchMirror, SWITCH_MIRROR_PORT));
            let is_plausible = match format {
                Self::PcapRecord | Self::PcapRecordWithRadio => has_record_header(),
                Self::Ppi => payload.bytes.starts_with(&[0, 0]),
                _ => true,
            };
            (is_local || has_default_port)
                && is_plausible
                && format.decode(payload).is_ok_and(|frame| {
                    has_packet_of_its_length(&frame) || is_beacon(&frame) || (has_default_port && frame.is_ip_or_arp())
                })
        };
        let mirrors =
            [Self::Tzsp, Self::SwitchMirror, Self::PcapRecord, Self::PcapRecordWithRadio, Self::Ppi, Self::Radiotap];
        let find_unknown = || has_embedded_packet(payload).then_some(Self::Unknown);
        mirrors.into_iter().find(is_match).or_else(|| detect_export(payload)).or_else(find_unknown)
    }

    /// Why the content of a datagram to `port` is not read; `None` for a mirror, which [`Self::decode`] reads.
    pub fn get_skip_reason(self, port: u16) -> Option<SkipReason> {
        match self {
            Self::Netflow | Self::Sflow => Some(SkipReason::CapturedExport),
            Self::Unknown => Some(SkipReason::UnknownEncapsulation(port)),
            _ => None,
        }
    }

    /// The mirrored frame.
    pub fn decode(self, payload: PacketSlice) -> Result<Frame, Malformed> {
        match self {
            Self::Tzsp => decode_tzsp(payload),
            Self::SwitchMirror => link::strip_inner_headers(ETHERNET, payload.skip(SWITCH_MIRROR_HEADER_BYTES)?),
            Self::PcapRecord => wifi::decode(payload.skip(PCAP_RECORD_BYTES)?, false),
            Self::PcapRecordWithRadio => wifi::decode(payload.skip(PCAP_RECORD_BYTES + RADIO_HEADER_BYTES)?, false),
            Self::Ppi => link::decode_inner(LinkType::Ppi, payload),
            Self::Radiotap => wifi::decode_radiotap(payload),
            Self::Netflow | Self::Sflow | Self::Unknown => Err(Malformed),
        }
    }
}

/// A version, a message type, the link type, and tagged fields up to an end tag.
fn decode_tzsp(payload: PacketSlice) -> Result<Frame, Malformed> {
    const PADDING: usize = 0;
    const END: usize = 1;
    let [1, 0 | 1, 0, link_number, tags @ ..] = payload.bytes else { return Err(Malformed) };
    let link = match link_number {
        1 => LinkType::Ethernet,
        18 => LinkType::Wifi,
        119 | 127 => LinkType::Prism,
        _ => return Err(Malformed),
    };
    let mut rest = Cursor(tags);
    loop {
        match rest.read_u8().ok_or(Malformed)? {
            PADDING => {}
            END => return link::decode_inner(link, payload.skip(payload.bytes.len() - rest.0.len())?),
            _ => _ = rest.read_u8_prefixed().ok_or(Malformed)?,
        }
    }
}

fn has_packet_of_its_length(frame: &Frame) -> bool {
    let datagram = match frame.ethertype {
        IPV4 => ip::decode_v4(frame.body),
        IPV6 => ip::decode_v6(frame.body),
        ethertype => return ethertype == ARP && frame.body.bytes.starts_with(&[0, 1, 8, 0, 6, 4]),
    };
    let trailer_size = datagram.ok().and_then(|datagram| frame.body.length.checked_sub(datagram.length));
    trailer_size.is_some_and(|size| size <= MAX_TRAILER_BYTES)
}

/// Most frames on a radio channel are beacons, which are sent to the broadcast address.
fn is_beacon(frame: &Frame) -> bool {
    frame.ethertype == link::CONTROL
        && frame.body.bytes.starts_with(&[0x80, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff])
}

/// Recognizes an export datagram by its version and the lengths in its header.
pub fn detect_export(payload: PacketSlice) -> Option<Encapsulation> {
    let header = payload.first_bytes::<24>().ok()?;
    let count = u32::from(read_be16(header, 2));
    let is_netflow = match header {
        [0, 0, 0, 5, 0, 0, 0, 1 | 2, ..] => return Some(Encapsulation::Sflow),
        [0, 5, ..] => count > 0 && payload.length == 24 + 48 * count,
        [0, 9, 0, 1..=255, ..] => (8..=payload.length.saturating_sub(20)).contains(&read_be16(header, 22).into()),
        [0, 10, ..] => payload.length == count,
        _ => false,
    };
    is_netflow.then_some(Encapsulation::Netflow)
}

/// Whether the payload ends with an IPv4 packet, by the length and the checksum in its header.
fn has_embedded_packet(payload: PacketSlice) -> bool {
    let searched = &payload.bytes[..payload.bytes.len().min(MAX_UNKNOWN_HEADER_BYTES)];
    memchr::memchr_iter(0x45, searched).filter_map(|offset| payload.skip(offset).ok()).any(|packet| {
        let sum_words = |header: &[u8; 20]| (0..10).map(|word| u32::from(read_be16(header, 2 * word))).sum::<u32>();
        has_packet_of_its_length(&Frame::without_addresses(IPV4, packet))
            && packet.first_bytes().is_ok_and(|header| sum_words(header) % 0xffff == 0)
    })
}
