//! The members of zip and tar archives. Each is a byte range of its archive, so several can be read at once.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, PoisonError};

use flate2::CrcReader;
use flate2::read::DeflateDecoder;
use zip::CompressionMethod;

use super::{Content, Reader, decompress, open_reader};
use crate::files::CountingReader;
use crate::text::{Thousands, escape_unprintable};

const MAX_MEMBERS: usize = 100_000;
const MAX_NAME_BYTES: usize = 512;
const TAR_NAME_BYTES: usize = 100;
const TAR_MAGIC_RANGE: std::ops::Range<usize> = 257..262;

#[derive(Clone, Copy)]
pub(super) enum ArchiveFormat {
    Zip,
    Tar,
}

impl ArchiveFormat {
    pub fn detect(head: &[u8]) -> Option<Self> {
        match head {
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Some(Self::Zip),
            _ => (has_tar_name(head) && head.get(TAR_MAGIC_RANGE) == Some(b"ustar")).then_some(Self::Tar),
        }
    }
}

/// Whether more bytes are needed to tell that `head` is not a tar header.
pub(super) fn may_start_tar(head: &[u8]) -> bool {
    head.len() < TAR_MAGIC_RANGE.end && has_tar_name(head)
}

/// Whether `head` starts with a file name that is padded with zeros.
fn has_tar_name(head: &[u8]) -> bool {
    let field = &head[..head.len().min(TAR_NAME_BYTES)];
    !field.contains(&b'\n') && field.iter().skip_while(|&&byte| byte != 0).all(|&byte| byte == 0)
}

#[derive(Clone)]
pub(super) enum ArchiveFile {
    /// Opened for each read, so that a directory of archives holds no file descriptors.
    Named(Arc<Path>),
    Temporary(Arc<Mutex<File>>),
}

impl ArchiveFile {
    fn open_at(&self, position: u64) -> io::Result<FileCursor> {
        let file = match self {
            Self::Named(path) => Arc::new(File::open(path)?.into()),
            Self::Temporary(file) => file.clone(),
        };
        Ok(FileCursor { file, position })
    }
}

/// A position of its own in a shared file.
struct FileCursor {
    file: Arc<Mutex<File>>,
    position: u64,
}

impl FileCursor {
    fn run_at_position<T>(&mut self, operation: impl FnOnce(&mut File) -> io::Result<T>) -> io::Result<T> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(self.position))?;
        let result = operation(&mut file)?;
        self.position = file.stream_position()?;
        Ok(result)
    }
}

impl Read for FileCursor {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.run_at_position(|file| file.read(out))
    }
}

impl Seek for FileCursor {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        self.run_at_position(|file| file.seek(target))
    }
}

/// A file in an archive.
#[derive(Clone)]
pub struct Member {
    /// Its path in the archive, in printable ASCII.
    pub name: String,
    /// The bytes that it takes in the archive.
    pub stored_size: u64,
    file: ArchiveFile,
    offset: u64,
    zip_encoding: Option<ZipEncoding>,
}

#[derive(Clone, Copy)]
struct ZipEncoding {
    method: CompressionMethod,
    is_encrypted: bool,
    checksum: u32,
}

impl Member {
    /// Opens the member. The bytes read from the archive are added to `bytes_read`.
    pub fn open(&self, bytes_read: Arc<AtomicU64>) -> io::Result<Content> {
        let stored = self.file.open_at(self.offset)?.take(self.stored_size);
        let Some(encoding) = self.zip_encoding else { return open_reader(stored, bytes_read) };
        // The decoder is outside the counted reader, so a second counter follows the decoded bytes.
        let stored = CountingReader(stored, bytes_read);
        let decoded: Reader = match encoding.method {
            _ if encoding.is_encrypted => return Err(io::Error::other("it is encrypted; unpack the archive first")),
            CompressionMethod::STORE => Box::new(stored),
            CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(stored)),
            CompressionMethod::BZIP2 | CompressionMethod::ZSTD | CompressionMethod::XZ => decompress(stored)?.0,
            _ => return Err(io::Error::other("its zip compression method is not supported; unpack the archive first")),
        };
        open_reader(VerifiedReader { reader: CrcReader::new(decoded), checksum: encoding.checksum }, Arc::default())
    }
}

/// Fails at the end of the stream unless its CRC-32 is `checksum`.
struct VerifiedReader {
    reader: CrcReader<Reader>,
    checksum: u32,
}

impl Read for VerifiedReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        match self.reader.read(out)? {
            0 if !out.is_empty() && self.reader.crc().sum() != self.checksum => {
                Err(io::Error::new(io::ErrorKind::InvalidData, "its checksum is wrong"))
            }
            length => Ok(length),
        }
    }
}

pub(super) fn list_members(format: ArchiveFormat, file: &ArchiveFile) -> io::Result<Vec<Member>> {
    let mut members = Vec::new();
    let mut cursor = file.open_at(0)?;
    let archive_size = cursor.seek(SeekFrom::End(0))?;
    cursor.rewind()?;
    let mut add_member = |name: &[u8], offset: u64, stored_size: u64, zip_encoding| {
        if offset.saturating_add(stored_size) > archive_size {
            return Err(io::Error::other("it is cut off"));
        }
        if members.len() == MAX_MEMBERS {
            let limit = Thousands(MAX_MEMBERS as u64);
            return Err(io::Error::other(format!("it has more than the limit of {limit} files")));
        }
        // macOS adds a hidden file of metadata for each file.
        if !name.rsplit(|&byte| byte == b'/').next().is_some_and(|file_name| file_name.starts_with(b".")) {
            let name = escape_unprintable(&name[name.len().saturating_sub(MAX_NAME_BYTES)..]).into();
            members.push(Member { name, stored_size, file: file.clone(), offset, zip_encoding });
        }
        Ok(())
    };
    let mut add_members = |cursor| match format {
        ArchiveFormat::Zip => {
            let mut archive = zip::ZipArchive::new(BufReader::new(cursor))?;
            for index in 0..archive.len() {
                let entry = archive.by_index_raw(index)?;
                let encoding = ZipEncoding {
                    method: entry.compression(),
                    is_encrypted: entry.encrypted(),
                    checksum: entry.crc32(),
                };
                if let Some(offset) = entry.data_start().filter(|_| entry.is_file()) {
                    add_member(entry.name_raw(), offset, entry.compressed_size(), Some(encoding))?;
                }
            }
            Ok(())
        }
        ArchiveFormat::Tar => tar::Archive::new(cursor).entries_with_seek()?.try_for_each(|entry| {
            let entry = entry?;
            match entry.header().entry_type() {
                tar::EntryType::Regular | tar::EntryType::Continuous => {
                    add_member(&entry.path_bytes(), entry.raw_file_position(), entry.size(), None)
                }
                tar::EntryType::GNUSparse => Err(io::Error::other("it has a sparse file; unpack it first")),
                _ => Ok(()),
            }
        }),
    };
    add_members(cursor).map_err(|error: io::Error| {
        io::Error::other(format!("the archive cannot be listed: {}", escape_unprintable(error.to_string().as_bytes())))
    })?;
    Ok(members)
}
