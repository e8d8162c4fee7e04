//! Link layers, and the tags and labels between them and IP.

use super::{Malformed, PacketSlice, pseudo_header, read_be16, wifi};
use crate::SkipReason;

pub const IPV4: u16 = 0x0800;
pub const ARP: u16 = 0x0806;
pub const IPV6: u16 = 0x86dd;
/// Ethernet carried inside something else.
pub const ETHERNET: u16 = 0x6558;
pub const PPPOE: u16 = 0x8864;
const VLAN: u16 = 0x8100;
/// Anything that has no EtherType.
pub const OTHER: u16 = 0;
/// An 802.2 header follows. Every value from 1 to this one is an 802.3 length.
pub const LLC: u16 = 1500;
// The values between the largest length and the smallest EtherType are unassigned, and mark frames that have neither.
pub const CONTROL: u16 = 1501;
pub const ENCRYPTED_WIFI: u16 = 1502;
/// The subframes of an 802.11 A-MSDU.
pub const AGGREGATE: u16 = 1503;
const MIN_ETHERTYPE: u16 = 0x0600;

const MAX_TAGS: usize = 16;
const MAC_PAIR_BYTES: usize = 12;
/// The size of the tag that the switch chips of Marvell, Broadcom and MediaTek insert without an EtherType.
const SWITCH_TAG_BYTES: usize = 4;

/// The first header of a captured frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkType {
    /// Ethernet II or 802.3.
    Ethernet,
    /// BSD loopback: four bytes of address family.
    Loopback,
    /// IPv4 or IPv6 with no link header.
    RawIp,
    /// Linux cooked capture.
    Sll,
    /// Linux cooked capture, version 2.
    Sll2,
    /// Ethernet with a switch chip's tag after the MAC addresses.
    SwitchTagged,
    /// Ethernet after a switch chip's tag.
    SwitchPrefixed,
    /// PPP, with or without HDLC framing.
    Ppp,
    /// PPP after a byte for the direction.
    PppWithDirection,
    /// A PPPoE session without its Ethernet header.
    Pppoe,
    /// Cisco HDLC.
    CiscoHdlc,
    /// Linux netfilter's log.
    Nflog,
    /// The log of BSD's pf.
    Pflog,
    /// Apple's per-packet header.
    Pktap,
    /// The Per-Packet Information header.
    Ppi,
    /// 802.11.
    Wifi,
    /// 802.11 after a radiotap header.
    Radiotap,
    /// 802.11 after a Prism or AVS header.
    Prism,
}

impl LinkType {
    /// The usual `LINKTYPE_` number of this link type.
    pub(crate) fn to_number(self) -> u32 {
        // Raw IP has lower numbers, which differ between systems.
        let mut numbers = [101, 258].into_iter().chain(0..=u16::MAX.into());
        numbers.find(|&number| Self::from_number(number) == Some(self)).expect("every link type has a number")
    }

    /// The link type of this `LINKTYPE_` number.
    pub fn from_number(number: u32) -> Option<Self> {
        Some(match number {
            // The last has Marvell's tag under an EtherType of its own.
            1 | 285 => Self::Ethernet,
            0 | 108 => Self::Loopback,
            12 | 14 | 101 | 228 | 229 => Self::RawIp,
            113 => Self::Sll,
            276 => Self::Sll2,
            281 | 284 => Self::SwitchTagged,
            282 => Self::SwitchPrefixed,
            9 | 50 => Self::Ppp,
            204 => Self::PppWithDirection,
            51 => Self::Pppoe,
            104 => Self::CiscoHdlc,
            239 => Self::Nflog,
            117 => Self::Pflog,
            // macOS writes the first.
            149 | 258 => Self::Pktap,
            192 => Self::Ppi,
            105 => Self::Wifi,
            127 => Self::Radiotap,
            119 | 163 => Self::Prism,
            _ => return None,
        })
    }
}

/// A frame without its link headers.
pub struct Frame<'a> {
    /// The MAC addresses are borrowed: few packets need them, and copying seven-byte options stalls the processor.
    pub src: Option<&'a [u8; 6]>,
    pub dst: Option<&'a [u8; 6]>,
    /// The outermost VLAN id, or zero. It is no part of a flow's key: mirror ports often tag one direction only.
    pub vlan: u16,
    /// [`IPV4`], [`IPV6`], [`ARP`], or anything else.
    pub ethertype: u16,
    pub body: PacketSlice<'a>,
}

impl<'a> Frame<'a> {
    pub fn without_addresses(ethertype: u16, body: PacketSlice<'a>) -> Self {
        Self { src: None, dst: None, vlan: 0, ethertype, body }
    }

    #[inline]
    pub fn is_ip_or_arp(&self) -> bool {
        matches!(self.ethertype, IPV4 | IPV6 | ARP)
    }

