//! Queries on the k-d tree.
//!
//! On uniformly distributed rows the bounding boxes prune little, and a search is bound by memory latency. So a query
//! that exceeds its leaf budget is deferred, and all deferred queries then [sweep](super::sweep) the leaves together.

use rayon::prelude::*;

use super::sweep::Sweep;
use super::{KdTree, MAX_LEAF_SIZE, Neighbor, Node, pad_rows};
use crate::control::WorkContext;
use crate::math::{LANES, Lanes, sum_lanes, vectorized};
use crate::{Matrix, Result};

/// A query may visit one leaf per this many nodes, and at least this many leaves.
const LEAF_BUDGET: usize = 64;
/// Once nearly all of at least this many queries were deferred, the rest visit only this many leaves, for an initial
/// bound.
const PROBE_LEAVES: usize = 8;
/// The number of queries per parallel task.
const QUERIES_PER_TASK: usize = 256;

/// Buffers that searches reuse.
#[derive(Default)]
pub(crate) struct SearchScratch {
    stack: Vec<(f32, usize)>,
    results: Vec<QueryResult>,
}

/// The current result of one query.
#[derive(Default)]
pub(super) struct QueryResult {
    nearest: Vec<Neighbor>,
    /// The squared distance that a point must not exceed to be a neighbor.
    pub max_distance: f32,
}

/// A box distance is summed in a different order than a point distance, so it may be slightly too large.
fn can_prune(box_distance: f32, max_distance: f32) -> bool {
    box_distance * 0.9999 > max_distance
}

/// Computes the squared distances from a query to the points of a leaf of `GROUPS` vectors of points.
#[inline(always)]
fn compute_leaf_distances<const GROUPS: usize>(
    query: &[f32],
    constant_distance: f32,
    columns: &[u32],
    values: &[Lanes],
    out: &mut [Lanes],
) {
    let mut sums = [[constant_distance; LANES]; GROUPS];
    for (&column, values) in columns.iter().zip(values.as_chunks::<GROUPS>().0) {
        let value = query[column as usize];
        for (sums, values) in sums.iter_mut().zip(values) {
            *sums = std::array::from_fn(|lane| sums[lane] + (values[lane] - value) * (values[lane] - value));
        }
    }
    out[..GROUPS].copy_from_slice(&sums);
}

impl KdTree {
    /// Sums the square of `term(query value, low, high)` over the columns of a node's bounding box.
    #[inline(always)]
    fn sum_squares_over_box(&self, node: usize, query: &[Lanes], term: impl Fn(f32, f32, f32) -> f32) -> f32 {
        let mut sums = [0.0; LANES];
        for ([low, high], query) in self.get_bounds(node).iter().zip(query) {
            let terms: Lanes = std::array::from_fn(|lane| term(query[lane], low[lane], high[lane]));
            sums = std::array::from_fn(|lane| sums[lane] + terms[lane] * terms[lane]);
        }
        sum_lanes(sums)
    }

    /// The squared distance to a node's bounding box.
    #[inline(always)]
    fn distance_to_box(&self, node: usize, query: &[Lanes]) -> f32 {
        self.sum_squares_over_box(node, query, |value, low, high| {
            let clamped_low = if value > low { value } else { low };
            value - if clamped_low < high { clamped_low } else { high }
        })
    }

