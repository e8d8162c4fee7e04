//! Meters the frames that other packets carry, and counts the content that cannot be read.

use super::events::Event;
use super::{Meter, PacketContext, compute_fixed_hash};
use crate::wire::ip::Datagram;
use crate::wire::link::{self, Frame};
use crate::wire::transport::Segment;
use crate::wire::{Malformed, tunnel, wifi};
use crate::{Service, Sink};

pub(super) const MAX_TUNNEL_DEPTH: u8 = 4;
/// Most UDP flows use this port, and are not probed for frames.
const DNS_PORT: u16 = 53;

impl Meter {
    /// Meters a UDP packet, and then the frame inside it, if there is one.
    #[inline(never)]
    pub(super) fn process_udp(
        &mut self,
        context: &PacketContext,
        datagram: &Datagram,
        segment: &Segment,
        sink: &mut dyn Sink,
    ) -> Result<(), Malformed> {
        let (mut inner, mut service) = (Ok(None), Service::None);
        let tunneled = tunnel::decapsulate_udp(segment.dst_port, segment.payload);
        if tunneled.is_some() || (segment.src_port != DNS_PORT && segment.dst_port != DNS_PORT) {
            let carrier = self.carriers.get_carrier(context.time, datagram, segment);
            if let Some((service, frame)) = tunneled {
                (carrier.service, inner) = (service, Ok(Some(frame)));
            } else {
                let is_local = |addr| self.local.contains(addr, || self.neighbors.is_on_link(addr));
                carrier.probe_payload(segment, || is_local(datagram.src) && is_local(datagram.dst));
                if let Some(encapsulation) = carrier.encapsulation {
                    match encapsulation.get_skip_reason(carrier.server_port) {
                        Some(reason) => self.skipped.add(reason, 1),
                        None => {
                            (carrier.service, inner) =
                                (Service::Mirror, encapsulation.decode(segment.payload).map(Some))
                        }
                    }
                }
            }
            service = carrier.service;
        }
        self.dispatch_segment(context, datagram, segment, service, sink);
        match inner? {
            Some(frame) => {
                self.process_inner_frame(&PacketContext { parent_depth: Some(context.depth), ..*context }, frame, sink)
            }
            None => Ok(()),
        }
    }

    /// Meters the frame that `datagram` carries directly. Such a tunnel has no flow, so its id is that of its ends.
    #[inline(never)]
    pub(super) fn process_ip_tunnel(
        &mut self,
        context: &PacketContext,
        datagram: &Datagram,
        inner: Frame,
        sink: &mut dyn Sink,
    ) -> Result<(), Malformed> {
        let id = compute_fixed_hash((datagram.src.min(datagram.dst), datagram.src.max(datagram.dst)));
        self.pool.add_link_event(self.clock.now(), Event::TunnelEntered { depth: context.depth, id }, sink);
        self.process_inner_frame(&PacketContext { parent_depth: Some(context.depth), ..*context }, inner, sink)
    }

    #[inline(never)]
    fn process_inner_frame(
        &mut self,
        context: &PacketContext,
        inner: Frame,
        sink: &mut dyn Sink,
    ) -> Result<(), Malformed> {
        if context.depth == MAX_TUNNEL_DEPTH {
            return Err(Malformed);
        }
        self.process_uncommon_frame(&PacketContext { depth: context.depth + 1, ..*context }, inner, sink)
    }

    /// Handles a frame that is neither IP nor ARP.
    #[inline(never)]
    pub(super) fn process_other_frame(
        &mut self,
        context: &PacketContext,
        frame: Frame,
        sink: &mut dyn Sink,
    ) -> Result<(), Malformed> {
        if frame.ethertype != link::AGGREGATE {
            self.skipped.add(frame.get_skip_reason(), 1);
            return Ok(());
        }
        let mut rest = Some(frame.body);
        while let Some(subframes) = rest {
            let subframe;
            (subframe, rest) = wifi::split_subframe(subframes)?;
            self.packet_count += u64::from(rest.is_some());
            self.process_inner_frame(context, subframe, sink)?;
        }
        Ok(())
    }
}
