//! The tree grower.

use super::coded::ByteTest;
use super::{BinnedMatrix, SplitRule, Tree};

/// The minimum number of rows in each child for growing the children in parallel.
const MIN_PARALLEL_ROWS: usize = 4096;

/// A split of a node.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Split {
    pub column: usize,
    pub rule: SplitRule,
    /// The last code that goes left, or the category that goes right.
    pub code: u8,
    /// The reduction of the loss.
    pub gain: f64,
}

/// The objective that a tree is grown to minimize.
pub(crate) trait Criterion: Sync {
    /// The statistics of one node's rows.
    type Node: Send;

    /// The node of all rows.
    fn make_root(&self, rows: &[u32]) -> Self::Node;

    /// The best split of a node, if any has enough gain.
    fn find_best_split(&self, node: &mut Self::Node, rows: &[u32]) -> Option<Split>;

    /// The children of a split node. `rows` holds their rows, unless they will be leaves.
    fn make_children(&self, node: Self::Node, split: Split, rows: Option<[&[u32]; 2]>) -> [Self::Node; 2];

    /// The weight of a node's rows.
    fn get_cover(&self, node: &Self::Node) -> f32;

    /// The values of a node that becomes a leaf.
    fn make_leaf_values(&self, node: Self::Node) -> impl IntoIterator<Item = f32>;
}

/// A tree, with the column and the gain of each split.
#[derive(Default)]
pub(crate) struct GrownTree {
    pub tree: Tree,
    pub gains: Vec<(usize, f64)>,
}

/// Grows a tree of at most `max_depth` levels of splits on `rows`, which it reorders. `scratch` is as long as `rows`.
pub(crate) fn grow_tree(
    binned: &BinnedMatrix,
    criterion: &impl Criterion,
    max_depth: usize,
    rows: &mut [u32],
    scratch: &mut [u32],
) -> GrownTree {
    let mut grown = GrownTree::default();
    grow_node(binned, criterion, criterion.make_root(rows), max_depth, [rows, scratch], &mut grown);
    grown
}

fn grow_node<C: Criterion>(
    binned: &BinnedMatrix,
    criterion: &C,
    mut node: C::Node,
    max_depth: usize,
    [rows, scratch]: [&mut [u32]; 2],
    grown: &mut GrownTree,
) {
    let cover = criterion.get_cover(&node);
    let Some(split) = (max_depth > 0).then(|| criterion.find_best_split(&mut node, rows)).flatten() else {
        return grown.tree.push_leaf(criterion.make_leaf_values(node), cover);
    };
    grown.tree.push_split(split.column, split.rule, binned.mappers[split.column].get_threshold(split.code), cover);
    grown.gains.push((split.column, split.gain));
    if max_depth == 1 {
        for child in criterion.make_children(node, split, None) {
            grow_node(binned, criterion, child, 0, [&mut [], &mut []], grown);
        }
        return;
    }
    let middle = partition(binned.column(split.column), ByteTest::new(split.rule, split.code), rows, scratch);
    let ((left_rows, right_rows), (left_scratch, right_scratch)) =
        (rows.split_at_mut(middle), scratch.split_at_mut(middle));
    let [left, right] = criterion.make_children(node, split, Some([left_rows, right_rows]));
    let in_parallel = left_rows.len().min(right_rows.len()) >= MIN_PARALLEL_ROWS;
    let grow_left =
        |grown: &mut GrownTree| grow_node(binned, criterion, left, max_depth - 1, [left_rows, left_scratch], grown);
    let grow_right =
        |grown: &mut GrownTree| grow_node(binned, criterion, right, max_depth - 1, [right_rows, right_scratch], grown);
    if in_parallel {
        let mut subtree = GrownTree::default();
        rayon::join(|| grow_left(grown), || grow_right(&mut subtree));
        grown.tree.append(&subtree.tree);
        grown.gains.extend(subtree.gains);
    } else {
        grow_left(grown);
        grow_right(grown);
    }
}

/// Stably partitions `rows` so that those that go left come first, and returns their count.
fn partition(codes: &[u8], test: ByteTest, rows: &mut [u32], scratch: &mut [u32]) -> usize {
    let mut left = 0;
    for index in 0..rows.len() {
        // Writing to both sides avoids an unpredictable branch.
        let row = rows[index];
        rows[left] = row;
        scratch[index - left] = row;
        left += usize::from(!test.goes_right(codes[row as usize]));
    }
    let right = rows.len() - left;
    rows[left..].copy_from_slice(&scratch[..right]);
    left
}