    /// Returns, for each row of `x`, its `k` nearest rows (or all, if there are fewer) by ascending distance.
    pub fn find_nearest<'a>(
        &self,
        x: &Matrix,
        k: usize,
        scratch: &'a mut SearchScratch,
    ) -> impl Iterator<Item = &'a [Neighbor]> + use<'a> {
        self.find_nearest_padded(&pad_rows(x, &Vec::from_iter(0..x.row_count() as u32)), k, scratch)
    }

    fn find_nearest_padded<'a>(
        &self,
        queries: &[Lanes],
        k: usize,
        scratch: &'a mut SearchScratch,
    ) -> impl Iterator<Item = &'a [Neighbor]> + use<'a> {
        let SearchScratch { stack, results: found } = scratch;
        found.resize_with(queries.len() / self.vectors_per_row, Default::default);
        let mut unfinished = Vec::new();
        vectorized(
            #[inline(always)]
            || {
                for (position, (query, found)) in queries.chunks(self.vectors_per_row).zip(found.iter_mut()).enumerate()
                {
                    let expects_sweep = position >= PROBE_LEAVES && unfinished.len() * 8 >= position * 7;
                    let leaf_budget =
                        if expects_sweep { PROBE_LEAVES } else { LEAF_BUDGET.max(self.nodes.len() / LEAF_BUDGET) };
                    if !self.search_tree(query, (k, leaf_budget), stack, found) {
                        // The distance bound stays valid, and the sweep finds these rows again.
                        found.nearest.clear();
                        unfinished.push((query, found));
                    }
                }
            },
        );
        if !unfinished.is_empty() {
            pulp::Arch::new().dispatch(Sweep { tree: self, queries: unfinished, k });
        }
        found.iter().map(|found| &found.nearest[..])
    }

    /// Searches depth-first, nearer child first, in at most `leaf_budget` leaves. Returns whether the search completed.
    #[inline(always)]
    fn search_tree(
        &self,
        query: &[Lanes],
        (k, mut leaf_budget): (usize, usize),
        stack: &mut Vec<(f32, usize)>,
        found: &mut QueryResult,
    ) -> bool {
        stack.clear();
        stack.push((0.0, 0));
        found.nearest.clear();
        found.max_distance = f32::INFINITY;
        while let Some((box_distance, node)) = stack.pop() {
            match self.nodes[node] {
                _ if can_prune(box_distance, found.max_distance) => {}
                Node::Split { right } => {
                    let (left, right) = (
                        (self.distance_to_box(node + 1, query), node + 1),
                        (self.distance_to_box(right, query), right),
                    );
                    stack.extend(if left.0 <= right.0 { [right, left] } else { [left, right] });
                }
                Node::Leaf { .. } if leaf_budget == 0 => return false,
                Node::Leaf { .. } => {
                    leaf_budget -= 1;
                    self.visit_leaf(node, query, k, found);
                }
            }
        }
        true
    }

    /// Adds the points of a leaf to the result. Does nothing for other nodes.
    #[inline(always)]
    pub(super) fn visit_leaf(
        &self,
        node: usize,
        query: &[Lanes],
        k: usize,
        QueryResult { nearest, max_distance }: &mut QueryResult,
    ) {
        let Node::Leaf { first, points, columns, values } = &self.nodes[node] else { return };
        let constant_distance =
            self.sum_squares_over_box(node, query, |value, low, high| if low < high { 0.0 } else { value - low });
        let (flat, mut distances) = (query.as_flattened(), [[0.0; LANES]; MAX_LEAF_SIZE / LANES]);
        match points.div_ceil(LANES) {
            1 => compute_leaf_distances::<1>(flat, constant_distance, columns, values, &mut distances),
            2 => compute_leaf_distances::<2>(flat, constant_distance, columns, values, &mut distances),
            3 => compute_leaf_distances::<3>(flat, constant_distance, columns, values, &mut distances),
            _ => compute_leaf_distances::<{ MAX_LEAF_SIZE / LANES }>(
                flat,
                constant_distance,
                columns,
                values,
                &mut distances,
            ),
        }
        let distances = distances.as_flattened();
        if distances[..*points].iter().fold(false, |any, &squared_distance| any | (squared_distance <= *max_distance)) {
            for (point, &squared_distance) in distances[..*points].iter().enumerate() {
                if squared_distance <= *max_distance {
                    *max_distance =
                        insert_neighbors(nearest, k, squared_distance, self.get_rows(first + point)).min(*max_distance);
                }
            }
        }
    }

    /// Returns the `k` nearest other rows of each of `query_rows`. `x` is the indexed matrix, and has more than `k`
    /// rows.
    pub fn find_nearest_within(
        &self,
        x: &Matrix,
        query_rows: &[u32],
        k: usize,
        context: WorkContext<'_>,
    ) -> Result<Vec<Neighbor>> {
        let mut output_indices = vec![None; x.row_count()];
        query_rows.iter().zip(0_u32..).for_each(|(&row, position)| output_indices[row as usize] = Some(position));
        let is_queried =
            |&point: &usize| self.get_rows(point).iter().any(|&row| output_indices[row as usize].is_some());
        // In leaf order, each query finds the leaves of the previous query in the cache.
        let points: Vec<usize> = (0..self.starts.len() - 1).filter(is_queried).collect();
        let queries = pad_rows(x, &points.iter().map(|&point| self.get_rows(point)[0]).collect::<Vec<_>>());
        let mut found = vec![Neighbor::default(); points.len() * (k + 1)];
        let completed = std::sync::atomic::AtomicUsize::new(0);
        found
            .par_chunks_mut(QUERIES_PER_TASK * (k + 1))
            .zip(queries.par_chunks(QUERIES_PER_TASK * self.vectors_per_row))
            .try_for_each(|(found, queries)| {
                for (target, nearest) in
                    found.chunks_mut(k + 1).zip(self.find_nearest_padded(queries, k + 1, &mut SearchScratch::default()))
                {
                    target.copy_from_slice(nearest);
                }
                let completed = completed.fetch_add(QUERIES_PER_TASK, std::sync::atomic::Ordering::Relaxed);
                context.control.report_progress(context.task_name, completed, points.len(), "");
                context.control.check_interrupted()
            })?;
        let mut out = vec![Neighbor::default(); query_rows.len() * k];
        for (&point, found) in points.iter().zip(found.chunks(k + 1)) {
            for (row, position) in
                self.get_rows(point).iter().filter_map(|&row| Some((row, output_indices[row as usize]?)))
            {
                let others = found.iter().filter(|neighbor| neighbor.row != row);
                out[position as usize * k..][..k]
                    .iter_mut()
                    .zip(others)
                    .for_each(|(target, &neighbor)| *target = neighbor);
            }
        }
        Ok(out)
    }
}

