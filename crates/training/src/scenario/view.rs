//! The same traffic as different sensors report it. A model must work for all of them.

use std::io::BufWriter;

use flowwarden_common::time::MINUTE;
use flowwarden_flows::{
    ConnState, Flow, FlowWriter, Inputs, Observation, OutputMode, Protocol, ReadSettings, Service, TextFormat,
};
use flowwarden_simulate::Recording;

use crate::Result;

/// What a sensor reports of the traffic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SensorView {
    /// The packets.
    Capture,
    /// The log that `flowwarden flows` writes.
    OwnLog,
    /// A log with no names, MAC addresses or locality flags, and only the services that every Zeek recognizes.
    ZeekLog,
    /// The same from a Zeek that drops local hosts' packets because of checksum offloading.
    OffloadedLog,
    /// Counters and TCP flags, and nothing from payloads.
    FlowExport,
}

impl SensorView {
    /// The view for `seed`, in the proportions in which they are trained on.
    pub fn from_seed(seed: u64) -> Self {
        match seed % 20 {
            0..8 => Self::Capture,
            8..10 => Self::OwnLog,
            10..17 => Self::ZeekLog,
            17 => Self::OffloadedLog,
            _ => Self::FlowExport,
        }
    }

    /// Writes `recording` as a capture, and reads it back as this sensor would.
    pub fn read_observations(self, recording: &Recording) -> Result<Vec<Observation>> {
        let file = tempfile::NamedTempFile::new()?;
        recording.write_pcap(BufWriter::new(&file))?;
        let inputs = Inputs::find(&[file.path().into()])?;
        if self == Self::Capture {
            return Ok(inputs.collect_observations(&ReadSettings::default())?);
        }
        let mut log = Vec::new();
        let mut writer = FlowWriter::new(TextFormat::Zeek, &mut log);
        let settings = ReadSettings { mode: OutputMode::Records, ..ReadSettings::default() };
        inputs.read(&settings, &mut |observation: Observation| {
            if let Some(flow) = self.degrade_flow(observation.flow) {
                writer.write_flow(&flow);
            }
        })?;
        writer.finish()?;
        Ok(Inputs::parse_bytes(log)?)
    }

    /// Removes from `flow` what this sensor would not report.
    fn degrade_flow(self, mut flow: Flow) -> Option<Flow> {
        lengthen_heavy_flow(&mut flow);
        if self == Self::OwnLog {
            return Some(flow);
        }
        if flow.service.is_link_event() {
            return None;
        }
        if self == Self::OffloadedLog && flow.orig.local && flow.orig.packets > Some(0) && flow.protocol.has_ports() {
            let has_reply = flow.resp.packets > Some(0);
            flow.history = ['C'].into_iter().chain(flow.history.chars().filter(char::is_ascii_lowercase)).collect();
            (flow.orig.packets, flow.orig.ip_bytes) = (Some(0), Some(0));
            flow.state =
                Some(if flow.protocol == Protocol::UDP && has_reply { ConnState::Shr } else { ConnState::Oth });
            flow.service = if flow.service == Service::Dns && has_reply { Service::Dns } else { Service::None };
        }
        let is_known_to_zeek = {
            use Service::*;
            matches!(flow.service, Dns | Dhcp | Http | Tls | Ssh | Irc | Modbus)
        };
        if self == Self::FlowExport || !is_known_to_zeek {
            flow.service = Service::None;
        }
        (flow.extra, flow.facts) = (None, None);
        for endpoint in [&mut flow.orig, &mut flow.resp] {
            (endpoint.name, endpoint.name_source, endpoint.mac, endpoint.local) = (None, None, None, false);
            endpoint.bytes = endpoint.bytes.filter(|_| self != Self::FlowExport);
        }
        Some(flow)
    }
}

/// Floods and video streams have far more packets than can be simulated, so half of the heavy flows in a log are made
/// up to 64 times as long at the same rate, whatever their class.
fn lengthen_heavy_flow(flow: &mut Flow) {
    if let Some(duration) = flow.duration.filter(|&duration| flow.packet_count() > 1000 && duration < 5 * MINUTE) {
        let factor = 1 << (flow.packet_count() % 12).saturating_sub(5);
        flow.duration = Some(duration * factor as i64);
        for endpoint in [&mut flow.orig, &mut flow.resp] {
            for count in [&mut endpoint.packets, &mut endpoint.bytes, &mut endpoint.ip_bytes].into_iter().flatten() {
                *count *= factor;
            }
        }
    }
}
