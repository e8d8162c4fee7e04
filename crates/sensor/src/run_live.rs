//! Runs a sensor on live inputs until a stop signal, with its periodic tasks.

use std::time::{Duration, Instant};

use flowwarden_detect::display;
use flowwarden_flows::ObservationBatch;
use flowwarden_store::Health;

use crate::faults::FaultLog;
use crate::metrics::{MetricsServer, Snapshot};
use crate::monitor::InputMonitor;
use crate::{BlockingMode, Error, InputCounts, LiveSources, QueuedWriter, Result, Sensor, Signals};

const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(3600);

/// A periodic timer.
struct Timer {
    interval: Duration,
    due: Instant,
}

impl Timer {
    fn new(interval: Duration) -> Self {
        Self { interval, due: Instant::now() + interval }
    }

    /// Whether the interval has passed. If so, the next one starts.
    fn take_due(&mut self) -> bool {
        let is_due = Instant::now() >= self.due;
        if is_due {
            *self = Self::new(self.interval);
        }
        is_due
    }
}

/// The parts of a live run that report its state.
struct Reporters {
    monitor: InputMonitor,
    faults: FaultLog,
    metrics: Option<MetricsServer>,
}

impl Sensor {
    /// Processes the configured live inputs until SIGINT or SIGTERM, then ends every flow and saves the state. Open
    /// incidents continue in the next run.
    pub fn run_live(&mut self, signals: &Signals) -> Result<InputCounts> {
        let settings = self.get_read_settings();
        let state_directory = self.state.as_ref().map(|state| state.path.as_path());
        let mut sources = LiveSources::start(&self.config.input, &settings, state_directory)?;
        let (monitor, metrics) = (InputMonitor::new(&self.config.input), self.start_metrics_server());
        let mut reporters = Reporters { monitor, faults: FaultLog::default(), metrics };
        // The start-up state is reported before any traffic changes it, and before the sensor says that it is ready.
        self.log_learning_progress();
        self.save_checkpoint_if_due(&mut sources);
        self.run_maintenance(&sources.counts(), &mut reporters, false);
        reporters.monitor.log_ready();

        let [mut maintenance, mut progress] = [MAINTENANCE_INTERVAL, PROGRESS_INTERVAL].map(Timer::new);
        while let Some(batch) = sources.poll() {
            reporters.monitor.on_batch(&batch);
            // A live sensor's standard output never fails here, and reports its own faults.
            _ = self.process_batch(&batch);
            self.save_checkpoint_if_due(&mut sources);
            if signals.must_stop() || self.has_no_destination() {
                sources.stop();
            }
            if signals.take_reload() {
                self.reload_and_log();
            }
            if maintenance.take_due() {
                self.run_maintenance(&sources.counts(), &mut reporters, false);
            }
            if progress.take_due() {
                self.log_learning_progress();
            }
        }
        self.save_final_state(&mut sources);
        self.responder.outputs.finish();
        self.run_maintenance(&sources.counts(), &mut reporters, true);
        self.queued_stdout.iter().for_each(QueuedWriter::drain);
        let counts = sources.finish()?;
        if self.has_no_destination() { Err(Error::OutputClosed) } else { Ok(counts) }
    }

    /// Whether standard output is closed, and nothing else receives or acts on alerts.
    fn has_no_destination(&self) -> bool {
        let has_consumer =
            self.options.store.is_some() || self.options.blocking == BlockingMode::On || !self.config.output.is_empty();
        !has_consumer && self.queued_stdout.as_ref().is_some_and(QueuedWriter::is_closed)
    }

    fn save_checkpoint_if_due(&mut self, sources: &mut LiveSources) {
        if let Some(checkpointer) = &mut self.checkpointer {
            checkpointer.save_if_due(&mut self.detector, sources.positions());
        }
    }

    fn save_final_state(&mut self, sources: &mut LiveSources) {
        _ = self.responder.on_results(&ObservationBatch::default(), self.detector.flush());
        let Some(checkpointer) = &mut self.checkpointer else { return };
        checkpointer.save(&mut self.detector, sources.positions(), true);
        if checkpointer.fault.is_some() {
            // The next run may not know these incidents, so they end here.
            _ = self.process_batch(&ObservationBatch::from_recording(Vec::new()));
        }
    }

