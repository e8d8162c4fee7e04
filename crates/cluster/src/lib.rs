//! Many sites on NATS JetStream.
//!
//! A [`Publisher`] sends one site's observations to the stream of flows, in batches. Any number of workers call
//! [`run_worker`]: each holds leases on its share of the sites, and runs a detection pipeline for each. The results go
//! to the stream of updates, from which a [`Collector`] fills the console's store.
//!
//! An update holds a site's events together with the offset in its flows that they account for, and the broker accepts
//! it only directly after the update that its worker last saw. So a worker that takes over a site resumes exactly where
//! the last one stopped, and one that has lost its site can add nothing. Leases only prevent workers from competing.

mod broker;
mod collector;
mod deduplicator;
mod publisher;
mod reader;
mod site_worker;
mod update_message;
mod wire;
mod worker;

use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;

pub use collector::Collector;
use flowwarden_common::secret::Secret;
pub use publisher::{OverflowPolicy, PublishCounts, Publisher};
use serde::Deserialize;
pub use worker::{WorkerConfig, run_worker};

/// The connection settings of the broker.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NatsSettings {
    /// `nats://HOST:PORT`, or `tls://HOST:PORT` to require TLS; comma-separated for a cluster.
    pub url: Option<String>,
    /// The name under which a sensor publishes.
    pub site: Option<String>,
    /// The user name.
    pub user: Option<String>,
    /// Its password.
    pub password: Option<Secret>,
    /// The certificate authority of the broker, if the system does not trust it. It implies TLS.
    pub ca_file: Option<PathBuf>,
    /// A client certificate in PEM. It implies TLS.
    pub cert_file: Option<PathBuf>,
    /// Its key.
    pub key_file: Option<PathBuf>,
    /// The size of a sensor's in-memory buffer while the broker is unreachable.
    pub buffer_mib: NonZeroU16,
    /// The lease timeout, after which another worker takes a dead worker's sites. The first worker sets it for all.
    pub lease_seconds: NonZeroU16,
    /// The size of the stream of flows when it is created; the stream of updates gets a quarter of it.
    pub stream_mib: NonZeroU32,
}

impl Default for NatsSettings {
    fn default() -> Self {
        let (buffer_mib, lease_seconds, stream_mib) =
            const { (NonZeroU16::new(32).unwrap(), NonZeroU16::new(10).unwrap(), NonZeroU32::new(4096).unwrap()) };
        Self {
            url: None,
            site: None,
            user: None,
            password: None,
            ca_file: None,
            cert_file: None,
            key_file: None,
            buffer_mib,
            lease_seconds,
            stream_mib,
        }
    }
}

/// The result of starting or stopping a publisher, worker or collector.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a publisher, worker or collector cannot start or finish. No message contains a secret.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages document the variants")]
pub enum Error {
    #[error("{0}")]
    Setting(String),
    #[error("the site needs a name of up to 64 letters, digits, `-` and `_`, other than `local`")]
    InvalidSiteName,
    #[error("cannot use the broker at {url}: {message}")]
    Broker { url: String, message: String },
    #[error(transparent)]
    Secret(#[from] flowwarden_common::secret::SecretError),
    #[error(transparent)]
    Detector(#[from] flowwarden_detect::Error),
    #[error(transparent)]
    Store(#[from] flowwarden_store::Error),
    #[error(transparent)]
    System(#[from] std::io::Error),
}

/// The result of an operation that is logged and retried on failure.
type RetryResult<T> = Result<T, async_nats::Error>;

/// Whether `name` is a valid subject token, and is not the name of a console's own sensor.
fn is_valid_site_name(name: &str) -> bool {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    is_plain && (1..=64).contains(&name.len()) && name != flowwarden_store::LOCAL
}

/// A random number that distinguishes this run of the program from any other.
fn generate_unique_id() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id())
}
