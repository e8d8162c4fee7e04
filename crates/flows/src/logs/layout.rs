//! Recognizes the format of a log from its header or first row, and parses its lines.

use compact_str::CompactString;
use flowwarden_common::dates::DateParser;

use super::columns::REQUIRED_COLUMNS;
use super::conn::ConnColumns;
use super::fields::{FieldLookup, FieldRow, split_plain_cells, split_quoted_cells, visit_json_entries};
use super::zeek_transactions::{self as zeek, LogType};
use super::{LogRecord, eve, nfdump};
use crate::SkipReason;
use crate::facts::to_fact_text;

/// A header with this many of a conn log's required columns is that of a Zeek log.
const MIN_ZEEK_COLUMNS: usize = 3;
const MAX_TYPE_NAME_BYTES: usize = 32;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Schema {
    /// No header or row has been seen.
    #[default]
    Unknown,
    /// In JSON, the type is that of the latest row.
    Zeek(LogType),
    /// JSON rows of several Zeek logs, each with its `_path`.
    ZeekStream,
    Eve,
    Nfdump,
    /// The totals that follow nfdump's rows.
    NfdumpSummary,
}

/// The format and columns of a log. The default has no columns, and takes them from the first header that it parses.
#[derive(Default)]
pub struct LogLayout {
    schema: Schema,
    /// `None` for JSON.
    pub(super) separator: Option<u8>,
    /// Whether the log is JSON or has Zeek's `#fields`.
    pub(super) is_native: bool,
    /// Whether its JSON follows a syslog header.
    has_prefix: bool,
    conn_columns: ConnColumns,
    /// For other tables than conn logs, the field of each column.
    fields: Vec<Option<u8>>,
    date_parser: DateParser,
}

/// The JSON object that ends `line`, without any syslog header.
fn find_json(line: &str) -> Option<&str> {
    let start = if line.starts_with('{') { 0 } else { line.find("{\"")? };
    Some(&line[start..])
}

/// The name of a log or an event type, for a count.
pub(super) fn to_type_name(name: &str) -> CompactString {
    to_fact_text(name.as_bytes(), MAX_TYPE_NAME_BYTES)
}

impl LogLayout {
    /// The layout that this line declares, if it is a header or a JSON row of a supported log.
    pub(super) fn detect(line: &str) -> Option<Self> {
        let mut names = Vec::new();
        let mut layout = Self::default();
        match find_json(line).filter(|json| visit_json_entries(json, |key, _| names.push(key.to_owned())).is_ok()) {
            Some(json) => (layout.is_native, layout.has_prefix) = (true, json.len() < line.len()),
            None => {
                let separator =
                    *b"\t,;|".iter().max_by_key(|&&byte| memchr::memchr_iter(byte, line.as_bytes()).count())?;
                let listed = line.strip_prefix("#fields").map(|rest| rest.trim_start_matches([' ', separator.into()]));
                let header = listed.unwrap_or(line);
                names = split_quoted_cells(header, separator)
                    .unwrap_or_else(|| split_plain_cells(header, separator).map(Into::into).collect());
                (layout.separator, layout.is_native) = (Some(separator), listed.is_some());
            }
        }
        let list_fields = |find_field: FieldLookup| Vec::from_iter(names.iter().map(|name| find_field(name.trim())));
        let [zeek_fields, nfdump_fields] = [zeek::find_field, nfdump::find_field].map(list_fields);
        let read_header = |fields| FieldRow::from_cells(fields, std::iter::repeat("")).ok();
        let has_key = |key| layout.separator.is_none() && names.iter().any(|name| name == key);
        layout.conn_columns = ConnColumns::from_names(&names);
        let missing_count = layout.conn_columns.list_missing().count();
        let log_type = if missing_count == 0 { LogType::Conn } else { LogType::classify(&read_header(&zeek_fields)?) };
        layout.schema = match log_type {
            _ if has_key("event_type") => Schema::Eve,
            _ if has_key("_path") && has_key("ts") => Schema::ZeekStream,
            _ if missing_count > 0 && nfdump::is_header(&read_header(&nfdump_fields)?) => Schema::Nfdump,
            LogType::Conn | LogType::Other if REQUIRED_COLUMNS.len() - missing_count < MIN_ZEEK_COLUMNS => return None,
            log_type => Schema::Zeek(log_type),
        };
        layout.fields = if layout.schema == Schema::Nfdump { nfdump_fields } else { zeek_fields };
        Some(layout)
    }

