//! Captures and Zeek logs as tables.
//!
//! [`read`] and [`read_batches`] extend the functions of the same names in [`flowwarden_tables`] to traffic. A capture
//! or log becomes a table of the detector's features, labelled by its own labels or by [`LabelRules`]. Every
//! observation passes through the detector's feature extractor before any row is dropped, so that training features
//! equal detection features. A [`StratifiedReservoir`] bounds the [`FeatureRow`]s that are kept, and [`build_table`]
//! assembles them. [`FlowExporter`] writes the rows of any feature set, also through a [`ParquetEncoder`].

mod export;
mod exporter;
mod extract;
mod input;
mod labeler;
mod labels;
mod other_sets;
mod parquet;
mod rows;
mod zeek;

use flowwarden_tables::Error;

pub use self::exporter::FlowExporter;
pub use self::input::{list_files, read, read_batches};
pub(crate) use self::labeler::is_midstream;
pub use self::labeler::{FlowClass, FlowLabeler};
pub use self::labels::{LabelRule, LabelRules};
pub use self::parquet::ParquetEncoder;
pub use self::rows::{FeatureRow, StratifiedReservoir, build_table};

/// Converts an error of the traffic readers.
fn to_table_error(error: flowwarden_flows::Error) -> Error {
    match error {
        flowwarden_flows::Error::Read { input, source } => Error::Io { file: input, source },
        error => Error::Invalid(error.to_string()),
    }
}
