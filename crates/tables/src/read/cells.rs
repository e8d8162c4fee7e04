//! The format-independent representation of parsed cells.

use compact_str::CompactString;
use flowwarden_common::dates::{self, FieldOrder, TimeFormat};
use foldhash::HashMap;

use super::number::DecimalMark;
use super::records::{BLOCK_ROWS, ColumnBlock};
use crate::RowError;
use crate::dates::DateOrderSet;

/// How the cells of a column are parsed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum CellType {
    Skip,
    Numeric,
    /// Numbers, with non-numeric text coerced to NaN.
    CoercedNumeric,
    Text,
    Time(TimeFormat),
}

/// Parses the cells of `block` that have at most eight bytes and no sign or exponent. The others are NaN, and have their
/// bit set in the returned mask.
#[inline]
fn parse_short_cells(block: ColumnBlock, decimal_mark: DecimalMark, numbers: &mut [f32; BLOCK_ROWS]) -> u64 {
    let (mut words, mut lengths) = ([0; BLOCK_ROWS], [0; BLOCK_ROWS]);
    block.load_words(&mut words, &mut lengths);
    let unparsed = crate::vectorized(
        #[inline(always)]
        || {
            if lengths.iter().fold(0, |longest: u32, &length| longest.max(length)) <= 4 {
                for cell in 0..BLOCK_ROWS {
                    numbers[cell] = decimal_mark.parse_very_short(words[cell] as u32, lengths[cell]);
                }
            } else {
                for cell in 0..BLOCK_ROWS {
                    numbers[cell] = decimal_mark.parse_short(words[cell], lengths[cell].into());
                }
            }
            let mut unparsed = 0;
            if numbers[..block.len()].iter().fold(false, |any, number| any | number.is_nan()) {
                for (cell, number) in numbers.iter().enumerate() {
                    unparsed |= u64::from(number.is_nan()) << cell;
                }
            }
            unparsed
        },
    );
    unparsed & u64::MAX >> (BLOCK_ROWS - block.len())
}

/// The cells of one column.
pub(super) struct CellBuffer {
    cell_type: CellType,
    decimal_mark: DecimalMark,
    /// Numbers, or indices into `texts`.
    pub values: Vec<f32>,
    /// Timestamps in seconds, or in any other unit that preserves their order.
    pub times: Vec<f64>,
    pub date_orders: DateOrderSet,
    texts: HashMap<Box<[u8]>, u32>,
    /// A cache of `texts` for strings under 16 bytes, keyed by their bytes and length packed into one integer, which is
    /// faster to look up.
    short_texts: HashMap<u128, f32>,
    /// The number of non-numeric cells that were coerced to NaN.
    pub coerced_count: u64,
}

impl CellBuffer {
    pub fn new(cell_type: CellType, decimal_mark: DecimalMark, row_count: usize) -> Self {
        let values = Vec::with_capacity(if cell_type == CellType::Skip { 0 } else { row_count });
        Self {
            cell_type,
            decimal_mark,
            values,
            times: Vec::new(),
            date_orders: DateOrderSet::default(),
            texts: HashMap::default(),
            short_texts: HashMap::default(),
            coerced_count: 0,
        }
    }

    /// Appends `cell`. If it cannot be parsed, appends NaN and returns false.
    pub fn push(&mut self, cell: &[u8]) -> bool {
        match self.cell_type {
            CellType::Skip => true,
            CellType::Numeric => {
                let number = self.decimal_mark.parse(cell);
                self.values.push(number.unwrap_or(f64::NAN) as f32);
                number.is_some()
            }
            _ => self.push_slow(cell),
        }
    }

