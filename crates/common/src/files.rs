//! Size-limited reads, atomic writes, and the handling of damaged files.

use std::fmt;
use std::fs::{DirBuilder, File, Metadata};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tempfile::TempPath;

use crate::text::Thousands;

/// Reads a whole file. One larger than `max_megabytes` is refused without being read.
pub fn read_with_limit(path: &Path, max_megabytes: u64) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    if file.metadata()?.len() > max_megabytes * 1_000_000 {
        return Err(build_limit_error(max_megabytes));
    }
    // A pipe has no length in its metadata.
    read_to_limit(file, max_megabytes)
}

/// Reads a whole text file in UTF-8 or UTF-16, gzipped or not. The limit applies before and after decompression.
pub fn read_text_with_limit(path: &Path, max_megabytes: u64) -> io::Result<String> {
    let mut bytes = read_with_limit(path, max_megabytes)?;
    if bytes.starts_with(&[0x1f, 0x8b]) {
        bytes = read_to_limit(flate2::read::MultiGzDecoder::new(&bytes[..]), max_megabytes)?;
    }
    let mut builder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    let text = read_to_limit(builder.utf8_passthru(true).strip_bom(true).build(&bytes[..]), max_megabytes)?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}

fn read_to_limit(reader: impl Read, max_megabytes: u64) -> io::Result<Vec<u8>> {
    let (limit, mut bytes) = (max_megabytes * 1_000_000, Vec::new());
    if reader.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(build_limit_error(max_megabytes));
    }
    Ok(bytes)
}

fn build_limit_error(max_megabytes: u64) -> io::Error {
    io::Error::other(format!("it is larger than the limit of {} MB", Thousands(max_megabytes)))
}

/// A reader that adds the number of bytes read to a shared counter.
pub struct CountingReader<R>(pub R, pub Arc<AtomicU64>);

impl<R: Read> Read for CountingReader<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out).inspect(|&count| _ = self.1.fetch_add(count as u64, Ordering::Relaxed))
    }
}

/// Creates `directory` and its parents with mode 0700, unless they exist.
pub fn create_private_directory(directory: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(directory)
}

/// The permissions of a new file. A file that replaces another keeps the old permissions.
#[derive(Clone, Copy)]
pub enum FileMode {
    /// Readable and writable by the owner only.
    Private = 0o600,
    /// As the umask allows.
    Default = 0o666,
}

/// A temporary file that is renamed to its destination by [`Self::commit`], and deleted if it is dropped before that.
pub struct AtomicFile {
    file: File,
    /// The temporary path and the destination; `None` for a device or a pipe.
    paths: Option<(TempPath, PathBuf)>,
}

impl AtomicFile {
    /// Creates one of the program's own files. Anything at `path` is replaced, even a symbolic link.
    pub fn new(path: &Path, mode: FileMode) -> io::Result<Self> {
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode as u32);
        let create = |name: &Path| options.write(true).create_new(true).open(name);
        let (file, name) =
            tempfile::Builder::new().prefix(".flowwarden").make_in(get_parent_directory(path), create)?.into_parts();
        if let Some(old) = path.symlink_metadata().ok().filter(|old| old.is_file()) {
            file.set_permissions(old.permissions())?;
        }
        Ok(Self { file, paths: Some((name, path.into())) })
    }

    /// Creates a file that the user named. A symbolic link is followed, and a device or a pipe is written directly.
    pub fn for_user_path(path: &Path, mode: FileMode) -> io::Result<Self> {
        match resolve_destination(path)? {
            Some(target) => Self::new(&target, mode),
            None => Ok(Self { file: File::create(path)?, paths: None }),
        }
    }

    /// The file to write to.
    pub fn file(&mut self) -> &mut File {
        &mut self.file
    }

    /// Writes `bytes`.
    pub fn with_contents(mut self, bytes: &[u8]) -> io::Result<Self> {
        self.file.write_all(bytes).map(|()| self)
    }

    /// Calls fsync, so that a power failure cannot leave a partial file.
    pub fn sync(self) -> io::Result<Self> {
        self.paths.iter().try_for_each(|_| self.file.sync_all()).map(|()| self)
    }

    /// Renames the file to its destination.
    pub fn commit(self) -> io::Result<()> {
        self.paths.map_or(Ok(()), |(name, target)| Ok(name.persist(target)?))
    }
}

/// The file that writing to `path` would replace or create; `None` for a device or a pipe.
pub fn resolve_destination(path: &Path) -> io::Result<Option<PathBuf>> {
    if path.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir()) {
        return Ok(None);
    }
    let resolve_in_parent =
        |_| Ok(get_parent_directory(path).canonicalize()?.join(path.file_name().unwrap_or_default()));
    path.canonicalize().or_else(resolve_in_parent).map(Some)
}

fn get_parent_directory(path: &Path) -> &Path {
    path.parent().filter(|directory| !directory.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Identifies a file independently of its name.
#[cfg(unix)]
pub type FileId = (u64, u64);
/// Identifies a file independently of its name.
#[cfg(not(unix))]
pub type FileId = Option<std::time::SystemTime>;

/// The device and inode of a file, or its creation time on other systems.
pub fn get_file_id(metadata: &Metadata) -> FileId {
    #[cfg(unix)]
    return (std::os::unix::fs::MetadataExt::dev(metadata), std::os::unix::fs::MetadataExt::ino(metadata));
    #[cfg(not(unix))]
    return metadata.created().ok();
}

/// A file that could not be read and was renamed.
#[derive(Clone, Debug)]
pub struct DamagedFile {
    /// Its new path.
    pub moved_to: PathBuf,
    /// Why it could not be read.
    pub cause: String,
}

impl fmt::Display for DamagedFile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a damaged file was set aside as {} ({}); running without it", self.moved_to.display(), self.cause)
    }
}

/// Renames `path` to `NAME.damaged`, or to `NAME.damaged.2` and so on if that exists.
pub fn set_aside(path: &Path, cause: &dyn fmt::Display) -> io::Result<DamagedFile> {
    let mut moved_to = path.with_added_extension("damaged");
    for number in 2.. {
        if !moved_to.exists() {
            break;
        }
        moved_to = path.with_added_extension(format!("damaged.{number}"));
    }
    std::fs::rename(path, &moved_to)?;
    Ok(DamagedFile { moved_to, cause: cause.to_string() })
}

/// Converts [`io::ErrorKind::NotFound`] to `None`.
pub fn ignore_not_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
