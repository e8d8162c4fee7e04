//! Evaluation of a tree on the bin codes of a block of rows.

use super::bin_mapper::BinMapper;
use super::{SplitRule, Tree};
use crate::math::vectorized;

/// The number of rows that are evaluated together.
pub(crate) const BLOCK_ROWS: usize = 256;

/// Sends a code right if it is in `low..=low + span`, wrapping from 255 to 0, which is the code of a missing value.
#[derive(Clone, Copy, Debug)]
pub(super) struct ByteTest {
    low: u8,
    span: u8,
}

impl ByteTest {
    /// The test of `rule` at `code`: the last code that goes left, or the one category that goes right.
    pub fn new(rule: SplitRule, code: u8) -> Self {
        match rule {
            SplitRule::Equal => Self { low: code, span: 0 },
            SplitRule::Above => Self { low: code.wrapping_add(1), span: 254_u8.wrapping_sub(code) },
            SplitRule::AboveOrMissing => Self { low: code.wrapping_add(1), span: 255 - code },
        }
    }

    #[inline(always)]
    pub fn goes_right(self, code: u8) -> bool {
        code.wrapping_sub(self.low) <= self.span
    }
}

/// Flags a child as a leaf. The other bits are the leaf's index.
const LEAF_FLAG: u32 = 1 << 31;

#[derive(Clone, Copy, Debug)]
struct SplitNode {
    column: u32,
    test: ByteTest,
    children: [u32; 2],
}

/// The maximum number of splits that are evaluated on every row. A larger tree sweeps its `TOP_SWEPT_SPLITS` splits of
/// highest cover.
const MAX_SWEPT_SPLITS: usize = 255;
const TOP_SWEPT_SPLITS: usize = 127;

/// A split that is evaluated on every row. Below the swept splits are *exits*: leaves, or splits that few rows reach.
#[derive(Clone, Copy, Debug)]
struct SweptSplit {
    column: u32,
    test: ByteTest,
    /// The indices of the first exit under this split and under its right child.
    first_exits: [u8; 2],
}

/// The codes of one block: those of column `c` are `codes[c * stride]`.
#[derive(Clone, Copy)]
pub(crate) struct CodeBlock<'a> {
    pub codes: &'a [[u8; BLOCK_ROWS]],
    pub stride: usize,
    pub row_count: usize,
}

/// A tree whose splits test bin codes.
#[derive(Clone, Debug)]
pub(crate) struct CodedTree {
    /// In preorder.
    splits: Vec<SplitNode>,
    swept: Vec<SweptSplit>,
    /// The child index of each exit. Empty if all splits are swept, because exit indices are then leaf indices.
    exits: Vec<u32>,
    /// The values of the leaves, padded to whole vectors.
    values: Vec<f32>,
    /// For each 16 of `values`, each of their four bytes as a table for a byte shuffle. Empty unless all splits are swept.
    #[cfg(target_arch = "x86_64")]
    byte_tables: Vec<[[u8; 16]; 4]>,
}

impl CodedTree {
    pub(super) fn new(tree: &Tree, mappers: &[BinMapper]) -> Self {
        let mut splits: Vec<SplitNode> = Vec::with_capacity(tree.node_count() / 2);
        let mut pending_children = Vec::<(usize, usize)>::new();
        let (mut leaves, mut covers) = (0, Vec::new());
        for node in 0..tree.node_count() {
            let node_split = tree.get_split(node);
            if let Some((parent, side)) = pending_children.pop() {
                splits[parent].children[side] =
                    if node_split.is_some() { splits.len() as u32 } else { LEAF_FLAG | leaves };
            }
            match node_split {
                Some((column, rule, threshold)) => {
                    pending_children.extend([(splits.len(), 1), (splits.len(), 0)]);
                    let test = mappers[column].make_test(rule, threshold);
                    splits.push(SplitNode { column: column as u32, test, children: [0; 2] });
                    covers.push(tree.covers[node]);
                }
                None => leaves += 1,
            }
        }
        let mut values = tree.values.0.clone();
        values.resize(values.len().next_multiple_of(32), 0.0);
        let (swept, exits) = select_swept_splits(&splits, &covers);
        let is_fully_swept = swept.len() == splits.len();
        Self {
            #[cfg(target_arch = "x86_64")]
            byte_tables: (values.as_chunks::<16>().0.iter())
                .take(if is_fully_swept { leaves.div_ceil(16) as usize } else { 0 })
                .map(|page| std::array::from_fn(|byte| page.map(|value| value.to_le_bytes()[byte])))
                .collect(),
            exits: if is_fully_swept { Vec::new() } else { exits },
            splits,
            swept,
            values,
        }
    }

