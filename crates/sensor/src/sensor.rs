//! Connects a detector to the consumers of its results, and applies the settings.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use flowwarden_common::time::{Micros, SECOND, get_wall_time};
use flowwarden_detect::{AllowRule, Baselines, Detector, DetectorCounts, LearningMode, display};
use flowwarden_firewall::Blocker;
use flowwarden_flows::{Inputs, ObservationBatch, OutputMode, ReadSettings, ReadSummary};
use flowwarden_models::Model;
use flowwarden_outputs::{Output, Outputs};
pub use flowwarden_store::BlockingMode;
use flowwarden_store::{Health, LOCAL, Recorder};

use crate::checkpoint::Checkpointer;
use crate::responder::{EventFormat, Responder};
use crate::state::{self, StateDirectory};
use crate::{Config, Error, InputCounts, QueuedWriter, Result};

const MAX_LISTED_INPUTS: usize = 20;
const MIN_SHOWN_DURATION: Micros = SECOND / 100;

/// The options of a sensor that are not in its configuration file.
pub struct SensorOptions {
    /// Loads the settings. It is called again on SIGHUP.
    pub load_config: Box<dyn Fn() -> Result<Config>>,
    /// How events are printed.
    pub format: EventFormat,
    /// Whether to block.
    pub blocking: BlockingMode,
    /// The directory of the incident store.
    pub store: Option<PathBuf>,
    /// Whether the inputs are live.
    pub is_live: bool,
    /// Whether the incidents of files go to syslog, webhooks and MQTT. Those of live inputs always do.
    pub notifies_for_files: bool,
}

/// A detector with its firewall, store and outputs.
pub struct Sensor {
    pub(crate) options: SensorOptions,
    pub(crate) config: Config,
    pub(crate) detector: Detector,
    pub(crate) responder: Responder,
    /// The allow rules that were created in the console.
    console_rules: Vec<AllowRule>,
    pub(crate) state: Option<StateDirectory>,
    /// These two are `None` for files.
    pub(crate) checkpointer: Option<Checkpointer>,
    pub(crate) queued_stdout: Option<QueuedWriter>,
    /// Why the configured baseline is not in use.
    pub(crate) baseline_fault: Option<String>,
    is_model_checked: bool,
}

impl Sensor {
    /// Loads the model and the saved state, and opens the store, the outputs and the firewall. Events are printed to
    /// `stdout`. A live sensor starts even if its state is damaged or cannot be written.
    pub fn new(options: SensorOptions, stdout: impl Write + Send + 'static) -> Result<Self> {
        let config = (options.load_config)()?;
        let model = Arc::new(config.load_model()?);
        let queued_stdout: Option<QueuedWriter>;
        let stdout: Box<dyn Write> = if options.is_live {
            let writer = QueuedWriter::start(stdout);
            queued_stdout = Some(writer.clone());
            Box::new(writer)
        } else {
            queued_stdout = None;
            Box::new(stdout)
        };
        let responder = Responder {
            format: options.format,
            stdout,
            outputs: Outputs::default(),
            blocker: create_blocker(&config, &options)?,
            recorder: None,
            is_live: options.is_live,
            incident_counts: Default::default(),
            store_error_logged_at: None,
        };
        let mut sensor = Self {
            options,
            config: config.clone(),
            detector: Detector::new(model.clone())?,
            responder,
            console_rules: Vec::new(),
            state: None,
            checkpointer: None,
            queued_stdout,
            baseline_fault: None,
            is_model_checked: true,
        };
        if sensor.options.is_live {
            let mut checkpointer = Checkpointer::new(&sensor.open_state_directory()?);
            checkpointer.restore(&mut sensor.detector);
            sensor.checkpointer = Some(checkpointer);
        }
        let resumed = sensor.detector.list_open_incidents();
        if let Some(blocker) = &mut sensor.responder.blocker {
            blocker.resume_incidents(&resumed);
        }
        sensor.open_store(model, resumed.iter().map(|incident| incident.id).collect())?;
        sensor.load_baselines()?;
        sensor.apply_settings(config)?;
        sensor.apply_traffic_check();
        sensor.poll_console_rules();
        Ok(sensor)
    }