    /// Why a frame that is neither IP nor ARP is skipped.
    pub fn get_skip_reason(&self) -> SkipReason {
        match (self.ethertype, self.body.bytes) {
            (ENCRYPTED_WIFI, _) => SkipReason::EncryptedWifi,
            // Spanning tree, vendors' SNAP protocols such as CDP, and the XID frames that access points send.
            (CONTROL, _) | (1..=LLC, [0x42, 0x42, ..] | [0xaa, 0xaa, ..] | [0, 1, 0xaf, ..]) => SkipReason::LinkControl,
            // Flow control, LACP, PPPoE discovery, EAPOL, LLDP, PTP, MRP, MVRP, IEEE 1905, CFM and loop detection.
            (0x8808 | 0x8809 | 0x8863 | 0x888e | 0x88cc | 0x88f7 | 0x88e3 | 0x88f5 | 0x893a | 0x8902, _) => {
                SkipReason::LinkControl
            }
            // Loop detection, and the management of powerline adapters.
            (0x9000 | 0x8899 | 0x88e1 | 0x8912, _) => SkipReason::LinkControl,
            (ethertype, _) => SkipReason::NotIp((ethertype >= MIN_ETHERTYPE).then_some(ethertype)),
        }
    }
}

#[inline(always)]
pub fn decode(link: LinkType, body: PacketSlice) -> Result<Frame, Malformed> {
    let cooked =
        |ethertype, mac_length: u8, mac, size| (ethertype, <[u8]>::first_chunk(mac).filter(|_| mac_length == 6), size);
    let (ethertype, src, size) = match link {
        LinkType::Ethernet => (ETHERNET, None, 0),
        LinkType::Loopback => (detect_ip_version(body.skip(4)?)?, None, 4),
        LinkType::RawIp => (detect_ip_version(body)?, None, 0),
        LinkType::Sll => {
            body.first_bytes::<16>().map(|header| cooked(read_be16(header, 14), header[5], &header[6..], 16))?
        }
        LinkType::Sll2 => {
            body.first_bytes::<20>().map(|header| cooked(read_be16(header, 0), header[11], &header[12..], 20))?
        }
        _ => return decode_uncommon(link, body),
    };
    let frame = strip_link_headers(ethertype, body.skip(size)?)?;
    if !frame.is_ip_or_arp() && link == LinkType::Ethernet {
        return Ok(decode_mislabelled(body).unwrap_or(frame));
    }
    Ok(Frame { src: frame.src.or(src), ..frame })
}

/// [`decode`], without being inlined.
#[inline(never)]
pub fn decode_inner(link: LinkType, body: PacketSlice) -> Result<Frame, Malformed> {
    decode(link, body)
}

#[inline(never)]
fn decode_uncommon(link: LinkType, body: PacketSlice) -> Result<Frame, Malformed> {
    match link {
        LinkType::SwitchTagged => decode_switch_tagged(body),
        LinkType::SwitchPrefixed => strip_inner_headers(ETHERNET, body.skip(SWITCH_TAG_BYTES)?),
        LinkType::Ppp => decode_ppp(body),
        LinkType::PppWithDirection => decode_ppp(body.skip(1)?),
        LinkType::Pppoe => strip_inner_headers(PPPOE, body),
        LinkType::CiscoHdlc => strip_inner_headers(read_be16(body.first_bytes::<4>()?, 2), body.skip(4)?),
        LinkType::Nflog => pseudo_header::decode_nflog(body),
        LinkType::Pflog => pseudo_header::decode_pflog(body),
        LinkType::Pktap => pseudo_header::decode_pktap(body),
        LinkType::Ppi => pseudo_header::decode_ppi(body),
        LinkType::Wifi => wifi::decode(body, false),
        LinkType::Radiotap => wifi::decode_radiotap(body),
        LinkType::Prism => wifi::decode_prism(body),
        LinkType::Ethernet | LinkType::Loopback | LinkType::RawIp | LinkType::Sll | LinkType::Sll2 => {
            decode_inner(link, body)
        }
    }
}

/// Captures label two other formats as Ethernet: the frames of a switch chip's CPU port, and pktmon's 802.11.
#[cold]
fn decode_mislabelled(body: PacketSlice) -> Option<Frame> {
    let has_valid_start = |frame: &Frame| match frame.ethertype {
        ARP => frame.body.bytes.starts_with(&[0, 1, 8, 0]),
        ethertype => detect_ip_version(frame.body) == Ok(ethertype) && ethertype != OTHER,
    };
    let tagged = || decode_switch_tagged(body).ok().filter(has_valid_start);
    wifi::decode(body, false).ok().filter(has_valid_start).or_else(tagged)
}

fn decode_switch_tagged(body: PacketSlice) -> Result<Frame, Malformed> {
    const HEADER_BYTES: usize = MAC_PAIR_BYTES + SWITCH_TAG_BYTES + 2;
    let header = body.first_bytes::<HEADER_BYTES>()?;
    let frame = strip_inner_headers(read_be16(header, HEADER_BYTES - 2), body.skip(HEADER_BYTES)?)?;
    Ok(Frame { dst: header.first_chunk(), src: header[6..].first_chunk(), ..frame })
}

