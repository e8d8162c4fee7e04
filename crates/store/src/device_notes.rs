//! What the operator says of a device: its name, whether it is known, and which other device it is.

use rusqlite::params;
use serde::Deserialize;

use crate::{Error, Result, Store};

const MAX_NAME_CHARACTERS: usize = 80;

/// A change to the operator's notes on a device. A field that is `None` is unchanged.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DeviceChange {
    /// Its name; empty for the one that the sensor found.
    pub name: Option<String>,
    /// Whether the operator knows it.
    pub known: Option<bool>,
    /// The id of the device that it is part of; empty to separate it again.
    pub merge_into: Option<String>,
}

#[derive(Default)]
pub(crate) struct DeviceNote {
    pub name: Option<String>,
    pub is_known: bool,
    pub merged_into: Option<String>,
}

impl Store {
    pub(crate) fn get_device_note(&self, site: &str, id: &str) -> Result<DeviceNote> {
        let sql = "SELECT name, known, merged_into FROM device_notes WHERE site = ? AND id = ?";
        let note = self.query_optional(sql, [site, id], |row| {
            Ok(DeviceNote { name: row.get(0)?, is_known: row.get(1)?, merged_into: row.get(2)? })
        });
        Ok(note?.unwrap_or_default())
    }

    /// Applies `change` to the device `id`.
    pub fn change_device(&self, site: &str, id: &str, change: &DeviceChange) -> Result<()> {
        self.in_transaction(|| {
            let (record, mut note) = (self.get_device_record(site, id)?, self.get_device_note(site, id)?);
            if let Some(name) = change.name.as_deref().map(str::trim) {
                if name.chars().count() > MAX_NAME_CHARACTERS || name.chars().any(char::is_control) {
                    return Err(Error::Refused(format!(
                        "a name must be one line of at most {MAX_NAME_CHARACTERS} characters"
                    )));
                }
                note.name = (!name.is_empty()).then(|| name.into());
            }
            note.is_known = change.known.unwrap_or(note.is_known);
            let old_target = note.merged_into.clone();
            if let Some(target) = &change.merge_into {
                note.merged_into = (!target.is_empty()).then(|| self.merge_device(site, id, target)).transpose()?;
            }
            self.execute(
                "REPLACE INTO device_notes VALUES (?, ?, ?, ?, ?)",
                params![site, id, note.name, note.is_known, note.merged_into],
            )?;
            self.write_device(site, &record, true)?;
            for target in old_target.iter().chain(&note.merged_into) {
                if let Ok(target) = self.get_device_record(site, target) {
                    self.write_device(site, &target, true)?;
                }
            }
            self.increment_counter("revision")
        })
    }

    /// Moves the parts of `id` to the device that `target` is or belongs to, and returns that device's id.
    fn merge_device(&self, site: &str, id: &str, target: &str) -> Result<String> {
        let target = self.get_device(site, target)?.record.id;
        if target == id {
            return Err(Error::Refused("a device cannot be merged into itself or one of its parts".into()));
        }
        self.execute(
            "UPDATE device_notes SET merged_into = ? WHERE site = ? AND merged_into = ?",
            [&target, site, id],
        )?;
        Ok(target)
    }
}
