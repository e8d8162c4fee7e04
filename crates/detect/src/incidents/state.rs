//! The state of one incident. It is pending from its first finding, and opens when its evidence reaches a threshold.

use std::collections::VecDeque;
use std::sync::Arc;

use flowwarden_common::hash::compute_stable_hash;
use flowwarden_common::time::{MINUTE, Micros, SECOND, to_seconds};
use flowwarden_flows::features::Features;
use flowwarden_flows::{Addr, Flow, FlowEndpoint};
use serde::{Deserialize, Serialize};

use super::offenders::OffenderTracker;
use super::risk::find_lasting_channel;
use super::stats::IncidentStats;
use crate::finding::{Finding, FindingSource, Owner};
use crate::policy::{BLOCK_THRESHOLD, EVIDENCE_DECAY, MAX_NETWORK_INCIDENT_DURATION, SeverityInputs};
use crate::{BlockTarget, Change, Evidence, Incident, IncidentKind, IncidentScope, Offender, Party, Reason, display};

/// The number of first flows, and of latest flows, that are kept as evidence.
const KEPT_FLOWS: usize = 8;
const MAX_DESCRIPTIONS: usize = 8;
/// An alert is delayed by this long, so that it describes the attack and not only its first packets.
const ALERT_DELAY: Micros = 2 * SECOND;
const UPDATE_INTERVAL: Micros = MINUTE;
/// The number of recent findings that vote on the kind.
const VOTE_WINDOW: u64 = 50;
/// The share of the votes that changes the kind after it has been emitted.
const REVISION_VOTE_SHARE: f32 = 0.8;

#[derive(Serialize, Deserialize)]
pub struct IncidentState {
    pub id: u64,
    pub owner: Owner,
    /// The peer, for a kind that has one incident for each.
    pub peer: Option<Addr>,
    pub kind: IncidentKind,
    pub stats: IncidentStats,
    pub last_finding_at: Micros,
    /// The time of its entry among the tracker's timers.
    #[serde(skip)]
    pub timer: Micros,
    /// The timeline's time minus that of the latest finding's source.
    clock_offset: Micros,
    /// The decayed weight of all findings, and of the strong ones.
    evidence: f32,
    strong_evidence: f32,
    offenders: OffenderTracker,
    /// The share of each kind among the recent findings.
    votes: Vec<(IncidentKind, f32)>,
    score_sum: f64,
    finding_count: u64,
    /// Those of the findings that came from protocol checks.
    #[serde(default)]
    violation_count: u64,
    kept_flows: VecDeque<Box<KeptFlow>>,
    /// The sentences of detectors other than the model.
    descriptions: Vec<String>,
    /// The topic of each protocol check's sentence, and its index in `descriptions`.
    #[serde(default)]
    topics: Vec<(u64, usize)>,
    /// Whether a protocol check has found enough evidence to notify.
    #[serde(default)]
    is_conclusive: bool,
    /// The model's reasons for the latest alert.
    pub reasons: Vec<Reason>,
    /// Why it notifies whatever its own evidence, if it does.
    pub risk_reason: Option<String>,
    /// The local device whose frames carry most of the flows under other addresses, and its lead in a majority vote.
    forger: Option<(FlowEndpoint, u64)>,
    opened_at: Option<Micros>,
    emitted: Option<EmittedState>,
}

#[derive(Default, Serialize, Deserialize)]
struct KeptFlow {
    flow: Flow,
    features: Option<Features>,
    score: Option<f32>,
    /// The input row of a model that does not read `features`.
    #[serde(skip)]
    row: Option<Arc<[f32]>>,
}

/// What the latest event said, so that only changes are emitted again.
#[derive(Serialize, Deserialize)]
struct EmittedState {
    time: Micros,
    severity: u8,
    kinds: Vec<IncidentKind>,
    block: Option<BlockTarget>,
    offenders: Vec<Offender>,
    /// Whether a finding has been added since.
    is_stale: bool,
}

impl IncidentState {
    /// Creates a pending incident for `finding`, which the caller must then [`Self::add`].
    pub fn new(peer: Option<Addr>, finding: &Finding) -> Self {
        Self {
            id: compute_id(finding),
            owner: finding.owner,
            peer,
            kind: finding.kind.clone(),
            stats: IncidentStats::new(finding),
            last_finding_at: finding.time.now,
            timer: Micros::MAX,
            clock_offset: finding.time.offset,
            evidence: 0.0,
            strong_evidence: 0.0,
            offenders: OffenderTracker::default(),
            votes: Vec::new(),
            score_sum: 0.0,
            finding_count: 0,
            violation_count: 0,
            kept_flows: VecDeque::with_capacity(1),
            descriptions: Vec::new(),
            topics: Vec::new(),
            is_conclusive: false,
            reasons: Vec::new(),
            risk_reason: None,
            forger: None,
            opened_at: None,
            emitted: None,
        }
    }

