//! TCP, UDP and ICMP.

use super::ip::Datagram;
use super::{Malformed, PacketSlice, read_be16, read_be32};
use crate::Protocol;

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const PSH: u8 = 0x08;
pub const ACK: u8 = 0x10;
pub const URG: u8 = 0x20;
pub const ECE: u8 = 0x40;
pub const CWR: u8 = 0x80;

pub const UDP_HEADER_LENGTH: u32 = 8;

/// A transport header and its payload. Only TCP sets `flags`, `ack` and `window`.
#[derive(Clone, Copy)]
pub struct Segment<'a> {
    pub src_port: u16,
    pub dst_port: u16,
    /// An ICMP message that has no reply, so that the same message sent back is another flow.
    pub is_one_way: bool,
    pub flags: u8,
    /// For ICMP, the identifier and the sequence number.
    pub seq: u32,
    pub ack: u32,
    pub window: u16,
    pub payload: PacketSlice<'a>,
}

impl Segment<'_> {
    #[inline]
    pub fn has_flag(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

#[inline(always)]
pub fn decode<'a>(datagram: &Datagram<'a>) -> Result<Segment<'a>, Malformed> {
    let body = datagram.body;
    let plain = |src_port, dst_port, payload| Segment {
        src_port,
        dst_port,
        is_one_way: false,
        flags: 0,
        seq: 0,
        ack: 0,
        window: 0,
        payload,
    };
    match datagram.protocol {
        Protocol::TCP => {
            let header = body.first_bytes::<16>()?;
            let size = usize::from(header[12] >> 4) * 4;
            if size < 20 {
                return Err(Malformed);
            }
            let ports = plain(read_be16(header, 0), read_be16(header, 2), body.skip(size)?);
            Ok(Segment {
                flags: header[13],
                seq: read_be32(header, 4),
                ack: read_be32(header, 8),
                window: read_be16(header, 14),
                ..ports
            })
        }
        Protocol::UDP => {
            let header = body.first_bytes::<8>()?;
            let stated = u32::from(read_be16(header, 4));
            let length = if (8..body.length).contains(&stated) { stated } else { body.length };
            Ok(plain(read_be16(header, 0), read_be16(header, 2), body.with_length(length).skip(8)?))
        }
        Protocol::ICMP | Protocol::ICMP6 => {
            let &[icmp_type, code] = body.first_bytes()?;
            let (src_port, dst_port) = datagram.protocol.get_icmp_ports(icmp_type, code);
            let is_one_way = datagram.protocol.get_paired_icmp_type(icmp_type).is_none();
            let seq = body.first_bytes::<8>().map_or(0, |header| read_be32(header, 4));
            Ok(Segment { is_one_way, seq, ..plain(src_port, dst_port, body.skip(8)?) })
        }
        _ => Ok(plain(0, 0, body.with_length(0))),
    }
}
