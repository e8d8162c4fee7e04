//! Batches of observations, as a worker takes them from the broker.
#![no_main]

// The crate around it would bring a network stack to compile.
#[allow(dead_code)]
#[path = "../../crates/cluster/src/wire.rs"]
mod wire;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut observations = Vec::new();
    if wire::decode_batch(bytes, &mut observations).is_some() {
        flowwarden_fuzz::consume_observations(bytes, observations);
    }
});
