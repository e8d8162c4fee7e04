//! The control connection of FTP: login results and transfers.

use super::http::read_extension;
use super::logged::LoggedFtp;
use super::login::{Credentials, LoginTracker};
use super::{Analyzer, Chunk, Context, Probe, Progress, add_count, contains, get_prefix};
use crate::Flow;
use crate::facts::{FtpFacts, LoginProtocol, Side};

const PORT: u16 = 21;

#[derive(Default)]
pub struct FtpAnalyzer {
    facts: FtpFacts,
    login: LoginTracker,
    /// The keyed hash of the latest user name.
    user_hash: u64,
}

impl Analyzer for FtpAnalyzer {
    fn probe(probe: &Probe) -> Option<Self> {
        let is_ftp = match (probe.sender, probe.bytes) {
            // A mail server's greeting has the same code.
            (Side::Resp, [b'2', b'2', b'0', b' ' | b'-', text @ ..]) => !contains(get_prefix(text, 128), "SMTP"),
            (Side::Orig, bytes) => probe.ports[1] == PORT && bytes.starts_with(b"USER "),
            _ => false,
        };
        (probe.is_tcp() && is_ftp).then(Self::default)
    }

    fn parse(&mut self, chunk: &Chunk, context: &mut Context) -> Progress {
        let (line, length) = match chunk.split_line() {
            Some(line) => line,
            None if chunk.can_grow => return Progress::Incomplete,
            None => (chunk.bytes, chunk.length),
        };
        let Some((verb, argument)) = line.split_first_chunk::<4>() else { return Progress::Consumed(length) };
        match (chunk.sender, &verb.map(|byte| byte.to_ascii_uppercase())) {
            (Side::Orig, b"USER") => self.user_hash = context.tables.compute_hash(argument),
            (Side::Orig, b"PASS") => {
                self.login.start_attempt(Credentials::Hash(context.tables.compute_hash((self.user_hash, argument))));
            }
            (Side::Resp, b"230 " | b"230-") => self.login.end_attempt(true, context),
            (Side::Resp, b"530 " | b"530-") => self.login.end_attempt(false, context),
            // The rest is TLS, or this is SMTP.
            (Side::Resp, b"234 ") | (Side::Orig, b"EHLO" | b"HELO") => return Progress::Done,
            (Side::Orig, verb) => self.count_transfer(verb, argument),
            _ => {}
        }
        Progress::Consumed(length)
    }

    fn export(&self, flow: &mut Flow) {
        if self.facts != FtpFacts::default() {
            flow.get_facts_mut().ftp = Some(Box::new(self.facts.clone()));
        }
        self.login.export(LoginProtocol::Ftp, flow);
    }
}

impl FtpAnalyzer {
    pub(super) fn add_logged(&mut self, logged: &LoggedFtp, context: &mut Context) {
        self.count_transfer(logged.command.as_bytes(), logged.argument.as_deref().unwrap_or_default().as_bytes());
        if logged.command == "PASS"
            && let Some(code @ (230 | 530)) = logged.reply_code
        {
            let hash = logged.argument.as_ref().map(|password| context.tables.compute_hash((&logged.user, password)));
            self.login.start_attempt(hash.map_or(Credentials::Opaque, Credentials::Hash));
            self.login.end_attempt(code == 230, context);
        }
    }

    fn count_transfer(&mut self, verb: &[u8], argument: &[u8]) {
        match verb {
            b"STOR" | b"STOU" | b"APPE" => {
                add_count(&mut self.facts.uploads, 1);
                self.facts.upload_extension = read_extension(argument);
            }
            b"RETR" => add_count(&mut self.facts.downloads, 1),
            _ => {}
        }
    }
}
