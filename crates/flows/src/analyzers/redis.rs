//! Redis: the results of `AUTH`. The analyzer ends at the first accepted login.

use super::login::{Credentials, LoginTracker};
use super::{Analyzer, Chunk, Context, Probe, Progress, starts_with_ignoring_case};
use crate::Flow;
use crate::facts::{LoginProtocol, Side};

const PORT: u16 = 6379;
/// The analyzer ends after this many commands in a row other than `AUTH`.
const MAX_OTHER_COMMANDS: u8 = 8;

#[derive(Default)]
pub struct RedisAnalyzer {
    login: LoginTracker,
    other_count: u8,
}

impl Analyzer for RedisAnalyzer {
    fn probe(probe: &Probe) -> Option<Self> {
        let is_array = matches!(probe.bytes, [b'*', b'1'..=b'9', b'\r', b'\n', b'$', ..]);
        let is_inline = probe.ports[1] == PORT && is_auth_command(probe.bytes);
        (probe.is_tcp() && probe.sender == Side::Orig && (is_array || is_inline)).then(Self::default)
    }

    fn parse(&mut self, chunk: &Chunk, context: &mut Context) -> Progress {
        match (chunk.sender, chunk.bytes) {
            (Side::Orig, command) if is_auth_command(command) => {
                self.other_count = 0;
                self.login.start_attempt(Credentials::Hash(context.tables.compute_hash(command)));
            }
            (Side::Orig, _) => self.other_count += 1,
            (Side::Resp, [b'+', ..]) if self.login.has_attempt() => {
                self.login.end_attempt(true, context);
                return Progress::Done;
            }
            (Side::Resp, [b'-', ..]) => self.login.end_attempt(false, context),
            _ => {}
        }
        if self.other_count == MAX_OTHER_COMMANDS { Progress::Done } else { chunk.skip() }
    }

    fn export(&self, flow: &mut Flow) {
        self.login.export(LoginProtocol::Redis, flow);
    }
}

fn is_auth_command(command: &[u8]) -> bool {
    match command {
        [b'*', b'2' | b'3', b'\r', b'\n', arguments @ ..] => starts_with_ignoring_case(arguments, "$4\r\nauth\r\n"),
        _ => starts_with_ignoring_case(command, "auth "),
    }
}
