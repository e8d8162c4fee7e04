//! Column statistics. Each function ignores missing and infinite values, and returns 0 if no value remains.

/// The finite values.
pub fn finite_values(values: &[f32]) -> impl Iterator<Item = f32> {
    values.iter().copied().filter(|value| value.is_finite())
}

/// The finite values in ascending order.
pub fn sorted_finite(values: &[f32]) -> Vec<f32> {
    // Sorts integers of the same order, which compare faster than floats. The mapping is its own inverse.
    let to_ordered_bits = |bits: i32| bits ^ (bits >> 31 & i32::MAX);
    let mut keys = Vec::with_capacity(values.len());
    keys.extend(finite_values(values).map(|value| to_ordered_bits(value.to_bits().cast_signed())));
    keys.sort_unstable();
    keys.into_iter().map(|key| f32::from_bits(to_ordered_bits(key).cast_unsigned())).collect()
}

/// The quantile of `sorted` at `probability`, with linear interpolation.
pub fn quantile(sorted: &[f32], probability: f64) -> f64 {
    let Some(last) = sorted.len().checked_sub(1) else { return 0.0 };
    let position = probability * last as f64;
    let [below, above] = [position.floor(), position.ceil()].map(|index| f64::from(sorted[index as usize]));
    below + (above - below) * position.fract()
}

/// The median.
pub fn median(values: &[f32]) -> f64 {
    let mut values: Vec<f32> = finite_values(values).collect();
    let count = values.len();
    if count == 0 {
        return 0.0;
    }
    let (below, &mut middle, _) = values.select_nth_unstable_by(count / 2, f32::total_cmp);
    let other = if count % 2 == 1 { middle } else { finite_range(below).1 };
    f64::from(middle).midpoint(other.into())
}

/// The minimum and the maximum.
pub fn finite_range(values: &[f32]) -> (f32, f32) {
    let update = |(low, high): (f32, f32), x: f32| (if x < low { x } else { low }, if x > high { x } else { high });
    let (low, high) = finite_values(values).fold((f32::INFINITY, f32::NEG_INFINITY), update);
    if low <= high { (low, high) } else { (0.0, 0.0) }
}

/// The mean and the population standard deviation.
pub fn mean_and_std(values: &[f32]) -> (f64, f64) {
    // Shifting by one of the values keeps the standard deviation of a constant column at exactly 0.
    let Some(origin) = finite_values(values).next().map(f64::from) else { return (0.0, 0.0) };
    let (count, sum, squares) = finite_values(values).fold((0.0, 0.0, 0.0), |(count, sum, squares), value| {
        let difference = f64::from(value) - origin;
        (count + 1.0, sum + difference, squares + difference * difference)
    });
    (origin + sum / count, (squares / count - (sum / count).powi(2)).max(0.0).sqrt())
}
