//! Finds the files into which a log was rotated while nobody was reading it.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::log_file::{LogFile, is_compressed};
use super::positions::FilePosition;

/// The number of latest archives that are searched: six weeks of hourly ones.
const MAX_CANDIDATES: usize = 1000;
/// An archive that is named by its time has at least this many digits, which tells it from another numbered log.
const MIN_TIMESTAMP_DIGITS: usize = 6;

/// The archive of `log_path` that has `position`, opened there, and the later archives, oldest first.
pub fn find_unread_archives(log_path: &Path, position: &FilePosition) -> Option<(LogFile, Vec<PathBuf>)> {
    let mut archives = list_archives(log_path)?;
    let (index, log) = archives
        .iter()
        .enumerate()
        .rev()
        .take(MAX_CANDIDATES)
        .find_map(|(index, path)| Some((index, LogFile::resume(path, position).ok()??)))?;
    Some((log, archives.split_off(index + 1)))
}

/// The archives of `log_path` that were modified since `time`, oldest first.
pub fn list_archives_since(log_path: &Path, time: SystemTime) -> Vec<PathBuf> {
    let mut archives = list_archives(log_path).unwrap_or_default();
    archives
        .retain(|path| path.metadata().and_then(|metadata| metadata.modified()).is_ok_and(|modified| modified >= time));
    archives
}

/// The archives beside the log, and in the dated directories beside its directory, as Zeek keeps them; oldest first.
fn list_archives(log_path: &Path) -> Option<Vec<PathBuf>> {
    let log_path = std::path::absolute(log_path).ok()?;
    let (directory, log_name) = (log_path.parent()?, log_path.file_name()?.to_str()?);
    let list_entries = |directory: &Path| directory.read_dir().into_iter().flatten().flatten();
    let dated_directories = directory
        .parent()
        .into_iter()
        .flat_map(list_entries)
        .filter(|entry| entry.path() != directory && entry.file_name().to_str().is_some_and(is_date));
    let directories = dated_directories.map(|entry| entry.path()).chain([directory.into()]);
    let mut archives: Vec<_> = directories
        .flat_map(|directory| list_entries(&directory))
        .filter(|entry| entry.file_name().to_str().is_some_and(|name| is_archive_name(name, log_name)))
        .filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path())))
        // While an archive is being compressed, both forms exist.
        .filter(|(_, path)| !is_compressed(path) || !path.with_extension("").exists())
        .collect();
    archives.sort();
    Some(archives.into_iter().map(|(_, path)| path).collect())
}

fn is_date(name: &str) -> bool {
    name.len() == "2027-01-02".len() && name.chars().all(|c| c.is_ascii_digit() || c == '-')
}

/// For `conn.log`: `conn.log.1`, `conn.log-20270102.gz`, `conn.2027-01-02-09-00-00.log` or `conn.09:00:00-10:00:00.log.gz`.
fn is_archive_name(name: &str, log_name: &str) -> bool {
    let count_digits_after = |prefix: &str| {
        let suffix = name.strip_prefix(prefix)?.strip_prefix(['.', '-', '_'])?;
        suffix.starts_with(|c: char| c.is_ascii_digit()).then(|| suffix.matches(|c: char| c.is_ascii_digit()).count())
    };
    let stem = log_name.rsplit_once('.').map_or(log_name, |(stem, _)| stem);
    count_digits_after(log_name).is_some() || count_digits_after(stem) >= Some(MIN_TIMESTAMP_DIGITS)
}

#[cfg(test)]
mod tests {
    use super::is_archive_name;

    #[test]
    fn archives_are_told_from_other_logs() {
        for name in
            ["conn.log.1", "conn.log-20270102.gz", "conn.2027-01-02-09-00-00.log", "conn.09:00:00-10:00:00.log.gz"]
        {
            assert!(is_archive_name(name, "conn.log"), "{name}");
        }
        for name in ["conn.log", "conn-2.log", "conn-summary.09:00:00-10:00:00.log.gz", "conn.log.bak", "dns.log.1"] {
            assert!(!is_archive_name(name, "conn.log"), "{name}");
        }
    }
}
