//! Writing flows, or their features, as Zeek TSV, JSON lines or CSV, or through any other [`Encoder`].

mod columns;
mod digits;
mod line;
mod pcapng;
mod row;
mod standard;
mod text;

use std::io::{self, Write};

pub use self::columns::{ColumnValues, FlowColumn, FlowColumns};
pub use self::line::ColumnVisitor;
pub use self::pcapng::PcapngWriter;
pub use self::row::{Row, RowContent};
pub use self::text::TextFormat;
use crate::Flow;

/// Encodes rows in one format.
pub trait Encoder {
    /// Starts the output. All rows have the columns of `first`.
    fn begin(&mut self, first: Row) -> io::Result<()>;

    /// Adds a row.
    fn write_row(&mut self, row: Row) -> io::Result<()>;

    /// Flushes the buffered rows, if the format can be read before it is complete.
    fn flush(&mut self) -> io::Result<()>;

    /// Ends the output.
    fn end(&mut self) -> io::Result<()> {
        self.flush()
    }
}

/// Writes rows of one type. A write error is stored until [`FlowWriter::take_error`], so that a sink need not handle
/// it.
pub struct FlowWriter<'a> {
    encoder: Box<dyn Encoder + 'a>,
    /// Whether rows have label columns; `None` until the output has started. The first row determines it.
    has_labels: Option<bool>,
    error: Option<io::Error>,
}

impl<'a> FlowWriter<'a> {
    /// Creates a writer of a text format.
    pub fn new(format: TextFormat, out: impl Write + 'a) -> Self {
        Self::with_encoder(text::TextEncoder::new(format, Box::new(out)))
    }

    /// Creates a writer that uses `encoder`.
    pub fn with_encoder(encoder: impl Encoder + 'a) -> Self {
        Self { encoder: Box::new(encoder), has_labels: None, error: None }
    }

    /// Writes a conn log's row.
    pub fn write_flow(&mut self, flow: &Flow) {
        self.write_row(Row::new(flow, RowContent::Record));
    }

    /// Writes a row, which must have the type of content of the first.
    #[inline]
    pub fn write_row(&mut self, row: Row) {
        let has_labels = self.has_labels.unwrap_or_else(|| self.begin(row));
        if self.error.is_none() {
            self.error = self.encoder.write_row(Row { has_labels, ..row }).err();
        }
    }

    /// Returns the stored write error, if any.
    pub fn take_error(&mut self) -> io::Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }

    /// Flushes all buffered rows.
    pub fn flush(&mut self) -> io::Result<()> {
        self.take_error().and_then(|()| self.encoder.flush())
    }

    /// Ends the output. If it has no rows, it gets the header of a conn log.
    pub fn finish(self) -> io::Result<()> {
        self.finish_with_header(Row::new(&Flow::default(), RowContent::Record))
    }

    /// Ends the output. If it has no rows, it gets the header of `example`.
    pub fn finish_with_header(mut self, example: Row) -> io::Result<()> {
        if self.has_labels.is_none() {
            self.begin(example);
        }
        self.take_error().and_then(|()| self.encoder.end())
    }

    #[cold]
    fn begin(&mut self, first: Row) -> bool {
        self.error = self.encoder.begin(first).err();
        *self.has_labels.insert(first.has_labels)
    }
}
