//! RTSP: login results. The analyzer ends when the stream plays.

use super::http_head::{self, Head};
use super::login::LoginTracker;
use super::{Analyzer, Chunk, Context, Probe, Progress};
use crate::Flow;
use crate::facts::{LoginProtocol, Side};

/// The first byte of media that is interleaved with the control messages.
const INTERLEAVED_DATA: u8 = b'$';

#[derive(Default)]
pub struct RtspAnalyzer {
    login: LoginTracker,
}

impl Analyzer for RtspAnalyzer {
    fn probe(probe: &Probe) -> Option<Self> {
        let method = http_head::read_method(probe.bytes).filter(|_| probe.is_tcp())?;
        let line = &probe.bytes[..memchr::memchr(b'\r', probe.bytes).unwrap_or(probe.bytes.len())];
        (line[method.len()..].starts_with(b" rtsp://") || line.ends_with(b" RTSP/1.0")).then(Self::default)
    }

    fn parse(&mut self, chunk: &Chunk, context: &mut Context) -> Progress {
        if chunk.bytes[0] == INTERLEAVED_DATA {
            return Progress::Done;
        }
        let mut headers = http_head::EMPTY_HEADERS;
        let Some(head) = Head::parse(chunk, &mut headers) else { return Progress::Incomplete };
        if chunk.sender == Side::Orig {
            head.start_login(&mut self.login, context);
        } else if let Some(status) = head.read_status().filter(|_| head.start_line.starts_with(b"RTSP/")) {
            head.end_login(status, &mut self.login, context);
        }
        head.length.map_or(chunk.skip(), |length| Progress::Consumed(length + head.read_content_length().unwrap_or(0)))
    }

    fn export(&self, flow: &mut Flow) {
        self.login.export(LoginProtocol::Rtsp, flow);
    }
}
