//! What a model did on a network's benign traffic.

use serde::{Deserialize, Serialize};

/// The result of running a model on benign traffic that it was not fitted to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrafficCheck {
    /// The duration of that traffic.
    pub hours: f64,
    /// The alerts that the model raised on it.
    pub false_alerts: usize,
    /// The incidents in it that had enough evidence for a block.
    pub false_blocks: usize,
}

impl TrafficCheck {
    /// A shorter check says too little about a network.
    pub const MIN_HOURS: f64 = 1.0;

    /// Whether the check was long enough, and the model would have blocked nothing.
    pub fn is_passed(&self) -> bool {
        self.hours >= Self::MIN_HOURS && self.false_blocks == 0
    }
}
