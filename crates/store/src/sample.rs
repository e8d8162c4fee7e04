//! Samples of unflagged and flagged flows, for retraining.

use std::net::IpAddr;

use flowwarden_common::time::Micros;
use flowwarden_detect::{Evidence, SampledFlow};
use flowwarden_flows::Observation;
use flowwarden_flows::features::{FEATURE_COUNT, FeatureSet};
use rusqlite::{Row, params};

use crate::database::read_first_column;
use crate::{IncidentFilter, Result, Status, Store, StoredIncident};

/// The number of latest samples kept of each of the two types, which take about 20 MB.
const MAX_SAMPLES: i64 = 50_000;
/// An attack's first flows are not flagged, so its hosts are excluded for this long before and after the incident.
const EXCLUSION_MARGIN: Micros = flowwarden_common::time::HOUR;

/// A sampled flow that no incident implicates.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredSample {
    /// When it was observed.
    pub at: Micros,
    /// Its features, as a row of the current feature set.
    pub features: [f32; FEATURE_COUNT],
}

/// Reads a stored row's feature set and features as a row of the current set; `None` for the set of a later release.
fn read_features(row: &Row) -> rusqlite::Result<Option<[f32; FEATURE_COUNT]>> {
    let values = row.get_ref("features")?.as_blob()?.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
    Ok(FeatureSet(row.get("version")?).upgrade_row(&Vec::from_iter(values)))
}

impl Store {
    /// The unflagged samples, oldest first. Flows from or to the source of an incident are excluded around its time,
    /// unless it was marked false or is allowed.
    pub fn list_benign_samples(&self) -> Result<Vec<StoredSample>> {
        let sql = "SELECT site, src, dst, at, version, features FROM sample WHERE flagged = 0 ORDER BY site, src, at";
        let rows = self.query_all(sql, [], |row| {
            let endpoints: (String, String, String) = (row.get(0)?, row.get(1)?, row.get(2)?);
            Ok((endpoints, row.get::<_, Micros>(3)?, read_features(row)?))
        })?;
        let mut sample = Vec::new();
        for rows in rows.chunk_by(|(a, ..), (b, ..)| (&a.0, &a.1) == (&b.0, &b.1)) {
            let (site, src, _) = rows[0].0.clone();
            let filter = IncidentFilter {
                site: Some(site),
                host: Some(src.clone()),
                limit: Some(500),
                ..IncidentFilter::default()
            };
            let mut incidents = self.list_incidents(&filter)?;
            incidents.retain(|incident| !matches!(incident.status(), Status::False | Status::Allowed));
            let exclusions: Vec<_> = incidents
                .iter()
                .map(|incident| (incident.report.first_seen, incident.report.last_seen, incident.report.src.addr))
                .map(|(from, to, attacker)| (from - EXCLUSION_MARGIN..=to + EXCLUSION_MARGIN, attacker.to_string()))
                .collect();
            for ((_, _, dst), at, features) in rows {
                let is_excluded =
                    exclusions.iter().any(|(span, attacker)| span.contains(at) && [&src, dst].contains(&attacker));
                let features = features.filter(|_| !is_excluded);
                sample.extend(features.map(|features| StoredSample { at: *at, features }));
            }
        }
        sample.sort_by_key(|flow| flow.at);
        Ok(sample)
    }

    /// The features of the latest `limit` flagged samples of an incident: those in its time range that match whichever
    /// of source, destination and port all of its evidence shares. Empty if that is fewer than two of the three, as the
    /// samples might then belong to another incident.
    pub fn list_flagged_samples(
        &self,
        StoredIncident { site, report, .. }: &StoredIncident,
        limit: u32,
    ) -> Result<Vec<[f32; FEATURE_COUNT]>> {
        let all = |is_same: &dyn Fn(&Evidence) -> bool| report.evidence.iter().all(is_same);
        let src = all(&|flow| flow.src.addr == report.src.addr).then(|| report.src.addr.to_string());
        let dst = all(&|flow| flow.dst.addr == report.dst.addr).then(|| report.dst.addr.to_string());
        let port = all(&|flow| flow.dst.port == report.dst.port).then_some(report.dst.port);
        if [src.is_some(), dst.is_some(), port.is_some()].into_iter().filter(|&is_given| is_given).count() < 2 {
            return Ok(Vec::new());
        }
        let sql = "SELECT version, features FROM sample WHERE flagged AND site = ? AND at BETWEEN ? AND ?
                   AND src = coalesce(?, src) AND dst = coalesce(?, dst) AND port = coalesce(?, port)
                   ORDER BY at DESC LIMIT ?";
        let (from, to) = (report.first_seen, report.last_seen + Observation::MAX_INTERVAL);
        let rows = self.query_all(sql, params![site, from, to, src, dst, port, limit], read_features)?;
        Ok(rows.into_iter().flatten().collect())
    }

    /// The number of unflagged samples.
    pub fn count_benign_samples(&self) -> Result<i64> {
        Ok(self.get_last_sample_number(false)?.min(MAX_SAMPLES))
    }

    fn get_last_sample_number(&self, flagged: bool) -> Result<i64> {
        let sql = "SELECT number FROM sample WHERE flagged = ? ORDER BY number DESC LIMIT 1";
        Ok(self.query_optional(sql, [flagged], read_first_column)?.unwrap_or(0))
    }

    pub(crate) fn insert_samples<'a>(&self, site: &str, samples: impl Iterator<Item = &'a SampledFlow>) -> Result<()> {
        for SampledFlow { at, src, dst, port, flagged, feature_set, features } in samples {
            let (number, [src, dst]) = (self.get_last_sample_number(*flagged)? + 1, [src, dst].map(IpAddr::to_string));
            let features: Vec<_> = features.iter().flat_map(|bits| bits.to_le_bytes()).collect();
            self.execute(
                "INSERT INTO sample VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                params![flagged, number, site, at, src, dst, port, feature_set.0, features],
            )?;
            self.execute(
                "DELETE FROM sample WHERE flagged = ? AND number = ?",
                params![flagged, number - MAX_SAMPLES],
            )?;
        }
        Ok(())
    }
}