    pub fn is_open(&self) -> bool {
        self.opened_at.is_some()
    }

    /// Converts a time on the timeline to the clock of the incident's source.
    pub fn to_source_time(&self, time: Micros) -> Micros {
        (time - self.clock_offset).max(0)
    }

    /// The evidence that is left at `now`.
    pub fn get_evidence_at(&self, now: Micros) -> f32 {
        self.evidence * self.get_decay(now)
    }

    fn get_decay(&self, now: Micros) -> f32 {
        let time_constant = if self.is_open() { EVIDENCE_DECAY } else { self.kind.policy().pending_decay };
        (-to_seconds(now - self.last_finding_at) / to_seconds(time_constant)).exp()
    }

    /// `key_limit` bounds the number of hosts and ports that are counted.
    pub fn add(&mut self, finding: &Finding, key_limit: usize) {
        self.clock_offset = finding.time.offset;
        self.finding_count += 1;
        self.add_flow(finding, key_limit);
        self.vote_for_kind(&finding.kind);
        self.add_evidence(finding, key_limit);
        if let Some(emitted) = &mut self.emitted {
            emitted.is_stale = true;
        }
        if let FindingSource::Protocol { description, topic, is_conclusive } = &finding.source {
            self.add_violation(finding, description, *topic, *is_conclusive);
            return;
        }
        self.score_sum += f64::from(finding.score.unwrap_or(0.0));
        if let Some(description) = finding.description()
            && self.descriptions.len() < MAX_DESCRIPTIONS
            && self.descriptions.iter().all(|known| known != description)
        {
            self.descriptions.push(description.into());
        }
        if self.risk_reason.is_none() {
            self.risk_reason = find_lasting_channel(self, finding);
        }
    }

    fn add_violation(&mut self, finding: &Finding, description: &str, topic: u64, is_conclusive: bool) {
        self.violation_count += 1;
        self.opened_at.get_or_insert(finding.time.now);
        // A protocol fact outranks the model's estimate of the kind.
        if self.topics.is_empty() || (is_conclusive && !self.is_conclusive) {
            self.kind = finding.kind.clone();
        }
        self.is_conclusive |= is_conclusive;
        let known_index = self.topics.iter().find(|(known, _)| *known == topic).map(|(_, index)| *index);
        if let Some(known) = known_index.and_then(|index| self.descriptions.get_mut(index)) {
            *known = description.into();
        } else if self.descriptions.len() < MAX_DESCRIPTIONS {
            self.topics.push((topic, self.descriptions.len()));
            self.descriptions.push(description.into());
        }
    }

    /// Counts a flood's flow that `forger` sent under another address, or that no local device forged.
    pub fn count_forged(&mut self, forger: Option<&FlowEndpoint>) {
        match (&mut self.forger, forger) {
            (Some((known, lead)), Some(forger)) if known.mac == forger.mac => *lead += 1,
            (Some((_, lead @ 2..)), _) => *lead -= 1,
            (known, forger) => *known = forger.map(|forger| (forger.clone(), 1)),
        }
    }

    /// The forger, if it clearly sent the flood and no block target names a source address.
    fn find_forger(&self) -> Option<&FlowEndpoint> {
        let (forger, lead) = self.forger.as_ref()?;
        let has_many_sources = self.stats.sources.count() > 1 && self.stats.dominant_pair().is_none();
        (has_many_sources && 2 * lead > self.finding_count).then_some(forger)
    }

    fn add_flow(&mut self, finding: &Finding, key_limit: usize) {
        let observation = finding.observation;
        // A flow may first be flagged at an interim observation. That can be detected only while all flows are kept.
        let find_kept = |_| self.kept_flows.iter().position(|kept| kept.flow.uid == observation.flow.uid);
        let kept_index = observation.previous.and_then(find_kept);
        let is_full = self.kept_flows.len() == 2 * KEPT_FLOWS;
        self.stats.add(finding, kept_index.is_some() || (observation.previous.is_some() && is_full), key_limit);
        let replaced = kept_index.or(is_full.then_some(KEPT_FLOWS)).and_then(|index| self.kept_flows.remove(index));
        let features = finding.record.map(|record| record.features.clone());
        let row = if let FindingSource::Model { row, .. } = &finding.source { row.clone() } else { None };
        let mut kept = replaced.unwrap_or_default();
        *kept = KeptFlow { flow: observation.flow.clone(), features, score: finding.score, row };
        self.kept_flows.push_back(kept);
    }

