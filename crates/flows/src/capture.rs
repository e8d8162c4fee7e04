//! The pcap and pcapng containers.

use flowwarden_common::time::{MAX_TIMESTAMP, Micros, SECOND};
use pcap_parser::nom::Err::Incomplete;
use pcap_parser::{Block, LegacyPcapBlock, PcapHeader};

use crate::input::InputBuffer;
use crate::{Error, LinkType, Result, SkipCounts, SkipReason};

/// The size limit of a packet or block. Segmentation offload produces packets of up to 512 KiB.
const MAX_RECORD_BYTES: usize = 16 << 20;
const PCAPNG_MAGIC: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];

/// One packet of a capture.
pub(crate) struct PacketRecord<'a> {
    pub time: Micros,
    pub link: LinkType,
    pub bytes: &'a [u8],
    /// The frame's length on the wire; `bytes` may be truncated to the snapshot length.
    pub length: u32,
}

/// Why reading a capture stopped.
#[derive(PartialEq)]
pub(crate) enum EndState {
    Complete,
    Truncated,
    Damaged,
}

/// Reads the packets of one capture.
pub(crate) struct CaptureReader {
    buffer: InputBuffer,
    container: Container,
    /// Packets of a pcapng interface whose link type is not supported.
    pub skipped: SkipCounts,
}

enum Container {
    Pcap { header: PcapHeader, link: LinkType },
    Pcapng(Section),
}

#[derive(Default)]
struct Section {
    big_endian: bool,
    interfaces: Vec<Interface>,
    last_time: Micros,
    any_supported: bool,
    unsupported: Option<u32>,
}

struct Interface {
    link: Option<LinkType>,
    link_number: u32,
    ticks_per_second: u128,
    offset_seconds: i64,
}

enum ParseStep {
    Consumed(usize),
    NeedsMoreData,
    Damaged,
}

pub(crate) fn is_capture(header: &[u8]) -> bool {
    header.starts_with(&PCAPNG_MAGIC) || pcap_parser::parse_pcap_header(header).is_ok()
}

impl CaptureReader {
    /// `buffer` must start with a header that [`is_capture`] accepts.
    pub fn new(mut buffer: InputBuffer) -> Result<Self> {
        let container = match pcap_parser::parse_pcap_header(buffer.data()) {
            Ok((_, header)) => {
                // The upper bits describe frame check sequences, which are dropped anyway because IP lengths bound the
                // payload.
                let number = header.network.0 as u32 & 0xffff;
                let link = LinkType::from_number(number)
                    .ok_or_else(|| Error::LinkType { input: buffer.name(), link: number })?;
                buffer.consume(header.size());
                Container::Pcap { header, link }
            }
            Err(_) => Container::Pcapng(Section::default()),
        };
        Ok(Self { buffer, container, skipped: SkipCounts::default() })
    }

    /// Passes every completely buffered packet to `callback`. Returns `None` if [`Self::refill`] must be called next.
    #[inline]
    pub fn drain(&mut self, mut callback: impl FnMut(PacketRecord)) -> Option<EndState> {
        let mut data = self.buffer.data();
        let damaged = loop {
            let step = match &mut self.container {
                Container::Pcap { header, link } => parse_pcap_record(data, header, *link, &mut callback),
                Container::Pcapng(section) => section.parse_block(data, &mut self.skipped, &mut callback),
            };
            match step {
                ParseStep::Consumed(length) => data = &data[length..],
                ParseStep::NeedsMoreData => break data.len() > MAX_RECORD_BYTES,
                ParseStep::Damaged => break true,
            }
        };
        self.buffer.consume(self.buffer.data().len() - data.len());
        damaged.then_some(EndState::Damaged)
    }

    /// Reads more input. Returns `None` unless the end of the input was reached.
    pub fn refill(&mut self) -> Result<Option<EndState>> {
        if self.buffer.refill()? {
            return Ok(None);
        }
        if let Container::Pcapng(Section { any_supported: false, unsupported: Some(link), .. }) = self.container {
            return Err(Error::LinkType { input: self.buffer.name(), link });
        }
        Ok(Some(if self.buffer.data().is_empty() && !self.buffer.is_truncated() {
            EndState::Complete
        } else {
            EndState::Truncated
        }))
    }

