//! The units of a Parquet file's duration columns.
//!
//! Parquet has no duration type. pandas, Polars and pyarrow write plain integers, and record the type only in the
//! metadata entry `ARROW:schema`: an Arrow IPC message, which is a FlatBuffers table in Base64. Four of its fields are
//! read here, because the Arrow crates would double the size of this one's dependencies.

use base64::Engine;

/// The field indices of Arrow's `Message.header`, `Schema.fields`, `Field.type` and `Duration.unit`. A union's tag has
/// the index before its value's.
const MESSAGE_HEADER: usize = 2;
const SCHEMA_FIELDS: usize = 1;
const FIELD_TYPE: usize = 3;
const DURATION_UNIT: usize = 0;
/// The tag of `Duration` in the union `Type`.
const DURATION_TAG: u8 = 18;
/// The ticks per second of each `TimeUnit`, and the index of the default one.
const TICKS_PER_SECOND: [f64; 4] = [1.0, 1e3, 1e6, 1e9];
const DEFAULT_UNIT: u8 = 1;

/// A FlatBuffers message. Every method takes byte offsets, and returns `None` for one that is out of bounds.
struct Message<'a>(&'a [u8]);

impl Message<'_> {
    fn read_bytes<const N: usize>(&self, offset: usize) -> Option<[u8; N]> {
        self.0.get(offset..)?.first_chunk().copied()
    }

    fn read_u32(&self, offset: usize) -> Option<usize> {
        Some(u32::from_le_bytes(self.read_bytes(offset)?) as usize)
    }

    fn follow_reference(&self, offset: usize) -> Option<usize> {
        offset.checked_add(self.read_u32(offset)?)
    }

    /// The offset of field `index` of the table at `table`, unless it has its default value.
    fn find_field(&self, table: usize, index: usize) -> Option<usize> {
        let vtable = table.checked_add_signed((i32::from_le_bytes(self.read_bytes(table)?) as isize).checked_neg()?)?;
        let read_entry = |offset: usize| Some(usize::from(u16::from_le_bytes(self.read_bytes(vtable + offset)?)));
        let (vtable_size, entry) = (read_entry(0)?, 4 + 2 * index);
        read_entry(entry).filter(|&offset| entry < vtable_size && offset > 0).map(|offset| table + offset)
    }

    fn get_ticks_per_second(&self, column: usize) -> Option<f64> {
        let schema = self.follow_reference(self.find_field(self.follow_reference(0)?, MESSAGE_HEADER)?)?;
        let fields = self.follow_reference(self.find_field(schema, SCHEMA_FIELDS)?)?;
        self.read_u32(fields).filter(|&field_count| column < field_count)?;
        let field = self.follow_reference(fields + 4 + 4 * column)?;
        self.read_bytes(self.find_field(field, FIELD_TYPE - 1)?).filter(|&tag| tag == [DURATION_TAG])?;
        let duration = self.follow_reference(self.find_field(field, FIELD_TYPE)?)?;
        let [unit] =
            self.find_field(duration, DURATION_UNIT).map_or(Some([DEFAULT_UNIT]), |unit| self.read_bytes(unit))?;
        TICKS_PER_SECOND.get(usize::from(unit)).copied()
    }
}

/// For each of `column_count` columns, its ticks per second if `encoded_schema` declares it a duration.
pub(super) fn parse_duration_units(encoded_schema: &str, column_count: usize) -> Vec<Option<f64>> {
    let bytes = base64::engine::general_purpose::STANDARD.decode(encoded_schema).unwrap_or_default();
    // The message follows its length, and in current writers a continuation marker before that.
    let message = Message(bytes.strip_prefix(&[0xff; 4]).unwrap_or(&bytes).get(4..).unwrap_or_default());
    (0..column_count).map(|column| message.get_ticks_per_second(column)).collect()
}
