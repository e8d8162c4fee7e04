//! Parallel reading of delimited text, one chunk per task.

use std::io::{self, Read};

use rayon::prelude::*;

use super::cells::{CellBatch, CellBuffer, CellType, Preview, TableSource};
use super::dialect::{Dialect, sniff_dialect};
use super::records::{BLOCK_ROWS, NO_CELL, Records};
use crate::{Error, Result, RowError};

/// The size of a chunk: large enough to amortize task overhead, and small enough to stay in the cache.
const CHUNK_BYTES: usize = 256 << 10;
/// The maximum size of a row.
const MAX_ROW_BYTES: usize = 16 << 20;

/// A CSV, TSV or ARFF file.
pub(super) struct TextSource {
    preview: Preview,
    chunks: ChunkReader,
}

/// Splits a file into chunks of whole rows.
struct ChunkReader {
    file: String,
    reader: Box<dyn Read + Send>,
    dialect: Dialect,
    /// Whether lines end in a carriage return alone.
    has_cr_line_ends: bool,
    pending: Vec<u8>,
    /// Buffers for reuse.
    spare_buffers: Vec<Vec<u8>>,
    /// The number of lines before `pending`.
    line_count: u64,
}

fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

impl TextSource {
    pub fn open(file: &str, reader: impl Read + Send + 'static) -> Result<Self> {
        let decoded = encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader);
        let dialect = Dialect { separator: b',', quote: b'"', comment: b'#' };
        let mut chunks = ChunkReader {
            file: file.into(),
            reader: Box::new(decoded),
            dialect,
            has_cr_line_ends: false,
            pending: Vec::new(),
            spare_buffers: Vec::new(),
            line_count: 0,
        };
        let mut has_more = chunks.fill_buffer()?;
        chunks.has_cr_line_ends =
            memchr::memchr_iter(b'\r', &chunks.pending).count() as u64 > 2 * count_lines(&chunks.pending) + 1;
        chunks.normalize_line_ends(0);
        while has_more && count_lines(&chunks.pending) < 20 && chunks.pending.len() < MAX_ROW_BYTES {
            has_more = chunks.fill_buffer()?;
        }
        let whole_lines = memchr::memrchr(b'\n', &chunks.pending).filter(|_| has_more).unwrap_or(chunks.pending.len());
        let (dialect, preview, start) = sniff_dialect(&chunks.pending[..whole_lines])
            .map_err(|message| Error::Invalid(format!("{file} {message}")))?;
        (chunks.dialect, chunks.line_count) = (dialect, count_lines(&chunks.pending[..start]));
        chunks.pending.drain(..start);
        Ok(Self { preview, chunks })
    }
}

impl ChunkReader {
    fn normalize_line_ends(&mut self, from: usize) {
        if self.has_cr_line_ends {
            self.pending[from..].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        }
    }

    /// Reads one more chunk into `pending`. Returns whether there may be more input.
    fn fill_buffer(&mut self) -> Result<bool> {
        let before = self.pending.len();
        self.pending.reserve_exact(CHUNK_BYTES + 4096);
        let count = self.reader.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut self.pending).map_err(|error| {
            let is_truncated = error.kind() == io::ErrorKind::UnexpectedEof;
            Error::Io {
                file: self.file.clone(),
                source: if is_truncated { io::Error::other("the file is truncated") } else { error },
            }
        })?;
        self.normalize_line_ends(before);
        Ok(count == CHUNK_BYTES)
    }

    /// The end offset of the last line break outside quotes, and the offset of an unclosed quote.
    fn find_last_row_end(&self) -> (Option<usize>, Option<usize>) {
        let (text, mut end, mut outside_from, mut open_quote) = (&self.pending[..], None, 0, None);
        let line_end = |from: usize, to: usize| memchr::memrchr(b'\n', &text[from..to]).map(|offset| from + offset + 1);
        for offset in memchr::memchr_iter(self.dialect.quote, text) {
            if open_quote.take().is_some() {
                outside_from = offset + 1;
            } else if offset == outside_from || [self.dialect.separator, b'\n'].contains(&text[offset - 1]) {
                (end, open_quote) = (line_end(outside_from, offset).or(end), Some(offset));
            }
        }
        (if open_quote.is_some() { end } else { line_end(outside_from, text.len()).or(end) }, open_quote)
    }

    /// The next chunk, and the number of lines before it.
    fn next_chunk(&mut self) -> Result<Option<(Vec<u8>, u64)>> {
        let end = loop {
            let has_more = self.fill_buffer()?;
            let (cause, offset) = match self.find_last_row_end() {
                (Some(end), _) if has_more => break end,
                _ if has_more && self.pending.len() <= MAX_ROW_BYTES => continue,
                (_, Some(offset)) => (RowError::UnclosedQuote, offset),
                _ if has_more => (RowError::TooLong, 0),
                _ => {
                    self.pending.extend(self.pending.last().filter(|&&last| last != b'\n').map(|_| b'\n'));
                    break self.pending.len();
                }
            };
            let line = self.line_count + count_lines(&self.pending[..offset]) + 1;
            return Err(Error::Row { file: self.file.clone(), line, cause });
        };
        let mut rest = self.spare_buffers.pop().unwrap_or_default();
        rest.clear();
        rest.extend(self.pending.drain(end..));
        let (chunk, before) = (std::mem::replace(&mut self.pending, rest), self.line_count);
        self.line_count += count_lines(&chunk);
        Ok((!chunk.is_empty()).then_some((chunk, before)))
    }

    fn next_chunks(&mut self) -> Result<Vec<(Vec<u8>, u64)>> {
        std::iter::from_fn(|| self.next_chunk().transpose()).take(4 * rayon::current_num_threads()).collect()
    }
}

