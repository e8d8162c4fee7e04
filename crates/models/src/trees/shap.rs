//! Exact Shapley values of trees: TreeSHAP, as in Lundberg, Erion and Lee, "Consistent Individualized Feature
//! Attribution for Tree Ensembles". An absent column follows both children, weighted by their covers.
//!
//! On the path to a leaf, let `q` be the fraction of the rows that pass a column's splits, and let `o` be 1 if the
//! explained row passes them and otherwise 0. With `f(t) = q (1 - t) + o t`, the column's share of the leaf's value is
//! the integral from 0 to 1 of `(o - q) / f(t)` times the product of every column's `f(t)`. That is a polynomial, so
//! Gauss-Legendre quadrature with a few points is exact. Products propagate down the tree and sums up, with no branch
//! that depends on the row, so many rows are processed in SIMD lanes.

use super::{Ensemble, SplitRule, Tree};
use crate::Matrix;
use crate::math::vectorized;

/// The number of rows that traverse a tree together.
const LANES: usize = 64;

/// The edge from a split to one of its children.
#[derive(Clone, Copy, Debug)]
struct Edge {
    /// The child's depth, and that of the nearest edge above it whose column is in the same group (0 if there is none).
    level: u8,
    previous_level: u8,
    goes_right: bool,
    rule: SplitRule,
    column: u32,
    group: u32,
    threshold: f32,
    /// The fraction of the split's rows that take this edge, and `q` before it.
    cover_fraction: f32,
    previous_fraction: f32,
    /// The offset of the child's values, if it is a leaf.
    leaf: Option<u32>,
}

#[derive(Clone, Debug)]
struct TreePaths {
    /// In preorder.
    edges: Vec<Edge>,
    values: Vec<f32>,
    /// The number of quadrature points that is exact for the path with the most groups.
    point_count: usize,
}

/// A tree ensemble compiled for TreeSHAP.
#[derive(Clone, Debug)]
pub struct TreeExplainer {
    trees: Vec<TreePaths>,
    leaf_width: usize,
    /// Each score's mean over the training rows.
    means: Vec<f64>,
    /// The points and weights of each size of quadrature.
    quadratures: Vec<Vec<[f32; 2]>>,
    group_count: usize,
    level_count: usize,
}

/// The points and weights of Gauss-Legendre quadrature from 0 to 1.
fn gauss_legendre(count: usize) -> Vec<[f32; 2]> {
    let n = count as f64;
    let root = |index: usize| {
        let (mut x, mut slope) = ((std::f64::consts::PI * (index as f64 + 0.75) / (n + 0.5)).cos(), 1.0);
        for _ in 0..8 {
            let next =
                |(value, lower): (f64, f64), k: f64| (((2.0 * k + 1.0) * x * value - k * lower) / (k + 1.0), value);
            let (value, lower) = (0..count).map(|k| k as f64).fold((1.0, 0.0), next);
            slope = n * (x * value - lower) / (x * x - 1.0);
            x -= value / slope;
        }
        [(1.0 - x) / 2.0, 1.0 / ((1.0 - x * x) * slope * slope)].map(|number| number as f32)
    };
    (0..count).map(root).collect()
}

impl TreePaths {
    /// Also adds the tree's mean values to `means`.
    fn new(tree: &Tree, groups: &[usize], means: &mut [f64]) -> Self {
        let (links, width) = (tree.compute_links(), means.len());
        let (mut edges, mut path, mut max_groups) = (Vec::new(), Vec::<Edge>::new(), 1);
        let mut stack = vec![(0, None::<Edge>, 1.0)];
        while let Some((node, edge, path_fraction)) = stack.pop() {
            path.truncate(edge.map_or(0, |edge| usize::from(edge.level) - 1));
            path.extend(edge);
            edges.extend(edge);
            let Some((column, rule, threshold)) = tree.get_split(node) else {
                let values = &tree.values[links[node] * width..];
                means.iter_mut().zip(values).for_each(|(mean, &value)| *mean += path_fraction * f64::from(value));
                max_groups = max_groups.max(path.iter().filter(|edge| edge.previous_level == 0).count());
                continue;
            };
            let (group, children) = (groups[column] as u32, [node + 1, links[node]]);
            let previous = path.iter().rfind(|edge| edge.group == group);
            let covers = children.map(|child| f64::from(tree.covers[child]).max(1e-30));
            for (side, child) in children.into_iter().enumerate().rev() {
                let fraction = covers[side] / (covers[0] + covers[1]);
                let edge = Edge {
                    level: path.len() as u8 + 1,
                    previous_level: previous.map_or(0, |edge| edge.level),
                    goes_right: side == 1,
                    rule,
                    column: column as u32,
                    group,
                    threshold,
                    cover_fraction: fraction as f32,
                    previous_fraction: previous.map_or(1.0, |edge| edge.previous_fraction * edge.cover_fraction),
                    leaf: tree.get_split(child).is_none().then(|| (links[child] * width) as u32),
                };
                stack.push((child, Some(edge), path_fraction * fraction));
            }
        }
        Self { edges, values: tree.values.0.clone(), point_count: max_groups.div_ceil(2) }
    }
}

