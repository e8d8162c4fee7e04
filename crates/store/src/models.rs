//! The models in a store's directory.
//!
//! `models/original.model` is the sensor's configured model. Its retrained successors are `1.model`, `2.model` and so
//! on, in a directory named by its fingerprint, and the highest version runs. A sensor that is configured with another
//! model runs that one, and finds the retrained ones again if it switches back.

use std::io;
use std::path::{Path, PathBuf};

use flowwarden_common::files::{AtomicFile, FileMode, ignore_not_found};
use flowwarden_models::{Model, TestMetrics};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The metadata of a model that the console shows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModelCard {
    /// Identifies the model file.
    pub fingerprint: String,
    /// Its recipe's name.
    pub recipe: String,
    /// Its task, such as two-stage.
    pub task: String,
    /// Its class names.
    pub classes: Vec<String>,
    /// The number of features that it reads.
    pub features: usize,
    /// The probability above which a flow is flagged.
    pub threshold: f32,
    /// The size of its file.
    pub bytes: usize,
    /// Its metrics on its test rows.
    pub test: Option<TestMetrics>,
}

impl From<&Model> for ModelCard {
    fn from(model: &Model) -> Self {
        let bytes = model.to_bytes();
        Self {
            fingerprint: compute_fingerprint(&bytes),
            recipe: model.recipe_name.clone(),
            task: model.task.to_string(),
            classes: model.classes.iter().map(|class| class.name.clone()).collect(),
            features: model.fields.len(),
            threshold: model.threshold(),
            bytes: bytes.len(),
            test: model.test.clone(),
        }
    }
}

/// FNV-1a, which is stable across releases. A CRC is unsuitable: it is constant for any file that ends in its own CRC.
fn compute_fingerprint(bytes: &[u8]) -> String {
    let hash = bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &b| (hash ^ u64::from(b)).wrapping_mul(0x100_0000_01b3));
    format!("{hash:016x}")
}

/// The configured model of a store's sensor, and its retrained successors.
pub struct ModelRegistry {
    directory: PathBuf,
}

impl ModelRegistry {
    pub(crate) fn new(store_directory: &Path) -> Self {
        Self { directory: store_directory.join("models") }
    }

    /// Stores the sensor's configured model.
    pub(crate) fn set_original(&self, model: &Model) -> Result<()> {
        let (bytes, path) = (model.to_bytes(), self.directory.join("original.model"));
        if std::fs::read(&path).ok().as_ref() != Some(&bytes) {
            write_file(&path, &bytes)?;
        }
        Ok(())
    }

    /// The file of the model that should run; `None` if no sensor has used this store.
    pub fn get_current_path(&self) -> Result<Option<PathBuf>> {
        let original = self.directory.join("original.model");
        let Some(lineage_directory) = self.get_lineage_directory()? else { return Ok(None) };
        Ok(Self::find_latest_successor(&lineage_directory)?.or(Some(original)))
    }

    pub(crate) fn find_latest_successor(lineage_directory: &Path) -> io::Result<Option<PathBuf>> {
        Ok(find_latest_version(lineage_directory)?.map(|number| lineage_directory.join(format!("{number}.model"))))
    }

    /// The directory of the successors of the model whose file holds `bytes`.
    pub(crate) fn get_lineage_directory_of(&self, bytes: &[u8]) -> PathBuf {
        self.directory.join(compute_fingerprint(bytes))
    }

    /// Makes `new` the current model as the successor of `old`, and returns its path. `note` records how it was
    /// trained.
    pub fn add_successor(&self, old: &Model, new: &Model, note: &serde_json::Value) -> Result<PathBuf> {
        if self.get_current_path()?.map(std::fs::read).transpose()? != Some(old.to_bytes()) {
            self.set_original(old)?;
        }
        let lineage_directory =
            self.get_lineage_directory()?.ok_or_else(|| Error::NotFound("model in this store to succeed".into()))?;
        let path =
            lineage_directory.join(format!("{}.model", find_latest_version(&lineage_directory)?.unwrap_or(0) + 1));
        write_file(&path.with_extension("json"), &serde_json::to_vec_pretty(note)?)?;
        write_file(&path, &new.to_bytes())?;
        Ok(path)
    }

    /// The notes of the retrainings that led to the current model, newest first.
    pub fn list_notes(&self) -> Result<Vec<serde_json::Value>> {
        let Some(directory) = self.get_lineage_directory()? else { return Ok(Vec::new()) };
        let paths = (1..=find_latest_version(&directory)?.unwrap_or(0))
            .rev()
            .map(|version| directory.join(format!("{version}.json")));
        let mut notes = Vec::new();
        for path in paths {
            notes.extend(
                ignore_not_found(std::fs::read(path))?.map(|bytes| serde_json::from_slice(&bytes)).transpose()?,
            );
        }
        Ok(notes)
    }

    /// The card of the model that should run; `None` if no sensor has used this store.
    pub fn load_current_card(&self) -> Result<Option<ModelCard>> {
        Ok(self.get_current_path()?.map(|path| Model::load(&path)).transpose()?.as_ref().map(ModelCard::from))
    }

    /// Reverts the latest retraining. Returns the new path of the withdrawn model.
    pub fn roll_back(&self) -> Result<PathBuf> {
        let current = self.get_current_path()?.filter(|path| path.parent() != Some(&self.directory));
        let current = current.ok_or_else(|| Error::NotFound("retrained model to withdraw".into()))?;
        let withdrawn = current.with_file_name("withdrawn.model");
        std::fs::rename(current, &withdrawn)?;
        Ok(withdrawn)
    }

    /// The directory of the original's successors.
    fn get_lineage_directory(&self) -> Result<Option<PathBuf>> {
        Ok(ignore_not_found(std::fs::read(self.directory.join("original.model")))?
            .map(|bytes| self.get_lineage_directory_of(&bytes)))
    }
}

fn find_latest_version(lineage_directory: &Path) -> io::Result<Option<u32>> {
    let files = ignore_not_found(lineage_directory.read_dir())?.into_iter().flatten().flatten();
    Ok(files.filter_map(|file| file.file_name().to_str()?.strip_suffix(".model")?.parse().ok()).max())
}

fn write_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    // The sensor must be able to read a model that another user retrained; the store's directory excludes other users.
    AtomicFile::new(path, FileMode::Default)?.with_contents(bytes)?.sync()?.commit()
}
