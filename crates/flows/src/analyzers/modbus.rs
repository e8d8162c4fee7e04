//! Modbus over TCP: function codes, addresses and exceptions.

use super::industrial::{Effect, RequestTracker, parse_frame};
use super::logged::LoggedModbus;
use super::{Analyzer, Chunk, Context, Probe, Progress, get_prefix};
use crate::facts::{IndustrialProtocol, Side};
use crate::{Flow, Service};

pub const PORT: u16 = 502;
/// The transaction id, the protocol id and the length.
const HEADER_BYTES: usize = 6;
const EXCEPTION_FLAG: u8 = 0x80;

/// The length of the frame at the start of `payload`, if its header is valid.
pub fn read_frame_length(payload: &[u8]) -> Option<usize> {
    match *payload {
        [_, _, 0, 0, 0, size @ 2..=255, _, 1..=255, ..] => Some(HEADER_BYTES + usize::from(size)),
        _ => None,
    }
}

#[derive(Default)]
pub struct ModbusAnalyzer {
    requests: RequestTracker,
}

impl Analyzer for ModbusAnalyzer {
    fn probe(probe: &Probe) -> Option<Self> {
        (probe.service == Service::Modbus).then(Self::default)
    }

    fn parse(&mut self, chunk: &Chunk, context: &mut Context) -> Progress {
        let Some(length) = read_frame_length(chunk.bytes) else {
            return if chunk.bytes.len() < HEADER_BYTES + 2 { chunk.wait_or_skip() } else { chunk.skip() };
        };
        parse_frame(chunk, length, |frame| {
            let (&[unit, function], data) = frame[HEADER_BYTES..].split_first_chunk()?;
            match chunk.sender {
                Side::Orig => self.add_request(unit, function, get_prefix(data, 2), context),
                Side::Resp => self.requests.add_response(function & EXCEPTION_FLAG != 0),
            }
            Some(())
        })
    }

    fn export(&self, flow: &mut Flow) {
        self.requests.export(IndustrialProtocol::Modbus, flow);
    }
}

impl ModbusAnalyzer {
    /// A log has no addresses, so a target is a unit and a function.
    pub(super) fn add_logged(&mut self, logged: &LoggedModbus, context: &mut Context) {
        if logged.has_request {
            self.add_request(logged.unit, logged.function, &[], context);
        }
        if let Some(is_error) = logged.is_error {
            self.requests.add_response(is_error);
        }
    }

    fn add_request(&mut self, unit: u8, function: u8, address: &[u8], context: &mut Context) {
        let effect = match (function, address) {
            (5 | 6 | 15 | 16 | 21 | 22 | 23, _) => Effect::Write,
            // The diagnostics "restart communications" and "force listen only mode".
            (8, [0, 1 | 4]) => Effect::Control,
            _ => Effect::None,
        };
        self.requests.add_request(function, effect, (unit, address), context);
    }
}
