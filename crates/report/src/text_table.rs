//! A table of strings that renders as plain text, Markdown, LaTeX, CSV or HTML.

use flowwarden_common::text::sanitize_terminal;

use crate::format::{escape_html, sanitize_csv_cell};

/// Rows of cells under a header row. Numeric columns are right-aligned.
#[derive(Clone, Debug)]
pub struct TextTable {
    /// The headings, then the rows.
    rows: Vec<Vec<String>>,
}

impl TextTable {
    /// A table with no rows yet.
    pub fn new(headings: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { rows: vec![headings.into_iter().map(Into::into).collect()] }
    }

    /// Appends a row, padded with empty cells to the table's width.
    pub fn add_row(&mut self, cells: impl IntoIterator<Item = impl Into<String>>) {
        let cells = cells.into_iter().map(Into::into).chain(std::iter::repeat(String::new()));
        self.rows.push(cells.take(self.rows[0].len()).collect());
    }

    /// Removes the columns, other than the first, that are empty in every row.
    pub fn drop_empty_columns(mut self) -> Self {
        for column in (1..self.rows[0].len()).rev() {
            if self.rows[1..].iter().all(|row| row[column].is_empty()) {
                self.rows.iter_mut().for_each(|row| _ = row.remove(column));
            }
        }
        self
    }

    fn is_numeric(&self, column: usize) -> bool {
        let is_number =
            |cell: &str| cell.is_empty() || cell.starts_with(|c: char| c.is_ascii_digit() || "+-<".contains(c));
        column > 0 && self.rows[1..].iter().all(|row| is_number(&row[column]))
    }

    /// The cells, escaped and then padded to the width of their column.
    fn pad_cells(&self, escape: impl Fn(&str) -> String) -> Vec<Vec<String>> {
        let mut rows: Vec<Vec<String>> = self
            .rows
            .iter()
            .map(|row| row.iter().map(|cell| escape(&sanitize_terminal(cell, false))).collect())
            .collect();
        for column in 0..self.rows[0].len() {
            let (width, is_right_aligned) = (
                rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(200),
                self.is_numeric(column),
            );
            for cell in rows.iter_mut().map(|row| &mut row[column]) {
                *cell = if is_right_aligned { format!("{cell:>width$}") } else { format!("{cell:<width$}") };
            }
        }
        rows
    }

    /// Aligned columns, for a terminal.
    pub fn to_text(&self) -> String {
        self.pad_cells(str::to_owned).iter().map(|row| format!("  {}\n", row.join("  ").trim_end())).collect()
    }

    /// A Markdown table.
    pub fn to_markdown(&self) -> String {
        let escape = |c: char| if "\\|*_`<[".contains(c) { format!("\\{c}") } else { c.into() };
        let mut rows = self.pad_cells(|cell| cell.chars().map(escape).collect());
        let delimiter = |(column, heading): (usize, &String)| {
            "-".repeat(heading.chars().count().max(3) - 1) + if self.is_numeric(column) { ":" } else { "-" }
        };
        rows.insert(1, rows[0].iter().enumerate().map(delimiter).collect());
        rows.iter().map(|row| format!("| {} |\n", row.join(" | "))).collect()
    }

    /// A LaTeX `tabular` for the booktabs package.
    pub fn to_latex(&self) -> String {
        let escape = |c: char| match c {
            '&' | '%' | '$' | '#' | '_' | '{' | '}' => format!("\\{c}"),
            '\\' => "\\textbackslash{}".into(),
            '~' | '^' => format!("\\{c}{{}}"),
            '<' | '>' | '|' => format!("${c}$"),
            '[' => "{[}".into(),
            '±' => "$\\pm$".into(),
            'µ' => "$\\mu$".into(),
            _ => c.into(),
        };
        let rows: Vec<String> = self
            .pad_cells(|cell| cell.chars().map(escape).collect())
            .iter()
            .map(|row| row.join(" & ") + " \\\\\n")
            .collect();
        let columns: String =
            (0..self.rows[0].len()).map(|column| if self.is_numeric(column) { 'r' } else { 'l' }).collect();
        format!(
            "\\begin{{tabular}}{{{columns}}}\n\\toprule\n{}\\midrule\n{}\\bottomrule\n\\end{{tabular}}\n",
            rows[0],
            rows[1..].concat()
        )
    }

    /// Comma-separated values.
    pub fn to_csv(&self) -> String {
        let mut writer = csv::Writer::from_writer(Vec::new());
        // The rows have equal length and the writer is in memory, so writing cannot fail.
        self.rows
            .iter()
            .for_each(|row| _ = writer.write_record(row.iter().map(|cell| sanitize_csv_cell(cell).into_owned())));
        String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into()
    }

    pub(crate) fn to_html(&self) -> String {
        let classes: Vec<&str> =
            (0..self.rows[0].len()).map(|column| if self.is_numeric(column) { " class=n" } else { "" }).collect();
        let line = |tag: &str, row: &[String]| {
            let cells: String = row
                .iter()
                .zip(&classes)
                .map(|(cell, class)| format!("<{tag}{class}>{}</{tag}>", escape_html(cell)))
                .collect();
            format!("<tr>{cells}</tr>\n")
        };
        let body: String = self.rows[1..].iter().map(|row| line("td", row)).collect();
        format!(
            "<div class=wide><table><thead>{}</thead><tbody>\n{body}</tbody></table></div>\n",
            line("th", &self.rows[0])
        )
    }
}

#[cfg(test)]
mod tests {
    use super::TextTable;

    #[test]
    fn each_format_escapes_its_special_characters() {
        let mut table = TextTable::new(["Recipe", "F1"]);
        table.add_row(["=a|b_<c", "9 ± 1%"]);
        assert_eq!(table.to_text(), "  Recipe       F1\n  =a|b_<c  9 ± 1%\n");
        assert_eq!(table.to_markdown().lines().nth(2), Some("| =a\\|b\\_\\<c | 9 ± 1% |"));
        assert!(
            table.to_latex().contains("{lr}\n\\toprule")
                && table.to_latex().contains("=a$|$b\\_$<$c & 9 $\\pm$ 1\\% \\\\")
        );
        assert_eq!(table.to_csv(), "Recipe,F1\n'=a|b_<c,9 ± 1%\n");
        assert!(table.to_html().contains("<td>=a|b_&lt;c</td>"));
    }
}
