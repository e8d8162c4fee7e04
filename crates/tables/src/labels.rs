//! Mapping of label text to classes.

use crate::data_sets::{DataSet, contains_name};
use crate::{Class, ReadOptions, Table, name_key};

/// The class name in IoT-23's two label columns. Some exports join them, and the preceding column, with three spaces,
/// or split them at the wrong offset.
fn parse_iot23_label(label: &str, detail: &str) -> String {
    let is_verdict = |part: &&str| ["benign", "malicious"].contains(&part.to_lowercase().as_str());
    let parts: Vec<&str> =
        label.split("   ").chain([detail]).map(str::trim).filter(|part| !["", "-"].contains(part)).collect();
    match parts.iter().position(is_verdict) {
        Some(verdict) if parts[verdict].eq_ignore_ascii_case("benign") && parts.len() > 1 => "Benign".into(),
        Some(verdict) => parts[(verdict + 1).min(parts.len() - 1)..].join("-"),
        None => parts.join("-"),
    }
}

/// The class name in a row's `label` and `detail` cells, or an empty string if there is none.
pub(crate) fn parse_class_name(data_set: &DataSet, label: &str, detail: &str) -> String {
    if !data_set.detail.is_empty() {
        return parse_iot23_label(label, detail);
    }
    // Of the matching prefixes, the longest sorts last.
    if let Some((_, class)) = data_set.label_prefixes.iter().rfind(|(prefix, _)| label.starts_with(*prefix)) {
        return class.clone();
    }
    let alias = data_set.aliases.iter().find(|(spelling, _)| spelling.eq_ignore_ascii_case(label));
    alias.map_or(label, |(_, name)| name).into()
}

/// The class called `name`, after the options for benign classes and attack families are applied.
pub(crate) fn resolve_class(
    data_set: &DataSet,
    name: &str,
    ReadOptions { benign, extra_benign: also_benign, families, .. }: &ReadOptions,
) -> Class {
    let key = name_key(name);
    let is_benign_by_default =
        || Class::is_benign_name(name) || contains_name(&data_set.benign, &key) || contains_name(also_benign, &key);
    let benign = if benign.is_empty() { is_benign_by_default() } else { contains_name(benign, &key) };
    Class { name: if *families && !benign { data_set.get_family(name) } else { name }.into(), benign }
}

impl Table {
    /// Renames classes with `map` and merges those whose names are then equal. Drops empty classes and sorts the rest:
    /// benign classes first, then by name.
    pub fn map_classes(&mut self, map: impl Fn(&Class) -> Class) {
        let mapped: Vec<Class> = self.classes.iter().map(map).collect();
        let sort_key = |class: &Class| (!class.benign, name_key(&class.name));
        let present = mapped.iter().zip(self.class_counts()).filter(|(_, rows)| *rows > 0);
        let mut classes: Vec<Class> = present.map(|(class, _)| class.clone()).collect();
        classes.sort_by_cached_key(sort_key);
        classes.dedup_by_key(|class| sort_key(class));
        let indices: Vec<u32> =
            mapped.iter().map(|class| classes.partition_point(|c| sort_key(c) < sort_key(class)) as u32).collect();
        self.labels.iter_mut().for_each(|label| *label = indices[*label as usize]);
        self.classes = classes;
    }
}
