//! Numeric kernels on slices: SIMD vectors, the matrix product (GEMM) and parallel loops.
//!
//! The summation order depends only on the shapes, never on the thread count.

mod buffer;
mod gemm;
mod int8;
mod panels;
mod parallel;
mod reduce;
mod sparse;
mod tile;
mod vector;

pub(crate) use buffer::AlignedBuffer;
pub(crate) use gemm::{AxisOffsets, Gemm, LeftOperand};
pub(crate) use int8::INPUT_OFFSET;
pub(crate) use panels::{PanelLayout, transpose};
pub(crate) use parallel::{SharedSlice, parallel_for, parallel_for_chunks};
pub(crate) use reduce::{add_columns, sum_columns, sum_pairs, sum_shards};
pub use vector::exp;
pub(crate) use vector::{LaneRange, Vector, dispatch, for_each_vector, get_arch, vectorize};
