//! A real device's capture, split into a part from which a baseline is learned and a part that is checked.
//!
//! It is split packet by packet, so that connections are cut in the middle as a user's would be.

use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use flowwarden_common::time::{HOUR, Micros, SECOND};
use flowwarden_detect::{Baselines, Detector, Event, LearningMode};
use flowwarden_flows::{Inputs, Observation};
use flowwarden_models::Model;
use tempfile::NamedTempFile;

use super::main_channel::{MainChannel, find_main_channel};
use crate::{Error, Result};

const PCAP_HEADER_BYTES: usize = 24;

/// A packet's time and its pcap record.
type Packet<'a> = (Micros, &'a [u8]);

pub struct LearnedDevice {
    pub learned: Vec<Observation>,
    pub channel: MainChannel,
    /// The time of the part that is checked.
    pub test_period: Range<Micros>,
    capture: Vec<u8>,
    model: Arc<Model>,
    baseline_file: NamedTempFile,
}

impl LearnedDevice {
    /// Learns from the first `learning_hours` of `path`, a gzipped little-endian pcap file of one healthy device.
    pub fn learn(model: &Arc<Model>, path: &Path, learning_hours: u32) -> Result<Self> {
        let mut capture = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| flate2::read::MultiGzDecoder::new(file).read_to_end(&mut capture))
            .map_err(|source| Error::Read { path: path.into(), source })?;
        let invalid_input = |message: &str| Error::InvalidInput { path: path.into(), message: message.into() };
        let packets = split_packets(&capture);
        let (Some(&(start, _)), Some(&(end, _))) = (packets.first(), packets.last()) else {
            return Err(invalid_input("the capture is empty"));
        };
        let test_period = start + Micros::from(learning_hours) * HOUR..end;
        if test_period.is_empty() {
            return Err(invalid_input("the capture ends within the learning period"));
        }
        let learned = meter_packets(&capture, packets.into_iter().filter(|(time, _)| *time < test_period.start))?;
        let channel =
            find_main_channel(&learned).ok_or_else(|| invalid_input("no device connects to the Internet over IPv4"))?;
        let (mut learner, baseline_file) = (Detector::new(model.clone())?, NamedTempFile::new()?);
        learner.set_baselines(Baselines::new(LearningMode::Always));
        learner.find_alerts(learned.clone());
        learner.baselines().expect("they were just set").save(baseline_file.path())?;
        Ok(Self { learned, channel, test_period, capture, model: model.clone(), baseline_file })
    }

    /// The observations of the part that is checked, merged with the packets of the pcap file `overlay`.
    pub fn observe_test_period(&self, overlay: &[u8]) -> Result<Vec<Observation>> {
        let mut packets = split_packets(&self.capture);
        packets.retain(|(time, _)| *time >= self.test_period.start);
        packets.extend(split_packets(overlay));
        packets.sort_by_key(|(time, _)| *time);
        meter_packets(&self.capture, packets.into_iter())
    }

    /// The alerts on `observations`, with the baseline.
    pub fn find_alerts(&self, observations: Vec<Observation>) -> Result<Vec<Event>> {
        let mut detector = Detector::new(self.model.clone())?;
        detector.set_baselines(Baselines::load(self.baseline_file.path(), LearningMode::Never)?);
        Ok(detector.find_alerts(observations))
    }
}

fn meter_packets<'a>(capture: &'a [u8], packets: impl Iterator<Item = Packet<'a>>) -> Result<Vec<Observation>> {
    let records = packets.flat_map(|(_, record)| record);
    Ok(Inputs::parse_bytes(capture[..PCAP_HEADER_BYTES].iter().chain(records).copied().collect())?)
}

fn split_packets(pcap: &[u8]) -> Vec<Packet<'_>> {
    let mut rest = pcap.get(PCAP_HEADER_BYTES..).unwrap_or_default();
    let next_packet = || {
        let [seconds, micros, length, _] = *rest.first_chunk::<16>()?.as_chunks::<4>().0 else { return None };
        let [seconds, micros, length] = [seconds, micros, length].map(u32::from_le_bytes);
        Some((Micros::from(seconds) * SECOND + Micros::from(micros), rest.split_off(..16 + length as usize)?))
    };
    std::iter::from_fn(next_packet).collect()
}
