//! The sections on feature attributions.

use flowwarden_explain::{Agreement, Explanations, TopFeatureComparison, Unit};
use flowwarden_models::Model;
use flowwarden_tables::statistics::{median, sorted_finite};
use flowwarden_tables::{Column, Table, format_names};

use crate::format::{format_count, format_interval, format_number, format_percent, format_signed};
use crate::plots::{Swarm, plot_beeswarm, plot_waterfall};
use crate::{Document, TextTable};

/// The maximum number of rows in a beeswarm plot.
const MAX_BEESWARM_POINTS: usize = 500;

/// Explanations, with the model and the rows that they refer to.
#[derive(Clone, Copy)]
pub struct ExplainedRows<'a> {
    /// The model.
    pub model: &'a Model,
    /// The rows, with the model's columns in its order but with their own levels.
    pub rows: &'a Table,
    /// The predicted class of each row.
    pub predictions: &'a [usize],
    /// Their explanations.
    pub explanations: &'a Explanations,
}

impl ExplainedRows<'_> {
    fn unit_name(self) -> &'static str {
        if self.explanations.unit == Unit::LogOdds { "log-odds" } else { "probability" }
    }

    fn format_value(self, column: usize, row: usize) -> String {
        Some(self.rows.columns[column].format_value(row)).filter(|text| !text.is_empty()).unwrap_or("(missing)".into())
    }

    fn column_contributions(self, column: usize) -> impl Iterator<Item = f64> {
        (0..self.explanations.len()).map(move |row| self.explanations.row(row)[column].into())
    }

    /// Describes the group of values of `column` with the highest mean contribution.
    fn describe_top_values(self, column: usize) -> String {
        let Column { field, values } = &self.rows.columns[column];
        let median_value = median(values) as f32;
        let (shown, has_higher) =
            (format_number(median_value.into()), values.iter().any(|&value| value > median_value));
        let group = |row: usize| match values[row] {
            value if value.is_nan() || field.levels.is_some() => format!("it is {}", self.format_value(column, row)),
            value if has_higher => format!("{} {shown}", if value > median_value { "over" } else { "up to" }),
            value => format!("{} {shown}", if value < median_value { "under" } else { "from" }),
        };
        let mut sums = std::collections::BTreeMap::<String, [f64; 2]>::new();
        for (row, contribution) in
            self.column_contributions(column).enumerate().step_by(self.explanations.len().div_ceil(5000))
        {
            let [sum, rows] = sums.entry(group(row)).or_default();
            (*sum, *rows) = (*sum + contribution, *rows + 1.0);
        }
        let mean = |[sum, rows]: [f64; 2]| sum / rows;
        let groups = sums.len();
        sums.into_iter()
            .max_by(|a, b| mean(a.1).total_cmp(&mean(b.1)))
            .filter(|_| groups > 1)
            .map_or_else(String::new, |best| best.0)
    }

    fn build_swarm(self, column: usize) -> Swarm {
        let Column { field, values } = &self.rows.columns[column];
        let mut distinct = sorted_finite(values);
        distinct.dedup();
        let rank =
            |value: f32| distinct.partition_point(|&other| other < value) as f64 / (distinct.len().max(2) - 1) as f64;
        let ranks =
            values.iter().map(|&value| (field.levels.is_none() && !value.is_nan()).then(|| rank(value).min(1.0)));
        self.column_contributions(column)
            .zip(ranks)
            .step_by(self.explanations.len().div_ceil(MAX_BEESWARM_POINTS))
            .collect()
    }
}

/// Adds the `top` columns over all rows, and then those of one row: the only row, or in HTML the row with the highest
/// output.
pub fn add_explanation(document: &mut Document, explained: ExplainedRows, top: usize) {
    let (ExplainedRows { rows, explanations, .. }, unit) = (explained, explained.unit_name());
    if explanations.len() == 1 {
        return add_row_explanation(document, explained, 0, top);
    }
    document.add_heading(format!(
        "What speaks for {}, over {} rows",
        explanations.target_description,
        format_count(explanations.len())
    ));
    document.add_paragraph(format!(
        "By {}, in {unit}.{}",
        explanations.method_description,
        describe_fit(&explanations.r_squared)
    ));
    let (importance, mut columns) = (explanations.importance(), explanations.rank_columns());
    columns.truncate(columns.partition_point(|&column| importance[column] > 0.0).min(top));
    let mut table_view = TextTable::new(["Column", "Mean size", "Share", "Speaks for it most when"]);
    for &column in &columns {
        let (mean_magnitude, name) = (f64::from(importance[column]), rows.columns[column].field.name.clone());
        table_view.add_row([
            name,
            format_number(mean_magnitude),
            format_percent(mean_magnitude / f64::from(importance.iter().sum::<f32>())),
            explained.describe_top_values(column),
        ]);
    }
    document.add_table(table_view);
    let swarms: Vec<_> = columns
        .iter()
        .map(|&column| (rows.columns[column].field.name.as_str(), explained.build_swarm(column)))
        .collect();
    document.add_plot(plot_beeswarm("Each row's contributions", unit, &swarms));
    let highest = super::top_indices(explanations.outputs.iter().map(|&output| output.into()), 1)[0];
    document.html_only(|document| add_row_explanation(document, explained, highest, top));
}

