//! Labels files: rules that assign a class to flows by time, addresses and ports.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::Path;

use flowwarden_common::dates::{self, FieldOrder, TIME_FORMAT_HINT, TimeFormat};
use flowwarden_common::files::read_with_limit;
use flowwarden_common::time::{DAY, Micros};
use flowwarden_flows::{Flow, FlowEndpoint, parse_network};
use flowwarden_tables::{Error, Result, RowError, name_key};
use ipnet::IpNet;

const MAX_MEGABYTES: u64 = 100;
const FORMAT_HINT: &str =
    "a labels file has a column `class`, and any of start, end, src, src_port, dst, dst_port, proto";

/// One row of a labels file. An empty cell matches any value.
#[derive(Clone, Debug)]
pub struct LabelRule {
    /// The class of the flows that match.
    pub class: String,
    /// The file and line that it came from.
    pub location: String,
    /// The number of flows that it has matched.
    pub match_count: u64,
    time_range: RangeInclusive<Micros>,
    endpoints: [EndpointFilter; 2],
    protocol: Option<String>,
}

#[derive(Clone, Debug, Default)]
struct EndpointFilter {
    network: Option<IpNet>,
    ports: Option<RangeInclusive<u16>>,
}

/// An ordered list of rules, of which the first match wins.
#[derive(Clone, Debug, Default)]
pub struct LabelRules {
    rules: Vec<LabelRule>,
    /// A time window and the indices of the rules that overlap it, so that few rules are tested per flow.
    active_rules: (Option<(Micros, Micros)>, Vec<usize>),
}

impl LabelRules {
    /// Adds the rules of a file.
    pub fn read_file(&mut self, path: &Path) -> Result<()> {
        let file = path.display().to_string();
        let bytes = read_with_limit(path, MAX_MEGABYTES).map_err(|source| Error::Io { file: file.clone(), source })?;
        self.parse(&file, &encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n"))
    }

    /// Adds the rules of a labels file's text.
    pub fn parse(&mut self, file: &str, text: &str) -> Result<()> {
        let has_class = |line: &str| {
            line.split([',', ';', '\t', '|']).any(|name| RuleField::from_name(name) == Some(RuleField::Class))
        };
        let Some((skipped, header)) = text.lines().enumerate().find(|(_, line)| has_class(line)) else {
            return Err(Error::Invalid(format!("{file} has no header\n  {FORMAT_HINT}")));
        };
        let separator =
            b",;\t|".iter().max_by_key(|&&byte| header.matches(char::from(byte)).count()).map_or(b',', |&byte| byte);
        let body = text.lines().skip(skipped).collect::<Vec<_>>().join("\n");
        let mut reader = csv::ReaderBuilder::new();
        reader.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All).comment(Some(b'#'));
        let mut fields = Vec::new();
        for record in reader.from_reader(body.as_bytes()).into_records().flatten() {
            let line = skipped as u64 + record.position().map_or(0, csv::Position::line);
            let row_error = |message| Error::Row { file: file.into(), line, cause: RowError::InvalidRule(message) };
            if fields.is_empty() {
                // A misspelled column would silently match everything.
                let known = |name| {
                    RuleField::from_name(name)
                        .ok_or_else(|| row_error(format!("unknown column {name:?}\n  {FORMAT_HINT}")))
                };
                fields = record.iter().map(known).collect::<Result<_>>()?;
            } else if record.iter().any(|cell| !cell.is_empty()) {
                self.rules.push(LabelRule::parse(format!("{file}, line {line}"), &fields, &record).map_err(row_error)?);
            }
        }
        self.active_rules.0 = None;
        Ok(())
    }

    /// The rules, in order.
    pub fn rules(&self) -> &[LabelRule] {
        &self.rules
    }

    /// The index of the first rule that matches `flow`: its time range overlaps the flow's, its `src` is the originator
    /// and its `dst` the responder.
    pub fn find_match(&mut self, flow: &Flow) -> Option<usize> {
        let overlaps = |rule: &LabelRule, from: Micros, to: Micros| {
            *rule.time_range.start() <= to && from <= *rule.time_range.end()
        };
        if self.active_rules.0.is_none_or(|(from, to)| flow.start < from || flow.end_time() > to) {
            let (from, to) = (flow.start - DAY, flow.end_time() + DAY);
            self.active_rules =
                (Some((from, to)), (0..self.rules.len()).filter(|&n| overlaps(&self.rules[n], from, to)).collect());
        }
        let index = *self.active_rules.1.iter().find(|&&index| {
            let rule = &self.rules[index];
            overlaps(rule, flow.start, flow.end_time())
                && rule.endpoints[0].matches(&flow.orig)
                && rule.endpoints[1].matches(&flow.resp)
                && rule.protocol.as_ref().is_none_or(|name| name == flow.protocol.name())
        })?;
        self.rules[index].match_count += 1;
        Some(index)
    }
}

