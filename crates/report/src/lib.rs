//! Reports of results, as plain text and as HTML.
//!
//! The functions in [`sections`] add paragraphs, [`TextTable`]s and [`Plot`]s to a [`Document`], which is then printed
//! as text or saved as a self-contained HTML page. Both formats render the same blocks, so they cannot disagree.
//! Strings from the data are escaped when they are rendered, and nowhere else. [`PredictionWriter`] and
//! [`write_contributions`] write per-row results as CSV.

mod contributions;
mod document;
pub mod format;
mod plots;
mod predictions;
pub mod sections;
mod text_table;

pub use contributions::write_contributions;
pub use document::Document;
pub use plots::Plot;
pub use predictions::PredictionWriter;
pub use text_table::TextTable;
