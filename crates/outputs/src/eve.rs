//! Alerts in Suricata's EVE format. Its schema allows custom keys only in `alert.metadata`.

use std::net::IpAddr;

use base64::Engine;
use flowwarden_common::time::{Micros, format_time};
use flowwarden_detect::{Event, Incident, IncidentKind, Party};
use flowwarden_flows::Protocol;
use serde_json::{Value, json};

/// Within the range that Suricata leaves for local rules.
const FIRST_SIGNATURE_ID: u32 = 1_900_001;

/// Formats `event` as one JSON line without a terminator, if it is an alert. `is_blocked` means that its traffic is
/// dropped.
pub fn format_alert(event: &Event, is_blocked: bool) -> Option<String> {
    let incident = Some(&event.incident).filter(|_| event.change.is_alert())?;
    let (protocol, (number, category)) = (Protocol(incident.protocol), classify_kind(&incident.kind));
    let mut reasons = vec![&incident.summary];
    reasons.extend(incident.additional_reasons());
    let (role, party) = match incident.party {
        Party::Actor(addr) => ("actor", addr),
        Party::Victim(addr) => ("victim", addr),
        Party::Network => ("network", incident.dst.addr),
    };
    let mut metadata = json!({
        "kind": [incident.kind.name()],
        "reason": reasons,
        "incident_id": [incident.id.to_string()],
        "party": [party.to_string()],
        "party_role": [role],
        "flows": [incident.flows.to_string()],
    });
    let optional = [
        ("confidence", incident.confidence.map(|confidence| format!("{confidence:.3}"))),
        ("mitre_technique_id", incident.technique().map(|(id, _)| id.into())),
        ("mitre_technique_name", incident.technique().map(|(_, name)| name.replace(' ', "_"))),
        ("src_name", incident.src.name.clone()),
        ("dest_name", incident.dst.name.clone()),
    ];
    for (key, value) in optional.into_iter().filter_map(|(key, value)| Some((key, value?))) {
        metadata[key] = json!([value]);
    }
    let mut line = json!({
        "timestamp": format_timestamp(event.at),
        "event_type": "alert",
        "flow_id": incident.id,
        "src_ip": incident.src.addr,
        "dest_ip": incident.dst.addr,
        "proto": format_protocol(protocol),
        "community_id": compute_community_id(incident),
        "alert": {
            "action": if is_blocked { "blocked" } else { "allowed" },
            "gid": 1,
            "signature_id": FIRST_SIGNATURE_ID + number,
            "rev": 1,
            "signature": format!("flowwarden {}", incident.kind),
            "category": category,
            "severity": incident.severity,
            "metadata": metadata,
        },
        "flow": {
            "pkts_toserver": incident.packets[0],
            "pkts_toclient": incident.packets[1],
            "bytes_toserver": incident.bytes[0],
            "bytes_toclient": incident.bytes[1],
            "start": format_timestamp(incident.first_seen),
        },
    });
    if protocol.has_ports() {
        (line["src_port"], line["dest_port"]) = (incident.src.port.into(), incident.dst.port.into());
    } else if protocol.is_icmp() {
        line["icmp_type"] = Value::from(incident.src.port);
    }
    Some(line.to_string())
}

/// CrowdSec does not match `Z`, and assumes that every time is UTC.
fn format_timestamp(time: Micros) -> String {
    format_time(time, "%Y-%m-%dT%H:%M:%S.%6f+0000")
}

/// The kind's signature offset, and the closest of Suricata's classifications.
fn classify_kind(kind: &IncidentKind) -> (u32, &'static str) {
    match kind {
        IncidentKind::Scan => (0, "Detection of a Network Scan"),
        IncidentKind::Flood => (1, "Detection of a Denial of Service Attack"),
        IncidentKind::PasswordGuessing => (2, "Attempted User Privilege Gain"),
        IncidentKind::CommandAndControl => (3, "Malware Command and Control Activity Detected"),
        IncidentKind::Spoofing => (4, "Potentially Bad Traffic"),
        IncidentKind::Anomaly => (5, "Misc activity"),
        IncidentKind::Tunnel => (6, "A Network Trojan was detected"),
        IncidentKind::Mining => (7, "Crypto Currency Mining Activity Detected"),
        IncidentKind::WebAttack => (8, "Web Application Attack"),
        IncidentKind::ProtocolAbuse => (9, "Detection of a non-standard protocol or event"),
        IncidentKind::Exfiltration => (10, "Information Leak"),
        IncidentKind::Indicator => (11, "Potentially Bad Traffic"),
        IncidentKind::NewDevice => (12, "Misc activity"),
        IncidentKind::Other(name) => {
            (100 + name.bytes().fold(0, |hash, byte| (31 * hash + u32::from(byte)) % 89_989), "Misc Attack")
        }
    }
}

fn format_protocol(protocol: Protocol) -> String {
    match protocol {
        Protocol::TCP | Protocol::UDP | Protocol::ICMP => protocol.name().to_uppercase(),
        Protocol::ICMP6 => "IPv6-ICMP".into(),
        Protocol(number) => format!("{number:03}"),
    }
}

/// Version 1 of Corelight's Community ID, with seed 0, of the top host pair's flow.
fn compute_community_id(incident: &Incident) -> String {
    let [src, dst] = [&incident.src, &incident.dst].map(|endpoint| (endpoint.addr, endpoint.port));
    hash_flow(Protocol(incident.protocol), src, dst)
}

fn hash_flow(protocol: Protocol, src: (IpAddr, u16), dst: (IpAddr, u16)) -> String {
    let is_one_way =
        protocol.is_icmp() && u8::try_from(src.1).ok().and_then(|kind| protocol.get_paired_icmp_type(kind)).is_none();
    let (first, second) = if is_one_way || src < dst { (src, dst) } else { (dst, src) };
    let mut hash = sha1_smol::Sha1::from([0, 0]);
    for addr in [first.0, second.0] {
        match addr {
            IpAddr::V4(addr) => hash.update(&addr.octets()),
            IpAddr::V6(addr) => hash.update(&addr.octets()),
        }
    }
    hash.update(&[protocol.0, 0]);
    if protocol.has_ports() || protocol.is_icmp() {
        hash.update([first.1, second.1].map(u16::to_be_bytes).as_flattened());
    }
    format!("1:{}", base64::prelude::BASE64_STANDARD.encode(hash.digest().bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are those of the `communityid` package, the specification's reference implementation.
    #[test]
    fn community_ids_equal_the_reference() {
        let id = |protocol, src: &str, src_port, dst: &str, dst_port| {
            hash_flow(protocol, (src.parse().unwrap(), src_port), (dst.parse().unwrap(), dst_port))
        };
        assert_eq!(id(Protocol::TCP, "192.168.1.5", 40_000, "10.1.2.3", 23), "1:mL6pb+t7TXrvz6FJu4RBNTWRqpU=");
        assert_eq!(id(Protocol::UDP, "2001:db8::2", 5000, "2001:db8::1", 53), "1:Jg4QobXbr4mdYC4lt81WDT2JhTc=");
        assert_eq!(id(Protocol::ICMP, "192.168.1.5", 8, "10.1.2.3", 0), "1:bhnW0EieQM7rcvssRebSR4ATgZQ=");
        assert_eq!(id(Protocol::ICMP, "192.168.1.5", 3, "10.1.2.3", 1), "1:oLr/2ly2mXiyai0i3U7At0UCN1c=");
    }

    #[test]
    fn timestamps_have_six_digits_and_a_numeric_zone() {
        assert_eq!(format_timestamp(1_798_880_400_000_050), "2027-01-02T09:00:00.000050+0000");
    }
}
