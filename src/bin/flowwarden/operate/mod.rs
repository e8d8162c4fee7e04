//! The operator's commands.

mod adapt;
mod baseline;
mod blocks;
mod built_in;
mod channel_model;
mod check;
mod config;
mod demo;
pub mod detect;
mod devices;
mod extract;
mod flows;
mod hints;
pub mod input;
mod manual;
mod score;
mod simulate;
pub mod terminal;
mod trial;

/// A command that works on traffic.
#[derive(clap::Subcommand)]
pub enum Command {
    Demo(demo::Args),
    Detect(detect::Args),
    Flows(flows::Args),
    Devices(devices::Args),
    Extract(extract::Args),
    Baseline(baseline::Args),
    Score(score::Args),
    Adapt(adapt::Args),
    Check(check::Args),
    Blocks(blocks::ListArgs),
    Unblock(blocks::UnblockArgs),
    Config(config::Args),
    Simulate(simulate::Args),
    Man(manual::ManArgs),
    Completions(manual::CompletionsArgs),
    #[command(hide = true)]
    TrainBuiltIn(built_in::Args),
    #[command(hide = true)]
    TrainChannelModel(channel_model::Args),
    #[command(hide = true, subcommand)]
    FieldTrial(trial::Trial),
}

impl Command {
    /// Runs the command.
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Demo(args) => demo::run(args),
            Self::Detect(args) => detect::run(args),
            Self::Flows(args) => flows::run(args),
            Self::Devices(args) => devices::run(args),
            Self::Extract(args) => extract::run(args),
            Self::Baseline(args) => baseline::run(args),
            Self::Score(args) => score::run(args),
            Self::Adapt(args) => adapt::run(args),
            Self::Check(args) => check::run(args),
            Self::Blocks(_) => blocks::list_blocks(),
            Self::Unblock(args) => blocks::lift_blocks(args),
            Self::Config(args) => config::run(args),
            Self::Simulate(args) => simulate::run(args),
            Self::Man(args) => manual::write_man_pages(args),
            Self::Completions(args) => manual::print_completions(args),
            Self::TrainBuiltIn(args) => built_in::run(args),
            Self::TrainChannelModel(args) => channel_model::run(args),
            Self::FieldTrial(trial) => trial::run(trial),
        }
    }
}

pub use hints::add_hint;
pub use terminal::init_logging;
