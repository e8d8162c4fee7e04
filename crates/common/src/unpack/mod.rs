//! Compressed files and archives, recognized by their content.
//!
//! [`open`] removes gzip, zstd, xz and bzip2 compression, and returns the [`Content`] inside. Text and captures are
//! streams. Archives and Parquet need random access, so one that is compressed or comes from a pipe is first copied to
//! a temporary file.

mod archive;
mod compression;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use self::archive::Member;
use self::archive::{ArchiveFile, ArchiveFormat};
use self::compression::PeekedReader;
pub use self::compression::{COMPRESSED_EXTENSIONS, decompress};
use crate::files::CountingReader;

/// A temporary file may have this many bytes, and [`MAX_EXPANSION`] more for each byte of its input.
const BASE_TEMPORARY_BYTES: u64 = 250_000_000;
const MAX_EXPANSION: u64 = 500;

/// A stream of bytes.
pub type Reader = Box<dyn Read + Send>;

/// What a file holds, inside any compression.
pub enum Content {
    /// Anything that can be read from start to end.
    Stream {
        /// The decompressed bytes.
        reader: Reader,
        /// Whether the file is compressed.
        is_compressed: bool,
    },
    /// The regular files of a zip or tar archive, except hidden ones.
    Archive(Vec<Member>),
    /// A Parquet file.
    Parquet(File),
}

/// Opens a file, or standard input for `-`. The bytes read from it are added to `bytes_read`.
pub fn open(path: &Path, bytes_read: Arc<AtomicU64>) -> io::Result<Content> {
    if path == Path::new("-") {
        return open_reader(io::stdin(), bytes_read);
    }
    let file = File::open(path)?;
    let seekable_path = file.metadata()?.is_file().then_some(path);
    detect_content(Box::new(file), seekable_path, bytes_read)
}

/// Opens a stream. The bytes read from it are added to `bytes_read`.
pub fn open_reader(reader: impl Read + Send + 'static, bytes_read: Arc<AtomicU64>) -> io::Result<Content> {
    detect_content(Box::new(reader), None, bytes_read)
}

fn detect_content(reader: Reader, seekable_path: Option<&Path>, bytes_read: Arc<AtomicU64>) -> io::Result<Content> {
    let start_count = bytes_read.load(Ordering::Relaxed);
    let (mut reader, is_compressed) = compression::remove_layers(Box::new(CountingReader(reader, bytes_read.clone())))?;
    let seekable_path = seekable_path.filter(|_| !is_compressed);
    let count_input = || bytes_read.load(Ordering::Relaxed) - start_count;
    reader.peek_while(archive::may_start_tar);
    if reader.head().starts_with(b"PAR1") {
        return seekable_path.map_or_else(|| copy_to_file(reader, count_input), File::open).map(Content::Parquet);
    }
    let Some(format) = ArchiveFormat::detect(reader.head()) else {
        return Ok(Content::Stream { reader: Box::new(reader), is_compressed });
    };
    let file = match seekable_path {
        Some(path) => ArchiveFile::Named(path.into()),
        None => ArchiveFile::Temporary(Arc::new(copy_to_file(reader, count_input)?.into())),
    };
    archive::list_members(format, &file).map(Content::Archive)
}

/// Copies `reader` to an unnamed temporary file. `count_input` returns the compressed bytes consumed so far.
fn copy_to_file(mut reader: PeekedReader, count_input: impl Fn() -> u64) -> io::Result<File> {
    let explain = |error: io::Error| {
        io::Error::other(format!("cannot unpack it in {} (set TMPDIR): {error}", std::env::temp_dir().display()))
    };
    let (mut file, mut chunk, mut size) = (tempfile::tempfile().map_err(explain)?, vec![0; 1 << 20], 0);
    loop {
        let length = match reader.read(&mut chunk) {
            Ok(0) => return Ok(file),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            read => read?,
        };
        size += length as u64;
        if size > BASE_TEMPORARY_BYTES + MAX_EXPANSION * count_input() {
            let message = format!("it unpacks to more than the limit of {MAX_EXPANSION} times its size");
            return Err(io::Error::other(message));
        }
        file.write_all(&chunk[..length]).map_err(explain)?;
    }
}
