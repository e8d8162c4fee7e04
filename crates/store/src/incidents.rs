//! Storing incidents, and the operator's review of them.

use std::io::Read;

use flate2::Compression;
use flate2::bufread::{DeflateDecoder, DeflateEncoder};
use flowwarden_common::time::Micros;
use flowwarden_detect::{Change, Event, Evidence, Incident, TrafficBucket};
use rusqlite::{Row, params};
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

use crate::database::{read_first_column, read_json_column};
use crate::{Error, Result, Store, StoredRule, search};

/// An incident as it is stored.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StoredIncident {
    /// Its number in this store, which increases in the order of arrival.
    pub number: i64,
    /// The site where it happened.
    pub site: String,
    /// The time of its first alert.
    pub opened: Micros,
    /// Whether it has not been closed yet.
    pub ongoing: bool,
    /// The operator's review.
    pub review: Review,
    /// Whether the operator has dealt with it, after marking it true. New traffic takes that back.
    pub resolved: bool,
    /// The number of the allow rule that covers it.
    pub rule: Option<i64>,
    /// Its latest snapshot. Lists omit the evidence.
    #[serde(flatten)]
    pub report: Incident,
}

/// The operator's review of an incident.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Review {
    /// Not reviewed.
    New,
    /// Seen by the operator. An escalation resets it to new.
    Acknowledged,
    /// A true positive.
    True,
    /// A false positive.
    False,
}

/// An incident's review, or `Allowed` if an allow rule covers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "the variants are those of `Review`")]
pub enum Status {
    New,
    Acknowledged,
    True,
    False,
    Allowed,
}

impl Status {
    pub(crate) fn name(self) -> &'static str {
        ["new", "acknowledged", "true", "false", "allowed"][self as usize]
    }
}

impl From<Review> for Status {
    fn from(review: Review) -> Self {
        [Self::New, Self::Acknowledged, Self::True, Self::False][review as usize]
    }
}

/// A column that holds the name of a variant.
pub(crate) fn read_enum_column<T: for<'a> Deserialize<'a>>(row: &Row, column: usize) -> rusqlite::Result<T> {
    T::deserialize(row.get_ref(column)?.as_str()?.into_deserializer()).map_err(|error: serde::de::value::Error| {
        rusqlite::Error::FromSqlConversionFailure(column, rusqlite::types::Type::Text, error.into())
    })
}

impl StoredIncident {
    /// Its status.
    pub fn status(&self) -> Status {
        if self.rule.is_some() { Status::Allowed } else { self.review.into() }
    }

    /// Whether it holds a later state than `report`, or the same one and is closed.
    fn supersedes(&self, report: &Incident) -> bool {
        let get_progress = |report: &Incident| [report.last_seen as u64, report.flows, report.packets[0]];
        let (stored, reported) = (get_progress(&self.report), get_progress(report));
        stored.iter().zip(reported).all(|(&stored, reported)| stored >= reported)
            && (stored != reported || !self.ongoing)
    }

    /// The allow rule that covers `report`. A confirmed attack is never suppressed.
    pub(crate) fn find_covering_rule(&self, report: &Incident, rules: &[StoredRule]) -> Option<i64> {
        rules
            .iter()
            .find(|rule| self.review != Review::True && rule.allow.covers_incident(report))
            .map(|rule| rule.number)
    }
}

impl Store {
    /// An incident with its evidence.
    pub fn get_incident(&self, number: i64) -> Result<StoredIncident> {
        let mut incident = self.get_incident_summary(number)?;
        incident.report.evidence = self.get_evidence(number)?;
        Ok(incident)
    }

    /// Stores the operator's review of an incident.
    pub fn set_review(&self, number: i64, review: Review) -> Result<()> {
        self.in_transaction(|| {
            let mut incident = StoredIncident { review, resolved: false, ..self.get_incident(number)? };
            incident.rule = incident.find_covering_rule(&incident.report, &self.list_rules(Some(&incident.site))?);
            self.update_state(&incident)
        })
    }

