//! Packet header decoders, one file for each protocol. Captures often truncate packets, so every layer takes its
//! lengths from headers and reads only the bytes that it needs.

pub mod arp;
pub mod ip;
pub mod link;
pub mod mirror;
mod pseudo_header;
pub mod transport;
pub mod tunnel;
pub mod wifi;

pub use link::LinkType;

/// A header is truncated or inconsistent.
#[derive(Debug, PartialEq)]
pub struct Malformed;

/// Part of a packet: the captured bytes, and the length on the wire.
#[derive(Clone, Copy, Debug)]
pub struct PacketSlice<'a> {
    pub bytes: &'a [u8],
    pub length: u32,
}

impl<'a> PacketSlice<'a> {
    /// The first `N` bytes.
    #[inline]
    pub fn first_bytes<const N: usize>(self) -> Result<&'a [u8; N], Malformed> {
        self.bytes.first_chunk().ok_or(Malformed)
    }

    /// The data after a header of `size` bytes, whose end need not have been captured.
    #[inline]
    pub fn skip(self, size: usize) -> Result<Self, Malformed> {
        let length = self.length.checked_sub(size as u32).ok_or(Malformed)?;
        Ok(Self { bytes: self.bytes.get(size..).unwrap_or_default(), length })
    }

    /// Truncates to the `length` that a header states, which drops frame padding.
    #[inline]
    pub fn with_length(self, length: u32) -> Self {
        Self { bytes: &self.bytes[..self.bytes.len().min(length as usize)], length }
    }
}

/// The `N` bytes at `offset` of a header whose size has been checked.
#[inline(always)]
pub fn read_array<const N: usize>(header: &[u8], offset: usize) -> [u8; N] {
    *header[offset..].first_chunk().expect("the header's size has been checked")
}

#[inline]
pub fn read_be16(header: &[u8], offset: usize) -> u16 {
    u16::from_be_bytes(read_array(header, offset))
}

#[inline]
pub fn read_be32(header: &[u8], offset: usize) -> u32 {
    u32::from_be_bytes(read_array(header, offset))
}

/// Reads variable-length fields from the front of a payload.
#[derive(Clone)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    pub fn read_u8(&mut self) -> Option<usize> {
        self.0.split_off_first().map(|&byte| byte.into())
    }

    pub fn read_u16(&mut self) -> Option<usize> {
        self.take(2).map(|bytes| read_be16(bytes, 0).into())
    }

    /// Reads a field with a one-byte length prefix.
    pub fn read_u8_prefixed(&mut self) -> Option<&'a [u8]> {
        self.read_u8().and_then(|length| self.take(length))
    }

    /// Reads a field with a two-byte length prefix.
    pub fn read_u16_prefixed(&mut self) -> Option<&'a [u8]> {
        self.read_u16().and_then(|length| self.take(length))
    }
}
