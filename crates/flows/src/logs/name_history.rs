//! The names that addresses have had. A log's flow is read after its end, and takes the name of its start.

use std::sync::Arc;

use flowwarden_common::time::Micros;
use smallvec::SmallVec;

use crate::{Addr, GenerationalCache};

const MAX_ADDRESSES: usize = 32_768;
const MAX_NAMES_PER_ADDRESS: usize = 8;

/// A name, or the lack of one, from some time on.
type NameChange = (Micros, Option<Arc<str>>);

pub struct NameHistory(pub GenerationalCache<Addr, SmallVec<[NameChange; 1]>>);

impl NameHistory {
    pub fn new() -> Self {
        Self(GenerationalCache::new(MAX_ADDRESSES))
    }

    /// Records that `addr` has `name` from `time` on.
    pub fn set_name(&mut self, addr: Addr, time: Micros, name: Option<&str>) {
        let changes = self.0.get_or_insert_with(addr, SmallVec::new);
        match changes.last_mut() {
            Some((since, latest)) if latest.as_deref() == name => *since = time.min(*since),
            _ => changes.push((time, name.map(Into::into))),
        }
        if changes.len() > MAX_NAMES_PER_ADDRESS {
            // The oldest remaining name stands for those before it.
            changes[0].0 = changes.remove(0).0;
        }
    }

    pub fn get_name(&self, addr: Addr, time: Micros) -> Option<Arc<str>> {
        self.0.get(&addr)?.iter().rfind(|(since, _)| *since <= time)?.1.clone()
    }
}
