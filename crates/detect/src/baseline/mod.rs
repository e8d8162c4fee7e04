//! Device baselines: each device's normal peers, services, volumes and flow shapes.

mod clock;
mod corrections;
mod devices;
mod drift;
mod inventory;
mod keys;
mod novelty;
mod profile;
mod record;
mod vendors;
mod volume;

use std::io;
use std::path::Path;

use flowwarden_common::files::{AtomicFile, FileMode, read_with_limit};
use flowwarden_common::time::{DAY, HOUR, Micros};
use flowwarden_flows::features::{Direction, FeatureRecord, Outcome};
use flowwarden_flows::{Addr, Flow, Observation, Protocol, Service};
use serde::{Deserialize, Serialize};

use self::clock::BaselineClock;
pub use self::devices::Device;
use self::devices::DeviceTable;
pub use self::drift::Drift;
use self::drift::{DriftMonitor, LASTING_DAYS};
pub use self::inventory::ServedService;
use self::keys::describe_service;
use self::novelty::REPORTING_WINDOW;
use self::profile::Departure;
pub use self::record::{Destination, DeviceRecord};
use crate::{Error, IncidentKind, Result, display};

const FORMAT: &str = "flowwarden-baseline";
const VERSION: u32 = 1;
const MAX_MEGABYTES: u64 = 1000;
/// The key of a new device's own appearance among its novelties.
const NEWCOMER_KEY: &str = "new device";

/// When devices are learned, and when they are checked against their baselines.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum LearningMode {
    /// Nothing is learned; the known devices are checked.
    #[default]
    Never,
    /// Each device is learned for this long, and checked from then on.
    For(Micros),
    /// Everything is learned, and nothing is checked.
    Always,
}

/// A departure or a new device that must be reported.
pub(crate) struct BaselineReport {
    pub kind: IncidentKind,
    /// The address that identifies the device in its incidents.
    pub device_address: Addr,
    /// Whether the device accepted the flow, and did not start it.
    pub is_victim: bool,
    pub description: String,
    /// A description of the channel, if it lasts.
    pub lasting: Option<String>,
}

/// The side of a flow that a device is on.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Client,
    Server,
}

/// One observation, with what the baselines of both its hosts need.
#[derive(Clone, Copy)]
struct ObservedFlow<'a> {
    observation: &'a Observation,
    record: &'a FeatureRecord,
    now: Micros,
    is_flagged: bool,
    has_open_incident: &'a dyn Fn(Addr) -> bool,
}

/// The baselines of all devices of a network.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Baselines {
    format: String,
    version: u32,
    #[serde(flatten)]
    devices: DeviceTable,
    inputs: DriftMonitor,
    /// The time for which the network as a whole has been learned.
    learned_for: Micros,
    #[serde(skip)]
    learning: LearningMode,
    /// `None` before the first observation.
    #[serde(default)]
    clock: Option<BaselineClock>,
    #[serde(skip)]
    drifts: Vec<Drift>,
}

impl Baselines {
    /// Creates empty baselines.
    pub fn new(learning: LearningMode) -> Self {
        Self {
            format: FORMAT.into(),
            version: VERSION,
            devices: DeviceTable::default(),
            inputs: DriftMonitor::default(),
            learned_for: 0,
            learning,
            clock: None,
            drifts: Vec::new(),
        }
    }

    /// Reads a file that [`Self::save`] wrote.
    pub fn load(path: &Path, learning: LearningMode) -> Result<Self> {
        Self::read(path, learning).map_err(|source| Error::BaselineFile { file: path.display().to_string(), source })
    }

    /// As [`Self::load`], with an error that does not name the file.
    pub fn read(path: &Path, learning: LearningMode) -> io::Result<Self> {
        Self::from_bytes(&read_with_limit(path, MAX_MEGABYTES)?, learning)
    }

