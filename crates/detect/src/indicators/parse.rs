//! Parses lists of indicators: one a line, hosts files, and tables such as CSV and Zeek's intel format.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::{IpNet, Ipv4Subnets};

/// The number of first lines that show a list's layout.
const PROBED_LINES: usize = 200;
const SEPARATORS: [u8; 4] = [b'\t', b',', b';', b'|'];
/// The words of a header that name the column of the indicators, in order of preference.
const COLUMN_WORDS: [&str; 12] =
    ["indicator", "ioc", "value", "dst", "dstip", "ip", "address", "cidr", "network", "domain", "host", "hostname"];

#[derive(Debug, PartialEq)]
pub enum Indicator {
    /// A network, or with the full prefix length an address.
    Network(IpNet),
    /// In lower case.
    Domain(String),
}

#[derive(Default)]
pub struct ListSummary<'a> {
    pub entry_count: u64,
    pub skipped_count: u64,
    /// The number and the text of the first line that has no indicator.
    pub first_skipped: Option<(usize, &'a str)>,
}

/// The layout of a table.
struct TableLayout {
    separator: u8,
    column: usize,
    /// In a Zeek intel file, the column of the indicator's type.
    type_column: Option<usize>,
}

pub fn parse_list<'a>(text: &'a str, on_indicator: &mut dyn FnMut(Indicator)) -> ListSummary<'a> {
    let (layout, mut summary) = (detect_table(text), ListSummary::default());
    for (index, line) in text.lines().map(str::trim).enumerate().filter(|(_, line)| is_data(line)) {
        let indicators = match &layout {
            Some(layout) => Some(layout.parse_row(line)),
            None => parse_plain_line(line),
        };
        match indicators {
            // The lines above a table's first indicator are its title and header.
            Some(none) if none.is_empty() && (summary.entry_count > 0 || layout.is_none()) => {
                summary.skipped_count += 1;
                summary.first_skipped.get_or_insert((index + 1, line));
            }
            indicators => {
                for indicator in indicators.into_iter().flatten() {
                    summary.entry_count += 1;
                    on_indicator(indicator);
                }
            }
        }
    }
    summary
}

fn is_data(line: &str) -> bool {
    !line.starts_with(['#', '!', ';']) && !line.starts_with("//") && line.contains(char::is_alphanumeric)
}

fn split_cells(line: &str, separator: u8) -> Vec<String> {
    if !line.contains('"') {
        return line.split(char::from(separator)).map(|cell| cell.trim().into()).collect();
    }
    // Some feeds put a space between the separator and a quote, which CSV does not allow.
    let line = line.replace(&format!("{} \"", char::from(separator)), &format!("{}\"", char::from(separator)));
    let mut builder = csv::ReaderBuilder::new();
    let mut reader = builder.delimiter(separator).has_headers(false).buffer_capacity(256).from_reader(line.as_bytes());
    let record = reader.records().next().and_then(Result::ok).unwrap_or_default();
    record.iter().map(|cell| cell.trim().into()).collect()
}

/// `None` for a plain list or a hosts file. The indicators are in the column that the header names among those that
/// hold any, or else in the one that holds the most.
fn detect_table(text: &str) -> Option<TableLayout> {
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| is_data(line)).take(PROBED_LINES).collect();
    let is_table = |separator: &u8| {
        // The two bars that start an Adblock rule are no separators.
        let is_row = |line: &&&str| {
            line.trim_start_matches("||").contains(char::from(*separator)) && split_hosts_line(line).is_none()
        };
        2 * lines.iter().filter(is_row).count() >= lines.len().max(1)
    };
    let separator = SEPARATORS.into_iter().find(is_table)?;
    let mut counts = Vec::new();
    for cells in lines.iter().map(|line| split_cells(line, separator)) {
        counts.resize(counts.len().max(cells.len()), 0);
        for (count, cell) in counts.iter_mut().zip(&cells) {
            *count += usize::from(!parse_indicator(cell).is_empty());
        }
    }
    let has_indicator = |cells: &Vec<String>| cells.iter().any(|cell| !parse_indicator(cell).is_empty());
    let header = text
        .lines()
        .filter(|line| line.contains(char::from(separator)))
        .map(|line| (is_data(line.trim()), line.trim_start_matches("#fields\t").trim_start_matches(['#', ' '])))
        .map(|(is_data, line)| (is_data, split_cells(&line.to_ascii_lowercase(), separator)))
        .take_while(|(is_data, cells)| !(*is_data && has_indicator(cells)))
        .take(PROBED_LINES)
        .filter(|(_, cells)| cells.len() == counts.len())
        .last()
        .map_or(Vec::new(), |(_, cells)| cells);
    let find_named = |word: &&str| {
        let has_word = |name: &String| name.split(|c: char| !c.is_ascii_alphanumeric()).any(|part| part == *word);
        header.iter().zip(&counts).position(|(name, &count)| has_word(name) && count > 0)
    };
    let most = counts.iter().max().copied().filter(|&count| count > 0)?;
    let column = COLUMN_WORDS.iter().find_map(find_named).or_else(|| counts.iter().position(|&count| count == most))?;
    Some(TableLayout { separator, column, type_column: header.iter().position(|name| name == "indicator_type") })
}

impl TableLayout {
    fn parse_row(&self, line: &str) -> Vec<Indicator> {
        let cells = split_cells(line, self.separator);
        // A file name or a software version can look like a domain or an address.
        let is_other_type = |name: &String| {
            name.strip_prefix("Intel::").is_some_and(|name| !["ADDR", "SUBNET", "DOMAIN", "URL"].contains(&name))
        };
        match cells.get(self.column) {
            Some(cell) if !self.type_column.and_then(|column| cells.get(column)).is_some_and(is_other_type) => {
                parse_indicator(cell)
            }
            _ => Vec::new(),
        }
    }
}

