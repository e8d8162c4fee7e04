//! Stop and reload signals.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::{Error, Result};

/// The signals received so far. A second request to stop ends the process at once.
#[derive(Default)]
pub struct Signals {
    stop: Arc<AtomicBool>,
    reload: Arc<AtomicBool>,
}

impl Signals {
    /// Installs handlers for SIGINT, SIGTERM and SIGHUP.
    pub fn install() -> Result<Self> {
        let signals = Self::default();
        let register = || {
            for signal in [SIGINT, SIGTERM] {
                flag::register_conditional_default(signal, signals.stop.clone())?;
                flag::register(signal, signals.stop.clone())?;
            }
            #[cfg(unix)]
            flag::register(signal_hook::consts::SIGHUP, signals.reload.clone())?;
            Ok(())
        };
        register().map_err(Error::from_io("catch signals"))?;
        Ok(signals)
    }

    /// Whether a stop was requested.
    pub fn must_stop(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    /// Whether a reload was requested since the last call.
    pub fn take_reload(&self) -> bool {
        self.reload.swap(false, Ordering::Relaxed)
    }
}
