//! Searching the history.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use flowwarden_common::time::Micros;
use flowwarden_detect::HistoryRow;
use rusqlite::params;
use serde::Serialize;

use super::bloom::{Term, iter_domains};
use super::{BLOCK_ROWS, decode_rows};
use crate::{Result, Store};

/// Bounds the time of one request. Its cursor continues the search.
const MAX_DECODED_ROWS: usize = 32 * BLOCK_ROWS;
/// A cursor is a block's number times this, plus an index into the block. A sealed block has less than twice its rows.
const CURSOR_STRIDE: i64 = 2 * BLOCK_ROWS as i64;

/// Selects flows. Every field that is set must match.
#[derive(Clone, Debug, Default)]
pub struct HistoryFilter {
    /// The site.
    pub site: Option<String>,
    /// The addresses of a device, of which one must be an endpoint.
    pub device: Vec<IpAddr>,
    /// An endpoint, or the answer of a lookup.
    pub peer: Option<IpAddr>,
    /// A name or one of its parent domains.
    pub name: Option<String>,
    /// The responder's port.
    pub port: Option<u16>,
    /// Only flows that end at or after this time.
    pub from: Option<Micros>,
    /// Only flows that start at or before this time.
    pub to: Option<Micros>,
    /// The `next` of the previous page.
    pub before: Option<i64>,
    /// The maximum number of results.
    pub limit: usize,
}

/// One page of results, newest first.
#[derive(Clone, Debug, Serialize)]
pub struct HistoryPage<Item> {
    /// The results.
    pub items: Vec<Item>,
    /// The cursor of the next page; `None` if the whole history has been searched. A page may be empty and have one.
    pub next: Option<i64>,
}

/// The flows from one host to one port of another.
#[derive(Clone, Debug, Serialize)]
pub struct ChannelSummary {
    /// The earliest flow, with the bytes of all and a duration that ends with the last.
    #[serde(flatten)]
    pub flow: HistoryRow,
    /// Their number.
    pub count: u64,
}

impl HistoryFilter {
    fn matches(&self, row: &HistoryRow<&str>) -> bool {
        self.port.is_none_or(|port| port == row.port)
            && (self.device.is_empty() || self.device.contains(&row.src) || self.device.contains(&row.dst))
            && self.peer.is_none_or(|peer| peer == row.src || peer == row.dst || Some(peer) == row.answer)
            && self.from.is_none_or(|from| row.start.saturating_add(row.duration) >= from)
            && self.to.is_none_or(|to| row.start <= to)
            && self
                .name
                .as_ref()
                .is_none_or(|name| iter_domains(row.name).any(|domain| domain.eq_ignore_ascii_case(name)))
    }

    /// Lists of terms. A block can match only if it has a term of each list.
    fn list_terms(&self) -> Vec<Vec<Term>> {
        let name = self.name.as_ref().map(|name| Term::from_name(&name.to_ascii_lowercase()));
        let single = [self.peer.map(Term::from_host), self.port.map(Term::from_port), name].into_iter().flatten();
        let device = Vec::from_iter(self.device.iter().copied().map(Term::from_host));
        single.map(|term| vec![term]).chain((!device.is_empty()).then_some(device)).collect()
    }
}

fn to_owned_row(row: &HistoryRow<&str>) -> HistoryRow {
    let HistoryRow { start, duration, is_open, src, src_port, dst, port, protocol, bytes, answer, .. } = *row;
    let [service, state, name] = [row.service, row.state, row.name].map(Into::into);
    HistoryRow { start, duration, is_open, src, src_port, dst, port, protocol, service, state, bytes, name, answer }
}

impl Store {
    /// The flows that match `filter`.
    pub fn list_history(&self, filter: &HistoryFilter) -> Result<HistoryPage<HistoryRow>> {
        let mut items = Vec::new();
        let next = self.scan_history(filter, |row| {
            let has_room = items.len() < filter.limit;
            items.extend(has_room.then(|| to_owned_row(row)));
            has_room
        })?;
        items.sort_by_key(|row| std::cmp::Reverse(row.start));
        Ok(HistoryPage { items, next })
    }