    pub fn buffer(&self) -> &InputBuffer {
        &self.buffer
    }
}

#[inline]
fn parse_pcap_record(
    data: &[u8],
    header: &PcapHeader,
    link: LinkType,
    callback: &mut impl FnMut(PacketRecord),
) -> ParseStep {
    let parsed = if header.is_modified_format() {
        pcap_parser::parse_pcap_frame_modified(data)
    } else if header.is_bigendian() {
        pcap_parser::parse_pcap_frame_be(data)
    } else {
        pcap_parser::parse_pcap_frame(data)
    };
    match parsed {
        Ok((rest, LegacyPcapBlock { ts_sec, ts_usec, origlen, data: bytes, .. })) => {
            let fraction = if header.is_nanosecond_precision() { ts_usec / 1000 } else { ts_usec };
            callback(PacketRecord {
                time: Micros::from(ts_sec) * SECOND + Micros::from(fraction),
                link,
                bytes,
                length: origlen,
            });
            ParseStep::Consumed(data.len() - rest.len())
        }
        Err(Incomplete(pcap_parser::nom::Needed::Size(more))) if more.get() <= MAX_RECORD_BYTES => {
            ParseStep::NeedsMoreData
        }
        Err(_) => ParseStep::Damaged,
    }
}

impl Section {
    fn parse_block(
        &mut self,
        data: &[u8],
        skipped: &mut SkipCounts,
        callback: &mut impl FnMut(PacketRecord),
    ) -> ParseStep {
        let parse = if self.big_endian { pcap_parser::parse_block_be } else { pcap_parser::parse_block_le };
        let (rest, block) = match parse(data) {
            Ok(parsed) => parsed,
            Err(Incomplete(_)) => return ParseStep::NeedsMoreData,
            Err(_) => return ParseStep::Damaged,
        };
        let packet = match block {
            Block::SectionHeader(header) => {
                self.big_endian = header.big_endian();
                self.interfaces.clear();
                None
            }
            Block::InterfaceDescription(description) if self.interfaces.len() <= usize::from(u16::MAX) => {
                let number = description.linktype.0 as u32;
                let link = LinkType::from_number(number);
                self.any_supported |= link.is_some();
                self.unsupported = self.unsupported.or(link.is_none().then_some(number));
                let (base, power) =
                    (if description.if_tsresol < 128 { 10u128 } else { 2 }, description.if_tsresol & 127);
                // The library reads the offset as little-endian whatever the section's order.
                let offset = description.if_tsoffset;
                self.interfaces.push(Interface {
                    link,
                    link_number: number,
                    ticks_per_second: base.saturating_pow(power.into()),
                    offset_seconds: if self.big_endian { offset.swap_bytes() } else { offset },
                });
                None
            }
            Block::EnhancedPacket(packet) => {
                let ticks = u64::from(packet.ts_high) << 32 | u64::from(packet.ts_low);
                Some((packet.if_id as usize, Some(ticks), packet.data, packet.caplen, packet.origlen))
            }
            Block::SimplePacket(packet) => Some((0, None, packet.data, packet.origlen, packet.origlen)),
            _ => None,
        };
        if let Some((interface, ticks, padded, captured_length, length)) = packet {
            match self.interfaces.get(interface) {
                Some(interface @ Interface { link: Some(link), .. }) => {
                    self.last_time = ticks.map_or(self.last_time, |ticks| interface.convert_timestamp(ticks));
                    callback(PacketRecord {
                        time: self.last_time,
                        link: *link,
                        bytes: &padded[..padded.len().min(captured_length as usize)],
                        length,
                    });
                }
                Some(interface) => skipped.add(SkipReason::LinkType(interface.link_number), 1),
                None => skipped.add(SkipReason::Malformed, 1),
            }
        }
        ParseStep::Consumed(data.len() - rest.len())
    }
}

impl Interface {
    fn convert_timestamp(&self, ticks: u64) -> Micros {
        let micros = match self.ticks_per_second {
            1_000_000 => ticks.into(),
            1_000_000_000 => (ticks / 1000).into(),
            rate => (u128::from(ticks) * SECOND as u128 / rate) as i128,
        };
        (micros + i128::from(self.offset_seconds) * i128::from(SECOND)).clamp(0, MAX_TIMESTAMP.into()) as Micros
    }
}
