//! The faults that a running sensor works around, for its log and its health check.

use std::collections::BTreeSet;

use flowwarden_common::files::DamagedFile;

/// Logs each fault when it appears, and lists those that persist.
#[derive(Default)]
pub struct FaultLog {
    current: BTreeSet<String>,
    /// Each is a fault until the operator deletes it or the sensor restarts.
    damaged_files: Vec<DamagedFile>,
}

impl FaultLog {
    pub fn add_damaged_files(&mut self, files: impl IntoIterator<Item = DamagedFile>) {
        self.damaged_files.extend(files);
    }

    /// Replaces the faults with `faults` and the damaged files, and returns them all.
    pub fn update(&mut self, faults: impl IntoIterator<Item = String>) -> Vec<String> {
        self.damaged_files.retain(|file| file.moved_to.exists());
        let all = faults.into_iter().chain(self.damaged_files.iter().map(ToString::to_string));
        let all: BTreeSet<String> = all.map(|fault| fault.replace("\n ", ";")).collect();
        for fault in all.difference(&self.current) {
            tracing::warn!("{fault}");
        }
        for fault in self.current.difference(&all) {
            tracing::info!("resolved: {fault}");
        }
        self.current = all;
        self.current.iter().cloned().collect()
    }
}
