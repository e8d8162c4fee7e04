//! A conn log in Parquet, as the text of a Zeek log.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Cursor, Read, Write};
use std::sync::Arc;

use flowwarden_common::parquet_pages::{catch_panic, open_column_readers};
use flowwarden_common::text::escape_unprintable;
use parquet::basic::{ConvertedType, Type};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader};

use super::columns::{Column, REQUIRED_COLUMNS};

const BATCH_ROWS: usize = 1024;
/// With a dictionary or shared prefixes, a small file can repeat a long string without bound.
const MAX_BATCH_BYTES: usize = 64 << 20;
/// The number of strings that are decoded per call. Each may expand to the size of its whole page.
const STRINGS_PER_READ: usize = 4;

/// Reads each row group as a header and its rows. Columns that are unknown or all null are left out.
pub struct ParquetRows {
    file: Arc<File>,
    metadata: ParquetMetaData,
    next_group: usize,
    readers: Vec<ColumnReader>,
    remaining_rows: usize,
    text: Cursor<Vec<u8>>,
}

/// The cells of a batch, column after column.
#[derive(Default)]
struct BatchCells {
    text: Vec<u8>,
    /// The end of each cell in `text`.
    ends: Vec<usize>,
}

fn to_io_error(error: ParquetError) -> io::Error {
    io::Error::other(escape_unprintable(error.to_string().as_bytes()).into_owned())
}

impl ParquetRows {
    pub fn new(file: File) -> io::Result<Self> {
        let metadata = catch_panic(|| ParquetMetaDataReader::new().parse_and_finish(&file)).map_err(to_io_error)?;
        let mut text = Vec::new();
        // A file without rows has only this header.
        write_header(&mut text, metadata.file_metadata().schema_descr().columns().iter().map(|column| column.name()));
        Ok(Self {
            file: file.into(),
            metadata,
            next_group: 0,
            readers: Vec::new(),
            remaining_rows: 0,
            text: Cursor::new(text),
        })
    }

    fn open_group(&mut self, text: &mut Vec<u8>) -> Result<()> {
        let group = self.metadata.row_group(self.next_group);
        let is_selected = group.columns().iter().map(is_column_used).collect::<Result<Vec<_>>>()?;
        let selected = group.columns().iter().zip(&is_selected).filter(|(_, is_selected)| **is_selected);
        write_header(text, selected.map(|(chunk, _)| chunk.column_descr().name()));
        self.readers = open_column_readers(&self.file, group, &is_selected)?.into_iter().flatten().collect();
        self.remaining_rows = if self.readers.is_empty() { 0 } else { group.num_rows().try_into()? };
        self.next_group += 1;
        Ok(())
    }

    fn read_batch(&mut self, text: &mut Vec<u8>) -> Result<()> {
        let (row_count, mut cells) =
            (self.remaining_rows.min(BATCH_ROWS), BatchCells { ends: vec![0], ..BatchCells::default() });
        for reader in &mut self.readers {
            cells.add_column(reader, row_count)?;
        }
        self.remaining_rows -= row_count;
        for row in 0..row_count {
            for (column, index) in (row..cells.ends.len() - 1).step_by(row_count).enumerate() {
                text.extend((column > 0).then_some(b'\t'));
                text.extend(&cells.text[cells.ends[index]..cells.ends[index + 1]]);
            }
            text.push(b'\n');
        }
        Ok(())
    }
}

fn write_header<'a>(text: &mut Vec<u8>, names: impl Iterator<Item = &'a str>) {
    text.extend(b"#fields");
    for name in names {
        _ = write!(text, "\t{}", escape_unprintable(name.as_bytes()));
    }
    text.push(b'\n');
}

fn is_column_used(chunk: &ColumnChunkMetaData) -> Result<bool> {
    let descriptor = chunk.column_descr();
    let column = Column::from_name(descriptor.name());
    let null_count = chunk.statistics().and_then(|statistics| statistics.null_count_opt());
    let is_required = REQUIRED_COLUMNS.iter().any(|(required, _)| *required == column);
    let is_nested = descriptor.max_rep_level() > 0 || descriptor.max_def_level() > 1;
    if column == Column::Other || is_nested || (null_count == Some(chunk.num_values() as u64) && !is_required) {
        return Ok(false);
    }
    let is_integer = matches!(descriptor.physical_type(), Type::INT32 | Type::INT64);
    if descriptor.converted_type() == ConvertedType::DECIMAL || (column == Column::Duration && is_integer) {
        return Err(ParquetError::General(format!(
            "save column `{}` as floats, and times in seconds",
            descriptor.name()
        )));
    }
    Ok(true)
}

impl BatchCells {
    fn add_column(&mut self, reader: &mut ColumnReader, row_count: usize) -> Result<()> {
        fn write_value(text: &mut Vec<u8>, value: &impl Display) {
            _ = write!(text, "{value}");
        }
        let write_bytes = |text: &mut Vec<u8>, bytes: &[u8]| text.extend(escape_unprintable(bytes).as_bytes());
        match reader {
            ColumnReader::BoolColumnReader(reader) => self.add_values(reader, row_count, write_value),
            ColumnReader::Int32ColumnReader(reader) => self.add_values(reader, row_count, write_value),
            ColumnReader::Int64ColumnReader(reader) => self.add_values(reader, row_count, write_value),
            ColumnReader::FloatColumnReader(reader) => self.add_values(reader, row_count, write_value),
            ColumnReader::DoubleColumnReader(reader) => self.add_values(reader, row_count, write_value),
            ColumnReader::Int96ColumnReader(reader) => {
                self.add_values(reader, row_count, |text, time| write_value(text, &time.to_micros()))
            }
            ColumnReader::ByteArrayColumnReader(reader) => {
                self.add_values(reader, row_count, |text, value| write_bytes(text, value.data()))
            }
            ColumnReader::FixedLenByteArrayColumnReader(reader) => {
                self.add_values(reader, row_count, |text, value| write_bytes(text, value.data()))
            }
        }
    }

    fn add_values<T: DataType>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        row_count: usize,
        write: impl Fn(&mut Vec<u8>, &T::T),
    ) -> Result<()> {
        let is_text = matches!(T::get_physical_type(), Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY);
        let step = if is_text { STRINGS_PER_READ } else { BATCH_ROWS };
        let (mut levels, mut values) = (Vec::new(), Vec::new());
        for first in (0..row_count).step_by(step) {
            let count = step.min(row_count - first);
            if reader.read_records(count, Some(&mut levels), None, &mut values)?.0 != count {
                return Err(ParquetError::EOF("a column ends before its rows do".into()));
            }
            let mut values = values.drain(..);
            for row in 0..count {
                if let Some(value) = levels.get(row).is_none_or(|&level| level > 0).then(|| values.next()).flatten() {
                    write(&mut self.text, &value);
                }
                if self.text.len() > MAX_BATCH_BYTES {
                    return Err(ParquetError::General("1,024 rows hold more than the limit of 64 MiB".into()));
                }
                self.ends.push(self.text.len());
            }
            levels.clear();
        }
        Ok(())
    }
}

impl Read for ParquetRows {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.text.position() == self.text.get_ref().len() as u64 {
            let mut text = Vec::new();
            let decode = || match self.remaining_rows {
                0 if self.next_group == self.metadata.num_row_groups() => Ok(()),
                0 => self.open_group(&mut text),
                _ => self.read_batch(&mut text),
            };
            catch_panic(decode).map_err(to_io_error)?;
            self.text = Cursor::new(text);
        }
        self.text.read(out)
    }
}
