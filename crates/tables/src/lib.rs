//! Labelled tables.
//!
//! [`read`] parses files into a [`Table`]: named [`Column`]s of `f32`, and a [`Class`] for each row. [`ReadOptions`]
//! selects the label and the features, and a [`ReadSummary`] reports what was excluded. Known data sets are recognized
//! from their columns. [`split`] divides the rows into a training set and a test set, so that rows with identical
//! features are not in both, and [`Overlap`] measures what the two still share. An [`Audit`] reports other causes of
//! optimistic scores, such as label leakage.
//!
//! [`read`] is composed of [`InputFiles`], [`BatchReader`] and [`collect_batches`]. The `flowwarden-training` crate
//! composes the same parts to read captures and Zeek logs too; this crate has no packet code.

pub mod audit;
mod collect;
mod conform;
mod data_sets;
mod dates;
mod duplicates;
mod error;
mod labels;
mod leaks;
mod overlap;
mod portable;
mod read;
mod single_feature;
pub mod split;
mod split_file;
pub mod statistics;
mod table;

pub use audit::Audit;
pub use collect::MAX_CLASSES;
pub use data_sets::{get_attack_family, get_attacker_controlled_columns, get_synonyms};
pub use duplicates::{LabelConflicts, first_equal_rows, row_hashes};
pub use error::{Error, Result, RowError, format_names};
pub use overlap::Overlap;
pub use portable::is_portable_column;
pub use read::{
    BatchReader, BatchSink, InputFiles, LabelMode, ReadOptions, ReadSummary, collect_batches, is_table_file,
    mark_identifier_columns, read, read_batches, read_column_names, read_text_columns, write_as_csv,
};
pub use single_feature::SingleFeatureClassifier;
pub use table::{Class, Column, Field, Origin, Table, TableInfo, name_key, take};

/// Runs `function` compiled for the widest SIMD instructions that the CPU supports. Only code that is inlined into
/// `function` benefits, so mark the closure and its callees `#[inline(always)]`.
#[inline(always)]
pub fn vectorized<T>(function: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(function)
}
