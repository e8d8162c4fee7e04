//! Reading Parquet files of flat columns.

use std::fs::File;
use std::sync::Arc;

use flowwarden_common::parquet_pages::{self as pages, catch_panic};
use parquet::basic::{ConvertedType, LogicalType, Type};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{AsBytes, DataType};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::schema::types::ColumnDescriptor;

use super::arrow_schema::parse_duration_units;
use super::cells::{CellBatch, CellBuffer, CellType, MAX_COLUMNS, PREVIEW_ROWS, Preview, TableSource};
use super::number::DecimalMark;
use crate::{Error, Result, RowError};

/// The number of cells in a batch.
const BATCH_CELLS: usize = 1 << 21;
/// The maximum size of those cells. With a dictionary or shared prefixes, a small file can repeat a long string without
/// bound.
const BATCH_BYTES: usize = 1_000_000_000;
/// The number of strings that are decoded per call. Each may expand to the size of its whole page.
const STRINGS_PER_READ: usize = 4;

pub(super) struct ParquetSource {
    name: String,
    file: Arc<File>,
    metadata: ParquetMetaData,
    preview: Preview,
    /// For each column that holds durations, its ticks per second.
    duration_units: Vec<Option<f64>>,
}

fn is_time_column(column: &ColumnDescriptor) -> bool {
    use ConvertedType::{DATE, TIME_MICROS, TIME_MILLIS, TIMESTAMP_MICROS, TIMESTAMP_MILLIS};
    column.physical_type() == Type::INT96
        || matches!(column.logical_type_ref(), Some(LogicalType::Timestamp(_) | LogicalType::Time(_)))
        || matches!(column.converted_type(), DATE | TIME_MILLIS | TIME_MICROS | TIMESTAMP_MILLIS | TIMESTAMP_MICROS)
}

fn to_table_error(file: &str, error: ParquetError) -> Error {
    Error::Invalid(format!("{file}: {error}"))
}

/// Decodes the next `rows` cells of a column, and subtracts their size from `byte_budget`. `push` appends a non-null
/// value, and returns an error if it cannot.
fn decode_typed<T: DataType>(
    reader: &mut ColumnReaderImpl<T>,
    (rows, byte_budget): (usize, &mut usize),
    cells: &mut CellBuffer,
    push: impl Fn(&mut CellBuffer, &T::T) -> Option<RowError>,
) -> ParquetResult<Vec<(usize, RowError)>> {
    let (mut levels, mut values, mut row_errors) = (Vec::new(), Vec::new(), Vec::new());
    let is_text = matches!(T::get_physical_type(), Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY);
    let step = if is_text { STRINGS_PER_READ } else { 4096 };
    for first in (0..rows).step_by(step) {
        let count = step.min(rows - first);
        if reader.read_records(count, Some(&mut levels), None, &mut values)?.0 != count {
            return Err(ParquetError::EOF("a column ends before its rows do".into()));
        }
        let budget_error = || ParquetError::General("two million cells hold more than the limit of 1 GB".into());
        *byte_budget = byte_budget
            .checked_sub(values.iter().map(|value| value.as_bytes().len()).sum())
            .ok_or_else(budget_error)?;
        let mut values = values.drain(..);
        for row in 0..count {
            let row_error = match levels.get(row).is_none_or(|&level| level > 0).then(|| values.next()).flatten() {
                Some(value) => push(cells, &value),
                None => (!cells.push(b"")).then_some(RowError::MissingTime),
            };
            row_errors.extend(row_error.map(|row_error| (first + row, row_error)));
        }
        levels.clear();
    }
    Ok(row_errors)
}

fn decode_column(
    reader: &mut ColumnReader,
    column: &ColumnDescriptor,
    ticks_per_second: Option<f64>,
    rows: (usize, &mut usize),
    cells: &mut CellBuffer,
) -> ParquetResult<Vec<(usize, RowError)>> {
    fn push_value(cells: &mut CellBuffer, value: f64, text: impl ToString) -> Option<RowError> {
        cells.push_number(value, || text.to_string());
        None
    }
    let is_decimal = column.converted_type() == ConvertedType::DECIMAL;
    let unit = if is_decimal { 10_f64.powi(column.type_scale()) } else { ticks_per_second.unwrap_or(1.0) };
    let unsigned = matches!(column.converted_type(), ConvertedType::UINT_32 | ConvertedType::UINT_64);
    let push_integer = |cells: &mut CellBuffer, value: i128| match value as f64 / unit {
        scaled if unit != 1.0 => push_value(cells, scaled, scaled),
        scaled => push_value(cells, scaled, value),
    };
    let bytes = |cells: &mut CellBuffer, bytes: &[u8]| {
        if is_decimal {
            let sign = -i128::from(bytes.first().is_some_and(|&byte| byte >= 128));
            return push_integer(cells, bytes.iter().fold(sign, |value, &byte| value << 8 | i128::from(byte)));
        }
        (!cells.push(bytes)).then(|| cells.describe_error(column.name(), bytes))
    };
    match reader {
        ColumnReader::BoolColumnReader(r) => {
            decode_typed(r, rows, cells, |cells, &v| push_value(cells, f64::from(v), v))
        }
        ColumnReader::Int32ColumnReader(r) => decode_typed(r, rows, cells, |cells, &v| {
            push_integer(cells, if unsigned { (v as u32).into() } else { v.into() })
        }),
        ColumnReader::Int64ColumnReader(r) => decode_typed(r, rows, cells, |cells, &v| {
            push_integer(cells, if unsigned { (v as u64).into() } else { v.into() })
        }),
        ColumnReader::Int96ColumnReader(r) => {
            decode_typed(r, rows, cells, |cells, v| push_integer(cells, v.to_micros().into()))
        }
        ColumnReader::FloatColumnReader(r) => decode_typed(r, rows, cells, |cells, &v| push_value(cells, v.into(), v)),
        ColumnReader::DoubleColumnReader(r) => decode_typed(r, rows, cells, |cells, &v| push_value(cells, v, v)),
        ColumnReader::ByteArrayColumnReader(r) => decode_typed(r, rows, cells, |cells, v| bytes(cells, v.data())),
        ColumnReader::FixedLenByteArrayColumnReader(r) => {
            decode_typed(r, rows, cells, |cells, v| bytes(cells, v.data()))
        }
    }
}

