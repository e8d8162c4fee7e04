//! The feature sets of other tools, computed from packets.
//!
//! With a [`StandardSet`] in its settings, the [`crate::Meter`] passes each decoded packet to that set's accumulator too.
//! The set has its own timeouts, so its rows are not Zeek's connections. Each is the [`StandardRow`] of one final
//! [`crate::Observation`].

pub(crate) mod accumulator;
mod application;
pub(crate) mod cicflowmeter;
mod name;
pub(crate) mod netflow;
pub(crate) mod sequence;
mod statistics;

use std::num::NonZeroU8;

pub use self::cicflowmeter::CicRevision;
pub use self::name::FeatureSetName;
use self::name::NAMED_SETS;
pub use self::netflow::NetflowVersion;

/// A feature set that published tables use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StandardSet {
    /// nProbe's columns in the NetFlow data sets of Sarhan et al.
    Netflow(NetflowVersion),
    /// CICFlowMeter's columns.
    Cicflowmeter(CicRevision),
    /// The size, direction and inter-arrival time of this many first packets.
    PacketSequence(NonZeroU8),
}

/// One column of a [`StandardSet`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StandardColumn {
    /// Its name in the tool's output.
    pub name: &'static str,
    /// What it holds.
    pub column_type: ColumnType,
}

/// What a [`StandardColumn`] holds. Only the first two have a value in a [`StandardRow`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    /// A whole number; NaN if it is missing.
    Integer,
    /// A number, which may be infinite or NaN as in the tool.
    Real,
    /// The address of the source.
    Source,
    /// The address of the destination.
    Destination,
    /// CICFlowMeter's 5-tuple as text.
    FlowId,
    /// The time of the first packet as CICFlowMeter's text.
    Timestamp,
}

/// The values of one flow in a [`StandardSet`].
#[derive(Clone, Debug, PartialEq)]
pub struct StandardRow {
    /// The set.
    pub set: StandardSet,
    /// Whether the tool's source is the responder of the observation's flow.
    pub is_reversed: bool,
    /// One value for each of [`StandardSet::columns`].
    pub values: Vec<f64>,
}

impl StandardSet {
    /// Its columns in the tool's order, without the label.
    pub fn columns(self) -> &'static [StandardColumn] {
        match self {
            Self::Netflow(version) => version.columns(),
            Self::Cicflowmeter(revision) => revision.columns(),
            Self::PacketSequence(length) => sequence::get_columns(length),
        }
    }

    /// The index of the numeric column `name`, regardless of case and punctuation. A column of CICFlowMeter is found
    /// under its name in any revision.
    pub fn find_column(self, name: &str) -> Option<usize> {
        let columns = self.columns();
        let own_name = match self {
            Self::Cicflowmeter(revision) => revision.translate_name(name).unwrap_or(name),
            _ => name,
        };
        columns.iter().position(|column| column.is_numeric() && is_same_name(column.name, own_name))
    }

    /// The set that has a numeric column for each of `names`. Of several, it is the one that spells most of them alike,
    /// and then the smallest.
    pub fn find_by_columns(names: &[&str]) -> Option<Self> {
        let longest = Self::PacketSequence(NonZeroU8::MAX);
        // The flow columns of a sequence have names that any table may have, so they alone do not select it.
        let last_index = names.iter().filter_map(|name| longest.find_column(name)).max();
        let sequence = last_index.and_then(sequence::get_length_with_column).map(Self::PacketSequence);
        let count_own_names = |set: &Self| {
            names.iter().filter(|name| set.columns().iter().any(|column| is_same_name(column.name, name))).count()
        };
        let tools = NAMED_SETS.into_iter().map(|(_, set)| set).filter(|set| !matches!(set, Self::PacketSequence(_)));
        let complete = tools.chain(sequence).filter(|set| names.iter().all(|name| set.find_column(name).is_some()));
        complete.rev().max_by_key(count_own_names)
    }

    /// A sentence on what the set leaves out, if it leaves out anything.
    pub fn describe_limits(self) -> Option<&'static str> {
        match self {
            Self::Netflow(_) => Some(
                "L7_PROTO has nDPI's numbers of common protocols, without the application after the point, and is \
                 missing for other payloads",
            ),
            Self::Cicflowmeter(_) => Some("IPv6 packets and flows of one packet give no row, as in CICFlowMeter"),
            Self::PacketSequence(_) => None,
        }
    }
}

impl StandardColumn {
    const fn integer(name: &'static str) -> Self {
        Self { name, column_type: ColumnType::Integer }
    }

    const fn real(name: &'static str) -> Self {
        Self { name, column_type: ColumnType::Real }
    }

    /// Whether rows have a value for it.
    pub fn is_numeric(&self) -> bool {
        matches!(self.column_type, ColumnType::Integer | ColumnType::Real)
    }
}

/// Whether two names have the same letters and digits.
fn is_same_name(first: &str, second: &str) -> bool {
    fn normalize(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_lowercase())
    }
    normalize(first).eq(normalize(second))
}
