//! The handshake messages that TLS and QUIC share: the hellos and the server's certificate.

use std::fmt::Write;

use compact_str::CompactString;
use ring::digest;
use tls_parser::{TlsClientHelloContents, TlsExtension};
use x509_parser::certificate::X509CertificateParser;
use x509_parser::nom::Parser;
use x509_parser::x509::X509Name;

use crate::facts::{CertificateIssuer, MAX_FACT_TEXT_BYTES, TlsFacts, add_to_list, to_fact_text};
use crate::wire::{Cursor, read_be16};

pub const HEADER_BYTES: usize = 4;
pub const CLIENT_HELLO: u8 = 1;
pub const SERVER_HELLO: u8 = 2;
pub const CERTIFICATE: u8 = 11;

const SERVER_NAME: u16 = 0;
const SIGNATURE_ALGORITHMS: u16 = 13;
const ALPN: u16 = 16;
const SUPPORTED_VERSIONS: u16 = 43;

const MAX_ALPN_BYTES: usize = 64;
const MAX_COMMON_NAME_BYTES: usize = 64;
const SECONDS_PER_DAY: i64 = 86_400;

/// A ClientHello, which may be cut off among its extensions.
pub struct ClientHello<'a> {
    contents: TlsClientHelloContents<'a>,
    extensions: &'a [u8],
}

/// The length of a handshake message's body, from its header.
pub fn read_body_length(message: &[u8]) -> Option<usize> {
    let &[_, high, middle, low] = message.first_chunk()?;
    Some(u32::from_be_bytes([0, high, middle, low]) as usize)
}

impl<'a> ClientHello<'a> {
    pub fn parse(body: &'a [u8]) -> Option<Self> {
        let (rest, contents) = tls_parser::parse_tls_handshake_client_hello(body).ok()?;
        // Extensions that are cut off remain after their length field.
        let extensions = contents.ext.or_else(|| rest.get(2..)).unwrap_or_default();
        Some(Self { contents, extensions })
    }

    /// The server name, in lower case.
    pub fn read_server_name(&self) -> Option<Vec<u8>> {
        let name = Cursor(find_extension(self.extensions, SERVER_NAME)?.get(3..)?).read_u16_prefixed()?;
        (1..=255).contains(&name.len()).then(|| name.to_ascii_lowercase())
    }

    /// Writes its facts. `transport` is JA4's letter for TCP or QUIC, or `None` if the hello is cut off.
    pub fn export(&self, transport: Option<char>, facts: &mut TlsFacts) {
        facts.server_name = to_fact_text(&self.read_server_name().unwrap_or_default(), MAX_FACT_TEXT_BYTES);
        facts.alpn.clear();
        for protocol in self.iter_protocols() {
            add_to_list(&mut facts.alpn, to_fact_text(protocol, MAX_ALPN_BYTES), MAX_ALPN_BYTES);
        }
        if let Some(transport) = transport {
            facts.fingerprint = self.compute_ja4(transport);
        }
    }

    fn iter_protocols(&self) -> impl Iterator<Item = &'a [u8]> {
        let mut list = Cursor(find_extension(self.extensions, ALPN).and_then(|data| data.get(2..)).unwrap_or_default());
        std::iter::from_fn(move || list.read_u8_prefixed())
    }

    /// The JA4 fingerprint, which sorts the ciphers and extensions because clients shuffle them.
    fn compute_ja4(&self, transport: char) -> CompactString {
        let read_list = |extension_type, offset: usize| {
            let data = find_extension(self.extensions, extension_type).and_then(|data| data.get(offset..));
            data.unwrap_or_default().chunks_exact(2).map(|code| read_be16(code, 0)).filter(is_not_grease)
        };
        let mut ciphers: Vec<_> = self.contents.ciphers.iter().map(|cipher| cipher.0).filter(is_not_grease).collect();
        let mut extensions: Vec<_> =
            iter_extensions(self.extensions).map(|(code, _)| code).filter(is_not_grease).collect();
        let version = match read_list(SUPPORTED_VERSIONS, 1).max().unwrap_or(self.contents.version.0) {
            0x0304 => "13",
            0x0303 => "12",
            0x0302 => "11",
            0x0301 => "10",
            0x0300 => "s3",
            _ => "00",
        };
        let destination = if extensions.contains(&SERVER_NAME) { 'd' } else { 'i' };
        let mut text = CompactString::with_capacity(36);
        _ = write!(
            text,
            "{transport}{version}{destination}{:02}{:02}",
            ciphers.len().min(99),
            extensions.len().min(99)
        );
        _ = match self.iter_protocols().next().and_then(|protocol| protocol.first().zip(protocol.last())) {
            Some((&first, &last)) if first.is_ascii_alphanumeric() && last.is_ascii_alphanumeric() => {
                write!(text, "{}{}", char::from(first), char::from(last))
            }
            Some((first, last)) => write!(text, "{:x}{:x}", first >> 4, last & 15),
            None => write!(text, "00"),
        };

        ciphers.sort_unstable();
        append_hash(&mut text, &join_codes(ciphers));
        extensions.retain(|code| !matches!(*code, SERVER_NAME | ALPN));
        extensions.sort_unstable();
        let (mut codes, algorithms) = (join_codes(extensions), join_codes(read_list(SIGNATURE_ALGORITHMS, 2)));
        if !algorithms.is_empty() {
            codes.push(b'_');
            codes.extend(algorithms);
        }
        append_hash(&mut text, &codes);
        text
    }
}

