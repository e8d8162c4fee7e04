//! The logs that Zeek writes beside a followed conn log.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use flowwarden_flows::logs::{LogRecord, PROTOCOL_LOG_NAMES, ProtocolLog, Transaction, TransactionSource};

use super::follow::Follower;

/// The logs that a directory stands for, of which the first that exists is followed.
const LOGS_OF_DIRECTORY: [&str; 3] = ["conn.log", "current/conn.log", "eve.json"];

/// The logs of flows among `paths`. A protocol log is left out if it is read with one of them anyway.
pub fn list_flow_logs(paths: &[PathBuf]) -> Vec<PathBuf> {
    let resolve_directory = |path: &PathBuf| {
        let candidates = LOGS_OF_DIRECTORY.map(|name| path.join(name));
        // Zeek creates conn.log only with its first row.
        let exists =
            |log: &&PathBuf| log.exists() || (log.ends_with(LOGS_OF_DIRECTORY[1]) && path.join("current").is_dir());
        if path.is_dir() { candidates.iter().find(exists).unwrap_or(&candidates[0]).clone() } else { path.clone() }
    };
    let mut logs = Vec::from_iter(paths.iter().map(resolve_directory));
    let protocol_logs = Vec::from_iter(logs.iter().flat_map(|log| list_protocol_logs(log)));
    logs.retain(|log| !protocol_logs.contains(log));
    logs
}

/// The paths that the protocol logs of `conn_log` have, if they exist.
fn list_protocol_logs(conn_log: &Path) -> Vec<PathBuf> {
    let name = conn_log.file_name().unwrap_or_default().to_string_lossy();
    let Some((prefix, suffix)) = name.split_once("conn.") else { return Vec::new() };
    PROTOCOL_LOG_NAMES.iter().map(|protocol| conn_log.with_file_name(format!("{prefix}{protocol}.{suffix}"))).collect()
}

/// A followed log of transactions. It keeps no position, since its earlier rows have the names of hosts.
pub struct FollowedSource {
    pub follower: Follower,
    transactions: VecDeque<Transaction>,
    /// Whether the file is left alone until the next chunk of flows, because it had no new rows.
    pub is_at_end: bool,
    /// The rows and the errors since they were last taken.
    pub row_count: u64,
    pub errors: Vec<String>,
}

/// Opens the protocol logs of `conn_log`, with their archives since `archive_time`.
pub fn open_protocol_logs(conn_log: &Path, archive_time: Option<SystemTime>) -> Vec<ProtocolLog<FollowedSource>> {
    let open = |path: PathBuf| {
        let follower = Follower::start_since(&path, archive_time)
            .inspect_err(|error| tracing::warn!("cannot follow {}: {error}", path.display()))
            .ok()?;
        let (transactions, errors) = (VecDeque::new(), Vec::new());
        Some(ProtocolLog::new(FollowedSource { follower, transactions, is_at_end: false, row_count: 0, errors }))
    };
    list_protocol_logs(conn_log).into_iter().filter_map(open).collect()
}

impl TransactionSource for FollowedSource {
    fn read_transaction(&mut self) -> Option<Transaction> {
        while self.transactions.is_empty() && !self.is_at_end {
            match self.follower.read_chunk() {
                Ok(Some(chunk)) => {
                    self.errors.extend(chunk.errors);
                    for record in chunk.records {
                        if let LogRecord::Transaction(transaction) = record {
                            self.row_count += 1;
                            self.transactions.push_back(transaction);
                        }
                    }
                }
                end => {
                    self.is_at_end = true;
                    self.errors.extend(end.err().map(|error| error.to_string()));
                }
            }
        }
        self.transactions.pop_front()
    }
}
