//! EtherNet/IP over TCP: the CIP services of explicit messages, and their status.

use super::industrial::{Effect, RequestTracker, parse_frame};
use super::{Analyzer, Chunk, Context, Probe, Progress};
use crate::Flow;
use crate::facts::{IndustrialProtocol, Side};
use crate::wire::Cursor;

const PORT: u16 = 44_818;
const HEADER_BYTES: usize = 24;
const SEND_RR_DATA: u8 = 0x6f;
const SEND_UNIT_DATA: u8 = 0x70;
const CONNECTED_DATA: usize = 0xb1;
const UNCONNECTED_DATA: usize = 0xb2;

const MULTIPLE_SERVICES: u8 = 0x0a;
const UNCONNECTED_SEND: u8 = 0x52;
const CONNECTION_MANAGER: &[u8] = &[0x20, 0x06];
const REPLY_FLAG: u8 = 0x80;

#[derive(Default)]
pub struct EthernetIpAnalyzer {
    requests: RequestTracker,
}

/// The command and the length of the frame at the start of `payload`.
fn read_header(payload: &[u8]) -> Option<(u8, usize)> {
    let [command @ (0x04 | 0x63..=0x66 | SEND_RR_DATA | SEND_UNIT_DATA), 0, low, high, ..] = *payload else {
        return None;
    };
    Some((command, HEADER_BYTES + usize::from(u16::from_le_bytes([low, high]))))
}

impl Analyzer for EthernetIpAnalyzer {
    fn probe(probe: &Probe) -> Option<Self> {
        (probe.is_tcp() && probe.uses_port(PORT) && read_header(probe.bytes).is_some()).then(Self::default)
    }

    fn parse(&mut self, chunk: &Chunk, context: &mut Context) -> Progress {
        let Some((command, length)) = read_header(chunk.bytes) else {
            return if chunk.bytes.len() < 4 { chunk.wait_or_skip() } else { chunk.skip() };
        };
        parse_frame(chunk, length, |frame| {
            let items = frame.get(HEADER_BYTES..).filter(|_| matches!(command, SEND_RR_DATA | SEND_UNIT_DATA))?;
            match (chunk.sender, find_cip_message(Cursor(items))?) {
                // Success, a partial transfer, and an error in only some of several services.
                (Side::Resp, &[REPLY_FLAG..=u8::MAX, _, status, ..]) => {
                    self.requests.add_response(!matches!(status, 0x00 | 0x06 | 0x1e));
                }
                (Side::Orig, message @ [..REPLY_FLAG, ..]) => self.add_request(message, context)?,
                _ => {}
            }
            Some(())
        })
    }

    fn export(&self, flow: &mut Flow) {
        self.requests.export(IndustrialProtocol::EthernetIp, flow);
    }
}

impl EthernetIpAnalyzer {
    fn add_request(&mut self, message: &[u8], context: &mut Context) -> Option<()> {
        let mut request = Request::parse(message)?;
        if request.service == UNCONNECTED_SEND && request.path.starts_with(CONNECTION_MANAGER) {
            // Two bytes of timeout and two of length precede the routed request.
            request = Request::parse(request.data.get(4..)?)?;
        }
        let mut effect = request.get_effect();
        if request.service == MULTIPLE_SERVICES {
            let mut offsets = Cursor(request.data);
            let count = read_le16(&mut offsets)?;
            let parts = (0..count).map_while(|_| Request::parse(request.data.get(read_le16(&mut offsets)?..)?));
            effect = parts.map(|part| part.get_effect()).find(|effect| *effect != Effect::None).unwrap_or(effect);
        }
        self.requests.add_request(request.service, effect, request.path, context);
        Some(())
    }
}

struct Request<'a> {
    service: u8,
    path: &'a [u8],
    data: &'a [u8],
}

impl<'a> Request<'a> {
    fn parse(message: &'a [u8]) -> Option<Self> {
        let (&[service, path_words], rest) = message.split_first_chunk()?;
        let (path, data) = rest.split_at_checked(2 * usize::from(path_words))?;
        Some(Self { service, path, data })
    }

    fn get_effect(&self) -> Effect {
        // Codes from 0x4b depend on the object. They are writes if the path is a tag.
        let is_tag = matches!(self.path, [0x91, ..] | [0x20, 0x6b, ..]);
        match self.service {
            // Set all attributes, a list of them, or a single one.
            0x02 | 0x04 | 0x10 => Effect::Write,
            0x4d | 0x4e | 0x53 if is_tag => Effect::Write,
            // Reset and stop.
            0x05 | 0x07 => Effect::Control,
            _ => Effect::None,
        }
    }
}

fn read_le16(cursor: &mut Cursor) -> Option<usize> {
    Some(cursor.read_u8()? | cursor.read_u8()? << 8)
}

/// The CIP message among the items that follow an interface handle and a timeout.
fn find_cip_message<'a>(mut items: Cursor<'a>) -> Option<&'a [u8]> {
    items.take(6)?;
    for _ in 0..read_le16(&mut items)? {
        match (read_le16(&mut items)?, read_le16(&mut items)?) {
            // A sequence number comes first.
            (CONNECTED_DATA, _) => return items.0.get(2..),
            (UNCONNECTED_DATA, _) => return Some(items.0),
            (_, length) => items.take(length)?,
        };
    }
    None
}
