//! The DNS message format, which DNS, mDNS, LLMNR and NetBIOS names share.
//!
//! Message libraries parse all of a message or nothing. This parser reads as far as the packet was captured, and does
//! not allocate.

use smallvec::SmallVec;

use crate::Addr;
use crate::wire::{Cursor, read_be16, read_be32};

const HEADER_BYTES: usize = 12;
pub const MAX_NAME_BYTES: usize = 255;
const MAX_POINTERS: usize = 16;
pub const NXDOMAIN: u8 = 3;

pub const TYPE_A: u16 = 1;
pub const TYPE_AAAA: u16 = 28;

/// A name with dots between its labels, in lower case.
pub type Name = SmallVec<[u8; 256]>;

/// A message whose header and first name are well formed, as far as they were captured.
pub struct Message<'a>(&'a [u8]);

/// A record of the answer section.
pub struct Record<'a> {
    /// The offset of its name in the message.
    pub name_offset: usize,
    pub record_type: u16,
    pub ttl: u32,
    pub data: &'a [u8],
}

impl<'a> Message<'a> {
    pub fn parse(payload: &'a [u8], on_dns_port: bool) -> Option<Self> {
        let header = payload.first_chunk::<HEADER_BYTES>()?;
        let (opcode, questions, answers) = (header[2] >> 3 & 15, read_be16(header, 4), read_be16(header, 6));
        let plausible = if on_dns_port {
            opcode <= 9 && questions <= 64 && answers <= 255
        } else {
            let mut rest = Cursor(&payload[HEADER_BYTES..]);
            let internet_class =
                skip_name(&mut rest).and_then(|()| rest.take(4)).is_some_and(|tail| read_be16(tail, 2) == 1);
            opcode == 0 && questions == 1 && answers <= 64 && internet_class
        };
        plausible.then_some(Self(payload))
    }

    pub fn id(&self) -> u16 {
        read_be16(self.0, 0)
    }

    pub fn is_response(&self) -> bool {
        self.0[2] & 0x80 != 0
    }

    pub fn response_code(&self) -> u8 {
        self.0[3] & 15
    }

    pub fn question_count(&self) -> u16 {
        read_be16(self.0, 4)
    }

    /// The name of the first question, and its type if that was captured.
    pub fn read_first_question(&self) -> Option<(Name, Option<u16>)> {
        let name = self.read_name(HEADER_BYTES).filter(|_| self.question_count() > 0)?;
        Some((name, self.read_first_question_type()))
    }

    pub fn read_first_question_type(&self) -> Option<u16> {
        let mut rest = Cursor(&self.0[HEADER_BYTES..]);
        skip_name(&mut rest).filter(|()| self.question_count() > 0)?;
        rest.read_u16().map(|query_type| query_type as u16)
    }

    /// The name at `offset`; `None` for the root, or if it is cut off or invalid.
    pub fn read_name(&self, offset: usize) -> Option<Name> {
        let (mut name, mut rest, mut pointer_count) = (Name::new(), Cursor(self.0.get(offset..)?), 0);
        loop {
            match rest.read_u8()? {
                0 => break,
                length @ ..64 if name.len() + length < MAX_NAME_BYTES => {
                    name.extend_from_slice(rest.take(length)?);
                    name.push(b'.');
                }
                // The first name has no earlier one to point to.
                high @ 0xc0.. if offset > HEADER_BYTES && pointer_count < MAX_POINTERS => {
                    rest = Cursor(self.0.get((high & 0x3f) << 8 | rest.read_u8()?..)?);
                    pointer_count += 1;
                }
                _ => return None,
            }
        }
        name.pop()?;
        name.make_ascii_lowercase();
        Some(name)
    }

    /// The records of the answer section.
    pub fn answers(&self) -> impl Iterator<Item = Record<'a>> {
        let (message, mut rest) = (self.0, Cursor(&self.0[HEADER_BYTES..]));
        let has_answers =
            (0..self.question_count()).all(|_| skip_name(&mut rest).and_then(|()| rest.take(4)).is_some());
        let read_record = move |_| {
            let name_offset = message.len() - rest.0.len();
            skip_name(&mut rest)?;
            let (header, data) = (rest.take(8)?, rest.read_u16_prefixed()?);
            Some(Record { name_offset, record_type: read_be16(header, 0), ttl: read_be32(header, 4), data })
        };
        (0..if has_answers { read_be16(message, 6) } else { 0 }).map_while(read_record)
    }

    /// The A and AAAA records of the answer section. CNAME records are skipped.
    pub fn answer_addresses(&self) -> impl Iterator<Item = Addr> {
        self.answers().filter_map(|record| match record.record_type {
            TYPE_A => record.data.try_into().ok().map(Addr::v4),
            TYPE_AAAA => record.data.try_into().ok().map(Addr::v6),
            _ => None,
        })
    }
}

fn skip_name(rest: &mut Cursor) -> Option<()> {
    loop {
        match rest.read_u8()? {
            0 => return Some(()),
            0xc0.. => return rest.read_u8().map(drop),
            length @ ..64 => rest.take(length)?,
            _ => return None,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_after_a_cname_are_returned() {
        let mut bytes = vec![0, 1, 0x81, 0x80, 0, 1, 0, 2, 0, 0, 0, 0];
        bytes.extend(b"\x03Cam\x07example\x00\x00\x01\x00\x01");
        bytes.extend(b"\xc0\x0c\x00\x05\x00\x01\x00\x00\x00\x3c\x00\x04\x01x\xc0\x10");
        bytes.extend(b"\xc0\x29\x00\x01\x00\x01\x00\x00\x00\x3c\x00\x04\xcb\x00\x71\x07");
        let message = Message::parse(&bytes, false).unwrap();
        assert_eq!(message.read_first_question(), Some((b"cam.example"[..].into(), Some(TYPE_A))));
        assert_eq!(message.answer_addresses().collect::<Vec<_>>(), [Addr::v4([203, 0, 113, 7])]);
        let last_name = message.read_name(message.answers().last().unwrap().name_offset).unwrap();
        assert_eq!(&last_name[..], b"x.example");
    }
}
