//! The history of flows and DNS lookups.
//!
//! An SQL row with indexes for each flow would cost several times as much as detection. Rows are therefore stored in
//! blocks, each with a Bloom filter, and a search decodes only the blocks that may match.

mod bloom;
mod query;

use flowwarden_common::hash::compute_stable_hash;
use flowwarden_common::time::Micros;
use flowwarden_detect::HistoryRow;
use rusqlite::params;
use serde::Deserialize;

pub use self::query::{ChannelSummary, HistoryFilter, HistoryPage};
use crate::database::read_first_column;
use crate::{Error, Result, Store};

/// The number of rows at which a block is sealed.
pub(crate) const BLOCK_ROWS: usize = 4096;
/// A quiet live sensor writes a small block every few seconds. At most this many wait to be joined.
const MAX_UNSEALED_BLOCKS: usize = 64;
const MAX_DELETED_BLOCKS_PER_CALL: usize = 100;

impl Store {
    /// Appends `rows`. Those of a recording are sealed at once, and are ignored if the same block is already stored.
    pub(crate) fn append_history(&self, site: &str, rows: &[HistoryRow], is_recording: bool) -> Result<()> {
        for block in rows.chunks(BLOCK_ROWS) {
            self.insert_block(site, block, is_recording, is_recording)?;
            if !is_recording {
                self.seal_blocks_if_due(site)?;
            }
        }
        Ok(())
    }

    fn insert_block(&self, site: &str, rows: &[HistoryRow], is_sealed: bool, is_unique: bool) -> Result<()> {
        let encoded = postcard::to_extend(rows, Vec::with_capacity(64 * rows.len())).map_err(to_store_error)?;
        let earliest = rows.iter().map(|row| row.start).min();
        let latest = rows.iter().map(|row| row.start.saturating_add(row.duration)).max();
        let digest = is_unique.then(|| compute_stable_hash(&encoded) as i64);
        let filter = is_sealed.then(|| bloom::build_filter(rows));
        let sql = "INSERT OR IGNORE INTO history_blocks (site, stored, earliest, latest, row_count, digest, filter)
                   VALUES (?, ?, ?, ?, ?, ?, ?)";
        let values = params![site, self.get_retention_time()?, earliest, latest, rows.len() as i64, digest, filter];
        if self.execute(sql, values)? > 0 {
            self.execute("INSERT INTO history_rows VALUES (last_insert_rowid(), ?)", [encoded])?;
        }
        Ok(())
    }

    /// Joins the site's unsealed blocks into one, if they have enough rows. If they are only many, it stays unsealed.
    fn seal_blocks_if_due(&self, site: &str) -> Result<()> {
        let sql = "SELECT number, row_count FROM history_blocks WHERE site = ? AND filter IS NULL ORDER BY number";
        let blocks = self.query_all(sql, [site], |row| Ok((row.get::<_, i64>(0)?, row.get::<_, u32>(1)?)))?;
        let is_full = blocks.iter().map(|(_, row_count)| *row_count as usize).sum::<usize>() >= BLOCK_ROWS;
        if !is_full && blocks.len() < MAX_UNSEALED_BLOCKS {
            return Ok(());
        }
        let mut rows = Vec::new();
        for (number, _) in blocks {
            rows.extend(decode_rows::<HistoryRow>(&self.read_block(number)?)?);
            self.execute("DELETE FROM history_blocks WHERE number = ?", [number])?;
        }
        self.insert_block(site, &rows, is_full, false)
    }

    fn read_block(&self, number: i64) -> Result<Vec<u8>> {
        let rows =
            self.query_optional("SELECT rows FROM history_rows WHERE number = ?", [number], read_first_column)?;
        rows.ok_or_else(|| Error::NotFound(format!("history block {number}")))
    }

    /// Deletes the oldest blocks that are beyond `max_rows` or were stored before `stored_before`. Returns whether more
    /// remain to delete.
    pub(crate) fn prune_history(&self, max_rows: u32, stored_before: Micros) -> Result<bool> {
        let sql = "DELETE FROM history_blocks WHERE number IN (
                       SELECT number FROM (SELECT number, stored, sum(row_count) OVER (ORDER BY number DESC) - row_count AS newer
                                           FROM history_blocks INDEXED BY history_sizes)
                       WHERE newer >= ? OR stored < ? ORDER BY number LIMIT ?)";
        Ok(self.execute(sql, params![max_rows, stored_before, MAX_DELETED_BLOCKS_PER_CALL as i64])?
            == MAX_DELETED_BLOCKS_PER_CALL)
    }
}

fn decode_rows<'a, Row: Deserialize<'a>>(encoded: &'a [u8]) -> Result<Vec<Row>> {
    postcard::from_bytes(encoded).map_err(to_store_error)
}

fn to_store_error(error: postcard::Error) -> Error {
    Error::Refused(format!("a block of the history is damaged: {error}"))
}
