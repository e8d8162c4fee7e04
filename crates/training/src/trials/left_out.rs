//! Scores each network's captures with only the rules that the other networks give a reason for.
//!
//! A rule has a reason if it improves the result of some capture, either alone or beside all other rules. The thresholds
//! inside a rule are not chosen again.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use flowwarden_detect::{Detector, Incident, IncidentKind, Rule, RuleSet};
use flowwarden_flows::ObservationBatch;
use flowwarden_models::Model;
use rayon::prelude::*;

use crate::Result;
use crate::truth::{Sources, TruthRow, read_truth};

/// What the alerts on one capture amount to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CaptureResult {
    /// Whether an alert names the attack's hosts.
    pub is_found: bool,
    /// Whether such an alert has the attack's kind.
    pub is_named: bool,
    /// Whether such an alert has severity 1 or 2.
    pub is_notified: bool,
    /// The incidents of a benign capture.
    pub false_count: usize,
    /// Those with severity 1 or 2.
    pub severe_false_count: usize,
}

impl CaptureResult {
    fn is_anywhere_better_than(self, other: Self) -> bool {
        let list_scores = |result: Self| {
            let [found, named, notified] = [result.is_found, result.is_named, result.is_notified].map(i64::from);
            [found, named, notified, -(result.false_count as i64), -(result.severe_false_count as i64)]
        };
        list_scores(self).into_iter().zip(list_scores(other)).any(|(own, other)| own > other)
    }
}

/// One row of a `TRUTH.tsv`, with its results.
#[derive(Clone, Debug)]
pub struct LeftOutCapture {
    /// The directory of that list.
    pub directory: PathBuf,
    /// Its file.
    pub file: String,
    /// The attack's kind, or `benign`.
    pub kind: String,
    /// The result with all rules.
    pub with_all_rules: CaptureResult,
    /// The result without the rules that only its own network, or none, gives a reason for.
    pub left_out: CaptureResult,
    /// The rules that it gives a reason for, and no other network does.
    pub own_rules: Vec<Rule>,
}

/// Runs the trial on `directories`, each of which has a `TRUTH.tsv`.
pub fn run_left_out_trial(model: &Arc<Model>, directories: &[PathBuf]) -> Result<Vec<LeftOutCapture>> {
    let mut rows = Vec::new();
    for directory in directories {
        let sources = Sources::read(directory);
        for row in read_truth(directory)? {
            rows.push((directory, sources.find_network(&row.file).0.to_owned(), row));
        }
    }
    let all_results = rows.par_iter().map(|(directory, _, row)| {
        let batch = ObservationBatch::from_recording(row.read_observations(directory)?);
        find_useful_rules(&|rules| score_capture(model, row, &batch, rules))
    });
    let all_results: Vec<_> = all_results.collect::<Result<_>>()?;
    let list_networks = |rule: &Rule| -> BTreeSet<&str> {
        let useful = rows.iter().zip(&all_results).filter(|(_, (_, rules))| rules.contains(rule));
        useful.map(|((_, network, _), _)| network.as_str()).collect()
    };
    let captures = rows.par_iter().zip(&all_results).map(|((directory, network, row), (with_all_rules, useful))| {
        let has_other_reason = |rule: &Rule| list_networks(rule).iter().any(|other| other != network);
        let observations = row.read_observations(directory)?;
        let rules = Rule::ALL.iter().copied().filter(has_other_reason).collect();
        Ok(LeftOutCapture {
            directory: directory.into(),
            file: row.file.clone(),
            kind: row.kind.clone(),
            with_all_rules: *with_all_rules,
            left_out: score_capture(model, row, &ObservationBatch::from_recording(observations), rules)?,
            own_rules: useful.iter().copied().filter(|rule| !has_other_reason(rule)).collect(),
        })
    });
    captures.collect()
}

/// Returns a capture's result with all rules, and the rules that it gives a reason for.
fn find_useful_rules(score: &dyn Fn(RuleSet) -> Result<CaptureResult>) -> Result<(CaptureResult, Vec<Rule>)> {
    let score_rules = |is_used: &dyn Fn(&Rule) -> bool| score(Rule::ALL.iter().copied().filter(is_used).collect());
    let (with_all, with_none) = (score_rules(&|_| true)?, score_rules(&|_| false)?);
    let mut useful = Vec::new();
    // Most captures need no rule, which saves scoring them for each.
    for &rule in Rule::ALL.iter().filter(|_| with_all != with_none) {
        if score_rules(&|&other| other == rule)?.is_anywhere_better_than(with_none)
            || with_all.is_anywhere_better_than(score_rules(&|&other| other != rule)?)
        {
            useful.push(rule);
        }
    }
    Ok((with_all, useful))
}

fn score_capture(
    model: &Arc<Model>,
    row: &TruthRow,
    batch: &ObservationBatch,
    rules: RuleSet,
) -> Result<CaptureResult> {
    let mut detector = Detector::for_scoring(model.clone(), true)?;
    detector.set_rules(rules);
    let events = detector.process(batch).events;
    let alerts = events.iter().filter(|event| event.change.is_alert()).map(|event| &event.incident);
    let is_severe = |incident: &&Incident| incident.severity <= 2;
    if row.host.is_none() {
        let count_incidents =
            |alerts: &mut dyn Iterator<Item = &Incident>| BTreeSet::from_iter(alerts.map(|alert| alert.id)).len();
        let (false_count, severe_false_count) =
            (count_incidents(&mut alerts.clone()), count_incidents(&mut alerts.filter(is_severe)));
        return Ok(CaptureResult { false_count, severe_false_count, ..CaptureResult::default() });
    }
    let matching: Vec<_> = alerts.filter(|alert| row.matches_hosts(alert.src.addr, alert.dst.addr)).collect();
    // A tunnel carries commands, and exfiltration often uses one.
    let other_kind =
        [(IncidentKind::Tunnel, IncidentKind::CommandAndControl), (IncidentKind::Exfiltration, IncidentKind::Tunnel)]
            .into_iter()
            .find_map(|(kind, other)| (kind.name() == row.kind).then_some(other));
    Ok(CaptureResult {
        is_found: !matching.is_empty(),
        is_named: matching
            .iter()
            .any(|alert| alert.kind.name() == row.kind || Some(&alert.kind) == other_kind.as_ref()),
        is_notified: matching.iter().any(is_severe),
        ..CaptureResult::default()
    })
}
