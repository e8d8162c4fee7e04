//! The sections on test results.

use flowwarden_models::evaluation::{BinaryMetrics, Calibration, Evaluation, ThresholdCurve};
use flowwarden_models::experiment::{EvasionResult, NoiseResult, UnseenAttackResult};
use flowwarden_tables::format_names;

use super::{MAX_PLOTTED_CLASSES, format_optional, top_indices};
use crate::format::{format_count, format_interval, format_number, format_percent};
use crate::plots::{Axis, Plot, Series, plot_heat_map, plot_lines};
use crate::{Document, TextTable};

/// Formats an area under a curve, or a correlation. Only an exact 1 is rounded to 1.
fn format_auc(value: f64) -> String {
    format!("{:.4}", if value < 1.0 - 1e-12 { value.min(0.9999) } else { value })
}

/// The overall metrics of `test` under `heading`, with their intervals and baselines.
fn build_summary_table(test: &Evaluation, heading: &str) -> TextTable {
    let (majority, single) = (&test.baselines.majority, test.baselines.single_feature.as_ref());
    let mut table_view = TextTable::new(["", heading, "95% interval", "Majority class", "Best single feature"]);
    table_view.add_row([
        "Accuracy".into(),
        format_percent(test.accuracy),
        format_interval(test.accuracy_interval),
        format_percent(majority.accuracy),
        format_optional(single, |single| format_percent(single.accuracy)),
    ]);
    table_view.add_row([
        "Macro-F1".into(),
        format_percent(test.macro_f1),
        format_interval(test.macro_f1_interval),
        format_percent(majority.macro_f1),
        format_optional(single, |single| format_percent(single.macro_f1)),
    ]);
    let mut add_metric = |name: &str, value: Option<String>, interval: Option<[f64; 2]>| {
        if let Some(value) = value {
            table_view.add_row([name.into(), value, format_optional(interval, format_interval)]);
        }
    };
    add_metric("MCC", Some(format_auc(test.mcc)), None);
    if let Some(binary) = &test.binary {
        let accuracy = (test.classes.len() > 2).then(|| format_percent(binary.accuracy));
        add_metric("Attack or benign", accuracy, Some(binary.accuracy_interval));
        add_metric("False alarms", binary.false_alarm_rate.map(format_percent), Some(binary.false_alarm_interval));
        add_metric("Missed attacks", binary.miss_rate.map(format_percent), Some(binary.miss_interval));
        add_metric("Type of attack", test.attack_type_accuracy.map(format_percent), None);
        add_metric("ROC area", binary.roc_area.map(format_auc), None);
        add_metric("PR area", binary.pr_area.map(format_auc), None);
        let brier_score = binary.calibration.as_ref().map(|calibration| format_number(calibration.brier_score));
        add_metric("Brier score", brier_score, None);
    }
    add_metric("µs per row", test.microseconds_per_row.map(format_number), None);
    table_view
}

/// Adds every metric of `test`, next to its baselines.
pub fn add_results(document: &mut Document, heading: &str, test: &Evaluation) {
    document.add_heading(format!("{heading} on {} rows", format_count(test.rows)));
    if test.has_foreign_classes {
        document.add_paragraph(
            "These rows have other classes than were trained on, so only attack against benign is scored.",
        );
    }
    let (majority, single) = (&test.baselines.majority, test.baselines.single_feature.as_ref());
    if test.is_worse_than_majority {
        document.add_warning(format!(
            "These predictions are less accurate ({}) than always predicting `{}` ({}).",
            format_percent(test.accuracy),
            majority.name,
            format_percent(majority.accuracy)
        ));
    }
    document.add_table(build_summary_table(test, "Result"));
    let distinct = test.get_distinct();
    if distinct.rows < test.rows {
        document.add_paragraph(format!(
            "Those figures count every row, as a deployed model meets them. With each of the {} distinct rows counted once:",
            format_count(distinct.rows)
        ));
        document.add_table(build_summary_table(distinct, "Per distinct row"));
    }
    let feature = format_optional(single, |single| format!(", and the best single feature is `{}`", single.name));
    document.add_paragraph(format!("The majority class is `{}`{feature}.", majority.name));
    // A leak is suspected only if it could explain a high accuracy of the model.
    if let Some(single) = single.filter(|single| single.accuracy.min(test.accuracy) >= 0.98 && single.macro_f1 >= 0.9) {
        let (name, accuracy) = (&single.name, format_percent(single.accuracy));
        document.add_warning(format!("`{name}` alone reaches {accuracy}. If it tells of the test bed and not of attacks, leave it out with --ignore."));
    }
    let unknown: Vec<&String> =
        test.classes.iter().filter(|c| !c.is_known && c.rows > 0).map(|c| &c.class.name).collect();
    if !unknown.is_empty() {
        document.add_paragraph(format!(
            "Not trained on, so they can be flagged but never named: {}.",
            format_names(&unknown)
        ));
    }
    document.add_table(class_table(test));
    add_confusion_matrix(document, test);
    if let Some(BinaryMetrics { threshold_curve: Some(ranking), .. }) = &test.binary {
        plot_roc_and_pr(&[("attack against benign", ranking)]).into_iter().for_each(|plot| document.add_plot(plot));
    }
    if let Some(BinaryMetrics { calibration: Some(calibration), .. }) = &test.binary {
        document.add_plot(plot_reliability(&[("attack against benign", calibration)]));
    }
}