fn describe_fit(r_squared: &[f32]) -> String {
    let mean = f64::from(r_squared.iter().sum::<f32>()) / r_squared.len() as f64;
    if r_squared.is_empty() {
        String::new()
    } else {
        format!(" The linear model explains {} of the variance nearby.", format_percent(mean))
    }
}

fn add_row_explanation(document: &mut Document, explained: ExplainedRows, row: usize, top: usize) {
    let (ExplainedRows { model, rows, predictions, explanations }, unit) = (explained, explained.unit_name());
    let target_description = explanations.classes.get(row).map_or(explanations.target_description.clone(), |&class| {
        format!("`{}`, {}", model.classes[class].name, explanations.target_description)
    });
    document.add_heading(format!("Row {}: {}", rows.positions[row], model.classes[predictions[row]].name));
    let fit = describe_fit(explanations.r_squared.get(row..=row).unwrap_or_default());
    document.add_paragraph(format!(
        "What speaks for {target_description}. By {}, in {unit}.{fit}",
        explanations.method_description
    ));
    let (contributions, ranking) = (explanations.row(row), explanations.rank_row(row));
    let (shown, others) = ranking.split_at(ranking.len().min(top));
    let sum = |columns: &[usize]| columns.iter().map(|&column| f64::from(contributions[column])).sum::<f64>();
    let line = |&column: &usize| {
        (rows.columns[column].field.name.clone(), explained.format_value(column, row), sum(&[column]))
    };
    let mut lines: Vec<_> = shown.iter().map(line).collect();
    let (base, output) = (f64::from(explanations.base_values[row]), f64::from(explanations.outputs[row]));
    lines.extend((!others.is_empty()).then(|| (format!("({} more)", others.len()), String::new(), sum(others))));
    lines.extend(
        (!explanations.r_squared.is_empty())
            .then(|| ("(not linear)".into(), String::new(), output - base - sum(&ranking))),
    );
    let mut table_view = TextTable::new(["Column", "Value", "Contribution"]);
    lines
        .iter()
        .for_each(|(name, value, contribution)| table_view.add_row([name, value, &format_signed(*contribution)]));
    table_view.add_row(["(base)", "", &format_number(base)]);
    table_view.add_row(["(output)", "", &format_number(output)]);
    document.add_table(table_view);
    let label = |(name, value, contribution): (String, String, f64)| {
        (if value.is_empty() { name } else { format!("{name} = {value}") }, contribution)
    };
    document.add_plot(plot_waterfall(
        "From the base to the output",
        unit,
        base,
        &lines.into_iter().map(label).collect::<Vec<_>>(),
    ));
}

/// Adds the agreement between methods on `rows` rows.
pub fn add_agreement(document: &mut Document, agreements: &[Agreement], rows: usize) {
    document.add_heading(format!(
        "How far the methods agree, on {} row{}",
        format_count(rows),
        if rows == 1 { "" } else { "s" }
    ));
    let mut table_view =
        TextTable::new(["Methods", "Rank correlation of columns", "Shared of a row's top five", "Of those, same sign"]);
    for Agreement { methods, rank_correlation, top_overlap: top_shared, sign_agreement: same_direction } in agreements {
        let names = format!("{} and {}", methods[0].name(), methods[1].name());
        table_view.add_row([
            names,
            format!("{rank_correlation:.2}"),
            format_percent(*top_shared),
            format_percent(*same_direction),
        ]);
    }
    document.add_table(table_view);
}

/// Adds the scores of a recipe on its top columns and on all columns.
pub fn add_top_feature_comparison(
    document: &mut Document,
    TopFeatureComparison { columns, all_features, top_features }: &TopFeatureComparison,
) {
    document.add_heading(format!("Trained again on the top {} columns", columns.len()));
    document
        .add_paragraph(format!("Ranked on training rows, for an attack and for its kind: {}.", format_names(columns)));
    let mut table_view =
        TextTable::new(["Columns", "Accuracy", "95% interval", "Macro-F1", "95% interval", "Fitting (s)"]);
    for outcome in [all_features, top_features] {
        let (test, columns) = (&outcome.test, outcome.model.fields.len().to_string());
        let [accuracy, f1] = [(test.accuracy, test.accuracy_interval), (test.macro_f1, test.macro_f1_interval)]
            .map(|(score, range)| [format_percent(score), format_interval(range)]);
        table_view.add_row([columns].into_iter().chain(accuracy).chain(f1).chain([format_number(outcome.seconds.fit)]));
    }
    document.add_table(table_view);
}
