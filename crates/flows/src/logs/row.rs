//! Builds a flow from the cells of a row, in any format.

use compact_str::CompactString;
use flowwarden_common::dates::DateParser;
use flowwarden_common::text::{escape_unprintable, is_missing};
use flowwarden_common::time;

use super::columns::{Column, EndpointColumn, REQUIRED_COLUMNS};
use super::values::{parse_duration, parse_protocol, parse_time};
use crate::facts::{FactIndex, FactType, FactValue, FactsBuilder, NameSource};
use crate::{ConnState, ExtraFields, Flow, FlowEndpoint, Mac, Protocol, Service};

#[derive(Default)]
pub struct FlowBuilder {
    flow: Flow,
    /// One bit for each of [`REQUIRED_COLUMNS`] that has a value.
    filled_columns: u8,
    protocol_number: Option<u8>,
    facts: FactsBuilder,
}

impl FlowBuilder {
    /// Parses one cell. The error describes the expected value.
    pub fn set_cell(&mut self, column: Column, cell: &str, date_parser: &mut DateParser) -> Result<(), &'static str> {
        let cell = cell.trim_ascii();
        if is_missing(cell) {
            return Ok(());
        }
        let flow = &mut self.flow;
        match column {
            Column::Start => flow.start = parse_time(cell, date_parser)?,
            Column::Uid => flow.uid = parse_text(cell),
            Column::Protocol => flow.protocol = parse_protocol(cell).ok_or("tcp, udp, icmp or a protocol number")?,
            // Zeek writes 65535 for a protocol that it does not know.
            Column::ProtocolNumber => self.protocol_number = parse_count(cell)?.try_into().ok(),
            Column::Service => {
                flow.service = Service::from_names(cell);
                if flow.service == Service::Other || !flow.service.name().eq_ignore_ascii_case(cell) {
                    get_extra_mut(flow).service = parse_text(cell);
                }
            }
            Column::Duration => flow.duration = Some(parse_duration(cell).ok_or("a number of seconds")?),
            Column::State => flow.state = Some(ConnState::parse(cell).ok_or("a connection state such as SF")?),
            Column::MissedBytes => flow.missed_bytes = Some(parse_count(cell)?),
            Column::History => flow.history = parse_text(cell),
            Column::TunnelParents | Column::Joined | Column::Label if cell.contains("   ") => {
                let columns = [Column::TunnelParents, Column::Label, Column::DetailedLabel];
                let columns = &columns[usize::from(column == Column::Label)..];
                return columns
                    .iter()
                    .zip(cell.split("   "))
                    .try_for_each(|(&column, part)| self.set_cell(column, part, date_parser));
            }
            Column::TunnelParents | Column::Joined => get_extra_mut(flow).tunnel_parents = parse_text(cell),
            Column::UnknownName => get_extra_mut(flow).unknown_name = parse_text(cell),
            Column::Vlan => flow.vlan = parse_count(cell).ok().and_then(|id| id.try_into().ok()),
            Column::Label => get_extra_mut(flow).label = parse_text(cell),
            // One IoT-23 export splits `C&C-FileDownload` at its dash, leaving the first half in the label's cell.
            Column::DetailedLabel => match &mut get_extra_mut(flow).detailed_label {
                first_half if first_half.is_empty() => *first_half = parse_text(cell),
                first_half => first_half.extend(["-", &parse_text(cell)]),
            },
            Column::Orig(column) => set_endpoint_cell(&mut flow.orig, column, cell)?,
            Column::Resp(column) => set_endpoint_cell(&mut flow.resp, column, cell)?,
            // Another tool's column may have the name of a fact, so a value that does not fit is missing.
            Column::Fact(index) => _ = parse_fact(index, cell).and_then(|value| self.facts.set_value(index, value)),
            Column::Other => {}
        }
        if let Some(index) = REQUIRED_COLUMNS.iter().position(|(required, _)| *required == column) {
            self.filled_columns |= 1 << index;
        }
        Ok(())
    }

    /// The flow, or the name of a required column that has no value.
    pub fn finish(mut self) -> Result<Flow, &'static str> {
        let (_, required) = REQUIRED_COLUMNS.split_last().expect("some columns are required");
        if let Some((_, name)) = required.get(self.filled_columns.trailing_ones() as usize) {
            return Err(name);
        }
        let flow = &mut self.flow;
        if flow.protocol == Protocol::UNKNOWN {
            flow.protocol = self.protocol_number.map_or(Protocol::UNKNOWN, Protocol);
        } else if flow.protocol == Protocol::ICMP && flow.orig.addr.as_v4().is_none() {
            flow.protocol = Protocol::ICMP6;
        }
        flow.facts = self.facts.finish();
        Ok(self.flow)
    }
}

fn set_endpoint_cell(side: &mut FlowEndpoint, column: EndpointColumn, cell: &str) -> Result<(), &'static str> {
    match column {
        EndpointColumn::Addr => side.addr = cell.parse().or(Err("an IP address"))?,
        EndpointColumn::Port => {
            side.port = parse_count(cell).ok().and_then(|port| port.try_into().ok()).ok_or("a port number")?
        }
        EndpointColumn::Local => side.local = cell.starts_with(['T', 't', '1']),
        EndpointColumn::Mac => side.mac = Some(Mac::parse(cell).ok_or("a MAC address")?),
        EndpointColumn::Name => side.name = Some(escape_unprintable(cell.as_bytes()).into()),
        EndpointColumn::NameSource => side.name_source = NameSource::from_name(cell),
        EndpointColumn::Bytes => side.bytes = Some(parse_count(cell)?),
        EndpointColumn::Packets => side.packets = Some(parse_count(cell)?),
        EndpointColumn::IpBytes => side.ip_bytes = Some(parse_count(cell)?),
    }
    Ok(())
}

fn parse_fact(index: FactIndex, cell: &str) -> Option<FactValue<'_>> {
    match index.get_column()?.fact_type {
        FactType::Count => parse_count(cell).ok().map(FactValue::Count),
        FactType::Seconds => time::parse_seconds(cell).map(FactValue::Seconds),
        FactType::Text => Some(FactValue::Text(cell.into())),
    }
}

fn parse_text(cell: &str) -> CompactString {
    escape_unprintable(cell.as_bytes()).as_ref().into()
}

fn get_extra_mut(flow: &mut Flow) -> &mut ExtraFields {
    flow.extra.get_or_insert_default()
}

/// Parses an integer, which a spreadsheet may have written as `12.0`, `12,0` or `1.2E+07`.
fn parse_count(cell: &str) -> Result<u64, &'static str> {
    const EXPECTED: &str = "a whole number without separators";
    cell.parse().or_else(|_| {
        // `12,000` is twelve thousand in some countries and twelve in others.
        let ambiguous =
            cell.rsplit_once([',', '.']).is_some_and(|(_, tail)| tail.len() == 3 && tail.parse::<u16>().is_ok());
        let number: f64 = fast_float2::parse(cell.replacen(',', ".", 1)).or(Err(EXPECTED))?;
        (!ambiguous && number >= 0.0 && number.fract() == 0.0).then_some(number as u64).ok_or(EXPECTED)
    })
}
