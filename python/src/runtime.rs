//! Running a library call without the GIL, on a thread pool, until it ends or Python receives a signal.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use flowwarden::Control;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::error::to_exception;

/// The thread count that selects Rayon's default: one thread per core, unless `RAYON_NUM_THREADS` is set.
pub const DEFAULT_THREAD_COUNT: usize = 0;
const SIGNAL_POLL_INTERVAL: Duration = Duration::from_millis(50);

struct CachedPool {
    process_id: u32,
    thread_count: usize,
    pool: ThreadPool,
}

/// The pools that no call is using. Rayon's global pool is never used, as its threads do not exist after a `fork`.
static IDLE_POOLS: Mutex<Vec<CachedPool>> = Mutex::new(Vec::new());

impl CachedPool {
    fn acquire(thread_count: usize) -> PyResult<Self> {
        let process_id = std::process::id();
        let mut pools = IDLE_POOLS.lock().unwrap_or_else(PoisonError::into_inner);
        match pools.iter().position(|idle| (idle.process_id, idle.thread_count) == (process_id, thread_count)) {
            Some(index) => Ok(pools.swap_remove(index)),
            None => {
                let pool = ThreadPoolBuilder::new().num_threads(thread_count).build().map_err(to_exception)?;
                Ok(Self { process_id, thread_count, pool })
            }
        }
    }

    fn release(self) {
        IDLE_POOLS.lock().unwrap_or_else(PoisonError::into_inner).push(self);
    }
}

/// Runs `call` on `thread_count` threads while the calling thread polls for signals. If a signal handler raises, as that
/// of Ctrl-C does, `call` is asked to stop and its result is discarded.
pub fn run_detached<T: Send>(
    py: Python<'_>,
    thread_count: usize,
    call: impl FnOnce(&Control) -> flowwarden::Result<T> + Send,
) -> PyResult<T> {
    let (cached, control) = (CachedPool::acquire(thread_count)?, &Control::default());
    let result = py.detach(|| {
        cached.pool.in_place_scope(|scope| {
            let (sender, receiver) = channel();
            scope.spawn(move |_| _ = catch_unwind(AssertUnwindSafe(|| sender.send(call(control)))));
            loop {
                match receiver.recv_timeout(SIGNAL_POLL_INTERVAL) {
                    Ok(result) => return result.map_err(to_exception),
                    Err(RecvTimeoutError::Disconnected) => {
                        return Err(PyRuntimeError::new_err("internal error in flowwarden; see standard error"));
                    }
                    Err(RecvTimeoutError::Timeout) => {
                        if let Some(Err(exception)) = Python::try_attach(|py| py.check_signals()) {
                            control.request_stop();
                            return Err(exception);
                        }
                    }
                }
            }
        })
    });
    cached.release();
    result
}
