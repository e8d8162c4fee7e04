//! Reservoir sampling of feature rows by group, and their conversion to a table.

use std::collections::BTreeMap;

use flowwarden_detect::list_feature_fields;
use flowwarden_flows::features::{self, FEATURE_COUNT};
use flowwarden_flows::{Addr, Observation};
use flowwarden_tables::{Class, Column, Result, Table};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

/// The features and the label of one observation.
#[derive(Clone)]
pub struct FeatureRow {
    /// The features.
    pub values: [f32; FEATURE_COUNT],
    /// The class index.
    pub class: u32,
    /// The index of the input file.
    pub file: u32,
    /// The sample weight.
    pub weight: f32,
    position: u64,
    time: f64,
    hosts: [Addr; 2],
}

impl FeatureRow {
    /// A row of weight 1. `position` is the number of earlier observations.
    pub fn new(observation: &Observation, features: &features::Features, class: u32, file: u32, position: u64) -> Self {
        let (flow, time) = (&observation.flow, observation.time as f64 / 1e6);
        Self {
            values: features.values(),
            class,
            file,
            weight: 1.0,
            position,
            time,
            hosts: [flow.orig.addr, flow.resp.addr],
        }
    }
}

/// A uniform sample of bounded size from each group.
pub struct StratifiedReservoir<K> {
    groups: BTreeMap<K, (u64, Vec<FeatureRow>)>,
    rng: Xoshiro256PlusPlus,
}

impl<K: Ord> StratifiedReservoir<K> {
    /// An empty sample.
    pub fn new(seed: u64) -> Self {
        Self { groups: BTreeMap::new(), rng: Xoshiro256PlusPlus::seed_from_u64(seed) }
    }

    /// Offers a row to `group`, whose reservoir holds `cap` rows. `row` is called only if the row is kept.
    pub fn offer(&mut self, group: K, cap: usize, row: impl FnOnce() -> FeatureRow) {
        let (seen_rows, kept) = self.groups.entry(group).or_default();
        *seen_rows += 1;
        if kept.len() < cap {
            kept.push(row());
        } else if let Some(slot) = kept.get_mut(self.rng.random_range(0..*seen_rows) as usize) {
            *slot = row();
        }
    }

    /// Each group, with the number of rows offered and the rows kept.
    pub fn into_groups(self) -> impl Iterator<Item = (K, u64, Vec<FeatureRow>)> {
        self.groups.into_iter().map(|(group, (seen_rows, kept))| (group, seen_rows, kept))
    }
}

/// The table of `rows`, sorted by file and position.
pub fn build_table(mut rows: Vec<&FeatureRow>, classes: Vec<Class>) -> Result<Table> {
    rows.sort_by_key(|row| (row.file, row.position));
    let mut columns: Vec<_> = list_feature_fields()
        .into_iter()
        .map(|field| Column { field, values: Vec::with_capacity(rows.len()) })
        .collect();
    for row in &rows {
        columns.iter_mut().zip(row.values).for_each(|(column, value)| column.values.push(value));
    }
    let hosts = |name, side: usize| {
        let mut hosts: Vec<_> = rows.iter().map(|row| row.hosts[side]).collect();
        hosts.sort_unstable();
        hosts.dedup();
        let values = rows.iter().map(|row| hosts.partition_point(|&host| host < row.hosts[side]) as f32).collect();
        Column::categorical(name, hosts.iter().map(Addr::to_string), values)
    };
    let mut table = Table::new(columns, classes, rows.iter().map(|row| row.class).collect())?;
    table.identifiers = vec![hosts("id.orig_h", 0), hosts("id.resp_h", 1)];
    table.files = Some(rows.iter().map(|row| row.file).collect());
    table.times = Some(rows.iter().map(|row| row.time).collect());
    table.positions = rows.iter().map(|row| row.position).collect();
    table.weights = rows.iter().any(|row| row.weight != 1.0).then(|| rows.iter().map(|row| row.weight).collect());
    table.origin.feature_version = Some(features::FeatureSet::CURRENT.0);
    Ok(table)
}
