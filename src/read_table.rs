//! Reading files as the table that training sees.

use flowwarden_tables::{LabelMode, ReadOptions};

use crate::{Control, Data, DataSummary, Result, Table};

/// Reads the features and any labels of `data`, as [`crate::train`] does. Rows without labels are of the class
/// [`crate::Class::UNLABELLED_NAME`].
///
/// ```
/// # let directory = tempfile::tempdir()?;
/// # let flows = directory.path().join("flows.csv");
/// std::fs::write(&flows, "src_ip,packets,label\n10.0.0.1,3,benign\n10.0.0.2,900,flood\n")?;
/// let (table, summary) = flowwarden::read_table(&flows, &flowwarden::Control::default())?;
/// assert_eq!(table.columns[0].values, [3.0, 900.0]);
/// assert_eq!(summary.reading.excluded_columns, ["src_ip"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn read_table(data: impl Into<Data>, control: &Control) -> Result<(Table, DataSummary)> {
    data.into().load(|options| ReadOptions { labels: LabelMode::Optional, ..options }, control)
}
