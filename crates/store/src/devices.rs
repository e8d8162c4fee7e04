//! The list of devices.

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;

use flowwarden_detect::{DeviceRecord, Endpoint};
use rusqlite::{Row, params};
use serde::Serialize;

use crate::database::{read_first_column, read_json_column};
use crate::{Error, Result, Store};

/// The upper bound of a device's count of unreviewed incidents.
const MAX_COUNTED_INCIDENTS: u32 = 10;

/// A device of a site.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StoredDevice {
    /// The site.
    pub site: String,
    /// Whether the operator has marked it as known.
    pub known: bool,
    /// The ids of the devices that the operator has merged into it.
    pub merged: Vec<String>,
    /// The device, with the operator's name for it and the addresses and services of its merged parts.
    #[serde(flatten)]
    pub record: DeviceRecord,
}

impl StoredDevice {
    /// Its MAC and IP addresses, by which its incidents are indexed.
    pub fn list_hosts(&self) -> Vec<String> {
        let addresses = self.record.addresses.iter().map(IpAddr::to_string);
        addresses.chain([self.record.id.clone()]).chain(self.merged.iter().cloned()).collect()
    }
}

impl Store {
    /// Up to 100 devices whose name, vendor, model or address contains `search`, ordered by site and name, after the
    /// first `skip`.
    pub fn list_devices(&self, site: Option<&str>, search: &str, skip: u32) -> Result<Vec<StoredDevice>> {
        let _snapshot = self.db.unchecked_transaction()?;
        let sql = "SELECT site, id FROM devices WHERE site BETWEEN coalesce(?1, '') AND coalesce(?1, char(1114111))
                   AND words != '' AND instr(words, ?2) ORDER BY site, label LIMIT 100 OFFSET ?3";
        let keys = self.query_all(sql, params![site, search.trim().to_lowercase(), skip], read_key)?;
        keys.iter().map(|(site, id)| self.get_device(site, id)).collect()
    }

    /// For each of `words`, which must be in lower case, up to `limit` devices with a part of their name that starts with
    /// it. All words share one scan of the devices.
    pub(crate) fn find_devices_by_name(
        &self,
        site: Option<&str>,
        words: &[String],
        limit: usize,
    ) -> Result<Vec<Vec<StoredDevice>>> {
        let mut matches = vec![Vec::new(); words.len()];
        let sql = "SELECT rowid, label FROM devices WHERE site BETWEEN coalesce(?1, '') AND coalesce(?1, char(1114111))
                   AND words != ''";
        let mut statement = self.db.prepare_cached(sql)?;
        let mut rows = statement.query([site])?;
        while matches.iter().any(|row_ids| row_ids.len() < limit)
            && let Some(row) = rows.next()?
        {
            let label = row.get_ref(1)?.as_bytes().unwrap_or_default();
            // The label of a device without a name starts with a tilde.
            let starts = (0..label.len())
                .filter(|&start| label[0] != b'~' && (start == 0 || b" -_.".contains(&label[start - 1])));
            for start in starts {
                for (word, row_ids) in words.iter().zip(&mut matches).filter(|(_, row_ids)| row_ids.len() < limit) {
                    if label[start..].starts_with(word.as_bytes()) {
                        row_ids.push(row.get::<_, i64>(0)?);
                    }
                }
            }
        }
        let read_device = |row_id: i64| {
            let key = self.query_optional("SELECT site, id FROM devices WHERE rowid = ?", [row_id], read_key)?;
            key.map(|(site, id)| self.get_device(&site, &id)).transpose()
        };
        matches
            .into_iter()
            .map(|row_ids| row_ids.into_iter().filter_map(|row_id| read_device(row_id).transpose()).collect())
            .collect()
    }

    /// The device `id`, or the one that it has been merged into.
    pub fn get_device(&self, site: &str, id: &str) -> Result<StoredDevice> {
        let own_note = self.get_device_note(site, id)?;
        let (mut record, note) =
            match own_note.merged_into.as_ref().and_then(|target| self.get_device_record(site, target).ok()) {
                Some(target) => (target.clone(), self.get_device_note(site, &target.id)?),
                None => (self.get_device_record(site, id)?, own_note),
            };
        let merged = self.list_merged_ids(site, &record.id)?;
        for part in merged.iter().filter_map(|id| self.get_device_record(site, id).ok()) {
            merge_records(&mut record, part);
        }
        record.name = note.name.or(record.name);
        Ok(StoredDevice { site: site.into(), known: note.is_known, merged, record })
    }

    /// The number of unreviewed incidents of `device`, counted up to ten for each of its merged parts.
    pub fn count_new_incidents(&self, device: &StoredDevice) -> Result<usize> {
        let ids = device.merged.iter().chain([&device.record.id]);
        ids.map(|id| self.count_unreviewed(&device.site, id, MAX_COUNTED_INCIDENTS)).sum()
    }

    /// The device at `host`, if it is a listed local one.
    pub fn find_device(&self, site: &str, host: &Endpoint) -> Option<StoredDevice> {
        // The MAC address on a routed host's frames is the router's, so the device must have the IP address too.
        let ids = host.mac.iter().cloned().chain([host.addr.to_string()]).filter(|_| host.local);
        ids.filter_map(|id| self.get_device(site, &id).ok()).find(|device| device.record.addresses.contains(&host.addr))
    }

