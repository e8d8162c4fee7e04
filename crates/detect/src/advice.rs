//! Response advice for an incident.

use flowwarden_common::time::SECOND;
use flowwarden_flows::{PacketFilter, Protocol};

use crate::{AllowRule, BlockTarget, HostMatcher, Incident, IncidentKind, Party, RuleDirection};

const RESET_DEVICE: &str = "Take the device off the network, reset it to its factory settings, update its firmware and give it \
                     a new password before it returns.";
const CLOSE_PORT: &str = "Close the port forward or UPnP mapping on your router unless the service must be public.";

/// The next steps, in order.
pub fn get_response_steps(incident: &Incident) -> Vec<&'static str> {
    let has_service = |name| incident.evidence.first().is_some_and(|flow| flow.service == name);
    let mut steps = match (&incident.kind, incident.src.local) {
        (IncidentKind::Scan, true) => vec![
            "Find out whether someone ran a network scanner or a discovery app on the source. If so, allow it.",
            "A camera, plug or other appliance has no reason to scan: take it for infected, and block it.",
            RESET_DEVICE,
        ],
        (IncidentKind::Scan, false) => vec![
            "Every public address is probed all day. What matters is which of the probes were answered.",
            CLOSE_PORT,
        ],
        (IncidentKind::Flood, true) if matches!(incident.party, Party::Actor(_)) => vec![
            "Block it now: the source is harming its target and filling your own line.",
            "Unless this was a speed test or a load test, someone else controls the device.",
            RESET_DEVICE,
        ],
        (IncidentKind::Flood, _) => vec![
            "Check whether the target still answers, and limit the rate to the flooded port.",
            "If the flood fills your line, only your provider can stop it. Give them the times and the port shown here.",
        ],
        (IncidentKind::PasswordGuessing, true) if !incident.dst.local => vec![
            "Your device is the attacker. Unless it retries an outdated password of your own, it is infected: isolate it.",
            RESET_DEVICE,
        ],
        (IncidentKind::PasswordGuessing, true) => vec![
            "Look in the target's log for a login that succeeded, and change its password.",
            "A client with an outdated password retries like this too. If the source is no such client, block it.",
            "Turn off Telnet and any other login that the target does not need.",
        ],
        (IncidentKind::PasswordGuessing, false) => {
            vec!["Look in the target's log for a login that succeeded, and change any default password.", CLOSE_PORT]
        }
        (IncidentKind::CommandAndControl, _) => vec![
            "Check whether the server belongs to the device's maker. If it does, allow it.",
            "Otherwise block the pair, which cuts the malware off from its operator.",
            RESET_DEVICE,
        ],
        (IncidentKind::Spoofing, _) if has_service("dhcp-conflict") => vec![
            "Find the second DHCP server by its MAC address in your switch's or router's list of clients.",
            "A spare router that was plugged in causes this too. Turn its DHCP server off, or disconnect it: its clients \
             send their traffic where it tells them to.",
        ],
        (IncidentKind::Spoofing, _) if has_service("dns") => vec![
            "Look for ARP spoofing at the same time: a host must see a query to forge its answer.",
            "Find the host at the address that does not belong to the name, and change any password entered there.",
        ],
        (IncidentKind::Spoofing, _) => vec![
            "Find both MAC addresses in your switch's or router's list of clients.",
            "Two devices that were given one address cause this too. If that is not so, disconnect the newcomer: it can \
             read and change the other's traffic.",
        ],
        (IncidentKind::Tunnel, _) => vec![
            "Check who owns the domain or the peer. Some antivirus and spam filters look up hashes by DNS; allow those.",
            "Otherwise block the domain at your resolver, or ICMP to the peer at your router.",
            RESET_DEVICE,
        ],
        (IncidentKind::Mining, _) => vec![
            "Find out whether someone runs a miner on this host on purpose. If so, allow it.",
            "Otherwise block the pool, and look for the service through which the miner was installed.",
            RESET_DEVICE,
        ],
        (IncidentKind::WebAttack, true) => vec![
            "Find out whether someone ran a vulnerability scanner on the source. If so, allow it.",
            "Otherwise block the source, and look in the target's log for requests that succeeded.",
        ],
        (IncidentKind::WebAttack, false) => {
            vec!["Update the target's firmware, and look for new connections from it after these requests.", CLOSE_PORT]
        }
        (IncidentKind::ProtocolAbuse, _) if has_service("dhcp") => vec![
            "Find the switch port or Wi-Fi client on which many new MAC addresses appeared, and disconnect it.",
            "Clear the unused leases on your DHCP server, and watch for a second server that takes its place.",
        ],
        (IncidentKind::ProtocolAbuse, _) => vec![
            "Ask whether the source is being commissioned, tested or used for maintenance. If so, allow it.",
            "Otherwise check the target's state and settings, and limit it to the clients that need it. Ask the plant's \
             operator before you block traffic to a controller.",
        ],
        (IncidentKind::Exfiltration, _) => vec![
            "Check whether the destination is a backup or a service that you set up. If so, allow it.",
            "Otherwise block it, and change the passwords and keys that the device held.",
            RESET_DEVICE,
        ],
        (IncidentKind::Anomaly, _) => vec![
            "Ask whether the device was updated, set up anew or used in a new way. If so, accept the departure, or learn the device again.",
            "If nothing explains it, look at the device's other incidents and at whom it spoke to.",
        ],
        (IncidentKind::Indicator, true) => vec![
            "Check the entry in your list: an address may have been reassigned, or be shared by many sites.",
            "If the entry holds, block the pair.",
            RESET_DEVICE,
        ],
        (IncidentKind::Indicator, false) => vec!["Look in the device's log for what the listed host did.", CLOSE_PORT],
        (IncidentKind::NewDevice, _) => vec![
            "Find its MAC address in your router's list of clients. A phone may have chosen a new private address.",
            "If nobody added it, disconnect it and change the Wi-Fi password.",
        ],
        (IncidentKind::Other(_), _) => vec!["Compare the evidence with what these hosts are meant to do."],
    };
    if incident.source_may_be_forged && incident.kind == IncidentKind::Flood {
        steps.push("The source never completed a handshake, so its address may be forged.");
    }
    steps
}

