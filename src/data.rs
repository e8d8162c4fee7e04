//! The input of a library call, and loading it.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use flowwarden_detect::find_feature_set;
use flowwarden_flows::standard::FeatureSetName;
use flowwarden_tables::{BatchSink, Origin, ReadOptions, ReadSummary, RowError, TableInfo, collect_batches};
use flowwarden_training::traffic;

use crate::{Control, Error, Event, Model, Result, Table, models, tables};

/// The rows per thread in each batch of a table in memory. The stop flag is checked between batches.
const BATCH_ROWS_PER_THREAD: usize = 8192;

/// The input of a library call. A path, a list of paths and a [`Table`] each convert into it.
#[derive(Clone, Debug)]
pub enum Data {
    /// Tables, captures or Zeek logs, or directories of them. `-` is standard input.
    Files {
        /// The files and directories.
        paths: Vec<PathBuf>,
        /// How they are read.
        options: FileOptions,
    },
    /// A table in memory, whose columns and classes are used as they are.
    Table(Table),
}

/// Options for reading files. The default suits any known data set, and any table with a column called `label`.
///
/// Where a model is given, it determines the columns, so only the first six fields apply.
#[derive(Clone, Debug, Default)]
pub struct FileOptions {
    /// The label column.
    pub label: Option<String>,
    /// The benign classes, replacing the default ones.
    pub benign: Vec<String>,
    /// A CSV file of rules that label captures and logs.
    pub label_rules: Option<PathBuf>,
    /// The protected networks of captures and logs, as for detection.
    pub local_networks: flowwarden_flows::LocalNetworks,
    /// The maximum row count of a class. With `None`, classes are capped only if the table would be too large.
    pub cap: Option<NonZeroUsize>,
    /// Whether to skip and report a row that cannot be parsed, rather than fail.
    pub skip_bad_rows: bool,
    /// Columns to exclude from the features.
    pub ignore: Vec<String>,
    /// Columns to use as features although they look like identifiers.
    pub keep: Vec<String>,
    /// Columns to treat as categorical although their values are numeric.
    pub categorical: Vec<String>,
    /// Whether to keep only the columns that the flow meter can also compute.
    pub portable: bool,
    /// The feature set that tables hold, and that is computed from captures. The default for captures is the native one.
    pub feature_set: Option<FeatureSetName>,
    /// Whether to merge classes into the data set's attack families.
    pub families: bool,
}

/// A description of an input as it was loaded.
#[derive(Clone, Debug)]
pub struct DataSummary {
    /// The size, classes and provenance of the table.
    pub table: TableInfo,
    /// The files, and the rows and columns that were excluded.
    pub reading: ReadSummary,
    /// The columns of a portable model that the input lacks, and that were filled with missing values.
    pub missing_columns: Vec<String>,
    /// The time that reading took, in seconds.
    pub seconds: f64,
}

impl From<Table> for Data {
    fn from(table: Table) -> Self {
        Self::Table(table)
    }
}

impl From<Vec<PathBuf>> for Data {
    fn from(paths: Vec<PathBuf>) -> Self {
        Self::Files { paths, options: FileOptions::default() }
    }
}

impl<P: AsRef<Path> + ?Sized> From<&P> for Data {
    fn from(path: &P) -> Self {
        vec![path.as_ref().to_owned()].into()
    }
}

impl FileOptions {
    fn into_read_options(self, control: &Control) -> ReadOptions {
        let Self {
            label,
            benign,
            label_rules,
            local_networks,
            cap,
            skip_bad_rows,
            ignore,
            keep,
            categorical,
            portable,
            feature_set,
            families,
        } = self;
        let control = control.clone();
        let on_progress = move |bytes_read, total_bytes| control.emit(Event::Reading { bytes_read, total_bytes });
        ReadOptions {
            label,
            benign,
            label_rules,
            local_networks: local_networks.0,
            cap: cap.map(NonZeroUsize::get),
            skip_bad_rows,
            ignore,
            keep,
            categorical,
            portable,
            feature_set: feature_set.filter(|&set| set != FeatureSetName::Native).map(|set| set.to_string()),
            logs_as_tables: portable || feature_set == Some(FeatureSetName::ConnLog),
            families,
            on_progress: Some(Arc::new(on_progress)),
            ..ReadOptions::default()
        }
    }
}

impl Data {
    /// A short name of the input, for titles and messages.
    pub fn name(&self) -> String {
        let Self::Files { paths, .. } = self else { return "the table".into() };
        let Some((first, others)) = paths.split_first() else { return "no file".into() };
        let first = first.file_name().unwrap_or(first.as_os_str()).to_string_lossy();
        if others.is_empty() { first.into() } else { format!("{first} and {} more", others.len()) }
    }

