//! The bytes of one input, decompressed and read in large chunks.

use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use flowwarden_common::unpack::{self, Content};

use super::read_ahead::ReadAhead;
use crate::logs::ParquetRows;
use crate::{Error, Result};

/// Small enough to stay in the CPU cache between reading and parsing.
const CHUNK_BYTES: usize = 128 << 10;

pub(crate) struct InputBuffer {
    name: String,
    reader: Box<dyn Read + Send>,
    bytes: Vec<u8>,
    start: usize,
    end: usize,
    is_truncated: bool,
    is_parquet: bool,
    is_compressed: bool,
    file_position: Arc<AtomicU64>,
}

impl InputBuffer {
    /// Opens a file, or standard input for `-`, and reads enough to detect its format.
    pub fn open(path: &Path) -> Result<Self> {
        let position = Arc::<AtomicU64>::default();
        Self::new(Self::get_display_name(path), unpack::open(path, position.clone()), position)
    }

    /// The name of `path` in messages.
    pub fn get_display_name(path: &Path) -> String {
        if path == Path::new("-") { "standard input".into() } else { path.display().to_string() }
    }

    /// `file_position` counts the bytes that `content` reads from its file.
    pub fn new(name: String, content: io::Result<Content>, file_position: Arc<AtomicU64>) -> Result<Self> {
        const MAX_MAGIC_BYTES: usize = 24;
        let is_parquet = matches!(content, Ok(Content::Parquet(_)));
        let is_compressed = matches!(content, Ok(Content::Stream { is_compressed: true, .. }));
        let reader = match content {
            Ok(Content::Stream { reader, .. }) => Ok(reader),
            Ok(Content::Parquet(file)) => ParquetRows::new(file).map(|rows| Box::new(rows) as _),
            Ok(Content::Archive(_)) => {
                return Err(Error::Unsupported { input: name, format: "an archive", advice: "unpack it first" });
            }
            Err(error) => Err(error),
        };
        let reader = reader.map_err(|source| Error::Read { input: name.clone(), source })?;
        let bytes = vec![0; CHUNK_BYTES];
        let mut buffer = Self {
            name,
            reader,
            bytes,
            start: 0,
            end: 0,
            is_truncated: false,
            is_parquet,
            is_compressed,
            file_position,
        };
        buffer.fill_to(MAX_MAGIC_BYTES)?;
        if buffer.data().is_empty() && buffer.is_truncated {
            return Err(Error::Read { input: buffer.name, source: io::Error::other("it is cut off before any data") });
        }
        if buffer.data().is_empty() { Err(Error::Empty { input: buffer.name }) } else { Ok(buffer) }
    }

    /// Inserts `decoder` between the file and this buffer, starting at the first unconsumed byte.
    pub fn wrap_reader<R: Read + Send + 'static>(&mut self, decoder: impl FnOnce(Box<dyn Read + Send>) -> R) {
        let rest = std::mem::replace(&mut self.reader, Box::new(io::empty()));
        self.reader = Box::new(decoder(Box::new(io::Cursor::new(self.data().to_vec()).chain(rest))));
        (self.start, self.end) = (0, 0);
    }

    /// Whether the bytes are computed from the file's. Otherwise, passing them between threads costs as much as reading.
    pub fn is_decoded(&self) -> bool {
        self.is_compressed || self.is_parquet
    }

    /// Moves the reading and the decompression to another thread.
    pub fn start_read_ahead(&mut self) {
        let position = Arc::new(AtomicU64::new(self.file_position()));
        let source_position = std::mem::replace(&mut self.file_position, position.clone());
        let source = std::mem::replace(&mut self.reader, Box::new(io::empty()));
        self.reader = Box::new(ReadAhead::new(source, source_position, position));
    }

    pub fn name(&self) -> String {
        self.name.clone()
    }

    /// The bytes read and not yet consumed.
    #[inline]
    pub fn data(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.start += count;
    }

    /// Whether a compressed stream ended prematurely.
    pub fn is_truncated(&self) -> bool {
        self.is_truncated
    }

    /// Whether the bytes are text that was converted from Parquet.
    pub fn is_parquet(&self) -> bool {
        self.is_parquet
    }

    /// The number of bytes read from the underlying file.
    pub fn file_position(&self) -> u64 {
        self.file_position.load(Ordering::Relaxed)
    }

    /// Reads one more chunk, growing the buffer if it is full. Returns false at the end of the input.
    pub fn refill(&mut self) -> Result<bool> {
        self.bytes.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        if self.end == self.bytes.len() {
            self.bytes.resize(2 * self.end, 0);
        }
        loop {
            match self.reader.read(&mut self.bytes[self.end..]) {
                Ok(count) => {
                    self.end += count;
                    return Ok(count > 0);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    (self.is_truncated, self.reader) = (true, Box::new(io::empty()));
                }
                Err(source) => return Err(Error::Read { input: self.name(), source }),
            }
        }
    }

    /// Reads until `size` bytes are buffered, or the input ends.
    pub fn fill_to(&mut self, size: usize) -> Result<()> {
        while self.data().len() < size && self.refill()? {}
        Ok(())
    }
}
