//! Aggregates that are maintained as incidents and traffic arrive, so that no view has to compute them.

use flowwarden_common::time::{DAY, HOUR, MINUTE, Micros, get_wall_time};
use flowwarden_detect::TrafficBucket;
use rusqlite::params;
use serde::Serialize;

use crate::database::{read_first_column, read_json_column};
use crate::incidents::read_enum_column;
use crate::{Health, ModelCard, Result, Status, Store};

/// The maximum number of buckets in a timeline.
const MAX_BUCKETS: i64 = 96;
/// A longer timeline is read from the hourly rows.
pub(crate) const MAX_MINUTE_RESOLUTION_SPAN: Micros = 24 * HOUR;

/// A site and its sensor's latest health report.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Site {
    /// Its name.
    pub name: String,
    /// The time of its latest update, by the wall clock.
    #[serde(rename = "heard")]
    pub last_seen: Micros,
    /// The health of its sensor.
    pub health: Health,
}

/// The number of incidents with one status, severity and open state.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct IncidentCount {
    /// Their status.
    pub status: Status,
    /// Their severity.
    pub severity: u8,
    /// Whether they are open.
    pub ongoing: bool,
    /// Their number.
    pub count: i64,
}

/// One bucket of a timeline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Bucket {
    /// Its start time.
    pub start: Micros,
    /// Its length.
    pub width: Micros,
    /// Flows first observed in it.
    pub flows: f64,
    /// IP bytes observed in it.
    pub bytes: f64,
    /// The incidents that opened in it, by severity from 1 to 3.
    pub incidents: [i64; 3],
}

/// A lasting change in a site's traffic.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SiteDrift {
    /// The site.
    pub site: String,
    /// When it was detected.
    pub at: Micros,
    /// A sentence that describes the change.
    pub text: String,
}

impl Store {
    /// One site or all, by name.
    pub fn list_sites(&self, site: Option<&str>) -> Result<Vec<Site>> {
        self.query_all(
            "SELECT name, heard, health FROM sites WHERE ?1 IS NULL OR name = ?1 ORDER BY name",
            [site],
            |row| {
                Ok(Site {
                    name: row.get(0)?,
                    last_seen: row.get(1)?,
                    health: read_json_column::<Option<_>>(row, 2)?.unwrap_or_default(),
                })
            },
        )
    }

    /// The model that runs at `site`, or else at the most recently updated site.
    pub fn get_model_card(&self, site: Option<&str>) -> Result<Option<ModelCard>> {
        let sql = "SELECT model FROM sites WHERE model IS NOT NULL AND (?1 IS NULL OR name = ?1) ORDER BY heard DESC";
        self.query_optional(sql, [site], |row| read_json_column(row, 0))
    }

    /// The latest drifts, newest first.
    pub fn list_drifts(&self, site: Option<&str>) -> Result<Vec<SiteDrift>> {
        self.query_all(
            "SELECT * FROM drifts WHERE ?1 IS NULL OR site = ?1 ORDER BY rowid DESC LIMIT 50",
            [site],
            |row| Ok(SiteDrift { site: row.get(0)?, at: row.get(1)?, text: row.get(2)? }),
        )
    }

    /// The incident counts by status, severity and open state.
    pub fn count_incidents(&self, site: Option<&str>) -> Result<Vec<IncidentCount>> {
        let sql = "SELECT status, severity, ongoing, sum(count) FROM tallies
                   WHERE count > 0 AND site BETWEEN coalesce(?1, '') AND coalesce(?1, char(1114111)) GROUP BY 1, 2, 3";
        self.query_all(sql, [site], |row| {
            Ok(IncidentCount {
                status: read_enum_column(row, 0)?,
                severity: row.get(1)?,
                ongoing: row.get(2)?,
                count: row.get(3)?,
            })
        })
    }

    /// Traffic and incidents over the last `span` that has any, in contiguous buckets of equal width. The timeline is
    /// shorter if the records are.
    pub fn get_timeline(&self, site: Option<&str>, span: Micros) -> Result<Vec<Bucket>> {
        let site = site.unwrap_or("");
        // Buckets that a wrong clock dated in the future are shown only if there are no others.
        let sql = "SELECT coalesce((SELECT max(start) FROM timeline WHERE site = ?1 AND width = ?2 AND start <= ?3),
                                   (SELECT max(start) FROM timeline WHERE site = ?1 AND width = ?2))";
        let parameters = params![site, MINUTE, get_wall_time() + DAY];
        let Some(latest) = self.query_optional(sql, parameters, read_first_column::<Option<Micros>>)?.flatten() else {
            return Ok(Vec::new());
        };
        let sql = "SELECT min(start) FROM timeline WHERE site = ? AND width = ? AND start > ?";
        let earliest = self
            .query_optional(sql, params![site, HOUR, latest - span - HOUR], read_first_column::<Option<Micros>>)?
            .flatten();
        let span = span.min(latest + MINUTE - earliest.unwrap_or(latest)).max(HOUR);
        let unit = if span > MAX_MINUTE_RESOLUTION_SPAN { HOUR } else { MINUTE };
        let round_width =
            [1, 2, 3, 5, 10, 15].map(|minutes| minutes * MINUTE).into_iter().find(|w| w * MAX_BUCKETS >= span);
        let width = round_width.unwrap_or((span + MAX_BUCKETS * unit - 1) / (MAX_BUCKETS * unit) * unit);
        let count = (span + width - 1) / width;
        let from = (latest / width + 1 - count) * width;

        let mut buckets: Vec<_> =
            (0..count).map(|step| Bucket { start: from + step * width, width, ..Bucket::default() }).collect();
        let sql = "SELECT start, flows, bytes, high, medium, low FROM timeline
                   WHERE site = ? AND width = ? AND start BETWEEN ? AND ?";
        let rows = self.query_all(sql, params![site, unit, from, latest], |row| {
            let incidents = [row.get(3)?, row.get(4)?, row.get(5)?];
            Ok(Bucket { start: row.get(0)?, width: 0, flows: row.get(1)?, bytes: row.get(2)?, incidents })
        })?;
        for row in rows {
            let bucket = &mut buckets[((row.start - from) / width) as usize];
            bucket.flows += row.flows;
            bucket.bytes += row.bytes;
            bucket.incidents.iter_mut().zip(row.incidents).for_each(|(sum, count)| *sum += count);
        }
        Ok(buckets)
    }

    pub(crate) fn add_to_timeline(
        &self,
        site: &str,
        traffic: TrafficBucket,
        [high, medium, low]: [i64; 3],
    ) -> Result<()> {
        for (site, width) in [(site, MINUTE), (site, HOUR), ("", MINUTE), ("", HOUR)] {
            let start = traffic.start.clamp(0, flowwarden_common::time::MAX_TIMESTAMP) / width * width;
            self.execute(
                "INSERT INTO timeline VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO UPDATE SET
                 flows = flows + ?4, bytes = bytes + ?5, high = high + ?6, medium = medium + ?7, low = low + ?8",
                params![site, width, start, traffic.flows as f64, traffic.bytes as f64, high, medium, low],
            )?;
        }
        Ok(())
    }
}
