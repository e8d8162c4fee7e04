//! Siemens S7comm over TPKT and COTP: job functions and errors.

use super::industrial::{Effect, RequestTracker, parse_frame};
use super::{Analyzer, Chunk, Context, Probe, Progress, get_prefix};
use crate::Flow;
use crate::facts::{IndustrialProtocol, Side};
use crate::wire::Cursor;

/// The TPKT header, and the header of a COTP data unit.
const TRANSPORT_BYTES: usize = 7;
const COTP_DATA: u8 = 0xf0;
const PROTOCOL_ID: u8 = 0x32;

const JOB: u8 = 1;
const ACK: u8 = 2;
const ACK_DATA: u8 = 3;
const USER_DATA: u8 = 7;

const READ_VARIABLE: u8 = 0x04;
const WRITE_VARIABLE: u8 = 0x05;
const REQUEST_DOWNLOAD: u8 = 0x1a;
const PROGRAM_INVOCATION: u8 = 0x28;
const STOP: u8 = 0x29;
const ITEM_SUCCESS: u8 = 0xff;
/// The function, the item count and the address of the first item.
const TARGET_BYTES: usize = 14;

#[derive(Default)]
pub struct S7Analyzer {
    requests: RequestTracker,
}

impl Analyzer for S7Analyzer {
    fn probe(probe: &Probe) -> Option<Self> {
        (probe.is_tcp() && matches!(probe.bytes, [3, 0, _, _, 2, COTP_DATA, _, PROTOCOL_ID, ..])).then(Self::default)
    }

    fn parse(&mut self, chunk: &Chunk, context: &mut Context) -> Progress {
        match *chunk.bytes {
            [3, 0, high, low, ..] => {
                let length = usize::from(u16::from_be_bytes([high, low])).max(TRANSPORT_BYTES);
                parse_frame(chunk, length, |frame| self.parse_message(chunk.sender, frame, context))
            }
            [_, _, _, _, ..] => chunk.skip(),
            _ => chunk.wait_or_skip(),
        }
    }

    fn export(&self, flow: &mut Flow) {
        self.requests.export(IndustrialProtocol::S7, flow);
    }
}

impl S7Analyzer {
    fn parse_message(&mut self, sender: Side, frame: &[u8], context: &mut Context) -> Option<()> {
        let mut rest = Cursor(frame.get(TRANSPORT_BYTES..)?);
        let &[PROTOCOL_ID, message_type, _, _, _, _] = rest.take(6)? else { return None };
        let (parameter_length, _data_length) = (rest.read_u16()?, rest.read_u16()?);
        match (sender, message_type) {
            (Side::Orig, JOB | USER_DATA) => {
                // The parameters of user data start with the function code 0.
                let parameters = get_prefix(rest.0, parameter_length);
                let function = *parameters.first()?;
                let (effect, target) = match function {
                    READ_VARIABLE => (Effect::None, get_prefix(parameters, TARGET_BYTES)),
                    WRITE_VARIABLE => (Effect::Write, get_prefix(parameters, TARGET_BYTES)),
                    REQUEST_DOWNLOAD | PROGRAM_INVOCATION => (Effect::Write, &[][..]),
                    STOP => (Effect::Control, &[][..]),
                    _ => (Effect::None, &[][..]),
                };
                self.requests.add_request(function, effect, target, context);
            }
            (Side::Resp, ACK | ACK_DATA) => {
                let has_error_class = rest.read_u16()? != 0;
                let has_failed_item =
                    matches!(*rest.0, [READ_VARIABLE | WRITE_VARIABLE, _, code, ..] if code != ITEM_SUCCESS);
                self.requests.add_response(has_error_class || has_failed_item);
            }
            (Side::Resp, USER_DATA) => self.requests.add_response(false),
            _ => {}
        }
        Some(())
    }
}
