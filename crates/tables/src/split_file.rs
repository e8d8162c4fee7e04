//! Import and export of splits, so that another tool can use the same rows.
//!
//! The file is CSV with the columns `row`, the 0-based position in the input, and `part`, which is `train` or `test`. A
//! row that is not listed is in neither part.

use std::path::Path;

use foldhash::HashMap;

use crate::split::Split;
use crate::{Error, Result, Table};

impl Split {
    /// Serializes the split of `table` as CSV.
    pub fn to_csv(&self, table: &Table) -> String {
        let part = |rows: &[u32], name: &'static str| {
            rows.iter().map(|&row| (table.positions[row as usize], name)).collect::<Vec<_>>()
        };
        let mut rows = [part(&self.train, "train"), part(&self.test, "test")].concat();
        rows.sort_unstable();
        rows.into_iter()
            .fold(String::from("row,part\n"), |text, (row, part)| text + &row.to_string() + "," + part + "\n")
    }

    /// Loads the split of `table` from the file at `path`.
    pub fn load(path: &Path, table: &Table) -> Result<Self> {
        let file = path.display().to_string();
        let rows: HashMap<u64, u32> = table.positions.iter().copied().zip(0..).collect();
        let (mut split, mut listed) = (Self { train: Vec::new(), test: Vec::new() }, vec![false; table.len()]);
        let [positions, parts] =
            crate::read::read_text_columns(path, [&["row"], &["part"]])?.map(|column| column.unwrap_or_default());
        if positions.is_empty() || parts.is_empty() {
            return Err(Error::Invalid(format!("{file} is not a split file: it needs the columns `row` and `part`")));
        }
        for (position, part) in positions.iter().zip(&parts) {
            let invalid = |message: &str| Error::Invalid(format!("{file}: row {position} {message}"));
            let row = position.parse().ok().and_then(|position| rows.get(&position));
            let &row = row.ok_or_else(|| {
                invalid("is not in the data\n  use the files and options that the split was saved with")
            })?;
            match part.to_lowercase().as_str() {
                _ if std::mem::replace(&mut listed[row as usize], true) => return Err(invalid("is listed twice")),
                "train" => split.train.push(row),
                "test" => split.test.push(row),
                _ => return Err(invalid("has a part that is neither `train` nor `test`")),
            }
        }
        split.train.sort_unstable();
        split.test.sort_unstable();
        Ok(split)
    }
}
