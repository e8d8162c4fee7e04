//! Keeps an interface's latest packets in a directory of pcapng files. A thread writes them, so that a slow disk never
//! delays capture.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

use flowwarden_common::files::create_private_directory;
use flowwarden_common::time::Micros;
use flowwarden_flows::{LinkType, PcapngWriter};

/// The buffer is this many files, of which the oldest is deleted when another starts.
const FILE_COUNT: usize = 16;
const MAX_CHUNK_BYTES: usize = 256 << 10;
const MAX_QUEUED_CHUNKS: usize = 32;
const FILE_PREFIX: &str = "packets-";
const FILE_SUFFIX: &str = ".pcapng";

pub struct PacketBuffer {
    /// Each chunk is a whole pcapng section, so that a file stays valid if one is dropped.
    chunk: Option<PcapngWriter<Vec<u8>>>,
    chunk_bytes: usize,
    sender: SyncSender<Vec<u8>>,
    thread: JoinHandle<()>,
    has_dropped: bool,
}

impl PacketBuffer {
    pub fn start(directory: &Path, max_bytes: u64) -> io::Result<Self> {
        create_private_directory(directory)?;
        let ((sender, chunks), directory) = (sync_channel(MAX_QUEUED_CHUNKS), directory.to_owned());
        let file_bytes = max_bytes / FILE_COUNT as u64;
        let thread = std::thread::Builder::new()
            .name("packet buffer".into())
            .spawn(move || write_chunks(&chunks, &directory, file_bytes))?;
        Ok(Self {
            chunk: None,
            chunk_bytes: MAX_CHUNK_BYTES.min(file_bytes as usize / 4),
            sender,
            thread,
            has_dropped: false,
        })
    }

    pub fn add_packet(&mut self, time: Micros, link: LinkType, bytes: &[u8], length: u32) {
        let chunk = self.chunk.get_or_insert_with(|| PcapngWriter::new(Vec::new()).expect("a vector takes any write"));
        chunk.write_packet(time, link, bytes, length).expect("a vector takes any write");
        if chunk.get_mut().len() >= self.chunk_bytes {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        let Some(mut chunk) = self.chunk.take() else { return };
        if self.sender.try_send(std::mem::take(chunk.get_mut())).is_err()
            && !std::mem::replace(&mut self.has_dropped, true)
        {
            tracing::warn!(
                "the disk is too slow for the packet buffer, which will lack some packets; detection is unaffected"
            );
        }
    }

    /// Waits until every packet is written.
    pub fn finish(mut self) {
        self.flush();
        drop(self.sender);
        _ = self.thread.join();
    }
}

fn write_chunks(chunks: &Receiver<Vec<u8>>, directory: &Path, file_bytes: u64) {
    let (mut current, mut is_failing) = (None::<(File, u64)>, false);
    for chunk in chunks {
        let size = chunk.len() as u64;
        let file = current.take().filter(|(_, written)| written + size <= file_bytes);
        let result =
            file.map_or_else(|| start_file(directory).map(|file| (file, 0)), Ok).and_then(|(mut file, written)| {
                // A partial chunk would hide those after it, and starting another file would delete an older one.
                let result = file.write_all(&chunk).inspect_err(|_| _ = file.set_len(written));
                current = Some((file, written + if result.is_ok() { size } else { 0 }));
                result
            });
        if let (Err(error), false) = (&result, is_failing) {
            tracing::warn!("cannot write the packet buffer in {}: {error}", directory.display());
        }
        is_failing = result.is_err();
    }
}

/// Deletes the oldest files, and creates the next. They are numbered, since the clock may step.
fn start_file(directory: &Path) -> io::Result<File> {
    let parse_number = |name: &str| name.strip_prefix(FILE_PREFIX)?.strip_suffix(FILE_SUFFIX)?.parse::<u32>().ok();
    let mut numbers: Vec<_> =
        directory.read_dir()?.flatten().filter_map(|entry| parse_number(entry.file_name().to_str()?)).collect();
    numbers.sort_unstable();
    let get_path = |number: u32| -> PathBuf { directory.join(format!("{FILE_PREFIX}{number:08}{FILE_SUFFIX}")) };
    for &number in &numbers[..numbers.len().saturating_sub(FILE_COUNT - 1)] {
        std::fs::remove_file(get_path(number))?;
    }
    let mut options = File::options();
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.append(true).create_new(true).open(get_path(numbers.last().map_or(1, |last| last.wrapping_add(1))))
}
