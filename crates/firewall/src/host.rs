//! This host's addresses, routes and bridges, read from Linux's procfs and sysfs.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use flowwarden_detect::Offender;
use flowwarden_flows::Mac;
use ipnet::IpNet;

use crate::bridges::{Bridge, lookup_neighbor_mac};
use crate::nftables::Layer;

#[derive(Default)]
pub struct HostNetwork {
    pub addrs: Vec<IpAddr>,
    pub macs: Vec<String>,
    pub resolvers: Vec<IpAddr>,
    pub bridges: Vec<Bridge>,
    routes: Vec<Route>,
    /// Whether it forwards IPv4, and IPv6.
    forwards: [bool; 2],
}

struct Route {
    network: IpNet,
    gateway: Option<IpAddr>,
    interface: String,
    metric: u32,
}

pub fn read_or_empty(path: impl AsRef<std::path::Path>) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}

impl HostNetwork {
    pub fn read_from_system() -> Self {
        let interfaces: Vec<_> = std::fs::read_dir("/sys/class/net").into_iter().flatten().flatten().collect();
        let resolvers = ["/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"].map(read_or_empty).join("\n");
        Self {
            addrs: if_addrs::get_if_addrs().unwrap_or_default().iter().map(if_addrs::Interface::ip).collect(),
            macs: interfaces.iter().map(|entry| read_or_empty(entry.path().join("address")).trim().into()).collect(),
            bridges: interfaces.iter().filter_map(|entry| Bridge::from_sysfs(&entry.path())).collect(),
            resolvers: resolvers
                .lines()
                .filter_map(|line| line.strip_prefix("nameserver")?.trim().parse().ok())
                .collect(),
            routes: read_or_empty("/proc/net/route")
                .lines()
                .filter_map(Route::parse_v4)
                .chain(read_or_empty("/proc/net/ipv6_route").lines().filter_map(Route::parse_v6))
                .collect(),
            forwards: ["ipv4/ip_forward", "ipv6/conf/all/forwarding"]
                .map(|name| read_or_empty(format!("/proc/sys/net/{name}")).trim() == "1"),
        }
    }

    pub fn gateways(&self) -> impl Iterator<Item = IpAddr> {
        self.routes.iter().filter_map(|route| route.gateway)
    }

    fn find_route(&self, addr: IpAddr) -> Option<&Route> {
        self.routes
            .iter()
            .filter(|route| route.network.contains(&addr))
            .max_by_key(|route| (route.network.prefix_len(), !route.metric))
    }

    /// Whether frames from `addr` come through a router, and so have the router's MAC address.
    pub fn is_beyond_router(&self, addr: IpAddr) -> bool {
        self.find_route(addr).is_some_and(|route| route.gateway.is_some())
    }

    /// The layer at which a rule on this host could drop an offender's packets; `None` if they do not pass through it.
    pub fn find_filter_layer(&self, Offender { src, dst, link_addrs, .. }: &Offender) -> Option<Layer> {
        let (src, dst) = (src.addr, dst.addr);
        let [inward, outward] = [src, dst].map(|addr| self.find_route(addr).map(|route| &route.interface));
        let is_routed = self.forwards[usize::from(src.is_ipv6())] && outward.is_some() && inward != outward;
        let involves_own_mac = link_addrs.is_empty() || link_addrs.iter().any(|mac| self.macs.contains(mac));
        if self.addrs.contains(&dst) || (is_routed && involves_own_mac) {
            return Some(Layer::Ip);
        }
        let macs = match &link_addrs[..] {
            [from, to] => [Mac::parse(from)?, Mac::parse(to)?],
            _ => [lookup_neighbor_mac(src)?, lookup_neighbor_mac(dst)?],
        };
        self.bridges.iter().any(|bridge| bridge.forwards_between(macs)).then_some(Layer::Bridge)
    }
}

impl Route {
    fn parse_v4(line: &str) -> Option<Self> {
        let [interface, network, gateway, _, _, _, metric, mask, ..] = line.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let addr = |hex| u32::from_str_radix(hex, 16).ok().map(|bits| IpAddr::from(Ipv4Addr::from(bits.to_ne_bytes())));
        let network = IpNet::with_netmask(addr(network)?, addr(mask)?).ok()?;
        Some(Self {
            network,
            gateway: addr(gateway).filter(|addr| !addr.is_unspecified()),
            interface: interface.into(),
            metric: metric.parse().ok()?,
        })
    }

    fn parse_v6(line: &str) -> Option<Self> {
        let [network, prefix, _, _, gateway, metric, _, _, _, interface] =
            line.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let addr = |hex| u128::from_str_radix(hex, 16).ok().map(|bits| IpAddr::from(Ipv6Addr::from_bits(bits)));
        let network = IpNet::new(addr(network)?, u8::from_str_radix(prefix, 16).ok()?).ok()?;
        let (gateway, metric) =
            (addr(gateway).filter(|addr| !addr.is_unspecified()), u32::from_str_radix(metric, 16).ok()?);
        // Routes through the loopback interface only mark unreachable networks.
        (interface != "lo").then(|| Self { network, gateway, interface: interface.into(), metric })
    }
}
