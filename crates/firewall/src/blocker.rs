//! Decides which of the detector's block targets to enforce, and tracks the active blocks.

mod kernel;
mod rules;

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use flowwarden_common::time::{MINUTE, Micros, SECOND, is_due};
use flowwarden_detect::{
    AllowRule, BlockTarget, Change, Event, HostMatcher, Incident, IncidentKind, Offender, display,
};
use flowwarden_flows::Flow;
use serde::Deserialize;

use crate::Result;
use crate::command::NFT_TIMEOUT;
use crate::enforcer::{Enforcer, Request};
use crate::host::HostNetwork;
use crate::protected::ProtectedHosts;

/// Older traffic, such as the backlog of a followed log, causes no block.
const MAX_TRAFFIC_AGE: Micros = 15 * MINUTE;
/// A block is renewed this long before it expires, if its incident continues.
const RENEWAL_MARGIN: Micros = 3 * MINUTE;
/// The maximum number of remembered decisions. A day of scans from the Internet is one incident with any number of
/// hosts.
const MAX_DECISIONS: usize = 8192;
/// The longest time that events wait for `nft` in a row. A tenth of it is regained each second.
const MAX_WAIT_BUDGET: Duration = Duration::from_secs(1);
const MAX_OPERATOR_WAIT: Duration = Duration::from_secs(5);
const HOST_REFRESH_INTERVAL: Duration = Duration::from_secs(30);
/// A block is decided on routes and bridge tables that are at most this old.
const MAX_HOST_AGE: Duration = Duration::from_millis(100);

/// The `[block]` table of the configuration.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BlockSettings {
    /// How long a block lasts.
    pub seconds: NonZeroU32,
    /// The most blocks at one time.
    pub max_blocks: usize,
    /// Whether all traffic of a local device may be blocked.
    pub quarantine: bool,
    /// Whether a port that many sources flood is rate-limited.
    pub rate_limit: bool,
    /// Hosts that are never blocked, besides this host, gateways and DNS and DHCP servers.
    pub never: Vec<HostMatcher>,
    /// Whether a model blocks although it has not passed a check on benign traffic.
    pub unchecked_model: bool,
}

impl Default for BlockSettings {
    fn default() -> Self {
        Self {
            seconds: const { NonZeroU32::new(3600).unwrap() },
            max_blocks: 256,
            quarantine: false,
            rate_limit: false,
            never: Vec::new(),
            unchecked_model: false,
        }
    }
}

/// An active block.
#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    /// What is dropped.
    pub target: BlockTarget,
    /// When the kernel expires it.
    pub until: Micros,
    /// `None` for a block that was found in the firewall.
    cause: Option<BlockCause>,
}

#[derive(Clone, Debug, PartialEq)]
struct BlockCause {
    incident_id: u64,
    kind: IncidentKind,
    offender: Offender,
}

/// An incident's id, and a host of it.
type DecisionKey = (u64, IpAddr);

impl Block {
    fn get_decision_key(&self) -> DecisionKey {
        (self.cause.as_ref().map_or(0, |cause| cause.incident_id), self.target.subject())
    }
}

impl BlockCause {
    fn new(offender: &Offender, incident: &Incident) -> Self {
        Self { incident_id: incident.id, kind: incident.kind.clone(), offender: offender.clone() }
    }
}

/// The outcome for an offender with enough evidence for a block.
#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// It is blocked for this long.
    Blocked(BlockTarget, Micros),
    /// It would be blocked, but this is a dry run.
    WouldBlock(BlockTarget, Micros),
    /// It is not blocked, for this reason.
    Refused(BlockTarget, String),
}

/// The state of one host of an open incident.
#[derive(PartialEq)]
enum HostDecision {
    /// This decision has been reported.
    Made(Decision),
    /// Its block was removed by hand, and is not added again.
    Lifted,
}

