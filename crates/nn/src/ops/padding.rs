//! Zero-padded copies of rows, in which a convolution's windows are plain offsets.

use super::rows_per_task;
use crate::Shape;
use crate::kernel::{AlignedBuffer, AxisOffsets, LeftOperand, dispatch, for_each_vector, parallel_for_chunks};
use crate::plan::LayerPlan;

/// The geometry of a convolution along one axis, in positions.
#[derive(Clone, Copy)]
struct AxisGeometry {
    /// The number of positions that are copied in, the index of the first, and the distance between them.
    count: usize,
    origin: usize,
    spacing: usize,
    /// The number of windows, their length and their stride.
    window_count: usize,
    kernel: usize,
    stride: usize,
}

impl AxisGeometry {
    fn padded_len(self) -> usize {
        ((self.window_count - 1) * self.stride + self.kernel).max(self.origin + (self.count - 1) * self.spacing + 1)
    }

    /// The layout of the output gradient in which a convolution with the reversed kernel yields the input gradient.
    fn reversed(self) -> Self {
        let Self { count, origin, window_count: windows, kernel, stride, .. } = self;
        Self { count: windows, origin: kernel - 1 - origin, spacing: stride, window_count: count, kernel, stride: 1 }
    }
}

pub(super) struct PaddedLayout {
    /// The number of floats in one padded row.
    pub row_len: usize,
    /// The start offset of each window.
    pub window_offsets: Vec<usize>,
    /// The target offset of each copied run of `run_len` floats. The runs are contiguous in the source.
    run_offsets: Vec<usize>,
    run_len: usize,
    /// The offsets within one line of a window, and the stride between lines.
    line_offsets: Vec<usize>,
    line_stride: usize,
}

impl PaddedLayout {
    /// Returns the layouts of a convolution's input and of its output gradient.
    pub fn for_convolution(plan: &LayerPlan, kernel: usize, stride: usize) -> [Self; 2] {
        let make_axis = |count: usize, kernel: usize| {
            let windows = count.div_ceil(stride);
            let origin = ((windows - 1) * stride + kernel).saturating_sub(count) / 2;
            AxisGeometry { count, origin, spacing: 1, window_count: windows, kernel, stride }
        };
        let [height, width] = plan.input.spatial_size();
        let axes = [
            make_axis(height, if matches!(plan.input, Shape::Image(..)) { kernel } else { 1 }),
            make_axis(width, kernel),
        ];
        [Self::new(axes, plan.input.channels()), Self::new(axes.map(AxisGeometry::reversed), plan.output.channels())]
    }

    fn new([vertical, horizontal]: [AxisGeometry; 2], channels: usize) -> Self {
        let line_stride = horizontal.padded_len() * channels;
        let get_offset = |y: usize, x: usize| y * line_stride + x * channels;
        let positions_per_run = if horizontal.spacing == 1 { horizontal.count } else { 1 };
        let (mut windows, mut runs) = (Vec::new(), Vec::new());
        for y in 0..vertical.window_count {
            windows
                .extend((0..horizontal.window_count).map(|x| get_offset(y * vertical.stride, x * horizontal.stride)));
        }
        for y in 0..vertical.count {
            let starts = (0..horizontal.count).step_by(positions_per_run);
            runs.extend(starts.map(|x| {
                get_offset(vertical.origin + y * vertical.spacing, horizontal.origin + x * horizontal.spacing)
            }));
        }
        let line = (0..horizontal.kernel * channels).collect();
        Self {
            row_len: vertical.padded_len() * line_stride,
            window_offsets: windows,
            run_offsets: runs,
            run_len: positions_per_run * channels,
            line_offsets: line,
            line_stride,
        }
    }

    /// Copies rows into `padded`. Only this layout may use that buffer, so that its padding keeps its value, initially
    /// zero.
    pub fn copy_rows(&self, source: &[f32], rows: usize, padded: &mut AlignedBuffer) {
        let (width, rows_per_chunk) = (source.len() / rows, rows_per_task(self.row_len));
        parallel_for_chunks(
            padded.resize(rows * self.row_len),
            rows_per_chunk * self.row_len,
            source.len(),
            &|task, padded| {
                dispatch!(|simd| for (row, padded) in padded.chunks_exact_mut(self.row_len).enumerate() {
                    let source = &source[(task * rows_per_chunk + row) * width..];
                    // A flat row may be shorter than the image that it is padded to.
                    for (source_offset, &target_offset) in (0..width).step_by(self.run_len).zip(&self.run_offsets) {
                        for_each_vector(
                            simd,
                            self.run_len.min(width - source_offset),
                            #[inline(always)]
                            |lane| {
                                lane.store(padded, target_offset, lane.load(source, source_offset));
                            },
                        );
                    }
                })
            },
        );
    }

    /// The im2col matrix, with one window of one input row in each of its rows.
    pub fn as_left_operand<'a>(&'a self, padded: &'a [f32]) -> LeftOperand<'a> {
        let rows = AxisOffsets { pattern: &self.window_offsets, stride: self.row_len };
        LeftOperand { data: padded, rows, depth: AxisOffsets { pattern: &self.line_offsets, stride: self.line_stride } }
    }
}
