//! The facts as a table of columns, on which the log writer, the log reader and the cluster's wire format are built.

use super::{FACT_GROUPS, FactType, FactValue, Facts};

/// The columns of one field of [`Facts`]. Groups and their columns are append-only: the wire format stores indices.
pub struct FactGroup {
    /// Its columns, at most 32.
    pub columns: &'static [FactColumn],
    /// Whether the facts have this group.
    pub is_present: fn(&Facts) -> bool,
    pub(super) remove: fn(&mut Facts),
}

/// One fact.
pub struct FactColumn {
    /// The name in a log.
    pub name: &'static str,
    /// The type of its values.
    pub fact_type: FactType,
    /// Returns its value, unless that is missing.
    pub get_value: fn(&Facts) -> Option<FactValue<'_>>,
    pub(super) set_value: fn(&mut Facts, FactValue) -> Option<()>,
    /// Whether the group is missing without it.
    pub(super) is_required: bool,
}

/// The position of a column in [`FACT_GROUPS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FactIndex {
    /// The index of its group.
    pub group: u8,
    /// Its index in that group.
    pub column: u8,
}

impl FactIndex {
    /// The position of the column with this name.
    pub fn from_name(name: &str) -> Option<Self> {
        FACT_GROUPS.iter().zip(0..).find_map(|(group, group_index)| {
            let column_index = group.columns.iter().position(|column| column.name == name)?;
            Some(Self { group: group_index, column: column_index as u8 })
        })
    }

    /// The column, if the position is valid.
    pub fn get_column(self) -> Option<&'static FactColumn> {
        FACT_GROUPS.get(usize::from(self.group))?.columns.get(usize::from(self.column))
    }
}

/// Builds [`Facts`] from untrusted values.
#[derive(Default)]
pub struct FactsBuilder {
    facts: Option<Box<Facts>>,
    /// For each group, one bit for each column that has been set.
    filled_columns: [u32; FACT_GROUPS.len()],
}

impl FactsBuilder {
    /// Sets one fact. Returns `None` if `index` or `value` is invalid.
    pub fn set_value(&mut self, index: FactIndex, value: FactValue) -> Option<()> {
        (index.get_column()?.set_value)(self.facts.get_or_insert_default(), value)?;
        self.filled_columns[usize::from(index.group)] |= 1 << index.column;
        Some(())
    }

    /// The facts. A group that lacks one of its counts is dropped, because that count would read as zero.
    pub fn finish(self) -> Option<Box<Facts>> {
        let mut facts = self.facts?;
        for (group, filled) in FACT_GROUPS.iter().zip(self.filled_columns) {
            let is_absent = |(column, index): (&FactColumn, u32)| column.is_required && filled & 1 << index == 0;
            if filled == 0 || group.columns.iter().zip(0..).any(is_absent) {
                (group.remove)(&mut facts);
            }
        }
        FACT_GROUPS.iter().any(|group| (group.is_present)(&facts)).then_some(facts)
    }
}

/// Defines a group of facts: a struct whose fields are columns, stored in the field `$slot` of [`Facts`].
macro_rules! define_fact_group {
    (
        $(#[$doc:meta])*
        $name:ident in $slot:ident { $($(#[$field_doc:meta])* $column:literal => $field:ident: $type:ty,)+ }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)+
        }

        impl $name {
            pub(super) const GROUP: $crate::facts::FactGroup = $crate::facts::FactGroup {
                columns: &[$($crate::facts::FactColumn {
                    name: $column,
                    fact_type: <$type as $crate::facts::value::Fact>::TYPE,
                    is_required: <$type as $crate::facts::value::Fact>::IS_REQUIRED,
                    get_value: |facts| $crate::facts::value::Fact::to_value(&facts.$slot.as_ref()?.$field),
                    set_value: |facts, value| {
                        facts.$slot.get_or_insert_default().$field = $crate::facts::value::Fact::from_value(value)?;
                        Some(())
                    },
                }),+],
                is_present: |facts| facts.$slot.is_some(),
                remove: |facts| facts.$slot = None,
            };
        }

        impl $crate::Flow {
            #[doc = concat!("The flow's [`", stringify!($name), "`], if the input has them.")]
            #[inline]
            pub fn $slot(&self) -> Option<&$name> {
                self.facts.as_ref()?.$slot.as_ref().map(std::borrow::Borrow::borrow)
            }
        }
    };
}
pub(super) use define_fact_group;