impl Decision {
    fn target(&self) -> BlockTarget {
        let (Self::Blocked(target, _) | Self::WouldBlock(target, _) | Self::Refused(target, _)) = self;
        *target
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Blocked(target, duration) => {
                write!(f, "blocked {target} for {}", display::format_duration(*duration))
            }
            Self::WouldBlock(target, duration) => {
                write!(f, "would block {target} for {}", display::format_duration(*duration))
            }
            Self::Refused(target, reason) => write!(f, "did not block {target}: {reason}"),
        }
    }
}

/// Enforces block targets within the safety rules. Times are by the wall clock, except for recorded traffic.
pub struct Blocker {
    settings: BlockSettings,
    allow_rules: Vec<AllowRule>,
    is_model_checked: bool,
    /// `None` in a dry run.
    enforcer: Option<Enforcer>,
    /// `None` for recorded traffic, which is unrelated to this host.
    host_refreshed_at: Option<Instant>,
    host: HostNetwork,
    protected: ProtectedHosts,
    blocks: Vec<Block>,
    /// The blocks that the enforcer has not yet confirmed.
    requested: Vec<Block>,
    /// Whether a block or a rule is new since the blocks were checked against the rules.
    has_unchecked_blocks: bool,
    /// The latest decision for each open incident and host, so that each is reported once.
    decisions: BTreeMap<DecisionKey, HostDecision>,
    unreported: Vec<(u64, Decision)>,
    /// How much longer events may wait for the enforcer.
    wait_budget: Duration,
    /// The time of the latest tick, by the wall clock and by the monotonic one.
    ticked_at: Option<(Micros, Instant)>,
    fault: Option<String>,
}

impl Blocker {
    /// Creates a dry-run blocker for recorded traffic.
    pub fn for_recording(settings: BlockSettings) -> Self {
        Self {
            settings,
            allow_rules: Vec::new(),
            is_model_checked: true,
            enforcer: None,
            host_refreshed_at: None,
            host: HostNetwork::default(),
            protected: ProtectedHosts::default(),
            blocks: Vec::new(),
            requested: Vec::new(),
            has_unchecked_blocks: false,
            decisions: BTreeMap::new(),
            unreported: Vec::new(),
            wait_budget: MAX_WAIT_BUDGET,
            ticked_at: None,
            fault: None,
        }
    }

    /// Creates a blocker for live traffic. Unless `is_dry_run`, this installs the table and adopts the blocks in it.
    pub fn live(settings: BlockSettings, is_dry_run: bool, now: Micros) -> Result<Self> {
        let mut blocker = Self::for_recording(settings);
        blocker.refresh_host();
        blocker.enforcer = (!is_dry_run).then(|| Enforcer::start(!blocker.host.bridges.is_empty())).transpose()?;
        blocker.request_kernel_state(now);
        blocker.apply_replies(NFT_TIMEOUT, now);
        Ok(blocker)
    }

    /// Links the adopted blocks to the incidents of an earlier run that caused them.
    pub fn resume_incidents(&mut self, incidents: &[Incident]) {
        for incident in incidents {
            for offender in incident.list_offenders() {
                let target = self.narrow_target(&offender);
                if let Some(block) = self.blocks.iter_mut().find(|block| block.target == target) {
                    block.cause = Some(BlockCause::new(&offender, incident));
                }
            }
        }
    }

    /// Applies new settings and allow rules. A rule that names only a host protects that host. The next
    /// [`Self::tick`] lifts the blocks that they forbid.
    pub fn configure(&mut self, settings: BlockSettings, allow: &[AllowRule]) {
        let is_unconditional = |rule: &&AllowRule| {
            rule.port.is_none() && rule.kind.is_none() && rule.direction.is_none() && rule.expires.is_none()
        };
        let host_rules = allow.iter().filter(is_unconditional);
        let hosts = host_rules.filter_map(|rule| rule.device.clone().xor(rule.peer.clone()));
        self.protected.set_listed(settings.never.iter().cloned().chain(hosts).collect());
        (self.settings, self.allow_rules, self.has_unchecked_blocks) = (settings, allow.into(), true);
    }

