//! One row of the history of flows and DNS lookups.

use std::net::IpAddr;

use compact_str::CompactString;
use flowwarden_common::time::Micros;
use flowwarden_flows::{ConnState, Observation, Service, Stage};
use serde::{Deserialize, Serialize};

/// A flow as the store keeps it. The store encodes the fields by position, so their order and types never change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HistoryRow<Text = CompactString> {
    /// Its start time.
    pub start: Micros,
    /// Its duration so far.
    pub duration: Micros,
    /// Whether it had not ended when this row was written.
    pub is_open: bool,
    /// The originator.
    pub src: IpAddr,
    /// The originator's port.
    pub src_port: u16,
    /// The responder.
    pub dst: IpAddr,
    /// The responder's port.
    pub port: u16,
    /// The IP protocol.
    pub protocol: u8,
    /// The service recognized in the payload; empty if none was.
    pub service: Text,
    /// Zeek's connection state; empty if the input has none.
    pub state: Text,
    /// The IP bytes: originator's and responder's.
    pub bytes: [u64; 2],
    /// The name that was looked up, or else the responder's; empty if there is none.
    pub name: Text,
    /// The first address that a lookup returned.
    pub answer: Option<IpAddr>,
}

impl HistoryRow {
    /// The row of a flow's first or final observation, so that a long connection shows before it ends.
    pub(crate) fn from_observation(Observation { flow, stage, previous, .. }: &Observation) -> Option<Self> {
        let is_open = *stage != Stage::Final;
        let query = flow.dns().map(|dns| &*dns.query).filter(|query| !query.is_empty());
        (!is_open || previous.is_none()).then(|| Self {
            start: flow.start,
            duration: flow.duration.unwrap_or(0),
            is_open,
            src: flow.orig.addr.to_ip(),
            src_port: flow.orig.port,
            dst: flow.resp.addr.to_ip(),
            port: flow.resp.port,
            protocol: flow.protocol.0,
            service: CompactString::const_new(if flow.service == Service::None { "" } else { flow.service.name() }),
            state: CompactString::const_new(flow.state.map_or("", ConnState::name)),
            bytes: [&flow.orig, &flow.resp].map(|side| side.ip_bytes.unwrap_or(0)),
            name: query.or(flow.resp.name.as_deref()).or(flow.http().map(|http| &*http.host)).unwrap_or("").into(),
            answer: flow.dns().and_then(|dns| Some(dns.answer?.to_ip())),
        })
    }
}
