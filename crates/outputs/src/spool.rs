//! A bounded queue on disk: one file for each message, named by its sequence number. While the disk cannot be written,
//! messages are kept in memory.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};

use flowwarden_common::files::{AtomicFile, FileMode, create_private_directory};

struct QueuedMessage {
    sequence_number: u64,
    /// The message, if it is not on disk.
    unsaved: Option<Vec<u8>>,
}

pub struct Spool {
    directory: PathBuf,
    messages: VecDeque<QueuedMessage>,
    next_sequence_number: u64,
    capacity: usize,
    /// Messages lost because the queue was full or the receiver rejected them.
    pub dropped: u64,
}

/// The sequence numbers of the messages in `directory`, in ascending order.
pub fn list_sequence_numbers(directory: &Path) -> Vec<u64> {
    let names = directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
    let mut sequence_numbers: Vec<u64> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    sequence_numbers.sort_unstable();
    sequence_numbers
}

impl Spool {
    /// Opens the queue, with whatever an earlier run left in it.
    pub fn open(directory: PathBuf, capacity: usize) -> Self {
        let sequence_numbers = list_sequence_numbers(&directory).into_iter();
        let messages: VecDeque<_> =
            sequence_numbers.map(|sequence_number| QueuedMessage { sequence_number, unsaved: None }).collect();
        let next_sequence_number = messages.back().map_or(0, |last| last.sequence_number.saturating_add(1));
        Self { directory, messages, next_sequence_number, capacity, dropped: 0 }
    }

    pub fn len(&self) -> usize {
        self.messages.len()
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Renames the queue's directory. If that fails, the queue stays where it is.
    pub fn move_to(&mut self, directory: PathBuf) {
        if std::fs::rename(&self.directory, &directory).is_ok() || !self.directory.exists() {
            self.directory = directory;
        }
    }

    /// Adds a message. When the queue is full, the oldest is dropped.
    pub fn push(&mut self, message: Vec<u8>) {
        while let Some(oldest) = self.messages.front().filter(|_| self.messages.len() >= self.capacity) {
            self.remove(oldest.sequence_number);
            self.dropped += 1;
        }
        let sequence_number = self.next_sequence_number;
        let is_saved = write_private_file(&self.get_message_path(sequence_number), &message).is_ok();
        self.messages.push_back(QueuedMessage { sequence_number, unsaved: (!is_saved).then_some(message) });
        self.next_sequence_number = sequence_number.saturating_add(1);
    }

    /// Tries to write the messages that are only in memory. Returns how many still are.
    pub fn save_messages(&mut self) -> usize {
        for index in 0..self.messages.len() {
            let QueuedMessage { sequence_number, unsaved: Some(bytes) } = &self.messages[index] else { continue };
            if write_private_file(&self.get_message_path(*sequence_number), bytes).is_err() {
                break;
            }
            self.messages[index].unsaved = None;
        }
        self.messages.iter().filter(|message| message.unsaved.is_some()).count()
    }

    /// The oldest message and its sequence number. It stays queued until it is removed.
    pub fn peek_oldest(&self) -> Option<(u64, Vec<u8>)> {
        let QueuedMessage { sequence_number, unsaved } = self.messages.front()?;
        let read = || std::fs::read(self.get_message_path(*sequence_number)).unwrap_or_default();
        Some((*sequence_number, unsaved.clone().unwrap_or_else(read)))
    }

    /// Removes the oldest message, if it still has `sequence_number`.
    pub fn remove(&mut self, sequence_number: u64) {
        self.messages.pop_front_if(|oldest| oldest.sequence_number == sequence_number);
        _ = std::fs::remove_file(self.get_message_path(sequence_number));
    }

    fn get_message_path(&self, sequence_number: u64) -> PathBuf {
        self.directory.join(format!("{sequence_number:012}"))
    }
}

/// Messages describe a network's devices, so only the owner may read them.
pub fn write_private_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    path.parent().map_or(Ok(()), create_private_directory)?;
    AtomicFile::new(path, FileMode::Private)?.with_contents(bytes)?.commit()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_messages_survive_overflow_and_reopening() {
        let directory = tempfile::tempdir().unwrap();
        let mut spool = Spool::open(directory.path().into(), 3);
        (b'a'..=b'e').for_each(|byte| spool.push(vec![byte]));
        assert_eq!(spool.dropped, 2);
        let mut spool = Spool::open(directory.path().into(), 3);
        let rest: Vec<_> =
            std::iter::from_fn(|| spool.peek_oldest().inspect(|(sequence_number, _)| spool.remove(*sequence_number)))
                .flat_map(|(_, bytes)| bytes)
                .collect();
        assert_eq!(rest, b"cde");
    }
}
