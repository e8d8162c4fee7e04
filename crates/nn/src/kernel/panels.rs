//! The packed layout of a matrix product's right operand. Weights are stored in it, so that no step repacks them.

use pulp::Simd;

use super::{
    AlignedBuffer, AxisOffsets, LaneRange, LeftOperand, Vector, dispatch, for_each_vector, parallel_for_chunks,
};

/// The maximum panel width over all instruction sets.
pub(super) const MAX_PANEL_WIDTH: usize = 64;

/// The width of a register tile in vectors: the most that leaves enough registers for six rows.
#[inline(always)]
pub(super) fn vectors_per_tile<S: Simd>(_: S) -> usize {
    if S::REGISTER_COUNT >= 32 { 4 } else { 2 }
}

/// A matrix divided into panels of `width` columns. Each panel is row-major, and the last is zero-padded.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PanelLayout {
    pub rows: usize,
    pub columns: usize,
    pub width: usize,
}

impl PanelLayout {
    pub fn new(rows: usize, columns: usize) -> Self {
        fn get_panel_width<S: Simd>(simd: S, columns: usize) -> usize {
            columns.div_ceil(S::F32_LANES).min(vectors_per_tile(simd)) * S::F32_LANES
        }
        Self { rows, columns, width: dispatch!(|simd| get_panel_width(simd, columns)) }
    }

    #[inline(always)]
    pub fn panel_count(self) -> usize {
        self.columns.div_ceil(self.width)
    }

    #[inline(always)]
    pub fn panel_len(self) -> usize {
        self.rows * self.width
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.panel_count() * self.panel_len()
    }

    /// The number of columns of `panel`, excluding padding.
    #[inline(always)]
    pub fn columns_in_panel(self, panel: usize) -> usize {
        self.width.min(self.columns - panel * self.width)
    }

    /// Views a matrix in this layout as a left operand.
    pub fn as_left(self, data: &[f32]) -> LeftOperand<'_> {
        static IDENTITY_OFFSETS: [usize; MAX_PANEL_WIDTH] = {
            let (mut offsets, mut index) = ([0; MAX_PANEL_WIDTH], 0);
            while index < MAX_PANEL_WIDTH {
                offsets[index] = index;
                index += 1;
            }
            offsets
        };
        let depth = AxisOffsets { pattern: &IDENTITY_OFFSETS[..self.width], stride: self.panel_len() };
        LeftOperand { data, rows: AxisOffsets::with_stride(self.width), depth }
    }

    /// Packs a row-major matrix into this layout.
    pub fn pack<'a>(self, matrix: &'a [f32], packed: &'a mut AlignedBuffer) -> &'a [f32] {
        self.pack_strided(matrix, self.columns, packed);
        packed
    }

    /// Packs a matrix whose rows are `stride` floats apart.
    pub fn pack_strided(self, matrix: &[f32], stride: usize, packed: &mut AlignedBuffer) {
        parallel_for_chunks(packed.resize(self.len()), self.panel_len(), self.len(), &|panel, packed| {
            dispatch!(|simd| self.pack_panel(
                simd,
                &matrix[panel * self.width..],
                stride,
                self.columns_in_panel(panel),
                packed
            ))
        });
    }

    /// Packs a small matrix whose columns are contiguous, and `stride` floats apart.
    pub fn pack_transposed(self, matrix: &[f32], stride: usize, packed: &mut AlignedBuffer) {
        let packed = packed.resize(self.len());
        packed[self.len() - self.panel_len()..].fill(0.0);
        for (panel, packed) in packed.chunks_exact_mut(self.panel_len()).enumerate() {
            let get_column = |column: usize| &matrix[(panel * self.width + column) * stride..][..self.rows];
            let (column_count, blocked_rows) = (self.columns_in_panel(panel), self.rows / 4 * 4);
            // Blocks of 4 by 4 compile to shuffles.
            for column in (0..column_count / 4 * 4).step_by(4) {
                let sources = [0, 1, 2, 3].map(|index| get_column(column + index).as_chunks::<4>().0);
                for block in 0..self.rows / 4 {
                    let values = sources.map(|source| source[block]);
                    for row in 0..4 {
                        packed[(4 * block + row) * self.width + column..][..4]
                            .copy_from_slice(&values.map(|values| values[row]));
                    }
                }
            }
            for column in if blocked_rows == self.rows { column_count / 4 * 4 } else { 0 }..column_count {
                for (row, &value) in get_column(column).iter().enumerate() {
                    packed[row * self.width + column] = value;
                }
            }
        }
    }

    #[inline(always)]
    fn pack_panel<S: Simd>(self, simd: S, matrix: &[f32], stride: usize, columns: usize, packed: &mut [f32]) {
        let (zero, lane, full_width) =
            (Vector::splat(simd, 0.0), LaneRange::full(simd), vectors_per_tile(simd) * S::F32_LANES);
        if columns == full_width {
            for (row, packed) in packed.chunks_exact_mut(full_width).enumerate() {
                let source = &matrix[row * stride..][..full_width];
                for start in (0..full_width).step_by(S::F32_LANES) {
                    lane.store(packed, start, lane.load(source, start));
                }
            }
            return;
        }
        for row in 0..self.rows {
            for start in (columns / S::F32_LANES * S::F32_LANES..self.width).step_by(S::F32_LANES) {
                lane.store(packed, row * self.width + start, zero);
            }
            for_each_vector(
                simd,
                columns,
                #[inline(always)]
                |lane| {
                    lane.store(packed, row * self.width, lane.load(matrix, row * stride));
                },
            );
        }
    }

    /// Unpacks a matrix in this layout to row-major order.
    pub fn unpack(self, packed: &[f32], matrix: &mut [f32]) {
        for (panel, packed) in packed.chunks_exact(self.panel_len()).enumerate() {
            let columns = self.columns_in_panel(panel);
            for (row, packed) in matrix.chunks_exact_mut(self.columns).zip(packed.chunks_exact(self.width)) {
                row[panel * self.width..][..columns].copy_from_slice(&packed[..columns]);
            }
        }
    }
}

/// Writes the transpose of a row-major matrix of `columns` columns.
pub(crate) fn transpose(matrix: &[f32], columns: usize, transposed: &mut [f32]) {
    const BLOCK_SIZE: usize = 8;
    let rows = matrix.len() / columns;
    parallel_for_chunks(transposed, 2 * BLOCK_SIZE * rows, 2 * matrix.len(), &|band, out| {
        let matrix = &matrix[band * 2 * BLOCK_SIZE..];
        let (blocked_rows, blocked_columns) =
            (rows / BLOCK_SIZE * BLOCK_SIZE, out.len() / rows / BLOCK_SIZE * BLOCK_SIZE);
        dispatch!(|_simd| for row in (0..blocked_rows).step_by(BLOCK_SIZE) {
            for column in (0..blocked_columns).step_by(BLOCK_SIZE) {
                let mut block = [[0.0; BLOCK_SIZE]; BLOCK_SIZE];
                for (i, line) in block.iter_mut().enumerate() {
                    line.copy_from_slice(&matrix[(row + i) * columns + column..][..BLOCK_SIZE]);
                }
                for j in 0..BLOCK_SIZE {
                    for (value, line) in out[(column + j) * rows + row..][..BLOCK_SIZE].iter_mut().zip(&block) {
                        *value = line[j];
                    }
                }
            }
        });
        for (column, out) in out.chunks_exact_mut(rows).enumerate() {
            for row in if column < blocked_columns { blocked_rows } else { 0 }..rows {
                out[row] = matrix[row * columns + column];
            }
        }
    });
}
