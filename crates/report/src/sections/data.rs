//! The sections on the input data and its split.

use flowwarden_models::Covariance;
use flowwarden_models::experiment::PreparedDataset;
use flowwarden_tables::audit::compute_class_scores;
use flowwarden_tables::split::Split;
use flowwarden_tables::statistics::{finite_range, quantile, sorted_finite};
use flowwarden_tables::{Column, LabelConflicts, Overlap, ReadSummary, Table, TableInfo, format_names, take};

use super::{MAX_PLOTTED_CLASSES, top_indices};
use crate::Document;
use crate::format::{format_count, format_percent};
use crate::plots::{Axis, plot_bars, plot_boxes, plot_heat_map};

/// The fraction of near-copies from which the summary has a warning.
const HIGH_NEAR_COPY_FRACTION: f64 = 0.5;

/// Adds the kind of data, and every row and column that was excluded.
pub fn add_data_summary(document: &mut Document, table: &TableInfo, summary: &ReadSummary) {
    document.add_heading("Data");
    let kind = match (&table.origin.data_set, table.origin.feature_version) {
        (_, Some(_)) => "Traffic",
        (Some(name), _) => name,
        _ => "A table",
    };
    let files = if summary.files.len() > 1 { format!(" in {} files", summary.files.len()) } else { String::new() };
    let (rows, features, classes) = (format_count(summary.rows), table.feature_count, table.classes.len());
    let portable = if table.origin.portable { " portable" } else { "" };
    let classes = if classes == 1 { "1 class".into() } else { format!("{classes} classes") };
    document.add_paragraph(format!("{kind}: {rows} rows{files}, {features}{portable} features, {classes}."));
    let benign: Vec<&String> = table.classes.iter().filter(|class| class.benign).map(|class| &class.name).collect();
    if !benign.is_empty() {
        document.add_paragraph(format!("Benign: {}.", format_names(&benign)));
    }
    if !summary.excluded_columns.is_empty() && !table.origin.portable {
        document.add_paragraph(format!(
            "Not features, as they identify a row or repeat its label: {}.",
            format_names(&summary.excluded_columns)
        ));
    }
    if !summary.capped.is_empty() {
        let sizes: Vec<String> =
            summary.capped.iter().map(|(class, rows)| format!("`{class}` ({})", format_count(*rows))).collect();
        let cap = format_count(summary.cap);
        document.add_warning(format!("These classes were sampled down to {cap} rows each, and the figures are those of the sample: {}. --cap sets the size.", sizes.join(", ")));
    }
    summary.warnings.iter().for_each(|warning| document.add_warning(warning));
}

/// Describes the conflicting labels in a table of `row_count` rows, if it has any.
pub(super) fn describe_conflicts(conflicts: &LabelConflicts, row_count: usize) -> Option<String> {
    let (classes, rows) = conflicts.conflicts.first()?;
    Some(format!(
        "Conflicting labels: {} rows ({}) have the same features as a row of another class, so no model can exceed {} on \
         the rows as they are. Most often: {} ({} rows).",
        format_count(conflicts.conflicting_rows),
        format_percent(conflicts.conflicting_rows as f64 / row_count as f64),
        format_percent(conflicts.accuracy_ceiling),
        format_names(classes),
        format_count(*rows)
    ))
}

