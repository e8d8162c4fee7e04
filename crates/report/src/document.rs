//! A report that renders as plain text or as an HTML page.

use flowwarden_common::text::sanitize_terminal;

use crate::format::escape_html;
use crate::{Plot, TextTable};

enum Block {
    Heading(String),
    Paragraph(String),
    Warning(String),
    Table(TextTable),
    Plot(Plot),
    Code(String),
}

#[derive(Clone, Copy, PartialEq)]
enum OutputFormat {
    Text,
    Html,
}

/// A sequence of blocks in reading order.
#[derive(Default)]
pub struct Document {
    /// Each block, with the only format that shows it, or `None` if both do.
    blocks: Vec<(Block, Option<OutputFormat>)>,
    format_filter: Option<OutputFormat>,
}

impl Document {
    fn push_block(&mut self, block: Block) {
        self.blocks.push((block, self.format_filter));
    }

    /// Calls `build` to add blocks that appear only in HTML.
    pub fn html_only(&mut self, build: impl FnOnce(&mut Self)) {
        self.with_format_filter(OutputFormat::Html, build);
    }

    /// Calls `build` to add blocks that appear only in plain text.
    pub fn text_only(&mut self, build: impl FnOnce(&mut Self)) {
        self.with_format_filter(OutputFormat::Text, build);
    }

    fn with_format_filter(&mut self, format: OutputFormat, build: impl FnOnce(&mut Self)) {
        let previous = self.format_filter.replace(format);
        build(self);
        self.format_filter = previous;
    }

    fn blocks_for(&self, format: OutputFormat) -> impl Iterator<Item = &Block> {
        self.blocks
            .iter()
            .filter(move |(_, format_filter)| format_filter.is_none_or(|format_filter| format_filter == format))
            .map(|(block, _)| block)
    }

    /// Starts a section.
    pub fn add_heading(&mut self, text: impl Into<String>) {
        self.push_block(Block::Heading(text.into()));
    }

    /// Adds a paragraph.
    pub fn add_paragraph(&mut self, text: impl Into<String>) {
        self.push_block(Block::Paragraph(text.into()));
    }

    /// Adds a warning about how the results are to be interpreted.
    pub fn add_warning(&mut self, text: impl Into<String>) {
        self.push_block(Block::Warning(text.into()));
    }

    /// Adds a table.
    pub fn add_table(&mut self, table: TextTable) {
        self.push_block(Block::Table(table.drop_empty_columns()));
    }

    /// Adds a plot, which appears only in HTML.
    pub fn add_plot(&mut self, plot: Plot) {
        self.blocks.push((Block::Plot(plot), Some(OutputFormat::Html)));
    }

    /// Adds preformatted text.
    pub fn add_code(&mut self, text: impl Into<String>) {
        self.push_block(Block::Code(text.into()));
    }

    /// Renders the report as plain text for a terminal.
    pub fn to_text(&self) -> String {
        let mut text = String::new();
        for block in self.blocks_for(OutputFormat::Text) {
            let separator = if text.is_empty() || text.ends_with("\n\n") { "" } else { "\n" };
            text += &match block {
                Block::Heading(heading) => format!("{separator}{}\n", sanitize_terminal(heading, false)),
                Block::Paragraph(paragraph) => wrap_text(paragraph),
                Block::Warning(warning) => wrap_text(&format!("Warning: {warning}")),
                Block::Table(table) => format!("{separator}{}\n", table.to_text()),
                Block::Code(code) => sanitize_terminal(code, true) + "\n",
                Block::Plot(_) => String::new(),
            };
        }
        text.trim_end().to_owned() + "\n"
    }

    /// Renders the report as a self-contained HTML page without scripts.
    pub fn to_html(&self, title: &str) -> String {
        let (mut links, mut body) = (String::new(), String::new());
        for (index, block) in self.blocks_for(OutputFormat::Html).enumerate() {
            body += &match block {
                Block::Heading(heading) => {
                    links += &format!("<a href=\"#s{index}\">{}</a> ", escape_html(heading));
                    format!("<h2 id=s{index}>{}</h2>\n", escape_html(heading))
                }
                Block::Paragraph(paragraph) => format!("<p>{}</p>\n", render_inline_code(paragraph)),
                Block::Warning(warning) => format!("<p class=warning>{}</p>\n", render_inline_code(warning)),
                Block::Table(table) => table.to_html(),
                Block::Plot(plot) => format!("<figure>{}</figure>\n", plot.to_svg()),
                Block::Code(code) => format!("<pre>{}</pre>\n", escape_html(code)),
            };
        }
        let (title, style) = (escape_html(title), include_str!("page.css"));
        format!(
            "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n\
             <meta name=viewport content=\"width=device-width, initial-scale=1\">\n\
             <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <title>{title}</title>\n<style>\n{style}</style>\n<h1>{title}</h1>\n<nav>{links}</nav>\n{body}</html>\n"
        )
    }
}

/// Escapes `text` as HTML, and renders spans in backticks as code.
fn render_inline_code(text: &str) -> String {
    let part = |(index, part): (usize, &str)| if index % 2 == 1 { format!("<code>{part}</code>") } else { part.into() };
    escape_html(text).split('`').enumerate().map(part).collect()
}

/// Indents `text` and wraps it at about 100 characters.
fn wrap_text(text: &str) -> String {
    let (mut lines, mut width) = (String::from(" "), 0);
    for word in sanitize_terminal(text, false).split(' ') {
        if width > 0 && width + word.len() > 100 {
            (lines, width) = (lines + "\n   ", 2);
        }
        (lines, width) = (lines + " " + word, width + word.len() + 1);
    }
    lines + "\n"
}
