//! Retention: deletes old incidents, history, timeline rows, actions and drifts.

use flowwarden_common::time::{DAY, HOUR, MINUTE, Micros, get_wall_time};
use rusqlite::params;
use serde::{Deserialize, Serialize};

use crate::database::read_first_column;
use crate::overview::MAX_MINUTE_RESOLUTION_SPAN;
use crate::update::MINUTE_MARK_PREFIX;
use crate::{Result, Store};

/// Bounds the duration of one call, so that detection is not delayed.
const MAX_DELETIONS_PER_CALL: i64 = 1000;
const MAX_LOG_ROWS: i64 = 10_000;
const RETENTION_CLOCK: &str = "retention_clock";
/// The wall time minus the retention time, when that was last advanced.
const RETENTION_LAG: &str = "retention_lag";

/// How much a store keeps. Incidents marked true or false do not expire, since retraining needs them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    /// An incident is deleted this many days after its last event was stored.
    pub keep_days: u16,
    /// Beyond this many incidents, the oldest are deleted.
    pub max_incidents: u32,
    /// Beyond this many rows of history, the oldest are deleted. With 0, none is kept.
    pub history_rows: u32,
}

impl Default for Retention {
    fn default() -> Self {
        Self { keep_days: 90, max_incidents: 1_000_000, history_rows: 2_000_000 }
    }
}

impl Store {
    /// The time by which incidents age. It follows the wall clock, but not its steps.
    pub(crate) fn get_retention_time(&self) -> Result<Micros> {
        let sql = "SELECT coalesce((SELECT value FROM marks WHERE name = ?), (SELECT max(heard) FROM sites), ?)";
        Ok(self.query_optional(sql, params![RETENTION_CLOCK, get_wall_time()], read_first_column)?.unwrap_or(0))
    }

    /// Advances the retention clock by the wall time since the last call, unless that is negative or above `max_gap`.
    /// A store that is not in use therefore keeps its incidents longer, and a wrong clock deletes none.
    fn advance_retention_clock(&self, wall_time: Micros, max_gap: Micros) -> Result<Micros> {
        let previous = self.get_retention_time()?;
        let gap = wall_time - previous - self.get_counter(RETENTION_LAG)?;
        let now = previous + if (0..=max_gap).contains(&gap) { gap } else { 0 };
        self.set_counter(RETENTION_CLOCK, now)?;
        self.set_counter(RETENTION_LAG, wall_time - now)?;
        Ok(now)
    }

    /// Deletes a bounded part of what is past the limits at the wall time `now`. Returns whether more remains to
    /// delete.
    pub fn prune(&self, retention: Retention, now: Micros) -> Result<bool> {
        let age = Micros::from(retention.keep_days) * DAY;
        self.in_transaction(|| {
            let now = self.advance_retention_clock(now, (age / 10).max(HOUR))?;
            let remove = |before: Micros, limit: i64| {
                let sql = "DELETE FROM incidents WHERE number IN (SELECT number FROM incidents
                           WHERE review IN ('new', 'acknowledged') AND stored < ? ORDER BY stored LIMIT ?)";
                self.execute(sql, [before, limit.clamp(0, MAX_DELETIONS_PER_CALL)]).map(|removed| removed as i64)
            };
            let expired = remove(now - age, MAX_DELETIONS_PER_CALL)?;
            let count = self
                .query_optional("SELECT coalesce(sum(count), 0) FROM tallies", [], read_first_column::<i64>)?
                .unwrap_or(0);
            let removed = expired + remove(Micros::MAX, count - i64::from(retention.max_incidents))?;
            if removed > 0 {
                self.increment_counter("revision")?;
            }
            if removed >= MAX_DELETIONS_PER_CALL || self.prune_history(retention.history_rows, now - age)? {
                return Ok(true);
            }
            for site in self.query_all("SELECT name FROM sites UNION SELECT ''", [], read_first_column::<String>)? {
                for (width, kept) in [(MINUTE, MAX_MINUTE_RESOLUTION_SPAN + HOUR), (HOUR, age)] {
                    // Rows are kept by count, so that a bucket with a wrong date displaces one row and no more.
                    let sql =
                        "DELETE FROM timeline WHERE site = ?1 AND width = ?2 AND start < (SELECT start FROM timeline
                               WHERE site = ?1 AND width = ?2 ORDER BY start DESC LIMIT 1 OFFSET ?3)";
                    self.execute(sql, params![site, width, kept / width])?;
                }
            }
            self.execute(
                "DELETE FROM marks WHERE name GLOB ? || '*' AND value < ?",
                params![MINUTE_MARK_PREFIX, now - age],
            )?;
            for table in ["actions", "drifts"] {
                let sql = format!("DELETE FROM {table} WHERE rowid <= (SELECT max(rowid) FROM {table}) - ?");
                self.execute(&sql, [MAX_LOG_ROWS])?;
            }
            Ok(false)
        })
    }
}
