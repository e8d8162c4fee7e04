//! Finding attacks in captures and logs.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use flowwarden_detect::{
    AllowRule, Baselines, Change, Detector, DetectorCounts, Event as IncidentEvent, Incident, IndicatorSet,
    LearningMode, load_built_in_model,
};
use flowwarden_flows::{Inputs, LocalNetworks, ReadSettings, ReadSummary};

use crate::{Control, Event, Model, Result};

/// The options of [`detect`].
#[derive(Clone, Default)]
pub struct DetectOptions {
    /// The model to run instead of the built-in one.
    pub model: Option<Arc<Model>>,
    /// A saved baseline. Departures from it are reported too.
    pub baseline: Option<PathBuf>,
    /// Files of addresses, networks and domains. Traffic with them is reported.
    pub indicators: Vec<PathBuf>,
    /// Rules that suppress findings.
    pub allow: Vec<AllowRule>,
    /// The protected networks.
    pub local_networks: LocalNetworks,
}

/// The result of [`detect`].
#[derive(Clone, Debug)]
pub struct DetectResult {
    /// The final state of each incident, in the order of their first flows.
    pub incidents: Vec<Incident>,
    /// The events that raised an alert, in time order.
    pub alerts: Vec<IncidentEvent>,
    /// The detector's counters.
    pub counts: DetectorCounts,
    /// The counters and warnings of the input.
    pub reading: ReadSummary,
}

/// Finds the incidents in captures, logs and directories of them. It stores, sends and blocks nothing.
///
/// Files that cannot be read are listed in [`ReadSummary::failures`], or are an error if there is no incident.
///
/// ```
/// use flowwarden::detection::IncidentKind;
/// use flowwarden::{Control, DetectOptions};
///
/// # let directory = tempfile::tempdir()?;
/// # let capture = directory.path().join("home.pcap");
/// # flowwarden_simulate::record_smart_home().write_pcap(std::fs::File::create(&capture)?)?;
/// let result = flowwarden::detect(&[capture], &DetectOptions::default(), &Control::default())?;
/// assert!(result.incidents.iter().any(|incident| incident.kind == IncidentKind::Scan));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn detect(paths: &[PathBuf], options: &DetectOptions, control: &Control) -> Result<DetectResult> {
    let inputs = Inputs::find(paths)?;
    let model = options.model.clone().map_or_else(|| load_built_in_model().map(Arc::new), Ok)?;
    let mut detector = Detector::new(model)?;
    detector.skip_count_updates();
    detector.set_allow_rules(options.allow.clone());
    let indicators = IndicatorSet::load(&options.indicators)?;
    let mut warnings = indicators.warnings().to_vec();
    detector.set_indicators(indicators.into());
    if let Some(path) = &options.baseline {
        detector.set_baselines(Baselines::load(path, LearningMode::Never)?);
    }
    let (local, standard_set) = (options.local_networks.clone(), detector.standard_set());
    let settings =
        ReadSettings { local, standard_set, thread_count: rayon::current_num_threads(), ..ReadSettings::default() };
    let (mut incidents, mut alerts) = (Vec::new(), Vec::new());
    let mut reading = detector.process_inputs(&inputs, &settings, &mut |processed| {
        for event in processed.results.events {
            match event.change {
                Change::Closed => incidents.push(event.incident),
                change if change.is_alert() => alerts.push(event),
                _ => {}
            }
        }
        report_reading(&inputs, processed.bytes_read, control)
    })?;
    reading.warnings.append(&mut warnings);
    if incidents.is_empty() {
        reading.ensure_complete()?;
    }
    incidents.sort_by_key(|incident| incident.first_seen);
    Ok(DetectResult { incidents, alerts, counts: detector.counts(), reading })
}

/// Emits [`Event::Reading`]. Fails with [`io::ErrorKind::Interrupted`] if a stop was requested.
pub(crate) fn report_reading(inputs: &Inputs, bytes_read: u64, control: &Control) -> io::Result<()> {
    control.emit(Event::Reading { bytes_read, total_bytes: inputs.total_bytes().unwrap_or(0) });
    if control.is_stop_requested() { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) }
}
