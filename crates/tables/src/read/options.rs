//! Options of the table reader.

use std::path::PathBuf;
use std::sync::Arc;

use crate::Field;

/// Whether rows are read with their labels.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum LabelMode {
    /// A file without labels is an error.
    #[default]
    Required,
    /// The rows of a file without labels are all of the class `unlabelled`.
    Optional,
    /// Labels are not read.
    Ignored,
}

/// Options for reading tables. The default suits any known data set, and any table with a column called `label`.
#[derive(Clone, Default)]
pub struct ReadOptions {
    /// Whether labels are read.
    pub labels: LabelMode,
    /// The label column, which must exist.
    pub label: Option<String>,
    /// The label column to use if the file has it and `label` is `None`.
    pub default_label: Option<String>,
    /// A file of rules that label captures and logs. Only a reader of traffic uses it.
    pub label_rules: Option<PathBuf>,
    /// The protected networks of captures and logs; empty for the default. Only a reader of traffic uses it.
    pub local_networks: Vec<ipnet::IpNet>,
    /// The benign classes, replacing the default ones.
    pub benign: Vec<String>,
    /// Benign classes in addition to the default ones. Ignored unless `benign` is empty.
    pub extra_benign: Vec<String>,
    /// Whether to merge classes into the data set's attack families.
    pub families: bool,
    /// Columns to exclude from the features.
    pub ignore: Vec<String>,
    /// Columns to use as features although they look like identifiers.
    pub keep: Vec<String>,
    /// Columns to treat as categorical although their values are numeric.
    pub categorical: Vec<String>,
    /// The features and their types, if a model or an earlier file has determined them.
    pub fields: Option<Vec<Field>>,
    /// Whether to keep only the columns that the flow meter can compute too.
    pub portable: bool,
    /// Whether to read Zeek logs as tables of their own columns, rather than as the detector's features. Only
    /// a reader of traffic uses it.
    pub logs_as_tables: bool,
    /// The name of the feature set that the tables hold. A reader of traffic computes it from captures.
    pub feature_set: Option<String>,
    /// Whether to read all identifiers, for the audit.
    pub identifiers: bool,
    /// An identifier column to read, for a split by group.
    pub group: Option<String>,
    /// Whether to read timestamps from the data set's default time column.
    pub times: bool,
    /// The column to read times from.
    pub time: Option<String>,
    /// The maximum row count of a class. With `None`, classes are capped only if the table would be too large.
    pub cap: Option<usize>,
    /// Whether to skip and report a bad row, rather than fail.
    pub skip_bad_rows: bool,
    /// Called with the number of bytes read so far and the total.
    pub on_progress: Option<Arc<dyn Fn(u64, u64) + Send + Sync>>,
}
