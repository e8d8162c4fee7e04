//! The soft decision forest, from the decision logits (computed by a dense layer) to class log-probabilities.
//!
//! Decision nodes are stored level by level, with the tree index varying fastest. The left children of a level's nodes
//! come in the order of their parents, followed by all right children, so that every loop is over contiguous floats.

use super::{BackwardPass, ForwardPass, Op, rows_per_task};
use crate::kernel::{AlignedBuffer, Gemm, LeftOperand, PanelLayout, dispatch, exp, parallel_for_chunks, transpose};
use crate::optimizer::Parameter;

/// Added to each probability, so that its logarithm is finite.
const MIN_PROBABILITY: f32 = 1e-12;

pub(crate) struct Forest {
    trees: usize,
    depth: usize,
    /// The logit of each class in each leaf, with one row per class.
    logits: Parameter,
    /// The softmax of `logits` over the classes, divided by the number of trees.
    leaf_probabilities: AlignedBuffer,
    /// The transpose of `leaf_probabilities`, packed in panels.
    packed_leaf_probabilities: AlignedBuffer,
}

impl Forest {
    pub fn new(trees: usize, depth: usize, logits: &[f32]) -> Self {
        let (leaf_probabilities, packed_leaf_probabilities) = Default::default();
        let mut forest =
            Self { trees, depth, logits: Parameter::unpacked(logits), leaf_probabilities, packed_leaf_probabilities };
        forest.update_leaf_probabilities(&mut AlignedBuffer::default());
        forest
    }

    fn leaf_count(&self) -> usize {
        self.trees << self.depth
    }

    fn class_count(&self) -> usize {
        self.logits.values.len() / self.leaf_count()
    }

    fn update_leaf_probabilities(&mut self, scratch: &mut AlignedBuffer) {
        let (leaf_count, class_count, trees) = (self.leaf_count(), self.class_count(), self.trees as f32);
        let (logits, leaf_probabilities) =
            (&*self.logits.values, self.leaf_probabilities.resize(leaf_count * class_count));
        let (max_logit, total) = scratch.resize(2 * leaf_count).split_at_mut(leaf_count);
        dispatch!(|_simd| {
            max_logit.fill(f32::MIN);
            total.fill(0.0);
            for logits in logits.chunks_exact(leaf_count) {
                for (max_logit, &logit) in max_logit.iter_mut().zip(logits) {
                    *max_logit = max_logit.max(logit);
                }
            }
            for (leaf_probabilities, logits) in
                leaf_probabilities.chunks_exact_mut(leaf_count).zip(logits.chunks_exact(leaf_count))
            {
                for ((leaf_probability, logit), (max_logit, total)) in
                    leaf_probabilities.iter_mut().zip(logits).zip(max_logit.iter().zip(&mut *total))
                {
                    *leaf_probability = exp((logit - max_logit).max(-30.0));
                    *total += *leaf_probability;
                }
            }
            for leaf_probabilities in leaf_probabilities.chunks_exact_mut(leaf_count) {
                for (leaf_probability, total) in leaf_probabilities.iter_mut().zip(&*total) {
                    *leaf_probability /= total * trees;
                }
            }
        });
        transpose(leaf_probabilities, leaf_count, scratch.resize(leaf_count * class_count));
        PanelLayout::new(leaf_count, class_count).pack(scratch, &mut self.packed_leaf_probabilities);
    }
}

/// Computes, from one row's logits, the probability of each left branch and the path probability of each leaf.
#[inline(always)]
fn route_forward(logits: &[f32], trees: usize, left_probabilities: &mut [f32], path_probabilities: &mut [f32]) {
    for (left_probability, &logit) in left_probabilities.iter_mut().zip(logits) {
        *left_probability = 1.0 / (1.0 + exp(-logit.max(-30.0)));
    }
    // Flush negligible probabilities to zero, because subnormal arithmetic is slow.
    let flush = |probability: f32| if probability < 1e-20 { 0.0 } else { probability };
    path_probabilities[..trees].fill(1.0);
    let mut node_count = trees;
    while node_count < path_probabilities.len() {
        let (parents, right_children) = path_probabilities.split_at_mut(node_count);
        for ((parent, right_child), left_probability) in
            parents.iter_mut().zip(right_children).zip(&left_probabilities[node_count - trees..])
        {
            (*parent, *right_child) = (flush(*parent * left_probability), flush(*parent * (1.0 - left_probability)));
        }
        node_count *= 2;
    }
}

