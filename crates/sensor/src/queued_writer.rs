//! Writing to a pipe or a terminal without waiting for its reader.

use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const MAX_QUEUED_BYTES: usize = 16 << 20;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Queue {
    bytes: Vec<u8>,
    is_writing: bool,
    /// Whether a write was dropped since the queue was last empty.
    has_overflowed: bool,
    error: Option<io::ErrorKind>,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

impl Shared {
    fn lock_queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A writer that never blocks and never fails. A thread does the writing; beyond a limit, whole writes are dropped.
#[derive(Clone)]
pub struct QueuedWriter(Arc<Shared>);

impl QueuedWriter {
    /// Starts the thread that writes to `output`.
    pub fn start(mut output: impl Write + Send + 'static) -> Self {
        let shared = Arc::<Shared>::default();
        let writer = Self(shared.clone());
        std::thread::spawn(move || {
            loop {
                let filled = shared.changed.wait_while(shared.lock_queue(), |queue| queue.bytes.is_empty());
                let mut queue = filled.unwrap_or_else(PoisonError::into_inner);
                let bytes = std::mem::take(&mut queue.bytes);
                queue.is_writing = true;
                drop(queue);
                let written = output.write_all(&bytes).and_then(|()| output.flush());
                let mut queue = shared.lock_queue();
                (queue.is_writing, queue.error) = (false, written.err().map(|error| error.kind()));
                queue.has_overflowed &= !queue.bytes.is_empty();
                shared.changed.notify_all();
            }
        });
        writer
    }

    /// Whether the reader has closed the pipe.
    pub(crate) fn is_closed(&self) -> bool {
        self.0.lock_queue().error == Some(io::ErrorKind::BrokenPipe)
    }

    /// Why output is being lost, if it is.
    pub(crate) fn describe_fault(&self) -> Option<String> {
        let queue = self.0.lock_queue();
        queue.error.map(|kind| kind.to_string()).or(queue.has_overflowed.then(|| "nothing reads it".into()))
    }

    /// Waits briefly until everything has been written.
    pub fn drain(&self) {
        let is_busy = |queue: &mut Queue| queue.is_writing || !queue.bytes.is_empty();
        drop(self.0.changed.wait_timeout_while(self.0.lock_queue(), DRAIN_TIMEOUT, is_busy));
    }
}

impl Write for QueuedWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut queue = self.0.lock_queue();
        if queue.bytes.len() < MAX_QUEUED_BYTES {
            queue.bytes.extend(bytes);
            self.0.changed.notify_all();
        } else {
            queue.has_overflowed = true;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
