//! Sends alerts to any number of receivers.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use flowwarden_common::time::{Micros, is_due};
use flowwarden_detect::{DeviceRecord, Event, Incident};

use crate::queued_output::{QueuedOutput, configure_queues};
use crate::settings::PreparedOutput;
use crate::{Error, Output, Result, eve};

const STATE_INTERVAL: Duration = Duration::from_secs(3);

/// The status of one output.
#[derive(Clone, Debug, PartialEq)]
pub struct OutputStatus {
    /// Its type and receiver, without secrets.
    pub name: String,
    /// Messages delivered.
    pub delivered: u64,
    /// Messages in the queue.
    pub queued: u64,
    /// Messages lost because the queue or an EVE file's disk was full, or the receiver rejected them.
    pub dropped: u64,
    /// Whether its latest attempt failed.
    pub is_failing: bool,
}

struct FileOutput {
    path: PathBuf,
    status: OutputStatus,
}

/// The running outputs. Sending only writes to the local disk; one thread for each receiver delivers.
#[derive(Default)]
pub struct Outputs {
    files: Vec<FileOutput>,
    queued: Vec<QueuedOutput>,
    console_url: Option<String>,
    states_published_at: Option<Instant>,
}

impl Outputs {
    /// Switches to `outputs`, with their queues under `directory`. If any is invalid, nothing changes.
    pub fn configure(&mut self, outputs: &[Output], directory: &Path) -> Result<()> {
        let (mut files, mut queued) = (Vec::new(), Vec::<PreparedOutput>::new());
        for output in outputs {
            let prepared = output.prepare(directory)?;
            if let Output::Eve { path } = output {
                append_to_file(path, "").map_err(Error::from_file(path))?;
                let status =
                    OutputStatus { name: prepared.name, delivered: 0, queued: 0, dropped: 0, is_failing: false };
                let status =
                    self.files.iter().find(|file| file.path == *path).map_or(status, |file| file.status.clone());
                files.push(FileOutput { path: path.clone(), status });
            } else if queued.iter().any(|other| other.identity == prepared.identity) {
                return Err(Error::Setting(format!("the output {} is given twice", prepared.name)));
            } else {
                queued.push(prepared);
            }
        }
        self.queued = configure_queues(std::mem::take(&mut self.queued), queued, &directory.join("queues"));
        self.files = files;
        Ok(())
    }

    /// Sends `event` to the outputs that take it. `now` must be from the clock that [`Self::tick`] is given.
    pub fn send(&mut self, event: &Event, is_blocked: bool, now: Micros) {
        if let Some(line) = eve::format_alert(event, is_blocked).filter(|_| !self.files.is_empty()) {
            self.files.iter_mut().for_each(|file| file.write_line(&line));
        }
        for output in &mut self.queued {
            output.send(event, is_blocked, now, self.console_url.as_deref());
        }
    }

    /// Sets the console's address, to which notifications link.
    pub fn set_console_url(&mut self, url: Option<&str>) {
        self.console_url = url.map(|url| url.trim().trim_end_matches('/').into());
    }

    /// Whether an output has entities in Home Assistant, and [`Self::publish_states`] should be called now.
    pub fn is_state_due(&self) -> bool {
        self.queued.iter().any(QueuedOutput::has_entities) && is_due(self.states_published_at, STATE_INTERVAL)
    }

    /// Publishes the states of those entities that have changed.
    pub fn publish_states(&mut self, devices: &[DeviceRecord], open_incidents: &[Incident]) {
        self.states_published_at = Some(Instant::now());
        for output in &mut self.queued {
            output.publish_states(devices, open_incidents);
        }
    }

    /// Sends the digests that are due.
    pub fn tick(&mut self, now: Micros) {
        for output in &mut self.queued {
            output.tick(now);
        }
    }

    /// The status of each output.
    pub fn get_status(&self) -> Vec<OutputStatus> {
        self.files
            .iter()
            .map(|file| file.status.clone())
            .chain(self.queued.iter().map(QueuedOutput::get_status))
            .collect()
    }

    /// Waits up to five seconds for the queues to drain. The rest stays on disk for the next run.
    pub fn finish(&mut self) {
        let deadline = Instant::now() + Duration::from_secs(5);
        for output in &mut self.queued {
            output.stop(deadline.saturating_duration_since(Instant::now()));
        }
    }
}

impl FileOutput {
    fn write_line(&mut self, line: &str) {
        let result = append_to_file(&self.path, &format!("{line}\n"));
        let status = &mut self.status;
        if let (Err(error), false) = (&result, status.is_failing) {
            tracing::warn!("{}: {error}; alerts are not reaching it", status.name);
        }
        status.is_failing = result.is_err();
        *(if status.is_failing { &mut status.dropped } else { &mut status.delivered }) += 1;
    }
}

/// The file is opened for each line, so that it may be renamed or truncated at any time.
fn append_to_file(path: &Path, text: &str) -> std::io::Result<()> {
    let mut file = OpenOptions::new().create(true).append(true).open(path)?;
    let length = file.metadata()?.len();
    // On a full disk, a partial line would also corrupt the next one.
    file.write_all(text.as_bytes()).inspect_err(|_| _ = file.set_len(length))
}
