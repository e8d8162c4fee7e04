//! Reproduction of the papers behind the built-in recipes.
//!
//! `papers.toml` lists the data sets, the experiments and the published results. A [`Reproduction`] discovers the data
//! sets among input files, runs each experiment of a [`Selection`] within a [`Budget`], caches every finished run in a
//! directory, and renders one page from the cached runs.

mod catalog;
mod discovery;
mod experiment;
mod page;
mod run;
mod run_cache;

use std::path::{Path, PathBuf};

use flowwarden_models::TrainingControl;
use flowwarden_report::format::format_percent;
use flowwarden_tables::{BatchSink, ReadOptions, ReadSummary};

use self::catalog::CATALOG;
use self::discovery::DataSetIndex;
use self::experiment::Experiment;
pub use self::run::Budget;
use self::run_cache::RunCache;

/// An error in a reproduction.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The output directory cannot be written.
    #[error("cannot write in {}", .0.display())]
    Directory(PathBuf, #[source] std::io::Error),
    /// No experiment matches this pattern.
    #[error("no experiment matches `{0}`")]
    UnknownExperiment(String),
    /// The input files are invalid, or lack the data sets of the selected experiments.
    #[error("{0}")]
    InvalidRequest(String),
    /// A table cannot be read.
    #[error(transparent)]
    Table(#[from] flowwarden_tables::Error),
    /// A recipe cannot be run.
    #[error(transparent)]
    Model(#[from] flowwarden_models::Error),
}

/// A result with this crate's error.
pub type Result<T> = std::result::Result<T, Error>;

/// A table reader: [`flowwarden_tables::read_batches`], or one that supports more file formats.
pub type ReadBatches = fn(&[PathBuf], &ReadOptions, BatchSink<'_>) -> flowwarden_tables::Result<ReadSummary>;

/// A subset of the experiments.
pub struct Selection(Vec<Experiment>);

impl Selection {
    /// The experiments that match any of `patterns`, or all if it is empty. A pattern is a list of name components,
    /// joined by `/`.
    pub fn new(patterns: &[String]) -> Result<Self> {
        let mut experiments = CATALOG.experiments();
        if let Some(pattern) =
            patterns.iter().find(|pattern| !experiments.iter().any(|experiment| experiment.matches(pattern)))
        {
            return Err(Error::UnknownExperiment(pattern.clone()));
        }
        experiments
            .retain(|experiment| patterns.is_empty() || patterns.iter().any(|pattern| experiment.matches(pattern)));
        Ok(Self(experiments))
    }

    /// Their names.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|experiment| experiment.name.as_str())
    }
}

/// The result of [`Reproduction::run`].
pub struct RunSummary {
    /// The names of the experiments that failed.
    pub failed: Vec<String>,
    /// Whether a stop request left an experiment unfinished.
    pub is_interrupted: bool,
}

/// The discovered data sets and the cached runs.
pub struct Reproduction {
    sources: DataSetIndex,
    cache: RunCache,
}

impl Reproduction {
    /// Discovers the data sets among `files`, and reports them to `log`. Runs are cached in `directory`.
    pub fn open(
        files: Vec<PathBuf>,
        read_batches: ReadBatches,
        directory: &Path,
        seed: u64,
        log: &dyn Fn(&str),
    ) -> Result<Self> {
        Ok(Self { sources: DataSetIndex::discover(files, read_batches, log)?, cache: RunCache::open(directory, seed)? })
    }

    /// Runs each selected experiment whose data was found, unless a cached run had at least this `budget`. A failure
    /// does not stop the other experiments.
    pub fn run(
        &mut self,
        selection: &Selection,
        budget: Budget,
        control: &TrainingControl,
        log: &dyn Fn(&str),
    ) -> Result<RunSummary> {
        let runnable: Vec<_> = selection
            .0
            .iter()
            .filter_map(|experiment| Some((experiment, self.cache.compute_key(experiment, &self.sources)?)))
            .collect();
        if runnable.is_empty() {
            return Err(Error::InvalidRequest("the data sets of these experiments were not found".into()));
        }
        let mut failed = Vec::new();
        for (position, (experiment, key)) in (1..).zip(&runnable) {
            if self.cache.read(key).is_some_and(|record| !record.is_superseded_by(budget)) {
                continue;
            }
            let control = TrainingControl {
                checkpoint_directory: Some(self.cache.checkpoint_directory(key, budget)),
                ..control.clone()
            };
            let outcome = run::run_experiment(experiment, &mut self.sources, budget, self.cache.seed, &control);
            // An interrupted network yields a model, but not the requested one.
            if control.is_stop_requested() {
                return Ok(RunSummary { failed, is_interrupted: true });
            }
            let result = match outcome {
                Ok(record) => self.cache.write(key, &record).map(|()| format_percent(record.accuracy.fraction))?,
                Err(error) => {
                    failed.push(experiment.name.clone());
                    format!("failed: {error}")
                }
            };
            control.remove_checkpoints();
            log(&format!("{position}/{}  {}: {result}", runnable.len(), experiment.name));
        }
        Ok(RunSummary { failed, is_interrupted: false })
    }

    /// Renders the cached results as Markdown.
    pub fn render_page(&self) -> String {
        page::Page { sources: &self.sources, cache: &self.cache }.render()
    }
}
