//! The channels of real captures, labelled from a `TRUTH.tsv`.

use std::path::Path;

use flowwarden_detect::IncidentKind;
use flowwarden_flows::Flow;

use super::{Channel, collect_channels};
use crate::Result;
use crate::truth::{Sources, read_truth};

pub struct Capture {
    pub name: String,
    pub network: String,
    /// Whether its licence allows fitting on it.
    pub is_open: bool,
    pub has_agent: bool,
    /// Of a capture with an agent, only the agent's.
    pub channels: Vec<Channel>,
}

/// Loads the benign captures and those with a command channel.
pub fn load_captures(directory: &Path) -> Result<Vec<Capture>> {
    let sources = Sources::read(directory);
    let mut captures = Vec::new();
    for row in read_truth(directory)? {
        let has_agent = row.kind == IncidentKind::CommandAndControl.name();
        if !has_agent && row.host.is_some() {
            continue;
        }
        let get_label = |flow: &Flow| (!has_agent || row.matches(flow)).then_some(has_agent);
        let channels = collect_channels(&row.read_observations(directory)?, get_label);
        let (network, is_open) = sources.find_network(&row.file);
        captures.push(Capture { name: row.file.clone(), network: network.into(), is_open, has_agent, channels });
    }
    Ok(captures)
}