    fn is_sweep_faster(&self, row_count: usize) -> bool {
        row_count * 4 > self.swept.len().max(8)
    }

    /// Finds each row's exit by evaluating every swept split on every row, without branches. A row's state is the first
    /// exit that it can still reach, and in preorder the rows at a split are exactly those whose state is its first
    /// exit.
    #[inline(always)]
    fn sweep_splits(&self, block: CodeBlock<'_>) -> [u8; BLOCK_ROWS] {
        let mut exits = [0; BLOCK_ROWS];
        for split in &self.swept {
            let codes = &block.codes[split.column as usize * block.stride];
            let [current, right] = split.first_exits;
            for (exit, &code) in exits.iter_mut().zip(codes) {
                *exit = if (*exit == current) & split.test.goes_right(code) { right } else { *exit };
            }
        }
        exits
    }

    /// Finds each row's leaf.
    #[inline(always)]
    fn find_leaves(&self, block: CodeBlock<'_>) -> [u32; BLOCK_ROWS] {
        match self.is_sweep_faster(block.row_count) {
            true if self.exits.is_empty() => self.sweep_splits(block).map(u32::from),
            true => self.traverse(block, self.sweep_splits(block).map(|exit| self.exits[usize::from(exit)])),
            false => self.traverse(block, [if self.splits.is_empty() { LEAF_FLAG } else { 0 }; BLOCK_ROWS]),
        }
    }

    /// Advances all rows that are not yet at a leaf one level at a time, so that their memory loads overlap.
    fn traverse(&self, block: CodeBlock<'_>, mut nodes: [u32; BLOCK_ROWS]) -> [u32; BLOCK_ROWS] {
        let (mut unfinished, mut count) = ([0; BLOCK_ROWS], 0);
        for (row, &node) in nodes.iter().enumerate().take(block.row_count) {
            unfinished[count % BLOCK_ROWS] = row as u8;
            count += usize::from(node < LEAF_FLAG);
        }
        while count > 0 {
            let mut remaining = 0;
            for index in 0..count {
                let row = usize::from(unfinished[index % BLOCK_ROWS]);
                let split = &self.splits[nodes[row] as usize];
                let code = block.codes[split.column as usize * block.stride][row];
                nodes[row] = split.children[usize::from(split.test.goes_right(code))];
                unfinished[remaining % BLOCK_ROWS] = row as u8;
                remaining += usize::from(nodes[row] < LEAF_FLAG);
            }
            count = remaining;
        }
        nodes.map(|node| node & !LEAF_FLAG)
    }

