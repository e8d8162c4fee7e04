//! QUIC: the ClientHello in a client's Initial packets, whose keys follow from the connection id (RFC 9001, section 5).

use ring::{aead, hkdf};

use super::tls_handshake::{self, CLIENT_HELLO, ClientHello, HEADER_BYTES};
use super::{Analyzer, Chunk, Context, Probe, Progress, get_prefix};
use crate::facts::{Side, TlsFacts};
use crate::wire::{Cursor, read_be32};
use crate::{Flow, Service};

const MAX_DATAGRAMS: u8 = 8;
const MAX_HELLO_BYTES: usize = 4096;
const MAX_CRYPTO_FRAMES: usize = 64;
const SAMPLE_OFFSET: usize = 4;
const SAMPLE_BYTES: usize = 16;

/// The constants of one version.
struct Version {
    salt: &'static [u8; 20],
    label_prefix: &'static [u8],
    initial_type: u8,
}

impl Version {
    fn from_number(number: u32) -> Option<Self> {
        let (salt, label_prefix, initial_type): (_, &[u8], _) = match number {
            1 => (b"\x38\x76\x2c\xf7\xf5\x59\x34\xb3\x4d\x17\x9a\xe6\xa4\xc8\x0c\xad\xcc\xbb\x7f\x0a", b"quic ", 0),
            0x6b33_43cf => {
                (b"\x0d\xed\xe3\xde\xf7\x00\xa6\xdb\x81\x93\x81\xbe\x6e\x26\x9d\xcb\xf9\xbd\x2e\xd9", b"quicv2 ", 1)
            }
            _ => return None,
        };
        Some(Self { salt, label_prefix, initial_type })
    }
}

pub fn is_known_version(number: u32) -> bool {
    Version::from_number(number).is_some()
        || matches!(number, 0xff00_0000..=0xff00_0022 | 0xface_b000..=0xface_b0ff)
        || number >> 16 == 0x5130
}

#[derive(Default)]
pub struct QuicAnalyzer {
    facts: TlsFacts,
    /// The CRYPTO stream, with zeros where no frame has arrived. Clients send its frames in any order.
    crypto_stream: Vec<u8>,
    /// The start and end of each frame.
    frame_ranges: Vec<(u16, u16)>,
    datagram_count: u8,
}

impl Analyzer for QuicAnalyzer {
    fn probe(probe: &Probe) -> Option<Self> {
        (probe.service == Service::Quic).then(Self::default)
    }

    fn parse(&mut self, chunk: &Chunk, context: &mut Context) -> Progress {
        self.datagram_count += 1;
        let old_size = self.buffered_bytes();
        if chunk.sender == Side::Orig
            && let Some(frames) = decrypt_initial(chunk.bytes)
        {
            self.add_frames(Cursor(&frames));
            self.parse_hello();
        }
        let is_waiting = self.facts.fingerprint.is_empty() && self.datagram_count < MAX_DATAGRAMS;
        let has_space = context.tables.has_buffer_space;
        if is_waiting && has_space {
            context.tables.resize_buffers(old_size, self.buffered_bytes());
            return chunk.skip();
        }
        if is_waiting {
            context.tables.refused_buffer_count += 1;
        }
        context.tables.resize_buffers(old_size, 0);
        (self.crypto_stream, self.frame_ranges) = (Vec::new(), Vec::new());
        Progress::Done
    }

    fn export(&self, flow: &mut Flow) {
        if self.facts != TlsFacts::default() {
            flow.get_facts_mut().tls = Some(Box::new(self.facts.clone()));
        }
    }

    fn buffered_bytes(&self) -> usize {
        self.crypto_stream.len()
    }
}

impl QuicAnalyzer {
    /// Copies the CRYPTO frames of a packet into the stream.
    fn add_frames(&mut self, mut frames: Cursor) -> Option<()> {
        const PADDING: usize = 0;
        const PING: usize = 1;
        const CRYPTO: usize = 6;
        while self.frame_ranges.len() < MAX_CRYPTO_FRAMES {
            match frames.read_u8()? {
                PADDING | PING => {}
                CRYPTO => {
                    let (start, length) = (read_varint(&mut frames)?, read_varint(&mut frames)?);
                    let data = frames.take(length)?;
                    let end = start.checked_add(length).filter(|&end| end <= MAX_HELLO_BYTES)?;
                    self.crypto_stream.resize(end.max(self.crypto_stream.len()), 0);
                    self.crypto_stream[start..end].copy_from_slice(data);
                    self.frame_ranges.push((start as u16, end as u16));
                }
                _ => break,
            }
        }
        Some(())
    }

