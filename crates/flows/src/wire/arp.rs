//! ARP for IPv4 over Ethernet.

use super::{Malformed, PacketSlice, read_array, read_be16};
use crate::{Addr, Mac};

const REPLY: u16 = 2;

/// A request or a reply. Either asserts that `addr` is at `mac`.
pub struct Claim {
    pub addr: Addr,
    pub mac: Mac,
    /// The target protocol address.
    pub target: Addr,
    pub is_reply: bool,
}

/// Returns `None` for other hardware or protocol types.
pub fn decode(body: PacketSlice) -> Result<Option<Claim>, Malformed> {
    if !matches!(body.first_bytes::<6>()?, [0, 1 | 6, 8, 0, 6, 4]) {
        return Ok(None);
    }
    let header = body.first_bytes::<28>()?;
    Ok(Some(Claim {
        is_reply: read_be16(header, 6) == REPLY,
        mac: Mac(read_array(header, 8)),
        addr: Addr::v4(read_array(header, 14)),
        target: Addr::v4(read_array(header, 24)),
    }))
}
