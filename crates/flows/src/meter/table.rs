//! A table of open flows: a hash index and a timer wheel.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use flowwarden_common::prefetch::prefetch;
use flowwarden_common::time::{Micros, SECOND};
use hashbrown::HashTable;

use super::connection::FlowKey;
use super::events::{EventSink, FlowHandle};

/// The number of one-second slots in the timer wheel, which exceeds the longest timeout.
const WHEEL_SLOTS: u64 = 4096;
/// The timer of a free entry, which no tick equals.
const UNSET: u64 = 0;

/// What a [`FlowTable`] needs of an open flow.
pub trait TableEntry {
    fn key(&self) -> &FlowKey;
    fn timer_mut(&mut self) -> &mut Timer;
    fn last_seen(&self) -> Micros;
}

/// A flow's position in the timer wheel.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Timer {
    tick: u64,
    /// The sequence number of the flow's first packet, which orders the timers of one tick.
    pub sequence: u64,
}

/// A time that belongs to the flow in `slot`. Their order is the same in any table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FlowTime {
    pub time: Micros,
    /// See [`Timer::sequence`].
    pub sequence: u64,
    pub slot: u32,
}

/// The operations of a [`FlowTable`] that do not depend on the type of its flows.
pub trait FlowIndex {
    fn len(&self) -> usize;
    /// Sets the wheel to `time`. The table must be empty.
    fn start_at(&mut self, time: Micros);
    fn find_earliest_timer(&mut self) -> Option<FlowTime>;
    /// The time of each open flow's last packet.
    fn list_last_activity(&mut self) -> Vec<FlowTime>;
}

/// A [`FlowTable`] with the logic that emits its flows.
pub trait OpenFlows: Send {
    fn get_index(&mut self) -> &mut dyn FlowIndex;
    /// Emits and removes the flow in `slot`.
    fn close_flow(&mut self, slot: u32, at: Micros, events: &mut dyn EventSink);
}

/// The sequence number and the slot of each flow that was scheduled at one tick. Some have since been rescheduled.
#[derive(Clone, Default)]
struct WheelSlot {
    timers: VecDeque<(u64, u32)>,
    is_unsorted: bool,
}

/// Timers are lazy: a packet that postpones a deadline does not touch the wheel, and the connection is rescheduled when
/// its timer fires early. The hash seed is random, against crafted collisions, and no output order depends on it.
pub struct FlowTable<T> {
    /// See [`FlowHandle::table`].
    table_index: u16,
    index: HashTable<(u32, u32)>,
    hasher: foldhash::fast::RandomState,
    connections: Vec<T>,
    free_slots: Vec<u32>,
    wheel: Vec<WheelSlot>,
    /// The time of tick 0. Ticks count from the first packet, so that shifting a capture in time changes nothing.
    start_time: Micros,
    /// The earliest tick that may have timers left.
    tick: u64,
}

/// The 32 bits of a key's hash that the index stores, so that it can grow without reading the connections.
#[derive(Clone, Copy)]
pub struct KeyHash(u32);

impl KeyHash {
    #[inline]
    fn to_u64(self) -> u64 {
        u64::from(self.0) << 32 | u64::from(self.0)
    }
}

impl<T: TableEntry> FlowTable<T> {
    pub fn new(table_index: u16) -> Self {
        Self {
            table_index,
            index: HashTable::new(),
            hasher: Default::default(),
            connections: Vec::new(),
            free_slots: Vec::new(),
            wheel: vec![Default::default(); WHEEL_SLOTS as usize],
            start_time: 0,
            tick: 1,
        }
    }

    #[inline]
    pub fn get_handle(&self, slot: u32) -> FlowHandle {
        FlowHandle { table: self.table_index, slot }
    }

    #[inline]
    pub fn hash(&self, key: &FlowKey) -> KeyHash {
        KeyHash(self.hasher.hash_one(key) as u32)
    }

    #[inline]
    pub fn find(&self, hash: KeyHash, key: &FlowKey) -> Option<u32> {
        let same =
            |&(stored_hash, slot): &(u32, u32)| stored_hash == hash.0 && self.connections[slot as usize].key() == key;
        self.index.find(hash.to_u64(), same).map(|&(_, slot)| slot)
    }

    #[inline]
    pub fn get_mut(&mut self, slot: u32) -> &mut T {
        &mut self.connections[slot as usize]
    }

