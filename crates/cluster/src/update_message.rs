//! The message in which a worker publishes a site's update.

use std::io::Read;

use bytes::Bytes;
use flate2::Compression;
use flate2::bufread::{GzDecoder, GzEncoder};
use flowwarden_store::SiteUpdate;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::RetryResult;
use crate::deduplicator::EmittedIncident;

const MAX_DECOMPRESSED_BYTES: u64 = 64 << 20;

/// A site's update, and the state that another worker needs to resume after it.
#[derive(Default, Serialize, Deserialize)]
pub struct UpdateMessage {
    pub update: SiteUpdate,
    #[serde(rename = "place")]
    pub offset: StreamOffset,
    /// The incidents that are open.
    #[serde(rename = "told")]
    pub emitted: Vec<EmittedIncident>,
}

/// An offset in the stream of flows.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct StreamOffset {
    /// The creation time of the stream that the sequence numbers belong to.
    pub stream: i64,
    /// The batch from which a replay rebuilds the context.
    pub context_from: u64,
    /// The last batch whose events have all been published.
    pub done: u64,
}

/// Encodes `value` as gzipped JSON.
pub fn encode_message(value: &impl Serialize) -> RetryResult<Bytes> {
    let mut compressed = Vec::new();
    GzEncoder::new(&serde_json::to_vec(value)?[..], Compression::new(2)).read_to_end(&mut compressed)?;
    Ok(compressed.into())
}

pub fn decode_message<T: DeserializeOwned>(compressed: &[u8]) -> RetryResult<T> {
    let mut text = Vec::new();
    GzDecoder::new(compressed).take(MAX_DECOMPRESSED_BYTES).read_to_end(&mut text)?;
    Ok(serde_json::from_slice(&text)?)
}
