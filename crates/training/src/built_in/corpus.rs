//! The simulated networks of the built-in model, and the rows that are sampled from any scenario.

use std::collections::HashMap;

use flowwarden_simulate::{Attack, ScenarioConfig};
use flowwarden_tables::{Class, Table};

use crate::Result;
use crate::scenario::{Label, Scenario, SensorView};
use crate::traffic::{self, FeatureRow, StratifiedReservoir};

const CLASSES: [&str; 5] = ["benign", "scan", "flood", "password-guessing", "command-and-control"];
/// High-volume attacks resemble no benign traffic, so a higher weight costs few false alerts. Command channels do.
const CLASS_WEIGHTS: [f32; 5] = [1.0, 2.0, 4.0, 3.0, 1.0];
/// Columns on which the trees would memorize a port number or a sensor's artefact.
const EXCLUDED_COLUMNS: [&str; 3] = ["resp_port", "conn_state", "missed_bytes"];

/// Simulates a network with the simulator's default mix of devices and attacks.
pub fn simulate_typical(seed: u64) -> Result<Scenario> {
    simulate(ScenarioConfig { seed, ..ScenarioConfig::default() })
}

/// Simulates a network that oversamples what is rare in typical ones. Most have one or two devices and the attacks with
/// the fewest rows: a whole flood or a live command channel may be a single flow. A few have many devices, so that one
/// device's discovery of its peers reaches dozens of hosts.
pub fn simulate_rare(seed: u64) -> Result<Scenario> {
    use Attack::*;
    let few_devices = 1 + (seed / 320 % 2) as u32;
    let (attacks, devices, hours) = match seed / 20 % 16 {
        0 => (vec![Sweep], 20 + (seed % 61) as u32, Some(0.4)),
        1..6 => (vec![FloodOut, FloodOut, FloodIn], few_devices, Some(0.5)),
        6..11 => (vec![FloodOut, Guessing, CommandChannel], few_devices, None),
        _ => (vec![CommandChannel, CommandChannel], few_devices, None),
    };
    simulate(ScenarioConfig {
        seed,
        devices: Some(devices),
        hours,
        attacks: Some(attacks),
        ..ScenarioConfig::default()
    })
}

fn simulate(config: ScenarioConfig) -> Result<Scenario> {
    let view = SensorView::from_seed(config.seed);
    let name = format!("simulated {} {view:?}", config.seed);
    Scenario::from_recording(name, &ScenarioConfig { faulty_sensor: true, ..config }.record(), view)
}

/// Samples a few rows, times `rate`, from every behaviour in `scenario` and from every doubling of that behaviour's
/// flow count. A flood then has no more rows than a slow command channel, and an attack's start no fewer than its end.
pub fn sample_rows(scenario: &Scenario, file_index: u32, rate: usize) -> Vec<FeatureRow> {
    let (mut reservoir, mut flow_counts) = (StratifiedReservoir::new(file_index.into()), HashMap::new());
    for (position, observation, features, label) in scenario.iter_features() {
        let flow = &observation.flow;
        let (class, behavior, capacity) = match label {
            Label::Uncertain => continue,
            Label::Attack(attack_index) => {
                let kind = &scenario.attacks[attack_index].kind;
                let Some(class) = CLASSES.iter().position(|class| class == kind) else { continue };
                (class, (None, attack_index as u32), 10)
            }
            Label::Benign => {
                let device = if flow.orig.local { flow.orig.addr } else { flow.resp.addr };
                let categories = [features.proto, features.port_class, features.direction, features.outcome + 1.0];
                let category_key = categories.into_iter().fold(0, |key, category| 32 * key + category as u32);
                // Infrastructure traffic is most of all flows, and is easily learned.
                let is_infrastructure = matches!(flow.resp.port, 67 | 68 | 123) || features.outcome.is_nan();
                (0, (Some(device), category_key), if is_infrastructure { 1 } else { 3 })
            }
        };
        let flow_count: &mut f32 = flow_counts.entry(behavior).or_default();
        *flow_count += observation.weight();
        // An attack's very first flows are indistinguishable from benign ones.
        if class == 0 || *flow_count > 3.0 {
            let mut row = FeatureRow::new(observation, &features, class as u32, file_index, position as u64);
            // In a log, one row may be a whole attack.
            row.weight = observation.weight().min(if class == 0 { 15.0 } else { 45.0 }) * CLASS_WEIGHTS[class];
            reservoir.offer((behavior, (*flow_count as u32).ilog2()), capacity * rate, || row);
        }
    }
    reservoir.into_groups().flat_map(|(_, _, rows)| rows).flat_map(split_heavy_row).collect()
}

/// Trees bin a column at its quantiles, and high-rate flows are too few to get bins of their own. So a heavy row is
/// repeated, with its weight divided among the copies.
fn split_heavy_row(mut row: FeatureRow) -> impl Iterator<Item = FeatureRow> {
    let copy_count = (row.weight / CLASS_WEIGHTS[row.class as usize] / 4.0).ceil();
    row.weight /= copy_count;
    std::iter::repeat_n(row, copy_count as usize)
}

pub fn build_table<'a>(rows: impl Iterator<Item = &'a FeatureRow>) -> Result<Table> {
    let classes = CLASSES.iter().map(|&name| Class { name: name.into(), benign: name == CLASSES[0] }).collect();
    let mut table = traffic::build_table(rows.collect(), classes)?;
    table.columns.retain(|column| !EXCLUDED_COLUMNS.contains(&column.field.name.as_str()));
    Ok(table)
}
