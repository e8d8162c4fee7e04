//! The tables that have a capacity, and what evicting their entries means for detection.

use std::ops::{AddAssign, Index, IndexMut};

use flowwarden_common::text::Thousands;

/// A table with a capacity. `docs/architecture.md` lists the capacities.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "`describe_evictions` documents the variants")]
pub enum CappedTable {
    OpenFlows,
    Fragments,
    Names,
    Neighbors,
    Exporters,
    Context,
    PendingIncidents,
    OpenIncidents,
    Devices,
    ReassemblyBuffers,
    ProtocolEvidence,
    Transactions,
}

impl CappedTable {
    /// Every variant, in declaration order.
    pub const ALL: [Self; 12] = {
        use CappedTable::*;
        [
            OpenFlows,
            Fragments,
            Names,
            Neighbors,
            Exporters,
            Context,
            PendingIncidents,
            OpenIncidents,
            Devices,
            ReassemblyBuffers,
            ProtocolEvidence,
            Transactions,
        ]
    };

    /// Its label in the metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::OpenFlows => "open_flows",
            Self::Fragments => "fragments",
            Self::Names => "names",
            Self::Neighbors => "neighbors",
            Self::Exporters => "exporters",
            Self::Context => "context",
            Self::PendingIncidents => "pending_incidents",
            Self::OpenIncidents => "open_incidents",
            Self::Devices => "devices",
            Self::ReassemblyBuffers => "reassembly_buffers",
            Self::ProtocolEvidence => "protocol_evidence",
            Self::Transactions => "transactions",
        }
    }

    /// A sentence that says what `count` evictions mean for detection.
    pub fn describe_evictions(self, count: u64) -> String {
        let (table, effect) = match self {
            Self::OpenFlows => ("open flows", "each was still inspected, but may be split in two (see `max_flows`)"),
            Self::Fragments => ("incomplete datagrams", "their packets were not inspected"),
            Self::Names => ("host names", "baselines know those hosts by address only, and may report them as new"),
            Self::Neighbors => ("ARP neighbours", "spoofing of those addresses may be missed"),
            Self::Exporters => ("NetFlow exporters and templates", "records are lost until a template is sent again"),
            Self::Context => ("host and channel history", "slow attacks by the least active hosts may be missed"),
            Self::PendingIncidents => ("incidents that are gathering evidence", "slow attacks may be found late"),
            Self::OpenIncidents => ("open incidents", "those were closed early, and may raise a second alert"),
            Self::Devices => ("device baselines", "departures of the newest devices are not found"),
            Self::ReassemblyBuffers => ("reassembly buffers", "messages that span packets were read only in part"),
            Self::ProtocolEvidence => ("protocol evidence", "slow tunnels and guessing may be missed"),
            Self::Transactions => ("logged transactions", "their flows have no protocol facts"),
        };
        format!("the table of {table} was full, and {} were evicted; {effect}", Thousands(count))
    }
}

/// The number of entries evicted from each table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EvictionCounts([u64; CappedTable::ALL.len()]);

impl EvictionCounts {
    /// The sum over all tables.
    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    /// A sentence for each table that has had evictions.
    pub fn describe(&self) -> Vec<String> {
        let tables = CappedTable::ALL.into_iter().filter(|&table| self[table] > 0);
        tables.map(|table| table.describe_evictions(self[table])).collect()
    }
}

impl Index<CappedTable> for EvictionCounts {
    type Output = u64;

    fn index(&self, table: CappedTable) -> &u64 {
        &self.0[table as usize]
    }
}

impl IndexMut<CappedTable> for EvictionCounts {
    fn index_mut(&mut self, table: CappedTable) -> &mut u64 {
        &mut self.0[table as usize]
    }
}

impl AddAssign for EvictionCounts {
    fn add_assign(&mut self, other: Self) {
        for table in CappedTable::ALL {
            self[table] += other[table];
        }
    }
}