    /// Appends the cells of `block`. Parse failures are added to `row_errors`.
    pub fn extend(&mut self, block: ColumnBlock, name: &str, row_errors: &mut Vec<(usize, RowError)>) {
        let (first_row, row_count) = (self.values.len() + self.times.len(), block.len());
        let mut add_error = |buffer: &Self, row: usize| {
            row_errors.push((first_row + row, buffer.describe_error(name, block.get_cell(row))));
        };
        match self.cell_type {
            CellType::Skip => {}
            CellType::Numeric | CellType::CoercedNumeric => {
                let mut numbers = [0.0; BLOCK_ROWS];
                let mut unparsed = parse_short_cells(block, self.decimal_mark, &mut numbers);
                self.values.extend_from_slice(&numbers[..row_count]);
                while unparsed != 0 {
                    let row = unparsed.trailing_zeros() as usize;
                    unparsed &= unparsed - 1;
                    match self.decimal_mark.parse(block.get_cell(row).trim_ascii_end()) {
                        Some(number) => self.values[first_row + row] = number as f32,
                        None if self.cell_type == CellType::Numeric => add_error(self, row),
                        None => self.coerced_count += 1,
                    }
                }
            }
            CellType::Text => {
                for row in 0..row_count {
                    self.push_text(block.text, block.get_span(row));
                }
            }
            CellType::Time(_) => {
                for row in 0..row_count {
                    if !self.push(block.get_cell(row).trim_ascii_end()) {
                        add_error(self, row);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn push_text(&mut self, text: &[u8], [start, end]: [usize; 2]) {
        let bytes = text.get(start..start + 16).and_then(<[u8]>::as_array).filter(|_| end - start < 16);
        let key =
            bytes.map(|&bytes| u128::from_le_bytes(bytes) << 8 << (8 * (15 - (end - start))) | (end - start) as u128);
        if let Some(&index) = key.and_then(|key| self.short_texts.get(&key)) {
            return self.values.push(index);
        }
        self.push_slow(&text[start..end]);
        self.short_texts.extend(key.zip(self.values.last().copied()));
    }

    fn push_slow(&mut self, cell: &[u8]) -> bool {
        match self.cell_type {
            CellType::Time(clock) => {
                let number = self.decimal_mark.parse(cell).filter(|number| number.is_finite());
                let date = || dates::parse_date_time(String::from_utf8_lossy(cell).trim(), clock);
                let time = number.map(|number| (number, FieldOrder::Fixed)).or_else(date);
                time.iter().for_each(|time| self.date_orders.insert(time.1));
                self.times.push(time.map_or(f64::NAN, |time| time.0));
                return time.is_some();
            }
            CellType::Text => {
                let next = self.texts.len() as u32;
                let index =
                    self.texts.get(cell).copied().unwrap_or_else(|| *self.texts.entry(cell.into()).or_insert(next));
                self.values.push(index as f32);
            }
            _ => {
                let number = self.decimal_mark.parse(cell);
                self.coerced_count += u64::from(number.is_none());
                self.values.push(number.unwrap_or(f64::NAN) as f32);
            }
        }
        true
    }

    /// Appends a cell that the file format stores as a number.
    pub fn push_number(&mut self, number: f64, text: impl FnOnce() -> String) {
        match self.cell_type {
            CellType::Skip => {}
            CellType::Numeric | CellType::CoercedNumeric => self.values.push(number as f32),
            CellType::Time(_) => {
                self.date_orders.insert(FieldOrder::Fixed);
                self.times.push(number);
            }
            CellType::Text => drop(self.push_slow(text().as_bytes())),
        }
    }

    /// The distinct strings, trimmed and with numbers normalized, so that `0` and `0.0` are one level.
    pub fn distinct_texts(&self) -> Vec<String> {
        let mut texts = vec![String::new(); self.texts.len()];
        for (bytes, &index) in &self.texts {
            texts[index as usize] = match self.decimal_mark.parse(bytes) {
                Some(number) if number.abs() < 1e15 => (number + 0.0).to_string(),
                _ => String::from_utf8_lossy(bytes).trim().into(),
            };
        }
        texts
    }

    /// The error for a `cell` of `column` that could not be parsed.
    pub fn describe_error(&self, column: &str, cell: &[u8]) -> RowError {
        let cell = String::from_utf8_lossy(cell);
        let (column, excerpt) = (column.into(), cell.trim().chars().take(40).collect());
        match self.cell_type {
            CellType::Time(_) => RowError::InvalidTime(column, excerpt),
            _ if DecimalMark::is_ambiguous(cell.trim()) => RowError::AmbiguousNumber(column, excerpt),
            _ => RowError::NotANumber(column, excerpt),
        }
    }
}

/// A batch of parsed rows.
#[derive(Default)]
pub(super) struct CellBatch {
    /// One for each column of the file.
    pub columns: Vec<CellBuffer>,
    /// Each row's line number, or its row number in a format without lines.
    pub lines: Vec<u64>,
    /// The index and error of each row that could not be parsed.
    pub row_errors: Vec<(usize, RowError)>,
    /// The number of rows that repeated the header.
    pub repeated_headers: u64,
}

/// An open table file.
pub(super) trait TableSource: Send {
    /// The column names and the first cells of each column.
    fn preview(&self) -> &Preview;

    /// Passes every batch to `sink`, in order.
    fn read(
        self: Box<Self>,
        cell_types: &[CellType],
        sink: &mut (dyn FnMut(CellBatch) -> crate::Result<()> + Send),
    ) -> crate::Result<()>;
}

/// The schema and the first rows of a file, from which column types are inferred.
#[derive(Default)]
pub(super) struct Preview {
    pub names: Vec<String>,
    /// For each column, the trimmed cells of the first rows.
    pub cells: Vec<Vec<CompactString>>,
    /// For each column, its decimal mark.
    pub decimal_marks: Vec<DecimalMark>,
    /// The columns whose type in the file's schema is a timestamp, a date or a time of day.
    pub time_columns: Vec<usize>,
    /// The known data set that supplied the names, for a file without a header.
    pub data_set: Option<&'static crate::data_sets::DataSet>,
    /// Whether the names were generated because the file has no header.
    pub has_generated_names: bool,
}

/// The number of rows from which a column's type is inferred.
pub(super) const PREVIEW_ROWS: usize = 250;
/// The maximum number of columns in a table.
pub(super) const MAX_COLUMNS: usize = 20_000;