    fn open_store(&mut self, configured: Arc<Model>, resumed_ids: Vec<u64>) -> Result<()> {
        let Some(directory) = &self.options.store else { return Ok(()) };
        self.detector.enable_recording(Recorder::DEVICE_INTERVAL);
        if self.config.store.history_rows > 0 {
            self.detector.enable_history();
        }
        if self.options.is_live {
            self.responder.recorder = Some(Recorder::for_live_sensor(directory, self.config.store, resumed_ids));
            // The first write opens the store, and shows whether that is possible.
            self.record_health(Health::default());
            return self.apply_model(configured);
        }
        let recorder = self.responder.recorder.insert(Recorder::open_for_files(directory, self.config.store)?);
        if recorder.site() != LOCAL {
            tracing::info!("a live sensor uses this store, so these results go to the site `{}`", recorder.site());
        }
        Ok(self.detector.set_model(recorder.choose_model(configured)?)?)
    }

    /// Processes files to their end. `on_progress` receives the number of bytes read so far.
    pub fn run_files(&mut self, inputs: &Inputs, on_progress: &dyn Fn(u64)) -> Result<ReadSummary> {
        if inputs.total_bytes().is_some() {
            self.detector.skip_count_updates();
        }
        let input_names = inputs.paths().take(MAX_LISTED_INPUTS).map(|path| path.display().to_string());
        let health = Health { inputs: input_names.collect(), ..Health::default() };
        let settings = self.get_read_settings();
        let summary = self.detector.process_inputs(inputs, &settings, &mut |processed| {
            on_progress(processed.bytes_read);
            self.responder.on_results(processed.batch, processed.results)?;
            self.responder.record_health(Health { flows: processed.flow_count, ..health.clone() }, &self.config);
            Ok(())
        });
        // The run is over, so the digest is due.
        self.responder.outputs.tick(Micros::MAX);
        self.responder.outputs.finish();
        let input = summary.as_ref().map(InputCounts::from).unwrap_or_default();
        let losses = input.get_losses().with_detector(&self.detector.counts());
        let (packets, evictions, notices) = (input.meter.packets, losses.evictions.total(), losses.describe());
        self.record_health(Health { finished: true, packets, evictions, notices, ..health });
        Ok(summary?)
    }

    /// Runs detection on `batch`, and acts on the results. Fails only if printing fails.
    pub(crate) fn process_batch(&mut self, batch: &ObservationBatch) -> io::Result<()> {
        let results = self.detector.process(batch);
        if let Some(checkpointer) = &mut self.checkpointer
            && results.events.iter().any(|event| event.change.is_alert())
        {
            checkpointer.on_alert();
        }
        self.responder.on_results(batch, results)
    }

    /// Completes `health` with the counters of the detector, the outputs and the firewall, and stores it.
    pub(crate) fn record_health(&mut self, health: Health) {
        self.responder.record_health(Health { flows: self.detector.counts().flows, ..health }, &self.config);
    }

    /// The state directory, which is created and locked when it is first needed.
    fn open_state_directory(&mut self) -> Result<PathBuf> {
        let instance = if self.options.is_live { self.config.input.list_names().join("+") } else { "files".into() };
        let open =
            || StateDirectory::open(state::resolve_path(&self.config, self.options.store.as_deref(), &instance)?);
        let state = self.state.take().map_or_else(open, Ok)?;
        Ok(self.state.insert(state).path.clone())
    }

    fn load_baselines(&mut self) -> Result<()> {
        let baselines = match (&self.config.baseline, self.config.learning_mode(), &mut self.checkpointer) {
            (Some(path), ..) => match Baselines::load(path, LearningMode::Never).map_err(Error::from) {
                // The file is the user's, and is not moved. A missing one is a mistake in the settings.
                Err(error) if self.options.is_live && path.exists() => {
                    self.baseline_fault = Some(format!("{}; running without it", error.to_log_line()));
                    return Ok(());
                }
                loaded => loaded?,
            },
            (None, Some(learning), Some(checkpointer)) => checkpointer.restore_baselines(learning),
            // The store lists a file's devices, and the incidents of a file must not depend on there being a store.
            _ if self.options.store.is_some() => Baselines::new(LearningMode::Always),
            _ => return Ok(()),
        };
        self.detector.set_baselines(baselines);
        Ok(())
    }

    /// Applies the settings that can change at run time. If any is invalid, nothing changes.
    fn apply_settings(&mut self, mut config: Config) -> Result<()> {
        if !self.options.is_live && !self.options.notifies_for_files {
            config.output.retain(|output| !output.is_queued());
        }
        let indicators = config.load_indicators()?;
        let needs_queues = config.output.iter().any(Output::is_queued);
        let queue_directory = if needs_queues { self.open_state_directory()? } else { PathBuf::new() };
        self.responder.outputs.configure(&config.output, &queue_directory)?;
        self.responder.outputs.set_console_url(config.console.url.as_deref());
        self.detector.set_indicators(indicators);
        let Config { model, indicators, block, allow, output, .. } = config;
        self.config = Config { model, indicators, block, allow, output, ..self.config.clone() };
        self.apply_rules();
        Ok(())
    }

