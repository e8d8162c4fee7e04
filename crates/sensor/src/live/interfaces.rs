//! Metering the packets of network interfaces.

use std::io::ErrorKind;
use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use flowwarden_common::time::{Micros, SECOND, get_wall_time, is_due};
use flowwarden_flows::{LinkType, Meter, ReadSettings};

use super::packet_buffer::PacketBuffer;
use super::ring::{self, Ring};
use super::{POLL_INTERVAL, SourceSender, SourceTask};
use crate::{Error, InputConfig, Result};

/// The maximum time that the kernel keeps a packet in a block that it has not yet released.
const MAX_KERNEL_DELAY: Micros = SECOND / 8;

struct Interface {
    name: String,
    index: u32,
    rings: Vec<Ring>,
    ring_bytes: usize,
    is_up: bool,
}

/// All interfaces feed one meter, so that the two directions of a tap make one flow.
pub fn open_interfaces(input: &InputConfig, settings: &ReadSettings) -> Result<SourceTask> {
    let mut names = input.interfaces.clone();
    names.sort();
    names.dedup();
    let mut interfaces = names
        .into_iter()
        .map(|name| Interface::open(name, input.fanout.get(), usize::from(input.buffer_mib) << 20))
        .collect::<Result<Vec<_>>>()?;
    let start_buffer = |directory: &PathBuf| {
        PacketBuffer::start(directory, u64::from(input.packet_buffer_mib.get()) << 20)
            .map_err(Error::from_io(format!("keep packets in {}", directory.display())))
    };
    let buffer = input.packet_buffer.as_ref().map(start_buffer).transpose()?;
    let (mut meter, mut merger) = (Meter::new(settings.clone()), PacketMerger { buffer, ..PacketMerger::default() });
    Ok(Box::new(move |sender| {
        let mut checked_at: Option<Instant> = None;
        while sender.flush() {
            if !merger.meter_ready_packets(&mut interfaces, &mut meter, sender) {
                meter.flush(sender);
                sender.flush();
                Ring::wait_for_block(interfaces.iter().flat_map(|interface| &interface.rings), POLL_INTERVAL);
                if !merger.meter_ready_packets(&mut interfaces, &mut meter, sender) {
                    meter.tick(get_wall_time() - 2 * MAX_KERNEL_DELAY, sender);
                }
            }
            if is_due(checked_at, Duration::from_secs(1)) {
                checked_at = Some(Instant::now());
                merger.buffer.iter_mut().for_each(PacketBuffer::flush);
                interfaces.iter_mut().for_each(Interface::refresh_link_state);
                update_counts(&interfaces, &meter, sender);
            }
        }
        // Packets that the kernel has already captured are read; later ones are not.
        std::thread::sleep(POLL_INTERVAL / 2);
        let deadline = Instant::now() + POLL_INTERVAL;
        while merger.meter_ready_packets(&mut interfaces, &mut meter, sender) && Instant::now() < deadline {}
        merger.release_until(Micros::MAX, &mut meter, sender);
        meter.finish(sender);
        merger.buffer.into_iter().for_each(PacketBuffer::finish);
        update_counts(&interfaces, &meter, sender);
        Ok(())
    }))
}

/// Merges the packets of several rings by timestamp. Each ring delivers whole blocks, so without this a tap's
/// replies could precede their requests.
#[derive(Default)]
struct PacketMerger {
    /// The time, link type, range in `bytes` and wire length of each packet.
    packets: Vec<(Micros, LinkType, Range<usize>, u32)>,
    bytes: Vec<u8>,
    buffer: Option<PacketBuffer>,
}

