//! A batched scan of all leaves for many queries.
//!
//! A squared distance is `|q|² + |p|² - 2 q·p`. With one query per lane, those products are several times cheaper than
//! differences, but suffer from cancellation. So they only prune leaves, and the remaining leaves are visited as in a
//! tree search.

use pulp::bytemuck::{cast_slice, cast_slice_mut};
use pulp::{Simd, WithSimd};

use super::search::QueryResult;
use super::{KdTree, MAX_LEAF_SIZE, Node};
use crate::math::{LANES, Lanes};

/// The register tile: the vectors of queries, and the points, whose products are accumulated together.
const QUERY_VECTORS: usize = 2;
const POINTS_PER_TILE: usize = 4;
/// Above this `|q|²`, a product with a nearby point could overflow.
const MAX_SQUARED_NORM: f32 = 1e30;

/// One value for each query of a block.
type QueryBlock<S> = [<S as Simd>::f32s; QUERY_VECTORS];

/// The deferred queries for the `k` nearest neighbors.
pub(super) struct Sweep<'a> {
    pub tree: &'a KdTree,
    pub queries: Vec<(&'a [Lanes], &'a mut QueryResult)>,
    pub k: usize,
}

impl WithSimd for Sweep<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { tree, mut queries, k } = self;
        let (block_size, width, zeros) =
            (QUERY_VECTORS * S::F32_LANES, tree.vectors_per_row * LANES, [simd.splat_f32s(0.0); QUERY_VECTORS]);
        let mut blocks = vec![zeros; queries.len().div_ceil(block_size) * width];
        for (position, (query, _)) in queries.iter().enumerate() {
            for (block, &value) in blocks[position / block_size * width..].iter_mut().zip(query.as_flattened()) {
                cast_slice_mut(block)[position % block_size] = value;
            }
        }
        // Unused lanes get a negative bound, which no distance meets.
        let mut max_distances = vec![[simd.splat_f32s(-1.0); QUERY_VECTORS]; queries.len().div_ceil(block_size)];
        cast_slice_mut(&mut max_distances)
            .iter_mut()
            .zip(&queries)
            .for_each(|(max_distance, query)| *max_distance = query.1.max_distance);
        // Less than 1 by more than the relative rounding error of either form of a distance.
        let safety_factor = 1.0 - 4.0 * (width + 8) as f32 * f32::EPSILON;
        for (leaf, node) in tree.nodes.iter().enumerate() {
            let Node::Leaf { points, columns, values, .. } = node else { continue };
            let mut norms = None;
            for ((queries, block), max_distances) in
                queries.chunks_mut(block_size).zip(blocks.chunks(width)).zip(&mut max_distances)
            {
                let mut candidates = mask_within_bounds::<S>(
                    &bound_box_distances(simd, block, tree.get_bounds(leaf), safety_factor),
                    max_distances,
                );
                if candidates.count_ones() as usize > block_size / 8 {
                    let norms = match &norms {
                        Some(norms) => norms,
                        None => norms.insert(compute_squared_norms(simd, values, *points)),
                    };
                    let norms = &norms[..points.next_multiple_of(POINTS_PER_TILE)];
                    candidates &= mask_within_bounds::<S>(
                        &bound_leaf_distances(simd, block, columns, values, norms, safety_factor),
                        max_distances,
                    );
                }
                while candidates != 0 {
                    let lane = candidates.trailing_zeros() as usize;
                    let (query, found) = &mut queries[lane];
                    tree.visit_leaf(leaf, query, k, found);
                    cast_slice_mut(max_distances)[lane] = found.max_distance;
                    candidates &= candidates - 1;
                }
            }
        }
    }
}

/// Returns a bit mask of the queries whose distance is within their bound.
#[inline(always)]
fn mask_within_bounds<S: Simd>(distances: &QueryBlock<S>, max_distances: &QueryBlock<S>) -> u32 {
    let lanes = cast_slice::<_, f32>(distances).iter().zip(cast_slice::<_, f32>(max_distances)).enumerate();
    lanes.fold(0, |bits, (lane, (distance, max_distance))| bits | u32::from(distance <= max_distance) << lane)
}

