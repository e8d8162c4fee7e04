//! Telnet: login results, read from the server's prompts. The analyzer ends at the first accepted login.

use super::login::{Credentials, LoginTracker};
use super::{Analyzer, Chunk, Context, Probe, Progress, contains};
use crate::facts::{LoginProtocol, Side};
use crate::{Flow, Service};

const MAX_INSPECTED_BYTES: usize = 256;
/// The analyzer ends after this many chunks of the server without a prompt for a password.
const MAX_IDLE_CHUNKS: u8 = 100;
const FAILURE_WORDS: [&str; 6] = ["incorrect", "failed", "invalid", "denied", "bad password", "wrong"];

#[derive(Default)]
pub struct TelnetAnalyzer {
    login: LoginTracker,
    /// The keyed hash of what the client has typed since the last result.
    input_hash: u64,
    is_password_expected: bool,
    idle_count: u8,
}

impl Analyzer for TelnetAnalyzer {
    fn probe(probe: &Probe) -> Option<Self> {
        let has_prompt = || probe.sender == Side::Resp && probe.bytes.ends_with(b"ogin: ");
        let is_on_port = probe.service == Service::None && matches!(probe.ports[1], 23 | 2323);
        (probe.is_tcp()
            && (probe.service == Service::Telnet || (is_on_port && !probe.bytes.contains(&0)) || has_prompt()))
        .then(Self::default)
    }

    fn parse(&mut self, chunk: &Chunk, context: &mut Context) -> Progress {
        if chunk.sender == Side::Orig {
            self.add_input(chunk.bytes, context);
            return chunk.skip();
        }
        let text = chunk.bytes[chunk.bytes.len().saturating_sub(MAX_INSPECTED_BYTES)..].to_ascii_lowercase();
        let last_line = text.trim_ascii_end().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
        let is_question = last_line.ends_with(b":");
        let asks_password = is_question && contains(last_line, "password");
        let asks_user = is_question
            && (contains(last_line, "login") || contains(last_line, "user"))
            && !contains(last_line, "last");
        if self.login.has_attempt() {
            if matches!(last_line.last(), Some(b'#' | b'$' | b'>' | b'%')) {
                self.login.end_attempt(true, context);
                return Progress::Done;
            }
            // The greeting of an accepted login may report earlier failures.
            let reports_failure = FAILURE_WORDS.iter().any(|word| contains(&text, word)) && !contains(&text, "last ");
            if asks_password || asks_user || reports_failure {
                self.login.end_attempt(false, context);
            }
        }
        self.is_password_expected |= asks_password;
        self.idle_count = if asks_password { 0 } else { self.idle_count + 1 };
        if self.idle_count == MAX_IDLE_CHUNKS { Progress::Done } else { chunk.skip() }
    }

    fn export(&self, flow: &mut Flow) {
        self.login.export(LoginProtocol::Telnet, flow);
    }
}

impl TelnetAnalyzer {
    /// Hashes byte by byte, so that the result does not depend on how the input was split into segments.
    fn add_input(&mut self, bytes: &[u8], context: &Context) {
        for &byte in super::get_prefix(bytes, MAX_INSPECTED_BYTES) {
            if byte.is_ascii_graphic() {
                self.input_hash = context.tables.compute_hash((self.input_hash, byte));
            } else if matches!(byte, b'\r' | b'\n') && std::mem::take(&mut self.is_password_expected) {
                self.login.start_attempt(Credentials::Hash(std::mem::take(&mut self.input_hash)));
            }
        }
    }
}
