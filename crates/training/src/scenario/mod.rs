//! Recordings with ground truth, for training and for scoring by incident.

mod captures;
mod labelled;
mod score;
mod view;

use std::io::Cursor;
use std::net::IpAddr;

use flowwarden_common::time::{HOUR, SECOND};
use flowwarden_flows::features::{FeatureExtractor, Features};
use flowwarden_flows::standard::StandardSet;
use flowwarden_flows::{Flow, Inputs, Observation, ReadSettings};
use flowwarden_simulate::{Attack, Recording, ScenarioConfig, Victim, overlay_attacks};

pub use self::captures::{OPEN_NETWORKS, load_open_captures};
pub use self::labelled::{ScoreOptions, TrafficScorer};
pub(crate) use self::score::GroundTruth;
pub use self::score::{IncidentScore, KindScore, Mistake, MistakeType};
pub use self::view::SensorView;
use crate::Result;
use crate::traffic::{LabelRules, is_midstream};

/// The attacks that the built-in model is responsible for. Command channels vary most, and so appear twice.
pub(crate) const ATTACK_FAMILIES: [Attack; 9] = [
    Attack::Spread,
    Attack::Sweep,
    Attack::PortScan,
    Attack::FloodOut,
    Attack::FloodIn,
    Attack::Guessing,
    Attack::CommandChannel,
    Attack::CommandChannel,
    Attack::GeneratedNames,
];

/// The observations of one recording, each with its label.
pub struct Scenario {
    /// The name in reports.
    pub name: String,
    /// Its index in [`OPEN_NETWORKS`]; `None` if it is wholly simulated.
    pub network: Option<usize>,
    /// The observations, in time order.
    pub observations: Vec<Observation>,
    /// The label of each observation.
    pub labels: Vec<Label>,
    /// The attacks that the labels refer to.
    pub attacks: Vec<LabeledAttack>,
    /// The duration over which false alerts are counted; 0 if the traffic may contain unlabelled attacks.
    pub hours: f64,
}

/// The ground truth of one observation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Label {
    /// Not part of any attack.
    Benign,
    /// Part of the scenario's attack with this index.
    Attack(usize),
    /// Neither trained on nor counted as a false alert.
    Uncertain,
}

/// One attack of a scenario.
#[derive(Clone, Debug)]
pub struct LabeledAttack {
    /// The name of its incident kind.
    pub kind: String,
    /// The attacker, or the victim if the sources are many.
    pub host: IpAddr,
    /// The hosts at the other end, if they are known.
    pub peers: Vec<IpAddr>,
}

impl Scenario {
    /// A simulated `recording` as a sensor with this `view` reports it.
    pub fn from_recording(name: String, recording: &Recording, view: SensorView) -> Result<Self> {
        Self::from_observations(name, recording, view.read_observations(recording)?)
    }

    /// A capture of a few devices for a few hours, with one attack. Consecutive seeds cycle through `families`.
    pub(crate) fn simulate_single_attack(
        seed: u64,
        families: &[Attack],
        standard_set: Option<StandardSet>,
    ) -> Result<Self> {
        let attacks = Some(vec![families[(seed % families.len() as u64) as usize]]);
        let config = ScenarioConfig { seed, devices: Some(4), hours: Some(3.0), attacks, ..ScenarioConfig::default() };
        let (recording, mut capture, mut observations) = (config.record(), Vec::new(), Vec::new());
        recording.write_pcap(&mut capture)?;
        let (name, settings) = (format!("simulated {seed}"), ReadSettings { standard_set, ..ReadSettings::default() });
        Inputs::read_from(&name, Cursor::new(capture), &settings, &mut |observation| observations.push(observation))?;
        Self::from_observations(name, &recording, observations)
    }

    fn from_observations(name: String, recording: &Recording, observations: Vec<Observation>) -> Result<Self> {
        let mut scenario = Self::label_observations(name, recording, observations)?;
        if let Some((first, last)) = scenario.observations.first().zip(scenario.observations.last()) {
            scenario.hours = (last.time - first.time) as f64 / HOUR as f64;
        }
        Ok(scenario)
    }

