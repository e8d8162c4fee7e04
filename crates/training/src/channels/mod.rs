//! Trains the channel model on simulated channels and on the open captures, and scores it on every capture.

mod captures;

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use flowwarden_detect::channel::{ChannelEvidence, ChannelModel, ChannelTracker, EVIDENCE_COUNT, EVIDENCE_NAMES};
use flowwarden_flows::{Flow, Inputs, Observation, Timeline};
use flowwarden_models::{FitOptions, Recipe, Task};
use flowwarden_simulate::ScenarioConfig;
use flowwarden_tables::{Class, Column, Table};
use rayon::prelude::*;

use self::captures::{Capture, load_captures};
use crate::Result;
use crate::scenario::SensorView;

/// The total weight of each group of channels. Benign channels are far more common than agents, and a real one says
/// more than a simulated one.
const SIMULATED_AGENT_WEIGHT: f32 = 300.0;
const SIMULATED_BENIGN_WEIGHT: f32 = 3000.0;
const SIMULATED_DEVICE_WEIGHT: f32 = 3000.0;
const REAL_AGENT_CHANNEL_WEIGHT: f32 = 3.0;
const REAL_BENIGN_CHANNEL_WEIGHT: f32 = 10.0;

/// The evidence of one channel, at each of its reports.
struct Channel {
    name: String,
    is_agent: bool,
    reports: Vec<ChannelEvidence>,
}

/// How a capture fares under a model that was not fitted on its network.
#[derive(Clone, Debug)]
pub struct CaptureScore {
    /// Its file.
    pub name: String,
    /// Whether it has a command channel; otherwise it is benign.
    pub has_agent: bool,
    /// The highest log odds of that channel, or of any benign one, and that channel's name.
    pub highest: Option<(f32, String)>,
}

/// The result of [`train_channel_model`].
pub struct ChannelTraining {
    /// The model of all simulated channels and open captures.
    pub model: ChannelModel,
    /// The score of each capture.
    pub captures: Vec<CaptureScore>,
    /// The shares of held-out simulated agents and benign channels that are reported.
    pub simulated_shares: [f32; 2],
}

/// Fits the model on `simulated_count` agents, four times as many benign channels, a tenth as many healthy networks, and the open captures in
/// `directories`, each of which has a `TRUTH.tsv`.
pub fn train_channel_model(directories: &[PathBuf], simulated_count: u64) -> Result<ChannelTraining> {
    let simulate = |first_seed: u64, count: u64, is_agent| -> Result<Vec<Channel>> {
        let channels: Result<Vec<_>> =
            (first_seed..first_seed + count).into_par_iter().map(|seed| simulate_channel(seed, is_agent)).collect();
        Ok(channels?.into_iter().flatten().collect())
    };
    let (agents, benign) = (simulate(0, simulated_count, true)?, simulate(1 << 32, 4 * simulated_count, false)?);
    let networks = (0..simulated_count / 10).into_par_iter().map(|index| simulate_network((4 << 32) + index));
    let devices: Vec<Channel> = networks.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
    let captures: Vec<Capture> = directories
        .iter()
        .map(|directory| load_captures(directory))
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .flatten()
        .collect();
    let fit_without = |network: Option<&str>| {
        let simulated = [
            (&agents, SIMULATED_AGENT_WEIGHT),
            (&benign, SIMULATED_BENIGN_WEIGHT),
            (&devices, SIMULATED_DEVICE_WEIGHT),
        ]
        .into_iter();
        let simulated = simulated
            .flat_map(|(channels, total)| channels.iter().map(move |channel| (channel, total / channels.len() as f32)));
        let real = captures.iter().filter(|capture| capture.is_open && Some(&*capture.network) != network);
        let real = real.flat_map(|capture| &capture.channels);
        fit_model(simulated.chain(real.map(|channel| {
            (channel, if channel.is_agent { REAL_AGENT_CHANNEL_WEIGHT } else { REAL_BENIGN_CHANNEL_WEIGHT })
        })))
    };
    let model = fit_without(None)?;
    let open_networks: BTreeSet<&str> =
        captures.iter().filter(|capture| capture.is_open).map(|capture| &*capture.network).collect();
    let held_out: HashMap<_, _> =
        open_networks.into_iter().map(|network| Ok((network, fit_without(Some(network))?))).collect::<Result<_>>()?;
    let score_capture = |capture: &Capture| {
        let model = held_out.get(&*capture.network).unwrap_or(&model);
        let scores =
            capture.channels.iter().map(|channel| (compute_highest_score(model, channel), channel.name.clone()));
        CaptureScore {
            name: capture.name.clone(),
            has_agent: capture.has_agent,
            highest: scores.max_by(|a, b| a.0.total_cmp(&b.0)),
        }
    };
    let compute_share = |channels: Vec<Channel>| {
        let is_reported = |channel: &&Channel| compute_highest_score(&model, channel) >= ChannelModel::REPORT_THRESHOLD;
        channels.iter().filter(is_reported).count() as f32 / channels.len().max(1) as f32
    };
    let simulated_shares =
        [simulate(2 << 32, simulated_count / 4, true)?, simulate(3 << 32, simulated_count, false)?].map(compute_share);
    Ok(ChannelTraining { captures: captures.iter().map(score_capture).collect(), model, simulated_shares })
}

