//! A sensor that publishes its flows and leaves detection to workers.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use flowwarden_cluster::Publisher;
use flowwarden_common::files::create_private_directory;
use flowwarden_common::time::is_due;
use flowwarden_flows::OutputMode;
use flowwarden_store::Health;

use crate::faults::FaultLog;
use crate::live::{LogPositions, POLL_INTERVAL};
use crate::monitor::InputMonitor;
use crate::{Config, InputCounts, LiveSources, Result, Signals, state};

const SAVE_INTERVAL: Duration = Duration::from_secs(5);

/// Saves the position in a followed log only once the broker has stored the rows before it.
#[derive(Default)]
struct PositionCommitter {
    /// Positions, each with the number of batches that the broker must have stored.
    unacknowledged: VecDeque<(u64, LogPositions)>,
    saved_at: Option<Instant>,
    fault: Option<String>,
}

impl PositionCommitter {
    fn record(&mut self, batch_count: u64, positions: &LogPositions) {
        if self.unacknowledged.back().is_none_or(|(_, latest)| latest != positions) {
            self.unacknowledged.pop_back_if(|(count, _)| *count == batch_count);
            self.unacknowledged.push_back((batch_count, positions.clone()));
        }
    }

    fn save_acknowledged(&mut self, publisher: &Publisher) {
        let stored_count = publisher.count_stored_batches();
        while self.unacknowledged.get(1).is_some_and(|(count, _)| *count <= stored_count) {
            self.unacknowledged.pop_front();
        }
        if let Some((_, positions)) = self.unacknowledged.front_mut().filter(|(count, _)| *count <= stored_count) {
            let describe = |error: std::io::Error| format!("cannot save the offsets of the logs: {}", error.kind());
            self.fault = positions.save().err().map(describe);
        }
        self.saved_at = Some(Instant::now());
    }
}

/// Publishes live inputs and their health until a stop signal, and then waits for the broker. Returns the input
/// counters.
pub fn publish_live_inputs(config: &Config, publisher: &mut Publisher) -> Result<InputCounts> {
    let (signals, input) = (Signals::install()?, &config.input);
    let instance = format!("publish+{}+{}", config.nats.site.as_deref().unwrap_or(""), input.list_names().join("+"));
    let directory = state::resolve_path(config, None, &instance).ok().filter(|_| !input.follow.is_empty());
    // A directory that cannot be created is reported by each save.
    _ = directory.as_deref().map(create_private_directory);
    let mut sources =
        LiveSources::start(input, &config.to_read_settings(OutputMode::Observations), directory.as_deref())?;
    let (mut monitor, mut faults) = (InputMonitor::new(input), FaultLog::default());
    let mut committer = PositionCommitter::default();
    // Logs keep their rows, so they are read no faster than the broker takes them.
    let can_wait = input.interfaces.is_empty() && input.netflow.is_none();
    monitor.log_ready();
    while !(can_wait && signals.must_stop()) {
        let mut now = None;
        if can_wait && publisher.is_half_full() {
            std::thread::sleep(POLL_INTERVAL / 10);
        } else {
            let Some(batch) = sources.poll() else { break };
            now = batch.now;
            monitor.on_batch(&batch);
            batch.send_to(publisher);
            committer.record(publisher.count_batches(), sources.positions());
        }
        publisher.tick(now, || {
            let counts = sources.counts();
            let health = monitor.check_health(&counts, counts.get_losses());
            let faults = faults.update(committer.fault.clone());
            Health { warnings: [faults, counts.list_faults().collect(), health.warnings].concat(), ..health }
        });
        if is_due(committer.saved_at, SAVE_INTERVAL) {
            committer.save_acknowledged(publisher);
        }
        if signals.must_stop() {
            sources.stop();
        }
    }
    let (counts, finished) = (sources.finish(), publisher.finish());
    committer.save_acknowledged(publisher);
    faults.update(committer.fault);
    finished?;
    counts
}
