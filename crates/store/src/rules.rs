//! The allow rules that were created in the console.

use flowwarden_common::time::{Micros, get_wall_time};
use flowwarden_detect::{AllowRule, HostMatcher, IncidentKind};
use rusqlite::params;
use serde::Serialize;

use crate::database::{read_first_column, read_json_column};
use crate::{Error, IncidentFilter, Result, Review, Store, StoredIncident};

/// Every flagged flow is compared with each rule of its site.
const MAX_RULES: usize = 1000;
const MAX_RULE_BYTES: usize = 1000;
/// Bounds each transaction, so that a sensor never waits long to write.
const INCIDENTS_PER_TRANSACTION: u32 = 200;

/// An allow rule of one site.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StoredRule {
    /// Its number in this store.
    pub number: i64,
    /// The site where it applies.
    pub site: String,
    /// When it was created, by the wall clock.
    pub made: Micros,
    /// What it allows.
    pub allow: AllowRule,
}

impl Store {
    /// The rules of one site or of all, oldest first.
    pub fn list_rules(&self, site: Option<&str>) -> Result<Vec<StoredRule>> {
        let sql = match site {
            Some(_) => "SELECT number, site, made, allow FROM rules WHERE site = ? ORDER BY number",
            None => "SELECT number, site, made, allow FROM rules WHERE ? IS NULL ORDER BY number",
        };
        self.query_all(sql, [site], |row| {
            Ok(StoredRule {
                number: row.get(0)?,
                site: row.get(1)?,
                made: row.get(2)?,
                allow: read_json_column(row, 3)?,
            })
        })
    }

    /// A counter that increases whenever a rule is added or removed.
    pub fn get_rules_revision(&self) -> Result<i64> {
        self.get_counter("rules")
    }

    /// Checks a rule that the operator has typed, and returns it with the kind spelled as in alerts.
    fn check_rule(&self, site: &str, allow: &AllowRule) -> Result<AllowRule> {
        let refuse = |message: String| Err(Error::Refused(message));
        let is_any = |host: &HostMatcher| matches!(host, HostMatcher::Name(name) if name == "any" || name == "all");
        if allow.is_empty() {
            return refuse("this rule would hide every incident; give a device, a peer, a port or a kind".into());
        } else if serde_json::to_string(allow)?.len() > MAX_RULE_BYTES {
            return refuse(format!("a rule with its note may have at most {MAX_RULE_BYTES} characters"));
        } else if allow.device.iter().chain(&allow.peer).any(is_any) {
            return refuse("leave the device or the peer empty to match any".into());
        } else if allow.expires.is_some_and(|expiry| expiry.0 <= get_wall_time()) {
            return refuse("the rule's expiry has already passed".into());
        }
        let Some(typed) = &allow.kind else { return Ok(allow.clone()) };
        let classes =
            self.get_model_card(Some(site))?.into_iter().flat_map(|model| model.classes).map(IncidentKind::from);
        let is_typed = |kind: &IncidentKind| {
            kind.name().replace(' ', "-").eq_ignore_ascii_case(&typed.name().trim().replace(' ', "-"))
        };
        match IncidentKind::BUILT_IN.into_iter().chain(classes).find(is_typed) {
            Some(kind) => Ok(AllowRule { kind: Some(kind), ..allow.clone() }),
            None => refuse(format!(
                "there is no kind {:?}; use one such as scan, or leave it empty to match any",
                typed.name()
            )),
        }
    }

    /// Of the latest 200 incidents that `allow` may cover, those that it would hide, and whether there are older ones.
    pub fn preview_rule(&self, site: &str, allow: &AllowRule) -> Result<(Vec<StoredIncident>, bool)> {
        let allow = self.check_rule(site, allow)?;
        let numbers = self.find_incident_numbers(&build_candidate_filter(site, &allow))?;
        let mut covered = Vec::new();
        for &number in &numbers {
            let incident = self.get_incident_summary(number)?;
            let is_candidate = incident.review != Review::True && allow.covers_incident(&incident.report);
            if is_candidate && allow.covers_incident(&self.get_incident(number)?.report) {
                covered.push(incident);
            }
        }
        Ok((covered, numbers.len() == INCIDENTS_PER_TRANSACTION as usize))
    }