    fn parse_hello(&mut self) -> Option<()> {
        self.frame_ranges.sort_unstable();
        let extend =
            |covered: u16, &(start, end): &(u16, u16)| if start <= covered { covered.max(end) } else { covered };
        let message = &self.crypto_stream[..usize::from(self.frame_ranges.iter().fold(0, extend))];
        let length = tls_handshake::read_body_length(message).filter(|_| message[0] == CLIENT_HELLO)?;
        let body = get_prefix(&message[HEADER_BYTES..], length);
        ClientHello::parse(body)?.export((body.len() == length).then_some('q'), &mut self.facts);
        Some(())
    }
}

fn read_varint(cursor: &mut Cursor) -> Option<usize> {
    let first = cursor.read_u8()?;
    let rest = cursor.take((1 << (first >> 6)) - 1)?;
    rest.iter().try_fold(first & 0x3f, |value, &byte| Some(value.checked_mul(256)? | usize::from(byte)))
}

/// The frames of the first packet in `datagram`, if that is a client's Initial packet and was captured whole.
fn decrypt_initial(datagram: &[u8]) -> Option<Vec<u8>> {
    let mut rest = Cursor(datagram);
    let first_byte = rest.read_u8()? as u8;
    let version = Version::from_number(read_be32(rest.take(4)?, 0))?;
    if first_byte & 0x80 == 0 || first_byte >> 4 & 3 != version.initial_type {
        return None;
    }
    let (connection_id, _source_id) = (rest.read_u8_prefixed()?, rest.read_u8_prefixed()?);
    let token_length = read_varint(&mut rest)?;
    rest.take(token_length)?;
    let length = read_varint(&mut rest)?;
    let number_offset = datagram.len() - rest.0.len();
    let sample = rest.take(length)?.get(SAMPLE_OFFSET..SAMPLE_OFFSET + SAMPLE_BYTES)?;

    let initial_secret = hkdf::Salt::new(hkdf::HKDF_SHA256, version.salt).extract(connection_id);
    let secret = hkdf::Prk::new_less_safe(hkdf::HKDF_SHA256, &expand_label::<32>(&initial_secret, b"", b"client in")?);
    let mask_key = expand_label::<16>(&secret, version.label_prefix, b"hp")?;
    let mask = aead::quic::HeaderProtectionKey::new(&aead::quic::AES_128, &mask_key).ok()?.new_mask(sample).ok()?;

    let mut packet = datagram[..number_offset + length].to_vec();
    packet[0] ^= mask[0] & 0x0f;
    let number_length = usize::from(packet[0] & 3) + 1;
    let mut nonce = expand_label::<12>(&secret, version.label_prefix, b"iv")?;
    for index in 0..number_length {
        packet[number_offset + index] ^= mask[1 + index];
        nonce[12 - number_length + index] ^= packet[number_offset + index];
    }
    let key = expand_label::<16>(&secret, version.label_prefix, b"key")?;
    let key = aead::LessSafeKey::new(aead::UnboundKey::new(&aead::AES_128_GCM, &key).ok()?);
    let (header, payload) = packet.split_at_mut(number_offset + number_length);
    let frames = key.open_in_place(aead::Nonce::assume_unique_for_key(nonce), aead::Aad::from(header), payload).ok()?;
    Some(frames.to_vec())
}

/// HKDF-Expand-Label of TLS 1.3, with an empty context.
fn expand_label<const N: usize>(secret: &hkdf::Prk, prefix: &[u8], label: &[u8]) -> Option<[u8; N]> {
    struct OutputLength(usize);
    impl hkdf::KeyType for OutputLength {
        fn len(&self) -> usize {
            self.0
        }
    }
    let lengths = [0, N as u8, (b"tls13 ".len() + prefix.len() + label.len()) as u8];
    let mut output = [0; N];
    secret.expand(&[&lengths, b"tls13 ", prefix, label, &[0]], OutputLength(N)).ok()?.fill(&mut output).ok()?;
    Some(output)
}