/// The narrowest rule that covers the incident. `device` names its local host.
pub fn suggest_allow_rule(incident: &Incident, device: HostMatcher) -> AllowRule {
    let peer = if std::ptr::eq(incident.device(), &incident.src) { &incident.dst } else { &incident.src };
    let narrower = [
        AllowRule { device: Some(device), ..AllowRule::default() },
        AllowRule { peer: Some(HostMatcher::Network(peer.addr.into())), ..AllowRule::default() },
        AllowRule { port: Some(incident.dst.port), ..AllowRule::default() },
        AllowRule {
            direction: RuleDirection::classify(incident.src.local, incident.dst.local),
            ..AllowRule::default()
        },
    ];
    let mut rule = AllowRule { kind: Some(incident.kind.clone()), ..AllowRule::default() };
    for part in narrower.into_iter().filter(|part| part.covers_incident(incident)) {
        (rule.device, rule.peer) = (rule.device.or(part.device), rule.peer.or(part.peer));
        (rule.port, rule.direction) = (rule.port.or(part.port), rule.direction.or(part.direction));
    }
    rule
}

/// The target of a manual block: the detector's target, or else the top host pair.
pub fn choose_block_target(incident: &Incident) -> BlockTarget {
    incident.block.unwrap_or(BlockTarget::Pair { src: incident.src.addr, dst: incident.dst.addr })
}

/// Selects the packets of `incident`: the hosts and the port that all its evidence has in common, during its time.
pub fn build_packet_filter(incident: &Incident) -> PacketFilter {
    let (src, dst, evidence) = (&incident.src, &incident.dst, &incident.evidence);
    let (protocol, is_arp) =
        (Protocol(incident.protocol), evidence.first().is_some_and(|flow| flow.service.starts_with("arp-")));
    let has_one_src = evidence.iter().all(|flow| flow.src.addr == src.addr);
    let has_one_dst =
        !is_arp && incident.targets.hosts.len() <= 1 && evidence.iter().all(|flow| flow.dst.addr == dst.addr);
    let has_one_port = incident.targets.ports.len() <= 1
        && evidence.iter().all(|flow| (flow.protocol, flow.dst.port) == (protocol.0, dst.port));
    PacketFilter {
        hosts: [has_one_src.then_some(src.addr), has_one_dst.then_some(dst.addr)]
            .into_iter()
            .flatten()
            .map(Into::into)
            .collect(),
        port: (has_one_port && protocol.has_ports()).then_some((protocol, dst.port)),
        is_arp,
        seconds: incident.first_seen / SECOND..=incident.last_seen / SECOND + 1,
    }
}
