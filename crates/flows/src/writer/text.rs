//! The text formats.

use std::io::{self, Write};

use super::line::{HeaderCollector, LineWriter};
use super::{Encoder, Row, RowContent};

const FLUSH_THRESHOLD_BYTES: usize = 64 << 10;

/// A text format with one line for each flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextFormat {
    /// Tab-separated, under Zeek's header.
    Zeek,
    /// One object a line, without the unset fields.
    Json,
    /// Comma-separated, with a header row.
    Csv,
}

pub struct TextEncoder<'a> {
    format: TextFormat,
    out: Box<dyn Write + 'a>,
    pending: Vec<u8>,
}

impl<'a> TextEncoder<'a> {
    pub fn new(format: TextFormat, out: Box<dyn Write + 'a>) -> Self {
        Self { format, out, pending: Vec::with_capacity(2 * FLUSH_THRESHOLD_BYTES) }
    }

    fn write_pending(&mut self) -> io::Result<()> {
        let written = self.out.write_all(&self.pending);
        self.pending.clear();
        written
    }
}

impl Encoder for TextEncoder<'_> {
    fn begin(&mut self, first: Row) -> io::Result<()> {
        let mut header = HeaderCollector::default();
        first.visit_columns(&mut header);
        let (names, types): (Vec<_>, Vec<_>) = header.0.into_iter().unzip();
        let text = match self.format {
            TextFormat::Zeek => format!(
                "#separator \\x09\n#set_separator\t,\n#empty_field\t(empty)\n#unset_field\t-\n#path\t{}\n#fields\t{}\n#types\t{}\n",
                if matches!(first.content, RowContent::Record) { "conn" } else { "features" },
                names.join("\t"),
                types.join("\t")
            ),
            TextFormat::Csv => names.join(",") + "\n",
            TextFormat::Json => String::new(),
        };
        self.pending.extend(text.bytes());
        Ok(())
    }

    fn write_row(&mut self, row: Row) -> io::Result<()> {
        // Each arm is compiled for its one format.
        match self.format {
            TextFormat::Zeek => write_line(TextFormat::Zeek, &mut self.pending, row),
            TextFormat::Json => {
                let has_labels = Row::new(row.flow, row.content).has_labels;
                write_line(TextFormat::Json, &mut self.pending, Row { has_labels, ..row });
            }
            TextFormat::Csv => write_line(TextFormat::Csv, &mut self.pending, row),
        }
        if self.pending.len() >= FLUSH_THRESHOLD_BYTES { self.write_pending() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.write_pending().and_then(|()| self.out.flush())
    }
}

#[inline(always)]
fn write_line(format: TextFormat, out: &mut Vec<u8>, row: Row) {
    let mut line = LineWriter::begin(format, out);
    row.visit_columns(&mut line);
    line.end();
}