    /// Records whether the operator has dealt with an incident that is marked true.
    pub fn set_resolved(&self, number: i64, resolved: bool) -> Result<()> {
        self.in_transaction(|| match self.get_incident_summary(number)? {
            incident if incident.review == Review::True => self.update_state(&StoredIncident { resolved, ..incident }),
            _ => Err(Error::Refused("only an incident that is marked as a true attack can be resolved".into())),
        })
    }

    /// The latest incidents that are marked true and not resolved, without their evidence.
    pub fn list_unresolved_incidents(&self, site: Option<&str>, limit: u32) -> Result<Vec<StoredIncident>> {
        let sql = "SELECT number FROM incidents INDEXED BY incidents_unresolved WHERE review = 'true' AND NOT resolved
                   AND (?1 IS NULL OR site = ?1) ORDER BY number DESC LIMIT ?2";
        let numbers = self.query_all(sql, params![site, limit], read_first_column)?;
        numbers.into_iter().map(|number| self.get_incident_summary(number)).collect()
    }

    /// Of the latest `limit` incidents that were marked, those that retraining learns from: the true and the false ones.
    pub fn count_training_incidents(&self, limit: u32) -> Result<[i64; 2]> {
        let sql = "SELECT total(review = 'true'), total(review = 'false') FROM (SELECT review, report FROM incidents
                   WHERE review IN ('true', 'false') ORDER BY number DESC LIMIT ?) WHERE report ->> 'confidence' IS NOT NULL";
        let counts =
            self.query_optional(sql, [limit], |row| Ok([row.get::<_, f64>(0)? as i64, row.get::<_, f64>(1)? as i64]))?;
        Ok(counts.unwrap_or_default())
    }

    /// The latest incidents that were marked true or false, with their evidence, oldest first.
    pub fn list_reviewed_incidents(&self, limit: u32) -> Result<Vec<StoredIncident>> {
        let sql = "SELECT number FROM incidents WHERE review IN ('true', 'false') ORDER BY number DESC LIMIT ?";
        self.query_all(sql, [limit], read_first_column)?
            .into_iter()
            .rev()
            .map(|number| self.get_incident(number))
            .collect()
    }

    /// An incident without its evidence.
    pub(crate) fn get_incident_summary(&self, number: i64) -> Result<StoredIncident> {
        let sql =
            "SELECT number, site, opened, ongoing, review, rule, report, resolved FROM incidents WHERE number = ?";
        let incident = self.query_optional(sql, [number], |row| {
            Ok(StoredIncident {
                number: row.get(0)?,
                site: row.get(1)?,
                opened: row.get(2)?,
                ongoing: row.get(3)?,
                review: read_enum_column(row, 4)?,
                rule: row.get(5)?,
                report: read_json_column(row, 6)?,
                resolved: row.get(7)?,
            })
        })?;
        incident.ok_or_else(|| Error::NotFound(format!("incident {number}")))
    }

    pub(crate) fn get_evidence(&self, number: i64) -> Result<Vec<Evidence>> {
        let Some(compressed) =
            self.query_optional("SELECT flows FROM evidence WHERE number = ?", [number], read_first_column::<Vec<u8>>)?
        else {
            return Ok(Vec::new());
        };
        let mut text = Vec::new();
        DeflateDecoder::new(&compressed[..]).read_to_end(&mut text)?;
        Ok(serde_json::from_slice(&text)?)
    }

    fn find_by_id(&self, site: &str, id: u64) -> Result<Option<StoredIncident>> {
        let number = self.query_optional(
            "SELECT number FROM incidents WHERE site = ? AND id = ?",
            params![site, id as i64],
            read_first_column,
        )?;
        number.map(|number| self.get_incident_summary(number)).transpose()
    }

    pub(crate) fn apply_events(&self, site: &str, events: &[Event]) -> Result<()> {
        let rules = if events.is_empty() { Vec::new() } else { self.list_rules(Some(site))? };
        events.iter().try_for_each(|event| self.apply_event(site, event, &rules))
    }

    fn apply_event(
        &self,
        site: &str,
        Event { at, change, incident: reported }: &Event,
        rules: &[StoredRule],
    ) -> Result<()> {
        let old = self.find_by_id(site, reported.id)?;
        // A recording that is read again, or rows that are replayed after a crash, repeat earlier states.
        if let Some(old) = old.as_ref().filter(|old| old.supersedes(reported)) {
            let is_closing = old.ongoing && *change == Change::Closed;
            return if is_closing { self.close_abandoned(site, reported.id) } else { Ok(()) };
        }
        let stored = self.get_retention_time()?;
        let mut report = reported.clone();
        let evidence = serde_json::to_vec(&std::mem::take(&mut report.evidence))?;
        report.severity = report.severity.clamp(1, 3);
        let (opened, review) = old.as_ref().map_or((*at, Review::New), |old| (old.opened, old.review));
        let is_escalation = old.as_ref().is_some_and(|old| {
            *change == Change::Escalated && (report.severity < old.report.severity || report.kind != old.report.kind)
        });
        let review = if is_escalation && review == Review::Acknowledged { Review::New } else { review };
        let resolved = old.as_ref().is_some_and(|old| old.resolved && report.last_seen <= old.report.last_seen);
        let ongoing = *change != Change::Closed;
        let mut new =
            StoredIncident { number: 0, site: site.into(), opened, ongoing, review, resolved, rule: None, report };
        new.rule = new.find_covering_rule(reported, rules);

        let (text, severity) = (serde_json::to_string(&new.report)?, new.report.severity);
        let sql = "INSERT INTO incidents (site, id, opened, stored, severity, ongoing, review, rule, report)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)";
        let (id, review) = (reported.id as i64, Status::from(review).name());
        if let Some(old) = &old {
            new.number = old.number;
            self.execute(
                "UPDATE incidents SET stored = ?, severity = ?, ongoing = ?, review = ?, rule = ?, report = ?, resolved = ?
                 WHERE number = ?",
                params![stored, severity, ongoing, review, new.rule, text, resolved, new.number],
            )?;
        } else {
            self.execute(sql, params![site, id, opened, stored, severity, ongoing, review, new.rule, text])?;
            new.number = self.db.last_insert_rowid();
        }
        let mut compressed = Vec::new();
        DeflateEncoder::new(&evidence[..], Compression::new(3)).read_to_end(&mut compressed)?;
        self.execute("REPLACE INTO evidence VALUES (?, ?)", params![new.number, compressed])?;

        let mut counts = [0; 3];
        counts[usize::from(severity) - 1] += 1;
        old.iter().for_each(|old| counts[usize::from(old.report.severity) - 1] -= 1);
        if counts != [0; 3] {
            self.add_to_timeline(site, TrafficBucket { start: opened, ..TrafficBucket::default() }, counts)?;
        }
        self.update_search_index(&new)
    }

    /// Closes an incident whose detector no longer runs.
    pub(crate) fn close_abandoned(&self, site: &str, id: u64) -> Result<()> {
        self.find_by_id(site, id)?
            .into_iter()
            .try_for_each(|incident| self.update_state(&StoredIncident { ongoing: false, ..incident }))
    }

    /// The ids of a site's incidents that have not been closed.
    pub(crate) fn list_open_ids(&self, site: &str) -> Result<Vec<u64>> {
        self.query_all("SELECT id FROM incidents WHERE site = ? AND ongoing", [site], |row| {
            Ok(read_first_column::<i64>(row)? as u64)
        })
    }

    /// Writes the fields of an incident that are not part of its snapshot.
    pub(crate) fn update_state(&self, incident: &StoredIncident) -> Result<()> {
        self.execute(
            "UPDATE incidents SET ongoing = ?, review = ?, rule = ?, resolved = ? WHERE number = ?",
            params![
                incident.ongoing,
                Status::from(incident.review).name(),
                incident.rule,
                incident.resolved,
                incident.number
            ],
        )?;
        self.update_search_index(incident)
    }

    fn update_search_index(&self, incident: &StoredIncident) -> Result<()> {
        self.execute(
            "REPLACE INTO terms (rowid, text) VALUES (?, ?)",
            params![incident.number, search::build_index_terms(incident)],
        )?;
        self.increment_counter("revision")
    }
}
