//! The thresholds, timeouts, severity and blockability of each kind of incident.

use flowwarden_common::time::{DAY, HOUR, MINUTE, Micros};

use crate::IncidentKind;

/// The strong evidence that a block needs, in flows.
pub(crate) const BLOCK_THRESHOLD: f32 = 20.0;
/// The time constant with which the evidence of an open incident decays.
pub(crate) const EVIDENCE_DECAY: Micros = HOUR;
/// Scans from the Internet never end, so their incident closes this long after it opened.
pub(crate) const MAX_NETWORK_INCIDENT_DURATION: Micros = DAY;
const NETWORK_IDLE_TIMEOUT: Micros = 6 * HOUR;
/// The idle timeout of an incident that has too little evidence to open.
const PENDING_IDLE_TIMEOUT: Micros = 2 * HOUR;
/// An attack from more remote sources than this is background activity of the Internet.
const MAX_TARGETED_SOURCES: u64 = 3;

/// How the findings of one kind become incidents. Evidence is counted in ordinary flows.
#[derive(Clone, Copy, Debug)]
pub struct IncidentPolicy {
    /// The evidence that opens an incident. A few odd flows occur on any network; an attack produces many.
    pub(crate) open_threshold: f32,
    /// The time constant with which evidence decays before the incident opens.
    pub(crate) pending_decay: Micros,
    weighting: Weighting,
    /// An open incident closes after this long without a finding.
    idle_timeout: Micros,
    /// Replaces the other idle timeouts if the source is local.
    local_idle_timeout: Option<Micros>,
    /// The strong evidence that gives severity 2, as a multiple of `open_threshold`.
    notify_factor: f32,
    remote_sources: RemoteSources,
    /// Whether a local source that completed a handshake gets severity 1. Other tools ban the source of a severity 1
    /// alert, so it must not be one that could be spoofed.
    is_critical_if_verified: bool,
    /// Whether strong evidence gives a block target.
    pub(crate) is_blockable: bool,
    /// Whether each of several sources can be blocked on its own evidence.
    pub(crate) tracks_offenders: bool,
    /// Whether the kind is a classifier's estimate, which later findings of the same activity may revise.
    pub(crate) is_revisable: bool,
    /// Whether it suggests that its actor is compromised, and so adds to that device's risk.
    pub(crate) implicates_actor: bool,
    /// Whether an actor has a separate incident for each peer.
    pub is_per_peer: bool,
}

/// How much evidence one finding is.
#[derive(Clone, Copy, Debug)]
enum Weighting {
    /// One unit.
    PerFinding,
    /// Its observation's weight, or `small_flow` for an ordinary single flow.
    PerFlow { small_flow: f32 },
}

/// How remote sources limit the severity.
#[derive(Clone, Copy, Debug, PartialEq)]
enum RemoteSources {
    Unlimited,
    /// Severity 3 if they are many: the Internet guesses at every login that it can reach, all day.
    MinorIfMany,
    /// Severity 3 also for a single one, if its target is local.
    Minor,
}

/// The properties of one incident that its policy depends on.
#[derive(Clone, Copy, Debug)]
pub struct IncidentScope {
    /// Whether it is attributed to the network as a whole.
    pub is_network_wide: bool,
    /// Whether its top source is local.
    pub is_source_local: bool,
}

/// The evidence that an incident's severity depends on.
pub(crate) struct SeverityInputs {
    pub scope: IncidentScope,
    pub strong_evidence: f32,
    pub source_count: u64,
    pub is_source_verified: bool,
    pub is_destination_local: bool,
}

const DEFAULT: IncidentPolicy = IncidentPolicy {
    open_threshold: 5.0,
    pending_decay: HOUR,
    weighting: Weighting::PerFlow { small_flow: 1.0 },
    idle_timeout: 6 * HOUR,
    local_idle_timeout: None,
    notify_factor: 2.0,
    remote_sources: RemoteSources::MinorIfMany,
    is_critical_if_verified: false,
    is_blockable: true,
    tracks_offenders: true,
    is_revisable: true,
    implicates_actor: true,
    is_per_peer: false,
};

/// The base policy of kinds that one finding establishes.
const SINGLE_FINDING: IncidentPolicy = IncidentPolicy {
    open_threshold: 0.99,
    weighting: Weighting::PerFinding,
    remote_sources: RemoteSources::Unlimited,
    is_blockable: false,
    tracks_offenders: false,
    is_revisable: false,
    ..DEFAULT
};

