//! The 1-D convolution with kernel size 3 and stride 1 by Winograd's method, which needs under half the
//! multiplications.
//!
//! A sequence is divided into tiles. Each tile is transformed into `P` planes, in which the convolution is a batched
//! matrix product, and the result is transformed back. The backward pass is the transpose of each of these steps.

mod scheme;
mod tiling;

use std::marker::PhantomData;

use scheme::{F4x3, F6x3, Scheme, transpose_matrix};
use tiling::{Planes, Tiling};

use super::linear::{Linear, LinearInit};
use super::{BackwardPass, ForwardPass, Op};
use crate::kernel::{AlignedBuffer, Gemm, PanelLayout, transpose};
use crate::optimizer::Parameter;
use crate::plan::LayerPlan;

/// Whether the layer is wide and long enough to amortize the transforms, and its channels fill whole vectors.
pub(crate) fn is_winograd_efficient(plan: &LayerPlan) -> bool {
    let is_wide = |channels: usize| channels >= 32 && channels.is_multiple_of(16);
    is_wide(plan.input.channels()) && is_wide(plan.output.channels()) && plan.input.position_count() >= 3
}

/// Returns the operation with the tile size that needs the fewest multiplications for this sequence length.
pub(crate) fn new_winograd_conv(plan: &LayerPlan, weights: LinearInit) -> Box<dyn Op> {
    let length = plan.input.position_count();
    if 8 * length.div_ceil(6) < 6 * length.div_ceil(4) {
        Box::new(Winograd::<F6x3, 8>::new(plan, weights))
    } else {
        Box::new(Winograd::<F4x3, 6>::new(plan, weights))
    }
}

struct Winograd<W, const P: usize> {
    linear: Linear,
    /// The transformed kernel, with one matrix per plane.
    kernels: AlignedBuffer,
    length: usize,
    channels: usize,
    filters: usize,
    scheme: PhantomData<W>,
}

impl<W: Scheme<P>, const P: usize> Winograd<W, P> {
    fn new(plan: &LayerPlan, weights: LinearInit) -> Self {
        let (length, channels, filters) = (plan.input.position_count(), plan.input.channels(), weights.bias.len());
        let mut kernels = AlignedBuffer::default();
        Self::transform_kernel(weights.weight, PanelLayout::new(channels, filters), &mut kernels);
        Self { linear: Linear::unpacked(weights), kernels, length, channels, filters, scheme: PhantomData }
    }

    fn transform_kernel(taps: &[f32], layout: PanelLayout, planes: &mut AlignedBuffer) {
        let planes = Planes { data: planes.resize(P * layout.len()), layout };
        Tiling::for_kernel(layout).transform(
            taps,
            planes,
            #[inline(always)]
            || &W::MATRICES.kernel,
        );
    }

    /// The input tiling, whose tiles overlap, and the output tiling, whose tiles do not.
    fn get_tilings(&self) -> [Tiling; 2] {
        [
            Tiling::for_sequence(self.length, self.channels, P - 2, 1),
            Tiling::for_sequence(self.length, self.filters, P - 2, 0),
        ]
    }
}

impl<W: Scheme<P>, const P: usize> Op for Winograd<W, P> {
    fn forward(
        &self,
        ForwardPass { x, y, row_count: rows, saved: [inputs, _], scratch: [outputs, ..], .. }: ForwardPass,
    ) {
        let ([input_tiling, output_tiling], tile_count) = (self.get_tilings(), rows * self.length.div_ceil(P - 2));
        // In panels, the transpose that the backward pass reads is as sequential as the matrix.
        let layout = PanelLayout::new(tile_count, self.channels);
        input_tiling.transform(
            x,
            Planes { data: inputs.resize(P * layout.len()), layout },
            #[inline(always)]
            || &W::MATRICES.input,
        );
        let kernels = PanelLayout::new(self.channels, self.filters);
        Gemm { batch_count: P, ..Gemm::new(layout.as_left(inputs), &self.kernels, kernels) }
            .write_to(outputs.resize(P * tile_count * self.filters));
        let epilogue = Some((&*self.linear.bias.values, self.linear.slope));
        output_tiling.inverse_transform(
            outputs,
            y,
            epilogue,
            #[inline(always)]
            || &W::MATRICES.output,
        );
    }

    fn backward(
        &mut self,
        BackwardPass { dy, dx, row_count: rows, update, saved: [inputs, _], scratch, .. }: BackwardPass,
    ) {
        let ([input_tiling, output_tiling], tile_count) = (self.get_tilings(), rows * self.length.div_ceil(P - 2));
        let ([gradients, product, taps], channels, filters) = (scratch, self.channels, self.filters);
        let (layout, tap_len) = (PanelLayout::new(tile_count, filters), channels * filters);
        let planes = Planes { data: gradients.resize(P * layout.len()), layout };
        output_tiling.transform(
            dy,
            planes,
            #[inline(always)]
            || &const { transpose_matrix(W::MATRICES.output) },
        );

        Gemm {
            batch_count: P,
            ..Gemm::new(PanelLayout::new(tile_count, channels).as_left(inputs).transposed(), gradients, layout)
        }
        .write_to(product.resize(P * tap_len));
        if let Some(dx) = dx {
            for (weights, transposed) in
                self.linear.weight.values.chunks(tap_len).zip(taps.resize(3 * tap_len).chunks_mut(tap_len))
            {
                transpose(weights, filters, transposed);
            }
            // The inputs and the transformed kernel are no longer needed, so their cached buffers are reused.
            let transposed = PanelLayout::new(filters, channels);
            Self::transform_kernel(taps, transposed, &mut self.kernels);
            Gemm { batch_count: P, ..Gemm::new(layout.as_left(gradients), &self.kernels, transposed) }
                .write_to(inputs.resize(P * tile_count * channels));
            input_tiling.inverse_transform(
                inputs,
                dx,
                None,
                #[inline(always)]
                || &const { transpose_matrix(W::MATRICES.input) },
            );
        }

        let kernels = PanelLayout::new(channels, filters);
        Tiling::for_kernel(kernels).inverse_transform(
            product,
            taps.resize(3 * tap_len),
            None,
            #[inline(always)]
            || &const { transpose_matrix(W::MATRICES.kernel) },
        );
        self.linear.weight.apply_gradient(taps, update);
        self.linear.update_bias(dy, update, taps);
        Self::transform_kernel(&self.linear.weight.values, kernels, &mut self.kernels);
    }

    fn parameters(&mut self) -> Vec<&mut Parameter> {
        self.linear.parameters()
    }
}
