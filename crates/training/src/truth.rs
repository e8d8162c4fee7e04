//! `TRUTH.tsv`, which lists the real captures of a directory and the attacks in them.

use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use flowwarden_common::files::read_text_with_limit;
use flowwarden_flows::{Flow, Inputs, Observation, ReadSettings};

use crate::scenario::OPEN_NETWORKS;
use crate::{Error, Result};

const FILE_NAME: &str = "TRUTH.tsv";
const HEADER_START: &str = "file\tkind\t";
const MAX_MEGABYTES: u64 = 100;

/// One benign capture, or one attack in a capture.
pub struct TruthRow {
    /// The capture, relative to the directory.
    pub file: String,
    /// An incident kind, or `benign`.
    pub kind: String,
    /// The attacking or compromised host; `None` in a benign capture.
    pub host: Option<IpAddr>,
    /// Its peers in the attack; empty for any.
    pub peers: Vec<IpAddr>,
    /// The duration of a benign capture.
    pub hours: f64,
}

impl TruthRow {
    /// Whether `flow` is between the host and a peer, in either direction.
    pub fn matches(&self, flow: &Flow) -> bool {
        self.matches_hosts(flow.orig.addr.to_ip(), flow.resp.addr.to_ip())
    }

    /// Whether one of the two is the host, and the other a peer.
    pub fn matches_hosts(&self, first: IpAddr, second: IpAddr) -> bool {
        let is_pair = |host, peer| self.host == Some(host) && (self.peers.is_empty() || self.peers.contains(&peer));
        is_pair(first, second) || is_pair(second, first)
    }

    pub fn read_observations(&self, directory: &Path) -> Result<Vec<Observation>> {
        Ok(Inputs::find(&[directory.join(&self.file)])?.collect_observations(&ReadSettings::default())?)
    }
}

/// The optional `SOURCES.tsv` beside a list. It gives each file's network and, as `yes`, that its licence allows fitting
/// on it.
pub struct Sources(String);

impl Sources {
    pub fn read(directory: &Path) -> Self {
        Self(std::fs::read_to_string(directory.join("SOURCES.tsv")).unwrap_or_default())
    }

    /// The network of `file`, and whether it is open. An unlisted file is of [`OPEN_NETWORKS`], or a network of its own.
    pub fn find_network<'a>(&'a self, file: &'a str) -> (&'a str, bool) {
        let listed = self.0.lines().find_map(|row| match row.split('\t').collect::<Vec<_>>()[..] {
            [name, network, open, ..] if name == file => Some((network, open == "yes")),
            _ => None,
        });
        let open = OPEN_NETWORKS.iter().find(|(_, prefixes)| prefixes.iter().any(|prefix| file.starts_with(prefix)));
        listed.or(open.map(|(network, _)| (*network, true))).unwrap_or((file, false))
    }
}

/// The list that `path` is, or that the directory `path` holds.
pub fn find_truth_file(path: &Path) -> Option<PathBuf> {
    if path.is_dir() {
        return Some(path.join(FILE_NAME)).filter(|path| path.is_file());
    }
    let mut start = Vec::new();
    path.is_file().then(|| File::open(path).ok())??.take(64).read_to_end(&mut start).ok()?;
    String::from_utf8_lossy(&start).trim_start_matches('\u{feff}').starts_with(HEADER_START).then(|| path.into())
}

/// Reads the list in `directory`.
pub fn read_truth(directory: &Path) -> Result<Vec<TruthRow>> {
    read_truth_file(&directory.join(FILE_NAME))
}

/// Reads a list. Its columns are the file, the kind, the host, the peers and the hours.
pub fn read_truth_file(path: &Path) -> Result<Vec<TruthRow>> {
    let text = read_text_with_limit(path, MAX_MEGABYTES).map_err(|source| Error::Read { path: path.into(), source })?;
    let mut rows = Vec::new();
    for (index, line) in text.lines().enumerate().skip(1).filter(|(_, line)| !line.trim().is_empty()) {
        let to_error =
            |fault: String| Error::InvalidInput { path: path.into(), message: format!("line {}: {fault}", index + 1) };
        let parse_address =
            |text: &str| text.trim().parse().map_err(|_| to_error(format!("{text:?} is not an IP address")));
        let mut cells = line.split('\t').map(str::trim);
        let [file, kind, host, peers, hours] = std::array::from_fn(|_| cells.next().unwrap_or_default());
        let host = (kind != "benign").then(|| parse_address(host)).transpose()?;
        let peers = peers.split(',').filter(|text| !text.is_empty()).map(parse_address).collect::<Result<_>>()?;
        let parsed_hours =
            if hours.is_empty() { Some(0.0) } else { hours.parse().ok().filter(|hours| (0.0..1e9).contains(hours)) };
        let hours = parsed_hours.ok_or_else(|| to_error(format!("{hours:?} is not a number of hours")))?;
        rows.push(TruthRow { file: file.into(), kind: kind.into(), host, peers, hours });
    }
    Ok(rows)
}
