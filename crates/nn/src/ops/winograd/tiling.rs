//! Transforms between values in their natural order and their tiles in the Winograd domain.
#![allow(unsafe_code, clippy::needless_range_loop)]

use pulp::Simd;

use super::scheme::apply_matrix;
use crate::kernel::{LaneRange, PanelLayout, SharedSlice, Vector, dispatch, parallel_for};
use crate::ops::rows_per_task;

/// Consecutive matrices of one layout, with one row per tile.
pub(super) struct Planes<'a> {
    pub data: &'a mut [f32],
    pub layout: PanelLayout,
}

/// The division into tiles of items that each have `length` positions of `channels` floats.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    length: usize,
    channels: usize,
    /// The strides between items and between positions, in floats.
    item_stride: usize,
    position_stride: usize,
    /// The stride between tiles, in positions.
    tile_stride: usize,
    /// The number of positions by which a tile overlaps each neighbor.
    halo: usize,
}

impl Tiling {
    pub fn for_sequence(length: usize, channels: usize, tile_stride: usize, halo: usize) -> Self {
        Self { length, channels, item_stride: length * channels, position_stride: channels, tile_stride, halo }
    }

    /// The tiling of three kernel taps of this shape: each of their rows is an item of one tile.
    pub fn for_kernel(PanelLayout { rows, columns, .. }: PanelLayout) -> Self {
        Self {
            length: 3,
            channels: columns,
            item_stride: columns,
            position_stride: rows * columns,
            tile_stride: 3,
            halo: 0,
        }
    }

    /// Calls `body` with each tile's index and the offset of each of its positions that is inside the item. The tiles
    /// of one item are visited in order, on one thread.
    fn for_each_tile<const P: usize>(self, len: usize, body: &(dyn Fn(usize, [Option<usize>; P]) + Sync)) {
        let (item_count, tile_count) = (len / (self.length * self.channels), self.length.div_ceil(self.tile_stride));
        let rows_per_chunk = rows_per_task(self.length * self.channels);
        parallel_for(item_count.div_ceil(rows_per_chunk), 2 * len, &|task| {
            for item in task * rows_per_chunk..item_count.min((task + 1) * rows_per_chunk) {
                for tile in 0..tile_count {
                    let offsets = std::array::from_fn(|index| {
                        let position = (tile * self.tile_stride + index).wrapping_sub(self.halo);
                        let is_inside = position < self.length && index < self.tile_stride + 2 * self.halo;
                        is_inside.then(|| item * self.item_stride + position * self.position_stride)
                    });
                    body(item * tile_count + tile, offsets);
                }
            }
        });
    }

    /// Multiplies each tile by a matrix, which a closure returns so that the compiler can constant-fold its entries.
    pub fn transform<const P: usize>(
        self,
        values: &[f32],
        Planes { data, layout }: Planes,
        matrix: impl Fn() -> &'static [[f32; P]; P] + Sync,
    ) {
        let planes = SharedSlice::new(data);
        self.for_each_tile::<P>(values.len(), &|tile, offsets| {
            // SAFETY: each tile has its own row in every plane.
            dispatch!(|simd| unsafe { transform_tile(simd, matrix(), values, offsets, &planes, layout, tile) })
        });
    }

    /// The transpose of [`Self::transform`], from row-major planes. `epilogue` is a bias and the slope of an
    /// activation.
    pub fn inverse_transform<const P: usize>(
        self,
        planes: &[f32],
        values: &mut [f32],
        epilogue: Option<(&[f32], f32)>,
        matrix: impl Fn() -> &'static [[f32; P]; P] + Sync,
    ) {
        let (len, values) = (values.len(), SharedSlice::new(values));
        self.for_each_tile::<P>(len, &|tile, offsets| {
            // SAFETY: only tiles of one item share positions, and those are visited sequentially on one thread.
            dispatch!(|simd| unsafe {
                self.inverse_transform_tile(simd, matrix(), planes, tile, &values, offsets, epilogue)
            })
        });
    }

    /// # Safety
    /// The caller must have exclusive access to the tile's positions in `values`.
    #[inline(always)]
    #[allow(clippy::too_many_arguments)]
    unsafe fn inverse_transform_tile<S: Simd, const P: usize>(
        self,
        simd: S,
        matrix: &[[f32; P]; P],
        planes: &[f32],
        tile: usize,
        values: &SharedSlice,
        offsets: [Option<usize>; P],
        epilogue: Option<(&[f32], f32)>,
    ) {
        let (lane, plane_len) = (LaneRange::full(simd), planes.len() / P);
        // Unless this is an item's first tile, the previous tile has already written its first two positions.
        let overlaps = self.halo > 0 && offsets[0].is_some();
        for column in (0..self.channels).step_by(S::F32_LANES) {
            let mut vectors = [Vector::splat(simd, 0.0); P];
            for plane in 0..P {
                vectors[plane] = lane.load(planes, plane * plane_len + tile * self.channels + column);
            }
            let vectors = apply_matrix(simd, matrix, vectors);
            for index in 0..P {
                let Some(offset) = offsets[index] else { continue };
                // SAFETY: guaranteed by the caller.
                let out = unsafe { values.slice_mut(offset + column, S::F32_LANES) };
                match epilogue {
                    Some((bias, slope)) => {
                        lane.store(out, 0, (vectors[index] + lane.load(bias, column)).leaky_relu(slope))
                    }
                    None if index < 2 && overlaps => lane.accumulate(out, 0, vectors[index]),
                    None => lane.store(out, 0, vectors[index]),
                }
            }
        }
    }
}

/// # Safety
/// The caller must have exclusive access to the tile's row of every plane.
#[inline(always)]
unsafe fn transform_tile<S: Simd, const P: usize>(
    simd: S,
    matrix: &[[f32; P]; P],
    values: &[f32],
    offsets: [Option<usize>; P],
    planes: &SharedSlice,
    layout: PanelLayout,
    tile: usize,
) {
    let (lane, plane_len) = (LaneRange::full(simd), layout.len());
    for panel in 0..layout.panel_count() {
        for column in (0..layout.columns_in_panel(panel)).step_by(S::F32_LANES) {
            let mut vectors = [Vector::splat(simd, 0.0); P];
            for index in 0..P {
                if let Some(offset) = offsets[index] {
                    vectors[index] = lane.load(values, offset + panel * layout.width + column);
                }
            }
            let (vectors, tile_offset) =
                (apply_matrix(simd, matrix, vectors), panel * layout.panel_len() + tile * layout.width + column);
            for plane in 0..P {
                // SAFETY: guaranteed by the caller.
                lane.store(
                    unsafe { planes.slice_mut(plane * plane_len + tile_offset, S::F32_LANES) },
                    0,
                    vectors[plane],
                );
            }
        }
    }
}