    /// The devices of `site` that have one of `addresses`, by that address.
    pub fn find_devices_by_address(
        &self,
        site: &str,
        addresses: &BTreeSet<IpAddr>,
    ) -> Result<Vec<(IpAddr, StoredDevice)>> {
        let rows = self.query_all("SELECT id, words FROM devices WHERE site = ?", [site], read_key)?;
        let mut found = Vec::new();
        for (id, words) in rows {
            for addr in words.split(' ').filter_map(|word| word.parse().ok()).filter(|addr| addresses.contains(addr)) {
                let device = self.get_device(site, &id)?;
                found.extend(device.record.addresses.contains(&addr).then_some((addr, device)));
            }
        }
        Ok(found)
    }

    pub(crate) fn get_device_record(&self, site: &str, id: &str) -> Result<DeviceRecord> {
        let sql = "SELECT record FROM devices WHERE site = ? AND id = ?";
        self.query_optional(sql, [site, id], |row| read_json_column(row, 0))?
            .ok_or_else(|| Error::NotFound(format!("device {id:?}")))
    }

    fn list_merged_ids(&self, site: &str, id: &str) -> Result<Vec<String>> {
        self.query_all("SELECT id FROM device_notes WHERE site = ? AND merged_into = ?", [site, id], read_first_column)
    }

    /// The number of devices of one site or of all.
    pub fn count_devices(&self, site: Option<&str>) -> Result<i64> {
        let sql = "SELECT count(*) FROM devices WHERE site BETWEEN coalesce(?1, '') AND coalesce(?1, char(1114111)) AND words != ''";
        Ok(self.query_optional(sql, [site], read_first_column)?.unwrap_or(0))
    }

    /// Replaces the site's devices with `replaced_ids`, or all of them, writing only what has changed.
    pub(crate) fn replace_devices(
        &self,
        site: &str,
        devices: &[DeviceRecord],
        replaced_ids: Option<&HashSet<String>>,
    ) -> Result<()> {
        let mut removed_ids = match replaced_ids {
            Some(ids) => ids.clone(),
            None => self
                .query_all("SELECT id FROM devices WHERE site = ?", [site], read_first_column)?
                .into_iter()
                .collect(),
        };
        for device in devices {
            removed_ids.remove(&device.id);
            self.write_device(site, device, false)?;
        }
        // A device that others are merged into stands for them, even once the sensor no longer lists it.
        let sql = "DELETE FROM devices WHERE site = ?1 AND id = ?2
                   AND NOT EXISTS (SELECT 1 FROM device_notes WHERE site = ?1 AND merged_into = ?2)";
        removed_ids.iter().try_for_each(|id| self.execute(sql, [site, id]).map(drop))
    }

    /// Writes a device with its sort key and its search text, which is empty if it is merged into another. Unless
    /// `has_new_note`, it does so only if the record has changed.
    pub(crate) fn write_device(&self, site: &str, device: &DeviceRecord, has_new_note: bool) -> Result<()> {
        let (note, mut whole) = (self.get_device_note(site, &device.id)?, device.clone());
        for part in
            self.list_merged_ids(site, &device.id)?.iter().filter_map(|id| self.get_device_record(site, id).ok())
        {
            merge_records(&mut whole, part);
        }
        let texts = [&note.name, &whole.name, &whole.mac, &whole.vendor, &whole.model].into_iter().flatten().cloned();
        let words: Vec<_> = texts.chain(whole.addresses.iter().map(IpAddr::to_string)).chain([whole.id]).collect();
        let words = if note.merged_into.is_some() { String::new() } else { words.join(" ").to_lowercase() };
        // Devices with no name come last.
        let label = note.name.or(whole.name).map_or_else(|| format!("~{}", device.id), |name| name.to_lowercase());
        let sql = "INSERT INTO devices VALUES (?1, ?2, ?3, ?4, ?5)
                   ON CONFLICT DO UPDATE SET label = ?3, words = ?4, record = ?5 WHERE record != ?5 OR ?6";
        self.execute(sql, params![site, device.id, label, words, serde_json::to_string(device)?, has_new_note])
            .map(drop)
    }
}

fn read_key(row: &Row) -> rusqlite::Result<(String, String)> {
    Ok((row.get(0)?, row.get(1)?))
}

/// Adds what `part` has and `whole` lacks. The baseline stays that of `whole`.
fn merge_records(whole: &mut DeviceRecord, part: DeviceRecord) {
    fn add_new<T: PartialEq>(items: &mut Vec<T>, more: Vec<T>) {
        let new: Vec<_> = more.into_iter().filter(|item| !items.contains(item)).collect();
        items.splice(..0, new);
    }
    (whole.first_seen, whole.last_seen) = (whole.first_seen.min(part.first_seen), whole.last_seen.max(part.last_seen));
    whole.flows = whole.flows.saturating_add(part.flows);
    for (own, other) in [(&mut whole.name, part.name), (&mut whole.vendor, part.vendor), (&mut whole.model, part.model)]
    {
        *own = own.take().or(other);
    }
    add_new(&mut whole.addresses, part.addresses);
    add_new(&mut whole.roles, part.roles);
    add_new(&mut whole.serves, part.serves);
    add_new(&mut whole.clear_text, part.clear_text);
}
