//! Encapsulations: IP in IP, GRE with ERSPAN, VXLAN and Geneve.

use super::ip::Datagram;
use super::link::{self, ETHERNET, Frame, IPV4, IPV6};
use super::{Malformed, PacketSlice, read_be16, wifi};
use crate::Service;

/// The frame that an IP packet carries directly, if its protocol is a tunnel's.
#[inline]
pub fn decapsulate_ip<'a>(datagram: &Datagram<'a>) -> Option<Frame<'a>> {
    let frame = match datagram.protocol.0 {
        4 => link::strip_link_headers(IPV4, datagram.body),
        41 => link::strip_link_headers(IPV6, datagram.body),
        47 => decapsulate_gre(datagram.body),
        _ => return None,
    };
    frame.ok()
}

/// The frame that a UDP payload carries, if it goes to a tunnel's port and has that tunnel's header.
#[inline]
pub fn decapsulate_udp(port: u16, payload: PacketSlice) -> Option<(Service, Frame)> {
    let (service, frame) = match port {
        4789 => (Service::Vxlan, decapsulate_vxlan(payload)),
        6081 => (Service::Geneve, decapsulate_geneve(payload)),
        4754 => (Service::Gre, decapsulate_gre(payload)),
        _ => return None,
    };
    // Without this check, a flood of arbitrary bytes could be classified as a tunnel.
    frame.ok().filter(Frame::is_ip_or_arp).map(|frame| (service, frame))
}

fn decapsulate_gre(body: PacketSlice) -> Result<Frame, Malformed> {
    let header = body.first_bytes::<4>()?;
    let [checksum, routing, key, sequence] = [0x80, 0x40, 0x20, 0x10].map(|bit| header[0] & bit != 0);
    if routing || header[1] & 7 != 0 {
        return Err(Malformed);
    }
    let body = body.skip(4 * (1 + usize::from(checksum) + usize::from(key) + usize::from(sequence)))?;
    match read_be16(header, 2) {
        // ERSPAN type I has no header; type II has a sequence number and one.
        0x88be => link::strip_link_headers(ETHERNET, body.skip(if sequence { 8 } else { 0 })?),
        0x22eb => {
            link::strip_link_headers(ETHERNET, body.skip(if body.first_bytes::<12>()?[11] & 1 == 1 { 20 } else { 12 })?)
        }
        ethertype @ (IPV4 | IPV6 | ETHERNET | 0x8847) => link::strip_link_headers(ethertype, body),
        // Aruba's access points and controllers send 802.11 under one of these types.
        ethertype @ 0x8200..=0x8370 if ethertype % 16 == 0 => wifi::decode(body, false),
        _ => Err(Malformed),
    }
}

fn decapsulate_vxlan(body: PacketSlice) -> Result<Frame, Malformed> {
    const HAS_NETWORK_ID: u8 = 0x08;
    if body.first_bytes::<8>()?[0] & HAS_NETWORK_ID == 0 {
        return Err(Malformed);
    }
    link::strip_link_headers(ETHERNET, body.skip(8)?)
}

fn decapsulate_geneve(body: PacketSlice) -> Result<Frame, Malformed> {
    let header = body.first_bytes::<8>()?;
    if header[0] >> 6 != 0 {
        return Err(Malformed);
    }
    link::strip_link_headers(read_be16(header, 2), body.skip(8 + usize::from(header[0] & 63) * 4)?)
}
