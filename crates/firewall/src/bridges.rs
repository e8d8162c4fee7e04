//! The forwarding tables of this host's bridges.

use std::net::IpAddr;
use std::path::Path;

use flowwarden_flows::Mac;

use crate::host::read_or_empty;

/// The size of the kernel's `__fdb_entry`: a MAC address, the low byte of a port, a local flag, an age, and the port's
/// high byte.
const FDB_ENTRY_BYTES: usize = 16;

/// One bridge.
pub struct Bridge {
    forwarding_table: Vec<(Mac, u16)>,
    /// The ports of a switch chip, between which frames are forwarded without reaching the kernel.
    offloaded_ports: Vec<u16>,
}

impl Bridge {
    /// Reads the bridge at `directory` under `/sys/class/net`; `None` for any other interface.
    pub fn from_sysfs(directory: &Path) -> Option<Self> {
        let entries = std::fs::read(directory.join("brforward")).ok()?;
        let learned = entries.as_chunks::<FDB_ENTRY_BYTES>().0.iter().filter(|entry| entry[7] == 0);
        let macs = learned.filter_map(|it| Some((Mac(*it.first_chunk()?), u16::from_le_bytes([it[6], it[12]]))));
        let ports = std::fs::read_dir(directory.join("brif")).ok()?.flatten();
        let offloaded = ports
            .filter(|port| !read_or_empty(directory.with_file_name(port.file_name()).join("phys_switch_id")).is_empty())
            .filter_map(|port| {
                u16::from_str_radix(read_or_empty(port.path().join("port_no")).trim().get(2..)?, 16).ok()
            });
        Some(Self { forwarding_table: macs.collect(), offloaded_ports: offloaded.collect() })
    }

    /// Whether the kernel itself forwards frames between these MAC addresses. It never sees frames within one port.
    pub fn forwards_between(&self, macs: [Mac; 2]) -> bool {
        match macs.map(|mac| self.forwarding_table.iter().find(|(other, _)| *other == mac)) {
            [Some((_, from)), Some((_, to))] => {
                from != to && ![from, to].iter().all(|it| self.offloaded_ports.contains(it))
            }
            _ => false,
        }
    }
}

/// The MAC address of an IPv4 neighbour from the ARP cache, for inputs that lack it.
pub fn lookup_neighbor_mac(addr: IpAddr) -> Option<Mac> {
    let table = read_or_empty("/proc/net/arp");
    let mut rows = table.lines().map(str::split_whitespace);
    rows.find_map(|mut row| (row.next()?.parse() == Ok(addr)).then(|| Mac::parse(row.nth(2)?))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_frames_that_reach_the_kernel_count_as_bridged() {
        let mac = |last| Mac([2, 0, 0, 0, 0, last]);
        let macs = [(1, 1), (2, 1), (3, 2), (4, 3)].map(|(last, port)| (mac(last), port)).into();
        let bridge = Bridge { forwarding_table: macs, offloaded_ports: vec![1, 2] };
        assert_eq!([2, 3, 4, 5].map(|last| bridge.forwards_between([mac(1), mac(last)])), [false, false, true, false]);
    }
}
