//! Extraction of labelled feature rows from captures and Zeek logs.

use std::path::PathBuf;

use flowwarden_common::text::Thousands;
use flowwarden_flows::features::{FeatureExtractor, Features};
use flowwarden_flows::{Inputs, LocalNetworks, Observation, ReadSettings, Sink, Stage};
use flowwarden_tables::{Class, Column, Error, MAX_CLASSES, Result, Table, name_key};

use super::{FeatureRow, FlowClass, FlowLabeler, StratifiedReservoir, build_table, to_table_error};

/// Options for converting traffic to a table.
#[derive(Clone, Debug)]
pub struct TrafficOptions {
    /// A labels file for all inputs. A capture `NAME.pcap` also uses the rules of `NAME.labels.csv` in its directory.
    pub labels: Option<PathBuf>,
    /// Whether rows need a class. If not, all are kept, in one class.
    pub needs_labels: bool,
    /// Benign classes in addition to those of [`Class::is_benign_name`].
    pub benign: Vec<String>,
    /// The maximum row count of a class.
    pub cap: usize,
    /// The protected networks, which decide each flow's direction.
    pub local: LocalNetworks,
}

/// Reads traffic into a table. Also returns warnings, one sentence each.
pub fn extract_table(paths: &[PathBuf], options: &TrafficOptions) -> Result<(Table, Vec<String>)> {
    let inputs = Inputs::find(paths).map_err(to_table_error)?;
    let mut reader = TrafficSink {
        options,
        labeler: FlowLabeler::load(options.labels.as_deref(), inputs.paths(), &options.benign)?,
        extractor: FeatureExtractor::default(),
        sample: StratifiedReservoir::new(0),
        classes: Vec::new(),
        counts: Counts::default(),
        flow_keys: Vec::new(),
    };
    let settings = ReadSettings { local: options.local.clone(), ..ReadSettings::default() };
    let mut warnings = inputs.read(&settings, &mut reader).map_err(to_table_error)?.warnings;
    let TrafficSink { labeler, sample, classes, flow_keys, .. } = reader;
    if classes.len() > MAX_CLASSES {
        return Err(Error::Invalid(format!("the labels hold more than the limit of {MAX_CLASSES} classes")));
    }
    if classes.is_empty() && labeler.unlabelled_count() > 0 {
        return Err(Error::UnlabelledTraffic);
    }

    if options.needs_labels {
        warnings.extend(labeler.list_warnings());
    }
    let groups: Vec<_> = sample.into_groups().collect();
    for (class, seen_rows, kept) in groups.iter().filter(|(_, seen_rows, kept)| *seen_rows > kept.len() as u64) {
        let name = &classes[*class as usize].1.name;
        warnings.push(format!(
            "class `{name}` was capped at {} of its {} rows",
            Thousands(kept.len() as u64),
            Thousands(*seen_rows)
        ));
    }
    let classes = classes.into_iter().map(|(_, class)| class).collect();
    let mut table = build_table(groups.iter().flat_map(|(_, _, kept)| kept).collect(), classes)?;
    if !options.needs_labels {
        table.identifiers.extend(build_key_columns(flow_keys));
    }
    Ok((table, warnings))
}

/// The flow and the stage of one row, by which its prediction joins to the output of `flows`.
struct FlowKey {
    file: u32,
    position: u64,
    uid: String,
    stage: Stage,
}

/// The columns `uid` and `stage`, in the row order of [`build_table`].
fn build_key_columns(mut keys: Vec<FlowKey>) -> [Column; 2] {
    const STAGES: [Stage; 3] = [Stage::Opened, Stage::Interim, Stage::Final];
    keys.sort_by_key(|key| (key.file, key.position));
    let get_stage_index = |key: &FlowKey| STAGES.iter().position(|&stage| stage == key.stage).unwrap_or(0) as f32;
    let stages = Column::categorical("stage", STAGES.map(Stage::name), keys.iter().map(get_stage_index).collect());
    let indices = (0..keys.len()).map(|index| index as f32).collect();
    [Column::categorical("uid", keys.into_iter().map(|key| key.uid), indices), stages]
}

struct TrafficSink<'a> {
    options: &'a TrafficOptions,
    labeler: FlowLabeler,
    extractor: FeatureExtractor,
    sample: StratifiedReservoir<u32>,
    /// Each class, with its [`name_key`].
    classes: Vec<(String, Class)>,
    counts: Counts,
    /// The key of each row, if all rows are kept.
    flow_keys: Vec<FlowKey>,
}

#[derive(Default)]
struct Counts {
    files: u32,
    observations: u64,
}

impl TrafficSink<'_> {
    /// The class index of the flow of `observation`, or `None` to drop it.
    fn resolve_class(&mut self, observation: &Observation) -> Option<u32> {
        let FlowClass { name, is_benign, .. } = if self.options.needs_labels {
            self.labeler.find_class(observation)?
        } else {
            FlowClass { name: Class::UNLABELLED_NAME, is_benign: false, rule: None }
        };
        let same_spelling = self.classes.iter().position(|(_, class)| class.name == name);
        let index = same_spelling.or_else(|| self.classes.iter().position(|(key, _)| *key == name_key(name)));
        if index.is_none() && self.classes.len() <= MAX_CLASSES {
            self.classes.push((name_key(name), Class { name: name.into(), benign: is_benign }));
        }
        Some(index.unwrap_or(self.classes.len() - 1) as u32)
    }
}

impl Sink for TrafficSink<'_> {
    fn on_observation(&mut self, observation: Observation) {
        let features = self.extractor.extract(&observation).map(|record| record.features);
        let needs_labels = self.options.needs_labels;
        // For prediction, each log row yields one table row, in order, even if the extractor yields no features for it.
        let log_row = observation.row.filter(|_| !needs_labels);
        let Some(features) = features.or_else(|| log_row.map(|_| Features::default())) else { return };
        let (file, position) = log_row.map_or((self.counts.files, self.counts.observations), |row| (0, row));
        self.counts.observations += 1;
        if let Some(class) = self.resolve_class(&observation) {
            if !needs_labels {
                let (uid, stage) = (observation.flow.uid.as_str().into(), observation.stage);
                self.flow_keys.push(FlowKey { file, position, uid, stage });
            }
            let cap = if needs_labels { self.options.cap } else { usize::MAX };
            self.sample.offer(class, cap, || FeatureRow::new(&observation, &features, class, file, position));
        }
    }

    fn restart(&mut self) {
        self.extractor.reset();
    }

    fn on_next_input(&mut self, _: &str) {
        self.counts.files += 1;
    }
}
