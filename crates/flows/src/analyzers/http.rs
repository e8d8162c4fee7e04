//! HTTP/1: requests, responses, and the first bytes of their bodies.

use std::fmt::Write;

use compact_str::CompactString;

use super::content::{merge_content, update_content};
use super::http_head::{self, Head};
use super::logged::LoggedHttp;
use super::login::LoginTracker;
use super::{Analyzer, Chunk, Context, Probe, Progress, add_count, contains, get_prefix, injection, stratum};
use crate::facts::{HttpFacts, InjectionSyntax, LoginProtocol, Side, StratumFacts, to_fact_text};
use crate::{Flow, Service};

const MAX_METHOD_BYTES: usize = 20;
const MAX_HOST_BYTES: usize = 255;
const MAX_AGENT_BYTES: usize = 160;
const MAX_MEDIA_TYPE_BYTES: usize = 64;
const MAX_PATH_SEGMENTS: usize = 8;
const MAX_EXTENSION_BYTES: usize = 4;
const MAX_INSPECTED_BODY_BYTES: usize = 2048;
/// A longer value in a password field is a hash or a token, which may differ each time.
const MAX_PASSWORD_BYTES: usize = 24;
const SWITCHING_PROTOCOLS: u16 = 101;

#[derive(Default)]
pub struct HttpAnalyzer {
    facts: HttpFacts,
    login: LoginTracker,
    stratum: StratumFacts,
    /// The body that each side sends next.
    bodies: [Option<Body>; 2],
    /// The latest request.
    request: RequestState,
}

#[derive(Clone, Copy)]
struct Body {
    /// `None` if the body is chunked, or ends with the connection.
    length: Option<usize>,
    is_form: bool,
    is_multipart: bool,
}

#[derive(Default)]
struct RequestState {
    is_path_new: bool,
    is_head: bool,
    is_connect: bool,
    has_injection: bool,
}

impl Analyzer for HttpAnalyzer {
    fn probe(probe: &Probe) -> Option<Self> {
        let has_request_line = || {
            let line = probe.bytes.split(|&byte| byte == b'\r').next().unwrap_or_default();
            line.ends_with(b" HTTP/1.1") || line.ends_with(b" HTTP/1.0")
        };
        let is_other_method = || probe.is_tcp() && http_head::read_method(probe.bytes).is_some() && has_request_line();
        (probe.service == Service::Http || is_other_method()).then(Self::default)
    }

    fn parse(&mut self, chunk: &Chunk, context: &mut Context) -> Progress {
        let is_request = chunk.sender == Side::Orig;
        let is_head = match is_request {
            true => read_request_method(chunk.bytes).is_some(),
            false => chunk.bytes.starts_with(b"HTTP/1."),
        };
        if let Some(body) = self.bodies[chunk.sender as usize].take().filter(|_| !is_head) {
            let bytes = get_prefix(chunk.bytes, body.length.unwrap_or(usize::MAX).min(MAX_INSPECTED_BODY_BYTES));
            self.inspect_body(chunk.sender, body, bytes, context);
            return Progress::Consumed(body.length.unwrap_or(chunk.length));
        }
        if !is_head {
            // The rest of a body of unknown length is skipped up to a segment that starts a message.
            let may_start_head = chunk.bytes.len() <= 8 && chunk.bytes[0].is_ascii_uppercase();
            return if may_start_head { chunk.wait_or_skip() } else { chunk.skip() };
        }
        let mut headers = http_head::EMPTY_HEADERS;
        let Some(head) = Head::parse(chunk, &mut headers) else { return Progress::Incomplete };
        let length = head.read_content_length();
        let has_body = if is_request {
            self.inspect_request(&head, context);
            length.is_some() || head.get_header("transfer-encoding").is_some()
        } else {
            let status = head.read_status().unwrap_or(0);
            self.inspect_response(&head, status, context);
            if status == SWITCHING_PROTOCOLS || (self.request.is_connect && status == 200) {
                return Progress::Done;
            }
            !self.request.is_head && !matches!(status, ..200 | 204 | 304)
        };
        let Some(head_length) = head.length else { return chunk.skip() };
        if has_body && length != Some(0) {
            let content_type = head.get_header("content-type").unwrap_or_default();
            let is_form = content_type.starts_with(b"application/x-www-form-urlencoded");
            let is_multipart = content_type.starts_with(b"multipart/");
            self.bodies[chunk.sender as usize] = Some(Body { length, is_form, is_multipart });
        }
        Progress::Consumed(head_length)
    }