    fn vote_for_kind(&mut self, kind: &IncidentKind) {
        if self.votes.iter().all(|(known, _)| known != kind) {
            self.votes.push((kind.clone(), 0.0));
        }
        let step = 1.0 / self.finding_count.min(VOTE_WINDOW) as f32;
        for (known, share) in &mut self.votes {
            *share += step * (f32::from(known == kind) - *share);
        }
        let get_share = |kind| self.votes.iter().find(|(known, _)| known == kind).map_or(0.0, |(_, share)| *share);
        if *kind != self.kind
            && self.topics.is_empty()
            && get_share(kind) > if self.emitted.is_some() { REVISION_VOTE_SHARE } else { get_share(&self.kind) }
        {
            self.kind = kind.clone();
        }
    }

    fn add_evidence(&mut self, finding: &Finding, key_limit: usize) {
        let (now, policy) = (finding.time.now, self.kind.policy());
        let weight = finding.kind.policy().weigh_finding(finding.observation.weight(), finding.is_from_model());
        let decay = self.get_decay(now);
        self.evidence = self.evidence * decay + weight;
        self.strong_evidence = self.strong_evidence * decay + if finding.is_strong() { weight } else { 0.0 };
        if finding.is_strong() && finding.kind.policy().tracks_offenders && !matches!(self.owner, Owner::Actor(_)) {
            self.offenders.add(finding, weight, key_limit);
        }
        self.last_finding_at = now;
        if self.evidence >= policy.open_threshold {
            self.opened_at.get_or_insert(now);
        }
    }

    fn get_scope(&self) -> IncidentScope {
        IncidentScope { is_network_wide: self.owner == Owner::Network, is_source_local: self.stats.example.orig.local }
    }

    pub fn compute_severity(&self) -> u8 {
        let severity = self.kind.policy().compute_severity(&SeverityInputs {
            scope: self.get_scope(),
            strong_evidence: if self.is_conclusive { f32::MAX } else { self.strong_evidence },
            source_count: self.stats.sources.count(),
            is_source_verified: self.stats.is_source_verified,
            is_destination_local: self.stats.example.resp.local,
        });
        if self.risk_reason.is_some() { severity.min(2) } else { severity }
    }

    fn choose_block_target(&self) -> Option<BlockTarget> {
        let has_evidence = self.is_open() && self.strong_evidence >= BLOCK_THRESHOLD;
        (has_evidence && self.kind.policy().is_blockable).then(|| self.stats.choose_block_target()).flatten()
    }

    /// The time and type of the next change, if no finding is added before it.
    pub fn get_next_change(&self) -> (Micros, Change) {
        let mut close_time =
            self.last_finding_at + self.kind.policy().get_idle_timeout(self.get_scope(), self.is_open());
        if let (Some(opened_at), Owner::Network) = (self.opened_at, self.owner) {
            close_time = close_time.min(opened_at + MAX_NETWORK_INCIDENT_DURATION);
        }
        self.get_pending_change().filter(|(time, _)| *time <= close_time).unwrap_or((close_time, Change::Closed))
    }

    /// The time and type of the next change other than closing.
    pub fn get_pending_change(&self) -> Option<(Micros, Change)> {
        let opened_at = self.opened_at?;
        let Some(emitted) = &self.emitted else { return Some((opened_at + ALERT_DELAY, Change::Opened)) };
        if !emitted.is_stale {
            return None;
        }
        let (delay, change) = if self.compute_severity() < emitted.severity || !emitted.kinds.contains(&self.kind) {
            (ALERT_DELAY, Change::Escalated)
        } else if self.offenders.has_due_offenders
            || self.choose_block_target().is_some_and(|target| Some(target) != emitted.block)
        {
            (ALERT_DELAY, Change::Updated)
        } else {
            (UPDATE_INTERVAL, Change::Updated)
        };
        Some((self.last_finding_at.max(emitted.time + delay), change))
    }

