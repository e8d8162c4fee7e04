//! What a device is, what it serves and what it sends unencrypted. Unlike its profile, this is never frozen.

use std::collections::BTreeSet;
use std::net::IpAddr;

use flowwarden_flows::facts::LoginProtocol;
use flowwarden_flows::features::Direction;
use flowwarden_flows::{Flow, Mac, Protocol, Service};
use serde::{Deserialize, Serialize};

const MAX_SERVED_SERVICES: usize = 32;
const MAX_LISTED_CLIENTS: usize = 16;
/// Ports from here on are chosen for one session, and name no service.
const MIN_EPHEMERAL_PORT: u16 = 32_768;
/// These DHCP clients send their own name as the vendor class.
const DHCP_PROGRAMS: [&str; 2] = ["udhcp", "dhcpcd"];
const DNS_PORT: u16 = 53;

/// A port on which a device has answered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServedService {
    /// `tcp` or `udp`.
    pub protocol: String,
    /// The port.
    pub port: u16,
    /// The protocol recognized in its payload; empty if none was.
    pub name: String,
    /// Its first 16 local clients.
    pub clients: Vec<IpAddr>,
    /// Whether it has more local clients than those.
    pub has_more_clients: bool,
    /// Whether it has answered a host on the Internet.
    pub is_exposed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Inventory {
    /// The host name that it announces by mDNS, without `.local`.
    pub announced_name: Option<String>,
    /// What it calls its product, from the most to the least specific source: mDNS or SSDP, DHCP, HTTP.
    products: [Option<String>; 3],
    /// The router's MAC address, if this device is that router.
    pub router_mac: Option<Mac>,
    pub is_dhcp_server: bool,
    pub serves: Vec<ServedService>,
    /// The unencrypted protocols with logins that it uses or serves.
    pub clear_text: BTreeSet<String>,
}

impl Inventory {
    /// Takes the facts of a flow that the device originated.
    pub fn add_client_flow(&mut self, flow: &Flow) {
        if let Some(discovery) = flow.discovery() {
            set_text(&mut self.announced_name, discovery.host.trim_end_matches(".local"));
            // In a unicast exchange, the product is that of the host that answers.
            if flow.resp.packets.is_none_or(|count| count == 0) {
                set_text(&mut self.products[0], &discovery.product);
            }
        }
        if let Some(dhcp) = flow.dhcp().filter(|_| flow.orig.port != flow.resp.port)
            && !DHCP_PROGRAMS.iter().any(|program| dhcp.vendor_class.starts_with(program))
        {
            set_text(&mut self.products[1], &dhcp.vendor_class);
        }
        if let Some(http) = flow.http().filter(|_| self.products[2].is_none()) {
            set_text(&mut self.products[2], &http.agent);
        }
        self.add_clear_text(flow);
    }

    /// Takes the facts of a flow that the device answered.
    pub fn add_server_flow(&mut self, flow: &Flow, direction: Direction) {
        self.add_clear_text(flow);
        self.is_dhcp_server |= flow.dhcp().is_some_and(|dhcp| dhcp.leases > 0);
        let (protocol, port, client) = (flow.protocol.name(), flow.resp.port, flow.orig.addr.to_ip());
        if !flow.protocol.has_ports() || (port >= MIN_EPHEMERAL_PORT && flow.protocol != Protocol::TCP) {
            return;
        }
        let index = self.serves.iter().position(|served| served.port == port && served.protocol == protocol);
        let served = match index {
            Some(index) => &mut self.serves[index],
            None if self.serves.len() < MAX_SERVED_SERVICES => {
                self.serves.push_mut(ServedService { protocol: protocol.into(), port, ..ServedService::default() })
            }
            None => return,
        };
        if served.name.is_empty() && !matches!(flow.service, Service::None | Service::Other) {
            served.name = flow.service.name().into();
        }
        if direction == Direction::Inbound {
            served.is_exposed = true;
        } else if !served.clients.contains(&client) {
            served.has_more_clients = served.clients.len() == MAX_LISTED_CLIENTS;
            served.clients.extend((!served.has_more_clients).then_some(client));
        }
    }

    fn add_clear_text(&mut self, flow: &Flow) {
        let name = match flow.service {
            Service::Telnet => "Telnet",
            _ if flow.ftp().is_some()
                || flow.login().is_some_and(|login| login.protocol == Some(LoginProtocol::Ftp)) =>
            {
                "FTP"
            }
            Service::Mqtt => "MQTT",
            Service::Http if flow.login().is_some() => "HTTP login",
            _ => return,
        };
        if !self.clear_text.contains(name) {
            self.clear_text.insert(name.into());
        }
    }

    pub fn get_model(&self) -> Option<String> {
        self.products.iter().flatten().next().cloned()
    }

    pub fn list_roles(&self) -> Vec<String> {
        let is_resolver = self.serves.iter().any(|served| served.port == DNS_PORT);
        let roles =
            [(self.router_mac.is_some(), "router"), (is_resolver, "resolver"), (self.is_dhcp_server, "DHCP server")];
        roles.into_iter().filter(|(has_role, _)| *has_role).map(|(_, role)| role.into()).collect()
    }
}

fn set_text(field: &mut Option<String>, text: &str) {
    if !text.is_empty() && field.as_deref() != Some(text) {
        *field = Some(text.into());
    }
}
