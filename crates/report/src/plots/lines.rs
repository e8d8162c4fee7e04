//! Line plots.

use super::{Anchor, Axis, GRID_COLOR, PALETTE, Plot, TOP_MARGIN, label_margin};

/// One named curve.
pub(crate) struct Series {
    pub name: String,
    pub points: Vec<[f64; 2]>,
}

/// Plots `series` as lines, with a legend underneath.
pub(crate) fn plot_lines(title: &str, [x, y]: [Axis; 2], series: &[Series]) -> Plot {
    let (left, bottom) = (label_margin(y.ticks().map(|tick| tick.1)) + 22.0, TOP_MARGIN + 230.0);
    let mut plot = Plot::new(title, [530.0, bottom + 50.0 + 17.0 * series.len() as f64]);
    let (x_range, y_range) = ([left, 495.0], [bottom, TOP_MARGIN]);
    plot.draw_x_axis(&x, x_range, bottom);
    for (tick, label) in y.ticks() {
        let height = y.to_pixel(tick, y_range);
        plot.draw_line(&x_range.map(|x| [x, height]), GRID_COLOR, 1.0);
        plot.draw_text([left - 6.0, height], Anchor::End, &label, "");
    }
    plot.draw_rotated_text([10.0, TOP_MARGIN.midpoint(bottom)], -90, Anchor::Middle, &y.label);
    for (index, (series, color)) in series.iter().zip(PALETTE.iter().cycle()).enumerate() {
        let finite = series.points.iter().filter(|point| point.iter().all(|value| value.is_finite()));
        let mut points: Vec<[f64; 2]> =
            finite.map(|point| [x.to_pixel(point[0], x_range), y.to_pixel(point[1], y_range)]).collect();
        // One point per pixel is enough for a curve of a million rows.
        points.dedup_by(|next, kept| (next[0] - kept[0]).abs() + (next[1] - kept[1]).abs() < 0.5);
        plot.draw_line(&points, color, 1.8);
        let radius = if points.len() == 1 { 5.0 } else { 2.5 };
        points.iter().filter(|_| series.points.len() <= 30).for_each(|&point| plot.draw_point(point, radius, color));
        let height = bottom + 52.0 + 17.0 * index as f64;
        plot.draw_line(&[[left, height], [left + 18.0, height]], color, 2.5);
        plot.draw_text([left + 24.0, height], Anchor::Start, &series.name, "");
    }
    plot
}
