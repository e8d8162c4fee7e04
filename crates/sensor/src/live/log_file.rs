//! Reads a growing or an archived log in chunks of complete lines.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use std::time::SystemTime;

use flowwarden_common::files::{FileId, get_file_id};
use flowwarden_common::unpack::{self, COMPRESSED_EXTENSIONS};
use flowwarden_flows::logs::{LogLayout, MAX_LINE_BYTES};

use super::positions::FilePosition;

/// The rows of one chunk are one batch, so this bounds the memory of the batches in flight.
const CHUNK_BYTES: usize = 128 << 10;
const MAX_HEADER_LINES: usize = 100;

enum Content {
    Plain(File),
    /// A compressed archive, which is read forwards only.
    Compressed(unpack::Reader),
}

/// The result of reading a chunk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ChunkStatus {
    Read,
    AtEnd,
    /// The file no longer has the bytes before the position.
    Truncated,
}

pub struct LogFile {
    content: Content,
    pub id: FileId,
    /// When it was last modified before it was opened.
    pub modified: Option<SystemTime>,
    pub position: FilePosition,
    layout: LogLayout,
    /// The bytes after the position that have been read, which are not a complete line.
    partial_line: Vec<u8>,
}

impl LogFile {
    /// Opens a log at its start.
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        let content = match is_compressed(path) {
            true => Content::Compressed(unpack::decompress(file)?.0),
            false => Content::Plain(file),
        };
        Ok(Self {
            content,
            id: get_file_id(&metadata),
            modified: metadata.modified().ok(),
            position: FilePosition::default(),
            layout: LogLayout::default(),
            partial_line: Vec::new(),
        })
    }

    /// Opens a log at `position`, after parsing its header. `None` if it does not have the bytes before `position`.
    pub fn resume(path: &Path, position: &FilePosition) -> io::Result<Option<Self>> {
        let mut log = Self::open(path)?;
        match &mut log.content {
            Content::Plain(file) => _ = file.seek(SeekFrom::Start(position.tail_offset()))?,
            Content::Compressed(decoder) => _ = io::copy(&mut decoder.take(position.tail_offset()), &mut io::sink())?,
        }
        if log.content.read_up_to(position.tail.len())? != position.tail {
            return Ok(None);
        }
        let head = Self::open(path)?.content.read_up_to(position.offset.min(MAX_LINE_BYTES as u64) as usize)?;
        for line in BufReader::new(&head[..]).split(b'\n').take(MAX_HEADER_LINES) {
            _ = log.layout.parse_line(trim_line(String::from_utf8_lossy(&line?).trim_end()));
        }
        Ok(Some(Self { position: position.clone(), ..log }))
    }

    /// Passes the complete lines of one chunk to `on_line`. With `is_final`, the last line needs no terminator.
    pub fn read_chunk(
        &mut self,
        is_final: bool,
        on_line: &mut dyn FnMut(&mut LogLayout, &str),
    ) -> io::Result<ChunkStatus> {
        if let Content::Plain(file) = &mut self.content {
            file.seek(SeekFrom::Start(self.position.tail_offset()))?;
            self.partial_line.clear();
            if self.content.read_up_to(self.position.tail.len())? != self.position.tail {
                return Ok(ChunkStatus::Truncated);
            }
        }
        let mut bytes = std::mem::take(&mut self.partial_line);
        let length = loop {
            let new = self.content.read_up_to(CHUNK_BYTES)?;
            bytes.extend(&new);
            match bytes.iter().rposition(|&byte| byte == b'\n') {
                Some(last) => break last + 1,
                // A line beyond the limit is consumed in pieces, each counted as a bad row.
                None if bytes.len() >= MAX_LINE_BYTES || (new.is_empty() && is_final) => break bytes.len(),
                None if new.is_empty() => break 0,
                None => {}
            }
        };
        self.partial_line = bytes.split_off(length);
        for line in String::from_utf8_lossy(&bytes).lines() {
            on_line(&mut self.layout, trim_line(line));
        }
        self.position.advance(&bytes);
        Ok(if length > 0 { ChunkStatus::Read } else { ChunkStatus::AtEnd })
    }
}

impl Content {
    fn read_up_to(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let reader: &mut dyn Read = match self {
            Self::Plain(file) => file,
            Self::Compressed(decoder) => decoder,
        };
        let mut bytes = Vec::new();
        reader.take(length as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

/// Whether `path` is named as a compressed file. A growing log may be too short to tell by its content.
pub fn is_compressed(path: &Path) -> bool {
    COMPRESSED_EXTENSIONS.iter().any(|extension| path.extension() == Some(extension.as_ref()))
}

/// A writer that does not append leaves a hole of zeros after a truncation.
fn trim_line(line: &str) -> &str {
    line.trim_start_matches(['\0', '\u{feff}'])
}
