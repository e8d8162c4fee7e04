//! A model's predictions as CSV.

use std::io::{self, Write};

use flowwarden_models::Model;
use flowwarden_tables::Table;

use crate::TextTable;

/// Each class as a CSV cell.
pub(crate) fn class_cells(model: &Model) -> Vec<String> {
    model.classes.iter().map(|class| format_cell(&class.name)).collect()
}

/// Quotes `text` as a CSV cell that a spreadsheet does not evaluate.
fn format_cell(text: &str) -> String {
    if text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".:".contains(&byte)) {
        return text.into();
    }
    TextTable::new([text]).to_csv().trim_end().into()
}

/// Writes a header, and then one line for each row of the input.
pub struct PredictionWriter<'a, W> {
    model: &'a Model,
    with_probabilities: bool,
    out: W,
    class_cells: Vec<String>,
    /// The line for a row that could not be parsed. `None` until the header is written.
    blank_line: Option<String>,
    rows_written: u64,
}

impl<'a, W: Write> PredictionWriter<'a, W> {
    /// Creates a writer of `model`'s predictions to `out`.
    pub fn new(model: &'a Model, with_probabilities: bool, out: W) -> Self {
        Self { model, with_probabilities, out, class_cells: class_cells(model), blank_line: None, rows_written: 0 }
    }

    /// Writes the header if it is pending, and a blank prediction for each skipped row before `position`.
    fn pad_to_position(&mut self, position: u64, extra_headings: &[&str], text: &mut Vec<u8>) {
        let blank_line = self.blank_line.get_or_insert_with(|| {
            let mut headings = vec!["prediction".to_owned()];
            if self.with_probabilities {
                headings.push("attack_probability".into());
                headings.extend(self.model.classes.iter().map(|class| format!("p_{}", class.name)));
            }
            headings.extend(extra_headings.iter().map(|&heading| heading.into()));
            text.extend(TextTable::new(&headings).to_csv().bytes());
            format!("\"\"{}\n", ",".repeat(headings.len() - 1))
        });
        (self.rows_written..position).for_each(|_| text.extend(blank_line.bytes()));
        self.rows_written = self.rows_written.max(position);
    }

    /// Writes the predictions for `batch`. Rows from traffic also get their time, hosts, `uid` and stage.
    pub fn write_batch(&mut self, batch: &Table, probabilities: &[f32]) -> io::Result<()> {
        let times = batch.times.as_ref().filter(|_| batch.origin.feature_version.is_some());
        let hosts = if times.is_some() { &batch.identifiers[..] } else { &[] };
        let headings: Vec<&str> =
            times.map(|_| "ts").into_iter().chain(hosts.iter().map(|host| host.field.name.as_str())).collect();
        let mut text = Vec::new();
        for (row, probabilities) in probabilities.chunks(self.class_cells.len()).enumerate() {
            self.pad_to_position(if times.is_some() { 0 } else { batch.positions[row] }, &headings, &mut text);
            text.extend(self.class_cells[self.model.predict_class(probabilities)].bytes());
            if self.with_probabilities {
                for &probability in [self.model.attack_probability(probabilities)].iter().chain(probabilities) {
                    text.push(b',');
                    text.extend(zmij::Buffer::new().format(probability).bytes());
                }
            }
            if let Some(times) = times {
                write!(text, ",{:.6}", times[row])?;
                hosts.iter().try_for_each(|host| write!(text, ",{}", format_cell(&host.format_value(row))))?;
            }
            text.push(b'\n');
            self.rows_written += 1;
        }
        self.out.write_all(&text)
    }

    /// Finishes the output for an input of `row_count` rows, including the bad ones.
    pub fn finish(mut self, row_count: u64) -> io::Result<()> {
        let mut text = Vec::new();
        self.pad_to_position(row_count, &[], &mut text);
        self.out.write_all(&text).and_then(|()| self.out.flush())
    }
}
