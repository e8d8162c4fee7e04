//! Exact nearest neighbor search by Euclidean distance, with a k-d tree.
//!
//! Identical rows are merged into one point. The points are split recursively along the column of highest variance, and
//! a search prunes every node whose bounding box is farther than the neighbors found so far. Flow features are
//! clustered and mostly constant within a cluster, so few leaves are visited, and few columns in each.

mod search;
mod sweep;

use flowwarden_tables::first_equal_rows;
use rayon::prelude::*;

pub(crate) use self::search::SearchScratch;
use crate::Matrix;
use crate::math::{LANES, Lanes};

/// The maximum number of points in a leaf.
const MAX_LEAF_SIZE: usize = 64;
/// The number of points from which a node's column of highest variance is estimated.
const SPLIT_SAMPLE_SIZE: usize = 48;

/// A row and its squared distance from the query. Ties are ordered by row index.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub(crate) struct Neighbor {
    pub squared_distance: f32,
    pub row: u32,
}

#[derive(Clone, Debug)]
enum Node {
    /// The left child is the next node.
    Split { right: usize },
    Leaf {
        /// The index of its first point, in leaf order.
        first: usize,
        points: usize,
        /// The columns that vary in it.
        columns: Vec<u32>,
        /// For each of those columns, its values in each group of points.
        values: Vec<Lanes>,
    },
}

/// A k-d tree over the rows of a matrix.
#[derive(Clone, Debug, Default)]
pub(crate) struct KdTree {
    /// The number of SIMD vectors per row.
    vectors_per_row: usize,
    nodes: Vec<Node>,
    /// The minimum and maximum values of each node, for each vector of a row.
    boxes: Vec<[Lanes; 2]>,
    /// Point `p` represents the ascending rows `rows[starts[p]..starts[p + 1]]`.
    starts: Vec<u32>,
    rows: Vec<u32>,
}

struct KdTreeBuilder<'a> {
    tree: KdTree,
    /// The distinct rows, each padded to whole vectors.
    points: &'a [Lanes],
    order: Vec<u32>,
}

impl KdTreeBuilder<'_> {
    fn get_point(&self, point: u32) -> &[Lanes] {
        &self.points[point as usize * self.tree.vectors_per_row..][..self.tree.vectors_per_row]
    }

    /// Returns the column of highest variance in a sample of `points`, and its mean in that sample.
    fn choose_split(&self, points: &[u32]) -> (usize, f32) {
        let sample = || {
            points
                .iter()
                .step_by(points.len().div_ceil(SPLIT_SAMPLE_SIZE))
                .map(|&point| self.get_point(point).as_flattened())
        };
        let origin = self.get_point(points[0]).as_flattened();
        let (mut sums, mut squares) = (vec![0.0; origin.len()], vec![0.0; origin.len()]);
        for point in sample() {
            for (((sum, square), value), origin) in sums.iter_mut().zip(&mut squares).zip(point).zip(origin) {
                *sum += value - origin;
                *square += (value - origin) * (value - origin);
            }
        }
        let count = sample().len() as f32;
        squares.iter_mut().zip(&sums).for_each(|(square, sum)| *square -= sum * sum / count);
        let column = crate::math::argmax(&squares);
        (column, origin[column] + sums[column] / count)
    }

    fn add_node(&mut self, points: &mut [u32], depth: usize) {
        let (node, vectors_per_row) = (self.tree.nodes.len(), self.tree.vectors_per_row);
        self.tree.boxes.resize((node + 1) * vectors_per_row, [[f32::INFINITY; LANES], [f32::NEG_INFINITY; LANES]]);
        let mut bounds = self.tree.boxes[node * vectors_per_row..].to_vec();
        let mut extend_bounds = |vector: usize, [low, high]: [&Lanes; 2]| {
            let [min, max] = &mut bounds[vector];
            *min = std::array::from_fn(|lane| if low[lane] < min[lane] { low[lane] } else { min[lane] });
            *max = std::array::from_fn(|lane| if high[lane] > max[lane] { high[lane] } else { max[lane] });
        };
        if points.len() <= MAX_LEAF_SIZE {
            points
                .iter()
                .flat_map(|&point| self.get_point(point).iter().enumerate())
                .for_each(|(v, lanes)| extend_bounds(v, [lanes; 2]));
            let varies =
                |&column: &usize| bounds[column / LANES][0][column % LANES] < bounds[column / LANES][1][column % LANES];
            let columns: Vec<u32> = (0..vectors_per_row * LANES).filter(varies).map(|column| column as u32).collect();
            let value = |point: Option<&u32>, column: u32| {
                point.map_or(0.0, |&p| self.get_point(p).as_flattened()[column as usize])
            };
            let group = |group: &[u32], column: u32| std::array::from_fn(|lane| value(group.get(lane), column));
            let values =
                columns.iter().flat_map(|&c| points.chunks(LANES).map(move |points| group(points, c))).collect();
            self.tree.nodes.push(Node::Leaf { first: self.order.len(), points: points.len(), columns, values });
            self.order.extend(&*points);
        } else {
            let (column, mean) = self.choose_split(points);
            let value = |point: u32| self.get_point(point).as_flattened()[column];
            let mut middle = 0;
            for index in 0..points.len() {
                let below = value(points[index]) <= mean;
                points.swap(middle, index);
                middle += usize::from(below);
            }
            // Splitting at the mean separates clusters and outliers. The median fallback bounds the depth of the tree.
            if middle == 0 || middle == points.len() || depth > 64 {
                middle = points.len() / 2;
                points.select_nth_unstable_by(middle, |&a, &b| value(a).total_cmp(&value(b)));
            }
            self.tree.nodes.push(Node::Split { right: 0 });
            self.add_node(&mut points[..middle], depth + 1);
            let right = self.tree.nodes.len();
            self.add_node(&mut points[middle..], depth + 1);
            self.tree.nodes[node] = Node::Split { right };
            for child in [node + 1, right] {
                self.tree
                    .get_bounds(child)
                    .iter()
                    .enumerate()
                    .for_each(|(vector, [low, high])| extend_bounds(vector, [low, high]));
            }
        }
        self.tree.boxes[node * vectors_per_row..][..vectors_per_row].copy_from_slice(&bounds);
    }
}