impl PacketMerger {
    /// Meters the packets that are ready. Returns whether there were any.
    fn meter_ready_packets(
        &mut self,
        interfaces: &mut [Interface],
        meter: &mut Meter,
        sender: &mut SourceSender,
    ) -> bool {
        if let [Interface { rings, .. }] = interfaces
            && let [only] = &mut rings[..]
        {
            return only.read_block(|time, link, bytes, length| {
                if let Some(buffer) = &mut self.buffer {
                    buffer.add_packet(time, link, bytes, length);
                }
                meter.process_packet(time, link, bytes, length, sender);
            });
        }
        let (complete_until, before) = (get_wall_time() - MAX_KERNEL_DELAY, self.packets.len());
        for ring in interfaces.iter_mut().flat_map(|interface| &mut interface.rings) {
            let blocks = ring.block_count();
            let mut keep = |time, link, bytes: &[u8], length| {
                self.packets.push((time, link, self.bytes.len()..self.bytes.len() + bytes.len(), length));
                self.bytes.extend(bytes);
            };
            (0..blocks).take_while(|_| ring.read_block(&mut keep)).for_each(drop);
        }
        let had_any = self.packets.len() > before;
        self.release_until(complete_until, meter, sender);
        had_any
    }

    fn release_until(&mut self, until: Micros, meter: &mut Meter, sender: &mut SourceSender) {
        self.packets.sort_by_key(|(time, ..)| *time);
        // After the clock stepped back, packets with future timestamps are released at once.
        let is_ahead = self.packets.last().is_some_and(|(time, ..)| *time > get_wall_time() + SECOND);
        let due = self.packets.partition_point(|(time, ..)| *time <= until || is_ahead);
        for (time, link, range, length) in self.packets.drain(..due) {
            let bytes = &self.bytes[range];
            if let Some(buffer) = &mut self.buffer {
                buffer.add_packet(time, link, bytes, length);
            }
            meter.process_packet(time, link, bytes, length, sender);
        }
        let first = self.packets.iter().map(|(_, _, range, _)| range.start).min().unwrap_or(self.bytes.len());
        if 2 * first >= self.bytes.len() {
            self.bytes.drain(..first);
            self.packets.iter_mut().for_each(|(_, _, range, _)| *range = range.start - first..range.end - first);
        }
    }
}

fn update_counts(interfaces: &[Interface], meter: &Meter, sender: &SourceSender) {
    let skipped = meter.get_skip_counts();
    sender.set_read_counts(meter.counts().packets.saturating_sub(skipped.total()), skipped);
    sender.update_counts(|counts| {
        counts.meter = meter.counts();
        counts.kernel_drops +=
            interfaces.iter().flat_map(|interface| &interface.rings).map(Ring::take_drops).sum::<u64>();
        counts.down_interfaces =
            interfaces.iter().filter(|interface| !interface.is_up).map(|interface| interface.name.clone()).collect();
    });
}

impl Interface {
    fn open(name: String, ring_count: u8, ring_bytes: usize) -> Result<Self> {
        let Some(index) = ring::get_interface_index(&name) else {
            let listed = std::fs::read_to_string("/proc/net/dev").unwrap_or_default();
            let known: Vec<_> = listed.lines().filter_map(|line| Some(line.split_once(':')?.0.trim())).collect();
            return Err(Error::Setting(format!(
                "there is no interface {name:?}\n  this host has: {}",
                known.join(", ")
            )));
        };
        match Ring::open_group(index, ring_count, ring_bytes) {
            Ok(rings) => Ok(Self { name, index, rings, ring_bytes, is_up: true }),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                let program = std::env::current_exe().map_or("flowwarden".into(), |path| path.display().to_string());
                Err(Error::Setting(format!(
                    "capturing on {name} needs CAP_NET_RAW\n  grant it with: sudo setcap cap_net_raw=ep {program}"
                )))
            }
            Err(error) => Err(Error::from_io(format!("capture on {name}"))(error)),
        }
    }

    /// The kernel resumes capture when a link comes back up, but a replugged interface has a new index and needs
    /// new rings.
    fn refresh_link_state(&mut self) {
        let index = ring::get_interface_index(&self.name);
        if let Some(index) = index.filter(|&index| index != self.index)
            && let Ok(rings) = Ring::open_group(index, self.rings.len() as u8, self.ring_bytes)
        {
            (self.index, self.rings) = (index, rings);
        }
        let state = std::fs::read_to_string(format!("/sys/class/net/{}/operstate", self.name)).unwrap_or_default();
        let is_up = index.is_some() && !state.contains("down");
        match (std::mem::replace(&mut self.is_up, is_up), is_up) {
            (true, false) => tracing::warn!("{} is down; waiting for it", self.name),
            (false, true) => tracing::info!("{} is up again", self.name),
            _ => {}
        }
    }
}
