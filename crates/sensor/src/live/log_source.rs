//! A followed log as a live input: its rows become observations, with the facts of its protocol logs.

use std::path::Path;
use std::time::{Duration, Instant};

use flowwarden_flows::logs::{ProtocolLog, RecordRouter, TransactionJoiner};
use flowwarden_flows::{Observation, ReadSettings, ReorderBuffer, SkipCounts, SkipReason};

use super::follow::{Chunk, Follower};
use super::positions::LogPositions;
use super::protocol_logs::{FollowedSource, open_protocol_logs};
use super::{POLL_INTERVAL, SourceSender, SourceTask};
use crate::{Error, Result};

/// The archives of one rotation are compressed within this time of each other.
const ROTATION_DURATION: Duration = Duration::from_secs(600);

struct LogSource {
    follower: Follower,
    /// The log's index in the saved positions.
    position_index: usize,
    protocol_logs: Vec<ProtocolLog<FollowedSource>>,
    router: RecordRouter,
    joiner: TransactionJoiner,
    reorder_buffer: ReorderBuffer,
    clock_advanced_at: Instant,
    /// Whether the next flow is the first after those of an earlier run.
    is_resuming: bool,
    flow_row_count: u64,
    transaction_count: u64,
    skipped: SkipCounts,
}

pub fn open_log(
    path: &Path,
    settings: &ReadSettings,
    positions: &mut LogPositions,
    state_directory: Option<&Path>,
) -> Result<SourceTask> {
    let map_error = |path: &Path| Error::from_io(format!("follow {}", path.display()));
    let (position_index, position) = positions.load(path, state_directory).map_err(map_error(path))?;
    let follower = Follower::resume(path, &position).map_err(map_error(path))?;
    let archive_time = follower.get_archive_time().and_then(|time| time.checked_sub(ROTATION_DURATION));
    let mut source = LogSource {
        follower,
        position_index,
        protocol_logs: open_protocol_logs(path, archive_time),
        router: RecordRouter::default(),
        joiner: TransactionJoiner::default(),
        reorder_buffer: ReorderBuffer::new(settings.clone()),
        clock_advanced_at: Instant::now(),
        is_resuming: position.offset > 0,
        flow_row_count: 0,
        transaction_count: 0,
        skipped: SkipCounts::default(),
    };
    Ok(Box::new(move |sender| {
        let mut was_idle = false;
        while !sender.must_stop() {
            let chunk = source.follower.read_chunk().map_err(map_error(&source.follower.path))?;
            sender.set_missing((!source.follower.is_open()).then_some(&source.follower.path));
            let is_idle = chunk.is_none();
            // Zeek has a writer for each log, so new rows wait for the transactions that were written with them.
            if is_idle || (was_idle && source.protocol_logs.iter().any(|log| log.source.follower.is_open())) {
                std::thread::sleep(POLL_INTERVAL);
            }
            source.process_chunk(chunk.unwrap_or_default(), is_idle && was_idle, sender);
            was_idle = is_idle;
        }
        source.process_chunk(Chunk::default(), true, sender);
        Ok(())
    }))
}

impl LogSource {
    /// Sends the flows of `chunk`. With `ends_pairing`, exported records no longer wait for their reverse direction.
    fn process_chunk(&mut self, chunk: Chunk, ends_pairing: bool, sender: &mut SourceSender) {
        let (mut observations, clock_before) = (Vec::new(), self.reorder_buffer.now());
        let sink = &mut |observation: Observation| observations.push(observation);
        let on_flow = &mut |flow| self.reorder_buffer.push(flow, sink);
        for record in chunk.records {
            if let Some(transaction) = self.router.route(record, on_flow) {
                self.joiner.add(transaction);
            }
        }
        if ends_pairing {
            self.router.flush(on_flow);
        }
        // No flow stays buffered, so that the position accounts for exactly the rows that were sent.
        self.reorder_buffer.flush(self.clock_advanced_at.elapsed(), sink);
        if self.reorder_buffer.now() != clock_before {
            self.clock_advanced_at = Instant::now();
        }
        self.join_transactions(&mut observations);
        count_bad_rows(&self.follower.path, &chunk.errors, &mut self.skipped);
        self.report_counts(sender);
        sender.send(observations, chunk.position.map(|position| (self.position_index, position)));
    }

    fn join_transactions(&mut self, observations: &mut [Observation]) {
        for log in &mut self.protocol_logs {
            log.source.is_at_end = false;
        }
        for Observation { time, flow, .. } in observations {
            if std::mem::take(&mut self.is_resuming) {
                self.joiner.resume_at(*time);
            }
            for log in &mut self.protocol_logs {
                self.joiner.read_log(log, *time);
            }
            self.joiner.join(flow, *time);
        }
    }

    fn report_counts(&mut self, sender: &mut SourceSender) {
        let mut counts = self.router.take_counts();
        for ProtocolLog { source, .. } in &mut self.protocol_logs {
            counts.transaction_rows += std::mem::take(&mut source.row_count);
            count_bad_rows(&source.follower.path, &std::mem::take(&mut source.errors), &mut self.skipped);
        }
        self.flow_row_count += counts.flow_rows;
        self.transaction_count += counts.transaction_rows;
        self.skipped.add_all(&counts.skipped);
        let read_count = if self.flow_row_count == 0 { 0 } else { self.flow_row_count + self.transaction_count };
        sender.set_read_counts(read_count, self.skipped.clone());
        sender.set_clock_corrections(self.reorder_buffer.clock_corrections());
        sender.update_counts(|totals| {
            totals.rows += counts.flow_rows + counts.transaction_rows;
            totals.log_evictions += self.joiner.take_evictions();
        });
    }
}

fn count_bad_rows(path: &Path, errors: &[String], skipped: &mut SkipCounts) {
    for message in errors {
        skipped.add(SkipReason::BadRow, 1);
        let count = skipped.get(&SkipReason::BadRow);
        if count.is_power_of_two() {
            tracing::warn!("{}: a row was skipped ({count} so far): {message}", path.display());
        }
    }
}