    /// Loads all rows. `configure` adjusts the options with which files are read.
    pub(crate) fn load(
        self,
        configure: impl FnOnce(ReadOptions) -> ReadOptions,
        control: &Control,
    ) -> Result<(Table, DataSummary)> {
        let start_time = Instant::now();
        let (table, reading) = match self {
            Self::Table(table) => {
                if table.is_empty() {
                    return Err(tables::Error::Invalid("the table has no rows".into()).into());
                }
                let reading = summarize_table(&table, control)?;
                (table, reading)
            }
            Self::Files { paths, options } => {
                let options = configure(options.into_read_options(control));
                collect_batches(&options, |sink| read_until_stopped(&paths, &options, control, sink))
                    .map_err(|error| classify_read_error(error, &options))?
            }
        };
        let seconds = start_time.elapsed().as_secs_f64();
        let summary = DataSummary { table: table.info(), reading, missing_columns: Vec::new(), seconds };
        Ok((table, summary))
    }

    /// Loads all rows in the columns of `model`.
    pub(crate) fn load_for_model(
        self,
        model: &Model,
        labels: tables::LabelMode,
        control: &Control,
    ) -> Result<(Table, DataSummary)> {
        let name = self.name();
        let (mut table, summary) =
            self.load(|options| get_read_options(model, ReadOptions { labels, ..options }), control)?;
        let missing_columns = align_columns(model, &mut table, &name)?;
        let summary = DataSummary { table: table.info(), missing_columns, ..summary };
        Ok((table, summary))
    }

    /// Calls `on_batch` with the input's name and the rows of each batch, in bounded memory.
    pub(crate) fn for_each_batch<E: From<Error> + Send>(
        self,
        configure: impl FnOnce(ReadOptions) -> ReadOptions,
        control: &Control,
        mut on_batch: impl FnMut(&str, Table) -> std::result::Result<(), E> + Send,
    ) -> std::result::Result<ReadSummary, E> {
        let name = self.name();
        match self {
            Self::Table(table) => {
                let reading = summarize_table(&table, control)?;
                let batch_rows = BATCH_ROWS_PER_THREAD * rayon::current_num_threads();
                if table.len() <= batch_rows {
                    return on_batch(&name, table).map(|()| reading);
                }
                for rows in Vec::from_iter(0..table.len() as u32).chunks(batch_rows) {
                    if control.is_stop_requested() {
                        return Err(Error::Interrupted.into());
                    }
                    on_batch(&name, table.take(rows))?;
                }
                Ok(reading)
            }
            Self::Files { paths, options } => {
                let (options, mut batch_error) = (configure(options.into_read_options(control)), None);
                let reading = read_until_stopped(&paths, &options, control, &mut |file, batch| {
                    batch_error = on_batch(file, batch).err();
                    if batch_error.is_some() { Err(tables::Error::Aborted) } else { Ok(()) }
                });
                reading.map_err(|error| batch_error.unwrap_or_else(|| classify_read_error(error, &options).into()))
            }
        }
    }
}

/// The name to record of the feature set of `model`; `None` for the native one, and if no set has its columns.
pub(crate) fn find_feature_set_name(model: &Model) -> Option<String> {
    find_feature_set(model).ok().flatten().filter(|&set| set != FeatureSetName::Native).map(|set| set.to_string())
}

/// The options for reading the input of `model`, which need not have recorded its feature set.
pub(crate) fn get_read_options(model: &Model, requested: ReadOptions) -> ReadOptions {
    ReadOptions { feature_set: find_feature_set_name(model), ..model.get_read_options(requested) }
}

/// Validates a table in memory, and returns the summary that reading it from a file would give.
fn summarize_table(table: &Table, control: &Control) -> Result<ReadSummary> {
    if control.is_stop_requested() {
        return Err(Error::Interrupted);
    }
    table.validate()?;
    let mut reading = ReadSummary::default();
    reading.rows = table.len() as u64;
    Ok(reading)
}

fn read_until_stopped(
    paths: &[PathBuf],
    options: &ReadOptions,
    control: &Control,
    sink: BatchSink<'_>,
) -> tables::Result<ReadSummary> {
    traffic::read_batches(paths, options, &mut |file, batch| {
        if control.is_stop_requested() { Err(tables::Error::Aborted) } else { sink(file, batch) }
    })
}

/// Converts `error` to [`Error::BadRow`] if it concerns a data row and `options` do not skip bad rows.
fn classify_read_error(error: tables::Error, options: &ReadOptions) -> Error {
    match &error {
        tables::Error::Row { cause, .. } if !options.skip_bad_rows && !matches!(cause, RowError::InvalidRule(_)) => {
            let may_be_categorical = matches!(cause, RowError::NotANumber(..)) && options.fields.is_none();
            Error::BadRow { error, may_be_categorical }
        }
        _ => error.into(),
    }
}

/// Checks that `table`, which errors refer to as `input`, has the columns of `model`. For a portable model, the columns
/// that it lacks are added as missing values, and their names are returned.
pub(crate) fn align_columns(model: &Model, table: &mut Table, input: &str) -> Result<Vec<String>> {
    model.add_missing_columns(table).map_err(|error| match error {
        models::Error::MissingColumns(columns) => {
            let origins = describe_origin(&model.origin).zip(describe_origin(&table.origin));
            let origins = origins.filter(|(trained, given)| trained != given).map(Into::into);
            Error::MissingColumns { input: input.into(), columns, origins }
        }
        error => error.into(),
    })
}

fn describe_origin(origin: &Origin) -> Option<String> {
    origin.feature_version.map(|_| "captures and Zeek logs".into()).or(origin.data_set.clone())
}
