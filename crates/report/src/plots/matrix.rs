//! Heat maps of square matrices.

use super::{Anchor, Plot, TOP_MARGIN, label_margin, truncate_label};

/// Blue for positive and orange for negative, fading to white at 0.
fn diverging_color(value: f64) -> String {
    let full = if value < 0.0 { [213.0, 94.0, 0.0] } else { [0.0, 114.0, 178.0] };
    let [red, green, blue] = full.map(|channel: f64| (250.0 + (channel - 250.0) * value.abs().min(1.0)) as u8);
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// Plots a matrix with the same `labels` on both axes. `cell` returns an intensity from -1 to 1, and a text that is
/// shown if cells of this `size` are wide enough.
pub(crate) fn plot_heat_map(
    title: &str,
    labels: &[&str],
    size: [f64; 2],
    cell: impl Fn(usize, usize) -> (f64, String),
) -> Plot {
    let (left, [width, height]) = (label_margin(labels), size);
    let bottom = TOP_MARGIN + height * labels.len() as f64;
    let mut plot = Plot::new(title, [left + width * labels.len() as f64 + 10.0, bottom + left * 0.88 + 6.0]);
    for (row, label) in labels.iter().enumerate() {
        let y = TOP_MARGIN + height * row as f64;
        plot.draw_text([left - 6.0, y + height / 2.0], Anchor::End, &truncate_label(label), "");
        plot.draw_rotated_text(
            [left + width * (row as f64 + 0.5), bottom + 8.0],
            -60,
            Anchor::End,
            &truncate_label(label),
        );
        for (column, other) in labels.iter().enumerate() {
            let ((intensity, text), x) = (cell(row, column), left + width * column as f64);
            plot.draw_rectangle(
                [x, y],
                [width - 1.0, height - 1.0],
                &diverging_color(intensity),
                &format!("{label}, {other}: {text}"),
            );
            if width >= 30.0 && intensity != 0.0 {
                let style = if intensity.abs() > 0.65 { "font-size='11' fill='#fff'" } else { "font-size='11'" };
                plot.draw_text([x + width / 2.0, y + height / 2.0], Anchor::Middle, &text, style);
            }
        }
    }
    plot
}
