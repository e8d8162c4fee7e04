//! Training on traffic: the layer that joins the packet code to the machine learning code.
//!
//! [`traffic`] converts captures and Zeek logs to labelled tables. A [`scenario::Scenario`] is a recording with ground
//! truth, on which a model is scored by incident. [`built_in`] and [`channels`] train the models that ship in the
//! binary, [`retrain`] adapts a model to an operator's reviews and [`adapt`] to a network's benign traffic, and [`trials`]
//! measures what short captures cannot.
//!
//! ```
//! use flowwarden_training::scenario::{IncidentScore, Scenario, SensorView};
//!
//! let recording = flowwarden_simulate::record_smart_home();
//! let scenario = Scenario::from_recording("smart home".into(), &recording, SensorView::Capture)?;
//! let score = IncidentScore::evaluate(&flowwarden_detect::load_built_in_model()?.into(), &scenario)?;
//! assert!(score.found > 0 && score.false_alerts == 0);
//! # Ok::<(), flowwarden_training::Error>(())
//! ```

pub mod adapt;
pub mod built_in;
pub mod channels;
mod error;
pub mod retrain;
pub mod scenario;
pub mod traffic;
pub mod trials;
mod truth;

pub use error::{Error, Result};
