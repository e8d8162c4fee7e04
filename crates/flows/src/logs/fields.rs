//! Splits a line into cells, and finds the cells of named fields.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use flowwarden_common::text::escape_unprintable;
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

const MAX_FIELDS: usize = 64;

/// Returns the index of the field with a name.
pub type FieldLookup = fn(&str) -> Option<u8>;

/// Defines `enum Field` with the names of each variant, and its [`FieldLookup`], `find_field`.
macro_rules! define_fields {
    ($($variant:ident = $($name:literal)|+,)+) => {
        #[derive(Clone, Copy)]
        enum Field {
            $($variant,)+
        }

        impl From<Field> for usize {
            fn from(field: Field) -> Self {
                field as Self
            }
        }

        pub fn find_field(name: &str) -> Option<u8> {
            match name {
                $($($name)|+ => Some(Field::$variant as u8),)+
                _ => None,
            }
        }
    };
}
pub(super) use define_fields;

/// The cells of one row, by field. They are decoded when they are asked for.
pub struct FieldRow<'a> {
    cells: [Option<&'a str>; MAX_FIELDS],
    is_json: bool,
}

impl<'a> FieldRow<'a> {
    /// The row of `cells`, where `fields` has the field of each column.
    pub fn from_cells(fields: &[Option<u8>], cells: impl Iterator<Item = &'a str>) -> Result<Self, String> {
        let (mut row, mut cell_count) = (Self { cells: [None; MAX_FIELDS], is_json: false }, 0);
        for (field, cell) in fields.iter().zip(cells) {
            cell_count += 1;
            if let Some(field) = field {
                row.cells[usize::from(*field)] = Some(cell.trim_ascii());
            }
        }
        if cell_count < fields.len() {
            return Err(format!("it has {cell_count} cells and the header has {}", fields.len()));
        }
        Ok(row)
    }

    pub fn from_json(line: &'a str, find_field: FieldLookup) -> Result<Self, String> {
        let mut row = Self { cells: [None; MAX_FIELDS], is_json: true };
        visit_json_entries(line, |key, value| {
            if let Some(field) = find_field(key) {
                row.cells[usize::from(field)] = Some(value);
            }
        })?;
        Ok(row)
    }

    /// Whether the log has this field, even if it is unset.
    pub fn has_field(&self, field: impl Into<usize>) -> bool {
        self.cells[field.into()].is_some()
    }

    fn get_cell(&self, field: impl Into<usize>) -> Option<&'a str> {
        self.cells[field.into()].filter(|cell| !matches!(*cell, "" | "-" | "(empty)" | "null" | "[]"))
    }

    /// The text of a field, unless it is unset.
    pub fn get(&self, field: impl Into<usize>) -> Option<Cow<'a, str>> {
        self.get_cell(field).map(|cell| if self.is_json { convert_json_value(cell) } else { cell.into() })
    }

    /// The text of a field; empty if it is unset.
    pub fn get_text(&self, field: impl Into<usize>) -> Cow<'a, str> {
        self.get(field).unwrap_or_default()
    }

    /// The value of a field, unless it is unset or invalid.
    pub fn parse<T: FromStr>(&self, field: impl Into<usize>) -> Option<T> {
        self.get(field)?.parse().ok()
    }

    pub fn get_bool(&self, field: impl Into<usize>) -> Option<bool> {
        self.get(field).map(|text| text.starts_with(['T', 't', '1']))
    }

    /// The items of a list, which must have no commas or escapes of their own.
    pub fn get_items(&self, field: impl Into<usize>) -> impl Iterator<Item = &'a str> {
        let items = self.get_cell(field).into_iter().flat_map(|list| list.split(','));
        items.map(|item| item.trim_matches(|c: char| c.is_ascii_whitespace() || matches!(c, '[' | ']' | '"')))
    }

    /// Converts a field that must be set. `expected` describes a valid value of the column `name`.
    pub fn convert<T>(
        &self,
        (field, name): (impl Into<usize>, &str),
        convert: impl FnOnce(&str) -> Result<T, &'static str>,
    ) -> Result<T, String> {
        let text = self.get(field).ok_or_else(|| format!("column `{name}` has no value"))?;
        convert(&text).map_err(|expected| describe_bad_cell(name, &text, expected))
    }
}

pub fn describe_bad_cell(column_name: &str, cell: &str, expected: &str) -> String {
    let excerpt = escape_unprintable(&cell.as_bytes()[..cell.len().min(60)]);
    format!("column `{}` holds `{excerpt}`, not {expected}", escape_unprintable(column_name.as_bytes()))
}

/// Calls `callback` with each key of a JSON object, and the JSON text of its value.
#[inline]
pub fn visit_json_entries<'a>(line: &'a str, callback: impl FnMut(&'a str, &'a str)) -> Result<(), String> {
    struct EntryVisitor<F>(F);

    impl<'de, F: FnMut(&'de str, &'de str)> Visitor<'de> for EntryVisitor<F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
            while let Some((key, value)) = map.next_entry::<&str, &RawValue>()? {
                self.0(key, value.get());
            }
            Ok(())
        }
    }

    let visited = serde_json::Deserializer::from_str(line).deserialize_map(EntryVisitor(callback));
    visited.map_err(|_| "it is not a JSON object".into())
}

/// Converts a JSON value to its TSV representation.
pub fn convert_json_value(value: &str) -> Cow<'_, str> {
    match value.as_bytes() {
        [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => value[1..value.len() - 1].into(),
        [b'"', ..] => serde_json::from_str::<String>(value).unwrap_or_default().into(),
        [b'[', ..] => serde_json::from_str::<Vec<String>>(value).unwrap_or_default().join(",").into(),
        _ => value.into(),
    }
}

/// The cells of a line that has no quotes.
#[inline]
pub fn split_plain_cells(line: &str, separator: u8) -> impl Iterator<Item = &str> {
    let mut rest = Some(line);
    std::iter::from_fn(move || {
        let text = rest?;
        let end = text.bytes().position(|byte| byte == separator);
        rest = end.map(|end| &text[end + 1..]);
        Some(&text[..end.unwrap_or(text.len())])
    })
}

/// The cells of a line by the rules of CSV, if it has quotes.
pub fn split_quoted_cells(line: &str, separator: u8) -> Option<Vec<String>> {
    memchr::memchr(b'"', line.as_bytes())?;
    let mut csv = csv_core::ReaderBuilder::new().delimiter(separator).build();
    let (mut rest, mut cell, mut cells) = (line.as_bytes(), vec![0; line.len()], Vec::new());
    loop {
        let (result, read, written) = csv.read_field(rest, &mut cell);
        cells.push(String::from_utf8_lossy(&cell[..written]).into());
        rest = &rest[read..];
        if result != (csv_core::ReadFieldResult::Field { record_end: false }) {
            return Some(cells);
        }
    }
}
