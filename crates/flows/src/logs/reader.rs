//! Reading a log from a file.

use std::borrow::Cow;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::IgnoredAny;

use super::{LogLayout, LogRecord, MAX_LINE_BYTES};
use crate::input::InputBuffer;
use crate::{Error, Flow, Result};

/// The header must be within this many lines of the start.
const MAX_PREAMBLE_LINES: usize = 100;
/// The bytes that show whether a file is a JSON array or indented JSON.
const PROBED_BYTES: usize = 16;

/// Reads the records of one log in row order. Reading can continue after an [`Error::Row`].
pub struct LogReader {
    buffer: InputBuffer,
    /// The number of lines that have been consumed.
    line: u64,
    /// Whether the rows are JSON objects in an array or over several lines, and not lines.
    has_objects: bool,
    layout: LogLayout,
}

impl LogReader {
    /// Opens a log, compressed or not; `-` is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(InputBuffer::open(path)?)
    }

    pub(crate) fn new(mut buffer: InputBuffer) -> Result<Self> {
        buffer.wrap_reader(|bytes| DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes));
        buffer.fill_to(PROBED_BYTES)?;
        let has_objects = match buffer.data().trim_ascii_start() {
            [b'[', rest @ ..] => rest.trim_ascii_start().starts_with(b"{"),
            start => matches!(start, [b'{', b'\r' | b'\n', ..]),
        };
        let mut reader = Self { buffer, line: 0, has_objects, layout: LogLayout::default() };
        let input = reader.buffer.name();
        for _ in 0..MAX_PREAMBLE_LINES {
            let length = match reader.find_next_row() {
                Ok(Some(length)) => length,
                Err(error @ Error::Read { .. }) => return Err(error),
                _ => break,
            };
            let line = String::from_utf8_lossy(&reader.buffer.data()[..length]);
            if let Some(layout) = LogLayout::detect(line.trim_ascii()) {
                if let Some(column) = layout.find_missing_column() {
                    return Err(Error::MissingColumn { input, column });
                }
                // A JSON line is a row as well as a header.
                if layout.separator.is_some() {
                    reader.consume(length);
                }
                return Ok(Self { layout, ..reader });
            }
            reader.consume(length);
        }
        Err(Error::Unrecognized { input })
    }

    /// Whether the log is in one of Zeek's own formats or JSON, rather than exported as a table.
    pub fn is_native(&self) -> bool {
        self.layout.is_native && !self.buffer.is_parquet()
    }

    pub(crate) fn layout(&self) -> &LogLayout {
        &self.layout
    }

    pub(crate) fn buffer(&self) -> &InputBuffer {
        &self.buffer
    }

    /// Whether the next row has yet to be read from the file.
    pub(crate) fn needs_refill(&self) -> bool {
        self.buffer.data().len() < 4096 && (self.has_objects || memchr::memchr(b'\n', self.buffer.data()).is_none())
    }

    /// The next record; `None` at the end of the log.
    #[inline]
    pub fn read_record(&mut self) -> Option<Result<LogRecord>> {
        loop {
            let length = match self.find_next_row() {
                Ok(length) => length?,
                Err(error) => return Some(Err(error)),
            };
            let (bytes, line) = (&self.buffer.data()[..length], self.line + 1);
            let text = str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed);
            let parsed = self.layout.parse_line(text.trim_end_matches(['\r', '\n']));
            self.consume(length);
            match parsed {
                Ok(Some(record)) => return Some(Ok(record)),
                Ok(None) => {}
                Err(message) => return Some(Err(Error::Row { input: self.buffer.name(), line, message })),
            }
        }
    }

    /// The length of the next row, once it is completely buffered.
    fn find_next_row(&mut self) -> Result<Option<usize>> {
        loop {
            if let Some(length) = if self.has_objects { self.find_object_end() } else { self.find_line_end() } {
                return Ok(Some(length));
            }
            if self.buffer.data().len() > MAX_LINE_BYTES {
                return Err(Error::LongLine { input: self.buffer.name(), line: self.line + 1, limit: MAX_LINE_BYTES });
            }
            if !self.buffer.refill()? {
                return Ok(Some(self.buffer.data().len()).filter(|&length| length > 0));
            }
        }
    }

    #[inline]
    fn find_line_end(&self) -> Option<usize> {
        let data = self.buffer.data();
        let offset = memchr::memchr2(b'\n', b'\r', data)?;
        match data[offset..] {
            [b'\r', b'\n', ..] => Some(offset + 2),
            // A carriage return that ends the buffer may be half of a line ending.
            [b'\r'] => None,
            _ => Some(offset + 1),
        }
    }

    /// Skips the punctuation of the array, and returns the length of the next object, or of the text before it.
    fn find_object_end(&mut self) -> Option<usize> {
        self.consume(self.buffer.data().iter().take_while(|byte| b"[], \t\r\n".contains(byte)).count());
        let data = self.buffer.data();
        let mut values = serde_json::Deserializer::from_slice(data).into_iter::<IgnoredAny>();
        match values.next()? {
            Ok(_) => Some(values.byte_offset()),
            Err(error) if error.is_eof() => None,
            Err(_) => Some(1 + memchr::memchr(b'{', &data[1..])?),
        }
    }

    #[inline]
    fn consume(&mut self, length: usize) {
        self.line +=
            if self.has_objects { memchr::memchr_iter(b'\n', &self.buffer.data()[..length]).count() as u64 } else { 1 };
        self.buffer.consume(length);
    }
}

/// Yields the rows that are whole flows.
impl Iterator for LogReader {
    type Item = Result<Flow>;

    fn next(&mut self) -> Option<Result<Flow>> {
        loop {
            match self.read_record()? {
                Ok(LogRecord::Flow(flow)) => return Some(Ok(flow)),
                Ok(_) => {}
                Err(error) => return Some(Err(error)),
            }
        }
    }
}
