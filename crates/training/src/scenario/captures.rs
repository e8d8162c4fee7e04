//! Real captures and logs, labelled from a `TRUTH.tsv`.

use std::path::Path;

use flowwarden_detect::IncidentKind;
use flowwarden_flows::{Flow, InputFormat, Protocol};

use super::{Label, LabeledAttack, Scenario};
use crate::Result;
use crate::truth::read_truth;

/// The networks whose licences allow training, with the path prefixes of their files. The IoT-23 malware and devices
/// were recorded in one laboratory, so they are one network.
pub const OPEN_NETWORKS: [(&str, &[&str]); 5] = [
    ("IoT-23", &["attack/iot23-", "benign/iot23/"]),
    ("Westermo", &["attack/westermo-"]),
    ("IoT Sentinel", &["benign/iot-sentinel/"]),
    ("ITI", &["benign/ics/"]),
    ("Nankai", &["benign/nankai-lifecycle/"]),
];

/// Loads the files of [`OPEN_NETWORKS`] that `TRUTH.tsv` in `directory` lists.
pub fn load_open_captures(directory: &Path) -> Result<Vec<Scenario>> {
    let mut scenarios: Vec<Scenario> = Vec::new();
    for row in read_truth(directory)? {
        let has_file = |(_, prefixes): &(&str, &[&str])| prefixes.iter().any(|prefix| row.file.starts_with(prefix));
        let Some(network) = OPEN_NETWORKS.iter().position(has_file) else { continue };
        if scenarios.last().is_none_or(|scenario| scenario.name != row.file) {
            scenarios.push(Scenario {
                name: row.file.clone(),
                network: Some(network),
                observations: row.read_observations(directory)?,
                labels: Vec::new(),
                attacks: Vec::new(),
                hours: row.hours,
            });
        }
        if let Some((scenario, host)) = scenarios.last_mut().zip(row.host) {
            scenario.attacks.push(LabeledAttack { kind: row.kind.as_str().into(), host, peers: row.peers });
        }
    }
    for Scenario { name, observations, labels, attacks, .. } in &mut scenarios {
        let is_log = InputFormat::detect(&directory.join(name)) != Some(InputFormat::Capture);
        labels.extend(observations.iter().map(|observation| label_flow(&observation.flow, attacks, is_log)));
    }
    Ok(scenarios)
}

/// An attacker's other TCP flows are uncertain, since the publishers label as benign whatever none of their rules match.
fn label_flow(flow: &Flow, attacks: &[LabeledAttack], is_log: bool) -> Label {
    let is_login = flow.resp.port == 22 && flow.orig.bytes > Some(0);
    let is_attacker = |attack: &LabeledAttack| attack.host == flow.orig.addr.to_ip();
    let is_part_of = |attack: &LabeledAttack| match IncidentKind::from(attack.kind.clone()) {
        IncidentKind::Scan => flow.protocol == Protocol::TCP && !is_login,
        IncidentKind::PasswordGuessing => is_login,
        // The download of the malware is not command traffic.
        IncidentKind::CommandAndControl if is_log && flow.resp.port == 80 => false,
        _ => attack.peers.contains(&flow.resp.addr.to_ip()),
    };
    match attacks.iter().position(|attack| is_attacker(attack) && is_part_of(attack)) {
        Some(attack_index) => Label::Attack(attack_index),
        None if flow.protocol == Protocol::TCP && attacks.iter().any(is_attacker) => Label::Uncertain,
        None => Label::Benign,
    }
}
