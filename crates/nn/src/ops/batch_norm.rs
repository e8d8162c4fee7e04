//! The per-channel part of batch normalization, used by [`FusedNorm`](super::FusedNorm).

use crate::Tensor;
use crate::optimizer::{Parameter, Update};

pub(crate) struct BatchNorm {
    scale: Parameter,
    shift: Parameter,
    mean: Parameter,
    variance: Parameter,
    momentum: f32,
    epsilon: f32,
}

/// The factor and the offset of the affine map that batch normalization reduces to.
#[inline(always)]
pub(crate) fn compute_affine_terms(scale: f32, shift: f32, mean: f32, variance: f32, epsilon: f32) -> (f32, f32) {
    let factor = scale / (variance + epsilon).sqrt();
    (factor, shift - mean * factor)
}

/// The per-channel terms that the forward and backward passes read.
pub(super) struct NormTerms<'a> {
    pub mean: &'a mut [f32],
    pub variance: &'a mut [f32],
    /// The normalized value is `factor * x + offset`.
    pub factor: &'a mut [f32],
    pub offset: &'a mut [f32],
    /// The gradient of `x` through the batch statistics is `dx_slope * x + dx_offset`.
    pub dx_slope: &'a mut [f32],
    pub dx_offset: &'a mut [f32],
}

impl<'a> NormTerms<'a> {
    pub const FIELD_COUNT: usize = 6;

    pub fn new(memory: &'a mut [f32]) -> Self {
        let mut rows = memory.chunks_exact_mut(memory.len() / Self::FIELD_COUNT);
        let [mean, variance, factor, offset, dx_slope, dx_offset] =
            std::array::from_fn(|_| rows.next().unwrap_or_default());
        Self { mean, variance, factor, offset, dx_slope, dx_offset }
    }
}

impl BatchNorm {
    pub fn new(tensors: &[&Tensor], momentum: f32, epsilon: f32) -> Self {
        let [scale, shift, mean, variance] = std::array::from_fn(|index| Parameter::unpacked(&tensors[index].values));
        Self { scale, shift, mean, variance, momentum, epsilon }
    }

    pub(super) fn load_running_statistics(&self, terms: &mut NormTerms) {
        let channels = self.mean.values.len();
        terms.mean[..channels].copy_from_slice(&self.mean.values);
        terms.variance[..channels].copy_from_slice(&self.variance.values);
    }

    /// Computes `factor` and `offset` from the mean and the variance.
    pub(super) fn compute_factor_and_offset(&self, terms: &mut NormTerms) {
        let parameters = self.scale.values.iter().zip(&*self.shift.values);
        let statistics = terms.mean.iter().zip(&*terms.variance);
        for ((factor, offset), ((&scale, &shift), (&mean, &variance))) in
            terms.factor.iter_mut().zip(&mut *terms.offset).zip(parameters.zip(statistics))
        {
            (*factor, *offset) = compute_affine_terms(scale, shift, mean, variance, self.epsilon);
        }
    }

    /// Moves the running statistics towards those of batch number `step`, which had `count` values in each channel.
    pub(super) fn update_running_statistics(&mut self, terms: &NormTerms, count: f32, step: u64) {
        // The first steps use a cumulative average, so that the initial statistics do not bias a short training run.
        let (decay, bessel_factor) = (self.momentum.min(1.0 - 1.0 / step as f32), count / (count - 1.0).max(1.0));
        for (c, (mean, variance)) in self.mean.values.iter_mut().zip(&mut *self.variance.values).enumerate() {
            *mean = decay * *mean + (1.0 - decay) * terms.mean[c];
            *variance = decay * *variance + (1.0 - decay) * terms.variance[c] * bessel_factor;
        }
    }

    /// Takes each channel's sums of `g` and of `g * (x - mean)` over `count` values, where `g` is the gradient of the
    /// normalized value. Computes `dx_slope` and `dx_offset`, and updates the scale and the shift.
    pub(super) fn update_parameters(
        &mut self,
        sums: [&mut [f32]; 2],
        count: f32,
        terms: &mut NormTerms,
        update: Update,
    ) {
        let [shift_gradient, scale_gradient] = sums;
        for c in 0..shift_gradient.len() {
            let inverse_std = (terms.variance[c] + self.epsilon).sqrt().recip();
            scale_gradient[c] *= inverse_std;
            terms.dx_slope[c] = -terms.factor[c] * inverse_std * scale_gradient[c] / count;
            terms.dx_offset[c] = -terms.factor[c] * shift_gradient[c] / count - terms.dx_slope[c] * terms.mean[c];
        }
        self.scale.apply_gradient(scale_gradient, update);
        self.shift.apply_gradient(shift_gradient, update);
    }

    pub(super) fn parameters(&mut self) -> Vec<&mut Parameter> {
        vec![&mut self.scale, &mut self.shift, &mut self.mean, &mut self.variance]
    }
}
