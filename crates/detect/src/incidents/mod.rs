//! Aggregates findings into incidents, and emits an event for each change.

mod forgery;
mod offenders;
mod risk;
mod sketches;
mod snapshot;
mod state;
mod stats;
mod tracker;

pub use self::snapshot::{BlockTarget, Change, Endpoint, Event, Evidence, Incident, Offender, Party, Reason, Targets};
pub use self::state::IncidentState;
pub use self::tracker::{EventSink, IncidentTracker};
