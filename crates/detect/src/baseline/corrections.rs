//! The operator's corrections of one device's baseline.

use std::net::IpAddr;

use super::{Baselines, Device, LearningMode};
use crate::Incident;

const MAX_ACCEPTED_DEPARTURES: usize = 512;

impl Baselines {
    /// Discards what the device at `addr` has learned, and learns it again. The error is a sentence for the operator.
    pub fn relearn_device(&mut self, addr: IpAddr) -> Result<(), String> {
        let device = self.find_changeable_device(addr)?;
        (device.profile, device.learned_for, device.novelties, device.accepted) = Default::default();
        Ok(())
    }

    /// Makes departures of `incident` normal for its device: the one with the reason `reason_index`, or else all. Returns
    /// their number. The error is a sentence for the operator.
    pub fn accept_departures(&mut self, incident: &Incident, reason_index: Option<usize>) -> Result<usize, String> {
        let reasons =
            incident.reasons.iter().enumerate().filter(|(index, _)| reason_index.is_none_or(|chosen| chosen == *index));
        let texts: Vec<_> = reasons.map(|(_, reason)| &reason.text).collect();
        let device = self.find_changeable_device(incident.device().addr)?;
        if device.accepted.len() >= MAX_ACCEPTED_DEPARTURES {
            return Err(format!("the device has {MAX_ACCEPTED_DEPARTURES} accepted departures; learn it again"));
        }
        let novelties = device.novelties.extract_if(.., |_, novelty| texts.contains(&&novelty.description));
        let accepted: Vec<_> = novelties.map(|(key, novelty)| (key, novelty.max_bytes)).collect();
        let count = accepted.len();
        device.accepted.extend(accepted);
        if count == 0 { Err("the baseline no longer holds that departure".into()) } else { Ok(count) }
    }

    fn find_changeable_device(&mut self, addr: IpAddr) -> Result<&mut Device, String> {
        if self.learning == LearningMode::Never {
            return Err("the sensor runs with a baseline file; write a new one with `flowwarden baseline`".into());
        }
        self.devices.find_by_address(addr.into()).ok_or_else(|| format!("the sensor has no baseline for {addr}"))
    }
}
