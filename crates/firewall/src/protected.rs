//! The hosts that are never blocked.

use std::net::IpAddr;

use flowwarden_detect::HostMatcher;
use flowwarden_flows::{Addr, Flow, FlowEndpoint, Mac, Service};
use foldhash::HashMap;

use crate::host::HostNetwork;

/// The maximum number of servers, and of MAC addresses, learned from traffic. The least used is evicted.
const MAX_LEARNED: usize = 256;

pub const ALLOW_LISTED: &str = "allow-listed";
const DNS_SERVER: &str = "a DNS server";

/// Protection is by IP address, and extends to a local host's MAC address, so that it also covers that device's next
/// lease and its IPv6 addresses.
#[derive(Default)]
pub struct ProtectedHosts {
    listed: Vec<HostMatcher>,
    /// This host, its gateways and its resolvers.
    host_roles: HashMap<Addr, &'static str>,
    servers: HashMap<Addr, (&'static str, u64)>,
    macs: HashMap<Mac, (&'static str, u64)>,
}

impl ProtectedHosts {
    pub fn set_listed(&mut self, listed: Vec<HostMatcher>) {
        if listed != self.listed {
            self.macs.retain(|_, (role, _)| *role != ALLOW_LISTED);
            self.listed = listed;
        }
    }

    pub fn set_host(&mut self, host: &HostNetwork) {
        let resolvers = host.resolvers.iter().map(|&addr| (addr, DNS_SERVER));
        let roles = resolvers
            .chain(host.gateways().map(|addr| (addr, "a gateway")))
            .chain(host.addrs.iter().map(|&addr| (addr, "this host")));
        self.host_roles = roles.map(|(addr, role)| (addr.into(), role)).collect();
    }

    /// Learns servers and MAC addresses from `flow`. It uses only evidence that cannot be spoofed: answering a request,
    /// or completing a handshake.
    pub fn learn(&mut self, flow: &Flow, host: &HostNetwork) {
        if flow.resp.packets.unwrap_or(0) == 0 || flow.resp.addr.is_multicast() {
            return;
        }
        let role = match (flow.resp.port, flow.service) {
            (53, Service::Dns) => Some(DNS_SERVER),
            (67 | 547, Service::Dhcp | Service::None) if flow.resp.local && matches!(flow.orig.port, 68 | 546) => {
                Some("a DHCP server")
            }
            // NetFlow records have no service.
            (53, Service::None) if flow.resp.bytes.is_none() && flow.protocol == flowwarden_flows::Protocol::UDP => {
                Some(DNS_SERVER)
            }
            _ => None,
        };
        if let Some(role) = role.filter(|_| flow.orig.local) {
            record_role(&mut self.servers, flow.resp.addr, role);
        }
        let completed_handshake = flow.history.starts_with("ShA");
        for side in [Some(&flow.resp), completed_handshake.then_some(&flow.orig)].into_iter().flatten() {
            let FlowEndpoint { addr, local: true, mac: Some(mac), .. } = *side else { continue };
            if let Some(role) = self
                .find_role_by_identity(addr.to_ip(), None, side.verified_name())
                .filter(|_| !host.is_beyond_router(addr.to_ip()))
            {
                record_role(&mut self.macs, mac, role);
            }
        }
    }

    fn find_role_by_identity(&self, addr: IpAddr, mac: Option<Mac>, name: Option<&str>) -> Option<&'static str> {
        let listed = || self.listed.iter().any(|matcher| matcher.matches(addr, mac, name)).then_some(ALLOW_LISTED);
        self.host_roles.get(&addr.into()).copied().or_else(|| Some(self.servers.get(&addr.into())?.0)).or_else(listed)
    }

    /// Whether `addr` has been seen to serve DNS or DHCP.
    pub fn is_server(&self, addr: IpAddr) -> bool {
        self.servers.contains_key(&addr.into())
    }

    /// The role that protects this host from blocks, if it has one.
    pub fn find_role(
        &self,
        addr: IpAddr,
        mac: Option<Mac>,
        name: Option<&str>,
        host: &HostNetwork,
    ) -> Option<&'static str> {
        // A router's MAC address does not identify the hosts behind it.
        let mac = mac.filter(|_| !host.is_beyond_router(addr));
        self.find_role_by_identity(addr, mac, name).or_else(|| Some(self.macs.get(&mac?)?.0))
    }
}

fn record_role<K: Copy + Ord + std::hash::Hash>(
    known: &mut HashMap<K, (&'static str, u64)>,
    key: K,
    role: &'static str,
) {
    if known.len() >= MAX_LEARNED && !known.contains_key(&key) {
        let least_used = known.iter().map(|(key, (_, uses))| (*uses, *key)).min().map_or(key, |(_, key)| key);
        known.remove(&least_used);
    }
    known.entry(key).or_insert((role, 0)).1 += 1;
}
