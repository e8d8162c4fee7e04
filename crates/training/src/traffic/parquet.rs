//! Writing flows as Parquet.

use std::io::{self, Write};
use std::sync::Arc;

use flowwarden_flows::writer::{Encoder, Row};
use flowwarden_flows::{ColumnValues, FlowColumn, FlowColumns};
use parquet::basic::{Compression, LogicalType, Repetition, Type as PhysicalType};
use parquet::data_type::{BoolType, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::Result;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;

/// The number of rows that are buffered and written as one row group.
const ROW_GROUP_SIZE: usize = 65_536;

/// Makes a [`flowwarden_flows::FlowWriter`] write Parquet.
pub struct ParquetEncoder<W: Write + Send> {
    /// The output, until the first row has determined the schema and `file` takes ownership of it.
    out: Option<W>,
    file: Option<SerializedFileWriter<W>>,
    buffered: FlowColumns,
}

impl<W: Write + Send> Encoder for ParquetEncoder<W> {
    fn begin(&mut self, first: Row) -> io::Result<()> {
        self.buffered = FlowColumns::with_columns_of(first);
        let schema = Arc::new(build_schema(&self.buffered).map_err(to_io_error)?);
        let properties = Arc::new(WriterProperties::builder().set_compression(Compression::SNAPPY).build());
        let file = self.out.take().map(|out| SerializedFileWriter::new(out, schema, properties));
        self.file = file.transpose().map_err(to_io_error)?;
        Ok(())
    }

    fn write_row(&mut self, row: Row) -> io::Result<()> {
        self.buffered.push_row(row);
        if self.buffered.row_count() == ROW_GROUP_SIZE { self.write_row_group().map_err(to_io_error) } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn end(&mut self) -> io::Result<()> {
        self.write_row_group().map_err(to_io_error)?;
        self.file.take().map_or(Ok(()), |file| file.into_inner().map_err(to_io_error)?.flush())
    }
}

impl<W: Write + Send> ParquetEncoder<W> {
    /// Creates an encoder that writes to `out`.
    pub fn new(out: W) -> Self {
        Self { out: Some(out), file: None, buffered: FlowColumns::default() }
    }

    fn write_row_group(&mut self) -> Result<()> {
        let Some(file) = self.file.as_mut().filter(|_| self.buffered.row_count() > 0) else { return Ok(()) };
        let mut group = file.next_row_group()?;
        for column in &self.buffered.columns {
            let Some(writer) = group.next_column()? else { break };
            match &column.values {
                ColumnValues::Integer(values) => write_column::<Int64Type>(writer, values.iter().copied())?,
                ColumnValues::Float(values) => {
                    let cells = values.iter().map(|value| (!value.is_nan()).then_some(*value));
                    write_column::<DoubleType>(writer, cells)?;
                }
                ColumnValues::Boolean(values) => write_column::<BoolType>(writer, values.iter().copied().map(Some))?,
                ColumnValues::Text(values) => {
                    let cells = values.iter().map(|text| (!text.is_empty()).then(|| text.as_str().into()));
                    write_column::<ByteArrayType>(writer, cells)?;
                }
            }
        }
        self.buffered.clear_rows();
        group.close().map(drop)
    }
}

fn build_schema(table: &FlowColumns) -> Result<Type> {
    let build_field = |FlowColumn { name, values }: &FlowColumn| {
        let (physical_type, logical_type) = match values {
            ColumnValues::Integer(_) => (PhysicalType::INT64, None),
            ColumnValues::Float(_) => (PhysicalType::DOUBLE, None),
            ColumnValues::Boolean(_) => (PhysicalType::BOOLEAN, None),
            ColumnValues::Text(_) => (PhysicalType::BYTE_ARRAY, Some(LogicalType::String)),
        };
        let field = Type::primitive_type_builder(name, physical_type).with_logical_type(logical_type);
        field.with_repetition(Repetition::OPTIONAL).build().map(Arc::new)
    };
    Type::group_type_builder("flows").with_fields(table.columns.iter().map(build_field).collect::<Result<_>>()?).build()
}

/// A cell that is `None` is a null.
fn write_column<T: DataType>(
    mut writer: SerializedColumnWriter,
    cells: impl Iterator<Item = Option<T::T>>,
) -> Result<()> {
    let (mut values, mut definition_levels) = (Vec::new(), Vec::new());
    for cell in cells {
        definition_levels.push(cell.is_some().into());
        values.extend(cell);
    }
    writer.typed::<T>().write_batch(&values, Some(&definition_levels), None)?;
    writer.close()
}

/// Unwraps an I/O error of the output, so that callers can still detect a broken pipe.
fn to_io_error(error: parquet::errors::ParquetError) -> io::Error {
    match error {
        parquet::errors::ParquetError::External(cause) => {
            cause.downcast().map_or_else(io::Error::other, |error| *error)
        }
        other => io::Error::other(other),
    }
}
