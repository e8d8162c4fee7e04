//! Blocking with nftables.
//!
//! A [`Blocker`] receives incident events, applies the safety rules to their block targets, and makes a [`Decision`]
//! for each. [`nftables`] owns the kernel tables, in which every block has a timeout. A thread runs `nft`, and compares
//! the tables with the blocker's list every second.
//!
//! ```
//! use flowwarden_firewall::{BlockSettings, Blocker};
//!
//! // A blocker for recorded traffic only reports what it would block.
//! let blocker = Blocker::for_recording(BlockSettings::default());
//! assert!(blocker.blocks().is_empty());
//! ```

mod blocker;
mod bridges;
mod command;
mod enforcer;
mod host;
pub mod nftables;
mod protected;

pub use blocker::{Block, BlockSettings, Blocker, Decision};

/// The result of a firewall operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the firewall cannot be read or changed.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages document the variants")]
pub enum Error {
    #[error("cannot run nft: {0}\n  install the nftables package")]
    Spawn(std::io::Error),
    #[error(
        "changing the firewall needs CAP_NET_ADMIN\n  run as root, or add it to AmbientCapabilities in the systemd unit"
    )]
    PermissionDenied,
    #[error("nft did not answer within {} s", command::NFT_TIMEOUT.as_secs())]
    Timeout,
    #[error("nft failed: {0}")]
    Command(String),
    #[error("cannot read nft's output: {0}")]
    Output(serde_json::Error),
}
