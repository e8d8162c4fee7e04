//! The logs of Zeek, Suricata and nfdump in every layout, and Parquet.
#![no_main]

use flowwarden_fuzz::{consume_observations, parse_observations};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| consume_observations(bytes, parse_observations(bytes)));
