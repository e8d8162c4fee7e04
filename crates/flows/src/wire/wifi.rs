//! 802.11 frames, and the radio headers before them.

use super::link::{self, AGGREGATE, CONTROL, ENCRYPTED_WIFI, Frame, LLC};
use super::{Malformed, PacketSlice, read_be16, read_be32};

mod field {
    pub const ADDRESS_1: usize = 4;
    pub const ADDRESS_2: usize = 10;
    pub const ADDRESS_3: usize = 16;
    pub const ADDRESS_4: usize = 24;
}

const BASE_HEADER_BYTES: usize = 24;
const SNAP_PREFIX: [u8; 5] = [0xaa, 0xaa, 3, 0, 0];
const SUBFRAME_HEADER_BYTES: usize = 14;

// The first byte of the frame control field.
const VERSION_AND_TYPE: u8 = 0x0f;
const DATA_TYPE: u8 = 0x08;
const HAS_NO_BODY: u8 = 0x40;
const HAS_QOS: u8 = 0x80;
// Its second byte.
const TO_NETWORK: u8 = 0x01;
const FROM_NETWORK: u8 = 0x02;
const PROTECTED: u8 = 0x40;
const HAS_HT_CONTROL: u8 = 0x80;
// The first byte of the QoS control field.
const IS_AGGREGATE: u8 = 0x80;

/// `is_padded` says whether the header is padded to a multiple of four bytes.
pub fn decode(frame: PacketSlice, is_padded: bool) -> Result<Frame, Malformed> {
    let &[frame_type, flags] = frame.first_bytes()?;
    if frame_type & (VERSION_AND_TYPE | HAS_NO_BODY) != DATA_TYPE {
        return Ok(Frame::without_addresses(CONTROL, frame));
    }
    let (dst_offset, src_offset, mut size) = match (flags & TO_NETWORK != 0, flags & FROM_NETWORK != 0) {
        (false, false) => (field::ADDRESS_1, field::ADDRESS_2, BASE_HEADER_BYTES),
        (true, false) => (field::ADDRESS_3, field::ADDRESS_2, BASE_HEADER_BYTES),
        (false, true) => (field::ADDRESS_1, field::ADDRESS_3, BASE_HEADER_BYTES),
        (true, true) => (field::ADDRESS_3, field::ADDRESS_4, BASE_HEADER_BYTES + 6),
    };
    let mut is_aggregate = false;
    if frame_type & HAS_QOS != 0 {
        is_aggregate = frame.skip(size)?.first_bytes::<1>()?[0] & IS_AGGREGATE != 0;
        size += if flags & HAS_HT_CONTROL != 0 { 6 } else { 2 };
    }
    let body = frame.skip(if is_padded { size.next_multiple_of(4) } else { size })?;
    // A driver that has decrypted a frame may leave its flag set, and its 4 or 8 bytes of initialization vector.
    let snap_offset = if is_aggregate { SUBFRAME_HEADER_BYTES } else { 0 };
    let is_plain_at =
        |offset: &usize| body.bytes.get(offset + snap_offset..).is_some_and(|rest| rest.starts_with(&SNAP_PREFIX));
    let body = match [0, 4, 8].into_iter().find(is_plain_at) {
        _ if flags & PROTECTED == 0 => body,
        Some(offset) => body.skip(offset)?,
        None => return Ok(Frame::without_addresses(ENCRYPTED_WIFI, body)),
    };
    if is_aggregate {
        return Ok(Frame::without_addresses(AGGREGATE, body));
    }
    let read_mac = |offset| frame.skip(offset)?.first_bytes().map(Some);
    Ok(Frame { src: read_mac(src_offset)?, dst: read_mac(dst_offset)?, ..link::strip_inner_headers(LLC, body)? })
}

/// The first subframe of an A-MSDU, and the others if there are any.
pub fn split_subframe(subframes: PacketSlice) -> Result<(Frame, Option<PacketSlice>), Malformed> {
    let header = subframes.first_bytes::<SUBFRAME_HEADER_BYTES>()?;
    let (length, rest) = (read_be16(header, 12), subframes.skip(SUBFRAME_HEADER_BYTES)?);
    let frame = link::strip_inner_headers(LLC, rest.with_length(length.into()))?;
    let next = subframes.skip((SUBFRAME_HEADER_BYTES + usize::from(length)).next_multiple_of(4)).ok();
    let frame = Frame { dst: header.first_chunk(), src: header[6..].first_chunk(), ..frame };
    Ok((frame, next.filter(|next| next.bytes.len() > SUBFRAME_HEADER_BYTES)))
}

pub fn decode_radiotap(body: PacketSlice) -> Result<Frame, Malformed> {
    const HAS_TIMER: u8 = 0x01;
    const HAS_FLAGS: u8 = 0x02;
    const HAS_MORE_WORDS: u8 = 0x80;
    const IS_PADDED: u8 = 0x20;
    const HAS_BAD_CHECKSUM: u8 = 0x40;
    let &[0, _, low, high, present, ..] = body.first_bytes::<8>()? else { return Err(Malformed) };
    // The flags follow the words that list the fields, and an aligned 64-bit timer if that is present.
    let mut offset = 8;
    while body.bytes.get(offset - 1).is_some_and(|byte| byte & HAS_MORE_WORDS != 0) {
        offset += 4;
    }
    if present & HAS_TIMER != 0 {
        offset = offset.next_multiple_of(8) + 8;
    }
    let flags = if present & HAS_FLAGS != 0 { body.skip(offset)?.first_bytes::<1>()?[0] } else { 0 };
    let frame = body.skip(u16::from_le_bytes([low, high]).into())?;
    // The receiver discards a frame that was damaged in the air, and the sender repeats it.
    if flags & HAS_BAD_CHECKSUM != 0 {
        return Ok(Frame::without_addresses(CONTROL, frame));
    }
    decode(frame, flags & IS_PADDED != 0)
}

/// An AVS header states its length. A Prism header has a fixed one.
pub fn decode_prism(body: PacketSlice) -> Result<Frame, Malformed> {
    const PRISM_HEADER_BYTES: usize = 144;
    let header = body.first_bytes::<8>()?;
    let is_avs = header.starts_with(&[0x80, 0x21, 0x10]);
    decode(body.skip(if is_avs { read_be32(header, 4) as usize } else { PRISM_HEADER_BYTES })?, false)
}
