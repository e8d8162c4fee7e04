//! Copies selected packets out of captures.

use std::io::Write;

use super::files::OpenedInput;
use super::{InputReader, Inputs};
use crate::{Error, PacketFilter, PcapngWriter, Result};

impl Inputs {
    /// Writes the packets that match `filter` to `output` as pcapng, and returns their number. Logs have no packets, and
    /// a capture that is cut short, as one that is still being written, is read as far as it goes.
    pub fn extract_packets(&self, filter: &PacketFilter, output: impl Write) -> Result<u64> {
        let (mut writer, mut packet_count) = (PcapngWriter::new(output).map_err(Error::Output)?, 0);
        for file in &self.0.files {
            let OpenedInput::Bytes(buffer) = file.open()? else { continue };
            let InputReader::Capture(mut capture) = InputReader::new(buffer)? else { continue };
            loop {
                let mut written = Ok(());
                let damage = capture.drain(|record| {
                    if written.is_ok() && filter.matches(record.time, record.link, record.bytes, record.length) {
                        written = writer.write_packet(record.time, record.link, record.bytes, record.length);
                        packet_count += 1;
                    }
                });
                written.map_err(Error::Output)?;
                if damage.is_some() || capture.refill()?.is_some() {
                    break;
                }
            }
        }
        writer.get_mut().flush().map_err(Error::Output)?;
        Ok(packet_count)
    }
}
