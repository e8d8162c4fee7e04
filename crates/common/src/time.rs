//! Timestamps and durations in microseconds. Detection uses the traffic's timestamps, not the wall clock.

use std::time::{Duration, Instant};

/// Microseconds: since the Unix epoch for a timestamp, or the length of a duration.
pub type Micros = i64;

/// One second.
pub const SECOND: Micros = 1_000_000;
/// One minute.
pub const MINUTE: Micros = 60 * SECOND;
/// One hour.
pub const HOUR: Micros = 60 * MINUTE;
/// One day.
pub const DAY: Micros = 24 * HOUR;
/// The latest timestamp that an input may hold, in the year 2514. Sums of a few such values cannot overflow.
pub const MAX_TIMESTAMP: Micros = (1 << 34) * SECOND;

/// The system's current time. Only live inputs use it.
pub fn get_wall_time() -> Micros {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |span| span.as_micros() as Micros)
}

/// Whether a periodic task that last ran at `last`, or never, is due after `interval`.
pub fn is_due(last: Option<Instant>, interval: Duration) -> bool {
    last.is_none_or(|last| last.elapsed() >= interval)
}

/// Converts a duration to seconds.
#[inline]
pub fn to_seconds(span: Micros) -> f32 {
    span as f32 * 1e-6
}

/// Formats `time` in UTC with a `strftime` format.
pub fn format_time(time: Micros, format: &str) -> String {
    jiff::Timestamp::from_microsecond(time).unwrap_or(jiff::Timestamp::MAX).strftime(format).to_string()
}

/// The calendar fields of `time` in UTC.
pub fn to_civil_time(time: Micros) -> jiff::civil::DateTime {
    jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::from_microsecond(time).unwrap_or(jiff::Timestamp::MAX))
}

/// Parses seconds since the epoch, or an ISO 8601 date and time. The default time zone is UTC.
pub fn parse_instant(text: &str) -> Option<Micros> {
    let time = match parse_seconds(text) {
        Some(time) => time,
        None => {
            let zoned = text.parse::<jiff::Timestamp>();
            let civil =
                |_| jiff::tz::Offset::UTC.to_timestamp(text.trim_end_matches(" UTC").replace('/', "-").parse()?);
            zoned.or_else(civil).ok()?.as_microsecond()
        }
    };
    (0..=MAX_TIMESTAMP).contains(&time).then_some(time)
}

/// Parses a number of seconds, with a decimal point or comma.
pub fn parse_seconds(text: &str) -> Option<Micros> {
    let seconds: f64 = fast_float2::parse(text).or_else(|_| fast_float2::parse(text.replacen(',', ".", 1))).ok()?;
    let time = (seconds * 1e6).round();
    (0.0..=MAX_TIMESTAMP as f64).contains(&time).then_some(time as Micros)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_timestamp_formats_parse_to_the_same_instant() {
        for text in [
            "1545403816.962094",
            "1545403816,962094",
            "2018-12-21T14:50:16.962094Z",
            "2018-12-21T15:50:16.962094+0100",
            "2018-12-21 14:50:16.962094",
            "2018/12/21 14:50:16.962094",
        ] {
            assert_eq!(parse_instant(text), Some(1_545_403_816_962_094), "{text}");
        }
    }

    #[test]
    fn ambiguous_and_impossible_instants_are_refused() {
        for text in ["01/02/2024 10:00", "-5", "1e300", "nan", ""] {
            assert_eq!(parse_instant(text), None, "{text}");
        }
    }
}