impl EndpointFilter {
    fn matches(&self, side: &FlowEndpoint) -> bool {
        self.ports.as_ref().is_none_or(|ports| ports.contains(&side.port))
            && self.network.is_none_or(|network| network.contains(&side.addr.to_ip()))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum RuleField {
    Start,
    End,
    Network(usize),
    Ports(usize),
    Protocol,
    Class,
    Comment,
}

impl RuleField {
    fn from_name(name: &str) -> Option<Self> {
        Some(match name_key(name.trim_matches(['"', ' '])).as_str() {
            "start" | "start_time" | "from" => Self::Start,
            "end" | "end_time" | "to" => Self::End,
            "src" | "src_ip" | "source" | "id_orig_h" => Self::Network(0),
            "dst" | "dst_ip" | "dest_ip" | "destination" | "id_resp_h" => Self::Network(1),
            "src_port" | "source_port" | "id_orig_p" => Self::Ports(0),
            "dst_port" | "dest_port" | "destination_port" | "port" | "id_resp_p" => Self::Ports(1),
            "proto" | "protocol" => Self::Protocol,
            "class" | "label" => Self::Class,
            "" | "note" | "notes" | "comment" | "comments" | "remark" | "remarks" => Self::Comment,
            _ => return None,
        })
    }
}

impl LabelRule {
    /// The address of its `src`, or else of its `dst`.
    pub fn get_host(&self) -> Option<IpAddr> {
        self.endpoints.iter().find_map(|endpoint| Some(endpoint.network?.addr()))
    }

    fn parse(location: String, fields: &[RuleField], record: &csv::StringRecord) -> std::result::Result<Self, String> {
        if record.iter().skip(fields.len()).any(|cell| !cell.is_empty()) {
            return Err(format!("it has {} cells and the header has {}", record.len(), fields.len()));
        }
        let (mut class, mut protocol, mut endpoints) = (String::new(), None, <[EndpointFilter; 2]>::default());
        let (mut start, mut end) = (Micros::MIN, Micros::MAX);
        for (field, cell) in fields.iter().zip(record).filter(|(_, cell)| !matches!(*cell, "" | "*" | "-" | "any")) {
            let expected_error = |expected: &str| format!("{cell:?} is not {expected}");
            let parse_time = || match dates::parse_date_time(cell, TimeFormat::Standard) {
                Some((_, FieldOrder::Ambiguous)) => {
                    Err(format!("{cell:?} could begin with the day or the month: {TIME_FORMAT_HINT}"))
                }
                Some((seconds, _)) => Ok((seconds * 1e6).round() as Micros),
                None => Err(expected_error(&format!("a time: {TIME_FORMAT_HINT}"))),
            };
            match *field {
                RuleField::Start => start = parse_time()?,
                RuleField::End => end = parse_time()?,
                RuleField::Network(side) => endpoints[side].network = Some(parse_network(cell)?),
                RuleField::Ports(side) => {
                    let (low, high) = cell.split_once('-').unwrap_or((cell, cell));
                    let [low, high] = [low, high].map(|port| port.trim().trim_end_matches(".0").parse().ok());
                    endpoints[side].ports = Some(
                        low.zip(high)
                            .map(|(low, high)| low..=high)
                            .ok_or_else(|| expected_error("a port or a range of ports"))?,
                    );
                }
                RuleField::Protocol => {
                    let known =
                        Some(cell.to_lowercase()).filter(|name| matches!(name.as_str(), "tcp" | "udp" | "icmp"));
                    protocol = Some(known.ok_or_else(|| expected_error("tcp, udp or icmp"))?);
                }
                RuleField::Class => class = cell.into(),
                RuleField::Comment => {}
            }
        }
        match () {
            () if class.is_empty() => Err("the rule has no class".into()),
            () if end < start => Err("the rule ends before it starts".into()),
            () => Ok(Self { class, location, match_count: 0, time_range: start..=end, endpoints, protocol }),
        }
    }
}

#[cfg(test)]
mod tests {
    use flowwarden_common::time::SECOND;
    use flowwarden_flows::Protocol;

    use super::*;

    fn make_flow(second: i64, src: &str, port: u16) -> Flow {
        let side = |addr: &str, port| FlowEndpoint { addr: addr.parse().unwrap(), port, ..FlowEndpoint::default() };
        Flow {
            start: second * SECOND,
            orig: side(src, 40_000),
            resp: side("10.0.0.9", port),
            protocol: Protocol::TCP,
            ..Flow::default()
        }
    }

    #[test]
    fn first_matching_rule_wins() {
        let text =
            "My lab\n\nStart;End;SRC;Dst Port;Class\n100;200;10.0.1.0/24;20-23;guessing\n;;;;\n;;10.0.1.7;;scan\n";
        let mut labels = LabelRules::default();
        labels.parse("lab.csv", text).unwrap();
        assert_eq!(labels.find_match(&make_flow(150, "10.0.1.7", 22)), Some(0));
        assert_eq!(labels.find_match(&make_flow(201, "10.0.1.7", 22)), Some(1));
        assert_eq!(labels.find_match(&make_flow(9_000_000, "10.0.1.7", 80)), Some(1));
        assert_eq!(labels.find_match(&make_flow(150, "10.0.1.8", 80)), None);
        assert_eq!(labels.rules()[1].location, "lab.csv, line 6");
    }

    #[test]
    fn parse_errors_report_the_line_number() {
        let error = |text| LabelRules::default().parse("l.csv", text).unwrap_err().to_string();
        assert!(error("scr,class\n").starts_with("l.csv, line 1: unknown column \"scr\""));
        assert_eq!(
            error("src,class\n10.0.0,scan\n"),
            "l.csv, line 2: \"10.0.0\" is not an address or a network such as 192.168.1.0/24"
        );
        assert_eq!(error("start,end,class\n9,5,scan\n"), "l.csv, line 2: the rule ends before it starts");
    }
}
