//! The commands around the store and the broker.

mod publish;
mod retrain;
mod serve;
mod worker;

pub use serve::ListenArgs;
pub use worker::{is_broker_url, run_worker};

/// A command that works on a store or with a broker.
#[derive(clap::Subcommand)]
pub enum Command {
    Serve(serve::Args),
    Retrain(retrain::Args),
    Publish(publish::Args),
}

impl Command {
    /// Runs the command.
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Serve(args) => serve::run(args),
            Self::Retrain(args) => retrain::run(args),
            Self::Publish(args) => publish::run(args),
        }
    }
}
