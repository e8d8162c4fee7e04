//! The sections of reports.

mod audit;
mod comparison;
mod data;
mod explanation;
mod results;
mod shrinking;
mod training;

pub use audit::add_audit;
pub use comparison::{add_comparison, comparison_plots, comparison_tables, runs_table};
pub use data::{add_data_plots, add_data_summary, add_split_summary};
pub use explanation::{ExplainedRows, add_agreement, add_explanation, add_top_feature_comparison};
pub use results::{add_all_rows_result, add_evasion_test, add_results, add_zero_day_tests};
pub use shrinking::add_shrink_result;
pub use training::{add_provenance, add_training};

/// The maximum number of classes in a plot, which shows the largest.
const MAX_PLOTTED_CLASSES: usize = 40;

/// The indices of the `limit` highest `values`, in descending order of value.
fn top_indices(values: impl IntoIterator<Item = f64>, limit: usize) -> Vec<usize> {
    let mut ranked: Vec<(usize, f64)> = values.into_iter().enumerate().collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    ranked.into_iter().take(limit).map(|pair| pair.0).collect()
}

/// Formats `value`, or returns an empty string for `None`.
fn format_optional<T>(value: Option<T>, format: impl FnOnce(T) -> String) -> String {
    value.map_or_else(String::new, format)
}
