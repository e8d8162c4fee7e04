//! Auditing the quality of a data set.

use flowwarden_tables::{Audit, LabelMode, ReadOptions};

use crate::{Control, Data, DataSummary, Result, Table};

/// The result of [`inspect`].
#[derive(Clone, Debug)]
pub struct InspectResult {
    /// The column profiles and the findings.
    pub audit: Audit,
    /// The rows, with their identifier columns.
    pub table: Table,
    /// The input as it was loaded.
    pub summary: DataSummary,
}

/// Profiles the columns of `data`, and finds duplicates, conflicting labels, invalid rows and leaking columns. Labels
/// are optional, and bad rows are always skipped.
///
/// ```
/// # let table = include!("doctest_table.rs");
/// let audit = flowwarden::inspect(table, &flowwarden::Control::default())?.audit;
/// let leaks: Vec<&str> = audit.columns.iter().filter(|column| column.leaks).map(|column| &*column.name).collect();
/// assert_eq!(leaks, ["packets"]);
/// # Ok::<(), flowwarden::Error>(())
/// ```
pub fn inspect(data: impl Into<Data>, control: &Control) -> Result<InspectResult> {
    let configure =
        |options| ReadOptions { labels: LabelMode::Optional, identifiers: true, skip_bad_rows: true, ..options };
    let (table, summary) = data.into().load(configure, control)?;
    Ok(InspectResult { audit: Audit::from_table(&table), table, summary })
}
