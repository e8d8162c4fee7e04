//! Mapping of data values to pixel coordinates.

use crate::format::format_number;

/// A range of values and its ticks.
pub(crate) struct Axis {
    pub(super) label: String,
    /// The bounds, in transformed units.
    range: [f64; 2],
    /// The distance between ticks, in transformed units.
    step: f64,
    /// For a symmetric log axis, the magnitude below which it is linear, so that it can show zero and negative values.
    linear_threshold: Option<f64>,
}

fn finite_bounds(values: impl IntoIterator<Item = f64>) -> [f64; 2] {
    let finite = values.into_iter().filter(|value| value.is_finite());
    finite
        .fold(None, |bounds, value| {
            Some(bounds.map_or([value; 2], |[low, high]: [f64; 2]| [low.min(value), high.max(value)]))
        })
        .unwrap_or([0.0, 1.0])
}

impl Axis {
    /// An axis with round ticks that covers the values.
    pub fn linear(label: &str, values: impl IntoIterator<Item = f64>) -> Self {
        let [low, high] = finite_bounds(values);
        let high = if [low, high] == [0.0; 2] { 1.0 } else { high };
        let raw_step = if high > low { (high - low) / 5.0 } else { high.abs().max(1e-3) / 100.0 };
        let decade = 10_f64.powf(raw_step.log10().floor());
        let step =
            decade * [1.0, 2.0, 5.0].into_iter().find(|factor| factor * decade >= raw_step * 0.999).unwrap_or(10.0);
        let end = (high / step - 1e-9).ceil() * step;
        Self {
            label: label.into(),
            range: [((low / step + 1e-9).floor() * step).min(end - step), end],
            step,
            linear_threshold: None,
        }
    }

    /// An axis with powers of ten as ticks, or a linear axis if `values` span less than two decades.
    pub fn logarithmic(label: &str, values: impl IntoIterator<Item = f64> + Clone) -> Self {
        let [min, max] = finite_bounds(values.clone().into_iter().map(f64::abs).filter(|&magnitude| magnitude > 0.0));
        // The minimum is 0 only if no value has a magnitude.
        if min == 0.0 || max < 100.0 * min {
            return Self::linear(label, values);
        }
        let linear_threshold = 10_f64.powf(min.max(max * 1e-9).log10().floor());
        let mut axis = Self {
            label: format!("{label} (log scale)").trim().into(),
            range: [0.0; 2],
            step: 1.0,
            linear_threshold: Some(linear_threshold),
        };
        let [low, high] = finite_bounds(values.into_iter().map(|value| axis.transform(value)));
        (axis.range, axis.step) = ([low.floor(), high.ceil()], ((high.ceil() - low.floor()) / 5.0).ceil());
        axis
    }

    fn transform(&self, value: f64) -> f64 {
        match self.linear_threshold {
            Some(linear_threshold) if value.abs() > linear_threshold => {
                ((value.abs() / linear_threshold).log10() + 1.0).copysign(value)
            }
            linear_threshold => value / linear_threshold.unwrap_or(1.0),
        }
    }

    /// The coordinate of `value` on an axis that is drawn from `from` to `to`.
    pub(super) fn to_pixel(&self, value: f64, [from, to]: [f64; 2]) -> f64 {
        from + (to - from) * ((self.transform(value) - self.range[0]) / (self.range[1] - self.range[0])).clamp(0.0, 1.0)
    }

    pub(super) fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let [first, last] = [(self.range[0] / self.step - 1e-6).ceil(), (self.range[1] / self.step + 1e-6).floor()];
        (first as i64..=last as i64)
            .take(20)
            .map(|index| {
                let position = index as f64 * self.step;
                match self.linear_threshold {
                    Some(linear_threshold) if index != 0 => {
                        (linear_threshold * 10_f64.powf(position.abs() - 1.0)).copysign(position)
                    }
                    _ => position,
                }
            })
            .map(|tick| match -self.step.log10().floor() {
                decimals if self.linear_threshold.is_none() && decimals > 0.0 && decimals < 7.0 => {
                    (tick, format!("{tick:.*}", decimals as usize))
                }
                _ => (tick, format_number(tick)),
            })
    }
}

#[cfg(test)]
mod tests {
    use super::Axis;

    fn tick_labels(axis: &Axis) -> Vec<String> {
        axis.ticks().map(|tick| tick.1).collect()
    }

    #[test]
    fn degenerate_values_have_finite_coordinates() {
        for values in [&[][..], &[0.0, 0.0], &[f64::NAN, 0.0], &[f64::INFINITY], &[-3.0, -3.0], &[3e38], &[1e-40, 0.0]]
        {
            for axis in [Axis::linear("", values.to_vec()), Axis::logarithmic("", values.to_vec())] {
                let ticks: Vec<f64> = axis.ticks().map(|tick| tick.0).collect();
                let mut coordinates = ticks.iter().chain([&0.0]).map(|&value| axis.to_pixel(value, [0.0, 100.0]));
                assert!(ticks.len() >= 2 && coordinates.all(f64::is_finite), "{values:?}");
            }
        }
    }

    #[test]
    fn ticks_are_round_and_cover_the_values() {
        assert_eq!(tick_labels(&Axis::linear("", [0.0, 1.0])), ["0.0", "0.2", "0.4", "0.6", "0.8", "1.0"]);
        assert_eq!(tick_labels(&Axis::linear("", [99.87, 99.91])), ["99.87", "99.88", "99.89", "99.90", "99.91"]);
        assert_eq!(tick_labels(&Axis::linear("", [100.0, f64::NAN])), ["99", "100"]);
        assert_eq!(tick_labels(&Axis::logarithmic("", [0.0, 3.0, 900.0])), ["0", "1", "10", "100", "1,000"]);
    }
}
