//! IP and MAC addresses, and the set of local networks.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

const IPV4_MAPPED_PREFIX: u64 = 0xffff << 32;

/// An IPv4 or IPv6 address in two 64-bit words, which compare and hash faster than [`IpAddr`].
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "IpAddr", into = "IpAddr")]
pub struct Addr(pub(crate) u64, pub(crate) u64);

impl Addr {
    /// An IPv4 address.
    #[inline]
    pub const fn v4(octets: [u8; 4]) -> Self {
        Self(0, IPV4_MAPPED_PREFIX | u32::from_be_bytes(octets) as u64)
    }

    /// An IPv6 address.
    #[inline]
    pub const fn v6(octets: [u8; 16]) -> Self {
        let bits = u128::from_be_bytes(octets);
        Self((bits >> 64) as u64, bits as u64)
    }

    /// The four octets, if this is an IPv4 address.
    #[inline]
    pub fn as_v4(self) -> Option<[u8; 4]> {
        (self.0 == 0 && self.1 >> 32 == IPV4_MAPPED_PREFIX >> 32).then(|| (self.1 as u32).to_be_bytes())
    }

    /// The sixteen octets of the IPv6 or IPv4-mapped address.
    #[inline]
    pub fn to_octets(self) -> [u8; 16] {
        (u128::from(self.0) << 64 | u128::from(self.1)).to_be_bytes()
    }

    /// Converts to the standard library's type.
    pub fn to_ip(self) -> IpAddr {
        Ipv6Addr::from(self.to_octets()).to_canonical()
    }

    /// Whether this is a multicast address or 255.255.255.255.
    #[inline]
    pub fn is_multicast(self) -> bool {
        match self.as_v4() {
            Some(octets) => octets[0] >> 4 == 0xe || octets == [255; 4],
            None => self.0 >> 56 == 0xff,
        }
    }

    /// Whether this is `0.0.0.0` or `::`, which a device uses until it has an address.
    #[inline]
    pub fn is_unspecified(self) -> bool {
        self.0 == 0 && (self.1 == 0 || self.1 == IPV4_MAPPED_PREFIX)
    }

    /// The network address for the prefix length of this address's family. `v6_bits` is at most 64.
    #[inline]
    pub fn mask_to_network(self, v4_bits: u32, v6_bits: u32) -> Self {
        match self.as_v4() {
            Some(_) => Self(0, self.1 & (u64::MAX << (32 - v4_bits))),
            None => Self(self.0 & (u64::MAX << (64 - v6_bits)), 0),
        }
    }

    /// Whether this address is never routed on the Internet.
    #[inline]
    pub fn is_private(self) -> bool {
        match self.as_v4() {
            Some(octets) => matches!(
                octets,
                [0 | 10 | 127, ..]
                    | [100, 64..=127, ..]
                    | [169, 254, ..]
                    | [172, 16..=31, ..]
                    | [192, 168, ..]
                    | [198, 18..=19, ..]
            ),
            None => self.0 >> 57 == 0xfc >> 1 || self.0 >> 55 == 0xfe8 >> 3 || (self.0 == 0 && self.1 <= 1),
        }
    }
}

impl From<IpAddr> for Addr {
    fn from(ip: IpAddr) -> Self {
        match ip {
            IpAddr::V4(ip) => Self::v4(ip.octets()),
            IpAddr::V6(ip) => Self::v6(ip.octets()),
        }
    }
}

impl From<Addr> for IpAddr {
    fn from(addr: Addr) -> Self {
        addr.to_ip()
    }
}

impl From<Ipv4Addr> for Addr {
    fn from(ip: Ipv4Addr) -> Self {
        Self::v4(ip.octets())
    }
}

impl FromStr for Addr {
    type Err = std::net::AddrParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse::<IpAddr>().map(Self::from)
    }
}

impl fmt::Display for Addr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.to_ip().fmt(f)
    }
}

impl fmt::Debug for Addr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A MAC address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    /// Whether this is a multicast or broadcast address.
    pub fn is_multicast(self) -> bool {
        self.0[0] & 1 == 1
    }

    /// Parses six pairs of hexadecimal digits separated by colons or dashes.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split([':', '-']);
        let mut octets = [0; 6];
        for octet in &mut octets {
            *octet = u8::from_str_radix(parts.next()?, 16).ok()?;
        }
        parts.next().is_none().then_some(Self(octets))
    }

    pub(crate) fn to_ascii(self) -> [u8; 17] {
        const DIGITS: &[u8; 16] = b"0123456789abcdef";
        let mut text = [b':'; 17];
        for (n, octet) in self.0.into_iter().enumerate() {
            text[3 * n] = DIGITS[usize::from(octet >> 4)];
            text[3 * n + 1] = DIGITS[usize::from(octet & 15)];
        }
        text
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&String::from_utf8_lossy(&self.to_ascii()))
    }
}

/// The protected networks.
///
/// If the list is empty, an address is local if it is private or the input marks it as local: a log by its `local_orig`
/// and `local_resp` columns, a capture by ARP and IPv6 neighbour discovery.
#[derive(Clone, Debug, Default)]
pub struct LocalNetworks(pub Vec<IpNet>);

impl LocalNetworks {
    #[inline]
    pub(crate) fn contains(&self, addr: Addr, is_marked_local: impl FnOnce() -> bool) -> bool {
        if self.0.is_empty() {
            return addr.is_private() || is_marked_local();
        }
        let ip = addr.to_ip();
        let on_link = addr.is_unspecified() || matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
        on_link || self.0.iter().any(|network| network.contains(&ip))
    }
}

/// Parses a CIDR network, or a single address as a host route.
pub fn parse_network(text: &str) -> Result<IpNet, String> {
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    network.map_err(|_| format!("{text:?} is not an address or a network such as 192.168.1.0/24"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_addr(text: &str) -> Addr {
        text.parse().unwrap()
    }

    #[test]
    fn private_ranges_match_their_rfcs() {
        for text in ["10.0.0.1", "172.31.255.255", "100.64.0.0", "198.19.1.1", "fe80::1", "fd00::1", "::1", "0.0.0.0"] {
            assert!(parse_addr(text).is_private(), "{text}");
        }
        for text in ["172.32.0.0", "100.128.0.0", "8.8.8.8", "2001:db8::1", "ff02::1", "224.0.0.1"] {
            assert!(!parse_addr(text).is_private(), "{text}");
        }
    }

    #[test]
    fn listed_networks_replace_the_default() {
        let listed = LocalNetworks(vec!["203.0.113.0/24".parse().unwrap()]);
        assert!(listed.contains(parse_addr("203.0.113.9"), || false));
        assert!(!listed.contains(parse_addr("192.168.1.1"), || true));
    }
}