fn compute_highest_score(model: &ChannelModel, channel: &Channel) -> f32 {
    channel.reports.iter().map(|evidence| model.score(evidence)).fold(f32::MIN, f32::max)
}

fn simulate_channel(seed: u64, is_agent: bool) -> Result<Option<Channel>> {
    let mut capture = Vec::new();
    flowwarden_simulate::record_channel(seed, is_agent).write_pcap(&mut capture)?;
    // The channel under study is the recording's last.
    Ok(collect_channels(&Inputs::parse_bytes(capture)?, |_| Some(is_agent)).pop())
}

/// The channels of a healthy network's devices.
fn simulate_network(seed: u64) -> Result<Vec<Channel>> {
    let config = ScenarioConfig {
        seed,
        devices: Some(5),
        hours: Some(4.0),
        attacks: Some(Vec::new()),
        ..ScenarioConfig::default()
    };
    Ok(collect_channels(&SensorView::Capture.read_observations(&config.record())?, |_| Some(false)))
}

/// The channels that have reports, in the order of their first. `get_label` says whether a flow is an agent's, or
/// returns `None` to leave it out.
fn collect_channels(observations: &[Observation], get_label: impl Fn(&Flow) -> Option<bool>) -> Vec<Channel> {
    let (mut tracker, mut timeline) = (ChannelTracker::default(), Timeline::default());
    let mut channels: Vec<Channel> = Vec::new();
    for observation @ Observation { flow, .. } in observations {
        let Some((report, is_agent)) = tracker.observe(observation, timeline.align(observation)).zip(get_label(flow))
        else {
            continue;
        };
        let name = format!("{} to {} port {}", flow.orig.addr, flow.resp.addr, flow.resp.port);
        match channels.iter_mut().find(|channel| channel.name == name) {
            Some(channel) => channel.reports.push(report.evidence),
            None => channels.push(Channel { name, is_agent, reports: vec![report.evidence] }),
        }
    }
    channels
}

/// Each channel's weight is divided among its reports.
fn fit_model<'a>(channels: impl Iterator<Item = (&'a Channel, f32)>) -> Result<ChannelModel> {
    let (mut rows, mut labels, mut weights) = (Vec::new(), Vec::new(), Vec::new());
    for (channel, weight) in channels {
        rows.extend(channel.reports.iter().map(ChannelEvidence::values));
        labels.resize(rows.len(), u32::from(channel.is_agent));
        weights.resize(rows.len(), weight / channel.reports.len() as f32);
    }
    let to_columns = |rows: &[[f32; EVIDENCE_COUNT]]| -> Vec<Column> {
        let to_column =
            |(index, name)| Column::numeric(name, rows.iter().map(|row: &[f32; EVIDENCE_COUNT]| row[index]).collect());
        EVIDENCE_NAMES.into_iter().enumerate().map(to_column).collect()
    };
    let mut table = Table::new(to_columns(&rows), vec![Class::benign("benign"), Class::attack("agent")], labels)?;
    table.weights = Some(weights);
    let recipe = Recipe::parse("channel", include_str!("channel.toml"))?;
    let (model, _) =
        flowwarden_models::fit(&table, &recipe, &FitOptions { task: Task::Binary, ..FitOptions::default() })?;

    // The model is linear, so its log odds without evidence and with each piece alone give its coefficients.
    let probes: Vec<_> = (0..=EVIDENCE_COUNT).map(|set| std::array::from_fn(|index| f32::from(index == set))).collect();
    let probabilities = model.predict_proba(&to_columns(&probes))?;
    let log_odds: Vec<_> = probabilities.chunks(2).map(|row| (row[1] / row[0]).ln()).collect();
    let (bias, round) = (log_odds[EVIDENCE_COUNT], |value: f32| (value * 100.0).round() / 100.0);
    let weights =
        EVIDENCE_NAMES.into_iter().zip(log_odds).map(|(name, log_odds)| (name.into(), round(log_odds - bias)));
    Ok(ChannelModel { bias: round(bias), weights: weights.collect() })
}
