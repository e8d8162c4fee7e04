//! Detection of the separator and the header at the start of a text file.

use std::collections::BTreeMap;

use compact_str::CompactString;

use super::cells::{MAX_COLUMNS, PREVIEW_ROWS, Preview};
use super::number::{DecimalMark, is_missing};
use crate::data_sets::DataSet;
use crate::name_key;

/// The CSV dialect of a file.
#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub separator: u8,
    pub quote: u8,
    /// The byte that starts a comment line.
    pub comment: u8,
}

struct Row {
    cells: Vec<CompactString>,
    /// The row's start and end offsets in the text.
    span: [usize; 2],
}

impl Row {
    fn count_non_empty(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }
}

impl Dialect {
    pub fn build_reader<'a>(&self, text: &'a [u8]) -> csv::Reader<&'a [u8]> {
        let mut builder = csv::ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(self.separator).quote(self.quote).from_reader(text)
    }

    fn parse_rows(&self, text: &[u8], limit: usize) -> Vec<Row> {
        let (mut reader, mut record, mut rows) = (self.build_reader(text), csv::ByteRecord::new(), Vec::new());
        let mut start = 0;
        while rows.len() < limit && reader.read_byte_record(&mut record).unwrap_or(false) {
            // The parser ignores a quote that follows a space, so such quotes are stripped here.
            let cell = |bytes| String::from_utf8_lossy(bytes).trim().trim_matches(char::from(self.quote)).into();
            let end = reader.position().byte() as usize;
            rows.push(Row {
                cells: record.iter().take(MAX_COLUMNS + 1).map(cell).collect(),
                span: [std::mem::replace(&mut start, end), end],
            });
            rows.pop_if(|row| row.count_non_empty() == 0);
        }
        rows
    }
}

/// The most frequent cell count among `rows`, and the number of rows that have it.
fn modal_width(rows: &[Row]) -> (usize, usize) {
    let mut counts = BTreeMap::new();
    rows.iter().for_each(|row| *counts.entry(row.cells.len()).or_insert(0) += 1);
    counts.into_iter().max_by_key(|&(width, rows)| (width > 1).then_some(rows)).unwrap_or((0, 0))
}

/// `cells` without trailing empty cells.
fn trim_empty_cells(cells: &[CompactString]) -> &[CompactString] {
    &cells[..cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)]
}

/// Inspects the start of a file. Returns its dialect, its preview, and the offset of its first data row.
pub(super) fn sniff_dialect(text: &[u8]) -> Result<(Dialect, Preview, usize), String> {
    if text.iter().take(512).any(|&byte| byte == 0) || text.starts_with(b"PK\x03\x04") {
        return Err("is not a table in a known format\n  unpack an archive first, and save a workbook as CSV".into());
    }
    if text.trim_ascii_start().starts_with(b"{") || text.trim_ascii_start().starts_with(b"[{") {
        return Err("is JSON but not a Zeek conn log\n  convert it to CSV or Parquet".into());
    }
    if text.starts_with(b"#separator") {
        return Err(
            "is a Zeek log, but comes from a pipe or is not a conn log\n  `flowwarden flows` reports the missing fields".into()
        );
    }
    if let Some(arff) = parse_arff_header(text) {
        return arff;
    }
    // A wrong separator, such as a decimal comma, yields rows of inconsistent length.
    let consistency = |dialect: &Dialect| {
        let (width, rows) = modal_width(&dialect.parse_rows(text, 30));
        (width > 1).then_some((rows, width))
    };
    let dialects = b",|;\t".map(|separator| Dialect { separator, quote: b'"', comment: b'#' });
    let dialect = dialects.into_iter().max_by_key(consistency).unwrap_or(dialects[0]);
    let mut rows = dialect.parse_rows(text, PREVIEW_ROWS);
    let width = modal_width(&rows).0;
    // Title and comment lines above the header have few non-empty cells, or a different cell count than the data rows.
    let is_title =
        |row: &Row| row.count_non_empty() * 2 <= width || (row.cells[0].starts_with('#') && row.cells.len() != width);
    let first = rows.iter().position(|row| !is_title(row)).ok_or("has no rows")?;
    let cells = &rows[first].cells;
    let numeric_count =
        cells.iter().filter(|cell| !is_missing(cell) && DecimalMark::Unknown.parse(cell.as_bytes()).is_some()).count();
    let is_index_header = cells.iter().enumerate().all(|(index, cell)| *cell == index.to_string());
    let mut preview = Preview::default();
    let has_header =
        numeric_count * 2 < rows[first].count_non_empty() || cells.iter().any(|cell| name_key(cell) == "label");
    let first_data = first + usize::from(has_header || is_index_header);
    if has_header {
        preview.names = trim_empty_cells(cells).iter().map(ToString::to_string).collect();
    } else {
        let row = rows.get(first_data).map_or(cells, |row| &row.cells);
        preview.data_set = DataSet::detect_from_row(trim_empty_cells(row)).or_else(|| DataSet::detect_from_row(row));
        preview.has_generated_names = preview.data_set.is_none();
        let numbered = || (1..=row.len()).map(|number| format!("column_{number}")).collect();
        preview.names = preview.data_set.map_or_else(numbered, |known| known.header.clone());
    }
    let start = rows[first].span[usize::from(has_header || is_index_header)];
    Ok((dialect, fill_preview(preview, rows.split_off(first_data)), start))
}

fn fill_preview(mut preview: Preview, mut rows: Vec<Row>) -> Preview {
    let is_data =
        |row: &Row| row.cells.len() >= preview.names.len() && row.cells[..preview.names.len()] != preview.names;
    rows.retain(is_data);
    preview.cells = (0..preview.names.len())
        .map(|column| rows.iter_mut().map(|row| std::mem::take(&mut row.cells[column])).collect())
        .collect();
    preview.decimal_marks = DecimalMark::infer_for_columns(&preview.cells);
    preview
}

/// Parses the declarations of an ARFF file. Returns `None` if `text` is not ARFF.
fn parse_arff_header(text: &[u8]) -> Option<Result<(Dialect, Preview, usize), String>> {
    let (mut preview, mut start, mut is_arff) = (Preview::default(), 0, false);
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        start += line.len();
        let line = String::from_utf8_lossy(line);
        let (keyword, rest) = line.trim().split_once(char::is_whitespace).unwrap_or((line.trim(), ""));
        match keyword.to_lowercase().as_str() {
            "@relation" => is_arff = true,
            "@attribute" if preview.names.len() <= MAX_COLUMNS => {
                let name = match rest.trim().split_at_checked(1) {
                    Some((quote @ ("'" | "\""), quoted)) => quoted.split(quote).next(),
                    _ => rest.trim().split([' ', '\t', '{']).next(),
                };
                preview.names.push(name.unwrap_or_default().into());
            }
            "@data" if text[start..].trim_ascii_start().starts_with(b"{") => {
                return Some(Err("is sparse ARFF, which is not supported\n  save it in the dense form".into()));
            }
            "@data" => {
                let quote = text[start..].iter().copied().find(|byte| b"'\"".contains(byte)).unwrap_or(b'\'');
                let dialect = Dialect { separator: b',', quote, comment: b'%' };
                return Some(Ok((
                    dialect,
                    fill_preview(preview, dialect.parse_rows(&text[start..], PREVIEW_ROWS)),
                    start,
                )));
            }
            _ if is_arff || keyword.is_empty() || keyword.starts_with('%') => {}
            _ => return None,
        }
    }
    is_arff.then(|| Err("is ARFF with no @data line".into()))
}
