//! Tests of the flow meter, the log readers and the features through the crate's public interface. Packets are built by
//! etherparse, so that header layouts come from an independent implementation.

mod analyzers;
mod containers;
mod exporters;
mod features;
mod links;
mod logs;
mod meter;
mod netflow;
mod protocol_logs;
mod sessions;
mod shards;
mod standard;
mod support;
