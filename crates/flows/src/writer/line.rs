//! Serializes one row in any of the text formats.

use std::io::Write;

use flowwarden_common::time::{Micros, SECOND};

use super::TextFormat;
use super::digits::{write_addr, write_integer};
use crate::Addr;
use crate::facts::{FactColumn, FactType};

/// Receives the columns of a row in order. Each call carries the column's name, so a header always matches its rows.
pub trait ColumnVisitor {
    /// An unsigned integer.
    fn visit_count(&mut self, name: &'static str, zeek_type: &'static str, value: Option<u64>);
    /// A signed integer.
    fn visit_integer(&mut self, name: &'static str, value: Option<i64>);
    /// A number of another tool, which writes NaN and infinity by name.
    fn visit_double(&mut self, name: &'static str, value: f64);
    /// A timestamp or a duration.
    fn visit_seconds(&mut self, name: &'static str, zeek_type: &'static str, value: Option<Micros>);
    /// A feature; NaN is unset.
    fn visit_float(&mut self, name: &'static str, value: f32);
    /// A boolean.
    fn visit_bool(&mut self, name: &'static str, value: bool);
    /// An IP address.
    fn visit_addr(&mut self, name: &'static str, value: Addr);
    /// Text that the program generated, which needs no escaping. Empty is unset.
    fn visit_literal(&mut self, name: &'static str, zeek_type: &'static str, value: &[u8]);
    /// Printable text from an input. Empty is unset.
    fn visit_text(&mut self, name: &'static str, zeek_type: &'static str, value: &str);

    /// Columns of facts that are all unset.
    fn visit_missing_facts(&mut self, columns: &[FactColumn]) {
        for column in columns {
            match column.fact_type {
                FactType::Count => self.visit_count(column.name, "count", None),
                FactType::Seconds => self.visit_seconds(column.name, "interval", None),
                FactType::Text => self.visit_text(column.name, "string", ""),
            }
        }
    }
}

/// Collects each column's name and Zeek type.
#[derive(Default)]
pub struct HeaderCollector(pub Vec<(&'static str, &'static str)>);

impl ColumnVisitor for HeaderCollector {
    fn visit_count(&mut self, name: &'static str, zeek_type: &'static str, _: Option<u64>) {
        self.0.push((name, zeek_type));
    }
    fn visit_seconds(&mut self, name: &'static str, zeek_type: &'static str, _: Option<Micros>) {
        self.0.push((name, zeek_type));
    }
    fn visit_integer(&mut self, name: &'static str, _: Option<i64>) {
        self.0.push((name, "int"));
    }
    fn visit_double(&mut self, name: &'static str, _: f64) {
        self.0.push((name, "double"));
    }
    fn visit_float(&mut self, name: &'static str, _: f32) {
        self.0.push((name, "double"));
    }
    fn visit_bool(&mut self, name: &'static str, _: bool) {
        self.0.push((name, "bool"));
    }
    fn visit_addr(&mut self, name: &'static str, _: Addr) {
        self.0.push((name, "addr"));
    }
    fn visit_literal(&mut self, name: &'static str, zeek_type: &'static str, _: &[u8]) {
        self.0.push((name, zeek_type));
    }
    fn visit_text(&mut self, name: &'static str, zeek_type: &'static str, _: &str) {
        self.0.push((name, zeek_type));
    }
}

/// Appends a row to `out`. Every cell is followed by a separator, and [`LineWriter::end`] removes the last one.
pub struct LineWriter<'a> {
    format: TextFormat,
    out: &'a mut Vec<u8>,
}

impl<'a> LineWriter<'a> {
    #[inline(always)]
    pub fn begin(format: TextFormat, out: &'a mut Vec<u8>) -> Self {
        if format == TextFormat::Json {
            out.push(b'{');
        }
        Self { format, out }
    }

    #[inline(always)]
    pub fn end(self) {
        self.out.pop();
        self.out.extend_from_slice(if self.format == TextFormat::Json { b"}\n" } else { b"\n" });
    }

    #[inline(always)]
    fn write_cell<T>(&mut self, name: &str, value: Option<T>, write: impl FnOnce(&mut Vec<u8>, T)) {
        match (value, self.format) {
            (None, TextFormat::Json) => return,
            (None, TextFormat::Csv) => {}
            (None, TextFormat::Zeek) => self.out.push(b'-'),
            (Some(value), format) => {
                if format == TextFormat::Json {
                    self.out.push(b'"');
                    self.out.extend_from_slice(name.as_bytes());
                    self.out.extend_from_slice(b"\":");
                }
                write(self.out, value);
            }
        }
        self.out.push(if self.format == TextFormat::Zeek { b'\t' } else { b',' });
    }

    #[inline(always)]
    fn write_string<T>(&mut self, name: &str, value: Option<T>, write: impl FnOnce(&mut Vec<u8>, T)) {
        let quoted = self.format == TextFormat::Json;
        self.write_cell(name, value, |out, value| {
            out.extend(quoted.then_some(b'"'));
            write(out, value);
            out.extend(quoted.then_some(b'"'));
        });
    }
}

impl ColumnVisitor for LineWriter<'_> {
    #[inline(always)]
    fn visit_missing_facts(&mut self, columns: &[FactColumn]) {
        const ZEEK_CELLS: [[u8; 2]; 32] = [*b"-\t"; 32];
        match self.format {
            TextFormat::Zeek => self.out.extend_from_slice(ZEEK_CELLS[..columns.len()].as_flattened()),
            TextFormat::Csv => self.out.resize(self.out.len() + columns.len(), b','),
            TextFormat::Json => {}
        }
    }

    #[inline(always)]
    fn visit_count(&mut self, name: &'static str, _: &'static str, value: Option<u64>) {
        self.write_cell(name, value, write_integer);
    }

    #[inline(always)]
    fn visit_seconds(&mut self, name: &'static str, _: &'static str, value: Option<Micros>) {
        self.write_cell(name, value, |out, value| {
            write_integer(out, (value / SECOND) as u64);
            // A leading 1 preserves the zero padding, and is then replaced by the decimal point.
            let point = out.len();
            write_integer(out, (SECOND + value % SECOND) as u64);
            out[point] = b'.';
        });
    }

    #[inline(always)]
    fn visit_integer(&mut self, name: &'static str, value: Option<i64>) {
        self.write_cell(name, value, |out, value| {
            if value < 0 {
                out.push(b'-');
            }
            write_integer(out, value.unsigned_abs());
        });
    }

    #[inline(always)]
    fn visit_double(&mut self, name: &'static str, value: f64) {
        let is_writable = value.is_finite() || self.format != TextFormat::Json;
        self.write_cell(name, is_writable.then_some(value), |out, value| match value {
            _ if f64::from(value as u32) == value => write_integer(out, (value as u32).into()),
            _ if value.is_finite() => _ = serde_json::to_writer(out, &value),
            _ if value.is_nan() => out.extend_from_slice(b"NaN"),
            _ => out.extend_from_slice(b"Infinity"),
        });
    }

    fn visit_float(&mut self, name: &'static str, value: f32) {
        self.write_cell(name, Some(value).filter(|value| value.is_finite()), |out, value| {
            if value.fract() == 0.0 && (0.0..1e7).contains(&value) {
                write_integer(out, value as u64)
            } else {
                _ = serde_json::to_writer(out, &value)
            }
        });
    }

    #[inline(always)]
    fn visit_bool(&mut self, name: &'static str, value: bool) {
        let json = self.format == TextFormat::Json;
        self.write_cell(name, Some(value), |out, value| match json {
            true => out.extend_from_slice(if value { b"true" } else { b"false" }),
            false => out.push(if value { b'T' } else { b'F' }),
        });
    }

    #[inline(always)]
    fn visit_addr(&mut self, name: &'static str, value: Addr) {
        self.write_string(name, Some(value), write_addr);
    }

    #[inline(always)]
    fn visit_literal(&mut self, name: &'static str, _: &'static str, value: &[u8]) {
        self.write_string(name, Some(value).filter(|value| !value.is_empty()), Vec::extend_from_slice);
    }

    #[inline(always)]
    fn visit_text(&mut self, name: &'static str, zeek_type: &'static str, value: &str) {
        let format = self.format;
        self.write_cell(name, Some(value).filter(|value| !value.is_empty()), |out, value| match format {
            TextFormat::Zeek => out.extend_from_slice(value.as_bytes()),
            TextFormat::Json if zeek_type.starts_with("set") => {
                _ = serde_json::to_writer(out, &Vec::from_iter(value.split(',')))
            }
            TextFormat::Json => _ = serde_json::to_writer(out, value),
            TextFormat::Csv => write_csv_text(out, value),
        });
    }
}

/// A spreadsheet would evaluate text that starts like a formula, so the first character is escaped as Zeek escapes
/// bytes.
fn write_csv_text(out: &mut Vec<u8>, mut value: &str) {
    let quoted = value.contains([',', '"', ';']);
    out.extend(quoted.then_some(b'"'));
    if value.starts_with(['=', '+', '-', '@', ' ']) {
        _ = write!(out, "\\x{:02x}", value.as_bytes()[0]);
        value = &value[1..];
    }
    out.extend_from_slice(
        if quoted { value.replace('"', "\"\"").into() } else { std::borrow::Cow::from(value) }.as_bytes(),
    );
    out.extend(quoted.then_some(b'"'));
}
