//! Human-readable formatting of durations, sizes, counts and endpoints.

use flowwarden_common::text::Thousands;
use flowwarden_common::time::{Micros, to_seconds};
use flowwarden_flows::{Addr, FlowEndpoint, Protocol};

/// Formats a duration: `45 s`, `12 min`, `3.5 h`, `4 days`.
pub fn format_duration(duration: Micros) -> String {
    match to_seconds(duration.max(0)) {
        short @ ..0.95 => format!("{short:.2} s"),
        seconds @ ..120.0 => format!("{seconds:.0} s"),
        seconds @ ..5400.0 => format!("{:.0} min", seconds / 60.0),
        seconds @ ..35_800.0 => format!("{:.1} h", seconds / 3600.0),
        seconds @ ..172_800.0 => format!("{:.0} h", seconds / 3600.0),
        seconds => format!("{:.0} days", seconds / 86_400.0),
    }
}

/// Formats a size: `512 bytes`, `34 kB`, `1.8 GB`.
pub fn format_bytes(count: u64) -> String {
    let power = (count.max(1).ilog10() / 3).min(4);
    let (value, unit) = (count as f64 / 1000f64.powi(power as i32), ["bytes", "kB", "MB", "GB", "TB"][power as usize]);
    format!("{value:.*} {unit}", usize::from(power > 0 && value < 9.95))
}

/// A count and its noun: `1 port`, `1,024 ports`.
pub fn format_count(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", Thousands(count), if count == 1 { "" } else { "s" })
}

/// Formats `part / total` as a percentage, which is 100 or 0 only if that is exact.
pub fn format_percent(part: u64, total: u64) -> String {
    let percent = (part as f64 / total.max(1) as f64 * 100.0).round();
    format!("{}%", if part == 0 || part >= total { percent.min(100.0) } else { percent.clamp(1.0, 99.0) })
}

/// A host by its address, with its name if it has one.
pub(crate) fn format_host(side: &FlowEndpoint) -> String {
    append_name(side.addr.to_string(), side)
}

/// A host and one of its ports: `203.0.113.5:23`, `[2001:db8::1]:53/udp`.
pub(crate) fn format_socket(side: &FlowEndpoint, protocol: Protocol, port: u16) -> String {
    let addr = |addr: Addr| std::net::SocketAddr::new(addr.to_ip(), port);
    match protocol {
        Protocol::TCP => append_name(addr(side.addr).to_string(), side),
        Protocol::UDP => append_name(format!("{}/udp", addr(side.addr)), side),
        _ => format!("{} by {}", format_host(side), self::format_port(protocol, port)),
    }
}

/// A port with its protocol: `TCP port 23`, or just `ICMP`.
pub fn format_port(protocol: Protocol, port: u16) -> String {
    match protocol {
        _ if protocol.has_ports() => format!("{} port {port}", protocol.name().to_uppercase()),
        _ if protocol.is_icmp() => "ICMP".into(),
        Protocol(number) => format!("IP protocol {number}"),
    }
}

fn append_name(address: String, side: &FlowEndpoint) -> String {
    side.name.as_ref().map_or(address.clone(), |name| format!("{address} ({name})"))
}

#[cfg(test)]
mod tests {
    use flowwarden_common::time::{DAY, SECOND};

    use super::*;

    #[test]
    fn quantities_are_rounded_for_reading() {
        assert_eq!(
            [45 * SECOND, 300 * SECOND, 6803 * SECOND, DAY, 3 * DAY].map(format_duration),
            ["45 s", "5 min", "1.9 h", "24 h", "3 days"]
        );
        assert_eq!([0, 999, 34_000, 1_781_371_410].map(format_bytes), ["0 bytes", "999 bytes", "34 kB", "1.8 GB"]);
        assert_eq!(
            [(0, 9), (1, 1000), (999, 1000), (9, 9)].map(|(part, total)| format_percent(part, total)),
            ["0%", "1%", "99%", "100%"]
        );
    }
}
