//! The audit section.

use flowwarden_tables::audit::ColumnProfile;
use flowwarden_tables::{Audit, Class, Table, format_names};

use super::data::describe_conflicts;
use super::{format_optional, top_indices};
use crate::format::{format_count, format_number, format_percent};
use crate::{Document, TextTable};

/// Adds the class counts, the findings and a profile of each column.
pub fn add_audit(document: &mut Document, table: &Table, audit: &Audit) {
    let format_fraction = |rows: usize| format_percent(rows as f64 / audit.rows as f64);
    let mut table_view = TextTable::new(["Class", "Side", "Rows", "Share", "Distinct rows"]);
    for (class, &[rows, distinct]) in table.classes.iter().zip(&audit.class_rows) {
        let side = if class.name == Class::UNLABELLED_NAME {
            ""
        } else if class.benign {
            "benign"
        } else {
            "attack"
        };
        table_view.add_row([
            class.name.clone(),
            side.into(),
            format_count(rows),
            format_fraction(rows),
            format_count(distinct),
        ]);
    }
    document.add_table(table_view);

    document.add_heading("Findings");
    document.add_paragraph(match audit.duplicates {
        0 => "Duplicates: none.".into(),
        rows => format!(
            "Duplicates: {} rows ({}) repeat an earlier one. Training keeps them on one side of a split, and merges them into weights.",
            format_count(rows),
            format_fraction(rows)
        ),
    });
    let conflicts = describe_conflicts(&audit.label_conflicts, audit.rows);
    document.add_paragraph(conflicts.unwrap_or_else(|| "Conflicting labels: none.".into()));
    if audit.invalid.is_empty() {
        document.add_paragraph("Invalid values: none.");
    }
    for invalid in &audit.invalid {
        document.add_paragraph(format!(
            "Invalid values: {} in {} rows, first in row {}.",
            invalid.message,
            format_count(invalid.rows),
            format_count(invalid.first_row)
        ));
    }
    let constant: Vec<&String> = audit
        .columns
        .iter()
        .filter(|c| c.feature && c.distinct + c.missing.min(1) + c.infinite.min(1) <= 1)
        .map(|c| &c.name)
        .collect();
    if !constant.is_empty() {
        document.add_paragraph(format!("Constant columns: {}.", format_names(&constant)));
    }
    add_leaks(document, audit);

    document.add_heading("Columns");
    let mut table_view = TextTable::new([
        "Column",
        "Distinct",
        "Missing",
        "Infinite",
        "Least",
        "Median",
        "Greatest",
        "Mean",
        "Deviation",
        "Skew",
        "Commonest",
    ]);
    for column in audit.columns.iter().filter(|column| column.feature) {
        let [missing, infinite] =
            [column.missing, column.infinite].map(|rows| format_optional((rows > 0).then_some(rows), format_count));
        let numbers = column.numbers.as_ref().map(|n| {
            [n.quartiles[0], n.quartiles[2], n.quartiles[4], n.mean, n.deviation, n.skewness].map(format_number)
        });
        let mode = format_optional(column.mode.as_ref(), |level| level.chars().take(24).collect());
        table_view.add_row(
            [column.name.clone(), format_count(column.distinct), missing, infinite]
                .into_iter()
                .chain(numbers.unwrap_or_default())
                .chain([mode]),
        );
    }
    document.add_table(table_view);
}

fn add_leaks(document: &mut Document, audit: &Audit) {
    let score = |column: &ColumnProfile| column.attack_score.unwrap_or(0.0).max(column.class_score.unwrap_or(0.0));
    if audit.columns.iter().all(|column| score(column) == 0.0) {
        return document.add_paragraph("Leaking columns: cannot be told without rows of several classes.");
    }
    let leaking = |feature: bool| {
        audit.columns.iter().filter(move |c| c.leaks && c.feature == feature).map(|c| &c.name).collect::<Vec<_>>()
    };
    let (features, identifiers) = (leaking(true), leaking(false));
    if !features.is_empty() {
        document.add_warning(format!(
            "Leaking columns: {}. Each alone gives the label away. If that comes from the test bed and not from the attacks, train with --ignore.",
            format_names(&features)
        ));
    }
    if !identifiers.is_empty() {
        document.add_paragraph(format!(
            "Leaking columns that training already leaves out: {}.",
            format_names(&identifiers)
        ));
    }
    if features.is_empty() && identifiers.is_empty() {
        document.add_paragraph("Leaking columns: none.");
    }
    document
        .add_paragraph("The columns that tell most by themselves, as the mean recall of a rule on that column alone:");
    let mut table_view = TextTable::new(["Column", "Attack or benign", "All classes", "Used", "Verdict"]);
    for column in top_indices(audit.columns.iter().map(score), (features.len() + identifiers.len() + 3).clamp(6, 30))
        .into_iter()
        .map(|c| &audit.columns[c])
    {
        let [attack, class] =
            [column.attack_score, column.class_score].map(|score| format_optional(score, format_percent));
        table_view.add_row([
            column.name.as_str(),
            &attack,
            &class,
            if column.feature { "yes" } else { "no" },
            if column.leaks { "leaks" } else { "" },
        ]);
    }
    document.add_table(table_view);
}
