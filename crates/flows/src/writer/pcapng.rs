//! Writing packets as pcapng, which unlike pcap holds several link types in one file.

use std::io::{self, Write};

use flowwarden_common::time::Micros;

use crate::LinkType;

const SECTION_HEADER: u32 = 0x0a0d_0d0a;
const INTERFACE_DESCRIPTION: u32 = 1;
const ENHANCED_PACKET: u32 = 6;
const BYTE_ORDER_MAGIC: u32 = 0x1a2b_3c4d;
/// The type and the length before a block's body, and the length after it.
const BLOCK_FRAME_BYTES: usize = 12;

/// Writes one section, with an interface for each link type.
pub struct PcapngWriter<W> {
    output: W,
    links: Vec<LinkType>,
}

impl<W: Write> PcapngWriter<W> {
    /// Writes the section's header.
    pub fn new(output: W) -> io::Result<Self> {
        let mut writer = Self { output, links: Vec::new() };
        // Version 1.0, and a section of unknown length.
        writer.write_block(SECTION_HEADER, &[BYTE_ORDER_MAGIC, 1, u32::MAX, u32::MAX], &[])?;
        Ok(writer)
    }

    /// `length` is the packet's length on the wire.
    pub fn write_packet(&mut self, time: Micros, link: LinkType, bytes: &[u8], length: u32) -> io::Result<()> {
        let interface = self.links.iter().position(|&known| known == link).unwrap_or(self.links.len());
        if interface == self.links.len() {
            self.links.push(link);
            self.write_block(INTERFACE_DESCRIPTION, &[link.to_number(), 0], &[])?;
        }
        let captured = bytes.len() as u32;
        self.write_block(
            ENHANCED_PACKET,
            &[interface as u32, (time >> 32) as u32, time as u32, captured, length.max(captured)],
            bytes,
        )
    }

    /// The destination.
    pub fn get_mut(&mut self) -> &mut W {
        &mut self.output
    }

    fn write_block(&mut self, block_type: u32, fields: &[u32], data: &[u8]) -> io::Result<()> {
        let padding = data.len().next_multiple_of(4) - data.len();
        let length = (BLOCK_FRAME_BYTES + 4 * fields.len() + data.len() + padding) as u32;
        for field in [block_type, length].iter().chain(fields) {
            self.output.write_all(&field.to_le_bytes())?;
        }
        self.output.write_all(data)?;
        self.output.write_all(&[0; 4][..padding])?;
        self.output.write_all(&length.to_le_bytes())
    }
}
