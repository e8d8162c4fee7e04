//! Guards against corrupt Parquet files. The `parquet` crate allocates whatever size a page declares, and panics on
//! some invalid values.

use std::cell::Cell;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Once};

use parquet::basic::Encoding;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::column::reader::{ColumnReader, get_column_reader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

/// The limits on the decompressed size of one page, and on the sum of each column's largest page, as those are in
/// memory together.
const MAX_PAGE_BYTES: u64 = 250_000_000;
const MAX_TOTAL_PAGE_BYTES: u64 = 4_000_000_000;
/// The maximum value count of a dictionary page, or of a page whose lengths are all decoded at once.
const MAX_PAGE_VALUES: u64 = 1 << 24;

fn corrupt_file_error() -> ParquetError {
    ParquetError::General("the file is corrupt".into())
}

/// Runs `function`, which calls the `parquet` crate, and converts a panic into an error.
pub fn catch_panic<T>(function: impl FnOnce() -> Result<T>) -> Result<T> {
    thread_local!(static IS_GUARDED: Cell<bool> = const { Cell::new(false) });
    static INSTALL_HOOK: Once = Once::new();
    INSTALL_HOOK.call_once(|| {
        let previous_hook = panic::take_hook();
        panic::set_hook(Box::new(move |panic| _ = (!IS_GUARDED.get()).then(|| previous_hook(panic))));
    });
    IS_GUARDED.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(function));
    IS_GUARDED.set(false);
    result.unwrap_or_else(|_| Err(corrupt_file_error()))
}

/// Opens a reader for each column of `group` for which `is_selected` is true.
pub fn open_column_readers(
    file: &Arc<File>,
    group: &RowGroupMetaData,
    is_selected: &[bool],
) -> Result<Vec<Option<ColumnReader>>> {
    let total_page_bytes = Arc::<AtomicU64>::default();
    let open = |column: usize| {
        let (chunk, bounded) = (
            group.column(column),
            BoundedChunkReader {
                file: file.clone(),
                max_page_bytes: 0.into(),
                total_page_bytes: total_page_bytes.clone(),
            },
        );
        let pages = SerializedPageReader::new(Arc::new(bounded), chunk, group.num_rows().try_into()?, None)?;
        let is_optional = chunk.column_descr().max_def_level() > 0;
        Ok(get_column_reader(chunk.column_descr_ptr(), Box::new(CheckedPageReader { pages, is_optional })))
    };
    (0..is_selected.len()).map(|column| is_selected[column].then(|| open(column)).transpose()).collect()
}

/// The file as one column's reader accesses it. Checks each page header before the `parquet` crate parses it.
struct BoundedChunkReader {
    file: Arc<File>,
    max_page_bytes: AtomicU64,
    total_page_bytes: Arc<AtomicU64>,
}

impl Length for BoundedChunkReader {
    fn len(&self) -> u64 {
        self.file.len()
    }
}

impl ChunkReader for BoundedChunkReader {
    type T = BufReader<File>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        let mut reader = self.file.get_read(start)?;
        // A header starts with two Thrift integers: the page type, and the zigzag-encoded uncompressed size.
        let [0x15, _, 0x15, rest @ ..] = reader.fill_buf()? else { return Err(corrupt_file_error()) };
        let size = read_varint(&mut &*rest).ok_or_else(corrupt_file_error)? / 2;
        let growth = size.saturating_sub(self.max_page_bytes.fetch_max(size, Ordering::Relaxed));
        if size > MAX_PAGE_BYTES
            || self.total_page_bytes.fetch_add(growth, Ordering::Relaxed) + growth > MAX_TOTAL_PAGE_BYTES
        {
            let message = "its pages decompress to more than the limit of 250 MB each, or 4 GB for all columns";
            return Err(ParquetError::General(message.into()));
        }
        Ok(reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<bytes::Bytes> {
        self.file.get_bytes(start, length)
    }
}

/// A page reader that validates each page's declared counts.
struct CheckedPageReader {
    pages: SerializedPageReader<BoundedChunkReader>,
    is_optional: bool,
}

impl CheckedPageReader {
    fn validate_page(&self, page: &Page) -> Option<()> {
        let bytes = &page.buffer()[..];
        let streams = match page.encoding() {
            _ if page.is_dictionary_page() => {
                return (u64::from(page.num_values()) <= MAX_PAGE_VALUES.min(8 * bytes.len() as u64)).then_some(());
            }
            Encoding::DELTA_LENGTH_BYTE_ARRAY => 1,
            Encoding::DELTA_BYTE_ARRAY => 2,
            _ => return Some(()),
        };
        let levels = match *page {
            Page::DataPageV2 { def_levels_byte_len, rep_levels_byte_len, .. } => {
                def_levels_byte_len.checked_add(rep_levels_byte_len)?
            }
            Page::DataPage { def_level_encoding, .. } if self.is_optional => {
                u32::from_le_bytes(*bytes.first_chunk().filter(|_| def_level_encoding == Encoding::RLE)?)
                    .checked_add(4)?
            }
            _ => 0,
        };
        let mut rest = bytes.get(levels as usize..)?;
        (0..streams).try_for_each(|_| skip_lengths(&mut rest))
    }
}

impl PageReader for CheckedPageReader {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        self.pages
            .get_next_page()?
            .map(|page| self.validate_page(&page).map(|()| page).ok_or_else(corrupt_file_error))
            .transpose()
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.pages.skip_next_page()
    }
}

impl Iterator for CheckedPageReader {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Result<Page>> {
        self.get_next_page().transpose()
    }
}

fn read_varint(rest: &mut &[u8]) -> Option<u64> {
    let length = rest.iter().take(10).position(|&byte| byte < 0x80)? + 1;
    Some(rest.split_off(..length)?.iter().rev().fold(0, |number, &byte| number << 7 | u64::from(byte & 0x7f)))
}

/// Skips a delta-encoded stream of lengths. Returns `None` if it declares too many.
fn skip_lengths(rest: &mut &[u8]) -> Option<()> {
    let (block, miniblock_count, count, _first) =
        (read_varint(rest)?, read_varint(rest)?, read_varint(rest)?, read_varint(rest)?);
    let miniblock_size = block
        .checked_div(miniblock_count)
        .filter(|&miniblock_size| miniblock_size > 0 && block.max(count) <= MAX_PAGE_VALUES)?;
    let mut remaining = count.saturating_sub(1);
    while remaining > 0 {
        let (_min_delta, widths) = (read_varint(rest)?, rest.split_off(..miniblock_count as usize)?);
        for &width in widths.iter().take(remaining.div_ceil(miniblock_size) as usize) {
            rest.split_off(..(u64::from(width) * miniblock_size / 8) as usize)?;
        }
        remaining = remaining.saturating_sub(miniblock_size * miniblock_count);
    }
    Some(())
}