/// Inserts the rows of one point into the sorted list of the `k` nearest, and returns the new distance bound.
#[inline(always)]
fn insert_neighbors(found: &mut Vec<Neighbor>, k: usize, squared_distance: f32, rows: &[u32]) -> f32 {
    for &row in rows {
        let neighbor = Neighbor { squared_distance, row };
        if found.len() < k {
            found.push(neighbor);
        } else if neighbor >= found[k - 1] {
            break;
        }
        let mut position = found.len() - 1;
        while position > 0 && neighbor < found[position - 1] {
            found[position] = found[position - 1];
            position -= 1;
        }
        found[position] = neighbor;
    }
    found.get(k - 1).map_or(f32::INFINITY, |farthest| farthest.squared_distance)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn assert_matches_brute_force(values: &[f32], width: usize, k: usize) {
        let queries: Vec<f32> = values.iter().take(20 * width).map(|value| value + 1.0).rev().collect();
        let (index, mut scratch) = (KdTree::new(&Matrix::from_row_major(values, width)), SearchScratch::default());
        for (query, found) in
            queries.chunks(width).zip(index.find_nearest(&Matrix::from_row_major(&queries, width), k, &mut scratch))
        {
            let distance = |row: &[f32]| row.iter().zip(query).map(|(a, b)| (a - b) * (a - b)).sum();
            let mut distances: Vec<_> = values
                .chunks(width)
                .zip(0..)
                .map(|(values, row)| Neighbor { squared_distance: distance(values), row })
                .collect();
            distances.sort_by(|a, b| a.partial_cmp(b).unwrap());
            assert_eq!(found, &distances[..k.min(distances.len())]);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 40, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// Small integers give many duplicates and ties, and exact distances.
        #[test]
        fn search_matches_brute_force(width in 1_usize..20, k in 1_usize..9, cells in prop::collection::vec(0_u8..4, 20..4000)) {
            let values: Vec<f32> = cells[..cells.len() / width * width].iter().map(|&cell| f32::from(cell * cell)).collect();
            assert_matches_brute_force(&values, width, k);
        }
    }

    #[test]
    fn sweep_fallback_matches_brute_force_on_uniform_rows() {
        let mut rng = crate::math::new_rng(1, 0);
        // At a large offset, the dot-product form loses all the digits that distinguish neighbors.
        for offset in [0.0, -2.0, 300.0, 1e6] {
            let values = (0..12_000 * 24).map(|_| offset + f32::from(rand::RngExt::random_range(&mut rng, 0_u8..4)));
            assert_matches_brute_force(&values.collect::<Vec<_>>(), 24, 7);
        }
    }
}