/// For each query, a lower bound on its squared distance to a bounding box.
#[inline(always)]
fn bound_box_distances<S: Simd>(
    simd: S,
    block: &[QueryBlock<S>],
    bounds: &[[Lanes; 2]],
    safety_factor: f32,
) -> QueryBlock<S> {
    let mut sums = [simd.splat_f32s(0.0); QUERY_VECTORS];
    for ([lows, highs], block) in bounds.iter().zip(block.as_chunks::<LANES>().0) {
        for ((&low, &high), queries) in lows.iter().zip(highs).zip(block) {
            for (sum, &queries) in sums.iter_mut().zip(queries) {
                let inside = simd.min_f32s(simd.max_f32s(queries, simd.splat_f32s(low)), simd.splat_f32s(high));
                let box_distance = simd.sub_f32s(queries, inside);
                *sum = simd.mul_add_e_f32s(box_distance, box_distance, *sum);
            }
        }
    }
    for sum in &mut sums {
        *sum = simd.mul_f32s(*sum, simd.splat_f32s(safety_factor));
    }
    sums
}

/// `|p|²` for each point of a leaf, padded with infinity.
#[inline(always)]
fn compute_squared_norms<S: Simd>(simd: S, values: &[Lanes], points: usize) -> [f32; MAX_LEAF_SIZE] {
    let mut norms = [0.0; MAX_LEAF_SIZE];
    for values in values.chunks_exact(points.div_ceil(LANES)) {
        for (norm, &value) in S::as_mut_simd_f32s(&mut norms).0.iter_mut().zip(S::as_simd_f32s(values.as_flattened()).0)
        {
            *norm = simd.mul_add_e_f32s(value, value, *norm);
        }
    }
    norms[points..].fill(f32::INFINITY);
    norms
}

/// For each query, a lower bound on its squared distance to every point of a leaf.
#[inline(always)]
fn bound_leaf_distances<S: Simd>(
    simd: S,
    block: &[QueryBlock<S>],
    columns: &[u32],
    values: &[Lanes],
    norms: &[f32],
    safety_factor: f32,
) -> QueryBlock<S> {
    let (zero, stride) = (simd.splat_f32s(0.0), norms.len().next_multiple_of(LANES) / POINTS_PER_TILE);
    let (values, mut min_distances) =
        (values.as_flattened().as_chunks::<POINTS_PER_TILE>().0, [simd.splat_f32s(f32::INFINITY); QUERY_VECTORS]);
    for (tile, norms) in norms.as_chunks::<POINTS_PER_TILE>().0.iter().enumerate() {
        let mut products = [[zero; QUERY_VECTORS]; POINTS_PER_TILE];
        for (position, &column) in columns.iter().enumerate() {
            let (queries, values) = (block[column as usize], values[position * stride + tile]);
            for (products, value) in products.iter_mut().zip(values) {
                for (product, queries) in products.iter_mut().zip(queries) {
                    *product = simd.mul_add_e_f32s(queries, simd.splat_f32s(value), *product);
                }
            }
        }
        for (products, norm) in products.into_iter().zip(norms) {
            for (min_distances, product) in min_distances.iter_mut().zip(products) {
                let partial =
                    simd.mul_add_e_f32s(product, simd.splat_f32s(-2.0), simd.splat_f32s(safety_factor * norm));
                *min_distances =
                    simd.select_f32s(simd.less_than_f32s(partial, *min_distances), partial, *min_distances);
            }
        }
    }
    let mut query_norms = [zero; QUERY_VECTORS];
    for &column in columns {
        for (query_norms, queries) in query_norms.iter_mut().zip(block[column as usize]) {
            *query_norms = simd.mul_add_e_f32s(queries, queries, *query_norms);
        }
    }
    for (min_distances, query_norms) in min_distances.iter_mut().zip(query_norms) {
        let distance = simd.mul_add_e_f32s(query_norms, simd.splat_f32s(safety_factor), *min_distances);
        *min_distances =
            simd.select_f32s(simd.less_than_f32s(query_norms, simd.splat_f32s(MAX_SQUARED_NORM)), distance, zero);
    }
    min_distances
}
