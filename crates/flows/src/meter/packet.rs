//! A decoded packet, and the queue in which such packets move to a shard's thread.

use flowwarden_common::time::Micros;

use crate::wire::PacketSlice;
use crate::wire::ip::Datagram;
use crate::wire::transport::{self, Segment};
use crate::{Mac, Service};

/// The metadata of a packet, carried through tunnel decapsulation.
#[derive(Clone, Copy, Default)]
pub struct PacketContext<'a> {
    pub time: Micros,
    pub macs: [Option<&'a [u8; 6]>; 2],
    pub vlan: u16,
    /// The number of tunnels and aggregates around it.
    pub depth: u8,
    /// The `depth` of the packet that tunnels it.
    pub parent_depth: Option<u8>,
}

impl PacketContext<'_> {
    /// The MAC addresses of the sender and of the receiver.
    #[inline]
    pub fn get_macs(&self) -> [Option<Mac>; 2] {
        self.macs.map(|mac| mac.copied().map(Mac))
    }
}

/// A packet that belongs to a flow.
pub struct MeteredPacket<'a> {
    pub context: &'a PacketContext<'a>,
    /// The meter's clock, which a late packet does not move back.
    pub now: Micros,
    /// The number of metered packets before it.
    pub sequence: u64,
    /// The index of its file.
    pub input: u32,
    /// The service of its UDP flow if that carries other frames, and otherwise [`Service::None`].
    pub tunnel: Service,
    pub datagram: &'a Datagram<'a>,
    pub segment: &'a Segment<'a>,
}

/// Copies of packets.
#[derive(Default)]
pub struct PacketQueue {
    headers: Vec<QueuedHeader>,
    /// The captured bodies of the datagrams, concatenated.
    bodies: Vec<u8>,
}

struct QueuedHeader {
    time: Micros,
    now: Micros,
    sequence: u64,
    input: u32,
    macs: [Option<[u8; 6]>; 2],
    vlan: u16,
    depth: u8,
    parent_depth: Option<u8>,
    tunnel: Service,
    /// Its body has no bytes.
    datagram: Datagram<'static>,
    captured_length: u32,
}

impl PacketQueue {
    pub fn len(&self) -> usize {
        self.headers.len()
    }

    #[inline]
    pub fn push(&mut self, packet: &MeteredPacket) {
        let &MeteredPacket { context, now, sequence, input, tunnel, datagram, .. } = packet;
        let &PacketContext { time, macs, vlan, depth, parent_depth } = context;
        let &Datagram { src, dst, protocol, hop_limit, length, body, .. } = datagram;
        self.bodies.extend_from_slice(body.bytes);
        let (captured_length, body) = (body.bytes.len() as u32, PacketSlice { bytes: &[], length: body.length });
        self.headers.push(QueuedHeader {
            time,
            now,
            sequence,
            input,
            macs: macs.map(Option::<&_>::copied),
            vlan,
            depth,
            parent_depth,
            tunnel,
            datagram: Datagram { src, dst, protocol, hop_limit, length, fragment: None, body },
            captured_length,
        });
    }

    /// Removes every packet, and passes each to `callback`.
    #[inline]
    pub fn drain(&mut self, mut callback: impl FnMut(&MeteredPacket)) {
        let mut rest = &self.bodies[..];
        for header in &self.headers {
            let &QueuedHeader { time, now, sequence, input, vlan, depth, parent_depth, tunnel, mut datagram, .. } =
                header;
            (datagram.body.bytes, rest) = rest.split_at(header.captured_length as usize);
            let segment = &transport::decode(&datagram).expect("it was decoded before it was queued");
            let context =
                &PacketContext { time, macs: header.macs.each_ref().map(Option::as_ref), vlan, depth, parent_depth };
            callback(&MeteredPacket { context, now, sequence, input, tunnel, datagram: &datagram, segment });
        }
        self.headers.clear();
        self.bodies.clear();
    }
}