    /// Adds each row's leaf value to its score, for a tree with one value per leaf.
    pub fn add_scores(&self, block: CodeBlock<'_>, scores: &mut [f32; BLOCK_ROWS]) {
        if !self.is_sweep_faster(block.row_count) || !self.exits.is_empty() {
            let leaves = vectorized(
                #[inline(always)]
                || self.find_leaves(block),
            );
            return scores
                .iter_mut()
                .zip(&leaves[..block.row_count])
                .for_each(|(s, &leaf)| *s += self.values[leaf as usize]);
        }
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) = pulp::x86::V4::try_new() {
            return simd.vectorize(
                #[inline(always)]
                || self.add_scores_avx512(simd, block, scores),
            );
        } else if let Some(simd) = pulp::x86::V3::try_new() {
            return simd.vectorize(
                #[inline(always)]
                || self.add_scores_avx2(simd, block, scores),
            );
        }
        vectorized(
            #[inline(always)]
            || {
                scores
                    .iter_mut()
                    .zip(self.sweep_splits(block))
                    .for_each(|(s, leaf)| *s += self.values[usize::from(leaf)])
            },
        );
    }

    /// Looks leaf values up in registers, 32 at a time, which is several times as fast as a gather.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn add_scores_avx512(&self, simd: pulp::x86::V4, block: CodeBlock<'_>, scores: &mut [f32; BLOCK_ROWS]) {
        use pulp::cast;
        let avx = simd.avx512f;
        let leaves = self.sweep_splits(block);
        for (page, values) in self.values.as_chunks::<32>().0.iter().enumerate() {
            let [low, high]: [[f32; 16]; 2] = cast(*values);
            let page = avx._mm512_set1_epi32(page as i32);
            for (scores, leaves) in scores.as_chunks_mut::<16>().0.iter_mut().zip(leaves.as_chunks::<16>().0) {
                let leaves = avx._mm512_cvtepu8_epi32(cast(*leaves));
                let on_page = avx._mm512_cmpeq_epi32_mask(avx._mm512_srli_epi32::<5>(leaves), page);
                let values = avx._mm512_permutex2var_ps(cast(low), leaves, cast(high));
                *scores = cast(avx._mm512_mask_add_ps(cast(*scores), on_page, cast(*scores), values));
            }
        }
    }

    /// Looks up the leaf values of 32 rows with one shuffle for each byte and each 16 leaves.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn add_scores_avx2(&self, simd: pulp::x86::V3, block: CodeBlock<'_>, scores: &mut [f32; BLOCK_ROWS]) {
        use pulp::cast;
        let (avx, avx2, leaves) = (simd.avx, simd.avx2, self.sweep_splits(block));
        for (scores, leaves) in scores.as_chunks_mut::<32>().0.iter_mut().zip(leaves.as_chunks::<32>().0) {
            // The interleaving below works within 128-bit lanes, and undoes this permutation.
            let mut indices = avx2._mm256_permutevar8x32_epi32(cast(*leaves), cast([0, 2, 4, 6, 1, 3, 5, 7]));
            let mut bytes = [avx._mm256_setzero_si256(); 4];
            for tables in &self.byte_tables {
                // An index outside 0..16 gets its high bit set, for which a shuffle gives zero.
                let on_page = avx2._mm256_adds_epu8(indices, cast([0x70_u8; 32]));
                for (byte, table) in bytes.iter_mut().zip(tables) {
                    let table = avx2._mm256_broadcastsi128_si256(cast(*table));
                    *byte = avx2._mm256_or_si256(*byte, avx2._mm256_shuffle_epi8(table, on_page));
                }
                indices = avx2._mm256_sub_epi8(indices, cast([16_u8; 32]));
            }
            let first = [avx2._mm256_unpacklo_epi8(bytes[0], bytes[1]), avx2._mm256_unpacklo_epi8(bytes[2], bytes[3])];
            let last = [avx2._mm256_unpackhi_epi8(bytes[0], bytes[1]), avx2._mm256_unpackhi_epi8(bytes[2], bytes[3])];
            let values: [f32; 32] = cast([
                avx2._mm256_unpacklo_epi16(first[0], first[1]),
                avx2._mm256_unpackhi_epi16(first[0], first[1]),
                avx2._mm256_unpacklo_epi16(last[0], last[1]),
                avx2._mm256_unpackhi_epi16(last[0], last[1]),
            ]);
            for (score, value) in scores.iter_mut().zip(values) {
                *score += value;
            }
        }
    }

    /// Adds the `width` values of each row's leaf to that row of `sums`.
    #[inline(always)]
    pub fn add_rows(&self, block: CodeBlock<'_>, width: usize, sums: &mut [f32]) {
        for (sums, leaf) in sums.chunks_exact_mut(width).zip(self.find_leaves(block)) {
            sums.iter_mut().zip(&self.values[leaf as usize * width..][..width]).for_each(|(sum, value)| *sum += value);
        }
    }
}

/// Returns the splits to sweep, in preorder, and the exits below them. `covers` has the training weight of each split.
fn select_swept_splits(splits: &[SplitNode], covers: &[f32]) -> (Vec<SweptSplit>, Vec<u32>) {
    let min_cover = (splits.len() > MAX_SWEPT_SPLITS)
        .then(|| *covers.to_vec().select_nth_unstable_by(TOP_SWEPT_SPLITS, |a, b| b.total_cmp(a)).1);
    let is_swept = |child: u32| {
        child < LEAF_FLAG && min_cover.is_none_or(|min_cover| covers[child as usize].total_cmp(&min_cover).is_gt())
    };
    let (mut swept, mut exits) = (Vec::<SweptSplit>::new(), Vec::new());
    // Each pending child, with its parent if it is a right child.
    let mut stack = vec![(if splits.is_empty() { LEAF_FLAG } else { 0 }, None::<usize>)];
    while let Some((child, parent)) = stack.pop() {
        if let Some(parent) = parent {
            swept[parent].first_exits[1] = exits.len() as u8;
        }
        if is_swept(child) {
            let SplitNode { column, test, children: [left, right] } = splits[child as usize];
            stack.extend([(right, Some(swept.len())), (left, None)]);
            swept.push(SweptSplit { column, test, first_exits: [exits.len() as u8; 2] });
        } else {
            exits.push(child);
        }
    }
    (swept, exits)
}
