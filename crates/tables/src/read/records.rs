//! Tokenization of a chunk of delimited text into cells.

use std::borrow::Cow;

use super::dialect::Dialect;

/// One row.
pub(super) struct Record {
    /// The index of its first cell.
    pub first_cell: usize,
    pub cell_count: usize,
    /// Its 1-based line number within the chunk.
    pub line: u64,
}

/// The cells of a chunk. Cell `c` is `text[starts[c]..starts[c + 1] - 1]`.
pub(super) struct Records<'a> {
    pub text: Cow<'a, [u8]>,
    starts: Vec<u32>,
    pub records: Vec<Record>,
}

/// The number of cells of a column that are parsed together.
pub(super) const BLOCK_ROWS: usize = 64;

/// One column's cells in at most [`BLOCK_ROWS`] rows.
#[derive(Clone, Copy)]
pub(super) struct ColumnBlock<'a> {
    pub text: &'a [u8],
    /// The cells' offsets, from this column's first one on.
    starts: &'a [u32],
    /// The index of each row's first cell, or [`NO_CELL`].
    rows: &'a [u32],
}

/// The first cell of a row that is read as empty cells.
pub(super) const NO_CELL: u32 = u32::MAX;

impl ColumnBlock<'_> {
    pub fn len(self) -> usize {
        self.rows.len()
    }

    /// The start and end offsets of the cell of `row` in the text.
    #[inline(always)]
    pub fn get_span(self, row: usize) -> [usize; 2] {
        let first = self.rows[row] as usize;
        self.starts
            .get(first..first.saturating_add(2))
            .map_or([0; 2], |bounds| [bounds[0] as usize, bounds[1] as usize - 1])
    }

    #[inline(always)]
    pub fn get_cell(&self, row: usize) -> &[u8] {
        let [start, end] = self.get_span(row);
        &self.text[start..end]
    }

    /// Writes each cell's length and the eight bytes from its start, unless those pass the end of the text.
    #[inline(never)]
    pub fn load_words(self, words: &mut [u64; BLOCK_ROWS], lengths: &mut [u32; BLOCK_ROWS]) {
        let (cell_count, word_count) = (self.starts.len().saturating_sub(1), self.text.len().saturating_sub(7));
        for ((word, length), &first) in words.iter_mut().zip(lengths).zip(self.rows) {
            let first = first as usize;
            if first < cell_count
                && let [start, next] = self.starts[first..first + 2]
                && (start as usize) < word_count
                && let Some(&bytes) = self.text[start as usize..].first_chunk()
            {
                (*word, *length) = (u64::from_le_bytes(bytes), next - start - 1);
            }
        }
    }
}

const ONES: u64 = u64::MAX / 255;

/// A bit mask of the `bytes` that equal either of the `needles`.
#[inline(always)]
fn match_mask(bytes: &[u8; 64], needles: [u8; 2]) -> u64 {
    #[cfg(target_arch = "x86_64")]
    if let Some(pulp::x86::V3 { avx2, .. }) = pulp::x86::V3::try_new() {
        let mut mask = 0;
        for (half, shift) in bytes.as_chunks::<32>().0.iter().zip([0, 32]) {
            for needle in needles {
                let matches = avx2._mm256_cmpeq_epi8(pulp::cast(*half), pulp::cast([needle; 32]));
                mask |= u64::from(avx2._mm256_movemask_epi8(matches).cast_unsigned()) << shift;
            }
        }
        return mask;
    }
    match_mask_portably(bytes, needles)
}

#[inline(always)]
fn match_mask_portably(bytes: &[u8; 64], needles: [u8; 2]) -> u64 {
    let flags = bytes.map(|byte| u8::from(byte == needles[0]) | u8::from(byte == needles[1]));
    let gather = |word: &[u8; 8]| (u64::from_le_bytes(*word) & ONES).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags.as_chunks::<8>().0.iter().rev().fold(0, |mask, word| mask << 8 | gather(word))
}

