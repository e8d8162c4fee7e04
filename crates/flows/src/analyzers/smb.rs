//! SMB 1 and 2: the results of session setup. The analyzer ends at the first accepted login.

use super::login::{Credentials, LoginTracker};
use super::{Analyzer, Chunk, Context, Probe, Progress};
use crate::Flow;
use crate::facts::{LoginProtocol, Side};
use crate::wire::read_be32;

/// The NetBIOS length, and the SMB header up to the command of SMB 2.
const PREFIX_BYTES: usize = 18;
const SMB1_SESSION_SETUP: u8 = 0x73;
const SMB2_SESSION_SETUP: [u8; 2] = [1, 0];
const STATUS_SUCCESS: u32 = 0;
const STATUS_LOGON_FAILURE: u32 = 0xc000_006d;
const STATUS_ACCOUNT_LOCKED_OUT: u32 = 0xc000_0234;
/// The analyzer ends after this many messages in a row that do not set up a session.
const MAX_OTHER_MESSAGES: u8 = 16;

#[derive(Default)]
pub struct SmbAnalyzer {
    login: LoginTracker,
    other_count: u8,
}

impl Analyzer for SmbAnalyzer {
    fn probe(probe: &Probe) -> Option<Self> {
        (probe.is_tcp() && matches!(probe.bytes, [0, _, _, _, 0xfe | 0xff, b'S', b'M', b'B', ..])).then(Self::default)
    }

    fn parse(&mut self, chunk: &Chunk, context: &mut Context) -> Progress {
        let Some(prefix) = chunk.bytes.first_chunk::<PREFIX_BYTES>() else { return chunk.wait_or_skip() };
        let status_offset = match &prefix[4..8] {
            b"\xffSMB" => (prefix[8] == SMB1_SESSION_SETUP).then_some(9),
            b"\xfeSMB" => (prefix[16..] == SMB2_SESSION_SETUP).then_some(12),
            _ => return Progress::Done,
        };
        self.other_count = if status_offset.is_some() { 0 } else { self.other_count + 1 };
        match status_offset.map(|offset| read_be32(prefix, offset).swap_bytes()) {
            Some(_) if chunk.sender == Side::Orig => self.login.start_attempt(Credentials::Opaque),
            Some(STATUS_LOGON_FAILURE | STATUS_ACCOUNT_LOCKED_OUT) => self.login.end_attempt(false, context),
            Some(STATUS_SUCCESS) => {
                self.login.end_attempt(true, context);
                return Progress::Done;
            }
            _ if self.other_count == MAX_OTHER_MESSAGES => return Progress::Done,
            _ => {}
        }
        Progress::Consumed(4 + (read_be32(prefix, 0) & 0x00ff_ffff) as usize)
    }

    fn export(&self, flow: &mut Flow) {
        self.login.export(LoginProtocol::Smb, flow);
    }
}