/// The observed attack rate against the predicted probability, next to the diagonal of perfect calibration.
pub(super) fn plot_reliability(calibrations: &[(&str, &Calibration)]) -> Plot {
    let to_series = |(name, calibration): &(&str, &Calibration)| Series {
        name: format!("{name}, Brier score {}", format_number(calibration.brier_score)),
        points: calibration.reliability.iter().map(|bin| [bin.mean_probability, bin.attack_rate]).collect(),
    };
    let diagonal = Series { name: "perfect calibration".into(), points: vec![[0.0; 2], [1.0; 2]] };
    let axes =
        ["predicted probability of an attack", "observed attack rate"].map(|label| Axis::linear(label, [0.0, 1.0]));
    plot_lines("Reliability", axes, &Vec::from_iter(calibrations.iter().map(to_series).chain([diagonal])))
}

fn class_table(test: &Evaluation) -> TextTable {
    let mut table_view =
        TextTable::new(["Class", "Rows", "Precision", "Recall", "F1", "Flagged", "ROC area", "PR area"]);
    for class in test.classes.iter().filter(|class| class.rows > 0) {
        let scores = [class.scores.precision, class.scores.recall, class.scores.f1].map(format_percent);
        let flagged = format_optional(test.binary.as_ref(), |_| format_percent(class.attack_rate));
        let areas = [class.roc_area, class.pr_area].map(|value| format_optional(value, format_auc));
        table_view.add_row(
            [class.class.name.clone(), format_count(class.rows)]
                .into_iter()
                .chain(scores)
                .chain([flagged])
                .chain(areas),
        );
    }
    for (name, scores) in [("(macro mean)", test.macro_scores), ("(weighted mean)", test.weighted)] {
        table_view.add_row(
            [name.into(), String::new()]
                .into_iter()
                .chain([scores.precision, scores.recall, scores.f1].map(format_percent)),
        );
    }
    table_view
}

fn add_confusion_matrix(document: &mut Document, test: &Evaluation) {
    let counts = &test.confusion.counts;
    let involved = |class: usize| test.classes[class].rows + counts.iter().map(|row| row[class]).sum::<u64>();
    let mut shown = top_indices((0..counts.len()).map(|class| involved(class) as f64), MAX_PLOTTED_CLASSES);
    shown.retain(|&class| involved(class) > 0);
    shown.sort_unstable();
    let names: Vec<&str> = shown.iter().map(|&class| test.classes[class].class.name.as_str()).collect();
    // The square root keeps a few errors visible next to thousands of correct predictions.
    let cell = |row: usize, column: usize| {
        let rows = counts[shown[row]][shown[column]];
        let intensity = (rows as f64 / test.classes[shown[row]].rows.max(1) as f64).sqrt();
        (if row == column { intensity } else { -intensity }, format_count(rows))
    };
    let width = if names.len() > 25 { 34.0 } else { 50.0 };
    document.add_plot(plot_heat_map(
        "Confusion matrix: true class down, predicted across",
        &names,
        [width, 24.0],
        cell,
    ));
    document.text_only(|document| {
        let pairs: Vec<[usize; 2]> = (0..counts.len())
            .flat_map(|a| (0..counts.len()).map(move |b| [a, b]))
            .filter(|&[a, b]| a != b && counts[a][b] > 0)
            .collect();
        let name = |class: usize| test.classes[class].class.name.clone();
        let mut table_view = TextTable::new(["Commonest mistakes", "Taken for", "Rows"]);
        for [truth, predicted] in
            top_indices(pairs.iter().map(|&[a, b]| counts[a][b] as f64), 5).into_iter().map(|index| pairs[index])
        {
            table_view.add_row([name(truth), name(predicted), format_count(counts[truth][predicted])]);
        }
        if !pairs.is_empty() {
            document.add_table(table_view);
        }
    });
}