    fn export(&self, flow: &mut Flow) {
        if self.facts != HttpFacts::default() {
            flow.get_facts_mut().http = Some(Box::new(self.facts.clone()));
        }
        self.login.export(LoginProtocol::Http, flow);
        stratum::export_facts(&self.stratum, flow);
    }
}

impl HttpAnalyzer {
    pub(super) fn add_logged(&mut self, logged: &LoggedHttp, context: &mut Context) {
        let headers = [
            ("host", &logged.host),
            ("user-agent", &logged.agent),
            ("referer", &logged.referrer),
            ("authorization", &logged.authorization),
            ("content-type", &logged.content_type),
        ]
        .map(|(name, value)| httparse::Header { name, value: value.as_bytes() });
        let head = Head { start_line: &logged.request_line, headers: &headers, length: None };
        let (method, target) = split_once(head.start_line, b' ');
        if !target.is_empty() {
            let method = if method == b"-" { &[] } else { get_prefix(method, MAX_METHOD_BYTES) };
            self.inspect_target(method, target, &head, context);
        }
        if let Some(status) = logged.status {
            self.inspect_response(&head, status, context);
        }
        merge_content(&mut self.facts.request_content, logged.contents[0]);
        merge_content(&mut self.facts.response_content, logged.contents[1]);
    }

    fn inspect_request(&mut self, head: &Head, context: &mut Context) {
        let Some(method) = read_request_method(head.start_line) else { return };
        let target = &head.start_line[method.len() + 1..];
        let target = memchr::memmem::rfind(target, b" HTTP/").map_or(target, |end| &target[..end]);
        self.inspect_target(method, target, head, context);
    }

    fn inspect_target(&mut self, method: &[u8], target: &[u8], head: &Head, context: &mut Context) {
        let (path, query) = split_once(target, b'?');
        if self.facts.requests == 0 {
            self.facts.method = to_fact_text(method, method.len());
            self.facts.host = to_fact_text(strip_port(head.get_header("host").unwrap_or_default()), MAX_HOST_BYTES);
            self.facts.host.make_ascii_lowercase();
            self.facts.path_shape = compute_path_shape(path, query);
            self.facts.agent = to_fact_text(head.get_header("user-agent").unwrap_or_default(), MAX_AGENT_BYTES);
            self.facts.header_count = head.length.map(|_| head.headers.len() as u32);
        }
        let is_path_new = context.record_value(("path", path));
        self.request = RequestState {
            is_path_new,
            is_head: method == b"HEAD",
            is_connect: method == b"CONNECT",
            has_injection: false,
        };
        add_count(&mut self.facts.requests, 1);
        add_count(&mut self.facts.new_paths, is_path_new);
        head.start_login(&mut self.login, context);
        self.find_password(query, context);
        let find_in_headers = || head.headers.iter().find_map(|header| injection::find_in_header(header.value));
        self.count_injection(injection::find_in_parameters(target).or_else(find_in_headers));
    }

    fn inspect_response(&mut self, head: &Head, status: u16, context: &mut Context) {
        if status < 200 && status != SWITCHING_PROTOCOLS {
            return;
        }
        if self.facts.status.is_none() {
            self.facts.status = Some(status.into());
            let (media_type, _) = split_once(head.get_header("content-type").unwrap_or_default(), b';');
            self.facts.content_type = to_fact_text(media_type, MAX_MEDIA_TYPE_BYTES);
            self.facts.content_type.make_ascii_lowercase();
        }
        add_count(&mut self.facts.errors, status >= 400);
        let is_path_new = std::mem::take(&mut self.request.is_path_new);
        add_count(&mut self.facts.missing_paths, is_path_new && matches!(status, 400 | 403..=405 | 501));
        head.end_login(status, &mut self.login, context);
    }