/// The traversal state of `N` rows in one tree.
struct Traversal<const N: usize> {
    columns: Vec<[f32; N]>,
    /// For each level: `o`; at each point the product so far, and the sum over the leaves below; and the edge.
    passes: Vec<[f32; N]>,
    products: Vec<[f32; N]>,
    sums: Vec<[f32; N]>,
    open_edges: Vec<Edge>,
    attributions: Vec<[f32; N]>,
}

/// Selects per lane: `follows` if the row takes the edge, `diverges` if it first leaves its group's path here, and
/// otherwise `diverged`.
#[inline(always)]
fn select_by_case<const N: usize>(
    passes: &[f32; N],
    passed: &[f32; N],
    [follows, diverges, diverged]: [f32; 3],
) -> [f32; N] {
    let mut chosen = [0.0; N];
    for lane in 0..N {
        let otherwise = if passed[lane] > 0.0 { diverges } else { diverged };
        chosen[lane] = if passes[lane] > 0.0 { follows } else { otherwise };
    }
    chosen
}

impl<const N: usize> Traversal<N> {
    /// `weights` has a factor for each of a leaf's values.
    #[inline(always)]
    fn traverse_tree(&mut self, tree: &TreePaths, points: &[[f32; 2]], weights: &[(usize, [f32; N])]) {
        self.products[..points.len()].fill([1.0; N]);
        for &edge in &tree.edges {
            self.close_edges(usize::from(edge.level), points);
            let mut value = [0.0; N];
            for (output, factors) in weights.iter().filter(|_| edge.leaf.is_some()) {
                let leaf_value = tree.values[edge.leaf.unwrap_or(0) as usize + output];
                (0..N).for_each(|lane| value[lane] += leaf_value * factors[lane]);
            }
            self.descend(edge, points, value);
        }
        self.close_edges(1, points);
    }

    #[inline(always)]
    fn descend(&mut self, edge: Edge, points: &[[f32; 2]], value: [f32; N]) {
        let (level, passed, x) =
            (usize::from(edge.level), self.passes[edge.previous_level as usize], self.columns[edge.column as usize]);
        let (threshold, equal, missing) =
            (edge.threshold, edge.rule == SplitRule::Equal, edge.rule == SplitRule::AboveOrMissing);
        let mut passes = [0.0; N];
        for lane in 0..N {
            let right =
                (equal & (x[lane] == threshold)) | (!equal & (x[lane] > threshold)) | (missing & x[lane].is_nan());
            passes[lane] = if right == edge.goes_right { passed[lane] } else { 0.0 };
        }
        for (index, &[t, _]) in points.iter().enumerate() {
            let (offset, without) =
                (level * points.len() + index, edge.previous_fraction * edge.cover_fraction * (1.0 - t));
            let former = (edge.previous_fraction * (1.0 - t) + t).recip();
            let mut product =
                select_by_case(&passes, &passed, [(without + t) * former, without * former, edge.cover_fraction]);
            let (above, mut sum) = (&self.products[offset - points.len()], value);
            for lane in 0..N {
                product[lane] *= above[lane];
                sum[lane] *= product[lane];
            }
            (self.products[offset], self.sums[offset]) = (product, sum);
        }
        self.passes[level] = passes;
        self.open_edges.push(edge);
    }