    /// Adds a connection. The caller must then call [`Self::schedule_by`].
    #[inline]
    pub fn insert(&mut self, hash: KeyHash, connection: T) -> u32 {
        let slot = self.free_slots.pop().unwrap_or(self.connections.len() as u32);
        match self.connections.get_mut(slot as usize) {
            Some(entry) => *entry = connection,
            None => self.connections.push(connection),
        }
        self.index.insert_unique(hash.to_u64(), (hash.0, slot), |&(stored_hash, _)| KeyHash(stored_hash).to_u64());
        slot
    }

    pub fn remove(&mut self, slot: u32) {
        let hash = self.hash(self.connections[slot as usize].key());
        if let Ok(entry) = self.index.find_entry(hash.to_u64(), |&(_, other)| other == slot) {
            entry.remove();
        }
        self.get_mut(slot).timer_mut().tick = UNSET;
        self.free_slots.push(slot);
    }

    /// The earliest time at which [`Self::pop_due`] may return a connection.
    #[inline]
    pub fn next_tick_time(&self) -> Micros {
        self.start_time + self.tick as Micros * SECOND
    }

    /// Ensures that the connection's timer fires no later than the first tick at or after `time`.
    pub fn schedule_by(&mut self, slot: u32, time: Micros) {
        let tick = ((time - self.start_time).max(0) as u64)
            .div_ceil(SECOND as u64)
            .clamp(self.tick, self.tick + WHEEL_SLOTS - 1);
        let timer = self.connections[slot as usize].timer_mut();
        if timer.tick == UNSET || tick < timer.tick {
            timer.tick = tick;
            let WheelSlot { timers, is_unsorted } = &mut self.wheel[(tick % WHEEL_SLOTS) as usize];
            *is_unsorted |= timers.back().is_some_and(|&(sequence, _)| sequence > timer.sequence);
            timers.push_back((timer.sequence, slot));
        }
    }

    /// The next timer that is due by `now`, which is cleared.
    pub fn pop_due(&mut self, now: Micros) -> Option<FlowTime> {
        while self.next_tick_time() <= now {
            if let Some(timer) = self.find_first_timer(self.tick) {
                self.get_mut(timer.slot).timer_mut().tick = UNSET;
                self.wheel[(self.tick % WHEEL_SLOTS) as usize].timers.pop_front();
                return Some(timer);
            }
            // Frees a large slot, or bursts would grow every slot in turn. Shrinking it in place would fragment the
            // heap.
            let expired_slot = &mut self.wheel[(self.tick % WHEEL_SLOTS) as usize];
            if expired_slot.timers.capacity() > 16 {
                *expired_slot = WheelSlot::default();
            }
            self.tick += if self.index.is_empty() { ((now - self.next_tick_time()) / SECOND) as u64 + 1 } else { 1 };
        }
        None
    }

    /// The first timer at `tick`, which is left at the front of its wheel slot.
    #[inline]
    fn find_first_timer(&mut self, tick: u64) -> Option<FlowTime> {
        let WheelSlot { timers, is_unsorted } = &mut self.wheel[(tick % WHEEL_SLOTS) as usize];
        if std::mem::take(is_unsorted) {
            // The stable sort is the one that merges sorted runs.
            timers.make_contiguous().sort();
        }
        loop {
            let &(sequence, slot) = timers.front()?;
            if let Some(&(_, next)) = timers.get(1) {
                prefetch(&self.connections[next as usize]);
            }
            if *self.connections[slot as usize].timer_mut() == (Timer { tick, sequence }) {
                return Some(FlowTime { time: self.start_time + tick as Micros * SECOND, sequence, slot });
            }
            timers.pop_front();
        }
    }
}

impl<T: TableEntry> FlowIndex for FlowTable<T> {
    fn len(&self) -> usize {
        self.index.len()
    }

    fn start_at(&mut self, time: Micros) {
        (self.start_time, self.tick) = (time, 1);
        self.connections.clear();
        self.free_slots.clear();
        for wheel_slot in &mut self.wheel {
            wheel_slot.timers.clear();
        }
    }

    fn find_earliest_timer(&mut self) -> Option<FlowTime> {
        (self.tick..self.tick + WHEEL_SLOTS).find_map(|tick| self.find_first_timer(tick))
    }

    fn list_last_activity(&mut self) -> Vec<FlowTime> {
        let to_activity = |&(_, slot): &(u32, u32)| {
            let flow = &mut self.connections[slot as usize];
            FlowTime { time: flow.last_seen(), sequence: flow.timer_mut().sequence, slot }
        };
        self.index.iter().map(to_activity).collect()
    }
}
