//! Traffic as flows: readers, writers and features.
//!
//! [`Inputs`] reads captures and logs and passes [`Observation`]s of [`Flow`]s to a [`Sink`]. A [`Meter`]
//! groups packets into flows as Zeek does; log rows come from [`logs::LogReader`], and exporters' records from
//! [`netflow`]. A [`features::FeatureExtractor`] turns each observation into a model's input row, for both training and
//! detection. The meter's protocol analyzers add [`facts`] to a flow, and its [`standard`] accumulators compute other
//! tools' feature sets. [`FlowWriter`] writes flows.

mod addr;
mod analyzers;
mod batch;
mod capacity;
mod capture;
mod clock;
mod error;
pub mod facts;
pub mod features;
mod flags;
mod flow;
mod generational_cache;
mod input;
pub mod logs;
mod meter;
pub mod netflow;
mod observation;
mod packet_filter;
mod service;
mod skipped;
pub mod standard;
mod timeline;
mod wire;
pub mod writer;

pub use addr::{Addr, LocalNetworks, Mac, parse_network};
pub use analyzers::get_registered_domain;
pub use batch::ObservationBatch;
pub use capacity::{CappedTable, EvictionCounts};
pub use clock::ClockCorrections;
pub use error::{Error, Result};
pub use flow::{ConnState, ExtraFields, Flow, FlowEndpoint, Protocol};
pub use generational_cache::GenerationalCache;
pub use input::{InputBatch, InputFormat, Inputs, OutputMode, ReadSettings, ReadSummary, ReorderBuffer};
pub use meter::{Meter, MeterCounts};
pub use observation::{Observation, PreviousCounters, ProgressSink, Sink, Stage};
pub use packet_filter::PacketFilter;
pub use service::Service;
pub use skipped::{SkipCounts, SkipReason};
pub use timeline::{AlignedTime, Timeline};
pub use wire::LinkType;
pub use writer::{ColumnValues, FlowColumn, FlowColumns, FlowWriter, PcapngWriter, TextFormat};
