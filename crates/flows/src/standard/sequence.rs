//! The size, direction and inter-arrival time of a flow's first packets. The timeouts are NFStream's.

use std::num::NonZeroU8;
use std::sync::LazyLock;

use flowwarden_common::time::{MINUTE, Micros};
use smallvec::SmallVec;

use super::accumulator::{Accumulator, FlowTotals, Packet, PacketEffect};
use super::{ColumnType, StandardColumn};

pub(super) const DEFAULT_LENGTH: NonZeroU8 = NonZeroU8::new(20).unwrap();
const FLOW_COLUMNS: [StandardColumn; 7] = [
    StandardColumn::real("ts"),
    StandardColumn { name: "src_ip", column_type: ColumnType::Source },
    StandardColumn::integer("src_port"),
    StandardColumn { name: "dst_ip", column_type: ColumnType::Destination },
    StandardColumn::integer("dst_port"),
    StandardColumn::integer("protocol"),
    StandardColumn::integer("packets"),
];
/// The IP length; 1 from the source and -1 to it; the microseconds since the previous packet.
const PACKET_COLUMNS: [&str; 3] = ["size", "direction", "gap"];

/// The columns of a shorter sequence are a prefix of those of a longer one.
pub(super) fn get_columns(length: NonZeroU8) -> &'static [StandardColumn] {
    static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| {
        (1..=u8::MAX).flat_map(|number| PACKET_COLUMNS.map(|prefix| format!("{prefix}_{number}"))).collect()
    });
    static COLUMNS: LazyLock<Vec<StandardColumn>> = LazyLock::new(|| {
        FLOW_COLUMNS.into_iter().chain(NAMES.iter().map(|name| StandardColumn::integer(name))).collect()
    });
    &COLUMNS[..FLOW_COLUMNS.len() + PACKET_COLUMNS.len() * usize::from(length.get())]
}

/// The length of the shortest sequence that has the column with this index; `None` unless that describes a packet.
pub(super) fn get_length_with_column(index: usize) -> Option<NonZeroU8> {
    Some(NonZeroU8::MIN.saturating_add((index.checked_sub(FLOW_COLUMNS.len())? / PACKET_COLUMNS.len()) as u8))
}

pub struct SequenceAccumulator {
    pub length: NonZeroU8,
}

pub struct SequenceEntry {
    size: u32,
    gap: u32,
    is_from_source: bool,
}

impl Accumulator for SequenceAccumulator {
    type State = SmallVec<[SequenceEntry; 4]>;

    const ACTIVE_TIMEOUT: Micros = 30 * MINUTE;

    fn get_idle_timeout(&self) -> Micros {
        2 * MINUTE
    }

    #[inline]
    fn add_packet(&self, state: &mut Self::State, totals: &FlowTotals, side: usize, packet: &Packet) -> PacketEffect {
        if state.len() < usize::from(self.length.get()) {
            let gap = (packet.time - totals.last_seen).clamp(0, u32::MAX.into()) as u32;
            state.push(SequenceEntry { size: packet.datagram.length, gap, is_from_source: side == 0 });
        }
        PacketEffect::Counted
    }

    fn compute_values(&self, state: &Self::State, totals: &FlowTotals) -> Option<Vec<f64>> {
        let column_count = get_columns(self.length).len();
        let mut values = Vec::with_capacity(column_count);
        let ([source_port, destination_port], address) = (totals.ports.map(f64::from), f64::NAN);
        values.extend([totals.start as f64 / 1e6, address, source_port, address, destination_port]);
        values.extend([totals.protocol.0.into(), totals.packet_count() as f64]);
        for entry in state {
            values.extend([entry.size.into(), if entry.is_from_source { 1.0 } else { -1.0 }, entry.gap.into()]);
        }
        values.resize(column_count, 0.0);
        Some(values)
    }
}
