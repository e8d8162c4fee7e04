//! Scores a model on a user's labelled captures and logs, which are read as a stream.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flowwarden_common::time::HOUR;
use flowwarden_detect::{Detector, Event, IncidentKind};
use flowwarden_flows::{InputFormat, Inputs, LocalNetworks, Observation, ReadSettings};
use flowwarden_models::Model;

use super::score::{GroundTruth, get_host_pair};
use super::{IncidentScore, LabeledAttack};
use crate::Result;
use crate::traffic::FlowLabeler;
use crate::truth::{TruthRow, find_truth_file, read_truth_file};

/// How labelled traffic is scored.
#[derive(Clone, Debug, Default)]
pub struct ScoreOptions {
    /// A file of label rules. A capture `NAME.pcap` also uses `NAME.labels.csv` beside it.
    pub labels: Option<PathBuf>,
    /// The protected networks.
    pub local_networks: LocalNetworks,
    /// Whether the alerts of the protocol checks and the other detectors count too, as in `detect`.
    pub all_detectors: bool,
}

/// Runs a model on recordings.
pub struct TrafficScorer<'a> {
    /// The model.
    pub model: &'a Arc<Model>,
    /// The options.
    pub options: &'a ScoreOptions,
    /// Called with the inputs and the number of their bytes read so far. An error stops the scoring.
    pub on_progress: &'a dyn Fn(&Inputs, u64) -> io::Result<()>,
}

impl TrafficScorer<'_> {
    /// Scores the model on `paths`, and also returns warnings. A truth file, or a directory with a `TRUTH.tsv`, stands
    /// for the recordings that it lists. The other paths are labelled by rules or by their own labels, and are benign
    /// without either.
    pub fn score_paths(&self, paths: &[PathBuf]) -> Result<(IncidentScore, Vec<String>)> {
        let (mut scores, mut warnings, mut unlisted) = (Vec::new(), Vec::new(), Vec::new());
        for path in paths {
            match find_truth_file(path) {
                Some(truth_file) => scores.extend(self.score_truth_file(&truth_file, &mut warnings)?),
                None => unlisted.push(path.clone()),
            }
        }
        if !unlisted.is_empty() {
            scores.push(self.score_by_labels(&unlisted, &mut warnings)?);
        }
        Ok((scores.into_iter().sum(), warnings))
    }

    fn score_truth_file(&self, truth_file: &Path, warnings: &mut Vec<String>) -> Result<Vec<IncidentScore>> {
        let needs_packets = Detector::new(self.model.clone())?.standard_set().is_some();
        let (mut files, mut scores, mut log_count) = (BTreeMap::<_, Vec<TruthRow>>::new(), Vec::new(), 0);
        for row in read_truth_file(truth_file)? {
            files.entry(row.file.clone()).or_default().push(row);
        }
        for (name, rows) in files {
            let path = truth_file.parent().unwrap_or(Path::new("")).join(&name);
            if needs_packets && InputFormat::detect(&path).is_some_and(|format| format != InputFormat::Capture) {
                log_count += 1;
                continue;
            }
            let (attacks, benign): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.host.is_some());
            let to_attack = |row: &&TruthRow| {
                Some(LabeledAttack { kind: row.kind.clone(), host: row.host?, peers: row.peers.clone() })
            };
            let mut truth = GroundTruth::new(attacks.iter().filter_map(to_attack));
            let (events, duration_hours) =
                self.run_detector(&Inputs::find(&[path])?, warnings, &mut |observation| {
                    for (index, _) in attacks.iter().enumerate().filter(|(_, row)| row.matches(&observation.flow)) {
                        truth.add_attack_flow(index, &observation.flow);
                    }
                })?;
            // The list may omit attacks of a capture that is not benign, so its other alerts are not counted.
            let hours = benign.first().map_or(0.0, |row| if row.hours > 0.0 { row.hours } else { duration_hours });
            scores.push(IncidentScore::from_events(&name, &events, &truth, hours));
        }
        if log_count > 0 {
            warnings.push(format!(
                "{log_count} logs in {} were left out, as the model needs packets",
                truth_file.display()
            ));
        }
        Ok(scores)
    }

    fn score_by_labels(&self, paths: &[PathBuf], warnings: &mut Vec<String>) -> Result<IncidentScore> {
        let inputs = Inputs::find(paths)?;
        let mut labeler = FlowLabeler::load(self.options.labels.as_deref(), inputs.paths(), &[])?;
        let (mut truth, mut attack_indices) = (GroundTruth::new([]), BTreeMap::new());
        let (events, hours) = self.run_detector(&inputs, warnings, &mut |observation| {
            let flow = &observation.flow;
            let has_label = labeler.has_rules() || !flow.get_extra(|extra| &extra.label).is_empty();
            match has_label.then(|| labeler.find_class(observation)) {
                Some(Some(class)) if !class.is_benign => {
                    // One attack is a class and a host: the one that the rule names, or else the local one.
                    let local_end = if flow.orig.local { &flow.orig } else { &flow.resp };
                    let rule_host = class.rule.map(|rule| rule.get_host().unwrap_or(IpAddr::V4(Ipv4Addr::UNSPECIFIED)));
                    let (kind, host) =
                        (IncidentKind::from_class_name(class.name), rule_host.unwrap_or(local_end.addr.to_ip()));
                    let index = attack_indices.entry((String::from(kind), host)).or_insert_with_key(|(kind, _)| {
                        truth.add_attack(LabeledAttack { kind: kind.clone(), host, peers: Vec::new() })
                    });
                    truth.add_attack_flow(*index, flow);
                }
                Some(None) => _ = truth.non_benign_pairs.insert(get_host_pair(flow)),
                _ => {}
            }
        })?;
        warnings.extend(labeler.list_warnings());
        let name = if let [only] = paths { only.display().to_string() } else { "the inputs".into() };
        Ok(IncidentScore::from_events(&name, &events, &truth, hours))
    }

    /// Returns the events, and the duration of the traffic in hours.
    fn run_detector(
        &self,
        inputs: &Inputs,
        warnings: &mut Vec<String>,
        on_observation: &mut dyn FnMut(&Observation),
    ) -> Result<(Vec<Event>, f64)> {
        let (mut detector, mut events) =
            (Detector::for_scoring(self.model.clone(), self.options.all_detectors)?, Vec::new());
        let (local, standard_set) = (self.options.local_networks.clone(), detector.standard_set());
        let settings =
            ReadSettings { local, standard_set, thread_count: rayon::current_num_threads(), ..ReadSettings::default() };
        let summary = detector.process_inputs(inputs, &settings, &mut |processed| {
            for observation in &processed.batch.observations {
                on_observation(observation);
            }
            events.extend(processed.results.events);
            (self.on_progress)(inputs, processed.bytes_read)
        })?;
        summary.ensure_complete()?;
        warnings.extend(summary.warnings);
        Ok((events, detector.counts().duration as f64 / HOUR as f64))
    }
}
