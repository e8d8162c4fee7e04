//! The comparison of recipes.

use flowwarden_models::experiment::{Comparison, FriedmanResult, METRICS, Metric, SampleStatistics, Trial};

use super::format_optional;
use super::results::{plot_reliability, plot_roc_and_pr};
use crate::format::{format_count, format_number};
use crate::plots::{Axis, Series, plot_lines, plot_strips};
use crate::{Document, Plot, TextTable};

fn format_mean_std(statistics: SampleStatistics, is_fraction: bool) -> String {
    let text = |value: f64| if is_fraction { format!("{:.2}", value * 100.0) } else { format_number(value) };
    text(statistics.mean) + &format_optional(statistics.deviation, |deviation| format!(" ± {}", text(deviation)))
}

/// One row per run, at full precision.
pub fn runs_table(comparison: &Comparison) -> TextTable {
    let baselines = ["majority_accuracy", "single_feature", "single_feature_accuracy"];
    let headings = ["recipe", "seed", "fold", "train_rows", "test_rows"]
        .into_iter()
        .chain(METRICS.iter().map(|metric| metric.key));
    let mut table_view = TextTable::new(headings.chain(baselines));
    for trial in &comparison.trials {
        let (baselines, single) = (&trial.test.baselines, trial.test.baselines.single_feature.as_ref());
        let counts =
            [trial.seed, trial.fold as u64, trial.train_rows as u64, trial.test.rows].map(|count| count.to_string());
        let values = METRICS.iter().map(|metric| format_optional((metric.extract)(trial), |value| value.to_string()));
        let baseline_cells = [
            baselines.majority.accuracy.to_string(),
            format_optional(single, |s| s.name.clone()),
            format_optional(single, |s| s.accuracy.to_string()),
        ];
        table_view.add_row([trial.recipe.clone()].into_iter().chain(counts).chain(values).chain(baseline_cells));
    }
    table_view
}

/// Each recipe's mean and standard deviation of the metrics that `is_shown` selects.
fn means_table(comparison: &Comparison, is_shown: impl Fn(&&Metric) -> bool) -> TextTable {
    let metrics = || METRICS.iter().filter(&is_shown);
    let mut table_view = TextTable::new(["Recipe"].into_iter().chain(metrics().map(|metric| metric.title)));
    for (recipe, name) in comparison.recipes.iter().enumerate() {
        let cells = metrics().map(|metric| {
            format_optional(comparison.get_statistics(recipe, metric), |statistics| {
                format_mean_std(statistics, metric.is_fraction)
            })
        });
        table_view.add_row([name.clone()].into_iter().chain(cells));
    }
    table_view
}

/// The tables of scores, of costs and, if there are several recipes, of their differences and significance tests.
pub fn comparison_tables(comparison: &Comparison) -> Vec<TextTable> {
    let costs = means_table(comparison, |metric| !metric.is_fraction).drop_empty_columns();
    let tests = [differences_table(comparison), build_mcnemar_table(comparison), build_friedman_table(comparison)];
    [scores_table(comparison), costs].into_iter().chain(tests.into_iter().flatten()).collect()
}

/// The scores in percent, with the baselines underneath.
fn scores_table(comparison: &Comparison) -> TextTable {
    let has_duplicates = comparison.trials.iter().any(|trial| trial.test.get_distinct().rows < trial.test.rows);
    let mut table_view = means_table(comparison, |metric| {
        metric.is_fraction
            && !["weighted_f1", "roc_area", "pr_area"].contains(&metric.key)
            && (has_duplicates || !metric.key.starts_with("distinct_"))
    });
    for (name, single) in [("(majority class)", false), ("(best single feature)", true)] {
        let get_baseline = |trial: &Trial| {
            if single {
                trial.test.baselines.single_feature.clone()
            } else {
                Some(trial.test.baselines.majority.clone())
            }
        };
        let (accuracies, f1): (Vec<f64>, Vec<f64>) = comparison
            .get_trials(0)
            .filter_map(get_baseline)
            .map(|baseline| (baseline.accuracy, baseline.macro_f1))
            .unzip();
        table_view.add_row([name.into()].into_iter().chain([accuracies, f1].map(|values| {
            format_optional(SampleStatistics::from_values(values), |statistics| format_mean_std(statistics, true))
        })));
    }
    table_view.drop_empty_columns()
}