/// Clients add random reserved codes (RFC 8701), which are no part of a fingerprint.
fn is_not_grease(code: &u16) -> bool {
    code & 0x0f0f != 0x0a0a || code >> 8 != code & 0xff
}

const HEX_DIGITS: &[u8; 16] = b"0123456789abcdef";

fn join_codes(codes: impl IntoIterator<Item = u16>) -> Vec<u8> {
    let mut text = Vec::with_capacity(256);
    for code in codes {
        text.extend([12, 8, 4, 0].map(|shift| HEX_DIGITS[usize::from(code >> shift & 15)]));
        text.push(b',');
    }
    text.pop();
    text
}

/// Appends an underscore and the first twelve digits of the SHA-256 of `list`, or zeros for an empty list.
fn append_hash(text: &mut CompactString, list: &[u8]) {
    let hash = digest::digest(&digest::SHA256, list);
    text.push('_');
    for byte in if list.is_empty() { &[0; 6] } else { &hash.as_ref()[..6] } {
        text.extend([byte >> 4, byte & 15].map(|digit| char::from(HEX_DIGITS[usize::from(digit)])));
    }
}

/// The type and data of each extension that is complete.
fn iter_extensions(mut extensions: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || match tls_parser::parse_tls_extension_unknown(extensions) {
        Ok((rest, TlsExtension::Unknown(extension_type, data))) => {
            extensions = rest;
            Some((extension_type.0, data))
        }
        _ => None,
    })
}

fn find_extension(extensions: &[u8], expected_type: u16) -> Option<&[u8]> {
    iter_extensions(extensions).find(|(extension_type, _)| *extension_type == expected_type).map(|(_, data)| data)
}

/// The version that a complete ServerHello selects.
pub fn parse_server_version(body: &[u8]) -> Option<u16> {
    let (_, hello) = tls_parser::parse_tls_handshake_server_hello(body).ok()?;
    match find_extension(hello.ext.unwrap_or_default(), SUPPORTED_VERSIONS) {
        Some(&[high, low]) => Some(u16::from_be_bytes([high, low])),
        _ => Some(hello.version.0),
    }
}

/// The first certificate of a Certificate message, once all of it is in `body`.
pub fn find_leaf_certificate(body: &[u8]) -> Option<&[u8]> {
    // The length of the list and that of its first entry have three bytes each.
    body.get(6..6 + read_body_length(body.get(2..)?)?)
}

/// Writes the facts of a DER certificate, if it is valid.
pub fn export_certificate(der: &[u8], facts: &mut TlsFacts) {
    let Ok((_, certificate)) = X509CertificateParser::new().with_deep_parse_extensions(false).parse(der) else {
        return;
    };
    let read_common_name = |name: &X509Name| {
        let common_name = name.iter_common_name().next();
        to_fact_text(common_name.map_or(&[], |attribute| attribute.as_slice()), MAX_COMMON_NAME_BYTES)
    };
    let (subject, issuer, validity) = (certificate.subject(), certificate.issuer(), certificate.validity());
    let is_self_signed = subject.as_raw() == issuer.as_raw();
    facts.certificate = Some(if is_self_signed { CertificateIssuer::SelfSigned } else { CertificateIssuer::Authority });
    (facts.subject, facts.issuer) = (read_common_name(subject), read_common_name(issuer));
    let validity_seconds = validity.not_after.timestamp() - validity.not_before.timestamp();
    facts.validity_days = (validity_seconds / SECONDS_PER_DAY).try_into().ok();
}
