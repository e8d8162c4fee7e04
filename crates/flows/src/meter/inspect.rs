//! Connects the meter to the protocol analyzers.

use super::PacketContext;
use super::connection::Connection;
use crate::analyzers::service::{recognize_tcp_service, recognize_udp_service};
use crate::analyzers::{Context, Inspector, Payload, Probe, SharedTables, is_echo};
use crate::facts::Side;
use crate::wire::transport::{RST, Segment};
use crate::{Protocol, Service};

/// Looks for the service in one payload, and returns whether it was found. `inspections_left` must be positive.
pub(super) fn recognize_service(connection: &mut Connection, segment: &Segment) -> bool {
    if segment.payload.bytes.is_empty() {
        return false;
    }
    connection.service = match connection.key.protocol() {
        Protocol::TCP => recognize_tcp_service(segment),
        _ => recognize_udp_service(segment),
    };
    let is_found = connection.service != Service::None;
    connection.inspections_left = if is_found { 0 } else { connection.inspections_left - 1 };
    is_found
}

/// Passes a payload from `side` to the flow's inspector, after the connection has counted its packet.
#[inline]
pub(super) fn inspect_payload(
    connection: &mut Connection,
    tables: &mut SharedTables,
    packet: &PacketContext,
    side: usize,
    segment: &Segment,
    is_service_new: bool,
) {
    let (protocol, sender) = (connection.key.protocol(), Side::ALL[side]);
    // The payload of a reset is a diagnostic, and no part of the stream.
    if !(protocol.has_ports() || is_echo(protocol, segment.src_port)) || (segment.has_flag(RST) && !is_service_new) {
        return;
    }
    let offset = (protocol == Protocol::TCP).then(|| connection.tcp.get_stream_offset(side, segment));
    if is_service_new || connection.inspector.as_ref().is_none_or(|inspector| inspector.is_active()) {
        let (service, ports) = (connection.service, [connection.port(0), connection.port(1)]);
        let probe = Probe { protocol, service, ports, sender, bytes: segment.payload.bytes };
        let payload = Payload { probe, length: segment.payload.length, offset: offset.unwrap_or(0), is_service_new };
        let mut context = Context {
            time: packet.time,
            sender_mac: packet.get_macs()[0],
            icmp_header: (segment.src_port, segment.seq),
            ..create_context(connection, tables)
        };
        let create_inspector =
            || Box::new(Inspector::new(connection.start, protocol != Protocol::TCP || connection.tcp.has_handshake()));
        connection.inspector.get_or_insert_with(create_inspector).analyze(&payload, &mut context);
    }
    // Queries and announcements have facts of their own, and no dialogue.
    let has_dialogue =
        protocol.has_ports() && !matches!(connection.service, Service::Dns | Service::Dhcp | Service::Ssdp);
    if let Some(inspector) = connection.inspector.as_mut().filter(|_| has_dialogue) {
        inspector.count_payload(sender, packet.time, offset, segment.payload.length);
    }
}

/// Completes the facts of a connection that has ended.
#[inline]
pub(super) fn finish_inspection(connection: &mut Connection, tables: &mut SharedTables) {
    let mut context = create_context(connection, tables);
    if let Some(inspector) = &mut connection.inspector {
        inspector.finish(&mut context);
    }
}

#[inline]
fn create_context<'a>(connection: &Connection, tables: &'a mut SharedTables) -> Context<'a> {
    Context {
        tables,
        time: connection.last_seen,
        addrs: [connection.addr(0), connection.addr(1)],
        orig_mac: connection.macs[0],
        sender_mac: None,
        icmp_header: (0, 0),
    }
}