/// Each recipe's paired difference from the first, in percentage points. `None` if there is only one recipe.
fn differences_table(comparison: &Comparison) -> Option<TextTable> {
    let mut table_view = TextTable::new([
        &format!("Against {}", comparison.recipes[0]),
        "Figure",
        "Difference",
        "Better",
        "Equal",
        "Worse",
        "p",
        "p, Holm",
    ]);
    for difference in comparison.paired_differences() {
        let title = get_metric_title(difference.metric);
        let sign = if difference.statistics.mean >= 0.0 { "+" } else { "" };
        let p_values = [difference.p_value, difference.holm_p_value].map(|p| format_optional(p, format_p_value));
        let first =
            [difference.recipe, title.into(), format!("{sign}{}", format_mean_std(difference.statistics, true))];
        table_view.add_row(
            first.into_iter().chain(difference.wins_ties_losses.map(|splits| splits.to_string())).chain(p_values),
        );
    }
    (comparison.recipes.len() > 1).then(|| table_view.drop_empty_columns())
}

fn get_metric_title(key: &str) -> &'static str {
    METRICS.iter().find(|metric| metric.key == key).map_or("", |metric| metric.title)
}

fn format_p_value(p_value: f64) -> String {
    if p_value < 0.001 { "<0.001".into() } else { format!("{p_value:.3}") }
}

/// McNemar's test of each recipe against the first. `None` if there is only one recipe.
fn build_mcnemar_table(comparison: &Comparison) -> Option<TextTable> {
    let heading = format!("McNemar against {}", comparison.recipes[0]);
    let mut table_view = TextTable::new([&heading, "Only it correct", "Only the first correct", "p", "p, Holm"]);
    for test in comparison.run_mcnemar_tests() {
        let (counts, p_values) = (test.discordant_rows.map(format_count), [test.p_value, test.holm_p_value]);
        table_view.add_row([test.recipe].into_iter().chain(counts).chain(p_values.map(format_p_value)));
    }
    (comparison.recipes.len() > 1).then_some(table_view)
}

/// Friedman's tests, with each recipe's mean rank. `None` if there are too few recipes or splits.
fn build_friedman_table(comparison: &Comparison) -> Option<TextTable> {
    let (tests, heading) = (comparison.run_friedman_tests(), format!("p against {}, Holm", comparison.recipes[0]));
    let mut table_view = TextTable::new(["Friedman", "Figure", "Mean rank", &heading, "Chi-squared", "p"]);
    for FriedmanResult { metric, test } in &tests {
        let title = get_metric_title(metric);
        let overall = [format_number(test.statistic), format_p_value(test.p_value)];
        table_view.add_row(["(all recipes)", title, "", ""].map(String::from).into_iter().chain(overall));
        let p_values = [String::new()].into_iter().chain(test.holm_p_values.iter().copied().map(format_p_value));
        for ((recipe, rank), p_value) in comparison.recipes.iter().zip(&test.mean_ranks).zip(p_values) {
            table_view.add_row([recipe.clone(), title.into(), format!("{rank:.2}"), p_value]);
        }
    }
    (!tests.is_empty()).then_some(table_view)
}

/// Each recipe's mean accuracy against its mean cost.
fn plot_accuracy_against_cost(comparison: &Comparison, cost: &Metric) -> Plot {
    let series = |(recipe, name): (usize, &String)| {
        let [cost, accuracy] = [cost, &METRICS[0]]
            .map(|metric| comparison.get_statistics(recipe, metric).map_or(f64::NAN, |statistics| statistics.mean));
        Series { name: name.clone(), points: vec![[cost, accuracy * 100.0]] }
    };
    let series: Vec<Series> = comparison.recipes.iter().enumerate().map(series).collect();
    let coordinates = |axis: usize| series.iter().map(move |series| series.points[0][axis]);
    let axes = [Axis::logarithmic(cost.title, coordinates(0)), Axis::linear("accuracy, %", coordinates(1))];
    plot_lines(&format!("Accuracy against cost: {}", cost.title), axes, &series)
}

