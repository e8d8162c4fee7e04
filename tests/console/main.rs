//! The store, the console, retraining and many sites, through the binary.

mod api;
mod browser;
mod devices;
mod investigation;
mod retraining;
mod sensor;
mod sites;
mod support;