fn parse_chunk(
    chunk: &[u8],
    lines_before: u64,
    dialect: Dialect,
    preview: &Preview,
    cell_types: &[CellType],
) -> CellBatch {
    let (tokenized, width) = (Records::new(chunk, dialect), cell_types.len());
    let mut batch = CellBatch::default();
    // The index of each row's first cell, or `NO_CELL` if the row has the wrong number of cells.
    let mut rows = Vec::with_capacity(tokenized.records.len());
    for record in &tokenized.records {
        let cells = || tokenized.cells(record);
        let has_expected_width =
            record.cell_count == width || (record.cell_count > width && cells().skip(width).all(<[u8]>::is_empty));
        let is_comment = (!has_expected_width || dialect.comment == b'%')
            && cells().next().is_some_and(|c| c.starts_with(&[dialect.comment]));
        if is_comment || cells().all(|cell| matches!(cell, b"" | b"-")) {
            continue;
        }
        if has_expected_width && cells().zip(&preview.names).all(|(cell, name)| cell.ends_with(name.as_bytes())) {
            batch.repeated_headers += 1;
            continue;
        }
        if !has_expected_width {
            let first_missing = preview.names.get(record.cell_count).cloned();
            let error = RowError::CellCount { actual: record.cell_count, expected: width, first_missing };
            batch.row_errors.push((rows.len(), error));
        }
        let is_total = |cell: &[u8]| cell.eq_ignore_ascii_case(b"total") || cell.eq_ignore_ascii_case(b"grand total");
        if cells().next().is_some_and(is_total) && cells().any(<[u8]>::is_empty) {
            batch.row_errors.push((rows.len(), RowError::Totals));
        }
        rows.push(if has_expected_width { record.first_cell as u32 } else { NO_CELL });
        batch.lines.push(lines_before + record.line);
    }
    // The cells of a column are alike, so parsing by column predicts branches well. A block of rows stays in the cache.
    batch.columns = cell_types
        .iter()
        .zip(&preview.decimal_marks)
        .map(|(&cell_type, &decimals)| CellBuffer::new(cell_type, decimals, rows.len()))
        .collect();
    for rows in rows.chunks(BLOCK_ROWS) {
        for (column, (cells, name)) in batch.columns.iter_mut().zip(&preview.names).enumerate() {
            cells.extend(tokenized.get_block(rows, column), name, &mut batch.row_errors);
        }
    }
    batch
}

impl TableSource for TextSource {
    fn preview(&self) -> &Preview {
        &self.preview
    }

    fn read(
        self: Box<Self>,
        cell_types: &[CellType],
        sink: &mut (dyn FnMut(CellBatch) -> Result<()> + Send),
    ) -> Result<()> {
        let Self { preview, mut chunks } = *self;
        let dialect = chunks.dialect;
        let (mut unparsed, mut parsed) = (chunks.next_chunks()?, Vec::new());
        // While other threads parse, one delivers the previous batches and decompresses the next chunks.
        while !(unparsed.is_empty() && parsed.is_empty()) {
            let (next, batches) = rayon::join(
                || parsed.into_iter().try_for_each(&mut *sink).and_then(|()| chunks.next_chunks()),
                || {
                    unparsed
                        .par_iter()
                        .with_max_len(1)
                        .map(|(chunk, lines)| parse_chunk(chunk, *lines, dialect, &preview, cell_types))
                        .collect()
                },
            );
            chunks.spare_buffers.extend(unparsed.into_iter().map(|(chunk, _)| chunk));
            (unparsed, parsed) = (next?, batches);
        }
        Ok(())
    }
}