    /// Reloads the settings and the model. Returns whether some of the changes need a restart.
    pub(crate) fn reload(&mut self) -> Result<bool> {
        let config = (self.options.load_config)()?;
        let model = Arc::new(config.load_model()?);
        self.detector.check_model(&model)?;
        self.apply_settings(config.clone())?;
        self.apply_model(model)?;
        Ok(self.config != config)
    }

    /// Runs `configured`, or its latest retrained successor in the store.
    pub(crate) fn apply_model(&mut self, configured: Arc<Model>) -> Result<()> {
        let model = self.responder.with_store(|recorder| recorder.choose_model(configured.clone()));
        self.detector.set_model(model.unwrap_or(configured))?;
        self.apply_traffic_check();
        Ok(())
    }

    /// Warns of a user's model that has not passed a check on benign traffic, and tells the firewall.
    fn apply_traffic_check(&mut self) {
        let is_checked =
            self.config.model.is_none() || self.detector.model().traffic_check.is_some_and(|check| check.is_passed());
        if let Some(blocker) = &mut self.responder.blocker {
            blocker.set_model_checked(is_checked);
        }
        if std::mem::replace(&mut self.is_model_checked, is_checked) && !is_checked {
            let effect = if self.config.block.unchecked_model { "" } else { ", and does not block" };
            tracing::warn!(
                "this model has not passed a check on benign traffic, so it may raise many false alerts{effect}; see \
                 `flowwarden score` and `flowwarden adapt`"
            );
        }
    }

    /// The settings that give the observations which the model needs.
    pub(crate) fn get_read_settings(&self) -> ReadSettings {
        ReadSettings {
            standard_set: self.detector.standard_set(),
            ..self.config.to_read_settings(OutputMode::Observations)
        }
    }

    pub(crate) fn poll_console_rules(&mut self) {
        if let Some(rules) = self.responder.with_store(Recorder::poll_rules).flatten() {
            self.console_rules = rules;
            self.apply_rules();
        }
    }

    fn apply_rules(&mut self) {
        let rules = [&self.config.allow[..], &self.console_rules].concat();
        if let Some(blocker) = &mut self.responder.blocker {
            blocker.configure(self.config.block.clone(), &rules);
        }
        self.detector.set_allow_rules(rules);
    }

    /// The detector's counters.
    pub fn counts(&self) -> DetectorCounts {
        self.detector.counts()
    }

    /// Describes the incidents found, the findings suppressed and the alerts not delivered.
    pub fn format_summary(&self) -> String {
        let (counts, incidents) = (self.detector.counts(), &self.responder.incident_counts);
        let kinds: Vec<_> = incidents.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        let mut summary = match incidents.values().sum() {
            0 => "no incidents".into(),
            total => format!("{} ({})", display::format_count(total, "incident"), kinds.join(", ")),
        };
        _ = write!(summary, " in {}", display::format_count(counts.flows, "flow"));
        if counts.duration >= MIN_SHOWN_DURATION {
            _ = write!(summary, " over {}", display::format_duration(counts.duration));
        }
        for (rule, count) in counts.suppressed.iter().filter(|(_, count)| *count > 0) {
            _ = write!(summary, "\nthe allow rule for {rule} hid {}", display::format_count(*count, "flagged flow"));
        }
        for output in self.responder.outputs.get_status().iter().filter(|output| output.queued + output.dropped > 0) {
            let queued = display::format_count(output.queued, "message");
            _ = write!(summary, "\n{}: {queued} wait for the next run, {} were lost", output.name, output.dropped);
        }
        summary
    }
}

fn create_blocker(config: &Config, options: &SensorOptions) -> Result<Option<Blocker>> {
    let accepts_any_exporter =
        config.input.netflow.is_some_and(|addr| !addr.ip().is_loopback()) && config.input.exporters.is_empty();
    match (options.blocking, options.is_live) {
        (BlockingMode::Off, _) => Ok(None),
        (BlockingMode::DryRun, false) => Ok(Some(Blocker::for_recording(config.block.clone()))),
        (BlockingMode::On, false) => Err(Error::BlockingWithoutLiveInput),
        (BlockingMode::On, true) if accepts_any_exporter => Err(Error::BlockingWithAnyExporter),
        (mode, true) => Ok(Some(Blocker::live(config.block.clone(), mode == BlockingMode::DryRun, get_wall_time())?)),
    }
}
