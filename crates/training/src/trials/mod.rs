//! Field trials, which measure what a scorecard of short captures cannot: baselines over a week, a large network over a
//! month, the latency of an alert, and how much the rules owe to the captures that score them.

mod autoencoder;
mod baselines;
mod device;
mod latency;
mod left_out;
mod long_run;
mod main_channel;
mod readdressed;

pub use self::baselines::{AUTOENCODER_MARGINS, BaselineTrial, IntrusionResult, run_baseline_trial};
pub use self::latency::{FAST_ATTACKS, measure_alert_latencies};
pub use self::left_out::{CaptureResult, LeftOutCapture, run_left_out_trial};
pub use self::long_run::{LongRunResult, run_long_trial};
pub use self::readdressed::{ReaddressedAttack, run_readdressing_trial};
