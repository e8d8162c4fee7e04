//! Alert outputs.
//!
//! [`text`] and [`eve`] format an event. [`Outputs`] sends alerts to the configured files, syslog servers, webhooks and
//! MQTT brokers. Each receiver has a queue on disk and a delivery thread, so detection never waits for one.
//!
//! ```
//! use flowwarden_outputs::{Output, Outputs};
//!
//! let directory = tempfile::tempdir()?;
//! let mut outputs = Outputs::default();
//! outputs.configure(&[Output::Eve { path: directory.path().join("eve.json") }], directory.path())?;
//! assert_eq!(outputs.get_status()[0].delivered, 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod delivery;
mod dispatch;
pub mod eve;
mod home_assistant;
mod mqtt;
mod notification;
mod queued_output;
mod settings;
mod spool;
mod syslog;
pub mod text;
mod tls;
mod webhook;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use dispatch::{OutputStatus, Outputs};
pub use settings::Output;

/// The timeout of one delivery attempt.
const TIMEOUT: Duration = Duration::from_secs(10);

/// The result of configuring an output.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an output cannot be used. No message contains a secret.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages document the variants")]
pub enum Error {
    #[error("cannot use {path}")]
    File { path: PathBuf, source: std::io::Error },
    #[error("{0}")]
    Setting(String),
    #[error(transparent)]
    Secret(#[from] flowwarden_common::secret::SecretError),
}

impl Error {
    fn from_file(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |source| Self::File { path: path.into(), source }
    }
}

fn default_notifying_severity() -> u8 {
    2
}
