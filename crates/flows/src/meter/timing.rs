//! The meter's time: it checks each packet's timestamp, and follows the steps of the clock.

use flowwarden_common::time::{MINUTE, Micros};

use super::Meter;
use crate::Sink;
use crate::clock::{ClockTolerance, Lookahead, MAX_QUIET_GAP, Timing};
use crate::wire::LinkType;

pub(super) const PACKET_TOLERANCE: ClockTolerance = ClockTolerance { span: MINUTE, late_run: 64 };

/// A packet whose timestamp waits to be checked against those of the following packets.
pub(super) struct QueuedPacket {
    time: Micros,
    link: LinkType,
    bytes: Vec<u8>,
    length: u32,
}

impl Meter {
    /// Processes a frame of `length` bytes on the wire, of which `bytes` were captured.
    #[inline]
    pub fn process_packet(&mut self, time: Micros, link: LinkType, bytes: &[u8], length: u32, sink: &mut dyn Sink) {
        self.packet_count += 1;
        if self.clock.try_advance(time, time) {
            self.meter_packet(time, link, bytes, length, sink);
        } else {
            self.queue_packet(QueuedPacket { time, link, bytes: bytes.to_vec(), length }, sink);
        }
    }

    /// Advances the clock without a packet, so that flows on an idle link still time out.
    pub fn tick(&mut self, time: Micros, sink: &mut dyn Sink) {
        self.end_input(sink);
        let timing = self.clock.set(time);
        self.follow_clock(timing, sink);
        self.flush(sink);
    }

    /// Emits the observations that wait for more packets to fill a round of the threads.
    pub fn flush(&mut self, sink: &mut dyn Sink) {
        if self.is_started {
            self.pool.flush(self.clock.now(), sink);
        }
    }

    /// Meters the packets that wait for followers, at the end of a file.
    pub(crate) fn end_input(&mut self, sink: &mut dyn Sink) {
        self.drain_clock(Lookahead::Exhausted { max_gap: MAX_QUIET_GAP }, sink);
        self.flush(sink);
    }

    /// Ends every open flow. The next packet may have any timestamp.
    pub fn finish(&mut self, sink: &mut dyn Sink) {
        self.end_input(sink);
        self.end_flows(self.clock.now(), sink);
        self.clock.reset();
    }

    fn end_flows(&mut self, time: Micros, sink: &mut dyn Sink) {
        if self.is_started {
            self.pool.end_flows(time, sink);
        }
        self.carriers.clear();
        self.is_started = false;
    }

    #[cold]
    fn queue_packet(&mut self, packet: QueuedPacket, sink: &mut dyn Sink) {
        self.clock.push(packet.time, packet.time, packet);
        self.drain_clock(Lookahead::Available, sink);
    }

    #[inline(never)]
    fn drain_clock(&mut self, lookahead: Lookahead, sink: &mut dyn Sink) {
        while let Some((QueuedPacket { time, link, bytes, length }, timing)) = self.clock.pop(lookahead) {
            self.follow_clock(timing, sink);
            let time = if timing == Timing::Outlier { self.clock.now() } else { time };
            self.meter_packet(time, link, &bytes, length, sink);
        }
    }

    /// Starts the timers when the clock starts, and again after it has stepped back.
    fn follow_clock(&mut self, timing: Timing, sink: &mut dyn Sink) {
        if let Timing::SteppedBack { from, is_new_recording } = timing {
            self.end_flows(from, sink);
            if is_new_recording {
                sink.restart();
            }
        }
        if !self.is_started {
            self.is_started = true;
            self.pool.start_at(self.clock.now());
        }
    }
}
