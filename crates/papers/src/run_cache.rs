//! The cache of finished runs, one file each, so that a reproduction can be interrupted and resumed.

use std::fs;
use std::path::{Path, PathBuf};

use flowwarden_common::files::{AtomicFile, FileMode};
use serde::{Deserialize, Serialize};

use crate::discovery::DataSetIndex;
use crate::experiment::Experiment;
use crate::run::{Budget, RunRecord};
use crate::{Error, Result};

pub struct RunCache {
    directory: PathBuf,
    pub seed: u64,
}

#[derive(Serialize, Deserialize)]
struct Entry<R> {
    record: R,
    key: String,
}

impl RunCache {
    pub fn open(directory: &Path, seed: u64) -> Result<Self> {
        let directory = directory.join("runs");
        let open = || {
            fs::create_dir_all(&directory).and_then(|()| AtomicFile::new(&directory.join("trial"), FileMode::Default))
        };
        open().map_err(|error| Error::Directory(directory.clone(), error))?;
        Ok(Self { directory, seed })
    }

    /// The cache key: every input of a run except the budget, so that a change of data or recipe invalidates the
    /// result. `None` if the data was not found.
    pub fn compute_key(&self, experiment: &Experiment, sources: &DataSetIndex) -> Option<String> {
        let Experiment { task, protocol, setup, .. } = experiment;
        let checksum = |name| Some((name, sources.get(name)?.checksum));
        let data: Vec<_> = experiment.data_sets().map(checksum).collect::<Option<_>>()?;
        let (version, recipe) = (env!("CARGO_PKG_VERSION"), experiment.build_recipe(None).ok()?.to_toml());
        Some(format!(
            "{version} {} {data:?} {task} {protocol:?} {:?} {:?}\n{recipe}",
            self.seed, setup.class_percentages, setup.unseen
        ))
    }

    fn entry_path(&self, key: &str, extension: &str) -> PathBuf {
        self.directory.join(format!("{:08x}.{extension}", crc32fast::hash(key.as_bytes())))
    }

    /// The directory for the network checkpoints of an unfinished run.
    pub fn checkpoint_directory(&self, key: &str, budget: Budget) -> PathBuf {
        self.entry_path(&format!("{key} {budget:?}"), "checkpoint")
    }

    /// The run cached under `key`. An unreadable file counts as a cache miss.
    pub fn read(&self, key: &str) -> Option<RunRecord> {
        let entry: Entry<RunRecord> = serde_json::from_slice(&fs::read(self.entry_path(key, "json")).ok()?).ok()?;
        (entry.key == key).then_some(entry.record)
    }

    pub fn write(&self, key: &str, record: &RunRecord) -> Result<()> {
        let (path, entry) = (self.entry_path(key, "json"), Entry { record, key: key.into() });
        let write =
            || AtomicFile::new(&path, FileMode::Default)?.with_contents(&serde_json::to_vec_pretty(&entry)?)?.commit();
        write().map_err(|error| Error::Directory(self.directory.clone(), error))
    }
}