    /// Replaces the rule `number`. Returns what [`Self::add_rule`] does.
    pub fn replace_rule(&self, number: i64, allow: &AllowRule) -> Result<(i64, usize)> {
        let site =
            self.query_optional("SELECT site FROM rules WHERE number = ?", [number], read_first_column::<String>)?;
        let site = site.ok_or_else(|| Error::NotFound(format!("rule {number}")))?;
        // The new rule comes first, so that the sensor is never without either.
        let (new_number, _) = self.add_rule(&site, allow)?;
        if new_number != number {
            self.remove_rule(number)?;
        }
        let covered = self.query_optional(
            "SELECT count(*) FROM incidents WHERE rule = ?",
            [new_number],
            read_first_column::<i64>,
        )?;
        Ok((new_number, covered.unwrap_or(0) as usize))
    }

    /// Adds a rule and applies it to the site's stored incidents. Returns its number, and how many of them it covers.
    pub fn add_rule(&self, site: &str, allow: &AllowRule) -> Result<(i64, usize)> {
        let allow = &self.check_rule(site, allow)?;
        let text = serde_json::to_string(allow)?;
        let number = self.in_transaction(|| {
            if self.list_rules(Some(site))?.len() >= MAX_RULES {
                return Err(Error::Refused(format!("a site may have at most {MAX_RULES} rules")));
            }
            self.query_optional("SELECT 1 FROM sites WHERE name = ?", [site], read_first_column::<i64>)?
                .ok_or_else(|| Error::NotFound(format!("site {site:?}")))?;
            self.increment_counter("rules")?;
            self.increment_counter("revision")?;
            let sql = "INSERT INTO rules (site, made, allow) VALUES (?, ?, ?)
                       ON CONFLICT DO UPDATE SET made = made RETURNING number";
            Ok(self.query_optional(sql, params![site, get_wall_time(), text], read_first_column)?.unwrap_or_default())
        })?;

        let mut filter = build_candidate_filter(site, allow);
        let mut covered = 0;
        loop {
            let numbers = self.find_incident_numbers(&filter)?;
            let Some(&last) = numbers.last() else { return Ok((number, covered)) };
            filter.before = Some(last);
            covered += self.reapply_rules(site, &numbers)?.into_iter().filter(|&rule| rule == number).count();
        }
    }

    /// Removes a rule. The incidents that it covered return to their previous status.
    pub fn remove_rule(&self, number: i64) -> Result<()> {
        let site: String = self.in_transaction(|| {
            self.increment_counter("rules")?;
            self.increment_counter("revision")?;
            let site =
                self.query_optional("DELETE FROM rules WHERE number = ? RETURNING site", [number], read_first_column)?;
            site.ok_or_else(|| Error::NotFound(format!("rule {number}")))
        })?;
        loop {
            let numbers = self.query_all(
                "SELECT number FROM incidents WHERE rule = ? LIMIT ?",
                params![number, INCIDENTS_PER_TRANSACTION],
                read_first_column,
            )?;
            if numbers.is_empty() {
                return Ok(());
            }
            self.reapply_rules(&site, &numbers)?;
        }
    }

    /// Assigns each of these incidents the rule that now covers it, if any. Returns the assigned rule numbers.
    fn reapply_rules(&self, site: &str, numbers: &[i64]) -> Result<Vec<i64>> {
        // SQLite's lock is not fair: without a pause, a sensor that polls for it would never find it free.
        if numbers.len() == INCIDENTS_PER_TRANSACTION as usize {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        self.in_transaction(|| {
            let (rules, mut covering) = (self.list_rules(Some(site))?, Vec::new());
            for &number in numbers {
                let mut incident = match self.get_incident_summary(number) {
                    Err(Error::NotFound(_)) => continue,
                    found => found?,
                };
                // The evidence is read only if the top host pair matches.
                if incident.find_covering_rule(&incident.report, &rules).is_some() {
                    incident.report.evidence = self.get_evidence(number)?;
                }
                let rule = incident.find_covering_rule(&incident.report, &rules);
                if std::mem::replace(&mut incident.rule, rule) != rule {
                    self.update_state(&incident)?;
                }
                covering.extend(rule);
            }
            Ok(covering)
        })
    }
}

/// A filter that matches every incident that the rule may cover, and few others.
fn build_candidate_filter(site: &str, allow: &AllowRule) -> IncidentFilter {
    let exact = |matcher: &HostMatcher| match matcher {
        HostMatcher::Network(network) if network.prefix_len() < network.max_prefix_len() => None,
        HostMatcher::Name(_) => None,
        host => Some(host.to_string()),
    };
    IncidentFilter {
        site: Some(site.into()),
        kind: allow.kind.as_ref().map(ToString::to_string),
        host: allow.device.iter().chain(&allow.peer).find_map(exact),
        search: allow.port.map(|port| port.to_string()),
        limit: Some(INCIDENTS_PER_TRANSACTION),
        ..IncidentFilter::default()
    }
}
