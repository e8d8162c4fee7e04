//! The payload inspection of one flow: its dialogue, its analyzer, and the reassembly for that analyzer.

use flowwarden_common::time::Micros;

use super::content::ContentSniffer;
use super::dialogue::DialogueTracker;
use super::stream::{Finished, Stream, StreamSegment};
use super::{Analyzer, Chunk, Context, Probe, Progress, probe_analyzers};
use crate::facts::Side;
use crate::{Flow, Protocol, Service};

/// The number of payloads on which the analyzers are probed.
const MAX_PROBED_PAYLOADS: u8 = 4;
/// The number of payloads of an unknown protocol whose content is classified.
const MAX_SNIFFED_PAYLOADS: u8 = 12;

/// The payload of one packet, and what the meter knows of its flow.
pub struct Payload<'a> {
    pub probe: Probe<'a>,
    /// The length on the wire.
    pub length: u32,
    /// For TCP, the offset in the sender's stream.
    pub offset: i64,
    /// Whether this payload has just revealed the flow's service.
    pub is_service_new: bool,
}

pub struct Inspector {
    dialogue: DialogueTracker,
    /// Whether [`Self::analyze`] needs further payloads.
    is_active: bool,
    /// Whether the start of the flow was seen.
    has_start: bool,
    unknown_payload_count: u8,
    content: ContentSniffer,
    analyzer: Option<Box<dyn Analyzer>>,
    streams: Option<Box<[Stream; 2]>>,
}

impl Inspector {
    /// `has_start` is false for a TCP connection whose handshake was not seen.
    pub fn new(start: Micros, has_start: bool) -> Self {
        Self {
            dialogue: DialogueTracker::new(start),
            is_active: true,
            has_start,
            unknown_payload_count: 0,
            content: ContentSniffer::default(),
            analyzer: None,
            streams: None,
        }
    }

    /// Whether [`Self::analyze`] needs further payloads.
    #[inline]
    pub fn is_active(&self) -> bool {
        self.is_active
    }

    /// Adds a payload to the dialogue. For TCP, `offset` is its position in the sender's stream.
    #[inline]
    pub fn count_payload(&mut self, sender: Side, time: Micros, offset: Option<i64>, length: u32) {
        self.dialogue.add_payload(sender, time, offset, length);
    }

    /// Passes a payload to the flow's analyzer, or looks for one. Call it before [`Self::count_payload`].
    pub fn analyze(&mut self, payload: &Payload, context: &mut Context) {
        let probe = &payload.probe;
        let is_probed = self.analyzer.is_none() && self.unknown_payload_count < MAX_PROBED_PAYLOADS;
        if (is_probed || payload.is_service_new)
            && !probe.bytes.is_empty()
            && let Some(analyzer) = probe_analyzers(probe)
        {
            self.start_analyzer(analyzer, payload, context);
        }
        let Some(analyzer) = self.analyzer.as_deref_mut() else {
            self.content.add_payload(probe.sender, probe.bytes);
            self.unknown_payload_count = self.unknown_payload_count.saturating_add(1);
            self.is_active = self.unknown_payload_count < MAX_SNIFFED_PAYLOADS && probe.service == Service::None;
            return;
        };
        let (sender, bytes, length) = (probe.sender, probe.bytes, payload.length as usize);
        if probe.protocol == Protocol::TCP {
            self.update_streams(context, |streams, analyzer, context| {
                // The peer answers what it has received, so the capture will not show its missing bytes any more.
                let peer = get_peer(sender);
                if streams[peer as usize].has_early_segments() {
                    streams[peer as usize].skip_gaps(peer, analyzer, context)?;
                }
                let segment = StreamSegment { sender, offset: payload.offset, bytes, length };
                streams[sender as usize].push(segment, analyzer, context)
            });
        } else if self.is_active && !bytes.is_empty() {
            let chunk = Chunk { sender, bytes, length, can_grow: false, follows_gap: false };
            self.is_active = analyzer.parse(&chunk, context) != Progress::Done;
        }
    }

    /// Parses what is still buffered, and frees the buffers. It must be called once, when the flow ends.
    pub fn finish(&mut self, context: &mut Context) {
        self.update_streams(context, |streams, analyzer, context| {
            for (stream, &sender) in streams.iter_mut().zip(Side::ALL) {
                stream.skip_gaps(sender, analyzer, context)?;
                stream.flush(sender, analyzer, context)?;
            }
            Err(Finished)
        });
        context.tables.resize_buffers(self.analyzer.as_ref().map_or(0, |analyzer| analyzer.buffered_bytes()), 0);
    }

    /// Writes the facts so far into `flow`.
    pub fn export(&self, flow: &mut Flow) {
        if let Some(mut dialogue) = self.dialogue.to_facts(self.has_start) {
            if self.analyzer.is_none() {
                [dialogue.orig_content, dialogue.resp_content] = self.content.get_contents();
            }
            flow.get_facts_mut().dialogue = Some(dialogue);
        }
        if let Some(analyzer) = &self.analyzer {
            analyzer.export(flow);
        }
    }

    fn start_analyzer(&mut self, analyzer: Box<dyn Analyzer>, payload: &Payload, context: &mut Context) {
        self.finish(context);
        if payload.probe.is_tcp() {
            let create_stream = |side: Side| {
                let is_sender = side == payload.probe.sender;
                let offset = if is_sender { payload.offset } else { self.dialogue.get_stream_end(side) };
                Stream::starting_at(offset, !self.has_start || offset != 0)
            };
            self.streams = Some(Box::new([Side::Orig, Side::Resp].map(create_stream)));
        }
        (self.analyzer, self.is_active) = (Some(analyzer), true);
    }

    /// Runs `update` on the streams, accounts for their buffers, and drops them if the analyzer has finished.
    fn update_streams(
        &mut self,
        context: &mut Context,
        update: impl FnOnce(&mut [Stream; 2], &mut dyn Analyzer, &mut Context) -> Result<(), Finished>,
    ) {
        let (Some(streams), Some(analyzer)) = (self.streams.as_deref_mut(), self.analyzer.as_deref_mut()) else {
            return;
        };
        let measure = |streams: &[Stream; 2]| streams.iter().map(Stream::buffered_bytes).sum();
        let old_size = measure(streams);
        self.is_active = update(streams, analyzer, context).is_ok();
        context.tables.resize_buffers(old_size, if self.is_active { measure(streams) } else { 0 });
        if !self.is_active {
            self.streams = None;
        }
    }
}

fn get_peer(side: Side) -> Side {
    if side == Side::Orig { Side::Resp } else { Side::Orig }
}
