//! The summary of a read.

use std::path::PathBuf;

use crate::dates::DateOrderSet;

/// Counts and warnings from reading a table.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct ReadSummary {
    /// The files that were read.
    pub files: Vec<PathBuf>,
    /// The number of valid rows.
    pub rows: u64,
    /// The number of bad rows that were skipped.
    pub bad_rows: u64,
    /// The name and original row count of each class that was downsampled.
    pub capped: Vec<(String, u64)>,
    /// The number of rows that each of those classes kept.
    pub cap: usize,
    /// The columns that are excluded from the features because they identify a row or duplicate its label.
    #[serde(rename = "left_out")]
    pub excluded_columns: Vec<String>,
    /// Warnings for the user, one sentence each.
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub(super) untyped_columns: Vec<String>,
    #[serde(skip)]
    pub(super) date_orders: DateOrderSet,
}