    /// Says whether the model has passed a check on benign traffic. If not, only an operator blocks by default.
    pub fn set_model_checked(&mut self, is_checked: bool) {
        self.is_model_checked = is_checked;
    }

    /// Learns the network's DNS and DHCP servers from `flow`.
    pub fn on_flow(&mut self, flow: &Flow) {
        self.protected.learn(flow, &self.host);
    }

    /// The blocks that are in the kernel.
    pub fn blocks(&self) -> &[Block] {
        if self.enforcer.is_some() { &self.blocks } else { &[] }
    }

    /// Why the firewall cannot be read, if it cannot.
    pub fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    /// Whether the traffic of this incident's top host pair is being dropped.
    pub fn is_blocked(&self, incident: &Incident) -> bool {
        self.blocks().iter().any(|block| block.get_decision_key() == (incident.id, incident.src.addr))
    }

    /// Returns the decisions since the last call that differ from those before, each with its incident's id.
    pub fn take_decisions(&mut self) -> Vec<(u64, Decision)> {
        std::mem::take(&mut self.unreported)
    }

    /// Synchronizes with the kernel and this host's network, and lifts the blocks that a rule now forbids. A live
    /// sensor calls it every second.
    pub fn tick(&mut self, now: Micros) {
        self.follow_clock_step(now);
        if is_due(self.host_refreshed_at, HOST_REFRESH_INTERVAL) {
            self.refresh_host();
        }
        self.wait_budget = MAX_WAIT_BUDGET.min(self.wait_budget + MAX_WAIT_BUDGET / 10);
        self.apply_replies(Duration::ZERO, now);
        self.blocks.retain(|block| block.until > now);
        if std::mem::take(&mut self.has_unchecked_blocks) {
            let allowed = self.blocks.iter().filter(|block| self.is_now_allowed(block));
            let targets: Vec<_> = allowed.map(|block| block.target).collect();
            for target in &targets {
                tracing::info!("lifting the block on {target}, which is now allowed");
            }
            self.remove_blocks(targets);
        }
        self.request_kernel_state(now);
    }

    /// The kernel times blocks by its monotonic clock, so their expiry times move with a step of the wall clock.
    fn follow_clock_step(&mut self, now: Micros) {
        let Some((previous, instant)) = self.ticked_at.replace((now, Instant::now())) else { return };
        let step = now - previous - instant.elapsed().as_micros() as Micros;
        for block in self.blocks.iter_mut().filter(|_| step.abs() > SECOND) {
            block.until += step;
        }
    }

    fn refresh_host(&mut self) {
        (self.host, self.host_refreshed_at) = (HostNetwork::read_from_system(), Some(Instant::now()));
        self.protected.set_host(&self.host);
    }

    fn get_duration(&self) -> Micros {
        Micros::from(self.settings.seconds.get()) * SECOND
    }

    /// Acts on `event`. It waits briefly for the kernel, so that the alert can say whether its traffic is blocked.
    pub fn on_event(&mut self, event: &Event, now: Micros) {
        let incident = &event.incident;
        if event.change == Change::Closed {
            return self.decisions.retain(|(id, _), _| *id != incident.id);
        }
        if self.decisions.len() > MAX_DECISIONS {
            self.decisions.retain(|_, decision| *decision == HostDecision::Lifted);
        }
        for offender in incident.list_offenders() {
            self.decide(&offender, incident, now);
        }
        if !self.requested.is_empty() {
            self.wait_budget = self.wait_budget.saturating_sub(self.apply_replies(self.wait_budget, now));
        }
    }

