//! The running service.
//!
//! A [`Config`] and [`SensorOptions`] create a [`Sensor`]: a detector, and the firewall, store and outputs that consume
//! its results. It processes files with [`Sensor::run_files`], or [`LiveSources`] with [`Sensor::run_live`] until a stop
//! signal. A [`VisibilityCheck`] reports whether a capture point sees the devices' traffic. With a broker, the work is
//! split between [`publish_live_inputs`] at each site and [`run_worker`] anywhere.
//!
//! ```
//! let config: flowwarden_sensor::Config = toml::from_str("learning_hours = 48")?;
//! assert_eq!(config.learning_hours, 48);
//! config.check()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod checkpoint;
mod config;
mod error;
mod faults;
mod live;
mod metrics;
mod monitor;
mod publish;
mod queued_writer;
mod responder;
mod run_live;
mod sensor;
mod signals;
mod state;
mod visibility;
mod worker;

pub use config::{Config, InputConfig};
pub use error::{Error, Result};
pub use live::{InputCounts, LiveSources, LogPositions, Losses};
pub use publish::publish_live_inputs;
pub use queued_writer::QueuedWriter;
pub use responder::EventFormat;
pub use sensor::{BlockingMode, Sensor, SensorOptions};
pub use signals::Signals;
pub use visibility::{VisibilityCheck, VisibilityProblem};
pub use worker::run_worker;