/// Each plot of a comparison, with its file stem.
pub fn comparison_plots(comparison: &Comparison) -> Vec<(&'static str, Plot)> {
    let mut plots = Vec::new();
    let plotted = ["accuracy", "macro_f1", "false_alarm_rate", "miss_rate", "training_seconds"];
    for metric in METRICS.iter().filter(|metric| plotted.contains(&metric.key)) {
        let values = |recipe| {
            comparison
                .get_trials(recipe)
                .filter_map(metric.extract)
                .map(|value| if metric.is_fraction { value * 100.0 } else { value })
                .collect()
        };
        let rows: Vec<(&str, Vec<f64>)> =
            comparison.recipes.iter().enumerate().map(|(recipe, name)| (name.as_str(), values(recipe))).collect();
        let values = || rows.iter().flat_map(|row| &row.1).copied();
        if values().next().is_some() {
            let axis = if metric.is_fraction { Axis::linear("%", values()) } else { Axis::logarithmic("", values()) };
            plots.push((metric.key, plot_strips(&format!("{}: each run, and the mean", metric.title), &axis, &rows)));
        }
    }
    let costs = ["model_bytes", "microseconds_per_row", "memory_bytes", "microjoules_per_row"];
    plots.extend(
        METRICS
            .iter()
            .filter(|metric| costs.contains(&metric.key))
            .map(|cost| (cost.key, plot_accuracy_against_cost(comparison, cost))),
    );
    let first_split = comparison.trials.iter().take(comparison.recipes.len());
    let calibrations: Vec<_> = first_split
        .clone()
        .filter_map(|trial| Some((trial.recipe.as_str(), trial.test.binary.as_ref()?.calibration.as_ref()?)))
        .collect();
    plots.extend((!calibrations.is_empty()).then(|| ("reliability", plot_reliability(&calibrations))));
    let rankings: Vec<_> = first_split
        .filter_map(|trial| Some((trial.recipe.as_str(), trial.test.binary.as_ref()?.threshold_curve.as_ref()?)))
        .collect();
    plots.extend(
        ["roc", "precision_recall"].into_iter().zip(plot_roc_and_pr(&rankings)).filter(|_| !rankings.is_empty()),
    );
    plots
}

/// Adds the tables and plots of `comparison`.
pub fn add_comparison(document: &mut Document, comparison: &Comparison) {
    document.add_heading("Comparison");
    document.add_paragraph(match comparison.get_trials(0).count() {
        1 => "One split, the same for every recipe. Shares are in percent.".into(),
        splits => format!(
            "Mean and standard deviation over {splits} splits, the same for every recipe. Shares are in percent."
        ),
    });
    document.add_paragraph(
        "Times per row are in batches on one core. Energy is an estimate from them, for a core of 2.7 W.",
    );
    comparison_tables(comparison).into_iter().for_each(|table_view| document.add_table(table_view));
    comparison_plots(comparison).into_iter().for_each(|(_, plot)| document.add_plot(plot));
    document.html_only(|document| {
        let mut table_view =
            TextTable::new(["F1 by class"].into_iter().chain(comparison.recipes.iter().map(String::as_str)));
        for name in
            comparison.trials[0].test.classes.iter().filter(|class| class.rows > 0).map(|class| &class.class.name)
        {
            let f1 = |trial: &Trial| {
                trial.test.classes.iter().find(|c| c.class.name == *name && c.rows > 0).map(|class| class.scores.f1)
            };
            let cell = |recipe| {
                format_optional(
                    SampleStatistics::from_values(comparison.get_trials(recipe).filter_map(f1)),
                    |statistics| format_mean_std(statistics, true),
                )
            };
            table_view.add_row([name.clone()].into_iter().chain((0..comparison.recipes.len()).map(cell)));
        }
        document.add_table(table_view);
    });
}