    /// This benign capture's traffic, with simulated attacks by or on one of its devices. `None` if no device in it
    /// uses HTTPS over IPv4.
    pub fn overlay_simulated_attacks(&self, seed: u64) -> Result<Option<Self>> {
        let is_outbound_https = |flow: &Flow| flow.orig.local && !flow.resp.local && flow.resp.port == 443;
        let anchors: Vec<_> =
            self.observations.iter().filter(|observation| is_outbound_https(&observation.flow)).collect();
        let anchor_index = (seed as usize).wrapping_mul(7919) % anchors.len().max(1);
        let Some(anchor) = anchors.get(anchor_index) else { return Ok(None) };
        let IpAddr::V4(addr) = anchor.flow.orig.addr.to_ip() else { return Ok(None) };
        let (start, mac) = ((anchor.flow.start / SECOND) as f64, anchor.flow.orig.mac);
        let victim = Victim { addr, mac: mac.map_or([2; 6], |mac| mac.0), span: start..start + 4.0 * 3600.0 };
        let recording = overlay_attacks(&victim, 2, seed);
        let view = if mac.is_some() { SensorView::Capture } else { SensorView::ZeekLog };
        let mut observations = view.read_observations(&recording)?;
        let is_nearby = |observation: &&Observation| (observation.time - anchor.time).abs() < 6 * HOUR;
        observations.extend(self.observations.iter().filter(is_nearby).cloned());
        observations.sort_by_key(|observation| observation.time);
        let scenario =
            Self::label_observations(format!("{} with attacks {seed}", self.name), &recording, observations)?;
        Ok(Some(Self { network: self.network, ..scenario }))
    }

    /// Each observation that a model would score, with its index, its features and its label.
    pub fn iter_features(&self) -> impl Iterator<Item = (usize, &Observation, Features, Label)> {
        let mut extractor = FeatureExtractor::default();
        self.observations.iter().zip(&self.labels).enumerate().filter_map(move |(index, (observation, &label))| {
            Some((index, observation, extractor.extract(observation)?.features, label))
        })
    }

    fn label_observations(name: String, recording: &Recording, observations: Vec<Observation>) -> Result<Self> {
        let (mut csv, mut rules) = (Vec::new(), LabelRules::default());
        recording.write_labels(&mut csv)?;
        rules.parse(&name, &String::from_utf8_lossy(&csv))?;
        // The rules of one attack are consecutive, and share a class and a host.
        let mut attacks: Vec<LabeledAttack> = Vec::new();
        let mut attack_indices = Vec::new();
        for rule in recording.rules() {
            let (kind, host) = (rule.class.name(), rule.src.or(rule.dst).expect("a simulated rule names a host"));
            if attacks.last().is_none_or(|last| (last.kind.as_str(), last.host) != (kind, host)) {
                attacks.push(LabeledAttack { kind: kind.into(), host, peers: Vec::new() });
            }
            let attack_index = attacks.len() - 1;
            attacks[attack_index].peers.extend(rule.src.and(rule.dst));
            attack_indices.push(attack_index);
        }
        let label_flow = |Observation { flow, .. }: &Observation| match rules.find_match(flow) {
            Some(rule_index) => Label::Attack(attack_indices[rule_index]),
            // If only the victim's replies are visible, they form a flow of their own.
            None if is_midstream(flow) => {
                let reversed = Flow { orig: flow.resp.clone(), resp: flow.orig.clone(), ..flow.clone() };
                rules.find_match(&reversed).map_or(Label::Benign, |_| Label::Uncertain)
            }
            None => Label::Benign,
        };
        let labels = observations.iter().map(label_flow).collect();
        Ok(Self { name, network: None, observations, labels, attacks, hours: 0.0 })
    }
}