    /// The same, added up by originator, responder and port. Lookups are added up by name.
    pub fn list_channels(&self, filter: &HistoryFilter) -> Result<HistoryPage<ChannelSummary>> {
        let mut channels = HashMap::<_, ChannelSummary>::new();
        let next = self.scan_history(filter, |row| {
            let key = (row.src, row.dst, row.protocol, row.port, (row.service == "dns").then(|| row.name.to_owned()));
            let has_room = channels.len() < filter.limit;
            match channels.get_mut(&key) {
                Some(channel) => channel.add(row),
                None if has_room => _ = channels.insert(key, ChannelSummary { flow: to_owned_row(row), count: 1 }),
                None => return false,
            }
            true
        })?;
        let mut items = Vec::from_iter(channels.into_values());
        items.sort_by_key(|ChannelSummary { flow, .. }| (std::cmp::Reverse(flow.start), flow.src, flow.dst, flow.port));
        Ok(HistoryPage { items, next })
    }

    /// Calls `visit` with each matching row, latest stored first, until it refuses one. Returns the cursor of the rest.
    fn scan_history(
        &self,
        filter: &HistoryFilter,
        mut visit: impl FnMut(&HistoryRow<&str>) -> bool,
    ) -> Result<Option<i64>> {
        let _snapshot = self.db.unchecked_transaction()?;
        let (cursor, terms) = (filter.before.unwrap_or(i64::MAX), filter.list_terms());
        let mut statement = self.db.prepare_cached(
            "SELECT number, filter FROM history_blocks NOT INDEXED WHERE number <= ?1 AND (?2 IS NULL OR site = ?2)
             AND latest >= coalesce(?3, latest) AND earliest <= coalesce(?4, earliest) ORDER BY number DESC",
        )?;
        let mut blocks = statement.query(params![cursor / CURSOR_STRIDE, filter.site, filter.from, filter.to])?;
        let (mut decoded_count, mut ended_flows) = (0, HashSet::new());
        while let Some(block) = blocks.next()? {
            let number: i64 = block.get(0)?;
            let bloom_filter = block.get_ref(1)?.as_blob_or_null().ok().flatten().unwrap_or_default();
            if !terms.iter().all(|any| any.iter().any(|term| term.may_be_in(bloom_filter))) {
                continue;
            }
            if decoded_count >= MAX_DECODED_ROWS {
                return Ok(Some((number + 1) * CURSOR_STRIDE - 1));
            }
            let encoded = self.read_block(number)?;
            let rows: Vec<HistoryRow<&str>> = decode_rows(&encoded)?;
            decoded_count += rows.len();
            for (index, row) in rows.iter().enumerate().rev().filter(|(_, row)| filter.matches(row)) {
                let (position, key) =
                    (number * CURSOR_STRIDE + index as i64, (row.start, row.src, row.src_port, row.port));
                // A long flow has a row from its start, and one from its end.
                let is_superseded = row.is_open && ended_flows.contains(&key);
                if !row.is_open && row.duration > 0 {
                    ended_flows.insert(key);
                }
                if position <= cursor && !is_superseded && !visit(row) {
                    return Ok(Some(position));
                }
            }
        }
        Ok(None)
    }
}

impl ChannelSummary {
    fn add(&mut self, row: &HistoryRow<&str>) {
        let flow = &mut self.flow;
        let end = flow.start.saturating_add(flow.duration).max(row.start.saturating_add(row.duration));
        flow.start = flow.start.min(row.start);
        flow.duration = end.saturating_sub(flow.start);
        flow.bytes = [0, 1].map(|side| flow.bytes[side].saturating_add(row.bytes[side]));
        self.count += 1;
    }
}
