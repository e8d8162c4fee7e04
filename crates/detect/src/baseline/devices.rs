//! Device identity across address changes and behind routers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use flowwarden_common::time::{DAY, Micros};
use flowwarden_flows::{Addr, FlowEndpoint, Mac};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::inventory::Inventory;
use super::novelty::{NoveltyState, REPORTING_WINDOW};
use super::profile::{FlowCounts, Profile};

const MAX_DEVICES: usize = 16_384;
/// The number of devices that are evicted at once, so that the cost of ranking them is amortized.
const EVICTED_DEVICES: usize = 1024;
/// The number of most recent addresses kept for a device. IPv6 privacy addresses change often.
const MAX_ADDRESSES: usize = 8;
const MAX_NOVELTIES: usize = 128;
const MAX_ROUTERS: usize = 64;
/// A device that has been absent for this long is removed.
const ABSENCE_TIMEOUT: Micros = 30 * DAY;
/// The shorter timeout of a device that was present for less than a day.
const VISITOR_ABSENCE_TIMEOUT: Micros = 3 * DAY;

/// A local host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Device {
    /// Its MAC address, if that is known and is not a router's.
    pub mac: Option<String>,
    /// Its addresses, the latest last.
    pub addresses: Vec<IpAddr>,
    /// Its DHCP host name.
    pub name: Option<String>,
    /// When it was first seen.
    pub first_seen: Micros,
    /// When it was last seen.
    pub last_seen: Micros,
    /// The number of flows that it originated.
    pub flows: u64,
    /// The time for which it has been learned, excluding long absences.
    pub learned_for: Micros,
    /// When it was first and last seen by the baselines' own clock, which a wrong timestamp does not move far.
    #[serde(default)]
    pub(super) active: Option<(Micros, Micros)>,
    pub(super) profile: Profile,
    #[serde(default)]
    pub(super) novelties: BTreeMap<String, NoveltyState>,
    /// The keys of the departures that the operator has accepted, each with its size if it is an upload.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) accepted: BTreeMap<String, u64>,
    #[serde(default)]
    pub(super) inventory: Inventory,
    /// The address that its current departures are attributed to, and the time of the latest. It stays the same while the
    /// device changes its address, so that they form one incident.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) incident_address: Option<(IpAddr, Micros)>,
    /// Whether it appeared after the network was learned.
    #[serde(default)]
    pub(super) is_newcomer: bool,
}

impl Device {
    /// Its stable identifier: the MAC address, or else the first IP address.
    pub fn id(&self) -> String {
        self.mac.clone().unwrap_or_else(|| self.addresses.first().map(IpAddr::to_string).unwrap_or_default())
    }

    /// The state of the behaviour `key`. A new one replaces the least recent if there are too many.
    pub(super) fn get_novelty(&mut self, key: &str) -> &mut NoveltyState {
        if self.novelties.len() >= MAX_NOVELTIES && !self.novelties.contains_key(key) {
            let oldest = self.novelties.iter().min_by_key(|(_, novelty)| novelty.last_seen).map(|(key, _)| key.clone());
            self.novelties.remove(&oldest.unwrap_or_default());
        }
        self.novelties.entry(key.into()).or_default()
    }

    /// The address of its departures: that of the first in a run of them, or else `current`.
    pub(super) fn get_incident_address(&mut self, current: IpAddr, now: Micros) -> IpAddr {
        let recent = self.incident_address.filter(|(_, time)| now - time < REPORTING_WINDOW);
        self.incident_address.insert((recent.map_or(current, |(addr, _)| addr), now)).0
    }

    /// Whether it has as many Internet peers as a phone or a computer, and so has wider limits.
    pub fn is_general_purpose(&self) -> bool {
        self.profile.is_general_purpose()
    }

    /// Its normal peers, most used first.
    pub fn peers(&self) -> Vec<&str> {
        sort_by_use(self.profile.peers.iter().map(|(name, seen)| (name, *seen)))
    }

    /// The services that it uses, most used first.
    pub fn services(&self) -> Vec<&str> {
        sort_by_use(self.profile.uses.iter().map(|(name, usage)| (name, usage.seen)))
    }
}

fn sort_by_use<'a>(all: impl Iterator<Item = (&'a String, FlowCounts)>) -> Vec<&'a str> {
    let mut normal: Vec<_> = all.filter(|(_, seen)| seen.is_normal()).collect();
    normal.sort_by_key(|(_, seen)| std::cmp::Reverse(seen.passed));
    normal.into_iter().map(|(name, _)| name.as_str()).collect()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceTable {
    #[serde(rename = "devices")]
    pub all: Vec<Device>,
    /// MAC addresses that forward for other hosts, and so identify no device.
    routers: BTreeSet<String>,
    #[serde(skip)]
    by_mac: HashMap<Mac, Option<usize>>,
    #[serde(skip)]
    by_addr: HashMap<Addr, usize>,
    #[serde(skip)]
    pub eviction_count: u64,
}

