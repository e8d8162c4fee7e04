//! Finds the local device behind a flood with forged sources, by the MAC address of its frames.

use flowwarden_flows::features::{Direction, FeatureRecord, Outcome};
use flowwarden_flows::{Flow, FlowEndpoint, GenerationalCache, Mac};

const MAX_SENDERS: usize = 32_768;

enum Sender {
    Device(FlowEndpoint),
    /// It forwards for other hosts, so their addresses in its frames are not forged.
    Router,
}

/// Who has each MAC address, as answered flows to the Internet show. Forged flows get no answer.
pub struct SenderTable(GenerationalCache<Mac, Sender>);

impl Default for SenderTable {
    fn default() -> Self {
        Self(GenerationalCache::new(MAX_SENDERS))
    }
}

impl SenderTable {
    #[inline]
    pub fn learn(&mut self, flow: &Flow, record: &FeatureRecord) {
        if let (Some(own), Some(gateway), Direction::Outbound) = (flow.orig.mac, flow.resp.mac, record.direction)
            && record.outcome == Some(Outcome::Answered)
            && flow.orig.addr.as_v4().is_some()
        {
            *self.0.get_or_insert_with(gateway, || Sender::Router) = Sender::Router;
            if let Sender::Device(known) = self.0.get_or_insert_with(own, || Sender::Device(flow.orig.clone()))
                && known.addr != flow.orig.addr
            {
                known.clone_from(&flow.orig);
            }
        }
    }

    /// The device that sent `flow`, if its source address is not that device's.
    pub fn find_forger(&self, flow: &Flow) -> Option<&FlowEndpoint> {
        match self.0.get(&flow.orig.mac?)? {
            Sender::Device(device) if device.addr != flow.orig.addr && flow.orig.addr.as_v4().is_some() => Some(device),
            _ => None,
        }
    }
}
