//! The names of feature sets.

use std::fmt;
use std::str::FromStr;

use super::{CicRevision, NetflowVersion, StandardRow, StandardSet, sequence};
use crate::features::Features;
use crate::writer::{Row, RowContent};
use crate::{Flow, FlowColumns, OutputMode, ReadSettings, Stage};

pub(super) const NAMED_SETS: [(&str, StandardSet); 7] = [
    ("netflow-v2", StandardSet::Netflow(NetflowVersion::V2)),
    ("netflow-v2-published", StandardSet::Netflow(NetflowVersion::V2Published)),
    ("netflow-v3", StandardSet::Netflow(NetflowVersion::V3)),
    ("cicflowmeter", StandardSet::Cicflowmeter(CicRevision::Latest)),
    ("cicflowmeter-2018", StandardSet::Cicflowmeter(CicRevision::Of2018)),
    ("cicflowmeter-2017", StandardSet::Cicflowmeter(CicRevision::Of2017)),
    ("packet-sequence", StandardSet::PacketSequence(sequence::DEFAULT_LENGTH)),
];

/// The columns that describe a flow. It parses from, and displays as, its name on the command line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FeatureSetName {
    /// The columns of Zeek's conn log, and the analyzers' facts.
    #[default]
    ConnLog,
    /// [`crate::features::FEATURES`], for each observation of a flow.
    Native,
    /// Another tool's columns, for each flow as that tool cuts them.
    Standard(StandardSet),
}

impl FeatureSetName {
    /// Every set, with the default length for a packet sequence.
    pub fn list_named() -> impl Iterator<Item = Self> {
        [Self::ConnLog, Self::Native].into_iter().chain(NAMED_SETS.map(|(_, set)| Self::Standard(set)))
    }

    /// The set, if it is another tool's.
    pub fn to_standard(self) -> Option<StandardSet> {
        if let Self::Standard(set) = self { Some(set) } else { None }
    }

    /// Returns `settings` changed to give the observations that become this set's rows.
    pub fn configure_reading(self, settings: ReadSettings) -> ReadSettings {
        let mode = if self == Self::Native { OutputMode::Observations } else { OutputMode::Records };
        ReadSettings { mode, standard_set: self.to_standard(), ..settings }
    }

    /// Calls `function` with a row that has this set's columns, and arbitrary values.
    pub fn with_example_row<T>(self, function: impl FnOnce(Row) -> T) -> T {
        let (flow, features) = (Flow::default(), Features::default());
        let create_row =
            |set: StandardSet| StandardRow { set, is_reversed: false, values: vec![0.0; set.columns().len()] };
        let standard_row = self.to_standard().map(create_row);
        let content = match &standard_row {
            Some(row) => RowContent::Standard(row),
            None if self == Self::Native => RowContent::Features(Stage::Final, &features),
            None => RowContent::Record,
        };
        function(Row::new(&flow, content))
    }

    /// The index among a row's columns of each of `names`, regardless of case and punctuation; `None` for a name that
    /// the set lacks.
    pub fn find_columns(self, names: &[&str]) -> Vec<Option<usize>> {
        let header = self.with_example_row(FlowColumns::with_columns_of);
        let find_column = |name: &&str| match self {
            Self::Standard(set) => set.find_column(name),
            _ => header.columns.iter().position(|column| super::is_same_name(column.name, name)),
        };
        names.iter().map(find_column).collect()
    }
}

impl FromStr for FeatureSetName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        if let Some(length) = name.strip_prefix("packet-sequence:") {
            let length = length.parse().map_err(|_| "the N of packet-sequence:N is a packet count from 1 to 255")?;
            return Ok(Self::Standard(StandardSet::PacketSequence(length)));
        }
        Self::list_named().find(|set| set.to_string() == name).ok_or_else(|| {
            let names: Vec<_> = Self::list_named().map(|set| set.to_string()).collect();
            format!("a feature set is one of {} or packet-sequence:N", names.join(", "))
        })
    }
}

impl fmt::Display for FeatureSetName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::ConnLog => f.write_str("conn-log"),
            Self::Native => f.write_str("native"),
            Self::Standard(set) => set.fmt(f),
        }
    }
}

impl fmt::Display for StandardSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (NAMED_SETS.iter().find(|(_, set)| set == self), self) {
            (None, Self::PacketSequence(length)) => write!(f, "packet-sequence:{length}"),
            (named, _) => f.write_str(named.map_or("", |(name, _)| name)),
        }
    }
}