    fn start_metrics_server(&self) -> Option<MetricsServer> {
        let address = self.config.metrics.enabled.then_some(self.config.metrics.listen)?;
        MetricsServer::start(address)
            .inspect_err(|error| {
                tracing::warn!("cannot serve metrics on {address}: {error}; see [metrics] in the settings");
            })
            .ok()
    }

    fn reload_and_log(&mut self) {
        match self.reload() {
            Ok(false) => tracing::info!("reloaded the settings and the model"),
            Ok(true) => tracing::warn!("reloaded the settings and the model; some of the changes need a restart"),
            Err(error) => tracing::warn!("keeping the old settings and model: {}", error.to_log_line()),
        }
    }

    /// Runs the timers of the outputs and the firewall, applies the console's changes, and reports the health.
    fn run_maintenance(&mut self, input: &InputCounts, reporters: &mut Reporters, finished: bool) {
        self.poll_console_rules();
        self.responder.tick();
        self.responder.serve_requests(self.detector.baselines());
        if self.responder.outputs.is_state_due() {
            let devices =
                self.detector.baselines().map(|baselines| baselines.list_device_records()).unwrap_or_default();
            self.responder.outputs.publish_states(&devices, &self.detector.list_open_incidents());
        }
        if self.responder.recorder.as_ref().is_some_and(|recorder| recorder.has_model_changed()) {
            match self.config.load_model().and_then(|model| self.apply_model(model.into())) {
                Ok(()) => tracing::info!("now running the store's latest model"),
                Err(error) => tracing::warn!("keeping the old model: {}", error.to_log_line()),
            }
        }
        let (detector, mut faults) = (self.detector.counts(), self.update_faults(&mut reporters.faults));
        faults.extend(input.list_faults());
        let health = reporters.monitor.check_health(input, input.get_losses().with_detector(&detector));
        if let Some(server) = &reporters.metrics {
            server.publish(&Snapshot {
                input,
                learning: self.get_learning_progress(),
                detector: &detector,
                incidents: &self.responder.incident_counts,
                outputs: &self.responder.outputs.get_status(),
                blocks: self.responder.blocker.as_ref().map_or(0, |blocker| blocker.blocks().len()),
                warnings: reporters.monitor.problem_count(),
                faults: &faults,
            });
        }
        let warnings = [faults, health.warnings].concat();
        self.record_health(Health { finished, blocking: self.options.blocking, warnings, ..health });
    }

    /// Collects the faults of the state directory, the store, the firewall and standard output.
    fn update_faults(&mut self, log: &mut FaultLog) -> Vec<String> {
        let mut faults = Vec::from_iter(self.baseline_fault.clone());
        if let Some(checkpointer) = &mut self.checkpointer {
            log.add_damaged_files(checkpointer.damaged_files.drain(..));
            faults.extend(checkpointer.fault.clone());
        }
        if let Some(recorder) = &mut self.responder.recorder {
            log.add_damaged_files(recorder.take_damaged_files());
            faults.extend(recorder.write_error().map(|error| format!("{error}; detection continues")));
        }
        faults.extend(self.responder.blocker.as_ref().and_then(|blocker| blocker.fault().map(String::from)));
        let stdout_fault = self.queued_stdout.as_ref().and_then(QueuedWriter::describe_fault);
        faults.extend(stdout_fault.map(|cause| format!("alerts are not reaching standard output: {cause}")));
        log.update(faults)
    }

    /// The number of devices with a baseline, and their mean learning progress.
    fn get_learning_progress(&mut self) -> (usize, f32) {
        let Some(baselines) = self.detector.baselines() else { return (0, 0.0) };
        let devices = baselines.devices();
        let total: f32 = devices.iter().map(|device| baselines.get_progress(device)).sum();
        (devices.len(), total / devices.len().max(1) as f32)
    }

    fn log_learning_progress(&mut self) {
        if self.config.baseline.is_some() || self.config.learning_mode().is_none() {
            return;
        }
        let (device_count, progress) = self.get_learning_progress();
        if device_count == 0 {
            let hours = self.config.learning_hours;
            tracing::info!("learning each device for its first {hours} h; attacks are detected from the start");
        } else if progress < 1.0 {
            let devices = display::format_count(device_count as u64, "device");
            tracing::info!("baselines of {devices}: {:.0}% learned", 100.0 * progress);
        }
    }
}
