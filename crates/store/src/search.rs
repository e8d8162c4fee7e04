//! Incident search.
//!
//! A prefix query must merge the posting lists of all terms with that prefix, which is too slow for a million
//! incidents, so the prefixes of names and addresses are indexed as terms. Intersecting two long posting lists with
//! little overlap is slow too, so each combination of the common filters is indexed as one term.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use flowwarden_detect::Endpoint;
use rusqlite::params;
use serde::Deserialize;

use crate::database::read_first_column;
use crate::{Error, LOCAL, Result, Status, Store, StoredDevice, StoredIncident};

const MAX_SEARCH_WORDS: usize = 12;
/// The number of devices whose current name a search word may stand for.
const MAX_NAMED_DEVICES: usize = 20;
/// An alert shows its incident's id without this many low bits.
const SHORT_ID_SHIFT: u32 = 27;
const MAX_PREFIX_LENGTH: usize = 16;

/// Selects incidents. Every field that is set must match.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct IncidentFilter {
    /// The site.
    pub site: Option<String>,
    /// The kind.
    pub kind: Option<String>,
    /// The severity.
    pub severity: Option<u8>,
    /// The status.
    pub status: Option<Status>,
    /// Whether it is open.
    pub ongoing: Option<bool>,
    /// The exact IP or MAC address of either host of its top pair, or of a local host that it reached.
    pub host: Option<String>,
    /// The id of a device of `site`. Any of its addresses matches as `host` does.
    pub device: Option<String>,
    /// Words of its summary, its ports, or a prefix of one of its hosts' names or addresses; or only its id.
    pub search: Option<String>,
    /// Only incidents with a lower number, for the next page.
    pub before: Option<i64>,
    /// The maximum number of results [default: 50, at most 500].
    pub limit: Option<u32>,
}

/// A term that no search word can equal, and that preserves the case and punctuation of `value`.
fn build_facet(name: &str, value: impl ToString) -> String {
    let escape = |byte: u8| match byte {
        b'a'..=b'z' | b'0'..=b'9' | b'.' | b':' | b'-' => char::from(byte).to_string(),
        _ => format!("_{byte:02x}"),
    };
    format!("{name}={}", value.to_string().bytes().map(escape).collect::<String>())
}

/// The single term for a filter's kind, severity, status and open state; `None` if it sets none of them.
fn build_combined_facet(filter: &IncidentFilter) -> Option<String> {
    let parts = [
        filter.kind.as_ref().map(|kind| build_facet("k", kind)),
        filter.severity.map(|severity| build_facet("v", severity)),
        filter.status.map(|status| build_facet("s", status.name())),
        filter.ongoing.map(|ongoing| build_facet("o", ongoing)),
    ];
    parts.into_iter().flatten().reduce(|all, part| all + "=" + &part)
}

fn build_unreviewed_facet(site: &str, host: &str) -> String {
    build_facet(&build_facet("new", site), host)
}

fn tokenize(text: &str) -> impl Iterator<Item = String> {
    let is_part = |letter: char| letter.is_alphanumeric() || ".:-_".contains(letter);
    let words = text.split(move |letter| !is_part(letter)).map(|word| word.trim_end_matches(['.', ':', '-', '_']));
    words.filter(|word| !word.is_empty()).map(str::to_ascii_lowercase)
}

/// An address is indexed by its leading groups.
fn add_address_terms(terms: &mut BTreeSet<String>, address: &str) {
    terms.insert(build_facet("host", address));
    let ends = address.match_indices(['.', ':']).map(|(end, _)| end).chain([address.len()]);
    terms.extend(ends.flat_map(|end| tokenize(&address[..end])));
}

/// A name is indexed by its prefixes, by those of each of its parts, and by each parent domain.
fn add_name_terms(terms: &mut BTreeSet<String>, name: &str) {
    for word in tokenize(name) {
        let starts = word.match_indices(['.', '-', '_']).map(|(offset, _)| offset + 1).chain([0]);
        for rest in starts.map(|start| &word[start..]) {
            let ends = (2..=MAX_PREFIX_LENGTH).chain([rest.len()]);
            terms.extend(ends.filter_map(|end| rest.get(..end)).flat_map(tokenize));
        }
    }
}

fn add_endpoint_terms(terms: &mut BTreeSet<String>, endpoint: &Endpoint) {
    add_address_terms(terms, &endpoint.addr.to_string());
    endpoint.mac.iter().for_each(|mac| add_address_terms(terms, mac));
    endpoint.name.iter().for_each(|name| add_name_terms(terms, name));
}

