//! A Zeek conn log as a plain table of its own columns, for models that use no context.

use std::io::{self, Cursor, Read};
use std::path::Path;

use flowwarden_flows::{FlowWriter, TextFormat, logs};
use flowwarden_tables::Result;

/// The number of rows that are converted at a time.
const BATCH_ROWS: usize = 4096;

/// Reads a log in any of Zeek's formats as CSV.
pub(super) struct ZeekCsvReader {
    log: logs::LogReader,
    pending: Cursor<Vec<u8>>,
    has_header: bool,
}

impl ZeekCsvReader {
    pub fn open(path: &Path) -> Result<Self> {
        let log = logs::LogReader::open(path).map_err(super::to_table_error)?;
        Ok(Self { log, pending: Cursor::default(), has_header: false })
    }
}

impl Read for ZeekCsvReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.pending.position() == self.pending.get_ref().len() as u64 {
            let mut text = Vec::new();
            let mut writer = FlowWriter::new(TextFormat::Csv, &mut text);
            for flow in self.log.by_ref().take(BATCH_ROWS) {
                writer.write_flow(&flow.map_err(io::Error::other)?);
            }
            writer.finish()?;
            let header = memchr::memchr(b'\n', &text).filter(|_| self.has_header).map_or(0, |end| end + 1);
            (self.pending, self.has_header) = (Cursor::new(text.split_off(header)), true);
        }
        self.pending.read(out)
    }
}
