//! The columns of a standard feature set's row, with the labels in that tool's form.

use flowwarden_common::time::{Micros, to_civil_time};

use super::ColumnVisitor;
use super::digits::{write_addr, write_integer};
use crate::standard::{CicRevision, ColumnType, StandardRow, StandardSet};
use crate::{Flow, FlowEndpoint};

#[inline(always)]
pub(super) fn visit_standard_columns(visitor: &mut impl ColumnVisitor, flow: &Flow, row: &StandardRow) {
    let ends = if row.is_reversed { [&flow.resp, &flow.orig] } else { [&flow.orig, &flow.resp] };
    for (column, &value) in row.set.columns().iter().zip(&row.values) {
        match column.column_type {
            ColumnType::Integer => visitor.visit_integer(column.name, (!value.is_nan()).then_some(value as i64)),
            ColumnType::Real => visitor.visit_double(column.name, value),
            ColumnType::Source => visitor.visit_addr(column.name, ends[0].addr),
            ColumnType::Destination => visitor.visit_addr(column.name, ends[1].addr),
            ColumnType::FlowId => visitor.visit_literal(column.name, "string", &format_flow_id(flow, ends, row.set)),
            ColumnType::Timestamp => visitor.visit_literal(column.name, "string", &format_timestamp(flow.start)),
        }
    }
}

/// `class` is `benign` for normal traffic, and `None` if the rows are not labelled.
pub(super) fn visit_standard_labels(visitor: &mut impl ColumnVisitor, set: StandardSet, class: Option<&str>) {
    let spell_benign = |spelling| class.map(|class| if class == "benign" { spelling } else { class });
    match (set, class) {
        (StandardSet::Cicflowmeter(revision), _) => {
            let placeholder = if revision == CicRevision::Latest { "NeedManualLabel" } else { "No Label" };
            visitor.visit_text("Label", "string", spell_benign("BENIGN").unwrap_or(placeholder));
        }
        (StandardSet::Netflow(_), Some(class)) => {
            visitor.visit_integer("Label", Some((class != "benign").into()));
            visitor.visit_text("Attack", "string", spell_benign("Benign").unwrap_or_default());
        }
        (StandardSet::PacketSequence(_), Some(class)) => visitor.visit_text("label", "string", class),
        (_, None) => {}
    }
}

/// The older revisions order the addresses by their bytes, which Java compares as signed.
fn format_flow_id(flow: &Flow, mut ends: [&FlowEndpoint; 2], set: StandardSet) -> Vec<u8> {
    let [source, destination] = ends.map(|end| end.addr.to_octets().map(u8::cast_signed));
    if set != StandardSet::Cicflowmeter(CicRevision::Latest) && source > destination {
        ends.reverse();
    }
    let mut text = Vec::with_capacity(64);
    for end in ends {
        write_addr(&mut text, end.addr);
        text.push(b'-');
    }
    for number in [ends[0].port, ends[1].port, flow.protocol.0.into()] {
        write_integer(&mut text, number.into());
        text.push(b'-');
    }
    text.pop();
    text
}

/// CICFlowMeter's format, here in UTC. With `strftime` it would take a tenth of a row's time.
fn format_timestamp(time: Micros) -> [u8; 22] {
    let (time, mut text) = (to_civil_time(time), *b"dd/mm/yyyy hh:mm:ss AM");
    let [century, year] = [time.year() / 100, time.year() % 100].map(|part| part as i8);
    let fields = [time.day(), time.month(), century, year, (time.hour() + 11) % 12 + 1, time.minute(), time.second()];
    for (offset, value) in [0, 3, 6, 8, 11, 14, 17].into_iter().zip(fields.map(i8::unsigned_abs)) {
        (text[offset], text[offset + 1]) = (b'0' + value / 10, b'0' + value % 10);
    }
    text[20] = if time.hour() < 12 { b'A' } else { b'P' };
    text
}

#[cfg(test)]
mod tests {
    use flowwarden_common::time::{MAX_TIMESTAMP, format_time};
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn timestamps_equal_those_of_strftime(time in 0..MAX_TIMESTAMP) {
            let text = super::format_timestamp(time);
            prop_assert_eq!(String::from_utf8_lossy(&text), format_time(time, "%d/%m/%Y %I:%M:%S %p"));
        }
    }
}
