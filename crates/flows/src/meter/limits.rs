//! The operations on all shards together: enforcing capacities, and ending every flow. What they choose does not depend
//! on the shard that a flow is in.

use flowwarden_common::time::Micros;

use super::events::EventSink;
use super::shard::{Shard, TABLES_PER_SHARD};
use super::table::OpenFlows;
use crate::analyzers::SharedTables;
use crate::generational_cache::rotate_together;

/// The table at `position` of each shard that has one.
fn list_tables(shards: &mut [Shard], position: usize) -> Vec<&mut dyn OpenFlows> {
    shards.iter_mut().filter_map(|shard| shard.get_tables().into_iter().nth(position)?).collect()
}

fn count_flows(tables: &mut [&mut dyn OpenFlows]) -> usize {
    tables.iter_mut().map(|table| table.get_index().len()).sum()
}

/// Whether [`evict_flows`] would end any flow.
pub fn has_excess_flows(shards: &mut [Shard], max_flows: usize) -> bool {
    (0..TABLES_PER_SHARD).any(|position| count_flows(&mut list_tables(shards, position)) > max_flows)
}

/// Ends the flows with the earliest timers, until `max_flows` connections and as many flows of a standard set are left.
/// Returns how many it ended.
pub fn evict_flows(shards: &mut [Shard], max_flows: usize, now: Micros, events: &mut dyn EventSink) -> u64 {
    let mut eviction_count = 0;
    for position in 0..TABLES_PER_SHARD {
        let mut tables = list_tables(shards, position);
        let excess_count = count_flows(&mut tables).saturating_sub(max_flows);
        let mut timers: Vec<_> = tables.iter_mut().map(|table| table.get_index().find_earliest_timer()).collect();
        for _ in 0..excess_count {
            let earliest = timers.iter().enumerate().filter_map(|(index, &timer)| Some((timer?, index))).min();
            let (timer, index) = earliest.expect("every open flow has a timer");
            tables[index].close_flow(timer.slot, now, events);
            timers[index] = tables[index].get_index().find_earliest_timer();
        }
        eviction_count += excess_count as u64;
    }
    eviction_count
}

/// Enforces the capacities of the tables that outlive flows.
pub fn limit_histories(shards: &mut [Shard], max_flows: usize) {
    SharedTables::enforce_limits(&mut Vec::from_iter(
        shards.iter_mut().map(|shard| &mut shard.connections.shared_tables),
    ));
    let standard_tables = shards.iter_mut().filter_map(|shard| shard.standard_flows.as_mut());
    rotate_together(&mut Vec::from_iter(standard_tables.map(|flows| flows.get_previous_sources())), max_flows);
}

/// Ends every flow, in the order of their last activity, and forgets the recording.
pub fn end_flows(shards: &mut [Shard], now: Micros, events: &mut dyn EventSink) {
    for position in 0..TABLES_PER_SHARD {
        let (mut tables, mut flows) = (list_tables(shards, position), Vec::new());
        for (index, table) in tables.iter_mut().enumerate() {
            flows.extend(table.get_index().list_last_activity().into_iter().map(|activity| (activity, index)));
        }
        flows.sort_unstable();
        for (activity, index) in flows {
            tables[index].close_flow(activity.slot, now, events);
        }
    }
    for shard in shards {
        shard.connections.shared_tables.clear_history();
        if let Some(flows) = &mut shard.standard_flows {
            flows.get_previous_sources().clear();
        }
    }
}
