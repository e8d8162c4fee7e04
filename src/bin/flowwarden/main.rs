//! The command line. It parses arguments, calls the library and prints what they return.

mod console;
mod operate;
mod output;
mod workbench;

use std::io;
use std::num::NonZeroUsize;
use std::process::ExitCode;

use clap::Parser;
use flowwarden_models::evaluation::CountingAllocator;

/// Lets `shrink` and `compare` measure what memory a model takes.
#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// An intrusion detector for IoT networks, and a workbench to train and compare its models.
#[derive(Parser)]
#[command(version, max_term_width = 100)]
#[command(
    after_help = "Examples:\n  flowwarden demo\n  flowwarden detect -i eth1\n  flowwarden train flows.csv -o flows.model"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Threads to use [default: one a core]. The result does not depend on it
    #[arg(long, global = true, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

#[derive(clap::Subcommand)]
enum Command {
    #[command(flatten)]
    Operate(operate::Command),
    #[command(flatten)]
    Console(console::Command),
    #[command(flatten)]
    Workbench(workbench::Command),
}

fn run(cli: Cli) -> anyhow::Result<()> {
    if let Some(threads) = cli.threads {
        rayon::ThreadPoolBuilder::new().num_threads(threads.get()).build_global()?;
    }
    operate::init_logging();
    match cli.command {
        Command::Operate(command) => command.run().map_err(operate::add_hint),
        Command::Console(command) => command.run().map_err(operate::add_hint),
        Command::Workbench(command) => command.run(),
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>()).any(|e| e.kind() == io::ErrorKind::BrokenPipe)
}

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Err(error) if !is_closed_pipe(&error) => {
            operate::terminal::print_status(&format!(
                "error: {}",
                operate::terminal::format_message(&format!("{error:#}"))
            ));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