    /// Parses the contents of such a file.
    pub fn from_bytes(bytes: &[u8], learning: LearningMode) -> io::Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: String,
            version: u32,
        }
        match serde_json::from_slice::<Header>(bytes) {
            Ok(header) if header.format == FORMAT && header.version <= VERSION => {}
            Ok(header) if header.format == FORMAT => {
                return Err(io::Error::other("a later release of flowwarden wrote it"));
            }
            _ => return Err(io::Error::other("it is not a whole file from `flowwarden baseline`")),
        }
        let mut baselines = Self { learning, ..serde_json::from_slice(bytes)? };
        for device in &mut baselines.devices.all {
            device.active.get_or_insert((device.first_seen, device.last_seen));
            device.profile.migrate();
        }
        let latest = baselines.devices().iter().map(|device| device.last_seen).max();
        baselines.clock = baselines.clock.or(latest.map(BaselineClock::starting_at));
        baselines.devices.rebuild_indexes();
        Ok(baselines)
    }

    /// Writes the file atomically.
    pub fn save(&mut self, path: &Path) -> Result<()> {
        self.write(path).map_err(|source| Error::BaselineFile { file: path.display().to_string(), source })
    }

    /// As [`Self::save`], with an error that does not name the file.
    pub fn write(&mut self, path: &Path) -> io::Result<()> {
        if self.is_learning(self.learned_for) {
            self.inputs.merge_into_reference();
        }
        AtomicFile::for_user_path(path, FileMode::Private)?.with_contents(&serde_json::to_vec(self)?)?.sync()?.commit()
    }

    /// The devices, in the order in which they appeared.
    pub fn devices(&self) -> &[Device] {
        &self.devices.all
    }

    /// The completed fraction of the learning period of `device`, from 0 to 1.
    pub fn get_progress(&self, device: &Device) -> f32 {
        match self.learning {
            LearningMode::For(period) if period > 0 => (device.learned_for as f32 / period as f32).min(1.0),
            LearningMode::For(_) => 1.0,
            LearningMode::Always | LearningMode::Never => (device.learned_for as f32 / DAY as f32).min(1.0),
        }
    }

    /// Returns the drifts detected since the last call.
    pub(crate) fn take_drifts(&mut self) -> Vec<Drift> {
        std::mem::take(&mut self.drifts)
    }

    pub(crate) fn eviction_count(&self) -> u64 {
        self.devices.eviction_count
    }

    fn is_learning(&self, learned_for: Micros) -> bool {
        self.learning.is_learning_after(learned_for)
    }

    /// Learns from `observation` or checks it, and appends what must be reported to `reports`. Nothing is learned from a
    /// host for which `has_open_incident` is true.
    pub(crate) fn on_observation(
        &mut self,
        observation: &Observation,
        timeline_time: Micros,
        record: &FeatureRecord,
        is_flagged: bool,
        has_open_incident: &dyn Fn(Addr) -> bool,
        reports: &mut Vec<BaselineReport>,
    ) {
        let clock = self.clock.get_or_insert(BaselineClock::starting_at(observation.time));
        let elapsed = clock.advance(observation.time, timeline_time);
        let (flow, now) = (&observation.flow, clock.now);
        let drift = self.update_drift(now, elapsed, record, is_flagged);
        self.drifts.extend(drift.map(|text| Drift { at: observation.time, text }));
        // A spoofed source has the spoofer's MAC address, so only a remote responder identifies a router.
        if let (Direction::Outbound, Some(mac)) = (record.direction, flow.resp.mac) {
            self.devices.mark_router(mac);
        }
        let observed = ObservedFlow { observation, record, now, is_flagged, has_open_incident };
        if flow.orig.local && !flow.orig.addr.is_unspecified() && record.direction != Direction::Multicast {
            self.update_device(Role::Client, &observed, reports);
        }
        let is_answered = record.outcome == Some(Outcome::Answered);
        if flow.protocol == Protocol::TCP && is_answered && record.completed_handshake && flow.resp.local {
            self.update_device(Role::Server, &observed, reports);
        }
        self.update_inventory(&observed);
    }

    fn update_inventory(&mut self, &ObservedFlow { observation, record, now, is_flagged, .. }: &ObservedFlow) {
        // Later, a device is added by its first unicast flow, which reports it as new.
        let (flow, may_add) = (&observation.flow, !is_flagged && self.is_learning(self.learned_for));
        let is_answered = record.outcome == Some(Outcome::Answered) && record.direction != Direction::Multicast;
        let is_served =
            is_answered && flow.resp.local && (flow.protocol != Protocol::TCP || record.completed_handshake);
        let has_client_facts = flow.facts.is_some() || flow.service != Service::None;
        let is_client = has_client_facts && flow.orig.local && !flow.orig.addr.is_unspecified();
        let is_on_link = flow.orig.addr.mask_to_network(24, 64) == flow.resp.addr.mask_to_network(24, 64);
        let router_mac = flow.resp.mac.filter(|mac| is_served && is_on_link && self.devices.is_router(*mac));
        for (role, side, has_role) in [(Role::Client, &flow.orig, is_client), (Role::Server, &flow.resp, is_served)] {
            let Some(device) = has_role.then(|| self.devices.find_or_add(side, observation.time, may_add)).flatten()
            else {
                continue;
            };
            device.active.get_or_insert((now, now));
            device.last_seen = observation.time;
            match role {
                Role::Client => device.inventory.add_client_flow(flow),
                Role::Server => {
                    device.inventory.router_mac = router_mac.or(device.inventory.router_mac);
                    device.inventory.add_server_flow(flow, record.direction);
                }
            }
        }
    }

    fn update_drift(
        &mut self,
        now: Micros,
        elapsed: Micros,
        record: &FeatureRecord,
        is_flagged: bool,
    ) -> Option<String> {
        let before = now - elapsed;
        if now / DAY != before / DAY && self.learning != LearningMode::Never && self.learning != LearningMode::Always {
            self.devices.remove_absent(now);
        }
        if !is_flagged {
            self.inputs.add_row(&record.features);
        }
        if !self.is_learning(self.learned_for) {
            return self.inputs.check_drift(now);
        }
        self.learned_for = self.learned_for.saturating_add(elapsed.min(HOUR));
        if !self.is_learning(self.learned_for) {
            self.inputs.merge_into_reference();
        }
        None
    }

    fn update_device(&mut self, role: Role, observed: &ObservedFlow, reports: &mut Vec<BaselineReport>) {
        let ObservedFlow { observation, record, now, is_flagged, has_open_incident } = *observed;
        let flow = &observation.flow;
        let side = if role == Role::Client { &flow.orig } else { &flow.resp };
        let is_network_learned = !self.is_learning(self.learned_for);
        // Spoofed local addresses must not fill the table.
        let Some(device) = self.devices.find_or_add(side, observation.time, !is_flagged) else { return };
        // Without a MAC address, a new IPv6 address is most likely a known device's next temporary one.
        device.is_newcomer |=
            device.active.is_none() && is_network_learned && (device.mac.is_some() || side.addr.as_v4().is_some());
        let (first_active, last_active) = device.active.get_or_insert((now, now));
        let (age, idle) = (now - *first_active, now - std::mem::replace(last_active, now));
        device.last_seen = observation.time;
        device.flows += u64::from(role == Role::Client && observation.previous.is_none());
        device.is_newcomer &= age < REPORTING_WINDOW;

        let mut departures = [device.is_newcomer.then(|| describe_newcomer(device, role, flow)), None];
        if self.learning.is_learning_after(device.learned_for) {
            if !has_open_incident(side.addr) {
                // One log row may represent hours of a connection.
                let max_gap = flow.duration.unwrap_or(0).max(2 * HOUR);
                device.learned_for = device.learned_for.saturating_add(idle.clamp(0, max_gap));
            }
            // During an incident, flagged flows still count against the behaviours that its first flows added.
            match role {
                _ if !is_flagged && has_open_incident(side.addr) => {}
                Role::Client => device.profile.learn_client_flow(observation, now, is_flagged),
                Role::Server => device.profile.learn_server_flow(flow, is_flagged),
            }
        } else if !is_flagged && !device.profile.is_empty() {
            // A connection seen from midstream may be flipped, so its client and server are unknown.
            let is_oriented =
                flow.protocol != Protocol::TCP || flow.history.is_empty() || flow.history.starts_with(['S', '^', 'C']);
            departures[1] = match role {
                Role::Client => {
                    device.profile.check_client_flow(observation, now, record.outcome.filter(|_| is_oriented))
                }
                Role::Server => device.profile.check_server_flow(flow),
            };
        }
        for (kind, departure) in [IncidentKind::NewDevice, IncidentKind::Anomaly].into_iter().zip(departures) {
            let Some(departure) = departure else { continue };
            if device.accepted.get(&departure.key).is_some_and(|&bytes| departure.bytes <= bytes.saturating_mul(2)) {
                continue;
            }
            let description = format!("{} {}", display::format_host(side), departure.description);
            let novelty = device.get_novelty(&departure.key);
            let update = novelty.add(observation, &departure, now);
            if update.is_reported && novelty.description.is_empty() {
                novelty.description.clone_from(&description);
            }
            if update.is_drift {
                let text = format!("on {LASTING_DAYS} days now, {description}");
                self.drifts.push(Drift { at: observation.time, text });
            }
            if update.is_reported {
                let device_address = device.get_incident_address(side.addr.to_ip(), now).into();
                let is_victim = role == Role::Server && kind == IncidentKind::Anomaly;
                reports.push(BaselineReport { kind, device_address, is_victim, description, lasting: update.lasting });
            }
        }
    }
}

fn describe_newcomer(device: &Device, role: Role, flow: &Flow) -> Departure {
    let mac = device.mac.as_ref().map_or(String::new(), |mac| format!(", with the MAC address {mac}"));
    let activity = match role {
        Role::Client => format!("contacted {} by {}", display::format_host(&flow.resp), describe_service(flow)),
        Role::Server => format!("serves {}", describe_service(flow)),
    };
    let description = format!("is new on this network{mac}; it {activity}");
    Departure { bytes: 0, key: NEWCOMER_KEY.into(), min_flows: 1, is_suspect_channel: false, description }
}

impl LearningMode {
    fn is_learning_after(self, learned_for: Micros) -> bool {
        match self {
            Self::Never => false,
            Self::For(period) => learned_for < period,
            Self::Always => true,
        }
    }
}