    fn inspect_body(&mut self, sender: Side, body: Body, bytes: &[u8], context: &mut Context) {
        if sender == Side::Resp {
            update_content(&mut self.facts.response_content, bytes);
            if self.stratum.requests > 0 {
                stratum::count_message(&mut self.stratum, sender, bytes);
            }
        } else if body.is_multipart {
            let part_start = memchr::memmem::find(bytes, b"\r\n\r\n").map_or(0, |offset| offset + 4);
            update_content(&mut self.facts.request_content, &bytes[part_start..]);
            self.count_injection(contains(bytes, "\r\n\r\n<?php").then_some(InjectionSyntax::Code));
        } else {
            update_content(&mut self.facts.request_content, bytes);
            if bytes.starts_with(b"{") {
                stratum::count_message(&mut self.stratum, sender, bytes);
            } else if body.is_form {
                self.find_password(bytes, context);
            }
            self.count_injection(injection::find_in_body(bytes, body.is_form));
        }
    }

    /// Records a login form if `parameters` have a password field.
    fn find_password(&mut self, parameters: &[u8], context: &mut Context) {
        for (name, value) in parameters.split(|&byte| byte == b'&').map(|parameter| split_once(parameter, b'=')) {
            let is_password_field = || {
                let name = get_prefix(name, 32).to_ascii_lowercase();
                contains(&name, "passw") || name.ends_with(b"pwd") || name == b"pass"
            };
            if name.len() >= 3 && (1..=MAX_PASSWORD_BYTES).contains(&value.len()) && is_password_field() {
                return self.login.add_form(value, context);
            }
        }
    }

    fn count_injection(&mut self, syntax: Option<InjectionSyntax>) {
        if syntax.is_some() && !std::mem::replace(&mut self.request.has_injection, true) {
            add_count(&mut self.facts.injections, 1);
            self.facts.injection_syntax = syntax;
        }
    }
}

/// The method, if `bytes` start a request and not just a line of a body in capital letters.
fn read_request_method(bytes: &[u8]) -> Option<&[u8]> {
    let method = http_head::read_method(bytes)?;
    let is_common = matches!(method, b"GET" | b"POST" | b"HEAD" | b"CONNECT" | b"OPTIONS");
    (is_common || bytes[method.len()..].starts_with(b" /") || bytes[method.len()..].starts_with(b" http"))
        .then_some(method)
}

/// The parts before and after the first `separator`; the second is empty if there is none.
fn split_once(text: &[u8], separator: u8) -> (&[u8], &[u8]) {
    memchr::memchr(separator, text).map_or((text, &[]), |offset| (&text[..offset], &text[offset + 1..]))
}

fn strip_port(host: &[u8]) -> &[u8] {
    match memchr::memrchr(b':', host) {
        Some(offset) if host[offset + 1..].iter().all(u8::is_ascii_digit) => &host[..offset],
        _ => host,
    }
}

/// The extension of a file name, in lower case; empty if it has none.
pub fn read_extension(name: &[u8]) -> CompactString {
    let extension = memchr::memrchr(b'.', name).map_or(&[][..], |offset| &name[offset + 1..]);
    let is_valid = extension.len() <= MAX_EXTENSION_BYTES
        && extension.iter().all(u8::is_ascii_alphanumeric)
        && extension.iter().any(u8::is_ascii_alphabetic);
    if is_valid {
        to_fact_text(&extension.to_ascii_lowercase(), 2 * MAX_EXTENSION_BYTES)
    } else {
        CompactString::default()
    }
}

/// The shape that [`HttpFacts::path_shape`] defines. Paths carry tokens too, so no segment is kept.
fn compute_path_shape(path: &[u8], query: &[u8]) -> CompactString {
    // A request to a proxy has a scheme and a host before the path.
    let skipped_count = if path.starts_with(b"http://") { 3 } else { 1 };
    let mut segments = path.split(|&byte| byte == b'/').skip(skipped_count).take(MAX_PATH_SEGMENTS).peekable();
    let mut shape = CompactString::default();
    while let Some(segment) = segments.next() {
        let extension = if segments.peek().is_none() { read_extension(segment) } else { CompactString::default() };
        let stem = if extension.is_empty() { segment } else { &segment[..memchr::memrchr(b'.', segment).unwrap_or(0)] };
        shape.push_str(match stem {
            [] => "/",
            _ if stem.iter().all(u8::is_ascii_digit) => "/9",
            _ if stem.len() <= 20 && stem.iter().all(|byte| byte.is_ascii_alphabetic() || b"-_".contains(byte)) => "/a",
            _ => "/x",
        });
        if !extension.is_empty() {
            _ = write!(shape, ".{extension}");
        }
    }
    if !query.is_empty() && !shape.is_empty() {
        _ = write!(shape, "?{}", query.split(|&byte| byte == b'&').count());
    }
    shape
}
