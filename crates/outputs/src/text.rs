//! Human-readable formatting of incidents.

use std::fmt::Write;

use flowwarden_common::time::{Micros, format_time};
use flowwarden_detect::{Change, Event, Incident};

/// The terminal output for `event`: an alert with its reasons, or the totals when the incident closes.
pub fn format_event(event: &Event) -> Option<String> {
    let incident = &event.incident;
    let (time, id) = (format_instant(event.at), format_short_id(incident.id));
    let label = match event.change {
        Change::Updated => return None,
        Change::Closed => return Some(format!("{time}  closed {id}: {}\n", incident.summary)),
        Change::Opened => "ALERT",
        Change::Escalated => "now",
    };
    let mut text =
        format!("{time}  {label} {}, severity {}  {id}\n    {}\n", incident.kind, incident.severity, incident.summary);
    for reason in incident.additional_reasons().filter(|_| event.change == Change::Opened) {
        _ = writeln!(text, "    - {reason}");
    }
    Some(text)
}

/// The short form of an incident's id.
pub fn format_short_id(incident_id: u64) -> String {
    format!("#{:06x}", incident_id >> 27)
}

/// A title for a notification: `flood: 192.168.0.24`.
pub fn format_title(incident: &Incident) -> String {
    let device = incident.device();
    let name = device.name.as_ref().map_or(String::new(), |name| format!(" ({name})"));
    format!("{}: {}{name}", incident.kind, device.addr)
}

/// A time in UTC, to the second.
pub fn format_instant(time: Micros) -> String {
    format_time(time, "%Y-%m-%d %H:%M:%SZ")
}
