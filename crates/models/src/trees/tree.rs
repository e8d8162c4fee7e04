//! A fitted decision tree.

use serde::{Deserialize, Serialize};

use crate::Tensor;

/// The maximum number of splits on the path to a leaf. It bounds the recursion in growing and explaining a tree.
pub(crate) const MAX_TREE_DEPTH: usize = 128;

/// Which rows a split sends to its right child.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SplitRule {
    /// Those above the threshold. A missing value goes left.
    Above = 1,
    /// Those above the threshold, or missing.
    AboveOrMissing = 2,
    /// Those of one category.
    Equal = 3,
}

impl SplitRule {
    /// Whether a row with this value goes right.
    pub fn goes_right(self, value: f32, threshold: f32) -> bool {
        match self {
            Self::Above => value > threshold,
            Self::AboveOrMissing => value > threshold || value.is_nan(),
            Self::Equal => value == threshold,
        }
    }
}

/// A binary tree with its nodes in preorder: a split is followed by its left subtree, then its right subtree.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tree {
    /// For each node, 0 for a leaf and otherwise its [`SplitRule`].
    rules: Tensor<u8>,
    /// For each node, the column that it tests.
    columns: Tensor<u32>,
    /// For each node, its threshold or category.
    #[serde(rename = "points")]
    thresholds: Tensor,
    /// For each node, the weight of the training rows that reached it.
    pub covers: Tensor,
    /// The values of the leaves, from left to right.
    pub values: Tensor,
}

impl Tree {
    /// The number of nodes.
    pub(crate) fn node_count(&self) -> usize {
        self.rules.len()
    }

    /// The column, rule and threshold of a split. `None` for a leaf.
    pub fn get_split(&self, node: usize) -> Option<(usize, SplitRule, f32)> {
        let rule = match self.rules[node] {
            1 => SplitRule::Above,
            2 => SplitRule::AboveOrMissing,
            3 => SplitRule::Equal,
            _ => return None,
        };
        Some((self.columns[node] as usize, rule, self.thresholds[node]))
    }

    /// Returns, for each split, the index of its right child, and for each leaf, its index among the leaves.
    pub fn compute_links(&self) -> Vec<usize> {
        let (mut links, mut pending_splits, mut leaf_count) = (vec![0; self.node_count()], Vec::new(), 0);
        for node in 0..self.node_count() {
            if self.get_split(node).is_some() {
                pending_splits.push(node);
            } else {
                links[node] = leaf_count;
                leaf_count += 1;
                if let Some(parent) = pending_splits.pop() {
                    links[parent] = node + 1;
                }
            }
        }
        links
    }

    pub(super) fn push_split(&mut self, column: usize, rule: SplitRule, threshold: f32, cover: f32) {
        self.push_node(rule as u8, column as u32, threshold, cover);
    }

    pub(super) fn push_leaf(&mut self, values: impl IntoIterator<Item = f32>, cover: f32) {
        self.push_node(0, 0, 0.0, cover);
        self.values.extend(values);
    }

    fn push_node(&mut self, rule: u8, column: u32, threshold: f32, cover: f32) {
        self.rules.push(rule);
        self.columns.push(column);
        self.thresholds.push(threshold);
        self.covers.push(cover);
    }

    pub(super) fn append(&mut self, subtree: &Self) {
        self.rules.extend(subtree.rules.iter());
        self.columns.extend(subtree.columns.iter());
        self.thresholds.extend(subtree.thresholds.iter());
        self.covers.extend(subtree.covers.iter());
        self.values.extend(subtree.values.iter());
    }

    /// Whether the nodes form one complete tree over `input_count` columns, with `leaf_width` values per leaf.
    pub(super) fn is_valid(&self, input_count: usize, leaf_width: usize) -> bool {
        // The depth of each pending node.
        let mut pending_depths = vec![0];
        [self.columns.len(), self.thresholds.len(), self.covers.len()] == [self.node_count(); 3]
            && (0..self.node_count()).all(|node| match (pending_depths.pop(), self.get_split(node)) {
                (Some(depth), Some((column, _, threshold))) => {
                    pending_depths.extend([depth + 1; 2]);
                    depth < MAX_TREE_DEPTH && column < input_count && !threshold.is_nan()
                }
                (depth, _) => depth.is_some(),
            })
            && pending_depths.is_empty()
            && self.values.len() == self.node_count().div_ceil(2) * leaf_width
    }
}
