//! The class of a flow, from label rules or from its log's own labels.

use std::path::{Path, PathBuf};

use flowwarden_common::text::Thousands;
use flowwarden_flows::{Flow, Observation, Protocol};
use flowwarden_tables::{Class, Result, name_key};

use super::{LabelRule, LabelRules};

/// Assigns classes to flows. With rules, a flow that has no label and matches none is benign.
#[derive(Clone, Debug, Default)]
pub struct FlowLabeler {
    rules: LabelRules,
    has_rules: bool,
    /// Benign classes in addition to those of [`Class::is_benign_name`].
    benign: Vec<String>,
    unmatched_count: u64,
    unlabelled_count: u64,
}

/// The class of one flow.
pub struct FlowClass<'a> {
    /// Its name.
    pub name: &'a str,
    /// Whether it is normal traffic.
    pub is_benign: bool,
    /// The rule that assigned it, if one did.
    pub rule: Option<&'a LabelRule>,
}

impl FlowLabeler {
    /// Reads the rules of `labels`, and then those of `NAME.labels.csv` beside each input `NAME.pcap`.
    pub fn load<'a>(
        labels: Option<&Path>,
        inputs: impl IntoIterator<Item = &'a Path>,
        benign: &[String],
    ) -> Result<Self> {
        let sidecars =
            inputs.into_iter().map(sidecar_labels_path).filter(|path| path.is_file() && Some(&**path) != labels);
        let mut labeler = Self { benign: benign.into(), ..Self::default() };
        for path in labels.map(PathBuf::from).into_iter().chain(sidecars) {
            labeler.rules.read_file(&path)?;
            labeler.has_rules = true;
        }
        Ok(labeler)
    }

    /// Whether any labels file was read.
    pub fn has_rules(&self) -> bool {
        self.has_rules
    }

    /// The number of flows for which [`Self::find_class`] returned `None`.
    pub fn unlabelled_count(&self) -> u64 {
        self.unlabelled_count
    }

    /// The class of the flow of `observation`; `None` if it has no label, or is labelled as background or to be ignored.
    pub fn find_class<'a>(&'a mut self, observation: &'a Observation) -> Option<FlowClass<'a>> {
        let (flow, is_first) = (&observation.flow, observation.previous.is_none());
        let mut rule_index = self.rules.find_match(flow);
        // Other tools cut a connection into several flows, and a later one may begin with a reply.
        if rule_index.is_none() && observation.standard.is_some() && is_midstream(flow) {
            rule_index =
                self.rules.find_match(&Flow { orig: flow.resp.clone(), resp: flow.orig.clone(), ..flow.clone() });
        }
        let rule = rule_index.map(|index| &self.rules.rules()[index]);
        let is_benign = |name: &str| {
            name == "benign"
                || Class::is_benign_name(name)
                || self.benign.iter().any(|benign| name_key(benign) == name_key(name))
        };
        let (label, detail) = (flow.get_extra(|extra| &extra.label), flow.get_extra(|extra| &extra.detailed_label));
        let name = match rule {
            Some(rule) => &rule.class,
            None if label.is_empty() && self.has_rules => {
                self.unmatched_count += u64::from(is_first);
                "benign"
            }
            // The detailed label of a benign row names an application, not a class.
            None if detail.is_empty() || is_benign(label) || label.eq_ignore_ascii_case("background") => label,
            None => detail,
        };
        if ["", "background", "unknown", "ignore"].iter().any(|word| name.eq_ignore_ascii_case(word)) {
            self.unlabelled_count += u64::from(is_first);
            return None;
        }
        Some(FlowClass { name, is_benign: is_benign(name), rule })
    }

    /// Sentences on the flows that no rule matched, the rules that matched no flow, and the flows without a class.
    pub fn list_warnings(&self) -> Vec<String> {
        let (mut warnings, rules) = (Vec::new(), self.rules.rules());
        if self.has_rules {
            warnings.push(format!("{} flows matched no rule and count as benign", Thousands(self.unmatched_count)));
        }
        let unused: Vec<_> = rules.iter().filter(|rule| rule.match_count == 0).collect();
        if let Some(first) = unused.first() {
            let (unused_count, location) = (unused.len(), &first.location);
            warnings.push(format!("{unused_count} of {} rules matched no flow; the first is {location}", rules.len()));
        }
        if self.unlabelled_count > 0 {
            let count = Thousands(self.unlabelled_count);
            warnings.push(format!("{count} flows with no label, or labelled background or ignore, were left out"));
        }
        warnings
    }
}

/// Whether `flow` is TCP without its originator's SYN, so that its direction is a guess.
pub(crate) fn is_midstream(flow: &Flow) -> bool {
    flow.protocol == Protocol::TCP && !flow.history.starts_with('S')
}

/// `NAME.labels.csv` for `NAME.pcap` or `NAME.pcap.gz`.
pub(super) fn sidecar_labels_path(path: &Path) -> PathBuf {
    let unzipped =
        if path.extension().is_some_and(|extension| extension == "gz") { path.with_extension("") } else { path.into() };
    unzipped.with_extension("labels.csv")
}
