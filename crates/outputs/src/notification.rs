//! Notifications and digests, deduplicated so that each incident notifies once.

use std::collections::{BTreeMap, BTreeSet};

use flowwarden_common::time::{DAY, Micros, format_time};
use flowwarden_detect::{Change, Event, advice, display};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::text;

const MAX_DIGEST_LINES: usize = 50;
/// Above the number of open incidents. Only ids whose incidents were lost in a crash could exceed it.
const MAX_REMEMBERED_IDS: usize = 65_536;

/// One message to a receiver.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Notification {
    Alert {
        event: Box<Event>,
        is_blocked: bool,
        #[serde(default)]
        advice: Vec<String>,
        /// The incident's page in the console.
        #[serde(default)]
        link: Option<String>,
    },
    /// A state that the broker keeps for its subscribers.
    Retained { topic: String, payload: String },
    /// One day's incidents below the notifying severity. Only the first ones are listed.
    Digest { lines: Vec<String>, count: u64 },
}

impl Notification {
    pub fn from_event(event: &Event, is_blocked: bool, console_url: Option<&str>) -> Self {
        let advice = advice::get_response_steps(&event.incident).into_iter().map(String::from).collect();
        let link = console_url.map(|url| format!("{url}/#/incidents?search={}", event.incident.id));
        let mut event = Box::new(event.clone());
        (event.incident.evidence, event.incident.targets) = Default::default();
        Self::Alert { event, is_blocked, advice, link }
    }

    pub fn link(&self) -> Option<&str> {
        if let Self::Alert { link, .. } = self { link.as_deref() } else { None }
    }

    pub fn title(&self) -> String {
        match self {
            Self::Alert { event, .. } => text::format_title(&event.incident),
            Self::Retained { topic, .. } => topic.clone(),
            Self::Digest { count, .. } => format!("Daily digest: {}", display::format_count(*count, "minor incident")),
        }
    }

    pub fn body(&self) -> String {
        self.format_body(usize::MAX)
    }

    /// The body, with as many whole lines as fit in `max_bytes`.
    pub fn format_body(&self, max_bytes: usize) -> String {
        let (mut lines, total_count) = match self {
            Self::Retained { payload, .. } => (vec![payload.clone()], 1),
            Self::Alert { event, is_blocked, advice, link } => {
                let summary = format!("{}{}", event.incident.summary, if *is_blocked { " (blocked)" } else { "" });
                let reasons = event.incident.additional_reasons().map(|reason| format!("- {reason}"));
                let steps = advice.iter().zip(1..).map(|(step, number)| format!("{number}. {step}"));
                let lines: Vec<_> = [summary].into_iter().chain(reasons).chain(steps).chain(link.clone()).collect();
                let count = lines.len() as u64;
                (lines, count)
            }
            Self::Digest { lines, count } => (lines.clone(), *count),
        };
        loop {
            let omitted_count = total_count.saturating_sub(lines.len() as u64);
            let more = (omitted_count > 0).then(|| format!("and {omitted_count} more"));
            let mut body = lines.iter().cloned().chain(more).collect::<Vec<_>>().join("\n");
            if body.len() <= max_bytes || lines.len() <= 1 {
                body.truncate(body.floor_char_boundary(max_bytes));
                return body;
            }
            lines.pop();
        }
    }

    /// From 1 to 3; a digest has 3.
    pub fn severity(&self) -> u8 {
        if let Self::Alert { event, .. } = self { event.incident.severity } else { 3 }
    }

    pub fn to_json(&self) -> Value {
        match self {
            Self::Retained { payload, .. } => payload.as_str().into(),
            Self::Alert { event, is_blocked, advice, link } => {
                let incident = &event.incident;
                json!({
                    "type": if event.change == Change::Closed { "closed" } else { "incident" },
                    "title": self.title(),
                    "time": format_time(event.at, "%Y-%m-%dT%H:%M:%SZ"),
                    "id": incident.id,
                    "kind": incident.kind,
                    "severity": incident.severity,
                    "summary": incident.summary,
                    "reasons": incident.reasons.iter().map(|reason| &reason.text).collect::<Vec<_>>(),
                    "src": incident.src,
                    "dst": incident.dst,
                    "technique": incident.technique().map(|(id, _)| id),
                    "blocked": is_blocked,
                "advice": advice,
                "link": link,
                })
            }
            Self::Digest { lines, count } => {
                json!({ "type": "digest", "title": self.title(), "count": count, "incidents": lines })
            }
        }
    }
}

/// Notifies once for each incident that is severe enough, and collects the rest into a digest.
#[derive(Default, Serialize, Deserialize)]
pub struct Notifier {
    /// The open incidents that have notified, or have been counted in a digest.
    #[serde(default)]
    notified: BTreeSet<u64>,
    #[serde(default)]
    digested: BTreeSet<u64>,
    lines: BTreeMap<u64, String>,
    count: u64,
    since: Option<Micros>,
}

impl Notifier {
    /// Returns whether `event` should notify. `now` must be from the clock that [`Self::take_due_digest`] is given.
    pub fn on_event(&mut self, event: &Event, min_severity: u8, now: Micros) -> bool {
        let incident = &event.incident;
        let should_notify =
            event.change.is_alert() && incident.severity <= min_severity && self.notified.insert(incident.id);
        let is_new = event.change == Change::Opened && !should_notify && self.digested.insert(incident.id);
        if should_notify && self.lines.remove(&incident.id).is_some() {
            self.count -= 1;
        }
        if is_new {
            self.count += 1;
            self.since.get_or_insert(now);
        }
        if self.lines.contains_key(&incident.id) || (is_new && self.lines.len() < MAX_DIGEST_LINES) {
            self.lines.insert(incident.id, format!("{}: {}", incident.kind, incident.summary));
        }
        if event.change == Change::Closed {
            self.notified.remove(&incident.id);
            self.digested.remove(&incident.id);
        }
        for ids in [&mut self.notified, &mut self.digested].into_iter().filter(|ids| ids.len() > MAX_REMEMBERED_IDS) {
            ids.clear();
        }
        should_notify
    }

    /// Whether the open incident `id` has notified.
    pub fn has_notified(&self, id: u64) -> bool {
        self.notified.contains(&id)
    }

    /// The number of incidents in the next digest.
    pub fn digest_count(&self) -> u64 {
        self.count
    }

    /// The digest, if a day has passed since its first incident.
    pub fn take_due_digest(&mut self, now: Micros) -> Option<Notification> {
        // After the clock has stepped back, the day starts again.
        self.since = self.since.map(|since| since.min(now));
        self.since.take_if(|since| now.saturating_sub(*since) >= DAY)?;
        let (lines, count) = (std::mem::take(&mut self.lines).into_values().collect(), std::mem::take(&mut self.count));
        (count > 0).then_some(Notification::Digest { lines, count })
    }
}