fn decode_ppp(body: PacketSlice) -> Result<Frame, Malformed> {
    let body = match body.first_bytes()? {
        [0xff, 0x03] => body.skip(2)?,
        // The addresses of Cisco HDLC, which shares a link type with PPP.
        [0x0f | 0x8f, 0] => return decode_uncommon(LinkType::CiscoHdlc, body),
        _ => body,
    };
    // An odd first byte is a protocol number without its leading zero.
    let (protocol, size) = match *body.first_bytes()? {
        [low, _] if low & 1 == 1 => (low.into(), 1),
        bytes => (u16::from_be_bytes(bytes), 2),
    };
    Ok(Frame::without_addresses(convert_ppp_protocol(protocol), body.skip(size)?))
}

fn convert_ppp_protocol(protocol: u16) -> u16 {
    match protocol {
        0x0021 => IPV4,
        0x0057 => IPV6,
        0x8000.. => CONTROL,
        _ => OTHER,
    }
}

/// [`strip_link_headers`], without being inlined.
#[inline(never)]
pub fn strip_inner_headers(ethertype: u16, body: PacketSlice) -> Result<Frame, Malformed> {
    strip_link_headers(ethertype, body)
}

/// Strips all link-layer headers from `body`, whose outermost protocol is `ethertype`.
#[inline(always)]
pub fn strip_link_headers(mut ethertype: u16, mut body: PacketSlice) -> Result<Frame, Malformed> {
    let (mut src, mut dst, mut vlan) = (None, None, 0);
    for _ in 0..MAX_TAGS {
        let size;
        (ethertype, size) = match ethertype {
            IPV4 | IPV6 => return Ok(Frame { src, dst, vlan, ethertype, body }),
            ETHERNET => {
                let header = body.first_bytes::<14>()?;
                (dst, src) = (header.first_chunk(), header[6..].first_chunk());
                (read_be16(header, MAC_PAIR_BYTES), 14)
            }
            // VLAN and its stacked forms.
            VLAN | 0x88a8 | 0x9100 | 0x9200 => {
                let tag = body.first_bytes::<4>()?;
                vlan = if vlan == 0 { read_be16(tag, 0) & 0x0fff } else { vlan };
                (read_be16(tag, 2), 4)
            }
            _ => match read_uncommon_tag(ethertype, body)? {
                Some(tag) => tag,
                None => return Ok(Frame { src, dst, vlan, ethertype, body }),
            },
        };
        body = body.skip(size)?;
    }
    Err(Malformed)
}

/// The protocol after the tag that starts `body`, and the tag's size. `None` if `ethertype` is not that of a tag.
fn read_uncommon_tag(ethertype: u16, body: PacketSlice) -> Result<Option<(u16, usize)>, Malformed> {
    let skip_to_ethertype = |offset| Ok((u16::from_be_bytes(*body.skip(offset)?.first_bytes()?), offset + 2));
    Ok(Some(match (ethertype, body.bytes) {
        // MPLS: the last label does not identify the payload protocol.
        (0x8847 | 0x8848, _) if body.first_bytes::<4>()?[2] & 1 == 0 => (ethertype, 4),
        (0x8847 | 0x8848, _) => (detect_ip_version(body.skip(4)?)?, 4),
        (PPPOE, _) => (convert_ppp_protocol(read_be16(body.first_bytes::<8>()?, 6)), 8),
        // SNAP.
        (1..=LLC, [0xaa, 0xaa, 3, 0, 0, 0 | 0xf8, ..]) => skip_to_ethertype(6)?,
        // Cisco's timestamp and TrustSec tags, the 802.1BR tag, Marvell's EDSA, and Realtek's long tag.
        (0x8988 | 0x8909 | 0x893f | 0xdada, _) | (0x8899, [0x04, ..]) => skip_to_ethertype(6)?,
        // Cisco's VN-Tag, and HSR.
        (0x8926 | 0x892f, _) => skip_to_ethertype(4)?,
        // Arista's timestamp, of 48 or 64 bits.
        (0xd28b, [0, 1, _, version, ..]) => skip_to_ethertype(if version >> 4 == 2 { 10 } else { 12 })?,
        // Cisco's FabricPath and provider backbone bridging carry a whole frame.
        (0x8903, _) => (ETHERNET, 2),
        (0x88e7, _) => (ETHERNET, 4),
        _ => return Ok(None),
    }))
}

pub fn detect_ip_version(body: PacketSlice) -> Result<u16, Malformed> {
    Ok(match body.first_bytes::<1>()?[0] >> 4 {
        4 => IPV4,
        6 => IPV6,
        _ => OTHER,
    })
}
