//! The headers that firewalls and operating systems put before the packets that they log.

use super::link::{self, Frame, LinkType, OTHER};
use super::{Malformed, PacketSlice, read_array};

mod nflog {
    pub const HEADER_BYTES: usize = 4;
    pub const ATTRIBUTE_HEADER_BYTES: usize = 4;
    pub const PACKET_HEADER: u16 = 1;
    pub const SOURCE_MAC: u16 = 8;
    pub const PAYLOAD: u16 = 9;
}

/// A list of attributes in the byte order of the host that logged them, of which one is the packet.
pub fn decode_nflog(body: PacketSlice) -> Result<Frame, Malformed> {
    let mut rest = body.skip(nflog::HEADER_BYTES)?;
    // The first attribute has a small type number, so its zero byte shows the byte order.
    let is_big_endian = rest.first_bytes::<4>()?[2] == 0;
    let read_u16 = |bytes| if is_big_endian { u16::from_be_bytes(bytes) } else { u16::from_le_bytes(bytes) };
    let (mut src, mut ethertype) = (None, OTHER);
    loop {
        let header = rest.first_bytes::<{ nflog::ATTRIBUTE_HEADER_BYTES }>()?;
        let (length, value) = (usize::from(read_u16(read_array(header, 0))), rest.skip(header.len())?);
        match (read_u16(read_array(header, 2)), value.bytes) {
            _ if length < header.len() => return Err(Malformed),
            (nflog::PACKET_HEADER, [high, low, ..]) => ethertype = u16::from_be_bytes([*high, *low]),
            (nflog::SOURCE_MAC, [0, 6, _, _, mac @ ..]) => src = mac.first_chunk(),
            (nflog::PAYLOAD, _) => {
                // Packets that the host itself sends have no EtherType yet.
                let ethertype = if ethertype == link::ARP { ethertype } else { link::detect_ip_version(value)? };
                return Ok(Frame { src, ..Frame::without_addresses(ethertype, value) });
            }
            _ => {}
        }
        rest = rest.skip(length.next_multiple_of(4))?;
    }
}

/// The first byte is the header's length, without the padding to four bytes, or to eight on FreeBSD.
pub fn decode_pflog(body: PacketSlice) -> Result<Frame, Malformed> {
    let length = usize::from(body.first_bytes::<1>()?[0]);
    let mut packet = body.skip(length.next_multiple_of(4))?;
    if link::detect_ip_version(packet)? == OTHER {
        packet = body.skip(length.next_multiple_of(8))?;
    }
    Ok(Frame::without_addresses(link::detect_ip_version(packet)?, packet))
}

/// The header's length, the record type and the packet's link type, each in four bytes.
pub fn decode_pktap(body: PacketSlice) -> Result<Frame, Malformed> {
    let header = body.first_bytes::<12>()?;
    let [length, link_number] = [0, 8].map(|offset| u32::from_le_bytes(read_array(header, offset)));
    decode_wrapped(link_number, body.skip(length as usize)?)
}

/// A version, flags, the header's length in two bytes, and the packet's link type in four.
pub fn decode_ppi(body: PacketSlice) -> Result<Frame, Malformed> {
    let header = body.first_bytes::<8>()?;
    let length = u16::from_le_bytes(read_array(header, 2));
    decode_wrapped(u32::from_le_bytes(read_array(header, 4)), body.skip(length.into())?)
}

fn decode_wrapped(link_number: u32, packet: PacketSlice) -> Result<Frame, Malformed> {
    match LinkType::from_number(link_number) {
        // These could nest without bound.
        Some(LinkType::Pktap | LinkType::Ppi) => Err(Malformed),
        Some(link) => link::decode_inner(link, packet),
        None => Ok(Frame::without_addresses(OTHER, packet)),
    }
}
