//! BACnet/IP: the originator's confirmed services, and the errors in the replies.

use super::industrial::{Effect, RequestTracker};
use super::{Analyzer, Chunk, Context, Probe, Progress, get_prefix};
use crate::Flow;
use crate::facts::{IndustrialProtocol, Side};
use crate::wire::Cursor;

const BVLC_TYPE: u8 = 0x81;
const FORWARDED: u8 = 0x04;
const NPDU_VERSION: usize = 1;
/// The flags of the network layer's control byte.
const IS_NETWORK_MESSAGE: usize = 0x80;
const HAS_DESTINATION: usize = 0x20;
const HAS_SOURCE: usize = 0x08;
const IS_SEGMENTED: u8 = 0x08;
/// The tagged object identifier and property identifier at the start of most requests.
const TARGET_BYTES: usize = 7;

#[derive(Default)]
pub struct BacnetAnalyzer {
    requests: RequestTracker,
}

impl Analyzer for BacnetAnalyzer {
    fn probe(probe: &Probe) -> Option<Self> {
        let [BVLC_TYPE, ..=0x0c, high, low, ..] = *probe.bytes else { return None };
        let has_length = usize::from(u16::from_be_bytes([high, low])) == probe.bytes.len();
        let is_on_port = probe.ports.iter().any(|port| (0xbac0..=0xbacf).contains(port));
        (!probe.is_tcp() && (has_length || is_on_port)).then(Self::default)
    }

    fn parse(&mut self, chunk: &Chunk, context: &mut Context) -> Progress {
        self.parse_datagram(chunk, context);
        chunk.skip()
    }

    fn export(&self, flow: &mut Flow) {
        self.requests.export(IndustrialProtocol::Bacnet, flow);
    }
}

impl BacnetAnalyzer {
    fn parse_datagram(&mut self, chunk: &Chunk, context: &mut Context) -> Option<()> {
        let mut rest = Cursor(chunk.bytes);
        match rest.take(4)? {
            [BVLC_TYPE, FORWARDED, ..] => _ = rest.take(6)?,
            // A broadcast to distribute, a unicast and a broadcast.
            [BVLC_TYPE, 0x09..=0x0b, ..] => {}
            _ => return None,
        }
        let (version, control) = (rest.read_u8()?, rest.read_u8()?);
        if version != NPDU_VERSION || control & IS_NETWORK_MESSAGE != 0 {
            return None;
        }
        let mut read_address =
            |flag| if control & flag != 0 { rest.read_u16().zip(rest.read_u8_prefixed()) } else { None };
        let (destination, _source) = (read_address(HAS_DESTINATION), read_address(HAS_SOURCE));
        if control & HAS_DESTINATION != 0 {
            let _hop_count = rest.read_u8()?;
        }
        match (chunk.sender, rest.0.first()? >> 4, rest.0) {
            (Side::Orig, 0, &[flags, _, _invoke_id, service, ref parameters @ ..]) if flags & IS_SEGMENTED == 0 => {
                let effect = match service {
                    // Write a file, change a list, create or delete an object, and write properties.
                    7..=11 | 15 | 16 => Effect::Write,
                    // DeviceCommunicationControl and ReinitializeDevice, whose parameters hold a password.
                    17 | 20 => Effect::Control,
                    _ => Effect::None,
                };
                let target = get_prefix(parameters, if matches!(service, 12 | 14..=16) { TARGET_BYTES } else { 0 });
                self.requests.add_request(service, effect, (destination, target), context);
            }
            // Acknowledgements, then error, reject and abort.
            (Side::Resp, 2 | 3, _) => self.requests.add_response(false),
            (Side::Resp, 5..=7, _) => self.requests.add_response(true),
            _ => {}
        }
        Some(())
    }
}