/// Adds the duplicates and conflicting labels, the sizes of the training set and the test set, and their overlap.
pub fn add_split_summary(document: &mut Document, dataset: &PreparedDataset, split: &Split, overlap: Overlap) {
    if dataset.duplicate_count > 0 {
        let duplicates = format_count(dataset.duplicate_count);
        document
            .add_paragraph(format!("{duplicates} rows are duplicates, which are merged into weights for training."));
    }
    match describe_conflicts(&dataset.label_conflicts, dataset.table.len()) {
        Some(text) if dataset.label_conflicts.limits_accuracy() => document.add_warning(text),
        Some(text) => document.add_paragraph(text),
        None => {}
    }
    dataset.notes.iter().for_each(|note| document.add_paragraph(note));
    let (train, test) = (format_count(split.train.len()), format_count(split.test.len()));
    document
        .add_paragraph(format!("Split ({}): {train} rows to train on and {test} to test on.", dataset.description()));
    if let copy_count @ 1.. = dataset.count_untested_copies(split) {
        let copies = format_count(copy_count);
        document
            .add_paragraph(format!("{copies} further rows have the features of a training row, and are not tested."));
    }
    let untested = dataset.classes_only_in(&split.train, &split.test);
    if !untested.is_empty() {
        document.add_paragraph(format!("Trained on but not tested, for want of rows: {}.", format_names(&untested)));
    }
    if overlap.copies > 0.0 {
        document.add_warning(format!(
            "{} of the test rows also stand in training, where a model can learn them by heart.",
            format_percent(overlap.copies)
        ));
    }
    if let Some(fraction) = overlap.near_copies.filter(|&fraction| fraction > 0.0) {
        let text = format!(
            "Near-copies: {} of the distinct test rows differ from a training row in at most one feature.",
            format_percent(fraction)
        );
        if fraction < HIGH_NEAR_COPY_FRACTION {
            document.add_paragraph(text);
        } else {
            document.add_warning(text + " Expect lower scores on another network or day.");
        }
    }
}

/// Plots the class balance, the correlations, and the distributions of the columns with the highest `importance`. Without
/// one, columns are ranked by how well each predicts the class alone.
pub fn add_data_plots(document: &mut Document, table: &Table, importance: &[f64]) {
    let has_importance = importance.iter().any(|&importance| importance > 0.0);
    let importance = if has_importance { importance.to_vec() } else { compute_class_scores(table) };
    let counts = table.class_counts();
    let mut classes = top_indices(counts.iter().map(|&rows| rows as f64), MAX_PLOTTED_CLASSES);
    classes.sort_by_key(|&class| !table.classes[class].benign);
    let color = |class: usize| usize::from(!table.classes[class].benign);
    let shown: Vec<_> =
        classes.iter().map(|&class| (table.classes[class].name.as_str(), counts[class] as f64, color(class))).collect();
    document.add_heading("Classes and columns");
    let axis = Axis::logarithmic("rows", shown.iter().map(|bar| bar.1).chain([0.0]));
    document.add_plot(plot_bars("Class balance: benign in blue, attacks in orange", &axis, &shown));

    let varies = |column: &Column| {
        column.field.levels.is_none() && matches!(finite_range(&column.values), (low, high) if low < high)
    };
    let mut columns =
        top_indices((0..table.columns.len()).map(|column| importance.get(column).copied().unwrap_or(0.0)), usize::MAX);
    columns.retain(|&column| varies(&table.columns[column]));
    if columns.is_empty() {
        return;
    }
    document.add_paragraph("The most telling numeric columns, by class. A box spans the middle half of the rows, and its whiskers the middle 98%.");
    let rows: Vec<Vec<u32>> =
        classes.iter().take(15).map(|&selected| table.rows_where(|class, _| class == selected)).collect();
    for column in columns.iter().take(6).map(|&column| &table.columns[column]) {
        let box_of_class = |(&class, rows): (&usize, &Vec<u32>)| {
            let values = Some(sorted_finite(&take(&column.values, rows))).filter(|values| !values.is_empty())?;
            Some((
                table.classes[class].name.as_str(),
                [0.01, 0.25, 0.5, 0.75, 0.99].map(|probability| quantile(&values, probability)),
                color(class),
            ))
        };
        document.add_plot(plot_boxes(
            &column.field.name,
            &classes.iter().zip(&rows).filter_map(box_of_class).collect::<Vec<_>>(),
        ));
    }
    columns.truncate(40);
    columns.sort_unstable();
    let (names, values): (Vec<&str>, Vec<&[f32]>) = columns
        .iter()
        .map(|&column| (table.columns[column].field.name.as_str(), &table.columns[column].values[..]))
        .unzip();
    if let Ok(covariance) = Covariance::from_columns(&values) {
        let cell = |a, b| (covariance.correlation(a, b), format!("{:.2}", covariance.correlation(a, b)));
        document.add_plot(plot_heat_map(
            "Correlation: blue is +1, orange is -1",
            &names,
            if names.len() > 20 { [18.0; 2] } else { [40.0, 24.0] },
            cell,
        ));
    }
}