impl<'a> Records<'a> {
    /// Tokenizes `chunk`, which ends with a line break.
    pub fn new(chunk: &'a [u8], dialect: Dialect) -> Self {
        if memchr::memchr(dialect.quote, chunk).is_some() {
            return Self::split_quoted(chunk, dialect);
        }
        crate::vectorized(
            #[inline(always)]
            || Self::split_unquoted(chunk, dialect),
        )
    }

    /// Without quotes, every separator ends a cell. Scanning 64 bytes at a time is several times faster than a CSV
    /// parser.
    #[inline(always)]
    fn split_unquoted(chunk: &'a [u8], dialect: Dialect) -> Self {
        let (blocks, rest) = chunk.as_chunks::<64>();
        let mut last = [0; 64];
        last[..rest.len()].copy_from_slice(rest);
        let mut starts = Vec::with_capacity(chunk.len() / 2 + 16);
        starts.push(0);
        for (block, offset) in blocks.iter().chain([&last]).zip((1..).step_by(64)) {
            let mut mask = match_mask(block, [dialect.separator, b'\n']);
            // Writing 16 offsets per iteration, needed or not, reduces branch mispredictions at the loop exit.
            let end = starts.len() + mask.count_ones() as usize;
            while mask != 0 {
                let mut offsets = [0; 16];
                for start in &mut offsets {
                    (*start, mask) = (offset + mask.trailing_zeros(), mask & mask.wrapping_sub(1));
                }
                starts.extend_from_slice(&offsets);
            }
            starts.truncate(end);
        }
        let (mut records, mut first, mut cells) = (Vec::new(), 0, 0);
        for (end, line) in memchr::memchr_iter(b'\n', chunk).zip(1..) {
            if starts.get(first + cells) != Some(&(end as u32 + 1)) {
                cells = starts[first..].iter().take_while(|&&start| start as usize <= end).count();
            }
            records.push(Record { first_cell: first, cell_count: cells, line });
            first += cells;
        }
        Self { text: chunk.into(), starts, records }
    }

    fn split_quoted(chunk: &[u8], dialect: Dialect) -> Self {
        let (mut text, mut starts, mut records) = (Vec::with_capacity(chunk.len()), vec![0], Vec::new());
        let (mut reader, mut record) = (dialect.build_reader(chunk), csv::ByteRecord::new());
        // Reading from memory, with rows of any length allowed, cannot fail.
        while reader.read_byte_record(&mut record).unwrap_or(false) {
            let end = reader.position();
            let line = end.line() - u64::from(chunk[end.byte() as usize - 1] == b'\n');
            records.push(Record { first_cell: starts.len() - 1, cell_count: record.len(), line });
            for cell in &record {
                text.extend_from_slice(cell);
                text.push(b'\n');
                starts.push(text.len() as u32);
            }
        }
        Self { text: text.into(), starts, records }
    }

    /// The cells at `column` of the rows whose first cells are `rows`.
    #[inline]
    pub fn get_block<'b>(&'b self, rows: &'b [u32], column: usize) -> ColumnBlock<'b> {
        ColumnBlock { text: &self.text, starts: self.starts.get(column..).unwrap_or_default(), rows }
    }

    /// The start and end offsets of `cell` in the text.
    #[inline(always)]
    fn cell_span(&self, cell: usize) -> [usize; 2] {
        let bounds = &self.starts[cell..cell + 2];
        [bounds[0] as usize, bounds[1] as usize - 1]
    }

    /// The cells of a row, trimmed.
    pub fn cells(&self, record: &Record) -> impl Iterator<Item = &[u8]> {
        (record.first_cell..record.first_cell + record.cell_count)
            .map(|cell| self.cell_span(cell))
            .map(|[start, end]| self.text[start..end].trim_ascii())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn both_masks_mark_exactly_the_needles(text in "[a,;\\n]{64}") {
            let (bytes, needles) = (text.as_bytes().as_array().unwrap(), [b',', b'\n']);
            let expected = (0..64).map(|index| u64::from(needles.contains(&bytes[index])) << index).sum::<u64>();
            prop_assert_eq!(super::match_mask(bytes, needles), expected);
            prop_assert_eq!(super::match_mask_portably(bytes, needles), expected);
        }
    }
}
