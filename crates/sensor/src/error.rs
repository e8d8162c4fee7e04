//! Errors that prevent a sensor from starting or continuing.

use std::error::Error as _;
use std::io;

/// The result of starting or running a sensor.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A sensor error, with a hint where one helps.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages document the variants")]
pub enum Error {
    #[error("{0}")]
    Setting(String),
    #[error("blocking needs a live input")]
    BlockingWithoutLiveInput,
    #[error("with blocking on, anyone who can send NetFlow could have hosts blocked")]
    BlockingWithAnyExporter,
    #[error("capturing on an interface needs Linux")]
    CaptureUnsupported,
    #[error("standard output was closed, and the alerts have no other destination")]
    OutputClosed,
    #[error("cannot {action}")]
    Io { action: String, source: io::Error },
    #[error(transparent)]
    Console(#[from] flowwarden_console::Error),
    #[error(transparent)]
    Cluster(#[from] flowwarden_cluster::Error),
    #[error(transparent)]
    Traffic(#[from] flowwarden_flows::Error),
    #[error(transparent)]
    Model(#[from] flowwarden_models::Error),
    #[error(transparent)]
    Detect(#[from] flowwarden_detect::Error),
    #[error(transparent)]
    Output(#[from] flowwarden_outputs::Error),
    #[error(transparent)]
    Firewall(#[from] flowwarden_firewall::Error),
    #[error(transparent)]
    Store(#[from] flowwarden_store::Error),
}

impl Error {
    /// For `map_err`: displays "cannot `action`", with the I/O error as its source.
    pub(crate) fn from_io(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        |source| Self::Io { action: action.into(), source }
    }

    /// The message and its causes on one line, for a log.
    pub(crate) fn to_log_line(&self) -> String {
        let causes = std::iter::successors(self.source(), |&cause| cause.source());
        causes.fold(self.to_string(), |text, cause| format!("{text}: {cause}")).replace("\n ", ";")
    }
}
