//! Reads one file after another into a sink, as recordings.

use std::path::Path;

use flowwarden_common::time::{DAY, MINUTE, Micros};

use super::files::{InputFile, InputSet, OpenedInput};
use super::protocol_logs::JoiningSink;
use super::sort::RowSorter;
use super::summary::LogTally;
use super::{InputBuffer, InputReader, OutputMode, ReadSettings, ReadSummary, ReorderBuffer};
use crate::capture::{CaptureReader, EndState};
use crate::logs::{LogReader, RecordRouter, Transaction};
use crate::standard::StandardSet;
use crate::{Error, Flow, Meter, Result, Sink, SkipReason};

/// A smaller file is decompressed faster than a thread is started.
const MIN_READ_AHEAD_BYTES: u64 = 64 << 10;

pub struct ReadState<'a> {
    sink: JoiningSink<'a>,
    meter: Meter,
    reorder_buffer: ReorderBuffer,
    mode: OutputMode,
    standard_set: Option<StandardSet>,
    thread_count: usize,
    input_count: u32,
    /// Whether the current input is a pipe, whose rows must not wait for later ones longer than necessary.
    is_stream: bool,
    /// The size of the current input if it is the only one and its size is known.
    single_file_size: Option<u64>,
    previous_was_capture: Option<bool>,
    completed_bytes: u64,
    flow_count: u64,
}

impl<'a> ReadState<'a> {
    pub fn new(settings: &ReadSettings, sink: &'a mut dyn Sink) -> Self {
        Self {
            sink: JoiningSink::new(sink),
            meter: Meter::new(settings.clone()),
            reorder_buffer: ReorderBuffer::new(settings.clone()),
            mode: settings.mode,
            standard_set: settings.standard_set,
            thread_count: settings.thread_count,
            input_count: 0,
            is_stream: false,
            single_file_size: Some(0),
            previous_was_capture: None,
            completed_bytes: 0,
            flow_count: 0,
        }
    }

    /// Reads every file. The error of one among several is recorded as a failure.
    pub fn read_set(&mut self, set: &InputSet) -> Result<()> {
        self.sink.add_logs(set);
        self.sink.summary.failures.extend_from_slice(&set.failures);
        for file in &set.files {
            (self.is_stream, self.single_file_size) = (file.is_stream, set.is_single_file.then_some(file.size));
            match self.read_file(file) {
                Err(error) if set.is_single_file || matches!(error, Error::Output(_)) => return Err(error),
                Err(error) => self.sink.summary.failures.push(error.describe()),
                Ok(()) => {}
            }
            self.completed_bytes += file.size;
        }
        if set.skipped_count > 0 {
            let warning = format!("{} files that are no capture or conn log were skipped", set.skipped_count);
            self.sink.summary.warnings.push(warning);
        }
        Ok(())
    }

    fn read_file(&mut self, file: &InputFile) -> Result<()> {
        match file.open()? {
            OpenedInput::Bytes(mut buffer) => {
                if self.thread_count > 1 && !file.is_stream && file.size >= MIN_READ_AHEAD_BYTES && buffer.is_decoded()
                {
                    buffer.start_read_ahead();
                }
                self.read_input(buffer, file.start_time, file.get_directory())
            }
            OpenedInput::Archive(members) => self.read_set(&InputSet::from_members(&file.name, members)?),
        }
    }

    pub fn read_input(&mut self, buffer: InputBuffer, start_time: Option<Micros>, directory: &Path) -> Result<()> {
        let (name, input_reader) = (buffer.name(), InputReader::new(buffer)?);
        let is_capture = matches!(input_reader, InputReader::Capture(_));
        if let Some(set) = self.standard_set.filter(|_| !is_capture) {
            return Err(Error::NeedsPackets { input: name, set });
        }
        if let Some(was_capture) = self.previous_was_capture.replace(is_capture) {
            let current_time =
                if was_capture { self.meter.now() - MINUTE } else { self.reorder_buffer.now() - 10 * MINUTE };
            if was_capture != is_capture
                || start_time.is_some_and(|start_time| !(current_time..current_time + DAY).contains(&start_time))
            {
                self.flush();
                self.sink.restart();
                self.sink.end_recording();
            }
        }
        self.sink.on_next_input(&name);
        self.meter.start_input(self.input_count);
        self.reorder_buffer.start_input(self.flow_count);
        self.input_count += 1;
        self.sink.start_file(directory);
        match input_reader {
            InputReader::Capture(capture) => self.read_capture(capture),
            InputReader::Log(reader) => self.read_log(reader),
        }
    }