/// Computes the gradient of each decision logit from the `gradient` of the path probabilities, which it overwrites.
#[inline(always)]
fn route_backward(
    left_probabilities: &[f32],
    path_probabilities: &[f32],
    trees: usize,
    gradient: &mut [f32],
    dx: &mut [f32],
) {
    for (gradient, path_probabilities) in gradient.iter_mut().zip(path_probabilities) {
        *gradient *= path_probabilities;
    }
    let mut node_count = path_probabilities.len() / 2;
    while node_count >= trees {
        let (left_gradients, right_gradients) = gradient.split_at_mut(node_count);
        let decisions = dx[node_count - trees..].iter_mut().zip(&left_probabilities[node_count - trees..]);
        for ((left_gradient, right_child), (dx, left_probability)) in
            left_gradients.iter_mut().zip(&*right_gradients).zip(decisions)
        {
            *dx = *left_gradient * (1.0 - left_probability) - right_child * left_probability;
            *left_gradient += right_child;
        }
        node_count /= 2;
    }
}

/// Each saved row has two sections of `leaf_count` floats: the path probabilities, then the left-branch probabilities.
const ROUTE_SECTIONS: usize = 2;

impl Op for Forest {
    fn forward(&self, ForwardPass { x, y, row_count: rows, saved: [routes, probabilities], .. }: ForwardPass) {
        let (leaf_count, trees, rows_per_chunk) = (self.leaf_count(), self.trees, rows_per_task(self.leaf_count()));
        parallel_for_chunks(
            routes.resize(rows * ROUTE_SECTIONS * leaf_count),
            rows_per_chunk * ROUTE_SECTIONS * leaf_count,
            4 * x.len(),
            &|task, routes| {
                let logits = x.chunks_exact(leaf_count - trees).skip(task * rows_per_chunk);
                dispatch!(|_simd| for (logits, routes) in
                    logits.zip(routes.chunks_exact_mut(ROUTE_SECTIONS * leaf_count))
                {
                    let (path_probabilities, left_probabilities) = routes.split_at_mut(leaf_count);
                    route_forward(logits, trees, left_probabilities, path_probabilities);
                });
            },
        );
        let layout = PanelLayout::new(leaf_count, self.class_count());
        Gemm::new(LeftOperand::row_major(routes, ROUTE_SECTIONS * leaf_count), &self.packed_leaf_probabilities, layout)
            .write_to(probabilities.resize(y.len()));
        y.iter_mut().zip(&**probabilities).for_each(|(y, probability)| *y = (probability + MIN_PROBABILITY).ln());
    }

    fn backward(
        &mut self,
        BackwardPass { dy, dx, row_count: rows, update, saved: [routes, probabilities], scratch, .. }: BackwardPass,
    ) {
        let (leaf_count, class_count, trees) = (self.leaf_count(), self.class_count(), self.trees);
        let [packed, product, transposed] = scratch;
        probabilities
            .iter_mut()
            .zip(dy)
            .for_each(|(probability, dy)| *probability = dy / (*probability + MIN_PROBABILITY));
        let gradients = &**probabilities;
        if let Some(dx) = dx {
            let layout = PanelLayout::new(class_count, leaf_count);
            Gemm::new(
                LeftOperand::row_major(gradients, class_count),
                layout.pack(&self.leaf_probabilities, packed),
                layout,
            )
            .write_to(product.resize(rows * leaf_count));
            let row_gradients = product.chunks_exact_mut(leaf_count).zip(dx.chunks_exact_mut(leaf_count - trees));
            dispatch!(|_simd| for ((gradient, dx), routes) in
                row_gradients.zip(routes.chunks_exact(ROUTE_SECTIONS * leaf_count))
            {
                route_backward(&routes[leaf_count..], &routes[..leaf_count], trees, gradient, dx);
            });
        }

        let (path_probabilities, layout) =
            (LeftOperand::row_major(routes, ROUTE_SECTIONS * leaf_count), PanelLayout::new(rows, class_count));
        Gemm::new(path_probabilities.transposed(), layout.pack(gradients, packed), layout)
            .write_to(product.resize(leaf_count * class_count));
        let (leaf_gradients, mean) = (transposed.resize(leaf_count * class_count), packed.resize(leaf_count));
        transpose(product, class_count, leaf_gradients);
        mean.fill(0.0);
        dispatch!(|_simd| {
            for (leaf_gradients, leaf_probabilities) in
                leaf_gradients.chunks_exact(leaf_count).zip(self.leaf_probabilities.chunks_exact(leaf_count))
            {
                for ((mean, gradient), leaf_probability) in mean.iter_mut().zip(leaf_gradients).zip(leaf_probabilities)
                {
                    *mean += gradient * leaf_probability * trees as f32;
                }
            }
            for (leaf_gradients, leaf_probabilities) in
                leaf_gradients.chunks_exact_mut(leaf_count).zip(self.leaf_probabilities.chunks_exact(leaf_count))
            {
                for ((mean, gradient), leaf_probability) in mean.iter().zip(leaf_gradients).zip(leaf_probabilities) {
                    *gradient = leaf_probability * (*gradient - mean);
                }
            }
        });
        self.logits.apply_gradient(leaf_gradients, update);
        self.update_leaf_probabilities(product);
    }

    fn parameters(&mut self) -> Vec<&mut Parameter> {
        vec![&mut self.logits]
    }
}
