//! Parsing of the date formats that spreadsheets write.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::Offset;
use serde::Deserialize;

use crate::time::{MAX_TIMESTAMP, Micros, parse_instant};

/// The hint that error messages give for an ambiguous timestamp.
pub const TIME_FORMAT_HINT: &str = "write seconds since 1970, or the year first, as in 2024-01-31 10:00:00";

/// The timestamp format of a data set.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
pub enum TimeFormat {
    /// A number, or a date in any common format.
    #[default]
    Standard,
    /// Day, month and year, and twelve hours with no AM or PM, of which those before 8 are in the afternoon.
    OfficeHours,
}

/// What a date string implies about the order of its day and month fields.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FieldOrder {
    /// Independent of locale, as in `2024-02-01`, `1.2.2024` or `1 Feb 2024`.
    Fixed,
    /// As in `13/02/2024`.
    DayFirst,
    /// As in `02/13/2024`.
    MonthFirst,
    /// As in `02/02/2024`.
    Symmetric,
    /// As in `01/02/2024`. It is parsed day first; [`swap_day_and_month`] gives the other interpretation.
    Ambiguous,
}

/// Parses a date, with or without a time of day, as seconds since 1970. The default time zone is UTC.
pub fn parse_date_time(cell: &str, format: TimeFormat) -> Option<(f64, FieldOrder)> {
    if let Some(micros) = parse_instant(cell) {
        return Some((micros as f64 / 1e6, FieldOrder::Fixed));
    }
    let (date, time) = cell.split_at(cell.find(':').map_or(Some(cell.len()), |colon| cell[..colon].rfind(' '))?);
    let words = Vec::from_iter(date.split([' ', '/', '-', '.', ',']).filter(|word| !word.is_empty()));
    let (&[first, ..], text) = (words.as_array::<3>()?, words.join(" "));
    let read = |forms: &[&str]| forms.iter().find_map(|form| Date::strptime(form, &text).ok());
    let (day_first, month_first) = (|| read(&["%d %m %y", "%d %m %Y"]), || read(&["%m %d %y", "%m %d %Y"]));
    let (date, order) = if date.contains(char::is_alphabetic) {
        (read(&["%d %b %y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"])?, FieldOrder::Fixed)
    } else if first.len() == 4 {
        (read(&["%Y %m %d"])?, FieldOrder::Fixed)
    } else if date.contains('.') || format == TimeFormat::OfficeHours {
        (day_first()?, FieldOrder::Fixed)
    } else {
        match (day_first(), month_first()) {
            (Some(one), Some(other)) => (one, if one == other { FieldOrder::Symmetric } else { FieldOrder::Ambiguous }),
            (Some(date), None) => (date, FieldOrder::DayFirst),
            (None, date) => (date?, FieldOrder::MonthFirst),
        }
    };
    Some((to_epoch_seconds(date.to_datetime(parse_time_of_day(time.trim(), format)?))?, order))
}

fn parse_time_of_day(text: &str, format: TimeFormat) -> Option<Time> {
    // Newer systems put a narrow space before AM and PM.
    let text = text.replace('\u{202f}', " ");
    let read = |forms: [&str; 2]| forms.iter().find_map(|form| Time::strptime(form, &text).ok());
    match read(["%H:%M:%S%.f", "%H:%M"]) {
        Some(time) if format == TimeFormat::OfficeHours && time.hour() < 8 => {
            time.with().hour(time.hour() + 12).build().ok()
        }
        None if text.is_empty() => Some(Time::midnight()),
        time => time.or_else(|| read(["%I:%M:%S%.f %p", "%I:%M %p"])),
    }
}

fn to_epoch_seconds(time: DateTime) -> Option<f64> {
    Some(Offset::UTC.to_timestamp(time).ok()?.as_microsecond() as f64 / 1e6)
}

/// Swaps the day and the month of `time`, if the result is a valid date.
pub fn swap_day_and_month(time: f64) -> Option<f64> {
    let time = Offset::UTC.to_datetime(jiff::Timestamp::from_microsecond((time * 1e6).round() as i64).ok()?);
    to_epoch_seconds(time.with().day(time.month()).month(time.day()).build().ok()?)
}

/// A streaming timestamp parser. Earlier dates determine the field order of later ambiguous ones.
#[derive(Default)]
pub struct DateParser(Option<FieldOrder>);

impl DateParser {
    /// Parses a timestamp. The error describes the expected format.
    #[inline]
    pub fn parse(&mut self, cell: &str) -> Result<Micros, &'static str> {
        parse_instant(cell).map_or_else(|| self.parse_date(cell), Ok)
    }

    #[cold]
    fn parse_date(&mut self, cell: &str) -> Result<Micros, &'static str> {
        const EXPECTED_TIME: &str = "seconds since 1970, or a time like 2024-01-31 10:00:00";
        let (mut seconds, order) = parse_date_time(cell, TimeFormat::Standard).ok_or(EXPECTED_TIME)?;
        match (order, self.0) {
            (FieldOrder::DayFirst | FieldOrder::MonthFirst, _) => self.0 = Some(order),
            (FieldOrder::Ambiguous, Some(FieldOrder::MonthFirst)) => {
                seconds = swap_day_and_month(seconds).ok_or(EXPECTED_TIME)?
            }
            (FieldOrder::Ambiguous, None) => {
                return Err("a date that tells its day from its month: write the year first");
            }
            _ => {}
        }
        Some((seconds * 1e6).round() as Micros).filter(|time| (0..=MAX_TIMESTAMP).contains(time)).ok_or(EXPECTED_TIME)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_date_formats_parse_to_the_same_instant() {
        for (cell, order) in [
            ("2018-12-21T14:50:00Z", FieldOrder::Fixed),
            ("2018/12/21 2:50 PM", FieldOrder::Fixed),
            ("21.12.2018 14:50", FieldOrder::Fixed),
            ("21-Dec-18 14:50:00.000", FieldOrder::Fixed),
            ("21 december 2018 14:50", FieldOrder::Fixed),
            ("Dec 21, 2018, 2:50:00\u{202f}pm", FieldOrder::Fixed),
            ("21/12/18 14:50", FieldOrder::DayFirst),
            ("21-12-2018 14:50:00", FieldOrder::DayFirst),
            ("12/21/2018 2:50:00 PM", FieldOrder::MonthFirst),
        ] {
            assert_eq!(parse_date_time(cell, TimeFormat::Standard), Some((1_545_403_800.0, order)), "{cell}");
        }
        assert_eq!(parse_date_time("2/1/1970", TimeFormat::Standard), Some((86_400.0, FieldOrder::Ambiguous)));
        for cell in ["", "14:50", "13/13/2018", "31/02/2018 10:00", "1/2/2018 25:00", "1/2 10:00", "tcp", "é:"] {
            assert_eq!(parse_date_time(cell, TimeFormat::Standard), None, "{cell}");
        }
    }
}