    fn read_capture(&mut self, mut capture: CaptureReader) -> Result<()> {
        let (previous_packets, previous_skipped) = (self.meter.counts().packets, self.meter.get_skip_counts());
        let sink = &mut *self.sink.inner;
        let end_state = loop {
            let damage = capture
                .drain(|record| self.meter.process_packet(record.time, record.link, record.bytes, record.length, sink));
            if self.is_stream {
                self.meter.flush(sink);
            }
            sink.on_pause(self.completed_bytes + capture.buffer().file_position()).map_err(Error::Output)?;
            if let Some(end_state) = damage.map(Ok).or_else(|| capture.refill().transpose()) {
                break end_state;
            }
        };
        self.meter.end_input(sink);
        let (name, summary) = (capture.buffer().name(), &mut self.sink.summary);
        let packet_count = self.meter.counts().packets - previous_packets;
        let mut skipped = self.meter.get_skip_counts().subtract(&previous_skipped);
        let export_count = skipped.get(&SkipReason::CapturedExport);
        let read_count = packet_count.saturating_sub(skipped.total() - export_count);
        if 2 * export_count > packet_count {
            summary.warnings.push(format!(
                "{name} is mostly NetFlow or sFlow datagrams, whose records are not read from a capture; collect NetFlow \
                 live, or pass the output of `nfdump -o json`"
            ));
        }
        skipped.add_all(&capture.skipped);
        summary.skipped.add_all(&capture.skipped);
        summary.add_file(&name, read_count, &skipped);
        let describe = |fault| format!("{name} {fault} after {packet_count} packets; all of those were read");
        let is_mostly_read = self.single_file_size.is_some_and(|size| 2 * capture.buffer().file_position() >= size);
        match end_state? {
            EndState::Complete => {}
            EndState::Truncated => summary.warnings.push(describe("is cut off")),
            EndState::Damaged if is_mostly_read && read_count > 0 => summary.warnings.push(describe("is damaged")),
            EndState::Damaged => summary.failures.push(describe("is damaged")),
        }
        Ok(())
    }

    fn read_log(&mut self, mut reader: LogReader) -> Result<()> {
        let (mut tally, mut first_transaction) = (LogTally::new(reader.buffer().name()), None);
        let (mut router, mut sorter) = (RecordRouter::default(), RowSorter::new(self.mode == OutputMode::Observations));
        self.sink.is_delaying = reader.layout().is_mixed();
        loop {
            if reader.needs_refill() {
                if self.is_stream {
                    sorter.decide_order(&mut |flow, row| self.reorder_buffer.push_row(flow, row, &mut self.sink));
                    self.sink.flush();
                }
                self.sink.on_pause(self.completed_bytes + reader.buffer().file_position()).map_err(Error::Output)?;
            }
            match reader.read_record() {
                Some(Ok(record)) => {
                    if let Some(transaction) = router.route(record, &mut |flow| self.push_flow(flow, &mut sorter)) {
                        first_transaction.get_or_insert_with(|| get_skip_reason(&transaction, &reader));
                        self.sink.joiner.add(transaction);
                    }
                }
                Some(Err(error @ Error::Row { .. })) => tally.add_bad_row(error),
                end => break tally.fatal_error = end.and_then(Result::err),
            }
        }
        router.flush(&mut |flow| self.push_flow(flow, &mut sorter));
        let emit = &mut |flow, row| self.reorder_buffer.push_row(flow, row, &mut self.sink);
        let order_warning = sorter.finish(&reader.buffer().name(), emit);
        self.reorder_buffer.end_input(&mut self.sink);

        let (summary, bad_rows) =
            (&mut self.sink.summary, std::mem::replace(&mut tally.counts, router.take_counts()).skipped);
        tally.counts.skipped.add_all(&bad_rows);
        tally.is_truncated = reader.buffer().is_truncated();
        summary.warnings.extend(order_warning);
        if summary.timeouts.find_long_active_timeout().is_none() {
            summary.timeouts = router.get_timeout_stats();
        }
        summary.add_log(tally, first_transaction)
    }

    #[inline]
    fn push_flow(&mut self, flow: Flow, sorter: &mut RowSorter) {
        sorter.push(flow, self.flow_count, &mut |flow, row| self.reorder_buffer.push_row(flow, row, &mut self.sink));
        self.flow_count += 1;
    }

    fn flush(&mut self) {
        self.meter.finish(self.sink.inner);
        self.reorder_buffer.finish(&mut self.sink);
    }

    /// Ends the open flows. `read` is the result of the reading, which may have stopped early.
    pub fn finish(mut self, read: Result<()>) -> Result<ReadSummary> {
        if !matches!(read, Err(Error::Output(_))) {
            self.flush();
        }
        let mut summary = self.sink.finish();
        (summary.meter, summary.row_clock) = (self.meter.counts(), self.reorder_buffer.clock_corrections());
        summary.skipped.add_all(&self.meter.get_skip_counts());
        read.and_then(|()| summary.finish())
    }
}

/// What `transaction` counts as if its log has no flows.
fn get_skip_reason(transaction: &Transaction, reader: &LogReader) -> SkipReason {
    match (reader.layout().is_eve(), transaction.get_log_name()) {
        (true, _) => SkipReason::EveEvent("dns/tls/http".into()),
        (false, name) => SkipReason::ZeekRow(name.into()),
    }
}