/// All index terms of an incident.
pub(crate) fn build_index_terms(incident: &StoredIncident) -> String {
    let report = &incident.report;
    let mut terms = BTreeSet::from([build_facet("site", &incident.site), report.dst.port.to_string()]);
    terms.extend((1..16).filter_map(|mask: u8| {
        let has = |bit: u8| mask & bit != 0;
        build_combined_facet(&IncidentFilter {
            kind: has(1).then(|| report.kind.to_string()),
            severity: has(2).then_some(report.severity),
            status: has(4).then_some(incident.status()),
            ongoing: has(8).then_some(incident.ongoing),
            ..IncidentFilter::default()
        })
    }));
    for endpoint in
        [&report.src, &report.dst].into_iter().filter(|endpoint| endpoint.local && incident.status() == Status::New)
    {
        terms.extend(
            endpoint
                .mac
                .iter()
                .chain([&endpoint.addr.to_string()])
                .map(|host| build_unreviewed_facet(&incident.site, host)),
        );
    }
    terms.extend(report.targets.ports.iter().map(u16::to_string));
    for host in &report.targets.hosts {
        add_address_terms(&mut terms, &host.to_string());
    }
    // Counts would be mistaken for ports, and change with every update.
    terms.extend(tokenize(&report.summary).filter(|word| word.parse::<f64>().is_err()));
    terms.extend(tokenize(&incident.site));
    add_name_terms(&mut terms, report.kind.name());
    [&report.src, &report.dst].into_iter().for_each(|endpoint| add_endpoint_terms(&mut terms, endpoint));
    Vec::from_iter(terms).join(" ")
}

/// Matches the incidents of any address of `device`.
fn build_device_query(device: &StoredDevice) -> String {
    let hosts = device.list_hosts().into_iter().map(|host| format!("\"{}\"", build_facet("host", host)));
    format!("(\"{}\" AND ({}))", build_facet("site", &device.site), Vec::from_iter(hosts).join(" OR "))
}

/// The ids that `text` stands for, if it is an alert's id: six hexadecimal digits, or the whole id in decimal.
fn parse_id_range(text: &str) -> Option<RangeInclusive<i64>> {
    match text.trim().trim_start_matches('#') {
        short if short.len() == 6 => {
            let first = i64::from(u32::from_str_radix(short, 16).ok()?) << SHORT_ID_SHIFT;
            Some(first..=first + (1 << SHORT_ID_SHIFT) - 1)
        }
        whole if whole.len() > 6 => whole.parse().ok().map(|id| id..=id),
        _ => None,
    }
}

impl Store {
    /// The incidents that match `filter`, newest first and without their evidence.
    pub fn list_incidents(&self, filter: &IncidentFilter) -> Result<Vec<StoredIncident>> {
        let _snapshot = self.db.unchecked_transaction()?;
        self.find_incident_numbers(filter)?.into_iter().map(|number| self.get_incident_summary(number)).collect()
    }

    /// The number of a local host's unreviewed incidents, up to `limit`.
    pub(crate) fn count_unreviewed(&self, site: &str, host: &str, limit: u32) -> Result<usize> {
        let term = format!("\"{}\"", build_unreviewed_facet(site, host));
        Ok(self
            .query_all(
                "SELECT rowid FROM terms WHERE terms MATCH ? LIMIT ?",
                params![term, limit],
                read_first_column::<i64>,
            )?
            .len())
    }

    pub(crate) fn find_incident_numbers(&self, filter: &IncidentFilter) -> Result<Vec<i64>> {
        if let Some(ids) = filter.search.as_deref().and_then(parse_id_range) {
            let sql = "SELECT number FROM sites CROSS JOIN incidents ON site = name WHERE (?1 IS NULL OR name = ?1)
                       AND id BETWEEN ?2 AND ?3 AND number < ?4 ORDER BY number DESC LIMIT 50";
            let parameters = params![filter.site, ids.start(), ids.end(), filter.before.unwrap_or(i64::MAX)];
            let numbers = self.query_all(sql, parameters, read_first_column)?;
            // Six hexadecimal digits may also be a word.
            if !numbers.is_empty() {
                return Ok(numbers);
            }
        }
        let searched: Vec<_> = filter.search.iter().flat_map(|text| tokenize(text)).collect();
        if searched.len() > MAX_SEARCH_WORDS {
            return Err(Error::Refused(format!("a search may have at most {MAX_SEARCH_WORDS} words")));
        }
        let facets = [
            filter.host.as_ref().map(|host| build_facet("host", host.to_ascii_lowercase())),
            filter.site.as_ref().map(|site| build_facet("site", site)),
            build_combined_facet(filter),
        ];
        let mut query: Vec<_> = facets.into_iter().flatten().map(|term| format!("\"{term}\"")).collect();
        if let Some(id) = &filter.device {
            let device = self.get_device(filter.site.as_deref().unwrap_or(LOCAL), id)?;
            query.push(build_device_query(&device));
        }
        let named_devices = self.find_devices_by_name(filter.site.as_deref(), &searched, MAX_NAMED_DEVICES)?;
        for (word, devices) in searched.iter().zip(named_devices) {
            let alternatives = devices.iter().map(build_device_query).chain([format!("\"{word}\"")]);
            query.push(format!("({})", Vec::from_iter(alternatives).join(" OR ")));
        }
        let (before, limit) = (filter.before.unwrap_or(i64::MAX), filter.limit.unwrap_or(50).min(500));
        if query.is_empty() {
            let sql = "SELECT number FROM incidents WHERE number < ? ORDER BY number DESC LIMIT ?";
            return self.query_all(sql, params![before, limit], read_first_column);
        }
        let sql = "SELECT rowid FROM terms WHERE terms MATCH ? AND rowid < ? ORDER BY rowid DESC LIMIT ?";
        self.query_all(sql, params![query.join(" AND "), before, limit], read_first_column)
    }
}
