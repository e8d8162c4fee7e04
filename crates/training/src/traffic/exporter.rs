//! Writing traffic as rows of a feature set, with labels and source files.

use std::io;

use flowwarden_common::text::escape_unprintable;
use flowwarden_flows::features::FeatureExtractor;
use flowwarden_flows::standard::FeatureSetName;
use flowwarden_flows::writer::{Row, RowContent};
use flowwarden_flows::{FlowWriter, Observation, ObservationBatch, Sink};

use super::FlowLabeler;

/// A sink that writes one row for each flow, or for each observation in the native feature set. Its source must be read
/// with [`FeatureSetName::configure_reading`].
pub struct FlowExporter<'a> {
    /// Gives each row its class. Flows that it has no class for are left out.
    pub labeler: Option<FlowLabeler>,
    /// Whether rows have a column `source_file`.
    pub has_source_file: bool,
    /// Whether the rows so far are flushed whenever the source waits.
    pub is_stream: bool,
    /// The context of the native features, with its counters.
    pub extractor: Option<FeatureExtractor>,
    /// The number of rows written.
    pub row_count: u64,
    feature_set: FeatureSetName,
    writer: FlowWriter<'a>,
    input_names: Vec<String>,
    /// Whether the latest batch ended a timeline. The context is kept until the next one, for its counters.
    is_timeline_ended: bool,
}

impl<'a> FlowExporter<'a> {
    /// Creates an exporter with no labels and no source files.
    pub fn new(writer: FlowWriter<'a>, feature_set: FeatureSetName) -> Self {
        Self {
            labeler: None,
            has_source_file: false,
            is_stream: false,
            extractor: (feature_set == FeatureSetName::Native).then(FeatureExtractor::default),
            row_count: 0,
            feature_set,
            writer,
            input_names: Vec::new(),
            is_timeline_ended: false,
        }
    }

    /// Ends the output, which has a header even without rows. Returns the warnings about the labels.
    pub fn finish(self) -> io::Result<Vec<String>> {
        let (has_labels, source_file) = (self.labeler.is_some(), self.has_source_file.then_some(""));
        self.feature_set
            .with_example_row(|row| self.writer.finish_with_header(Row { has_labels, source_file, ..row }))?;
        Ok(self.labeler.as_ref().map(FlowLabeler::list_warnings).unwrap_or_default())
    }

    /// Writes the rows of a batch, so that another thread can read the input meanwhile.
    pub fn write_batch(&mut self, batch: &mut ObservationBatch) -> io::Result<()> {
        if std::mem::replace(&mut self.is_timeline_ended, batch.ends_timeline) {
            self.restart();
        }
        batch.opened_inputs.iter().for_each(|name| self.on_next_input(name));
        batch.observations.iter_mut().for_each(|observation| self.write_observation(observation));
        self.on_pause(0)
    }

    fn write_observation(&mut self, observation: &mut Observation) {
        let record = match self.extractor.as_mut().map(|extractor| extractor.extract(observation)) {
            Some(None) => return,
            record => record.flatten(),
        };
        if let Some(labeler) = &mut self.labeler {
            let Some(class) = labeler.find_class(observation) else { return };
            let label = escape_unprintable(if class.is_benign { "benign" } else { class.name }.as_bytes()).into();
            let extra = observation.flow.extra.get_or_insert_default();
            (extra.label, extra.detailed_label) = (label, "".into());
        }
        let content = match (&record, &observation.standard) {
            (Some(record), _) => RowContent::Features(observation.stage, &record.features),
            (None, Some(row)) => RowContent::Standard(row),
            (None, None) => RowContent::Record,
        };
        let get_input_name = || self.input_names.get(observation.input as usize).map_or("", String::as_str);
        let source_file = self.has_source_file.then(get_input_name);
        self.writer.write_row(Row { source_file, ..Row::new(&observation.flow, content) });
        self.row_count += 1;
    }
}

impl Sink for FlowExporter<'_> {
    fn on_observation(&mut self, mut observation: Observation) {
        self.write_observation(&mut observation);
    }

    fn restart(&mut self) {
        if let Some(extractor) = &mut self.extractor {
            extractor.reset();
        }
    }

    fn on_next_input(&mut self, name: &str) {
        self.input_names.push(escape_unprintable(name.as_bytes()).into_owned());
    }

    fn on_pause(&mut self, _: u64) -> io::Result<()> {
        if self.is_stream { self.writer.flush() } else { self.writer.take_error() }
    }
}
