//! What the decoder and the shards report to the annotator, and the order in which it must receive that.

use std::collections::VecDeque;

use flowwarden_common::time::Micros;

use crate::analyzers::AnalyzerEvent;
use crate::wire::arp::Claim;
use crate::{Addr, Mac, Observation};

/// The capacity that a queue keeps after a burst.
const MAX_IDLE_CAPACITY: usize = 8192;

/// An open flow: the index of its table among those of all shards, and its slot there.
#[derive(Clone, Copy)]
pub struct FlowHandle {
    pub table: u16,
    pub slot: u32,
}

/// The first packet of a connection.
pub struct FirstPacket {
    pub time: Micros,
    pub now: Micros,
    /// These two have the sender first.
    pub addrs: [Addr; 2],
    pub macs: [Option<Mac>; 2],
    pub is_reply: bool,
    /// See [`super::PacketContext::parent_depth`].
    pub parent_depth: Option<u8>,
}

pub enum Event {
    ConnectionOpened(FlowHandle, FirstPacket),
    /// A flow of a standard set has opened inside `connection`.
    StandardFlowOpened {
        flow: FlowHandle,
        connection: FlowHandle,
    },
    /// An observation that lacks its annotations. Without a handle, it has none.
    Observed(Option<FlowHandle>, Observation),
    /// The packets that follow with this parent depth are inside the tunnel `id`.
    TunnelEntered {
        depth: u8,
        id: u64,
    },
    Analyzed {
        now: Micros,
        event: AnalyzerEvent,
    },
    Arp {
        time: Micros,
        now: Micros,
        claim: Claim,
        destination: Option<Mac>,
    },
    /// A public address has used a protocol that routers do not forward.
    OnLink(Addr),
}

/// The cause of an event. The order of causes is the order of events, and does not depend on the number of shards.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct EventCause {
    /// The meter's clock.
    pub now: Micros,
    pub kind: CauseKind,
    /// The sequence number of the packet; for a timer, of its flow's first packet.
    pub sequence: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum CauseKind {
    StandardTimer,
    ConnectionTimer,
    #[default]
    Packet,
}

pub trait EventSink {
    fn emit(&mut self, event: Event);

    /// Emits [`Event::Observed`]. An observation is large, and a sink may avoid copying it.
    fn observe(&mut self, flow: Option<FlowHandle>, observation: Observation) {
        self.emit(Event::Observed(flow, observation));
    }

    /// Sets the cause of the events that follow.
    fn set_cause(&mut self, _cause: EventCause) {}
}

/// Events in the order of their causes.
#[derive(Default)]
pub struct EventQueue {
    events: VecDeque<(EventCause, Event)>,
    cause: EventCause,
}

impl EventSink for EventQueue {
    fn emit(&mut self, event: Event) {
        self.events.push_back((self.cause, event));
    }

    #[inline]
    fn set_cause(&mut self, cause: EventCause) {
        self.cause = cause;
    }
}

/// Moves the events of `queues` to `sink` in the order of their causes. Among equal causes, earlier queues come first.
pub fn merge_queues(queues: &mut [EventQueue], sink: &mut impl EventSink) {
    let peek_cause = |queue: &EventQueue| queue.events.front().map(|&(cause, _)| cause);
    let mut causes: Vec<_> = queues.iter().map(peek_cause).collect();
    while let Some((_, index)) = causes.iter().enumerate().filter_map(|(index, &cause)| Some((cause?, index))).min() {
        let (_, event) = queues[index].events.pop_front().expect("its cause was read");
        causes[index] = peek_cause(&queues[index]);
        sink.emit(event);
    }
    for queue in queues {
        queue.events.clear();
        queue.events.shrink_to(MAX_IDLE_CAPACITY);
    }
}