impl IncidentKind {
    /// The policy of this kind.
    #[inline]
    pub fn policy(&self) -> &'static IncidentPolicy {
        match self {
            Self::Scan => &IncidentPolicy {
                open_threshold: 10.0,
                idle_timeout: 30 * MINUTE,
                remote_sources: RemoteSources::Minor,
                ..DEFAULT
            },
            Self::Flood => &IncidentPolicy {
                open_threshold: 10.0,
                // Flows that are spread over an hour are not a flood.
                pending_decay: MINUTE,
                // A flood of small flows has many more of them than any other attack.
                weighting: Weighting::PerFlow { small_flow: 0.2 },
                idle_timeout: 30 * MINUTE,
                notify_factor: 1.0,
                remote_sources: RemoteSources::Unlimited,
                // Its sources are too many to track, and may all be spoofed.
                tracks_offenders: false,
                ..DEFAULT
            },
            Self::PasswordGuessing => &IncidentPolicy {
                open_threshold: 8.0,
                local_idle_timeout: Some(HOUR),
                is_critical_if_verified: true,
                ..DEFAULT
            },
            Self::CommandAndControl => &IncidentPolicy {
                // A log has no row for a connection until it ends, and a bot keeps one open for hours.
                idle_timeout: DAY,
                notify_factor: 4.0,
                is_critical_if_verified: true,
                is_per_peer: true,
                ..DEFAULT
            },
            Self::Spoofing => &IncidentPolicy { notify_factor: 0.0, ..SINGLE_FINDING },
            Self::Indicator => &IncidentPolicy {
                idle_timeout: DAY,
                notify_factor: 0.0,
                remote_sources: RemoteSources::Minor,
                is_per_peer: true,
                ..SINGLE_FINDING
            },
            Self::NewDevice => {
                &IncidentPolicy { notify_factor: f32::INFINITY, implicates_actor: false, ..SINGLE_FINDING }
            }
            Self::Anomaly => &IncidentPolicy { notify_factor: f32::INFINITY, ..SINGLE_FINDING },
            // Their checks say when the evidence notifies. A tunnel or a miner may pause for hours.
            Self::Tunnel | Self::Mining | Self::Exfiltration => &IncidentPolicy { idle_timeout: DAY, ..SINGLE_FINDING },
            Self::WebAttack | Self::ProtocolAbuse => {
                &IncidentPolicy { remote_sources: RemoteSources::MinorIfMany, ..SINGLE_FINDING }
            }
            Self::Other(_) => &DEFAULT,
        }
    }
}

impl IncidentPolicy {
    /// The time without a finding after which an incident closes, or is discarded if it is not open.
    pub fn get_idle_timeout(&self, scope: IncidentScope, is_open: bool) -> Micros {
        match self.local_idle_timeout {
            _ if scope.is_network_wide => NETWORK_IDLE_TIMEOUT,
            Some(timeout) if scope.is_source_local => timeout,
            _ if is_open => self.idle_timeout,
            _ => PENDING_IDLE_TIMEOUT,
        }
    }

    /// The evidence of a finding whose observation has `observation_weight`.
    pub(crate) fn weigh_finding(&self, observation_weight: f32, is_from_model: bool) -> f32 {
        match self.weighting {
            // A model's verdict on one flow is no fact, so it needs as many flows as for any other kind.
            Weighting::PerFinding if is_from_model => observation_weight / DEFAULT.open_threshold,
            Weighting::PerFinding => 1.0,
            Weighting::PerFlow { small_flow } if observation_weight <= 1.0 => small_flow,
            Weighting::PerFlow { .. } => observation_weight,
        }
    }

    /// The severity, from 1 to 3. The kind sets the highest one, and the evidence whether it is reached.
    pub(crate) fn compute_severity(&self, inputs: &SeverityInputs) -> u8 {
        let is_remote = !inputs.scope.is_source_local;
        let is_widespread = inputs.scope.is_network_wide || (is_remote && inputs.source_count > MAX_TARGETED_SOURCES);
        let is_background = match self.remote_sources {
            RemoteSources::Unlimited => false,
            RemoteSources::MinorIfMany => is_widespread,
            RemoteSources::Minor => is_widespread || (is_remote && inputs.is_destination_local),
        };
        if is_background || inputs.strong_evidence < self.notify_factor * self.open_threshold {
            3
        } else if self.is_critical_if_verified && !is_remote && inputs.is_source_verified {
            1
        } else {
            2
        }
    }
}
