//! A Manufacturer Usage Description (RFC 8520), with the access lists of RFC 8519.

use flowwarden_common::time::format_time;
use flowwarden_flows::Protocol;
use serde_json::{Value, json};

use super::{ExportError, Permission, list_permissions};
use crate::DeviceRecord;

/// The RFC's limit on `systeminfo`.
const MAX_SYSTEM_INFO_CHARACTERS: usize = 60;

/// The MUD file of `device`. Its `mud-url` is a placeholder for wherever the operator publishes it.
pub fn build_mud_profile(device: &DeviceRecord) -> Result<Value, ExportError> {
    let permissions = list_permissions(device)?;
    let description = device.name.as_ref().unwrap_or(&device.id);
    let mut mud = json!({
        "mud-version": 1,
        "mud-url": format!("https://mud.example/{}.json", device.id.replace(':', "-")),
        "last-update": format_time(device.last_seen, "%Y-%m-%dT%H:%M:%S+00:00"),
        "is-supported": true,
        "systeminfo": String::from_iter(description.chars().take(MAX_SYSTEM_INFO_CHARACTERS)),
    });
    let mut lists = Vec::new();
    for (is_from_device, policy) in [(true, "from-device"), (false, "to-device")] {
        let mut names = Vec::new();
        for (is_ipv4, family) in [(true, "ipv4"), (false, "ipv6")] {
            let mut all_matches = Vec::new();
            for permission in permissions.iter().filter(|permission| permission.is_ipv4 == is_ipv4) {
                let matches = build_matches(permission, family, is_from_device);
                all_matches.extend((!all_matches.contains(&matches)).then_some(matches));
            }
            let name = format!("{policy}-{family}");
            let to_entry = |(index, matches)| json!({ "name": format!("{name}-{index}"), "matches": matches, "actions": { "forwarding": "accept" } });
            let entries: Vec<_> = all_matches.into_iter().enumerate().map(to_entry).collect();
            if !entries.is_empty() {
                lists.push(json!({ "name": name, "type": format!("{family}-acl-type"), "aces": { "ace": entries } }));
                names.push(json!({ "name": name }));
            }
        }
        mud[format!("{policy}-policy")] = json!({ "access-lists": { "access-list": names } });
    }
    Ok(json!({ "ietf-mud:mud": mud, "ietf-access-control-list:acls": { "acl": lists } }))
}

/// The packets of `permission` that the device sends if `is_from_device`, and else those that it receives.
fn build_matches(permission: &Permission, family: &str, is_from_device: bool) -> Value {
    let mut matches = json!({ family: { "protocol": permission.protocol.0 } });
    let (short_side, peer_side) = if is_from_device { ("dst", "destination") } else { ("src", "source") };
    match (permission.name, permission.network) {
        (Some(name), _) => matches[family][format!("ietf-acldns:{short_side}-dnsname")] = name.into(),
        (None, Some(network)) => matches[family][format!("{peer_side}-{family}-network")] = network.to_string().into(),
        (None, None) => {}
    }
    if let Some(ports) = &permission.ports {
        let port_field = if is_from_device == permission.is_outgoing { "destination-port" } else { "source-port" };
        let transport = &mut matches[permission.protocol.name()];
        transport[port_field] = match ports.len() {
            1 => json!({ "operator": "eq", "port": ports.start() }),
            _ => json!({ "lower-port": ports.start(), "upper-port": ports.end() }),
        };
        if permission.protocol == Protocol::TCP {
            transport["ietf-mud:direction-initiated"] =
                if permission.is_outgoing { "from-device" } else { "to-device" }.into();
        }
    }
    matches
}
