//! LIME (Ribeiro, Singh and Guestrin, 2016): a weighted linear model of the predictions for perturbations of a row.
//!
//! A sample keeps each column of the row with probability 0.5, and takes the others from one background row. Its weight
//! decreases with the number of replaced columns. A column's coefficient is the effect of keeping it.

use flowwarden_models::Matrix;
use flowwarden_models::math::{add_scaled, dot, new_rng};
use flowwarden_tables::vectorized;
use rand::RngExt;
use rayon::prelude::*;

use crate::selector::OutputWeights;
use crate::{Error, ExplainerSettings, Explanations, Result, SplitPipeline};

/// The kernel width divided by the square root of the column count, and the ridge penalty. Both are from the reference
/// implementation.
const KERNEL_WIDTH: f32 = 0.75;
const RIDGE_PENALTY: f32 = 1.0;
/// The limit on samples times columns, which is 1 GiB of `f32`.
const MAX_DESIGN_CELLS: usize = 1 << 28;
const MAX_SWEEPS: usize = 200;

/// The design matrix and the sample weights, which are the same for every row.
pub(crate) struct Lime {
    /// The preprocessed background, tiled so that sample `s` uses row `s % period` and any 256 consecutive samples are
    /// contiguous.
    background: Matrix,
    period: usize,
    /// The square root of each sample's weight.
    sqrt_weights: Vec<f32>,
    /// One entry per input column; `None` if the column yields no feature.
    terms: Vec<Option<DesignColumn>>,
}

struct DesignColumn {
    /// The weighted fraction of the samples that keep the column.
    mean: f32,
    /// For each sample, the keep indicator minus `mean`, times the square root of its weight. It is positive exactly if
    /// the sample keeps the column.
    centered: Vec<f32>,
    sum_of_squares: f32,
}

impl Lime {
    pub fn new(
        split_pipeline: &SplitPipeline,
        background: Matrix,
        ExplainerSettings { samples, seed, .. }: ExplainerSettings,
    ) -> Result<Self> {
        let (used, mut rng) = (split_pipeline.used_columns(), new_rng(seed, 0));
        let (min, max) = (4 * used.len(), MAX_DESIGN_CELLS / used.len());
        if !(min..=max).contains(&samples) {
            return Err(Error::LimeSampleCount { column_count: used.len(), min, max });
        }
        // Samples are antithetic pairs on one background row, so that the background row's own score cancels out.
        let mut draw_mask = || {
            (0..samples.div_ceil(2))
                .flat_map(|_| [[0.0, 1.0], [1.0, 0.0]][usize::from(rng.random::<bool>())])
                .take(samples)
                .collect()
        };
        let masks: Vec<Vec<f32>> = used.iter().map(|_| draw_mask()).collect();
        let mut changed = vec![used.len() as f32; samples];
        masks.iter().for_each(|mask| add_scaled(&mut changed, -1.0, mask));
        let width = KERNEL_WIDTH.powi(2) * used.len() as f32;
        let weights: Vec<f32> = changed.iter().map(|changed| (-changed / width / 2.0).exp()).collect();
        let (sqrt_weights, total): (Vec<f32>, f32) =
            (weights.iter().map(|weight| weight.sqrt()).collect(), weights.iter().sum());
        let mut terms: Vec<Option<DesignColumn>> = (0..split_pipeline.column_count).map(|_| None).collect();
        for (column, mut mask) in used.into_iter().zip(masks) {
            let mean = dot(&mask, &weights) / total;
            mask.iter_mut().zip(&sqrt_weights).for_each(|(keep, sqrt_weight)| *keep = (*keep - mean) * sqrt_weight);
            terms[column] = Some(DesignColumn { mean, sum_of_squares: dot(&mask, &mask), centered: mask });
        }
        let period = 2 * background.row_count();
        let repeated: Vec<u32> = (0..period + 256).map(|sample| (sample % period / 2) as u32).collect();
        Ok(Self { background: split_pipeline.preprocess(background).take_rows(&repeated), period, sqrt_weights, terms })
    }

    pub fn explain(
        &self,
        split_pipeline: &SplitPipeline,
        features: &Matrix,
        output_weights: &OutputWeights,
        explanations: &mut Explanations,
    ) {
        let explain = |row: usize| {
            let predictions = split_pipeline.tail.predict_with(self.sqrt_weights.len(), |feature, first, output| {
                let (value, term) =
                    (features.column(feature)[row], self.terms[split_pipeline.source_columns[feature]].as_ref());
                let mask = &term.expect("every source column has a term").centered[first..];
                let others = &self.background.column(feature)[first % self.period..][..output.len()];
                for ((output, &keep), &other) in output.iter_mut().zip(mask).zip(others) {
                    *output = if keep > 0.0 { value } else { other };
                }
            });
            let mut varies = vec![false; split_pipeline.column_count];
            for other in (0..self.period).step_by(2) {
                let differs = split_pipeline.find_differing_columns((features, row), (&self.background, other));
                varies.iter_mut().zip(differs).for_each(|(varies, differs)| *varies |= differs);
            }
            vectorized(
                #[inline(always)]
                || self.fit_ridge(output_weights.select_probabilities(row, &predictions), &varies),
            )
        };
        let rows: Vec<_> = (0..features.row_count()).into_par_iter().map(explain).collect();
        for (row, (intercept, coefficients, r_squared)) in rows.into_iter().enumerate() {
            explanations.push(intercept, output_weights.probability(row), &coefficients);
            explanations.r_squared.push(r_squared);
        }
    }

    /// Returns the intercept, the coefficients and R². The masks are independent, so coordinate descent converges in a
    /// few sweeps.
    #[inline(always)]
    fn fit_ridge(&self, mut residuals: Vec<f32>, varies: &[bool]) -> (f32, Vec<f32>, f32) {
        residuals.iter_mut().zip(&self.sqrt_weights).for_each(|(output, sqrt_weight)| *output *= sqrt_weight);
        let mut intercept = dot(&residuals, &self.sqrt_weights) / dot(&self.sqrt_weights, &self.sqrt_weights);
        add_scaled(&mut residuals, -intercept, &self.sqrt_weights);
        let (variance, mut coefficients) = (dot(&residuals, &residuals), vec![0.0_f32; self.terms.len()]);
        for _ in 0..MAX_SWEEPS {
            let mut improvement = 0.0;
            for ((term, coefficient), &varies) in self.terms.iter().zip(&mut coefficients).zip(varies) {
                let (Some(term), true) = (term, varies) else { continue };
                let step = (dot(&term.centered, &residuals) - RIDGE_PENALTY * *coefficient)
                    / (term.sum_of_squares + RIDGE_PENALTY);
                add_scaled(&mut residuals, -step, &term.centered);
                (*coefficient, intercept) = (*coefficient + step, intercept - step * term.mean);
                improvement += step * step * term.sum_of_squares;
            }
            if improvement <= 1e-7 * variance {
                break;
            }
        }
        (intercept, coefficients, if variance > 0.0 { 1.0 - dot(&residuals, &residuals) / variance } else { 1.0 })
    }
}
