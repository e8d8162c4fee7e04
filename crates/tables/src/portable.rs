//! Conversion of a data set's columns to the flow meter's.

use crate::data_sets::{ColumnFormula, DataSet};
use crate::{Column, Table, name_key};

/// The flow meter's context-free columns, which a table of independent flows can also provide.
const NUMERIC_COLUMNS: [&str; 9] = [
    "resp_port",
    "duration",
    "orig_bytes",
    "resp_bytes",
    "missed_bytes",
    "orig_pkts",
    "resp_pkts",
    "orig_ip_bytes",
    "resp_ip_bytes",
];
const CATEGORICAL_COLUMNS: [&str; 3] = ["proto", "service", "conn_state"];

/// Whether `name` is one of the flow meter's columns that a table of independent flows can also provide.
pub fn is_portable_column(name: &str) -> bool {
    NUMERIC_COLUMNS.contains(&name) || CATEGORICAL_COLUMNS.contains(&name)
}

/// The flow meter's spelling of `level` in `column`. A service becomes a comma-separated list of lowercase names.
fn normalize_level(column: &str, level: &str) -> String {
    match (column, level.to_lowercase().as_str()) {
        ("proto", "tcp" | "6") => "tcp".into(),
        ("proto", "udp" | "17") => "udp".into(),
        ("proto", "icmp" | "ipv6-icmp" | "1" | "58") => "icmp".into(),
        ("proto", _) => "other".into(),
        ("service", names) => names.replace(';', ","),
        _ => level.to_uppercase(),
    }
}

/// Rebuilds a categorical column from the one-hot columns `{name}_{level}`.
fn decode_one_hot(table: &Table, name: &str) -> Option<Column> {
    let level_of = |column: &Column| name_key(&column.field.name).strip_prefix(&format!("{name}_")).map(String::from);
    let (levels, indicators): (Vec<_>, Vec<_>) =
        table.columns.iter().filter_map(|column| Some((level_of(column)?, column))).unzip();
    let is_set =
        |indicator: &Column, row: usize| ["1", "true"].contains(&indicator.format_value(row).to_lowercase().as_str());
    let level = |row: usize| {
        indicators.iter().position(|indicator| is_set(indicator, row)).map_or(f32::NAN, |level| level as f32)
    };
    (!indicators.is_empty()).then(|| Column::categorical(name, levels, (0..table.positions.len()).map(level).collect()))
}

/// Derives the flow meter column `name`, if `table` has the required source columns.
pub(crate) fn derive_column(table: &Table, name: &str) -> Option<Column> {
    let data_set = DataSet::from_name(table.origin.data_set.as_deref());
    let terms: Vec<(&str, f32)> = match data_set.portable.get(name) {
        Some(ColumnFormula::Sum(terms)) => terms.iter().map(|(column, &factor)| (column.as_str(), factor)).collect(),
        Some(ColumnFormula::Column(column)) if table.column(column).is_some() => vec![(column, 1.0)],
        // In other data sets, a column of the same name may have a different meaning.
        _ if !data_set.name.is_empty() && data_set.detail.is_empty() => return None,
        _ => vec![(name, 1.0)],
    };
    if CATEGORICAL_COLUMNS.contains(&name) {
        let mut column = table.column(terms[0].0).cloned().or_else(|| decode_one_hot(table, name))?;
        column.field.name = name.into();
        column.map_levels(|level| normalize_level(name, level));
        return column.field.levels.is_some().then_some(column);
    }
    let mut values = vec![0.0; table.positions.len()];
    for (column, factor) in terms {
        let column = table.column(column).filter(|column| column.field.levels.is_none())?;
        values.iter_mut().zip(&column.values).for_each(|(sum, value)| *sum += value * factor);
    }
    // Data sets write -1, or an overflowed sum, for an unknown value.
    values.iter_mut().filter(|value| **value < 0.0).for_each(|value| *value = f32::NAN);
    Some(Column::numeric(name, values))
}

impl Table {
    /// Keeps only the columns that the flow meter can also compute from a single flow, with the meter's names and
    /// units. Service names are not mapped to the meter's catalogue, which is the traffic reader's job.
    pub fn make_portable(&mut self) {
        if self.origin.feature_version.is_some() {
            self.columns.retain(|column| is_portable_column(&column.field.name));
        } else {
            self.columns = CATEGORICAL_COLUMNS
                .iter()
                .chain(&NUMERIC_COLUMNS)
                .filter_map(|name| derive_column(self, name))
                .collect();
        }
        self.origin.portable = true;
    }
}
