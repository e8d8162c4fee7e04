//! The Markdown page of results.

use std::collections::BTreeSet;

use flowwarden_common::text::sanitize_terminal;
use flowwarden_report::TextTable;
use flowwarden_report::format::{format_count, format_number, format_percent};

use crate::catalog::{CATALOG, ExperimentSpec, ReportedMetric, ResultTableSpec};
use crate::discovery::DataSetIndex;
use crate::experiment::Experiment;
use crate::run::{Budget, Estimate, RunRecord};
use crate::run_cache::RunCache;

const INTRODUCTION: &str = include_str!("introduction.md");
const TRUNCATION_MARK: &str = "†";

pub struct Page<'a> {
    pub sources: &'a DataSetIndex,
    pub cache: &'a RunCache,
}

/// One row of a table: its experiments, and the run of each if there is one.
struct Row {
    setup: ExperimentSpec,
    runs: Vec<(Experiment, Option<RunRecord>)>,
}

impl Page<'_> {
    pub fn render(&self) -> String {
        let (mut body, mut commands, mut processors) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
        for section in &CATALOG.section {
            body.extend([format!("## {}", section.title), section.text.clone()]);
            for result_table in &section.result_tables {
                let rows: Vec<Row> = result_table.rows.iter().map(|row| self.load_row(result_table, row)).collect();
                for record in rows.iter().flat_map(Row::records) {
                    commands.insert(format_command(self.cache.seed, record.binding_limits));
                    processors.insert(sanitize_terminal(&record.processor, false));
                }
                body.push(result_table.text.clone());
                body.extend(render_tables(result_table, &rows));
            }
        }
        let (seed, processors) = (self.cache.seed, Vec::from_iter(processors).join("; "));
        let method = format!(
            "## Method\n\nSeed {seed}, on {processors}. The results depend on neither `--only` nor `--threads`, and come from:"
        );
        let commands: String = commands.iter().map(|command| format!("    {command}\n")).collect();
        let blocks =
            [vec![INTRODUCTION.into(), self.data_table().to_markdown()], body, vec![method, commands]].concat();
        blocks.iter().map(|block| block.trim_end()).collect::<Vec<_>>().join("\n\n") + "\n"
    }

    fn load_row(&self, result_table: &ResultTableSpec, row: &ExperimentSpec) -> Row {
        let with_record = |experiment| {
            let record = self.cache.compute_key(&experiment, self.sources).and_then(|key| self.cache.read(&key));
            (experiment, record)
        };
        Row {
            setup: result_table.shared.merge(row),
            runs: result_table.experiments(row).into_iter().map(with_record).collect(),
        }
    }

    fn data_table(&self) -> TextTable {
        let mut table = TextTable::new(["Data set", "By", "Files", "Rows", "At hand"]);
        for data in &CATALOG.data {
            let found = self.sources.get(&data.name).map(|source| {
                let is_sample = source.rows < data.rows / 10 * 9;
                let extent = if is_sample {
                    format!("a sample; in all about {}", format_count(data.rows))
                } else {
                    "whole".into()
                };
                [source.file_names().join(", "), format_count(source.rows), extent]
            });
            let found = found.unwrap_or_else(|| [String::new(), String::new(), "not found".into()]);
            table.add_row([data.name.clone(), data.authors.clone()].into_iter().chain(found));
        }
        table
    }
}

impl Row {
    fn records(&self) -> impl Iterator<Item = &RunRecord> {
        self.runs.iter().filter_map(|(_, record)| record.as_ref())
    }

    /// Its data set, task, recipe and variant, each empty if all rows of the table share it.
    fn titles(&self, result_table: &ResultTableSpec) -> [String; 4] {
        let (first, shared) = (&self.runs[0].0, &result_table.shared);
        let unless_shared = |is_shared: bool, text: String| if is_shared { String::new() } else { text };
        [
            unless_shared(shared.data.is_some(), first.data.clone()),
            unless_shared(shared.task.is_some(), first.task.to_string()),
            unless_shared(shared.recipe.is_some(), first.recipe_name.clone()),
            self.setup.label.clone().unwrap_or_default(),
        ]
    }

    fn title(&self, result_table: &ResultTableSpec) -> String {
        self.titles(result_table).into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
    }

    fn get_estimate(&self, record: &RunRecord) -> Option<Estimate> {
        match self.setup.measure.unwrap_or_default() {
            ReportedMetric::Accuracy => Some(record.accuracy),
            ReportedMetric::Balanced => Some(Estimate { fraction: record.balanced_accuracy, interval: [f64::NAN; 2] }),
            ReportedMetric::Unseen => record.unseen,
            ReportedMetric::Noised => record.noised,
        }
    }

    /// Whether the run under the paper's protocol reproduces the published result.
    fn verdict(&self) -> Option<&'static str> {
        let (published, record) = self.setup.published.zip(self.runs[0].1.as_ref())?;
        let reaches = |fraction: f64| (fraction * 1e4).round() >= (published * 100.0).round();
        Some(match self.get_estimate(record)? {
            estimate if reaches(estimate.fraction) => "yes",
            estimate if reaches(estimate.interval[1]) => "within the interval",
            _ if record.binding_limits != Budget::default() => "no, but cut short",
            _ => "no",
        })
    }

    fn format_cell(&self, record: Option<&RunRecord>, with_interval: bool) -> String {
        let Some((record, Estimate { fraction, interval })) =
            record.and_then(|record| Some((record, self.get_estimate(record)?)))
        else {
            return "-".into();
        };
        let [fraction, low, high] =
            [fraction, interval[0], interval[1]].map(|fraction| format_percent(fraction).replace('%', ""));
        let mark = if record.binding_limits == Budget::default() { "" } else { TRUNCATION_MARK };
        if with_interval { format!("{fraction}{mark} ({low} to {high})") } else { fraction + mark }
    }
}

