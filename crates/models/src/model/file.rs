//! The model file: a signature, the format's version, the model as MessagePack with named fields, and a CRC-32 of
//! all that. Numbers are little-endian. Loading runs no code.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use flowwarden_common::files::read_with_limit;
use serde::Deserialize;

use super::Model;
use crate::error::require_consistent;
use crate::{Error, Result, Stage, Task};

const SIGNATURE: &[u8; 16] = b"flowwarden model";
/// Incremented only for a change that an older release would misread. A new field with a default needs no increment.
const VERSION: u32 = 1;
const MAX_MEGABYTES: u64 = 2_000;

impl Model {
    /// Serializes the model. Equal models give equal bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = [&SIGNATURE[..], &VERSION.to_le_bytes()].concat();
        rmp_serde::encode::write_named(&mut bytes, self)
            .expect("a model holds only plain data, and memory is the writer");
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// Deserializes a model, and validates it so that no prediction can fail.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let make_damaged_error = || Error::File("the model is damaged or truncated".into());
        let rest = bytes.strip_prefix(SIGNATURE).ok_or_else(|| Error::File("not a flowwarden model".into()))?;
        let (&version, rest) = rest.split_first_chunk().ok_or_else(make_damaged_error)?;
        let (body, &checksum) = rest.split_last_chunk().ok_or_else(make_damaged_error)?;
        if crc32fast::hash(&bytes[..bytes.len() - 4]).to_le_bytes() != checksum {
            return Err(make_damaged_error());
        }
        let version = u32::from_le_bytes(version);
        if version > VERSION {
            return Err(Error::File(format!(
                "the model has format {version}; upgrade flowwarden, which reads {VERSION}"
            )));
        }
        let mut reader = rmp_serde::Deserializer::from_read_ref(body);
        reader.set_max_depth(100);
        let mut model = Self::deserialize(&mut reader)
            .map_err(|error| Error::File(format!("the model may need a later flowwarden: {error}")))?;
        model.validate_and_prepare()?;
        Ok(model)
    }

    /// Loads the model file at `path`.
    pub fn load(path: &Path) -> Result<Self> {
        let read = || {
            // Check the signature first, so that a large table given as a model is rejected without being read.
            let mut prefix = Vec::new();
            if path.is_file() {
                File::open(path)?.take(SIGNATURE.len() as u64).read_to_end(&mut prefix)?;
            }
            if SIGNATURE.starts_with(&prefix) { read_with_limit(path, MAX_MEGABYTES) } else { Ok(prefix) }
        };
        let bytes = read().map_err(|error| error.to_string());
        let model = bytes.and_then(|bytes| Self::from_bytes(&bytes).map_err(|error| error.to_string()));
        model.map_err(|message| Error::File(format!("{}: {message}", path.display())))
    }

    fn validate_and_prepare(&mut self) -> Result<()> {
        require_consistent(
            self.stage_models.iter().map(|stage_model| &stage_model.stage).eq(self.task.stages()),
            "stages",
        )?;
        require_consistent(!self.fields.is_empty() && !self.classes.is_empty(), "columns and classes")?;
        let benign_flags = || self.classes.iter().map(|class| class.benign);
        let has_required_classes = match self.task {
            Task::Binary => benign_flags().eq([true, false]),
            Task::TwoStage => benign_flags().any(|benign| benign) && benign_flags().any(|benign| !benign),
            Task::Multiclass | Task::AttackType => true,
        };
        require_consistent(has_required_classes, "classes")?;
        for stage_model in &mut self.stage_models {
            let belongs = |&class: &usize| match stage_model.stage {
                Stage::Binary => false,
                Stage::Multiclass => true,
                Stage::AttackType => self.task == Task::AttackType || !self.classes[class].benign,
                Stage::BenignType => self.classes[class].benign,
            };
            require_consistent(
                (0..self.classes.len()).filter(belongs).eq(stage_model.classes.iter().copied()),
                "classes",
            )?;
            let output_count = if stage_model.stage == Stage::Binary { 2 } else { stage_model.classes.len() };
            stage_model.pipeline.prepare(self.fields.len(), output_count)?;
        }
        Ok(())
    }
}