    /// Closes each open edge at `level` or below, and attributes the change that it made to its group's `(o - q) /
    /// f(t)`.
    #[inline(always)]
    fn close_edges(&mut self, level: usize, points: &[[f32; 2]]) {
        while let Some(edge) = self.open_edges.pop_if(|edge| usize::from(edge.level) >= level) {
            let (level, mut attribution) = (usize::from(edge.level), self.attributions[edge.group as usize]);
            let (passes, passed) = (self.passes[level], self.passes[edge.previous_level as usize]);
            for (index, &[t, weight]) in points.iter().enumerate() {
                let (offset, taken) = (level * points.len() + index, |q: f32| (1.0 - q) / (q * (1.0 - t) + t));
                let [follows, diverges] = [taken(edge.previous_fraction * edge.cover_fraction), -(1.0 - t).recip()];
                let former = taken(edge.previous_fraction);
                let change =
                    select_by_case(&passes, &passed, [weight * (follows - former), weight * (diverges - former), 0.0]);
                let (sum, above) = (self.sums[offset], &mut self.sums[offset - points.len()]);
                for lane in 0..N {
                    attribution[lane] += change[lane] * sum[lane];
                    above[lane] += sum[lane];
                }
            }
            self.attributions[edge.group as usize] = attribution;
        }
    }
}

impl TreeExplainer {
    /// Compiles an ensemble. `groups` assigns each column to one of `group_count` groups, and each group is one Shapley
    /// player.
    pub fn new(ensemble: &Ensemble, groups: &[usize], group_count: usize) -> Self {
        let (mut means, width): (Vec<f64>, _) =
            (ensemble.base.iter().map(|&base| base.into()).collect(), ensemble.leaf_width);
        let paths =
            |(index, tree)| TreePaths::new(tree, groups, &mut means[index * width % ensemble.base.len()..][..width]);
        let trees: Vec<TreePaths> = ensemble.trees.iter().enumerate().map(paths).collect();
        let quadratures =
            (0..=trees.iter().map(|tree| tree.point_count).max().unwrap_or(0)).map(gauss_legendre).collect();
        let level_count =
            trees.iter().flat_map(|tree| &tree.edges).map(|edge| usize::from(edge.level)).max().unwrap_or(0) + 1;
        Self { trees, leaf_width: width, means, quadratures, group_count, level_count }
    }

    /// Each score's mean over the training rows.
    pub fn expected_values(&self) -> &[f64] {
        &self.means
    }

    /// Explains the dot product of each row's scores and that row of `output_weights`. Returns each group's
    /// contribution relative to the expected value, row-major.
    pub fn explain(&self, x: &Matrix, output_weights: &[f32]) -> Vec<f32> {
        vectorized(
            #[inline(always)]
            || {
                if x.row_count() < 4 {
                    self.explain_in_lanes::<1>(x, output_weights)
                } else {
                    self.explain_in_lanes::<LANES>(x, output_weights)
                }
            },
        )
    }

    #[inline(always)]
    fn explain_in_lanes<const N: usize>(&self, x: &Matrix, output_weights: &[f32]) -> Vec<f32> {
        let (outputs, mut attributions) = (self.means.len(), Vec::with_capacity(x.row_count() * self.group_count));
        let by_point = vec![[0.0; N]; self.level_count * self.quadratures.len()];
        let (columns, passes, open_edges) = (Vec::new(), vec![[1.0; N]; self.level_count], Vec::new());
        let mut traversal = Traversal {
            columns,
            passes,
            products: by_point.clone(),
            sums: by_point,
            open_edges,
            attributions: Vec::new(),
        };
        for first in (0..x.row_count()).step_by(N) {
            let lanes = |values: &[f32], step: usize| -> [f32; N] {
                std::array::from_fn(|lane| values.get((first + lane) * step).copied().unwrap_or(0.0))
            };
            traversal.columns = x.columns().map(|column| lanes(column, 1)).collect();
            traversal.attributions = vec![[0.0; N]; self.group_count];
            let mut weights: Vec<_> =
                (0..outputs).map(|output| (output, lanes(&output_weights[output..], outputs))).collect();
            weights.retain(|(_, factors)| *factors != [0.0; N]);
            for (index, tree) in self.trees.iter().enumerate() {
                let tree_weights =
                    weights.iter().find(|(output, _)| *output == index % outputs).map(|&(_, factors)| (0, factors));
                let weights = if self.leaf_width == 1 { tree_weights.as_slice() } else { &weights };
                if !weights.is_empty() {
                    traversal.traverse_tree(tree, &self.quadratures[tree.point_count], weights);
                }
            }
            (0..N.min(x.row_count() - first))
                .for_each(|lane| attributions.extend(traversal.attributions.iter().map(|group| group[lane])));
        }
        attributions
    }
}
