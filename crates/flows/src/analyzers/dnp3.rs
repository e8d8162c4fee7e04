//! DNP3 over TCP and UDP: application function codes, and the errors in a response's internal indications.

use super::industrial::{Effect, RequestTracker, parse_frame};
use super::{Analyzer, Chunk, Context, Probe, Progress, get_prefix};
use crate::Flow;
use crate::facts::{IndustrialProtocol, Side};

const PORT: u16 = 20_000;
const LINK_HEADER_BYTES: usize = 10;
/// The bytes of the link header that its length field counts.
const COUNTED_HEADER_BYTES: usize = 5;
/// User data has a checksum of two bytes after each block of this size.
const BLOCK_BYTES: usize = 16;
const FIRST_SEGMENT: u8 = 0x40;
const RESPONSE: u8 = 129;
/// The indications "function not supported", "object unknown" and "parameter error".
const ERROR_INDICATIONS: u8 = 0x07;

#[derive(Default)]
pub struct Dnp3Analyzer {
    requests: RequestTracker,
}

fn read_frame_length(payload: &[u8]) -> Option<usize> {
    let [0x05, 0x64, length, ..] = *payload else { return None };
    let data_length = usize::from(length).checked_sub(COUNTED_HEADER_BYTES)?;
    Some(LINK_HEADER_BYTES + data_length + 2 * data_length.div_ceil(BLOCK_BYTES))
}

impl Analyzer for Dnp3Analyzer {
    fn probe(probe: &Probe) -> Option<Self> {
        let length = read_frame_length(probe.bytes)?;
        (probe.uses_port(PORT) || length == probe.bytes.len()).then(Self::default)
    }

    fn parse(&mut self, chunk: &Chunk, context: &mut Context) -> Progress {
        let Some(length) = read_frame_length(chunk.bytes) else {
            return if chunk.bytes.len() < 3 { chunk.wait_or_skip() } else { chunk.skip() };
        };
        parse_frame(chunk, length, |frame| {
            let (header, data) = frame.split_first_chunk::<LINK_HEADER_BYTES>()?;
            // The last two bytes of a short frame are a checksum.
            let data = get_prefix(data, usize::from(header[2]) - COUNTED_HEADER_BYTES);
            let (&[transport, _control, function], objects) = data.split_first_chunk()?;
            match (chunk.sender, function) {
                _ if transport & FIRST_SEGMENT == 0 => {}
                (Side::Resp, RESPONSE) => self.requests.add_response(objects.get(1)? & ERROR_INDICATIONS != 0),
                // 0 confirms a response.
                (Side::Orig, 1..RESPONSE) => {
                    let effect = match function {
                        // Write, select, operate and direct operate.
                        2..=6 => Effect::Write,
                        // Restarts, initialize data or application, and stop application.
                        13..=16 | 18 => Effect::Control,
                        _ => Effect::None,
                    };
                    let (destination, group_and_variation) = (&header[4..6], get_prefix(objects, 2));
                    self.requests.add_request(function, effect, (destination, group_and_variation), context);
                }
                _ => {}
            }
            Some(())
        })
    }

    fn export(&self, flow: &mut Flow) {
        self.requests.export(IndustrialProtocol::Dnp3, flow);
    }
}
