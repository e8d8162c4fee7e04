//! Text escaping and formatting. Escaped text is safe to print even if it came from the network.

use std::borrow::Cow;
use std::fmt;

/// Escapes each byte outside printable ASCII as `\xNN`, as Zeek does. The result cannot control a terminal, or break a
/// line or a tab-separated row.
pub fn escape_unprintable(bytes: &[u8]) -> Cow<'_, str> {
    let is_plain = |byte: &u8| (b' '..=b'~').contains(byte);
    if bytes.iter().all(is_plain)
        && let Ok(text) = str::from_utf8(bytes)
    {
        return text.into();
    }
    let escape = |byte: &u8| if is_plain(byte) { char::from(*byte).to_string() } else { format!("\\x{byte:02x}") };
    bytes.iter().map(escape).collect()
}

/// Replaces the control characters in `text`, which a terminal could interpret. Line breaks are kept if `multiline` is
/// true.
pub fn sanitize_terminal(text: &str, multiline: bool) -> String {
    // Unicode line and paragraph separators, and bidirectional overrides.
    let is_layout = |c| matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let is_control = |c: char| (c.is_control() && !(multiline && c == '\n')) || is_layout(c);
    text.chars().map(|c| if is_control(c) { char::REPLACEMENT_CHARACTER } else { c }).collect()
}

/// Whether a trimmed cell of a log or a table marks a missing value.
#[inline]
pub fn is_missing(cell: &str) -> bool {
    const MISSING_MARKERS: [&str; 10] = ["", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "(empty)"];
    !cell.as_bytes().first().is_some_and(u8::is_ascii_digit)
        && MISSING_MARKERS.iter().any(|marker| cell.eq_ignore_ascii_case(marker))
}

/// Displays a count with thousands separators: `6,706`.
pub struct Thousands(pub u64);

impl fmt::Display for Thousands {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            small @ ..1000 => write!(f, "{small}"),
            large => write!(f, "{},{:03}", Self(large / 1000), large % 1000),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn thousands_are_grouped() {
        assert_eq!(
            [7, 1_000, 12_003_040].map(|count| super::Thousands(count).to_string()),
            ["7", "1,000", "12,003,040"]
        );
    }

    #[test]
    fn control_bytes_become_escapes() {
        assert_eq!(super::escape_unprintable(b"cam\x1b[2J\t\n\xff"), "cam\\x1b[2J\\x09\\x0a\\xff");
    }
}
