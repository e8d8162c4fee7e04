//! `flowwarden extract`

use std::io::BufWriter;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use flowwarden_detect::{advice, display};
use flowwarden_flows::Inputs;
use flowwarden_store::Store;

use crate::output;

/// Copy the packets of a stored incident out of captures
#[derive(clap::Args)]
#[command(after_help = "Example:\n  flowwarden extract home.pcap --store home --incident 3 -o incident.pcapng")]
pub struct Args {
    /// Captures or directories of them, such as a sensor's packet buffer
    #[arg(value_name = "CAPTURE", required = true)]
    captures: Vec<PathBuf>,
    /// The store that has the incident
    #[arg(long, value_name = "DIR")]
    store: PathBuf,
    /// The incident's number, as in the address of its page
    #[arg(long, value_name = "N")]
    incident: i64,
    /// The pcapng file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    output::check_paths(
        [&args.output],
        args.captures.iter().chain([&args.store.join(flowwarden_store::DATABASE_FILE)]),
    )?;
    let filter = advice::build_packet_filter(&Store::open(&args.store)?.get_incident(args.incident)?.report);
    let inputs = Inputs::find(&args.captures)?;
    output::write_file_with(&args.output, |file| {
        let packet_count = inputs.extract_packets(&filter, BufWriter::new(file))?;
        ensure!(
            packet_count > 0,
            "no packet matches {filter}\n  name a capture from the time of the incident; a log has no packets"
        );
        eprintln!("wrote {} to {}", display::format_count(packet_count, "packet"), args.output.display());
        Ok(())
    })
}
