//! Parsing of numbers in localized formats.

use compact_str::CompactString;

/// The values that a spreadsheet writes for a formula that has no result.
const FORMULA_ERRORS: [&str; 6] = ["#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"];

/// Whether `cell` denotes a missing value.
pub(super) fn is_missing(cell: &str) -> bool {
    flowwarden_common::text::is_missing(cell) || FORMULA_ERRORS.contains(&cell)
}

/// Parses a duration as pandas writes it, such as `0 days 00:01:02.500000`, in seconds.
fn parse_duration(cell: &str) -> Option<f64> {
    let (days, time) = cell.split_once(" days ")?;
    let parts: Vec<f64> = time.split(':').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let [hours, minutes, seconds] = parts[..] else { return None };
    Some(((f64::from(days.parse::<i32>().ok()?) * 24.0 + hours) * 60.0 + minutes) * 60.0 + seconds)
}

/// The decimal mark of a column. The other mark can then only be a thousands separator.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum DecimalMark {
    /// The preview does not determine the mark. A point is parsed as a decimal mark, and `1,234` is rejected.
    #[default]
    Unknown,
    Point,
    Comma,
}

/// Whether `mark` separates groups of three digits in `integer_part`, as in `12,345,678`.
fn has_digit_groups(integer_part: &str, mark: char) -> bool {
    let mut groups = integer_part.trim_start_matches(['-', '+']).split(mark);
    groups.next().is_some_and(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'))
        && groups.all(|group| group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit()))
}

/// The same parser for two word sizes. The smaller has twice the lanes in a vector, and needs no 64-bit multiplication.
macro_rules! define_short_parser {
    ($name:ident, $word:ty, $float:ty) => {
        /// Parses the first `length` bytes of `word` if they are digits with at most one decimal mark, and returns NaN
        /// otherwise. It is branchless, so that it vectorizes over many cells.
        #[inline(always)]
        pub fn $name(self, word: $word, length: $word) -> f32 {
            const ONES: $word = <$word>::MAX / 255;
            const BITS: $word = <$word>::BITS as $word;
            let to_number = |digits: $word| {
                let pairs = (digits.wrapping_mul(10).wrapping_add(digits >> 8)) & (<$word>::MAX / 257);
                let quads = (pairs.wrapping_mul(100) + (pairs >> 16)) & (<$word>::MAX / 65_537);
                let last_quad = (quads >> (BITS - 32)) as u32;
                (if BITS == 64 { quads as u32 * 10_000 + last_quad } else { last_quad }) as i32 as $float
            };
            // The digits' values, with the last in the highest byte and zeros before the first.
            let digits = (word ^ (ONES * 0x30)) << (length.wrapping_mul(8).wrapping_neg() % BITS);
            // A 1 in each non-digit byte, and a mask of those bytes.
            let point = (digits.wrapping_add(ONES * 0x76) | digits) >> 7 & ONES;
            let (mask, lower_bytes) = ((point << 8).wrapping_sub(point), point.saturating_sub(1));
            let mark = ONES * (<$word>::from(if self == Self::Comma { b',' } else { b'.' }) ^ 0x30);
            let is_plain = (point & lower_bytes == 0)
                & ((digits ^ mark) & mask == 0)
                & (length <= BITS / 8)
                & (length > point.min(1));
            // The position of the mark gives the power of ten. Both operands are exact, so one division rounds correctly.
            let number = to_number(digits & !(mask | lower_bytes) | (digits & lower_bytes) << 8)
                / to_number(if point == 0 { 1 << (BITS - 8) } else { point });
            if is_plain { number as f32 } else { f32::NAN }
        }
    };
}

impl DecimalMark {
    /// Infers each column's mark from its unambiguous cells, falling back on the other columns.
    pub fn infer_for_columns(columns: &[Vec<CompactString>]) -> Vec<Self> {
        let vote = |cell: &CompactString| match cell.contains(['.', ',']) && cell.parse::<std::net::IpAddr>().is_err() {
            true => {
                i64::from(Self::Point.parse_localized(cell).is_some())
                    - i64::from(Self::Comma.parse_localized(cell).is_some())
            }
            false => 0,
        };
        let votes: Vec<i64> =
            columns.iter().map(|cells| cells.iter().map(vote).filter(|&vote| vote != 0).take(9).sum()).collect();
        let total_vote: i64 = votes.iter().sum();
        let mark = |&column_vote: &i64| {
            [Self::Comma, Self::Unknown, Self::Point]
                [(if column_vote == 0 { total_vote } else { column_vote }.signum() + 1) as usize]
        };
        votes.iter().map(mark).collect()
    }

