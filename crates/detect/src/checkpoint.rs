//! The state that lets a detector continue after a restart.
//!
//! Both parts are JSON with named fields, so that a later release can add fields with defaults.

use std::io;

use flowwarden_common::time::Micros;
use flowwarden_flows::Timeline;
use flowwarden_flows::features::Context;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Detector;
use crate::channel::SavedChannels;
use crate::incidents::IncidentState;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct SavedIncidents<T, I> {
    version: u32,
    timeline: T,
    /// In the order of their creation.
    incidents: Vec<I>,
}

#[derive(Serialize, Deserialize)]
struct SavedContext<C> {
    version: u32,
    /// When it was saved, on the timeline.
    time: Micros,
    context: C,
    #[serde(default)]
    channels: SavedChannels,
}

fn parse_versioned<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    if serde_json::from_slice::<Header>(bytes)?.version > VERSION {
        return Err(io::Error::other("a later release of flowwarden wrote it"));
    }
    Ok(serde_json::from_slice(bytes)?)
}

impl Detector {
    /// Serializes the timeline, and the open and pending incidents with their evidence.
    pub fn save_incidents(&self) -> io::Result<Vec<u8>> {
        let (timeline, incidents) = (&self.context.extractor.timeline, self.findings.incidents.list_states());
        Ok(serde_json::to_vec(&SavedIncidents { version: VERSION, timeline, incidents })?)
    }

    /// Restores the output of [`Self::save_incidents`] into a detector that has seen no traffic.
    pub fn restore_incidents(&mut self, bytes: &[u8]) -> io::Result<()> {
        let saved: SavedIncidents<Timeline, IncidentState> = parse_versioned(bytes)?;
        self.context.extractor.timeline = saved.timeline;
        self.findings.incidents.restore(saved.incidents, self.get_timeline_time());
        Ok(())
    }

    /// Serializes the history of hosts and channels. It is much larger than the incidents, and may be saved less often.
    pub fn save_context(&self) -> io::Result<Vec<u8>> {
        let (time, context) = (self.get_timeline_time(), &self.context.extractor.context);
        let channels = self.findings.detectors.channels.tracker.save();
        Ok(serde_json::to_vec(&SavedContext { version: VERSION, time, context, channels })?)
    }

    /// Restores the output of [`Self::save_context`], after the incidents that were saved with it or later.
    pub fn restore_context(&mut self, bytes: &[u8]) -> io::Result<()> {
        let saved: SavedContext<Context> = parse_versioned(bytes)?;
        if saved.time > self.get_timeline_time() {
            return Err(io::Error::other("it is newer than the saved incidents"));
        }
        self.context.extractor.context = saved.context;
        self.findings.detectors.channels.tracker.restore(saved.channels);
        Ok(())
    }

    fn get_timeline_time(&self) -> Micros {
        self.context.extractor.timeline.now().map_or(0, |time| time.now)
    }
}
