//! From observations of flows to incidents.
//!
//! A [`Detector`] takes batches of observations from any source, and returns a [`DetectionBatch`] for each. It computes
//! each observation's features and passes them to the detectors: the model, the device [`Baselines`] and the protocol
//! checks. Their findings, unless an [`AllowRule`] suppresses them, are aggregated into incidents under the
//! [`IncidentPolicy`] of each [`IncidentKind`]. Each change to an incident is an [`Event`] with a self-contained
//! [`Incident`] snapshot.
//!
//! The same observations give the same events, however they are batched.
//!
//! ```
//! use flowwarden_detect::{Detector, IncidentKind, load_built_in_model};
//! use flowwarden_flows::Inputs;
//!
//! let mut capture = Vec::new();
//! flowwarden_simulate::record_smart_home().write_pcap(&mut capture)?;
//! let mut detector = Detector::new(load_built_in_model()?)?;
//! let alerts = detector.find_alerts(Inputs::parse_bytes(capture)?);
//! assert!(alerts.iter().any(|alert| alert.incident.kind == IncidentKind::Scan));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod advice;
mod allow;
mod baseline;
mod bound_model;
pub mod channel;
mod checkpoint;
mod class_kinds;
mod context_stage;
mod detector;
mod detectors;
pub mod display;
mod error;
pub mod export;
mod finding;
mod finding_stage;
mod history;
mod incidents;
mod indicators;
mod kind;
mod policy;
mod results;
mod rule;
mod sampler;
mod scoring_stage;

pub use allow::{AllowRule, Expiry, HostMatcher, RuleDirection};
pub use baseline::{Baselines, Destination, Device, DeviceRecord, Drift, LearningMode, ServedService};
pub use bound_model::{BoundModel, bind_model, find_feature_set, list_feature_fields};
pub use class_kinds::list_class_kinds;
pub use detector::{Detector, DetectorCounts, ProcessedBatch};
pub use detectors::model::load_built_in_model;
pub use error::{Error, Result};
pub use history::HistoryRow;
pub use incidents::{BlockTarget, Change, Endpoint, Event, Evidence, Incident, Offender, Party, Reason, Targets};
pub use indicators::IndicatorSet;
pub use kind::IncidentKind;
pub use policy::{IncidentPolicy, IncidentScope};
pub use results::DetectionBatch;
pub use rule::{Rule, RuleSet};
pub use sampler::{SampledFlow, TrafficBucket};