/// The names of a line of a hosts file, whose address is a sink and not an indicator.
fn split_hosts_line(line: &str) -> Option<impl Iterator<Item = &str>> {
    let mut words = line.split('#').next()?.split_whitespace();
    let addr: IpAddr = words.next()?.split('%').next()?.parse().ok()?;
    let is_reserved = match addr {
        IpAddr::V4(addr) => addr.is_broadcast(),
        IpAddr::V6(addr) => addr.is_multicast() || addr.is_unicast_link_local(),
    };
    (addr.is_unspecified() || addr.is_loopback() || is_reserved).then_some(words)
}

/// `None` for a hosts file's own entries, such as `localhost`.
fn parse_plain_line(line: &str) -> Option<Vec<Indicator>> {
    if let Some(names) = split_hosts_line(line) {
        let names = names.filter(|name| !name.starts_with("localhost.")).filter_map(parse_domain);
        return Some(names.collect::<Vec<_>>()).filter(|indicators| !indicators.is_empty());
    }
    Some(parse_indicator(line.replace(" - ", "-").split([' ', '\t', '#', ';']).next()?))
}

/// Parses an address, a network, a range, a domain or a URL, also in defanged or Adblock spelling. A URL with a path on a
/// named host is no indicator of that host, which may be a shared one.
fn parse_indicator(text: &str) -> Vec<Indicator> {
    let text = text.trim_matches('"').replace("[.]", ".").replace("(.)", ".").replace("[:]", ":");
    let text = text.trim_start_matches("||").trim_end_matches('^');
    let location = text.split_once("://").map_or(text, |(_, location)| location);
    let (host, path) = location.split_once('/').unwrap_or((location, ""));
    let parse_address = || host.parse().ok().or_else(|| Some(host.parse::<SocketAddr>().ok()?.ip()));
    let parse_range = || {
        let (first, last) = text.split_once('-')?;
        Some(Ipv4Subnets::new(first.parse::<Ipv4Addr>().ok()?, last.parse().ok()?, 0))
    };
    let networks: Vec<IpNet> = if let Ok(network) = text.parse() {
        vec![network]
    } else if let Some(addr) = parse_address() {
        vec![IpAddr::to_canonical(&addr).into()]
    } else if let Some(range) = parse_range() {
        range.map(IpNet::V4).collect()
    } else {
        return parse_domain(host.split(':').next().unwrap_or(host)).filter(|_| path.is_empty()).into_iter().collect();
    };
    let is_meaningful =
        |network: &IpNet| network.prefix_len() > 0 && !(network.addr().is_unspecified() && network.prefix_len() >= 32);
    networks.into_iter().filter(is_meaningful).map(Indicator::Network).collect()
}

fn parse_domain(text: &str) -> Option<Indicator> {
    let domain = text.trim_start_matches("*.").trim_matches('.').to_ascii_lowercase();
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let (_, top_level) = domain.rsplit_once('.')?;
    let is_domain = domain.split('.').all(is_label)
        && top_level.len() > 1
        && top_level.starts_with(|c: char| c.is_ascii_lowercase());
    is_domain.then_some(Indicator::Domain(domain))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_to_text(text: &str) -> (String, u64) {
        let mut entries = Vec::new();
        let summary = parse_list(text, &mut |indicator| {
            entries.push(match indicator {
                Indicator::Network(network) => network.to_string(),
                Indicator::Domain(domain) => domain,
            });
        });
        (entries.join(" "), summary.skipped_count)
    }

    #[test]
    fn every_layout_gives_the_same_entries() {
        for text in [
            "# a list\n\n198.51.100.7\nBad.Example.\n",
            "198.51.100[.]7:4444  # seen in May\r\nhxxps://bad[.]example/\r\n",
            "198.51.100.7/32 ; SBL1\n*.bad.example ; SBL2\n",
            "! Adblock\n198.51.100.7\n||bad.example^\n",
            "198.51.100.7\n127.0.0.1\tlocalhost localhost.localdomain\n::1\tip6-localhost\n0.0.0.0\t0.0.0.0\n0.0.0.0\tbad.example # x\n",
            "My feed\nSource;IOC;Note\nfeed.example;198.51.100.7;a\n;;\nfeed.example;bad.example;\"b; c\"\n",
            "# \"first_seen\",\"ioc_id\",\"ioc_value\",\"reference\"\n\"2027-01-01\", \"1\", \"198.51.100.7:80\", \"https://feed.example/\"\n\"2027-01-01\", \"2\", \"bad.example\", \"https://feed.example/\"\n",
            "2027-01-01,198.51.100.7,mirai\n2027-01-02,bad.example,gafgyt\n",
            "#fields\tindicator\tindicator_type\tmeta.source\n198.51.100.7\tIntel::ADDR\tfeed.example\nbad.example\tIntel::DOMAIN\tfeed.example\n",
        ] {
            assert_eq!(parse_to_text(text), ("198.51.100.7/32 bad.example".into(), 0), "{text}");
        }
    }

    #[test]
    fn what_is_no_indicator_is_counted() {
        let list =
            "192.0.2.0 - 192.0.2.129\nhttps://shared.example/payload\nhttp://203.0.113.9/x\n0.0.0.0/0\n1.2.3\nword";
        assert_eq!(parse_to_text(list), ("192.0.2.0/25 192.0.2.128/31 203.0.113.9/32".into(), 4));
        let intel = "#fields\tindicator\tindicator_type\nbad.example\tIntel::DOMAIN\nsetup.zip\tIntel::FILE_NAME\n";
        assert_eq!(parse_to_text(intel), ("bad.example".into(), 1));
    }
}
