//! Benign traffic, including behaviors that resemble attacks.
//!
//! The parameter ranges are wider than those in public captures of real devices, which include hubs that open several
//! connections per second, speakers that query unresponsive NTP servers, and plugs that keep unencrypted connections to
//! unusual ports.

pub mod cloud;
pub mod computer;
pub mod infrastructure;
pub mod lan;
pub mod look_alikes;

use std::ops::Range;

use crate::packet::Host;

/// A host, and the time range in which it is powered on.
#[derive(Clone)]
pub struct Device {
    pub host: Host,
    /// The host with the address that it uses for Internet traffic, which may be IPv6.
    pub internet_host: Host,
    pub name: String,
    pub time_range: Range<f64>,
}