/// Returns `rows` of a matrix, each zero-padded to whole vectors.
fn pad_rows(x: &Matrix, rows: &[u32]) -> Vec<Lanes> {
    let vectors_per_row = x.column_count().div_ceil(LANES);
    let mut padded = vec![[0.0; LANES]; rows.len() * vectors_per_row];
    padded.par_chunks_mut(64 * vectors_per_row).zip(rows.par_chunks(64)).for_each(|(padded, rows)| {
        for (index, column) in x.columns().enumerate() {
            let target = padded.as_flattened_mut()[index..].iter_mut().step_by(vectors_per_row * LANES);
            target.zip(rows).for_each(|(target, &row)| *target = column[row as usize]);
        }
    });
    padded
}

impl KdTree {
    /// Builds the tree for a matrix of finite values with at least one row and one column.
    pub fn new(x: &Matrix) -> Self {
        let first_equal = first_equal_rows(&x.columns().collect::<Vec<_>>(), x.row_count());
        let distinct: Vec<u32> = (0..x.row_count() as u32).filter(|&row| first_equal[row as usize] == row).collect();
        let tree = Self { vectors_per_row: x.column_count().div_ceil(LANES), ..Self::default() };
        let mut builder = KdTreeBuilder { tree, points: &pad_rows(x, &distinct), order: Vec::new() };
        builder.add_node(&mut (0..distinct.len() as u32).collect::<Vec<_>>(), 0);
        let (mut tree, mut leaf_positions) = (builder.tree, vec![0; x.row_count()]);
        builder
            .order
            .iter()
            .enumerate()
            .for_each(|(position, &point)| leaf_positions[distinct[point as usize] as usize] = position);
        tree.starts = vec![0; distinct.len() + 1];
        first_equal.iter().for_each(|&first| tree.starts[leaf_positions[first as usize]] += 1);
        (1..tree.starts.len()).for_each(|position| tree.starts[position] += tree.starts[position - 1]);
        tree.rows = vec![0; x.row_count()];
        for (row, &first) in first_equal.iter().enumerate().rev() {
            let start = &mut tree.starts[leaf_positions[first as usize]];
            *start -= 1;
            tree.rows[*start as usize] = row as u32;
        }
        tree
    }

    fn get_bounds(&self, node: usize) -> &[[Lanes; 2]] {
        &self.boxes[node * self.vectors_per_row..][..self.vectors_per_row]
    }

    fn get_rows(&self, point: usize) -> &[u32] {
        &self.rows[self.starts[point] as usize..self.starts[point + 1] as usize]
    }
}
