//! The start line and headers of a message in HTTP's syntax, which RTSP and SSDP share.

use httparse::{Header, Status};

use super::login::{Credentials, LoginTracker};
use super::{Chunk, Context, contains, starts_with_ignoring_case};

const MAX_HEADERS: usize = 48;
const UNAUTHORIZED: u16 = 401;

/// The storage for [`Head::parse`].
pub const EMPTY_HEADERS: [Header<'static>; MAX_HEADERS] = [httparse::EMPTY_HEADER; MAX_HEADERS];

/// The head of a message, as far as it was captured and is well formed.
pub struct Head<'a> {
    /// It is split here and not by `httparse`, which rejects RTSP and the unescaped targets of attack tools.
    pub start_line: &'a [u8],
    pub headers: &'a [Header<'a>],
    /// The length with the empty line; `None` if the end was not reached.
    pub length: Option<usize>,
}

impl<'a> Head<'a> {
    /// Parses the start of `chunk`. Returns `None` if the head is incomplete and more of it can arrive.
    pub fn parse<'b: 'a>(chunk: &Chunk<'b>, storage: &'a mut [Header<'b>; MAX_HEADERS]) -> Option<Self> {
        let Some((start_line, line_length)) = chunk.split_line() else {
            return (!chunk.can_grow).then_some(Self { start_line: chunk.bytes, headers: &[], length: None });
        };
        let length = match httparse::parse_headers(&chunk.bytes[line_length..], storage) {
            Ok(Status::Complete((length, _))) => Some(line_length + length),
            Ok(Status::Partial) if chunk.can_grow => return None,
            _ => None,
        };
        let header_count = storage.iter().take_while(|header| !header.name.is_empty()).count();
        Some(Self { start_line, headers: &storage[..header_count], length })
    }

    pub fn get_header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name)).map(|header| header.value)
    }

    pub fn read_content_length(&self) -> Option<usize> {
        str::from_utf8(self.get_header("content-length")?).ok()?.parse::<u32>().ok().map(|length| length as usize)
    }

    /// The status code of a response.
    pub fn read_status(&self) -> Option<u16> {
        let code = self.start_line.split(|&byte| byte == b' ').nth(1).filter(|code| code.len() == 3)?;
        str::from_utf8(code).ok()?.parse().ok()
    }

    /// Starts a login attempt if this request has a password. Bearer tokens expire, and NTLM is refused once by design.
    pub fn start_login(&self, login: &mut LoginTracker, context: &Context) {
        match self.get_header("authorization") {
            Some(value) if starts_with_ignoring_case(value, "basic ") => {
                login.start_attempt(Credentials::Hash(context.tables.compute_hash(value)));
            }
            Some(value) if starts_with_ignoring_case(value, "digest ") => login.start_attempt(Credentials::Opaque),
            _ => login.cancel_attempt(),
        }
    }

    /// Ends the pending login attempt with this response.
    pub fn end_login(&self, status: u16, login: &mut LoginTracker, context: &mut Context) {
        // A stale nonce means that the password was right.
        let is_stale = |challenge: &[u8]| {
            let challenge = challenge.to_ascii_lowercase();
            contains(&challenge, "stale=true") || contains(&challenge, "stale=\"true")
        };
        match status {
            _ if !login.has_attempt() => {}
            UNAUTHORIZED if !self.get_header("www-authenticate").is_some_and(is_stale) => {
                login.end_attempt(false, context);
            }
            200..=399 => login.end_attempt(true, context),
            _ => login.cancel_attempt(),
        }
    }
}

/// The method at the start of `bytes`: capital letters, `-` or `_`, followed by a space.
pub fn read_method(bytes: &[u8]) -> Option<&[u8]> {
    let length = bytes.iter().take(20).position(|byte| !matches!(byte, b'A'..=b'Z' | b'-' | b'_'))?;
    (length >= 3 && bytes[length] == b' ').then(|| &bytes[..length])
}
