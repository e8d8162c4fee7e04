//! A sensor's capture of a simulated network, and its ground truth.

use std::io::{self, Write};
use std::net::IpAddr;
use std::ops::Range;

use crate::attacks::AttackClass;
use crate::network::SimulatedNetwork;
use crate::packet::Packet;
use crate::rng::SimulationRng;

/// Labels as an attack the flows that start within `time_range` and match every field that is not `None`.
#[derive(Clone, Debug)]
pub struct LabelRule {
    /// The attack's kind.
    pub class: AttackClass,
    /// In seconds; since the epoch in a [`Recording`].
    pub time_range: Range<f64>,
    /// The originator.
    pub src: Option<IpAddr>,
    /// The responder.
    pub dst: Option<IpAddr>,
    /// The responder's port.
    pub port: Option<u16>,
}

/// The faults of a capture point.
#[derive(Clone, Copy)]
pub(crate) struct SensorFaults {
    /// The number of bytes captured of each frame.
    pub snap_length: u32,
    pub loss: f64,
    /// Every packet appears twice, as on a mirror of two ports.
    pub duplicates: bool,
    /// Inbound packets from the Internet are not captured.
    pub misses_inbound: bool,
    /// Outbound packets to the Internet are not captured.
    pub misses_outbound: bool,
}

impl SensorFaults {
    pub const NONE: Self =
        Self { snap_length: 320, loss: 0.0, duplicates: false, misses_inbound: false, misses_outbound: false };

    pub fn sample(rng: &mut SimulationRng) -> Self {
        let missed_direction = rng.choose_weighted(&[(88, 0), (9, 1), (3, 2)]);
        Self {
            snap_length: rng.choose_weighted(&[(17, 320), (2, 96), (1, 64)]),
            loss: rng.choose_weighted(&[(8, 0.0), (1, 0.002), (1, 0.03)]),
            duplicates: rng.bernoulli(0.08),
            misses_inbound: missed_direction == 1,
            misses_outbound: missed_direction == 2,
        }
    }
}

/// A simulated capture and its labels.
pub struct Recording {
    packets: Vec<Packet>,
    /// The timestamp in microseconds and the index of each captured packet, sorted by timestamp.
    order: Vec<(u64, u32)>,
    prefixes: Vec<Vec<u8>>,
    snap_length: u32,
    rules: Vec<LabelRule>,
}

impl Recording {
    /// `start` is the epoch time of the simulation's time 0.
    pub(crate) fn from_network(mut network: SimulatedNetwork, sensor: SensorFaults, start: f64) -> Self {
        let mut order = Vec::with_capacity(network.packets.len());
        for (index, packet) in network.packets.iter().enumerate() {
            let is_outbound = packet.to.1 == network.gateway.mac && packet.to.0 != network.gateway.addr;
            let is_hidden = (sensor.misses_inbound && packet.from.is_remote) || (sensor.misses_outbound && is_outbound);
            if !is_hidden && !network.rng.bernoulli(sensor.loss) {
                let time = (start * 1e6) as u64 + (packet.time * 1e6) as u64;
                order.extend((0..=u64::from(sensor.duplicates)).map(|copy| (time + 5 * copy, index as u32)));
            }
        }
        order.sort();
        let shift = |rule: LabelRule| LabelRule {
            time_range: start + rule.time_range.start..start + rule.time_range.end,
            ..rule
        };
        let rules = network.rules.into_iter().filter(|rule| rule.time_range.start < network.end).map(shift).collect();
        Self { packets: network.packets, order, prefixes: network.prefixes, snap_length: sensor.snap_length, rules }
    }

    /// The number of packets.
    pub fn packet_count(&self) -> usize {
        self.order.len()
    }

    /// The rules that mark the attacks. All other flows are benign.
    pub fn rules(&self) -> &[LabelRule] {
        &self.rules
    }

    /// Writes the capture as pcap. Only the start of each payload is kept, and transport checksums are zero.
    pub fn write_pcap(&self, out: impl Write) -> io::Result<()> {
        let packets = self.order.iter().map(|&(time, index)| (time, self.packets[index as usize]));
        write_pcap(packets, &self.prefixes, self.snap_length, out)
    }

    /// Writes the rules as the CSV that `flowwarden train --labels` reads.
    pub fn write_labels(&self, mut out: impl Write) -> io::Result<()> {
        writeln!(out, "start,end,src,dst,dst_port,class")?;
        for LabelRule { class, time_range, src, dst, port } in &self.rules {
            let [src, dst] = [src, dst].map(|addr| addr.map_or(String::new(), |addr| addr.to_string()));
            let port = port.map_or(String::new(), |port| port.to_string());
            writeln!(out, "{:.3},{:.3},{src},{dst},{port},{}", time_range.start, time_range.end, class.name())?;
        }
        out.flush()
    }
}

/// Streams `packets`, each with its timestamp in microseconds, to `out` as pcap.
pub(crate) fn write_pcap(
    packets: impl Iterator<Item = (u64, Packet)>,
    prefixes: &[Vec<u8>],
    snap_length: u32,
    mut out: impl Write,
) -> io::Result<()> {
    const ETHERNET: u32 = 1;
    let mut bytes =
        [0xa1b2_c3d4, 0x0004_0002, 0, 0, snap_length, ETHERNET].map(u32::to_le_bytes).as_flattened().to_vec();
    for (time, packet) in packets {
        let offset = bytes.len();
        bytes.extend([0; 16]);
        let length = packet.encode(&prefixes[packet.payload.prefix.0 as usize], &mut bytes);
        let captured_length = ((bytes.len() - offset - 16) as u32 + 16).min(length).min(snap_length);
        bytes.resize(offset + 16 + captured_length as usize, 0);
        let header =
            [(time / 1_000_000) as u32, (time % 1_000_000) as u32, captured_length, length].map(u32::to_le_bytes);
        bytes[offset..offset + 16].copy_from_slice(header.as_flattened());
        if bytes.len() > 1 << 16 {
            out.write_all(&bytes)?;
            bytes.clear();
        }
    }
    out.write_all(&bytes)?;
    out.flush()
}
