//! Sequential minimal optimization for a binary soft-margin machine, with the second-order working set selection of Fan,
//! Chen and Lin (2005).

use std::collections::VecDeque;
use std::rc::Rc;

use super::kernel::Kernel;
use crate::{Matrix, Result, TrainingControl};

/// The maximum number of cached kernel values: 128 MiB for each thread.
const MAX_CACHED_VALUES: usize = 1 << 25;
/// The iteration limit, as a multiple of the row count.
const MAX_ITERATIONS_PER_ROW: usize = 100;
const MIN_CURVATURE: f64 = 1e-12;

/// The rows of two classes.
pub(super) struct BinaryProblem {
    pub x: Matrix,
    /// The interval of each row's coefficient: `[0, cost]` in the positive class, and `[-cost, 0]` in the other.
    pub bounds: Vec<[f64; 2]>,
}

/// The decision function `sum(coefficient * kernel) + bias`, and its value on each row.
pub(super) struct Solution {
    pub coefficients: Vec<f64>,
    pub bias: f64,
    pub decisions: Vec<f64>,
}

/// Rows of the kernel matrix, evicted in the order of their insertion.
struct KernelCache<'a> {
    kernel: Kernel,
    x: &'a Matrix,
    rows: Vec<Option<Rc<[f32]>>>,
    order: VecDeque<usize>,
}

fn get_point(x: &Matrix, row: usize) -> Vec<f32> {
    x.columns().map(|column| column[row]).collect()
}

impl KernelCache<'_> {
    fn get_row(&mut self, row: usize) -> Rc<[f32]> {
        if let Some(values) = &self.rows[row] {
            return values.clone();
        }
        if self.order.len() * self.rows.len() >= MAX_CACHED_VALUES
            && let Some(oldest) = self.order.pop_front()
        {
            self.rows[oldest] = None;
        }
        let mut values = vec![0.0; self.rows.len()];
        self.kernel.evaluate(&get_point(self.x, row), self.x, &mut values);
        self.order.push_back(row);
        self.rows[row].insert(values.into()).clone()
    }
}

impl BinaryProblem {
    pub fn get_target(&self, row: usize) -> f64 {
        if self.bounds[row][1] > 0.0 { 1.0 } else { -1.0 }
    }

    /// Maximizes the dual objective until no pair of rows violates the optimality conditions by `tolerance`.
    pub fn solve(&self, kernel: Kernel, tolerance: f64, control: &TrainingControl) -> Result<Solution> {
        let (Self { x, bounds }, row_count) = (self, self.bounds.len());
        let mut cache = KernelCache { kernel, x, rows: vec![None; row_count], order: VecDeque::new() };
        let diagonal: Vec<f32> = (0..row_count).map(|row| kernel.evaluate_diagonal(&get_point(x, row))).collect();
        let mut coefficients = vec![0.0; row_count];
        // The gradient of the dual objective: each row's target minus its decision value without the bias.
        let mut residuals: Vec<f64> = (0..row_count).map(|row| self.get_target(row)).collect();
        let (mut highest, mut lowest) = (0.0, 0.0);
        for iteration in 0..MAX_ITERATIONS_PER_ROW * row_count.max(1000) {
            if iteration % 1000 == 999 {
                control.check_interrupted()?;
            }
            let mut first = 0;
            (highest, lowest) = (f64::MIN, f64::MAX);
            for (row, ((&residual, &coefficient), &[min, max])) in
                residuals.iter().zip(&coefficients).zip(bounds).enumerate()
            {
                if residual > highest && coefficient < max {
                    (first, highest) = (row, residual);
                }
                if residual < lowest && coefficient > min {
                    lowest = residual;
                }
            }
            if highest - lowest < tolerance {
                break;
            }
            let first_row = cache.get_row(first);
            let get_curvature =
                |row: usize| f64::from(diagonal[first] + diagonal[row] - 2.0 * first_row[row]).max(MIN_CURVATURE);
            let (mut second, mut best_gain) = (first, 0.0);
            for row in 0..row_count {
                let (slope, curvature) = (highest - residuals[row], get_curvature(row));
                if slope * slope.abs() > best_gain * curvature && coefficients[row] > bounds[row][0] {
                    (second, best_gain) = (row, slope * slope / curvature);
                }
            }
            let limits = [bounds[first][1] - coefficients[first], coefficients[second] - bounds[second][0]];
            let step = ((highest - residuals[second]) / get_curvature(second)).min(limits[0]).min(limits[1]);
            coefficients[first] = if step == limits[0] { bounds[first][1] } else { coefficients[first] + step };
            coefficients[second] = if step == limits[1] { bounds[second][0] } else { coefficients[second] - step };
            for ((residual, &a), &b) in residuals.iter_mut().zip(&*first_row).zip(&*cache.get_row(second)) {
                *residual -= step * (f64::from(a) - f64::from(b));
            }
        }
        // At the optimum, the residual of every coefficient inside its bounds is the bias, between these two values.
        let bias = f64::midpoint(highest, lowest);
        let decisions = (0..row_count).map(|row| self.get_target(row) - residuals[row] + bias).collect();
        Ok(Solution { coefficients, bias, decisions })
    }
}