/// The ROC and precision-recall curves of some rankings.
pub(super) fn plot_roc_and_pr(rankings: &[(&str, &ThresholdCurve)]) -> [Plot; 2] {
    let series = |points: fn(&ThresholdCurve) -> Vec<[f64; 2]>, auc: fn(&ThresholdCurve) -> f64| -> Vec<Series> {
        let named = |(name, ranking): &(&str, &ThresholdCurve)| Series {
            name: format!("{name}, area {}", format_auc(auc(ranking))),
            points: points(ranking),
        };
        rankings.iter().map(named).collect()
    };
    let (roc, precision) = (
        series(ThresholdCurve::roc_curve, ThresholdCurve::roc_auc),
        series(ThresholdCurve::precision_recall_curve, ThresholdCurve::average_precision),
    );
    let rates =
        Axis::logarithmic("false-alarm rate", roc.iter().flat_map(|series| &series.points).map(|point| point[0]));
    let unit_axis = |label| Axis::linear(label, [0.0, 1.0]);
    [
        plot_lines("ROC curve", [rates, unit_axis("recall")], &roc),
        plot_lines("Precision-recall curve", [unit_axis("recall"), unit_axis("precision")], &precision),
    ]
}

/// Adds the results of the zero-day tests that were run.
pub fn add_zero_day_tests(document: &mut Document, unseen: &[UnseenAttackResult], noised: &[NoiseResult]) {
    if !unseen.is_empty() {
        document.add_heading("Unseen attacks");
        document.add_paragraph(
            "Each class was left out of training in turn. This is how much of it the gate still caught.",
        );
        let mut table_view = TextTable::new(["Left out", "Rows", "Caught", "Share", "95% interval", "False alarms"]);
        for test in unseen {
            let fraction = format_percent(test.detected as f64 / test.rows as f64);
            table_view.add_row([
                test.class.clone(),
                format_count(test.rows),
                format_count(test.detected),
                fraction,
                format_interval(test.interval),
                format_percent(test.false_alarm_rate),
            ]);
        }
        document.add_table(table_view);
    }
    if !noised.is_empty() {
        document.add_heading("Noised rows");
        let mut table_view = TextTable::new(["Side", "Rows", "Right as they are", "Right with noise"]);
        noised.iter().for_each(|test| {
            table_view.add_row([
                test.side.into(),
                format_count(test.rows),
                format_count(test.correct_before),
                format_count(test.correct_after),
            ])
        });
        document.add_table(table_view);
    }
}

/// Adds the results of the evasion test, if it was run.
pub fn add_evasion_test(document: &mut Document, results: &[EvasionResult]) {
    let Some(first) = results.first() else { return };
    document.add_heading("Evasion");
    document.add_paragraph(format!(
        "In {} distinct attack rows, these columns were given the values of a random benign row. An adaptive attacker \
         tries ten benign rows for each attack. Unchanged, the recall is {}.",
        format_count(first.rows),
        format_percent(first.recall_before)
    ));
    let mut table_view = TextTable::new(["Changed", "Recall", "95% interval", "Recall, adaptive"]);
    for result in results {
        table_view.add_row([
            if let [column] = &result.columns[..] { column.clone() } else { "(all together)".into() },
            format_percent(result.recall_after),
            format_interval(result.interval),
            format_percent(result.adaptive_recall),
        ]);
    }
    document.add_table(table_view);
}

/// Adds the result on the training and test rows together.
pub fn add_all_rows_result(document: &mut Document, all_rows: &Evaluation) {
    let false_alarms = all_rows.binary.as_ref().and_then(|binary| binary.false_alarm_rate);
    document.add_warning(format!(
        "On all {} rows, training rows included, accuracy is {}{}. The majority class has {}.",
        format_count(all_rows.rows),
        format_percent(all_rows.accuracy),
        false_alarms.map_or_else(String::new, |rate| format!(" with {} false alarms", format_percent(rate))),
        format_percent(all_rows.baselines.majority.accuracy)
    ));
}
