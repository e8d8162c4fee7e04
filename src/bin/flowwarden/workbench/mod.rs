//! The workbench commands. Each converts its arguments to options, makes one library call and prints the result.

mod compare;
pub mod data_args;
mod evaluate;
mod explain;
mod export;
mod hints;
mod inspect;
mod predict;
pub mod progress;
mod recipe_args;
mod recipes;
pub mod report;
mod reproduce;
mod shrink;
mod train;

/// A command that works on labelled data or on a model.
#[derive(clap::Subcommand)]
pub enum Command {
    Inspect(Box<inspect::Inspect>),
    Recipes(recipes::Recipes),
    Train(Box<train::Train>),
    Evaluate(Box<evaluate::Evaluate>),
    Predict(predict::Predict),
    Compare(Box<compare::Compare>),
    Explain(Box<explain::Explain>),
    Shrink(Box<shrink::Shrink>),
    Export(export::Export),
    Reproduce(reproduce::Reproduce),
}

impl Command {
    /// Runs the command.
    pub fn run(self) -> anyhow::Result<()> {
        let result = match self {
            Self::Inspect(command) => command.run(),
            Self::Recipes(command) => command.run(),
            Self::Train(command) => command.run(),
            Self::Evaluate(command) => command.run(),
            Self::Predict(command) => command.run(),
            Self::Compare(command) => command.run(),
            Self::Explain(command) => command.run(),
            Self::Shrink(command) => command.run(),
            Self::Export(command) => command.run(),
            Self::Reproduce(command) => command.run(),
        };
        result.map_err(hints::add_hint)
    }
}
