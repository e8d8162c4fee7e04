//! `flowwarden demo`

use std::fs::File;
use std::io::BufWriter;

use anyhow::Result;

use super::detect;

/// Detect the attacks on a simulated smart home
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  flowwarden demo\n  flowwarden demo --serve")]
pub struct Args {
    /// How to print alerts
    #[arg(long, value_enum, default_value_t)]
    format: detect::Format,
    /// Then show them in the console, until Ctrl-C
    #[arg(long)]
    serve: bool,
    #[command(flatten)]
    listen_args: crate::console::ListenArgs,
}

pub fn run(args: Args) -> Result<()> {
    let directory = tempfile::Builder::new().prefix("demo-").tempdir()?;
    let capture = directory.path().join("smart-home.pcap");
    flowwarden_simulate::record_smart_home().write_pcap(BufWriter::new(File::create(&capture)?))?;
    eprintln!("Two simulated hours of a home with seven devices. Its camera is about to be taken over.\n");
    let (Args { format, serve, listen_args }, store) = (args, directory.path().join("store"));
    let mut detect =
        detect::Args { format, serve, listen_args, store: serve.then_some(store), ..detect::Args::default() };
    detect.input.files.push(capture);
    detect::run(detect)
}
