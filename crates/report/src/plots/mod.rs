//! SVG plots, for standalone files and for embedding in HTML.

mod attributions;
mod axis;
mod categorical;
mod lines;
mod matrix;

pub(crate) use self::attributions::{Swarm, plot_beeswarm, plot_waterfall};
pub(crate) use self::axis::Axis;
pub(crate) use self::categorical::{plot_bars, plot_boxes, plot_strips};
pub(crate) use self::lines::{Series, plot_lines};
pub(crate) use self::matrix::plot_heat_map;
use crate::format::escape_html;

/// The Okabe-Ito palette, which is colorblind-safe.
const PALETTE: [&str; 8] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999"];
const FOREGROUND: &str = "#1c2430";
const GRID_COLOR: &str = "#e3e7ed";
/// The approximate width of a character, in pixels.
const CHAR_WIDTH: f64 = 7.0;
/// The maximum number of characters that a label shows.
const MAX_LABEL_CHARS: usize = 36;
/// The margin above the plot area, which holds the title.
const TOP_MARGIN: f64 = 34.0;

/// A rendered plot.
pub struct Plot {
    title: String,
    size: [f64; 2],
    body: String,
}

#[derive(Clone, Copy)]
enum Anchor {
    Start,
    Middle,
    End,
}

fn truncate_label(label: &str) -> String {
    match label.char_indices().nth(MAX_LABEL_CHARS) {
        Some(_) => label.chars().take(MAX_LABEL_CHARS - 1).chain(['…']).collect(),
        None => label.into(),
    }
}

/// The margin that the longest of `labels` needs, in pixels.
fn label_margin(labels: impl IntoIterator<Item = impl AsRef<str>>) -> f64 {
    let char_count =
        labels.into_iter().map(|label| label.as_ref().chars().count().min(MAX_LABEL_CHARS)).max().unwrap_or(0);
    char_count as f64 * CHAR_WIDTH * 1.08 + 14.0
}

impl Plot {
    fn new(title: &str, [width, height]: [f64; 2]) -> Self {
        let width = width.max(title.chars().count() as f64 * (CHAR_WIDTH + 1.2) + 8.0);
        let body = format!("<text x='4' y='17' font-size='13.5' font-weight='600'>{}</text>", escape_html(title));
        Self { title: title.into(), size: [width, height], body }
    }

    /// Serializes the plot as an SVG file.
    pub fn to_svg(&self) -> String {
        let [width, height] = self.size.map(f64::ceil);
        format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' viewBox='0 0 {width} {height}' \
             font-family='system-ui, sans-serif' font-size='12' fill='{FOREGROUND}' role='img' aria-label=\"{}\">\
             <rect width='100%' height='100%' fill='#fff'/>{}</svg>\n",
            escape_html(&self.title),
            self.body
        )
    }

    /// Draws `text` vertically centered at `y`. `style` holds additional attributes.
    fn draw_text(&mut self, [x, y]: [f64; 2], anchor: Anchor, text: &str, style: &str) {
        let (anchor, text) = (["start", "middle", "end"][anchor as usize], escape_html(text));
        self.body += &format!("<text x='{x:.1}' y='{y:.1}' dy='.35em' text-anchor='{anchor}' {style}>{text}</text>");
    }

    fn draw_rotated_text(&mut self, position: [f64; 2], degrees: i32, anchor: Anchor, text: &str) {
        self.draw_text(
            position,
            anchor,
            text,
            &format!("transform='rotate({degrees} {:.1} {:.1})'", position[0], position[1]),
        );
    }

    /// Draws a rectangle with a `tooltip`.
    fn draw_rectangle(&mut self, [x, y]: [f64; 2], [width, height]: [f64; 2], fill: &str, tooltip: &str) {
        let geometry = format!("x='{x:.1}' y='{y:.1}' width='{width:.1}' height='{height:.1}'");
        self.body += &format!("<rect {geometry} fill='{fill}'><title>{}</title></rect>", escape_html(tooltip));
    }

    fn draw_line(&mut self, points: &[[f64; 2]], color: &str, width: f64) {
        let points: Vec<String> = points.iter().map(|[x, y]| format!("{x:.1},{y:.1}")).collect();
        self.body +=
            &format!("<polyline points='{}' fill='none' stroke='{color}' stroke-width='{width}'/>", points.join(" "));
    }

    fn draw_point(&mut self, [x, y]: [f64; 2], radius: f64, color: &str) {
        self.body += &format!("<circle cx='{x:.1}' cy='{y:.1}' r='{radius}' fill='{color}'/>");
    }

    /// Draws the grid lines and tick labels of an x axis that runs from `left` to `right` at `bottom`.
    fn draw_x_axis(&mut self, axis: &Axis, [left, right]: [f64; 2], bottom: f64) {
        for (tick, label) in axis.ticks() {
            let x = axis.to_pixel(tick, [left, right]);
            self.draw_line(&[[x, TOP_MARGIN], [x, bottom]], GRID_COLOR, 1.0);
            self.draw_text([x, bottom + 12.0], Anchor::Middle, &label, "");
        }
        self.draw_text([left.midpoint(right), bottom + 30.0], Anchor::Middle, &axis.label, "");
    }
}