    fn decide(&mut self, offender: &Offender, incident: &Incident, now: Micros) {
        let target = self.narrow_target(offender);
        let key = (incident.id, target.subject());
        self.blocks.retain(|block| block.until > now);
        let is_same = |block: &Block| block.get_decision_key() == key && block.target == target;
        if self.blocks.iter().any(|block| is_same(block) && block.until - now > RENEWAL_MARGIN)
            || self.requested.iter().any(is_same)
            || self.decisions.get(&key) == Some(&HostDecision::Lifted)
        {
            return;
        }
        match self.host_refreshed_at {
            _ if !self.is_model_checked && !self.settings.unchecked_model => {
                let reason = "the model has not passed a check on benign traffic; see `unchecked_model`";
                self.record_decision(key, Decision::Refused(target, reason.into()));
            }
            Some(_) if now - incident.last_seen > MAX_TRAFFIC_AGE => {
                self.record_decision(key, Decision::Refused(target, "the traffic is not recent".into()));
            }
            _ => self.request_block(offender, incident, now),
        }
    }

    fn record_decision(&mut self, key: DecisionKey, decision: Decision) {
        let made = || HostDecision::Made(decision.clone());
        if self.decisions.insert(key, made()) != Some(made()) {
            self.unreported.push((key.0, decision));
        }
    }

    fn request_block(&mut self, offender: &Offender, incident: &Incident, now: Micros) {
        if self.host_refreshed_at.is_some_and(|time| time.elapsed() > MAX_HOST_AGE) {
            self.refresh_host();
        }
        let (target, layer) = (self.narrow_target(offender), self.host.find_filter_layer(offender));
        let refusal = match layer {
            None if self.host_refreshed_at.is_some() => Some("this host does not carry that traffic".into()),
            _ => self.find_refusal_reason(target, offender, incident.id),
        };
        if let Some(reason) = refusal {
            return self.record_decision((incident.id, target.subject()), Decision::Refused(target, reason));
        }
        self.requested.push(Block { target, until: now, cause: Some(BlockCause::new(offender, incident)) });
        match layer.filter(|_| self.enforcer.is_some()) {
            Some(layer) => self.submit(Request::Add { block: (target, self.settings.seconds.get().into()), layer }),
            None => self.complete_block(target, Ok(()), now),
        }
    }

    /// Blocks at an operator's request, unless a safety rule forbids it. `None` if the kernel has not answered in time.
    pub fn block(&mut self, offender: &Offender, incident: &Incident, now: Micros) -> Option<Decision> {
        let key = (incident.id, self.narrow_target(offender).subject());
        self.decisions.remove(&key);
        self.request_block(offender, incident, now);
        self.apply_replies(MAX_OPERATOR_WAIT, now);
        let is_answer = |(id, decision): &(u64, Decision)| (*id, decision.target().subject()) == key;
        let index = self.unreported.iter().rposition(is_answer)?;
        Some(self.unreported.remove(index).1)
    }

    /// As [`Self::block`], for all traffic of the incident's local source, whatever the settings say of quarantine.
    pub fn isolate(&mut self, incident: &Incident, now: Micros) -> Option<Decision> {
        let offender = incident.to_offender(BlockTarget::Source { src: incident.src.addr });
        let quarantine = std::mem::replace(&mut self.settings.quarantine, true);
        let decision = self.block(&Offender { source_may_be_forged: false, ..offender }, incident, now);
        self.settings.quarantine = quarantine;
        decision
    }

    /// Removes the block on `target` at an operator's request, and prevents its incident from being blocked again. The
    /// error is a sentence for the operator.
    pub fn lift(&mut self, target: BlockTarget, now: Micros) -> Result<(), String> {
        let block = self.blocks.iter().find(|block| block.target == target);
        let key = block.ok_or_else(|| format!("{target} was not blocked"))?.get_decision_key();
        self.decisions.insert(key, HostDecision::Lifted);
        self.remove_blocks(vec![target]);
        self.apply_replies(MAX_OPERATOR_WAIT, now);
        match self.blocks.iter().any(|block| block.target == target) {
            true => Err(format!("nft has not removed the block on {target}; see the sensor's log")),
            false => Ok(()),
        }
    }

    fn remove_blocks(&mut self, targets: Vec<BlockTarget>) {
        if self.enforcer.is_none() {
            self.blocks.retain(|block| !targets.contains(&block.target));
        } else if !targets.is_empty() {
            self.submit(Request::Remove(targets));
        }
    }
}
