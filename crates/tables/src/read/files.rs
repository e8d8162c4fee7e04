//! File discovery, and opening of tables in any format.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use flowwarden_common::unpack::{self, COMPRESSED_EXTENSIONS, Content, Member};

use super::cells::TableSource;
use super::parquet::ParquetSource;
use super::text::TextSource;
use crate::{Error, Result};

const TABLE_EXTENSIONS: [&str; 9] = ["csv", "tsv", "tab", "arff", "parquet", "pq", "data", "gz", "binetflow"];

/// Whether a file found in a directory is a table, rather than documentation or a checksum.
pub fn is_table_file(path: &Path) -> bool {
    let is_known_text = || open_table(path, Arc::default()).is_ok_and(|source| source.preview().data_set.is_some());
    has_table_extension(path) || is_known_text()
}

fn has_table_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    TABLE_EXTENSIONS.iter().chain(&COMPRESSED_EXTENSIONS).any(|known| *known == extension)
}

/// The files to read for a list of files and directories.
#[derive(Clone, Debug)]
pub struct InputFiles {
    /// The data files.
    pub paths: Vec<PathBuf>,
    /// The names of the other files in the directories.
    pub skipped: Vec<String>,
}

impl InputFiles {
    /// Expands `paths`, walking directories in name order. `is_data_file` filters only the files in directories.
    pub fn find(paths: &[PathBuf], is_data_file: impl Fn(&Path) -> bool) -> Result<Self> {
        let (mut files, mut skipped) = (Vec::new(), Vec::new());
        for path in paths {
            if !path.is_dir() {
                files.push(path.clone());
                continue;
            }
            let previous_count = files.len();
            let is_visible =
                |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.');
            for entry in walkdir::WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(is_visible) {
                let entry =
                    entry.map_err(|error| Error::Io { file: path.display().to_string(), source: error.into() })?;
                match entry.path() {
                    file if !file.is_file() => {}
                    // A labels file is read together with its capture.
                    file if file.to_string_lossy().ends_with(".labels.csv") => {}
                    file if is_data_file(file) => files.push(file.into()),
                    file => skipped.push(file.display().to_string()),
                }
            }
            if files.len() == previous_count {
                return Err(Error::Invalid(format!(
                    "the directory {} contains no table, capture or log",
                    path.display()
                )));
            }
        }
        Ok(Self { paths: files, skipped })
    }
}

/// The name of `path` in messages.
pub(super) fn display_name(path: &Path) -> String {
    if path == Path::new("-") { "standard input".into() } else { path.display().to_string() }
}

/// Opens a file, or standard input for `-`. The number of bytes consumed is added to `bytes_read`.
pub(super) fn open_table(path: &Path, bytes_read: Arc<AtomicU64>) -> Result<Box<dyn TableSource>> {
    let name = display_name(path);

    let io_error = |source| Error::Io { file: name.clone(), source };
    let content = match unpack::open(path, bytes_read.clone()).map_err(io_error)? {
        Content::Archive(members) => select_table(&name, members)?.open(bytes_read).map_err(io_error)?,
        content => content,
    };
    match content {
        Content::Stream { reader, .. } => Ok(Box::new(TextSource::open(&name, reader)?)),
        Content::Parquet(file) => Ok(Box::new(ParquetSource::open(&name, file)?)),
        Content::Archive(_) => Err(Error::Invalid(format!("{name} holds another archive; unpack it first"))),
    }
}

/// The only member of the archive `name`, or its only table.
fn select_table(name: &str, mut members: Vec<Member>) -> Result<Member> {
    if members.len() > 1 {
        members.retain(|member| has_table_extension(Path::new(&member.name)));
    }
    let [member] = members.try_into().map_err(|tables: Vec<_>| {
        Error::Invalid(match tables.len() {
            0 => format!("{name} is an archive with no table; save a workbook as CSV"),
            count => format!("{name} is an archive of {count} tables; unpack it, and name the directory"),
        })
    })?;
    Ok(member)
}
