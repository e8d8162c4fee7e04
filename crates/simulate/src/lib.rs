//! Labelled synthetic captures. This crate opens no socket: its packets exist only in the files that it writes.
//!
//! A [`ScenarioConfig`] describes a network, and its seed determines every unspecified parameter. Devices generate
//! benign traffic (`benign/`), much of which resembles attacks, and attackers add each [`Attack`] (`attacks/`). Both
//! send through one `SimulatedNetwork`, which collects the packets. The result is a [`Recording`]: a pcap file as an
//! imperfect sensor would write it, and the [`LabelRule`]s that label its flows.

mod agents;
mod attacks;
mod benign;
mod devices;
mod link;
mod network;
mod packet;
mod payload;
mod recording;
mod rng;
mod scenario;
mod session;
mod shapes;
mod stress;

pub use agents::record_channel;
pub use attacks::{Attack, AttackClass, Intrusion};
pub use recording::{LabelRule, Recording};
pub use scenario::{ScenarioConfig, Victim, overlay_attacks, overlay_intrusion, record_smart_home};
pub use stress::write_spoofed_flood;
