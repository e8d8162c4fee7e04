//! Indicators of compromise: addresses, networks and domains from the operator's lists.

mod parse;

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use flowwarden_common::files::read_text_with_limit;
use flowwarden_common::text::{Thousands, escape_unprintable};
use flowwarden_flows::Addr;
use foldhash::HashMap;
use ipnet::IpNet;

use self::parse::{Indicator, parse_list};
use crate::{Error, Result};

const MAX_MEGABYTES: u64 = 1000;

/// The index of a list.
type ListIndex = u32;

/// The entries of any number of lists. A lookup takes constant time.
#[derive(Default)]
pub struct IndicatorSet {
    list_names: Vec<String>,
    addresses: HashMap<Addr, ListIndex>,
    networks: HashMap<IpNet, ListIndex>,
    /// The prefix lengths of the IPv4 networks and of the IPv6 ones, longest first.
    prefix_lengths: [Vec<u8>; 2],
    domains: HashMap<Box<str>, ListIndex>,
    warnings: Vec<String>,
}

/// The entry that matched, and the name of its list.
#[derive(Debug, PartialEq)]
pub(crate) struct IndicatorMatch<'a> {
    pub entry: String,
    pub list_name: &'a str,
}

impl IndicatorSet {
    /// Reads plain lists, hosts files, CSV files and Zeek intel files, gzipped or not.
    pub fn load(paths: &[PathBuf]) -> Result<Self> {
        let mut set = Self::default();
        for path in paths {
            let added = read_text_with_limit(path, MAX_MEGABYTES).and_then(|text| set.add_list(path, &text));
            added.map_err(|source| Error::IndicatorFile { file: path.display().to_string(), source })?;
        }
        Ok(set)
    }

    fn add_list(&mut self, path: &Path, text: &str) -> io::Result<()> {
        let list_index = self.list_names.len() as ListIndex;
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        self.list_names.push(escape_unprintable(name).into_owned());
        let summary = parse_list(text, &mut |indicator| self.insert(indicator, list_index));
        let Some((line_number, line)) = summary.first_skipped else { return Ok(()) };
        let example = format!("line {line_number}: {:.80}", escape_unprintable(line.as_bytes()));
        if summary.entry_count == 0 {
            return Err(io::Error::other(format!("it has no address, network or domain; see {example}")));
        }
        let (path, count) = (path.display(), Thousands(summary.skipped_count));
        self.warnings.push(format!("{path}: {count} lines have no address, network or domain, such as {example}"));
        Ok(())
    }

    fn insert(&mut self, indicator: Indicator, list_index: ListIndex) {
        match indicator {
            Indicator::Network(network) if network.prefix_len() == network.max_prefix_len() => {
                self.addresses.entry(network.addr().into()).or_insert(list_index);
            }
            Indicator::Network(network) => {
                self.networks.entry(network.trunc()).or_insert(list_index);
                let lengths = &mut self.prefix_lengths[usize::from(network.addr().is_ipv6())];
                if let Err(index) = lengths.binary_search_by(|length| network.prefix_len().cmp(length)) {
                    lengths.insert(index, network.prefix_len());
                }
            }
            Indicator::Domain(domain) => _ = self.domains.entry(domain.into()).or_insert(list_index),
        }
    }

    /// The number of distinct entries.
    pub fn entry_count(&self) -> usize {
        self.addresses.len() + self.networks.len() + self.domains.len()
    }

    /// A sentence for each list that has lines which were skipped.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn to_match(&self, entry: impl ToString, list_index: ListIndex) -> IndicatorMatch<'_> {
        IndicatorMatch { entry: entry.to_string(), list_name: &self.list_names[list_index as usize] }
    }

    /// Many lists include the private and reserved networks, so those match only by an exact address.
    pub(crate) fn find_address(&self, addr: Addr, is_public: bool) -> Option<IndicatorMatch<'_>> {
        if let Some(&list_index) = self.addresses.get(&addr) {
            return Some(self.to_match(addr, list_index));
        }
        let ip = Some(IpAddr::from(addr)).filter(|_| is_public)?;
        self.prefix_lengths[usize::from(ip.is_ipv6())].iter().find_map(|&length| {
            let network = IpNet::new(ip, length).ok()?.trunc();
            Some(self.to_match(network, *self.networks.get(&network)?))
        })
    }

    /// A domain matches itself and its subdomains.
    pub(crate) fn find_name(&self, name: &str) -> Option<IndicatorMatch<'_>> {
        let name = (!self.domains.is_empty()).then(|| name.trim_end_matches('.').to_ascii_lowercase())?;
        let mut suffixes = std::iter::successors(Some(name.as_str()), |suffix| Some(suffix.split_once('.')?.1));
        suffixes.find_map(|suffix| Some(self.to_match(suffix, *self.domains.get(suffix)?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_entry_matches_and_a_domain_only_at_a_label() {
        let mut set = IndicatorSet::default();
        set.add_list("a.txt".as_ref(), "198.51.0.0/16\n10.0.0.0/8\n10.0.0.9\nbad.example\n2001:db8::/32").unwrap();
        set.add_list("b.txt".as_ref(), "198.51.100.77/24").unwrap();
        let find = |addr: &str, is_public| {
            set.find_address(addr.parse().unwrap(), is_public)
                .map(|found| format!("{} {}", found.entry, found.list_name))
        };
        assert_eq!(find("198.51.100.1", true).unwrap(), "198.51.100.0/24 b.txt");
        assert_eq!(find("198.51.7.1", true).unwrap(), "198.51.0.0/16 a.txt");
        assert_eq!(find("2001:db8::5", true).unwrap(), "2001:db8::/32 a.txt");
        assert_eq!([find("198.52.0.1", true), find("10.0.0.8", false)], [None, None]);
        assert_eq!(find("10.0.0.9", false).unwrap(), "10.0.0.9 a.txt");
        let names = ["bad.example", "WWW.Bad.Example.", "notbad.example", "example"];
        assert_eq!(names.map(|name| set.find_name(name).is_some()), [true, true, false, false]);
    }
}
