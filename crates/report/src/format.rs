//! Formatting of numbers, and escaping of strings.

use std::borrow::Cow;

use flowwarden_common::text::{Thousands, sanitize_terminal};

/// Formats `count` with thousands separators.
pub fn format_count(count: impl TryInto<u64>) -> String {
    Thousands(count.try_into().unwrap_or(u64::MAX)).to_string()
}

/// Formats `fraction` as a percentage. Only an exact 1 rounds to 100%, and only an exact 0 to 0%.
pub fn format_percent(fraction: f64) -> String {
    let rounded =
        if fraction > 0.0 && fraction < 1.0 - 1e-9 { (fraction * 100.0).clamp(0.01, 99.99) } else { fraction * 100.0 };
    format!("{rounded:.2}%")
}

/// Formats an interval of fractions as percentages.
pub fn format_interval([low, high]: [f64; 2]) -> String {
    format!("{} to {}", format_percent(low), format_percent(high))
}

/// Formats `value` to about three significant digits.
pub fn format_number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        magnitude if !(1e-3..1e7).contains(&magnitude) => format!("{value:.2e}").replace(".00e", "e"),
        100.0.. => format!("{}{}", if value < 0.0 { "-" } else { "" }, format_count(value.abs().round() as u64)),
        magnitude => {
            let text = format!("{value:.*}", (2.0 - magnitude.log10().floor()) as usize);
            text.trim_end_matches('0').trim_end_matches('.').into()
        }
    }
}

/// Like [`format_number`], with an explicit sign.
pub fn format_signed(value: f64) -> String {
    format!("{}{}", if value > 0.0 { "+" } else { "" }, format_number(value))
}

/// Escapes `text` as a CSV cell that a spreadsheet does not evaluate as a formula.
pub fn sanitize_csv_cell(text: &str) -> Cow<'_, str> {
    let text = if text.contains(char::is_control) { sanitize_terminal(text, false).into() } else { Cow::from(text) };
    if text.starts_with(['=', '+', '-', '@']) && text.parse::<f64>().is_err() {
        format!("'{text}").into()
    } else {
        text
    }
}

/// Escapes `text` for an HTML or SVG element or attribute.
pub(crate) fn escape_html(text: &str) -> String {
    sanitize_terminal(text, true).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formats_percentages_and_numbers() {
        assert_eq!([0.999_999, 1.0, 1e-7, 0.5].map(format_percent), ["99.99%", "100.00%", "0.01%", "50.00%"]);
        assert_eq!(
            [0.0, 10.0, 0.012_34, -1234.5, 99.99, 2e9].map(format_number),
            ["0", "10", "0.0123", "-1,235", "100", "2e9"]
        );
    }

    #[test]
    fn sanitizes_csv_terminal_and_html_text() {
        assert_eq!(["=1+1", "-1", "@x", "dos"].map(sanitize_csv_cell), ["'=1+1", "-1", "'@x", "dos"]);
        assert_eq!(sanitize_terminal("a\u{2028}\u{2067}é", true), "a\u{fffd}\u{fffd}é");
        assert_eq!(sanitize_terminal("a\x1b[2J\n", false), "a\u{fffd}[2J\u{fffd}");
        assert_eq!(escape_html("<b a=\"&\">"), "&lt;b a=&quot;&amp;&quot;&gt;");
    }
}
