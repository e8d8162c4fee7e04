//! The operator's console: a JSON API over a store, and the dashboard that is built on it.
//!
//! [`spawn`] serves both on their own thread. Every request passes the `guard` first. The handlers in `api` only read
//! and write the store: a block is a request that the sensor finds there. The dashboard is the plain JavaScript in
//! `assets/`, compiled into the binary.

mod api;
mod api_error;
mod assets;
mod guard;
mod server;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use flowwarden_common::secret::Secret;
use serde::Deserialize;
pub use server::{Server, spawn};

/// The console's listen address and access control.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConsoleSettings {
    /// The address and port.
    pub listen: SocketAddr,
    /// The bearer token. It is required off loopback, and with `hosts`.
    pub token: Option<Secret>,
    /// The names under which the console is reached, besides `localhost` and its addresses.
    pub hosts: Vec<String>,
    /// The address at which the operator opens the console, for the links in notifications.
    pub url: Option<String>,
}

impl Default for ConsoleSettings {
    fn default() -> Self {
        Self { listen: (Ipv4Addr::LOCALHOST, 8417).into(), token: None, hosts: Vec::new(), url: None }
    }
}

impl ConsoleSettings {
    /// Validates the settings without binding the port.
    pub fn check(&self) -> Result<(), Error> {
        guard::Guard::new(self).map(drop)
    }
}

/// Why the console cannot start.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages document the variants")]
pub enum Error {
    #[error("a console that others can reach ({0}) needs a token")]
    NoToken(String),
    #[error(
        "the console's token must be at least {} printable ASCII characters, with no space",
        guard::MIN_TOKEN_LENGTH
    )]
    WeakToken,
    #[error("cannot read the console's token")]
    Token(#[from] flowwarden_common::secret::SecretError),
    #[error("the console cannot listen on {addr}")]
    Listen { addr: SocketAddr, source: io::Error },
    #[error(transparent)]
    Store(#[from] flowwarden_store::Error),
}
