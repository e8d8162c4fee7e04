//! Collecting NetFlow and IPFIX over UDP.

use std::net::{SocketAddr, UdpSocket};
use std::time::Instant;

use flowwarden_common::time::{MINUTE, Micros, SECOND, get_wall_time};
use flowwarden_flows::netflow::{Collector, FlowJoiner, Record};
use flowwarden_flows::{OutputMode, ReadSettings, ReorderBuffer};

use super::{POLL_INTERVAL, SourceSender, SourceTask};
use crate::{Error, InputConfig, Result};

/// Flows are buffered and sorted for this long before they are emitted.
const REORDER_INTERVAL: Micros = 2 * SECOND;

pub fn open_collector(addr: SocketAddr, input: &InputConfig, settings: &ReadSettings) -> Result<SourceTask> {
    let listen = || {
        let socket = UdpSocket::bind(addr)?;
        // Exporters send in bursts. The kernel caps the size at its own limit.
        _ = socket2::SockRef::from(&socket).set_recv_buffer_size(usize::from(input.buffer_mib) << 20);
        socket.set_read_timeout(Some(POLL_INTERVAL)).map(|()| socket)
    };
    let socket = listen().map_err(Error::from_io(format!("listen on {addr}")))?;
    let (allowed, needs_one_clock) = (input.exporters.clone(), settings.mode == OutputMode::Observations);
    let (mut collector, mut joiner, mut reorder_buffer) =
        (Collector::default(), FlowJoiner::default(), ReorderBuffer::new(settings.clone()));
    Ok(Box::new(move |sender| {
        let (mut datagram, start, mut flushed_at, mut refused) = (vec![0; 65_536], Instant::now(), 0, 0);
        let (mut flushed_clock, mut clock_advanced_at) = (0, start);
        while sender.flush() {
            let received = socket.recv_from(&mut datagram);
            let now = start.elapsed().as_micros() as Micros;
            let callback = &mut |flow| reorder_buffer.push(flow, sender);
            match received {
                Ok((_, from))
                    if !allowed.is_empty()
                        && !allowed.iter().any(|network| network.contains(&from.ip().to_canonical())) =>
                {
                    refused += 1;
                    if refused == 1 {
                        tracing::warn!("{} is not a listed exporter; its datagrams are counted and dropped", from.ip());
                    }
                }
                Ok((length, from)) => collector.decode(from, &datagram[..length], &mut |record| {
                    joiner.push(now, if needs_one_clock { correct_clock_offset(record) } else { record }, callback);
                }),
                Err(_) => {}
            }
            joiner.release_due(now, callback);
            if now - flushed_at >= REORDER_INTERVAL {
                flushed_at = now;
                reorder_buffer.flush(clock_advanced_at.elapsed(), sender);
                if std::mem::replace(&mut flushed_clock, reorder_buffer.now()) != reorder_buffer.now() {
                    clock_advanced_at = Instant::now();
                }
                sender.set_clock_corrections(reorder_buffer.clock_corrections());
                report_skipped(&collector, &joiner, sender);
            }
            sender.update_counts(|counts| (counts.netflow, counts.refused_datagrams) = (collector.counts(), refused));
        }
        joiner.flush(&mut |flow| reorder_buffer.push(flow, sender));
        reorder_buffer.finish(sender);
        report_skipped(&collector, &joiner, sender);
        Ok(())
    }))
}

fn report_skipped(collector: &Collector, joiner: &FlowJoiner, sender: &SourceSender) {
    let mut skipped = collector.get_skip_counts();
    skipped.add_all(&joiner.skipped);
    sender.set_read_counts(collector.counts().records - joiner.skipped.total(), skipped);
    sender.update_counts(|counts| counts.timeouts = joiner.timeouts);
}

/// Shifts a record by the exporter's clock offset, in whole minutes. Otherwise one wrong clock would make the flows of
/// all other exporters look hours old.
fn correct_clock_offset(mut record: Record) -> Record {
    let offset = (get_wall_time() - record.exported) / MINUTE * MINUTE;
    for time in [&mut record.start, &mut record.end, &mut record.exported] {
        *time = (*time + offset).max(0);
    }
    record
}
