//! The operator's commands, through the binary.

mod attribution;
mod baseline;
#[cfg(target_os = "linux")]
mod blocking;
mod capacity;
#[cfg(target_os = "linux")]
mod capturing;
mod channels;
#[cfg(target_os = "linux")]
mod clocks;
mod deploying;
mod detect;
mod devices;
#[cfg(target_os = "linux")]
mod fault_injection;
mod feature_sets;
mod fixtures;
mod indicators;
mod input_variants;
mod inputs;
#[cfg(target_os = "linux")]
mod limits;
#[cfg(target_os = "linux")]
mod live;
#[cfg(target_os = "linux")]
mod live_inputs;
mod manual;
#[cfg(target_os = "linux")]
mod network;
#[cfg(target_os = "linux")]
mod outputs;
#[cfg(target_os = "linux")]
mod processes;
mod protocols;
mod readme;
mod real;
#[cfg(target_os = "linux")]
mod receiver;
#[cfg(target_os = "linux")]
mod state;
mod support;
