//! Categorical plots, with one labelled row per category.

use super::{Anchor, Axis, FOREGROUND, PALETTE, Plot, TOP_MARGIN, label_margin, truncate_label};
use crate::format::format_number;

/// The width of a plot, and the height of a row.
const DEFAULT_SIZE: [f64; 2] = [520.0, 20.0];

/// Draws the labels and the axis. Returns the plot, the axis's pixel range and the y coordinate of each row.
pub(super) fn draw_frame<'a>(
    title: &str,
    [width, row_height]: [f64; 2],
    labels: impl Iterator<Item = &'a str> + Clone,
    axis: &Axis,
) -> (Plot, [f64; 2], Vec<f64>) {
    let (left, bottom) = (label_margin(labels.clone()), TOP_MARGIN + row_height * labels.clone().count() as f64);
    let x_range = [left, (width - 50.0).max(left + 190.0)];
    let mut plot = Plot::new(title, [x_range[1] + 50.0, bottom + 42.0]);
    plot.draw_x_axis(axis, x_range, bottom);
    let row_centers: Vec<f64> =
        (0..labels.clone().count()).map(|row| TOP_MARGIN + row_height * (row as f64 + 0.5)).collect();
    labels
        .zip(&row_centers)
        .for_each(|(label, &y)| plot.draw_text([left - 8.0, y], Anchor::End, &truncate_label(label), ""));
    (plot, x_range, row_centers)
}

/// Plots `bars`, each a label, a value and a palette index.
pub(crate) fn plot_bars(title: &str, axis: &Axis, bars: &[(&str, f64, usize)]) -> Plot {
    let (mut plot, x_range, row_centers) = draw_frame(title, DEFAULT_SIZE, bars.iter().map(|bar| bar.0), axis);
    for (&(label, value, color), y) in bars.iter().zip(row_centers) {
        let end = axis.to_pixel(value, x_range);
        plot.draw_rectangle([x_range[0], y - 7.0], [end - x_range[0], 14.0], PALETTE[color % PALETTE.len()], label);
        plot.draw_text([end + 4.0, y], Anchor::Start, &format_number(value), "font-size='11'");
    }
    plot
}

/// Plots `boxes`, each a label, the whisker ends with the quartiles between them, and a palette index.
pub(crate) fn plot_boxes(title: &str, boxes: &[(&str, [f64; 5], usize)]) -> Plot {
    let axis = Axis::logarithmic("", boxes.iter().flat_map(|entry| entry.1));
    let (mut plot, x_range, row_centers) = draw_frame(title, DEFAULT_SIZE, boxes.iter().map(|entry| entry.0), &axis);
    for (&(label, values, color), y) in boxes.iter().zip(row_centers) {
        let [start, low, median, high, end] = values.map(|value| axis.to_pixel(value, x_range));
        let color = PALETTE[color % PALETTE.len()];
        plot.draw_line(&[[start, y], [end, y]], color, 1.2);
        plot.draw_rectangle(
            [low, y - 6.0],
            [high - low, 12.0],
            color,
            &format!("{label}: {}", values.map(format_number).join(" · ")),
        );
        plot.draw_line(&[[median, y - 7.0], [median, y + 7.0]], FOREGROUND, 2.0);
    }
    plot
}

/// Plots each label's values as points, and their mean as a vertical line.
pub(crate) fn plot_strips(title: &str, axis: &Axis, rows: &[(&str, Vec<f64>)]) -> Plot {
    let (mut plot, x_range, row_centers) = draw_frame(title, DEFAULT_SIZE, rows.iter().map(|row| row.0), axis);
    for (((_, values), y), color) in rows.iter().zip(row_centers).zip(PALETTE.iter().cycle()) {
        values.iter().for_each(|&value| plot.draw_point([axis.to_pixel(value, x_range), y], 3.5, color));
        if values.len() > 1 {
            let mean = axis.to_pixel(values.iter().sum::<f64>() / values.len() as f64, x_range);
            plot.draw_line(&[[mean, y - 8.0], [mean, y + 8.0]], FOREGROUND, 1.5);
        }
    }
    plot
}
