//! Rules for the forward chain of a Linux router.

use std::fmt::Write;

use super::{ExportError, Permission, list_permissions};
use crate::DeviceRecord;

/// A table that accepts what `device` has been seen to do, and counts and drops its other forwarded traffic.
pub fn build_nftables_rules(device: &DeviceRecord) -> Result<String, ExportError> {
    let permissions = list_permissions(device)?;
    let table = format!("flowwarden_device_{}", device.id.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_"));
    let mut text = format!(
        "# Review these rules before you load them. A server's address may move to another network.\n\
         # The device is matched by its addresses, so give it a fixed lease.\n\
         table inet {table} {{\n    chain forward {{\n        type filter hook forward priority filter;\n        \
         ct state established,related accept\n"
    );
    for addr in &device.addresses {
        let family = get_family(addr.is_ipv4());
        _ = writeln!(
            text,
            "        {family} saddr {addr} jump from_device\n        {family} daddr {addr} jump to_device"
        );
    }
    for (is_outgoing, chain) in [(true, "from_device"), (false, "to_device")] {
        _ = writeln!(text, "    }}\n    chain {chain} {{");
        for permission in permissions.iter().filter(|permission| permission.is_outgoing == is_outgoing) {
            _ = writeln!(text, "        {}", format_rule(permission));
        }
        text += "        counter drop\n";
    }
    Ok(text + "    }\n}\n")
}

fn get_family(is_ipv4: bool) -> &'static str {
    if is_ipv4 { "ip" } else { "ip6" }
}

fn format_rule(Permission { is_outgoing, network, name, is_ipv4, protocol, ports }: &Permission) -> String {
    let peer = match network {
        Some(network) => format!("{} {} {network}", get_family(*is_ipv4), if *is_outgoing { "daddr" } else { "saddr" }),
        None => format!("meta nfproto ipv{}", if *is_ipv4 { 4 } else { 6 }),
    };
    let service = match ports {
        Some(ports) if ports.len() == 1 => format!("{} dport {}", protocol.name(), ports.start()),
        Some(ports) => format!("{} dport {}-{}", protocol.name(), ports.start(), ports.end()),
        None => format!("meta l4proto {}", protocol.0),
    };
    format!("{peer} {service} accept{}", name.map_or(String::new(), |name| format!(" # {name}")))
}