impl DeviceTable {
    /// Rebuilds the indexes, after loading or after the list has changed.
    pub fn rebuild_indexes(&mut self) {
        let macs = self
            .all
            .iter()
            .enumerate()
            .filter_map(|(index, device)| Some((Mac::parse(device.mac.as_deref()?)?, Some(index))));
        self.by_mac = macs.chain(self.routers.iter().filter_map(|mac| Some((Mac::parse(mac)?, None)))).collect();
        let mut order: Vec<_> = (0..self.all.len()).collect();
        order.sort_by_key(|&index| self.all[index].active.map(|(_, last_active)| last_active));
        self.by_addr = order
            .into_iter()
            .flat_map(|index| self.all[index].addresses.iter().map(move |&addr| (addr.into(), index)))
            .collect();
    }

    /// Records that `mac` carried a remote host's traffic.
    pub fn mark_router(&mut self, mac: Mac) {
        if self.by_mac.get(&mac) != Some(&None) && self.routers.len() < MAX_ROUTERS {
            let text = mac.to_string();
            self.all.iter_mut().for_each(|device| _ = device.mac.take_if(|own| *own == text));
            self.routers.insert(text);
            self.rebuild_indexes();
        }
    }

    pub fn is_router(&self, mac: Mac) -> bool {
        self.by_mac.get(&mac) == Some(&None)
    }

    /// The device that had `addr` last.
    pub fn find_by_address(&mut self, addr: Addr) -> Option<&mut Device> {
        self.all.get_mut(*self.by_addr.get(&addr)?)
    }

    /// The device at this endpoint. An unknown one is added if `may_add`.
    pub fn find_or_add(&mut self, side: &FlowEndpoint, now: Micros, may_add: bool) -> Option<&mut Device> {
        let own_mac = side.mac.filter(|mac| self.by_mac.get(mac) != Some(&None));
        let by_mac = own_mac.and_then(|mac| self.by_mac.get(&mac).copied().flatten());
        // An IP address that another device held before does not identify this one.
        let by_addr =
            self.by_addr.get(&side.addr).copied().filter(|&index| own_mac.is_none() || self.all[index].mac.is_none());
        let index = match by_mac.or(by_addr) {
            Some(index) => index,
            None if may_add => {
                let inherited = self.find_predecessor(side).map(|device| (device.profile.clone(), device.learned_for));
                let index = self.add_device(now);
                (self.all[index].profile, self.all[index].learned_for) = inherited.unwrap_or_default();
                index
            }
            None => return None,
        };
        if let (Some(mac), None) = (own_mac, by_mac) {
            self.all[index].mac = Some(mac.to_string());
            self.by_mac.insert(mac, Some(index));
        }
        let device = &mut self.all[index];
        if self.by_addr.insert(side.addr, index) != Some(index) {
            device.addresses.retain(|&addr| addr != side.addr.to_ip());
            device.addresses.push(side.addr.to_ip());
            if device.addresses.len() > MAX_ADDRESSES {
                let old = Addr::from(device.addresses.remove(0));
                if self.by_addr.get(&old) == Some(&index) {
                    self.by_addr.remove(&old);
                }
            }
        }
        if let Some(name) = side.verified_name().filter(|&name| device.name.as_deref() != Some(name)) {
            device.name = Some(name.into());
        }
        Some(device)
    }

    /// The device that an unknown MAC address may belong to: the one whose current address it has, unless their names
    /// differ. The new device starts with its profile, so that changing the MAC address escapes no check.
    fn find_predecessor(&self, side: &FlowEndpoint) -> Option<&Device> {
        let device = &self.all[*self.by_addr.get(&side.addr)?];
        let latest = device.addresses.iter().rfind(|addr| addr.is_ipv4() == side.addr.as_v4().is_some());
        let has_other_name = device.name.as_deref().zip(side.verified_name()).is_some_and(|(old, new)| old != new);
        (latest == Some(&side.addr.to_ip()) && !has_other_name).then_some(device)
    }

    fn add_device(&mut self, now: Micros) -> usize {
        if self.all.len() >= MAX_DEVICES {
            self.all.sort_by_key(|device| {
                let (first_active, last_active) = device.active.unwrap_or_default();
                // Of devices that were seen once, the newest go, so that the others live until their next flow.
                (std::cmp::Reverse((device.learned_for.min(DAY), last_active - first_active)), first_active)
            });
            self.all.truncate(MAX_DEVICES - EVICTED_DEVICES);
            self.eviction_count += EVICTED_DEVICES as u64;
            self.rebuild_indexes();
        }
        self.all.push(Device { first_seen: now, last_seen: now, ..Device::default() });
        self.all.len() - 1
    }

    /// Removes the devices whose absence timeout has passed.
    pub fn remove_absent(&mut self, now: Micros) {
        self.all.retain(|device| {
            let (first_active, last_active) = device.active.unwrap_or((now, now));
            now - last_active < if last_active - first_active < DAY { VISITOR_ABSENCE_TIMEOUT } else { ABSENCE_TIMEOUT }
        });
        self.rebuild_indexes();
    }
}
