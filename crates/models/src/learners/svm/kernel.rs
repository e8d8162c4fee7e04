//! The kernels of a support vector machine.

use serde::{Deserialize, Serialize};

use crate::Matrix;
use crate::math::{add_scaled, exp, vectorized};

/// The number of rows whose sums stay in the L1 cache while the columns are added.
const BLOCK_ROWS: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum KernelKind {
    /// `exp(-gamma * squared distance)`.
    Rbf,
    /// The dot product.
    Linear,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Kernel {
    pub kind: KernelKind,
    pub gamma: f32,
}

impl Kernel {
    /// Writes the kernel value of `point` and each row of `x` to `out`.
    pub fn evaluate(self, point: &[f32], x: &Matrix, out: &mut [f32]) {
        out.fill(0.0);
        for (block, out) in out.chunks_mut(BLOCK_ROWS).enumerate() {
            vectorized(
                #[inline(always)]
                || {
                    for (&coordinate, column) in point.iter().zip(x.columns()) {
                        let values = &column[block * BLOCK_ROWS..];
                        if self.kind == KernelKind::Linear {
                            add_scaled(out, coordinate, values);
                            continue;
                        }
                        for (sum, value) in out.iter_mut().zip(values) {
                            *sum += (value - coordinate) * (value - coordinate);
                        }
                    }
                    if self.kind == KernelKind::Rbf {
                        for value in out {
                            // Smaller values would only produce subnormal products.
                            *value = exp((-self.gamma * *value).max(-40.0));
                        }
                    }
                },
            );
        }
    }

    /// The kernel value of `point` with itself.
    pub fn evaluate_diagonal(self, point: &[f32]) -> f32 {
        if self.kind == KernelKind::Rbf { 1.0 } else { point.iter().map(|value| value * value).sum() }
    }
}