    /// Parses `cell` with this decimal mark and an optional thousands separator.
    fn parse_localized(self, cell: &str) -> Option<f64> {
        let (decimal, other) = if self == Self::Comma { (',', '.') } else { ('.', ',') };
        let integer_part = cell.split(decimal).next()?;
        let grouping = integer_part.chars().find(|&c| c == other || " '’\u{a0}\u{202f}".contains(c));
        if grouping.is_some_and(|mark| !has_digit_groups(integer_part, mark))
            || cell[integer_part.len()..].contains(other)
        {
            return None;
        }
        let digits = integer_part.chars().filter(|&c| Some(c) != grouping).chain(cell[integer_part.len()..].chars());
        fast_float2::parse(digits.map(|c| if c == decimal { '.' } else { c }).collect::<String>()).ok()
    }

    define_short_parser!(parse_short, u64, f64);
    define_short_parser!(parse_very_short, u32, f32);

    /// Parses `cell` as a number, or as NaN if it denotes a missing value.
    pub fn parse(self, cell: &[u8]) -> Option<f64> {
        if let [] | b"-" = cell {
            return Some(f64::NAN);
        }
        if let (false, Ok(number)) = (self == Self::Comma, fast_float2::parse(cell)) {
            return Some(number);
        }
        let cell = std::str::from_utf8(cell).ok()?.trim();
        if is_missing(cell) {
            return Some(f64::NAN);
        }
        // `infinity` is the only alphabetic string that is a number.
        if cell.starts_with(|first: char| first.is_ascii_alphabetic() && !first.eq_ignore_ascii_case(&'i')) {
            return None;
        }
        if let Some(digits) = cell.strip_prefix("0x").or_else(|| cell.strip_prefix("0X")) {
            return u64::from_str_radix(digits, 16).ok().map(|number| number as f64);
        }
        if cell.contains(':') {
            return parse_duration(cell);
        }
        let cell = cell.replace('−', "-");
        match self {
            Self::Unknown if Self::is_ambiguous(&cell) => None,
            Self::Unknown => Self::Point.parse_localized(&cell).or_else(|| Self::Comma.parse_localized(&cell)),
            Self::Point | Self::Comma => self.parse_localized(&cell),
        }
    }

    /// Whether the comma in `cell` could be a decimal mark or a thousands separator, as in `1,234`.
    pub fn is_ambiguous(cell: &str) -> bool {
        cell.contains(',') && Self::Point.parse_localized(cell).is_some() && Self::Comma.parse_localized(cell).is_some()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::DecimalMark::{self, Comma, Point, Unknown};

    #[test]
    fn decimal_mark_is_inferred_from_unambiguous_cells() {
        let marks = |columns: &[&str]| {
            DecimalMark::infer_for_columns(
                &columns.iter().map(|cells| cells.split(' ').map(Into::into).collect()).collect::<Vec<_>>(),
            )
        };
        assert_eq!(marks(&["1,234", "0,5", "192.168.100.149"]), [Comma; 3]);
        assert_eq!(marks(&["1,234 2.5", "0,5"]), [Point, Comma]);
        assert_eq!(marks(&["1,234 7"]), [Unknown]);
    }

    #[test]
    fn parses_localized_and_special_numbers() {
        for (decimal_mark, cell, number) in [
            (Point, "1,234.5", Some(1234.5)),
            (Comma, "1.234,5", Some(1234.5)),
            (Comma, "1,234", Some(1.234)),
            (Comma, "1,5E-3", Some(0.0015)),
            (Comma, "1.5", None),
            (Unknown, "1,234", None),
            (Unknown, " 0x00cc ", Some(204.0)),
            (Unknown, "−1 234", Some(-1234.0)),
            (Unknown, "Infinity", Some(f64::INFINITY)),
            (Unknown, "10.0.0.1", None),
            (Unknown, ".", None),
            (Point, "1 days 00:01:02.500000", Some(86_462.5)),
            (Point, "12:30:00", None),
        ] {
            assert_eq!(decimal_mark.parse(cell.as_bytes()), number, "{cell}");
        }
    }

    proptest! {
        #[test]
        fn plain_numbers_parse_like_std(cell in "-?[0-9]{1,9}(\\.[0-9]{0,9})?|[0-9]{1,2}\\.[0-9]{0,2}") {
            prop_assert_eq!(Unknown.parse(cell.as_bytes()), cell.parse().ok());
            let short = Unknown.parse_short(u64::from_le_bytes(*format!("{cell},1234567").as_bytes().first_chunk().unwrap()), cell.len() as u64);
            let is_short = cell.len() <= 8 && !cell.starts_with('-');
            prop_assert_eq!(Some(short).filter(|short| !short.is_nan()), cell.parse::<f64>().ok().filter(|_| is_short).map(|number| number as f32));
            let very_short = Unknown.parse_very_short(u32::from_le_bytes(*format!("{cell},123").as_bytes().first_chunk().unwrap()), cell.len() as u32);
            prop_assert_eq!(very_short.to_bits(), if cell.len() <= 4 { short } else { f32::NAN }.to_bits());
            prop_assert_eq!(Comma.parse(cell.replace('.', ",").as_bytes()), cell.parse().ok());
        }
    }
}
