//! `flowwarden blocks` and `flowwarden unblock`

use std::net::IpAddr;

use anyhow::{Result, ensure};
use flowwarden_common::time::SECOND;
use flowwarden_detect::display;
use flowwarden_firewall::nftables;

use crate::output;

/// List the active blocks
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sudo flowwarden blocks")]
pub struct ListArgs {}

/// Lift blocks. A running sensor does not block the same incident again
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sudo flowwarden unblock 192.168.1.57")]
pub struct UnblockArgs {
    /// Lift the blocks that name these addresses
    #[arg(value_name = "ADDRESS", required_unless_present = "all")]
    addresses: Vec<IpAddr>,
    /// Lift every block
    #[arg(long, conflicts_with = "addresses")]
    all: bool,
}

pub fn list_blocks() -> Result<()> {
    let blocks = nftables::list_blocks()?;
    let lines = blocks.iter().map(|(target, seconds)| {
        format!("{target}, for {} more\n", display::format_duration(*seconds as i64 * SECOND))
    });
    output::print_text(&lines.collect::<String>())?;
    eprintln!("{} in force", display::format_count(blocks.len() as u64, "block"));
    Ok(())
}

pub fn lift_blocks(args: UnblockArgs) -> Result<()> {
    let targets = nftables::list_blocks()?.into_iter().map(|(target, _)| target);
    let targets: Vec<_> =
        targets.filter(|target| args.all || args.addresses.iter().any(|&addr| target.involves(addr))).collect();
    ensure!(args.all || !targets.is_empty(), "no block names that address\n  `flowwarden blocks` lists them");
    nftables::remove_blocks(&targets)?;
    output::print_text(&targets.iter().map(|target| format!("lifted the block on {target}\n")).collect::<String>())
}
