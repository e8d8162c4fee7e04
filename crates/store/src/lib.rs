//! A sensor's results and its operator's reviews, in one directory.
//!
//! A [`Store`] is a connection to the directory's SQLite database; any number of threads and processes may hold one.
//! A detector's results arrive as a [`SiteUpdate`]. A sensor writes through a [`Recorder`], which also returns the
//! console's allow rules and block requests. A [`ModelRegistry`] keeps the retrained models beside the database. This
//! crate never calls a detector, the firewall or the network.
//!
//! ```
//! use flowwarden_store::{IncidentFilter, LOCAL, SiteUpdate, Store};
//!
//! let directory = tempfile::tempdir()?;
//! let store = Store::create(directory.path())?;
//! store.apply_update(LOCAL, &SiteUpdate::default())?;
//! assert_eq!(store.list_sites(None)?[0].name, LOCAL);
//! assert!(store.list_incidents(&IncidentFilter::default())?.is_empty());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod actions;
mod database;
mod device_notes;
mod devices;
mod error;
mod history;
mod incidents;
mod models;
mod overview;
mod recorder;
mod retention;
mod rules;
mod sample;
mod search;
mod update;

pub use actions::{Action, ActionRequest, ActionType};
pub use database::{DATABASE_FILE, Store};
pub use device_notes::DeviceChange;
pub use devices::StoredDevice;
pub use error::{Error, Result};
pub use history::{ChannelSummary, HistoryFilter, HistoryPage};
pub use incidents::{Review, Status, StoredIncident};
pub use models::{ModelCard, ModelRegistry};
pub use overview::{Bucket, IncidentCount, Site, SiteDrift};
pub use recorder::Recorder;
pub use retention::Retention;
pub use rules::StoredRule;
pub use sample::StoredSample;
pub use search::IncidentFilter;
pub use update::{ActiveBlock, BlockingMode, Health, SiteUpdate};

/// The site of a sensor that writes to the store itself.
pub const LOCAL: &str = "local";
/// The site of the files that are read into a live sensor's store.
pub const FILES: &str = "files";
/// Retraining learns from this many of the latest incidents that were marked true or false.
pub const MAX_REVIEWED_INCIDENTS: u32 = 2000;