    /// The mean score of the model's findings; `None` if all came from other detectors.
    fn get_confidence(&self) -> Option<f32> {
        let scored_count = self.finding_count.saturating_sub(self.violation_count);
        (self.descriptions.len() == self.topics.len() && scored_count > 0)
            .then(|| (self.score_sum / scored_count as f64) as f32)
    }

    /// The features and the input row to explain: those of the latest flow with at least the mean score.
    pub fn find_representative_features(&self) -> Option<(&Features, Option<&[f32]>)> {
        let mean_score = Some(self.get_confidence()?);
        let kept = self.kept_flows.iter().rfind(|kept| kept.score >= mean_score).or(self.kept_flows.back())?;
        Some((kept.features.as_ref()?, kept.row.as_deref()))
    }

    /// Records the severity, kind and block targets that are being emitted. Returns whether a block target is new.
    pub fn record_emitted_state(&mut self, time: Micros) -> bool {
        let (mut severity, block) = (self.compute_severity(), self.choose_block_target());
        let (mut kinds, mut previous_block) = (Vec::new(), None);
        if let Some(previous) = self.emitted.take() {
            (severity, kinds, previous_block) = (severity.min(previous.severity), previous.kinds, previous.block);
        }
        if !kinds.contains(&self.kind) {
            kinds.push(self.kind.clone());
        }
        let mut offenders = self.offenders.take_due(time);
        offenders.retain(|offender| block.is_none_or(|block| block.subject() != offender.src.addr));
        let has_new_block = (block.is_some() && block != previous_block) || !offenders.is_empty();
        self.emitted = Some(EmittedState { time, severity, kinds, block, offenders, is_stale: false });
        has_new_block
    }

    /// Its summary sentence.
    pub fn describe(&self) -> String {
        let summary = self.descriptions.first().cloned().unwrap_or_else(|| self.stats.describe());
        match self.find_forger().and_then(|forger| Some((display::format_host(forger), forger.mac?))) {
            Some((host, mac)) => format!("{host}, with the MAC address {mac}, forges source addresses: {summary}"),
            None => summary,
        }
    }

    /// The incident as of the last [`Self::record_emitted_state`].
    pub fn to_snapshot(&self) -> Incident {
        let (stats, emitted, confidence) = (&self.stats, self.emitted.as_ref(), self.get_confidence());
        let to_reason = |text: &String| Reason { text: text.clone(), weight: None };
        let forger = self.find_forger();
        let totals = confidence.map(|_| stats.totals());
        let to_evidence = |kept: &KeptFlow| Evidence::new(&kept.flow, kept.features.as_ref(), kept.score);
        Incident {
            id: self.id,
            kind: self.kind.clone(),
            severity: emitted.map_or(3, |emitted| emitted.severity),
            confidence,
            party: Party::from(forger.map_or(self.owner, |forger| Owner::Actor(forger.addr))),
            summary: self.describe(),
            reasons: self
                .risk_reason
                .iter()
                .map(to_reason)
                .chain(self.reasons.iter().cloned())
                .chain(self.descriptions.iter().map(to_reason))
                .collect(),
            first_seen: self.to_source_time(totals.map_or(stats.first_seen, |totals| totals.since)),
            last_seen: self.to_source_time(stats.last_seen),
            flows: totals.map_or(stats.flows, |totals| stats.flows.max(totals.flows.into())),
            packets: stats.packets,
            bytes: stats.bytes,
            src: forger.unwrap_or(&stats.example.orig).into(),
            dst: (&stats.example.resp).into(),
            protocol: stats.example.protocol.0,
            link_addrs: stats.link_addrs(),
            source_may_be_forged: !stats.is_source_verified,
            block: emitted.and_then(|emitted| emitted.block),
            offenders: emitted.map(|emitted| emitted.offenders.clone()).unwrap_or_default(),
            targets: stats.targets.to_snapshot(),
            evidence: self.kept_flows.iter().map(|kept| to_evidence(kept)).collect(),
        }
    }
}

/// The id of the incident that `finding` starts: the top 51 bits of a hash that `docs/formats.md` specifies.
fn compute_id(finding: &Finding) -> u64 {
    let flow = &finding.observation.flow;
    let party = match finding.owner {
        Owner::Actor(addr) => format!("actor:{addr}"),
        Owner::Victim(addr) => format!("victim:{addr}"),
        Owner::Network => "network".into(),
    };
    compute_stable_hash(format!("{} {party} {} {}", finding.kind.name(), flow.resp.addr, flow.start).as_bytes()) >> 13
}
