//! The console's requests to block, unblock and correct a baseline, which the local sensor carries out.

use flowwarden_common::time::{MINUTE, Micros, get_wall_time};
use flowwarden_detect::BlockTarget;
use rusqlite::{Row, params};
use serde::{Deserialize, Serialize};

use crate::database::read_json_column;
use crate::{Result, Store};

/// A request that no sensor has executed within this time expires, so that nothing is blocked long after the request.
const REQUEST_TIMEOUT: Micros = MINUTE;

/// What to do to a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ActionType {
    /// Block it for the configured time.
    Block,
    /// Remove its block.
    Unblock,
    /// Block all traffic of the incident's source.
    Isolate,
    /// Learn the baseline of the target's source again.
    Relearn,
    /// Make the incident's departures normal for its device.
    Accept,
}

/// An operator's request.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ActionRequest {
    /// The action.
    pub verb: ActionType,
    /// Its target.
    pub target: BlockTarget,
    /// For [`ActionType::Accept`], the index of the one reason to accept; `None` for all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<usize>,
}

impl ActionRequest {
    /// A request that names no reason.
    pub fn new(verb: ActionType, target: BlockTarget) -> Self {
        Self { verb, target, reason: None }
    }
}

/// A request and its outcome.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Action {
    /// Its number in this store.
    pub number: i64,
    /// When it was requested, by the wall clock.
    pub asked: Micros,
    /// The number of the incident that it responds to.
    pub incident: Option<i64>,
    /// The request.
    #[serde(flatten)]
    pub request: ActionRequest,
    /// Whether it succeeded; `None` while it is pending.
    pub succeeded: Option<bool>,
    /// The sensor's message.
    pub outcome: Option<String>,
}

fn read_action(row: &Row) -> rusqlite::Result<Action> {
    let (asked, succeeded): (Micros, Option<bool>) = (row.get(1)?, row.get(4)?);
    let (succeeded, outcome) = match succeeded {
        None if get_wall_time() - asked > REQUEST_TIMEOUT => (Some(false), Some("no sensor answered".into())),
        _ => (succeeded, row.get(5)?),
    };
    Ok(Action {
        number: row.get(0)?,
        asked,
        incident: row.get(2)?,
        request: read_json_column(row, 3)?,
        succeeded,
        outcome,
    })
}

impl Store {
    /// Queues a request for the sensor, and returns its number.
    pub fn submit_action(&self, request: ActionRequest, incident: Option<i64>) -> Result<i64> {
        self.in_transaction(|| {
            self.increment_counter("revision")?;
            self.execute(
                "INSERT INTO actions (asked, incident, request) VALUES (?, ?, ?)",
                params![get_wall_time(), incident, serde_json::to_string(&request)?],
            )?;
            Ok(self.db.last_insert_rowid())
        })
    }

    /// The latest actions, of one incident or of all, newest first.
    pub fn list_actions(&self, incident: Option<i64>) -> Result<Vec<Action>> {
        self.query_all(
            "SELECT * FROM actions WHERE ?1 IS NULL OR incident = ?1 ORDER BY number DESC LIMIT 50",
            [incident],
            read_action,
        )
    }

    pub(crate) fn list_pending_actions(&self) -> Result<Vec<Action>> {
        let sql = "SELECT * FROM actions WHERE succeeded IS NULL AND asked > ? ORDER BY number";
        self.query_all(sql, [get_wall_time() - REQUEST_TIMEOUT], read_action)
    }

    pub(crate) fn complete_action(&self, number: i64, outcome: &Result<String, String>) -> Result<()> {
        let (Ok(text) | Err(text)) = outcome;
        self.in_transaction(|| {
            let sql = "UPDATE actions SET succeeded = ?, outcome = ? WHERE number = ?";
            self.execute(sql, params![outcome.is_ok(), text, number])?;
            self.increment_counter("revision")
        })
    }
}