fn format_training_cost(record: &RunRecord) -> String {
    let epochs = record.epochs.map(|epochs| format!(" × {epochs}")).unwrap_or_default();
    let seconds = record.processor_seconds.map_or("resumed".into(), |seconds| format!("{seconds:.1} s"));
    format!("{}{epochs}, {seconds}", format_count(record.train_rows))
}

/// The tables of `result_table`, and the notes under them.
fn render_tables(result_table: &ResultTableSpec, rows: &[Row]) -> Vec<String> {
    if rows.iter().all(|row| row.records().next().is_none()) {
        return vec!["Not run.".into()];
    }
    if !result_table.columns.is_empty() {
        return vec![matrix_table(result_table, rows).to_markdown(), describe_run_sizes(rows)];
    }
    let mut blocks = vec![protocols_table(result_table, rows).to_markdown()];
    let falls_short = rows.iter().any(|row| row.verdict().is_some_and(|verdict| verdict.starts_with("no")));
    blocks.extend(result_table.shortfall.clone().filter(|_| falls_short));
    blocks.extend(
        result_table.lists_features.then(|| features_table(result_table, rows).drop_empty_columns().to_markdown()),
    );
    blocks
}

fn protocols_table(result_table: &ResultTableSpec, rows: &[Row]) -> TextTable {
    let mut table = TextTable::new([
        "",
        "Published",
        "Paper's protocol",
        "Reproduced",
        "Training",
        "Honest",
        "Macro-F1",
        "Training",
    ]);
    for row in rows {
        let [paper, honest] = [0, 1].map(|protocol| row.runs[protocol].1.as_ref());
        let is_accuracy = matches!(row.setup.measure, None | Some(ReportedMetric::Accuracy));
        let cells = [
            Some(row.title(result_table)),
            row.setup.published.map(|published| published.to_string()),
            Some(row.format_cell(paper, true)),
            row.verdict().map(Into::into),
            paper.map(format_training_cost),
            Some(row.format_cell(honest, true)),
            honest.filter(|_| is_accuracy).map(|record| format_percent(record.macro_f1).replace('%', "")),
            honest.map(format_training_cost),
        ];
        table.add_row(cells.map(Option::unwrap_or_default));
    }
    table.drop_empty_columns()
}

fn matrix_table(result_table: &ResultTableSpec, rows: &[Row]) -> TextTable {
    let headings = result_table.columns.iter().filter_map(|column| column.label.clone().or(column.test.clone()));
    let mut table = TextTable::new([String::new()].into_iter().chain(headings));
    for row in rows {
        let cells = row.runs.iter().map(|(_, record)| row.format_cell(record.as_ref(), false));
        table.add_row([row.title(result_table)].into_iter().chain(cells));
    }
    table
}

/// The ranges of row counts, epochs and times, which the cells of a matrix omit.
fn describe_run_sizes(rows: &[Row]) -> String {
    let range = |get_value: &dyn Fn(&RunRecord) -> Option<f64>| {
        let values = || rows.iter().flat_map(Row::records).filter_map(get_value);
        let [min, max] = [values().reduce(f64::min)?, values().reduce(f64::max)?].map(format_number);
        Some(if min == max { min } else { format!("{min} to {max}") })
    };
    let parts = [
        (range(&|record| Some(record.train_rows as f64)), "training rows"),
        (range(&|record| Some(record.epochs? as f64)), "epochs"),
        (range(&|record| record.processor_seconds), "s"),
        (range(&|record| Some(record.test_rows as f64)), "test rows"),
    ];
    let parts: Vec<_> = parts.into_iter().filter_map(|(range, unit)| Some(format!("{} {unit}", range?))).collect();
    format!("Each run: {}.", parts.join(", "))
}

fn features_table(result_table: &ResultTableSpec, rows: &[Row]) -> TextTable {
    let mut table = TextTable::new(["Honest protocol", "Selected by", "Validation accuracy", "µs a row", "Features"]);
    for row in rows {
        let Some(record) = row.runs[1].1.as_ref().filter(|record| record.epochs.is_some()) else { continue };
        let listed = |features: &[String]| format!("{} ({})", features.join(", "), features.len());
        for selector in &record.selectors {
            let name = format!("{}{}", selector.name, if selector.chosen { " (kept)" } else { "" });
            let cells =
                [format_percent(selector.accuracy).replace('%', ""), format_number(selector.microseconds_per_row)];
            table.add_row([row.title(result_table), name].into_iter().chain(cells).chain([listed(&selector.features)]));
        }
        if record.selectors.is_empty() {
            table.add_row([
                row.title(result_table),
                String::new(),
                String::new(),
                String::new(),
                listed(&record.features),
            ]);
        }
    }
    table
}

/// The command that repeats a run which `limits` truncated.
fn format_command(seed: u64, limits: Budget) -> String {
    let limits = [("rows", limits.rows), ("epochs", limits.epochs)].into_iter();
    let options: String = limits.filter_map(|(name, limit)| Some(format!(" --{name} {}", limit?))).collect();
    format!("flowwarden reproduce DATA-DIRECTORY -o DIRECTORY --seed {seed}{options}")
}
