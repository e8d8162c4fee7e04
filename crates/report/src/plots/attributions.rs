//! Plots of feature attributions.

use std::collections::HashMap;

use super::categorical::draw_frame;
use super::{Anchor, Axis, FOREGROUND, PALETTE, Plot};
use crate::format::format_signed;

const WIDTH: f64 = 680.0;
const POINT_RADIUS: f64 = 2.0;

/// Interpolates from blue for the lowest value, through purple, to red for the highest. Every such color is saturated, so
/// none resembles the gray of an unordered value.
fn rank_color(rank: Option<f64>) -> String {
    let Some(rank) = rank else { return PALETTE[7].into() };
    let [red, green, blue] =
        [[0.0, 255.0], [110.0, 0.0], [255.0, 70.0]].map(|[low, high]| (low + (high - low) * rank) as u8);
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// One point per row: its contribution, and the rank of its feature value from 0 to 1.
pub(crate) type Swarm = Vec<(f64, Option<f64>)>;

/// Plots each label's points, offset vertically where they would overlap.
pub(crate) fn plot_beeswarm(title: &str, unit: &str, swarms: &[(&str, Swarm)]) -> Plot {
    let axis = Axis::linear(unit, swarms.iter().flat_map(|swarm| &swarm.1).map(|dot| dot.0).chain([0.0]));
    let (mut plot, x_range, row_centers) = draw_frame(title, [WIDTH, 28.0], swarms.iter().map(|swarm| swarm.0), &axis);
    for ((_, dots), y) in swarms.iter().zip(row_centers) {
        let bin = |value: f64| (axis.to_pixel(value, x_range) / (1.5 * POINT_RADIUS)) as i64;
        let mut bin_sizes = HashMap::<i64, f64>::new();
        dots.iter().for_each(|dot| *bin_sizes.entry(bin(dot.0)).or_default() += 1.0);
        let mut drawn_counts = HashMap::<i64, f64>::new();
        for &(value, rank) in dots {
            let (size, below) = (bin_sizes[&bin(value)], drawn_counts.entry(bin(value)).or_default());
            let offset = (*below - (size - 1.0) / 2.0) * (22.0 / size).min(POINT_RADIUS / size.powf(0.25));
            *below += 1.0;
            plot.draw_point([axis.to_pixel(value, x_range), y + offset], POINT_RADIUS, &rank_color(rank));
        }
    }
    let y = plot.size[1] + 4.0;
    for (index, (name, rank)) in
        [("low value", Some(0.0)), ("high value", Some(1.0)), ("category, or missing", None)].into_iter().enumerate()
    {
        let x = x_range[0] + 100.0 * index as f64;
        plot.draw_point([x, y], 4.0, &rank_color(rank));
        plot.draw_text([x + 9.0, y], Anchor::Start, name, "");
    }
    plot.size[1] += 18.0;
    plot
}

/// Plots the `steps` from `base`, at the bottom, up to the output.
pub(crate) fn plot_waterfall(title: &str, unit: &str, base: f64, steps: &[(String, f64)]) -> Plot {
    let mut levels = vec![base];
    steps.iter().rev().for_each(|step| levels.insert(0, levels[0] + step.1));
    let axis = Axis::linear(unit, levels.iter().copied());
    let labels = ["output"].into_iter().chain(steps.iter().map(|step| step.0.as_str())).chain(["base"]);
    let (mut plot, x_range, row_centers) = draw_frame(title, [WIDTH, 22.0], labels, &axis);
    let positions: Vec<f64> = levels.iter().map(|&level| axis.to_pixel(level, x_range)).collect();
    for (index, &x) in positions.iter().enumerate() {
        plot.draw_line(&[[x, row_centers[index]], [x, row_centers[index + 1]]], FOREGROUND, 0.7);
    }
    for (((label, value), ends), y) in steps.iter().zip(positions.windows(2)).zip(&row_centers[1..]) {
        let (left, right) = (ends[0].min(ends[1]), ends[0].max(ends[1]));
        plot.draw_rectangle(
            [left, y - 7.0],
            [(right - left).max(1.0), 14.0],
            PALETTE[usize::from(*value > 0.0)],
            label,
        );
        plot.draw_text([right + 4.0, *y], Anchor::Start, &format_signed(*value), "font-size='11'");
    }
    for (end, y) in [(0, row_centers[0]), (steps.len(), row_centers[steps.len() + 1])] {
        plot.draw_point([positions[end], y], 4.0, FOREGROUND);
        plot.draw_text(
            [positions[end] + 8.0, y],
            Anchor::Start,
            &crate::format::format_number(levels[end]),
            "font-weight='600'",
        );
    }
    plot
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_ranked_color_is_near_gray() {
        for percent in 0..=100 {
            let color = super::rank_color(Some(f64::from(percent) / 100.0));
            let channels = [1, 3, 5].map(|start| u8::from_str_radix(&color[start..start + 2], 16).unwrap());
            assert!(channels.iter().max().unwrap() - channels.iter().min().unwrap() > 95, "{percent}: {color}");
        }
    }
}
