//! Reads and decompresses a file on a thread of its own.

use std::io::{self, BufRead, Cursor, ErrorKind, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel, sync_channel};

const CHUNK_BYTES: usize = 256 << 10;
const MAX_WAITING_CHUNKS: usize = 8;

/// Its thread ends at the end of the content, at the first error, or when this is dropped.
pub struct ReadAhead {
    /// The content, each chunk with the position in the file after it. An empty chunk ends it.
    chunks: Receiver<io::Result<(Vec<u8>, u64)>>,
    recycler: Sender<Vec<u8>>,
    current: Cursor<Vec<u8>>,
    has_ended: bool,
    file_position: Arc<AtomicU64>,
}

impl ReadAhead {
    /// `source` updates `source_position`, and the result updates `file_position` as far as it has been read itself.
    pub fn new(
        mut source: Box<dyn Read + Send>,
        source_position: Arc<AtomicU64>,
        file_position: Arc<AtomicU64>,
    ) -> Self {
        let ((sender, chunks), (recycler, recycled)) = (sync_channel(MAX_WAITING_CHUNKS), channel());
        std::thread::spawn(move || {
            loop {
                let mut bytes: Vec<u8> = recycled.try_recv().unwrap_or_default();
                let error = fill_chunk(&mut source, &mut bytes).err();
                let (is_last, position) = (bytes.is_empty(), source_position.load(Ordering::Relaxed));
                if (!is_last || error.is_none()) && sender.send(Ok((bytes, position))).is_err() {
                    return;
                }
                if let Some(error) = error {
                    _ = sender.send(Err(error));
                    return;
                }
                if is_last {
                    return;
                }
            }
        });
        Self { chunks, recycler, current: Cursor::default(), has_ended: false, file_position }
    }
}

/// Replaces `bytes` with the next chunk, or with what preceded an error. Unlike `read_to_end`, it does not zero a
/// recycled buffer.
fn fill_chunk(source: &mut dyn Read, bytes: &mut Vec<u8>) -> io::Result<()> {
    bytes.resize(CHUNK_BYTES, 0);
    let (mut length, mut result) = (0, Ok(()));
    while length < CHUNK_BYTES && result.is_ok() {
        match source.read(&mut bytes[length..]) {
            Ok(0) => break,
            Ok(count) => length += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => result = Err(error),
        }
    }
    bytes.truncate(length);
    result
}

impl Read for ReadAhead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.fill_buf()?.is_empty() && !self.has_ended {
            let (bytes, position) =
                self.chunks.recv().map_err(|_| io::Error::other("its reading thread has failed"))??;
            self.has_ended = bytes.is_empty();
            self.file_position.store(position, Ordering::Relaxed);
            _ = self.recycler.send(std::mem::replace(&mut self.current, Cursor::new(bytes)).into_inner());
        }
        self.current.read(buffer)
    }
}
