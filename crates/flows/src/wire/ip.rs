//! IPv4, and IPv6 with its extension headers.

use super::{Malformed, PacketSlice, read_array, read_be16, read_be32};
use crate::{Addr, Protocol};

const MAX_EXTENSIONS: usize = 16;

#[derive(Clone, Copy)]
pub struct Datagram<'a> {
    pub src: Addr,
    pub dst: Addr,
    pub protocol: Protocol,
    pub hop_limit: u8,
    /// The whole packet's length, headers included.
    pub length: u32,
    pub fragment: Option<Fragment>,
    pub body: PacketSlice<'a>,
}

#[derive(Clone, Copy)]
pub struct Fragment {
    pub id: u32,
    pub offset: u32,
    pub has_more: bool,
}

#[inline(always)]
pub fn decode_v4(body: PacketSlice) -> Result<Datagram, Malformed> {
    let header = body.first_bytes::<20>()?;
    let size = usize::from(header[0] & 15) * 4;
    // With segmentation offload the length is zero, and the network card fills it in.
    let length = match read_be16(header, 2) {
        0 => body.length,
        stated => stated.into(),
    };
    if header[0] >> 4 != 4 || size < 20 {
        return Err(Malformed);
    }
    let flags = read_be16(header, 6);
    let fragment = (flags & 0x3fff != 0).then(|| Fragment {
        id: read_be16(header, 4).into(),
        offset: u32::from(flags & 0x1fff) * 8,
        has_more: flags & 0x2000 != 0,
    });
    let (src, dst) = (Addr::v4(read_array(header, 12)), Addr::v4(read_array(header, 16)));
    Ok(Datagram {
        src,
        dst,
        protocol: Protocol(header[9]),
        hop_limit: header[8],
        length,
        fragment,
        body: body.with_length(length).skip(size)?,
    })
}

pub fn decode_v6(body: PacketSlice) -> Result<Datagram, Malformed> {
    let header = body.first_bytes::<40>()?;
    if header[0] >> 4 != 6 {
        return Err(Malformed);
    }
    const NO_NEXT_HEADER: u8 = 59;
    let length = match read_be16(header, 4) {
        0 if header[6] != NO_NEXT_HEADER => body.length,
        stated => u32::from(stated) + 40,
    };
    let (src, dst) = (Addr::v6(read_array(header, 8)), Addr::v6(read_array(header, 24)));
    let body = body.with_length(length).skip(40)?;
    skip_extensions(Datagram {
        src,
        dst,
        protocol: Protocol(header[6]),
        hop_limit: header[7],
        length,
        fragment: None,
        body,
    })
}

/// Skips IPv6 extension headers, up to the transport header or the data of a fragment.
pub fn skip_extensions(mut datagram: Datagram) -> Result<Datagram, Malformed> {
    const ROUTING: u8 = 43;
    const FRAGMENT: u8 = 44;
    const AUTHENTICATION: u8 = 51;
    for _ in 0..MAX_EXTENSIONS {
        let header_type = datagram.protocol.0;
        if !matches!(header_type, 0 | 60 | ROUTING | FRAGMENT | AUTHENTICATION) || datagram.fragment.is_some() {
            return Ok(datagram);
        }
        let header = datagram.body.first_bytes::<8>()?;
        let size = match header_type {
            FRAGMENT => 8,
            AUTHENTICATION => (usize::from(header[1]) + 2) * 4,
            _ => (usize::from(header[1]) + 1) * 8,
        };
        if header_type == FRAGMENT {
            let (offset, more) = (u32::from(read_be16(header, 2) & !7), header[3] & 1 == 1);
            datagram.fragment =
                (offset > 0 || more).then(|| Fragment { id: read_be32(header, 4), offset, has_more: more });
            datagram.length -= 8;
        }
        // While a source route has hops left, its last address is the real destination.
        if header_type == ROUTING && matches!(header[2], 0 | 2) && header[3] > 0 && size >= 24 {
            datagram.dst = Addr::v6(*datagram.body.skip(size - 16)?.first_bytes()?);
        }
        datagram.protocol = Protocol(header[0]);
        datagram.body = datagram.body.skip(size)?;
    }
    Err(Malformed)
}