    /// A column that this header lacks to be a conn log's, unless it is that of another supported log.
    pub(super) fn find_missing_column(&self) -> Option<&'static str> {
        let needs_columns = matches!(self.schema, Schema::Zeek(LogType::Conn | LogType::Other));
        self.conn_columns.list_missing().next().filter(|_| needs_columns)
    }

    /// Whether each row states its own type, so that flows and transactions may alternate.
    pub(crate) fn is_mixed(&self) -> bool {
        matches!(self.schema, Schema::ZeekStream | Schema::Eve)
    }

    /// Whether it is one of Zeek's protocol logs.
    pub(crate) fn has_only_transactions(&self) -> bool {
        matches!(self.schema, Schema::Zeek(log_type) if log_type != LogType::Conn)
    }

    /// Whether the log is Suricata's.
    pub(crate) fn is_eve(&self) -> bool {
        self.schema == Schema::Eve
    }

    /// The record on this line; `None` for a comment, an empty row, or a new header, which replaces the layout. The
    /// error describes what is wrong with the line.
    pub fn parse_line(&mut self, line: &str) -> Result<Option<LogRecord>, String> {
        let (is_header, is_blank) = (line.starts_with("#fields"), line.bytes().all(|byte| b" \t,;|\"".contains(&byte)));
        if is_blank || (line.starts_with('#') && !is_header) {
            return Ok(None);
        }
        let parsed = if is_header { Err(String::new()) } else { self.parse_record(line) };
        let Err(message) = parsed else { return parsed };
        let is_zeek = |layout: &Self| matches!(layout.schema, Schema::Zeek(_));
        let is_new = |layout: &Self| {
            layout.separator.or(self.separator).is_some()
                || !(layout.schema == self.schema || is_zeek(layout) && is_zeek(self))
        };
        *self = match Self::detect(line.trim_ascii()).filter(is_new) {
            Some(layout) => layout,
            None if is_header => {
                Self { schema: Schema::Zeek(LogType::Other), separator: Some(b'\t'), ..Self::default() }
            }
            None if self.schema == Schema::NfdumpSummary => return Ok(None),
            None => return Err(message),
        };
        match self.find_missing_column().filter(|_| self.schema == Schema::Zeek(LogType::Conn)) {
            Some(column) => Err(format!("this header has no column `{column}`")),
            None if self.separator.is_none() => self.parse_record(line),
            None => Ok(None),
        }
    }

    #[inline]
    fn parse_record(&mut self, line: &str) -> Result<Option<LogRecord>, String> {
        let Some(separator) = self.separator else { return self.parse_json(line).map(Some) };
        if self.schema == Schema::Nfdump && nfdump::is_summary(line) {
            self.schema = Schema::NfdumpSummary;
        }
        match (!self.is_native).then(|| split_quoted_cells(line, separator)).flatten() {
            Some(cells) => self.parse_cells(cells.iter().map(String::as_str)).map(Some),
            None => self.parse_cells(split_plain_cells(line, separator)).map(Some),
        }
    }

    #[inline]
    fn parse_cells<'a>(&mut self, cells: impl Iterator<Item = &'a str>) -> Result<LogRecord, String> {
        let date_parser = &mut self.date_parser;
        match self.schema {
            Schema::Zeek(LogType::Conn) => self.conn_columns.parse_cells(cells, date_parser).map(LogRecord::Flow),
            Schema::Zeek(log_type) => {
                zeek::parse_row(log_type, &FieldRow::from_cells(&self.fields, cells)?, date_parser)
            }
            Schema::Nfdump => nfdump::parse_row(&FieldRow::from_cells(&self.fields, cells)?, date_parser),
            _ => Err(String::new()),
        }
    }

    fn parse_json(&mut self, line: &str) -> Result<LogRecord, String> {
        let Some(json) = find_json(line) else {
            return if self.has_prefix {
                Ok(LogRecord::Skipped(SkipReason::ForeignLine))
            } else {
                Err("it is not a JSON object".into())
            };
        };
        let date_parser = &mut self.date_parser;
        match self.schema {
            Schema::Eve => eve::parse_event(json),
            Schema::Nfdump => nfdump::parse_row(&FieldRow::from_json(json, nfdump::find_field)?, date_parser),
            Schema::ZeekStream => match zeek::find_path(json).map(|path| (LogType::from_path(path), path)) {
                Some((LogType::Conn, _)) | None => self.conn_columns.parse_json(json, date_parser).map(LogRecord::Flow),
                Some((LogType::Other, path)) => Ok(LogRecord::Skipped(SkipReason::ZeekRow(to_type_name(path)))),
                Some((log_type, _)) => {
                    zeek::parse_row(log_type, &FieldRow::from_json(json, zeek::find_field)?, date_parser)
                }
            },
            Schema::Zeek(previous_type) => self.parse_zeek_json(json, previous_type),
            Schema::Unknown | Schema::NfdumpSummary => Err("it is neither a header nor a row of a known log".into()),
        }
    }

    /// JSON logs that were concatenated have no header between them, so each row is typed by its keys.
    fn parse_zeek_json(&mut self, json: &str, previous_type: LogType) -> Result<LogRecord, String> {
        let date_parser = &mut self.date_parser;
        let as_conn = match (previous_type == LogType::Conn).then(|| self.conn_columns.parse_json(json, date_parser)) {
            Some(Ok(flow)) if flow.state.is_some() || flow.orig.packets.is_some() => return Ok(LogRecord::Flow(flow)),
            as_conn => as_conn,
        };
        let row = FieldRow::from_json(json, zeek::find_field)?;
        match (LogType::classify(&row), as_conn) {
            (LogType::Conn | LogType::Other, Some(parsed)) => parsed.map(LogRecord::Flow),
            (LogType::Conn, None) => {
                self.schema = Schema::Zeek(LogType::Conn);
                self.conn_columns.parse_json(json, date_parser).map(LogRecord::Flow)
            }
            (log_type, _) => {
                self.schema = Schema::Zeek(log_type);
                zeek::parse_row(log_type, &row, date_parser)
            }
        }
    }
}
