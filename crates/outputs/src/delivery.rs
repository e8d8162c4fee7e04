//! A thread that delivers one output's queue, so that a slow receiver never blocks detection.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::notification::Notification;
use crate::spool::Spool;

const MIN_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);
/// The longest delay that a receiver can ask for.
const MAX_DEFERRAL: Duration = Duration::from_secs(6 * 3600);
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(10);

/// A connection to a receiver. Every call times out within seconds.
pub trait Transport: Send {
    fn deliver(&mut self, notification: &Notification) -> Result<(), DeliveryError>;

    /// Called at the start and every few seconds, for a transport that keeps a connection open.
    fn maintain(&mut self) {}
}

pub enum DeliveryError {
    /// A retry may succeed.
    Transient(String),
    /// The receiver asks for a retry after this long.
    Deferred(String, Duration),
    /// The receiver will never accept this message.
    Permanent(String),
}

impl From<std::io::Error> for DeliveryError {
    fn from(error: std::io::Error) -> Self {
        Self::Transient(error.to_string())
    }
}

pub struct QueueState {
    /// The name of the output, for the log.
    pub name: String,
    pub spool: Spool,
    pub delivered: u64,
    pub is_failing: bool,
    /// A transport that replaces the current one before the next attempt.
    replacement: Option<Box<dyn Transport>>,
    is_stopped: bool,
}

#[derive(Clone)]
pub struct DeliveryWorker(Arc<(Mutex<QueueState>, Condvar)>);

impl DeliveryWorker {
    pub fn start(name: String, spool: Spool, transport: Box<dyn Transport>) -> Self {
        let state = QueueState { name, spool, delivered: 0, is_failing: false, replacement: None, is_stopped: false };
        let worker = Self(Arc::new((Mutex::new(state), Condvar::new())));
        let thread_handle = worker.clone();
        std::thread::spawn(move || thread_handle.run(transport));
        worker
    }

    pub fn lock_state(&self) -> MutexGuard<'_, QueueState> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn enqueue(&self, notification: &Notification) {
        self.lock_state().spool.push(serde_json::to_vec(notification).expect("a notification is plain data"));
        self.0.1.notify_all();
    }

    /// Replaces the transport, and retries the queued messages immediately.
    pub fn replace_transport(&self, transport: Box<dyn Transport>) {
        self.lock_state().replacement = Some(transport);
        self.0.1.notify_all();
    }

    /// Waits up to `timeout` while the receiver is draining the queue, and then stops the thread.
    pub fn stop(&self, timeout: Duration) {
        let is_busy = |state: &mut QueueState| state.spool.len() > 0 && !state.is_failing;
        let mut state = self.wait_while(timeout, is_busy);
        state.is_stopped = true;
        if let unsaved_count @ 1.. = state.spool.save_messages() {
            tracing::warn!("{}: {unsaved_count} unsent messages cannot be saved, and are lost", state.name);
        }
        self.0.1.notify_all();
    }

    fn wait_while(
        &self,
        timeout: Duration,
        condition: impl FnMut(&mut QueueState) -> bool,
    ) -> MutexGuard<'_, QueueState> {
        self.0.1.wait_timeout_while(self.lock_state(), timeout, condition).unwrap_or_else(PoisonError::into_inner).0
    }

    fn run(&self, mut transport: Box<dyn Transport>) {
        let mut retry_delay = MIN_RETRY_DELAY;
        loop {
            let (replacement, oldest, is_stopped) = {
                let mut state = self.lock_state();
                (state.replacement.take(), state.spool.peek_oldest(), state.is_stopped)
            };
            transport = replacement.unwrap_or(transport);
            let is_unchanged = |state: &QueueState| !state.is_stopped && state.replacement.is_none();
            let Some((sequence_number, bytes)) = oldest.filter(|_| !is_stopped) else {
                if is_stopped {
                    return;
                }
                transport.maintain();
                drop(self.wait_while(MAINTENANCE_INTERVAL, |state| is_unchanged(state) && state.spool.len() == 0));
                continue;
            };
            let notification = serde_json::from_slice(&bytes)
                .map_err(|_| DeliveryError::Permanent("a queued message is damaged".into()));
            let result = notification.and_then(|notification| transport.deliver(&notification));
            let mut state = self.lock_state();
            let is_failing = matches!(result, Err(DeliveryError::Transient(_) | DeliveryError::Deferred(..)));
            let (was_failing, name) = (std::mem::replace(&mut state.is_failing, is_failing), &state.name);
            match result {
                Ok(()) if was_failing => tracing::info!("{name} is receiving again"),
                Err(DeliveryError::Transient(ref message) | DeliveryError::Deferred(ref message, _))
                    if !was_failing =>
                {
                    tracing::warn!("{name}: {message}; its alerts are queued")
                }
                Err(DeliveryError::Permanent(ref message)) => {
                    tracing::warn!("{name}: {message}; that message was dropped");
                    state.spool.dropped += 1;
                }
                _ => {}
            }
            self.0.1.notify_all();
            if state.is_failing {
                state.spool.save_messages();
                drop(state);
                let deferral = if let Err(DeliveryError::Deferred(_, delay)) = result {
                    delay.min(MAX_DEFERRAL)
                } else {
                    Duration::ZERO
                };
                drop(self.wait_while(retry_delay.max(deferral), |state| is_unchanged(state)));
                retry_delay = MAX_RETRY_DELAY.min(2 * retry_delay);
            } else {
                state.spool.remove(sequence_number);
                state.delivered += u64::from(result.is_ok());
                retry_delay = MIN_RETRY_DELAY;
            }
        }
    }
}