impl ParquetSource {
    pub fn open(name: &str, file: File) -> Result<Self> {
        let metadata = catch_panic(|| ParquetMetaDataReader::new().parse_and_finish(&file));
        let metadata = metadata.map_err(|error| to_table_error(name, error))?;
        let entries = metadata.file_metadata().key_value_metadata().into_iter().flatten();
        let schema = entries.filter(|entry| entry.key == "ARROW:schema").find_map(|entry| entry.value.as_deref());
        let column_count = metadata.file_metadata().schema_descr().num_columns();
        let duration_units = parse_duration_units(schema.unwrap_or_default(), column_count);
        let mut parquet =
            Self { name: name.into(), file: file.into(), metadata, preview: Preview::default(), duration_units };
        for column in parquet.metadata.file_metadata().schema_descr().columns() {
            let is_half_float = column.physical_type() == Type::FIXED_LEN_BYTE_ARRAY
                && column.converted_type() != ConvertedType::DECIMAL
                && column.type_length() == 2;
            if column.max_rep_level() > 0 || column.max_def_level() > 1 || is_half_float {
                let path = column.path().string();
                return Err(Error::Invalid(format!(
                    "{name}: column `{path}` is nested or of 16-bit floats, which is not supported"
                )));
            }
            parquet.preview.time_columns.extend(is_time_column(column).then_some(parquet.preview.names.len()));
            parquet.preview.names.push(column.name().into());
        }
        if !(1..=MAX_COLUMNS).contains(&parquet.preview.names.len()) {
            return Err(Error::Invalid(format!("{name} has no columns, or more than the limit of {MAX_COLUMNS}")));
        }
        let mut cells = vec![Vec::new(); parquet.preview.names.len()];
        parquet.read_batches(&vec![CellType::Text; cells.len()], PREVIEW_ROWS, &mut |batch| {
            for (cells, column) in cells.iter_mut().zip(&batch.columns) {
                let texts = column.distinct_texts();
                cells.extend(column.values.iter().map(|&index| texts[index as usize].as_str().into()));
            }
            Ok(false)
        })?;
        (parquet.preview.decimal_marks, parquet.preview.cells) = (vec![DecimalMark::Point; cells.len()], cells);
        Ok(parquet)
    }

    /// Passes batches of up to `max_rows` rows to `sink`, until it returns false.
    fn read_batches(
        &self,
        cell_types: &[CellType],
        max_rows: usize,
        sink: &mut dyn FnMut(CellBatch) -> Result<bool>,
    ) -> Result<()> {
        let unreadable = |error| to_table_error(&self.name, error);
        let (schema, mut rows_read) = (self.metadata.file_metadata().schema_descr(), 0);
        // At least one column is read, or the declared row count would go unverified.
        let mut is_selected: Vec<bool> = cell_types.iter().map(|&cell_type| cell_type != CellType::Skip).collect();
        is_selected[0] |= !is_selected.contains(&true);
        for group in self.metadata.row_groups() {
            let mut readers =
                catch_panic(|| pages::open_column_readers(&self.file, group, &is_selected)).map_err(unreadable)?;
            let mut remaining = group.num_rows().max(0) as usize;
            while remaining > 0 {
                let rows = remaining.min(max_rows);
                let mut batch =
                    CellBatch { lines: (rows_read + 1..=rows_read + rows as u64).collect(), ..CellBatch::default() };
                let mut byte_budget = BATCH_BYTES;
                // The readers share one file offset, so they run sequentially.
                for (column, (reader, &cell_type)) in readers.iter_mut().zip(cell_types).enumerate() {
                    let mut cells = CellBuffer::new(cell_type, DecimalMark::Point, rows);
                    if let Some(reader) = reader {
                        let row_errors = catch_panic(|| {
                            let unit = self.duration_units[column];
                            decode_column(reader, &schema.column(column), unit, (rows, &mut byte_budget), &mut cells)
                        });
                        batch.row_errors.extend(row_errors.map_err(unreadable)?);
                    }
                    batch.columns.push(cells);
                }
                (remaining, rows_read) = (remaining - rows, rows_read + rows as u64);
                if !sink(batch)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

impl TableSource for ParquetSource {
    fn preview(&self) -> &Preview {
        &self.preview
    }

    fn read(
        self: Box<Self>,
        cell_types: &[CellType],
        sink: &mut (dyn FnMut(CellBatch) -> Result<()> + Send),
    ) -> Result<()> {
        self.read_batches(cell_types, BATCH_CELLS / cell_types.len() + 1, &mut |batch| sink(batch).map(|()| true))
    }
}
