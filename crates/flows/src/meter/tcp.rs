//! The state of a TCP connection, tracked as Zeek tracks it so that states, histories and byte counts agree.

use super::coverage::Coverage;
use super::history::History;
use crate::ConnState;
use crate::wire::transport::{ACK, FIN, RST, SYN, Segment};

/// A SYN or RST further than this from the expected sequence number is ignored when bytes are counted.
const MAX_SEQUENCE_JUMP: i64 = 1 << 20;

#[derive(Clone, Copy, Default, PartialEq)]
enum EndpointState {
    #[default]
    Inactive,
    SynSent,
    /// Seen only from the middle of the connection.
    Partial,
    Established,
    Closed,
    Reset,
}

/// One endpoint. Positions are relative to its SYN, observed or inferred, which is at 0.
#[derive(Clone, Default)]
struct TcpEndpoint {
    state: EndpointState,
    previous: EndpointState,
    sent_fin: bool,
    first_seq: u32,
    /// One past the last position sent.
    sent: i64,
    /// One past the last position that the peer acknowledged.
    acked: i64,
    received: Coverage,
    /// The sequence numbers of its latest SYN, FIN and RST.
    last_flag_seqs: [u32; 3],
    gaps: u32,
    retransmissions: u32,
    zero_windows: u32,
}

/// Both endpoints; the originator is side 0.
#[derive(Clone, Default)]
pub struct TcpTracker {
    endpoints: [TcpEndpoint; 2],
    pub missed_bytes: u64,
    /// The connection is closed, and is kept only for late packets.
    pub is_finished: bool,
}

impl TcpEndpoint {
    fn reset_sequence(&mut self, first_seq: u32, sent: i64) {
        (self.first_seq, self.sent, self.acked, self.received) = (first_seq, sent, 0, Coverage::starting_at(1));
    }

    /// The position of a sequence number, taken to lie within 2 GB of `near`.
    #[inline]
    fn to_relative_position(&self, seq: u32, near: i64) -> i64 {
        near + i64::from(seq.wrapping_sub(self.first_seq).wrapping_sub(near as u32) as i32)
    }

    fn set_state(&mut self, state: EndpointState) {
        if state != self.state {
            (self.previous, self.state) = (self.state, state);
        }
    }

    #[inline]
    fn is_closed(&self) -> bool {
        matches!(self.state, EndpointState::Closed | EndpointState::Reset)
    }

    /// Whether it is established, or has closed from that state.
    fn is_synchronized(&self) -> bool {
        self.state == EndpointState::Established
            || (self.state == EndpointState::Closed && self.previous == EndpointState::Established)
    }

    fn is_idle(&self) -> bool {
        matches!(self.state, EndpointState::Inactive | EndpointState::Partial)
    }
}

impl TcpTracker {
    /// Whether both sides have closed, so that further packets do not lengthen the connection.
    #[inline]
    pub fn are_both_closed(&self) -> bool {
        self.endpoints[0].is_closed() && self.endpoints[1].is_closed()
    }

    /// Whether a SYN still waits for any answer.
    pub fn is_attempt(&self) -> bool {
        self.endpoints[0].state == EndpointState::SynSent && self.endpoints[1].state == EndpointState::Inactive
    }

    /// Whether the responder was seen to accept the connection.
    pub fn was_accepted(&self) -> bool {
        let resp = &self.endpoints[1];
        resp.state == EndpointState::Established || resp.previous == EndpointState::Established
    }

    /// Whether this SYN starts a new connection on the same addresses and ports.
    pub fn is_reused_by(&self, segment: &Segment) -> bool {
        let [orig, resp] = &self.endpoints;
        if segment.has_flag(ACK) && orig.state != EndpointState::Inactive {
            return false;
        }
        if self.is_attempt() && !segment.has_flag(ACK) && self.is_acknowledged_syn(segment) {
            return false;
        }
        let opener = if segment.has_flag(ACK) { resp } else { orig };
        orig.is_closed() || resp.is_closed() || segment.seq != opener.first_seq
    }

    /// Whether this SYN is the one that the originator's SYN-ACK has acknowledged.
    pub fn is_acknowledged_syn(&self, segment: &Segment) -> bool {
        let resp = &self.endpoints[1];
        resp.received.next == 1 && segment.seq == resp.first_seq
    }

    /// Makes the sender of a lone SYN-ACK the responder. With `has_syn`, the handshake is complete.
    pub fn swap_roles(&mut self, has_syn: bool) {
        self.endpoints.reverse();
        self.endpoints[1].set_state(EndpointState::Established);
        if has_syn {
            self.endpoints[0].set_state(EndpointState::Established);
        }
    }

    /// Processes a segment from `side`.
    #[inline]
    pub fn update(&mut self, side: usize, segment: &Segment, history: &mut History) {
        let [orig, resp] = &mut self.endpoints;
        let (endpoint, peer) = if side == 0 { (orig, resp) } else { (resp, orig) };
        let (syn, fin, rst) = (segment.has_flag(SYN), segment.has_flag(FIN), segment.has_flag(RST));
        let payload = i64::from(segment.payload.length);
        let data = if rst { 0 } else { payload };
        let span = data + i64::from(syn) + i64::from(fin);

        match endpoint.state {
            EndpointState::Inactive if !syn => endpoint.reset_sequence(segment.seq.wrapping_sub(1), 1),
            EndpointState::Inactive | EndpointState::Partial | EndpointState::Established if syn => {
                endpoint.reset_sequence(segment.seq, 1)
            }
            EndpointState::SynSent if syn && segment.seq != endpoint.first_seq => {
                endpoint.reset_sequence(segment.seq, 1)
            }
            _ => {}
        }
        let position = endpoint.to_relative_position(segment.seq, endpoint.sent);

        record_flags(side, segment, endpoint, history);
        if segment.window == 0 && !rst && peer.state != EndpointState::Closed && endpoint.state != EndpointState::Reset
        {
            history.add_logarithmic(side, b'W', &mut endpoint.zero_windows);
        }

        let mut acked = 0;
        if segment.has_flag(ACK) {
            if peer.state == EndpointState::Inactive {
                peer.reset_sequence(segment.ack.wrapping_sub(1), 0);
            } else {
                acked = peer.to_relative_position(segment.ack, peer.acked);
                let broken = segment.ack == 0 && acked - peer.acked > MAX_SEQUENCE_JUMP;
                if !rst && !broken {
                    peer.acked = peer.acked.max(acked);
                }
            }
        }

        let advance = position + span - endpoint.sent;
        if !((syn || rst) && advance.abs() > MAX_SEQUENCE_JUMP) && endpoint.state != EndpointState::Reset {
            if advance > 0 {
                endpoint.sent += advance;
            } else if payload > 0 {
                history.add_logarithmic(side, b'T', &mut endpoint.retransmissions);
            }
        }
        endpoint.sent_fin |= fin;

        if segment.flags & (SYN | FIN | RST) != 0 || endpoint.state == EndpointState::Inactive {
            let was_closed = endpoint.is_closed();
            change_state(side, segment, endpoint, peer);
            if endpoint.is_closed() && !was_closed {
                self.is_finished |=
                    endpoint.state == EndpointState::Reset || peer.is_closed() || peer.state == EndpointState::Inactive;
            }
        }

        // Data that was acknowledged and never seen is a gap, unless a sequence number may be wrong.
        let acked_data = if peer.sent_fin { acked.min(peer.sent - 1) } else { acked };
        if acked_data > peer.received.next {
            let is_reliable = endpoint.is_synchronized() && peer.is_synchronized();
            peer.received.skip_to(acked_data, |length| {
                if is_reliable {
                    self.missed_bytes += length as u64;
                    history.add_logarithmic(1 - side, b'G', &mut peer.gaps);
                }
            });
        }
        if data > 0 {
            let from = position + i64::from(syn);
            endpoint.received.add(from..from + data);
        }
    }

    /// Whether the SYN of either side was seen.
    pub fn has_handshake(&self) -> bool {
        let is_opening = |state| matches!(state, EndpointState::SynSent | EndpointState::Established);
        self.endpoints.iter().any(|endpoint| is_opening(endpoint.state) || is_opening(endpoint.previous))
    }

    /// The offset of a payload in the stream of `side`, after [`Self::update`] has processed its segment.
    #[inline]
    pub fn get_stream_offset(&self, side: usize, segment: &Segment) -> i64 {
        let endpoint = &self.endpoints[side];
        endpoint.to_relative_position(segment.seq, endpoint.sent) + i64::from(segment.has_flag(SYN)) - 1
    }

    /// The payload bytes that `side` sent, by sequence numbers.
    pub fn payload_bytes(&self, side: usize) -> u64 {
        let (endpoint, peer) = (&self.endpoints[side], &self.endpoints[1 - side]);
        let is_aborted_attempt = endpoint.state == EndpointState::Reset
            && endpoint.previous == EndpointState::SynSent
            && peer.state == EndpointState::Inactive;
        if is_aborted_attempt && endpoint.received.next <= 1 {
            return 0;
        }
        (endpoint.sent.max(endpoint.acked) - 1 - i64::from(endpoint.sent_fin)).max(0) as u64
    }

    pub fn conn_state(&self, history: &str) -> ConnState {
        use EndpointState::*;
        let [orig, resp] = &self.endpoints;
        let no_data = || self.payload_bytes(0) == 0 && self.payload_bytes(1) == 0;
        let syn_then_reset = || {
            let mut letters = history.trim_start_matches('^').chars();
            letters.next() == Some('S') && letters.find(|letter| "HAFGIQR".contains(*letter)) == Some('R')
        };
        match (orig.state, resp.state) {
            (SynSent, Reset) => ConnState::Rej,
            (Reset, Reset) if no_data() => ConnState::Rej,
            (_, Reset) if orig.is_idle() => ConnState::Rstrh,
            (_, Reset) => ConnState::Rstr,
            (Reset, _) if resp.is_idle() && syn_then_reset() => ConnState::Rstos0,
            (Reset, _) if resp.is_idle() => ConnState::Oth,
            (Reset, _) => ConnState::Rsto,
            (Closed, Closed) => ConnState::Sf,
            (Closed, _) if resp.is_idle() => ConnState::Sh,
            (Closed, _) => ConnState::S2,
            (_, Closed) if orig.is_idle() => ConnState::Shr,
            (_, Closed) => ConnState::S3,
            (SynSent, Inactive) if !history.starts_with('H') => ConnState::S0,
            (Established, Established) => ConnState::S1,
            _ => ConnState::Oth,
        }
    }
}

#[inline]
fn record_flags(side: usize, segment: &Segment, endpoint: &mut TcpEndpoint, history: &mut History) {
    let (letter, flag_index, seq) = match segment.flags & (SYN | FIN | RST) {
        0 if segment.payload.length > 0 => return history.add_once(side, b'D'),
        0 if segment.has_flag(ACK) => return history.add_once(side, b'A'),
        0 => return,
        SYN => (if segment.has_flag(ACK) { b'H' } else { b'S' }, 0, segment.seq),
        FIN => (b'F', 1, segment.seq.wrapping_add(segment.payload.length)),
        RST => (b'R', 2, segment.seq),
        _ if segment.has_flag(FIN) && segment.has_flag(RST) => return history.add_once(side, b'I'),
        _ => return history.add_once(side, b'Q'),
    };
    if std::mem::replace(&mut endpoint.last_flag_seqs[flag_index], seq) == seq {
        history.add_once(side, letter)
    } else {
        history.add(side, letter)
    }
}

fn change_state(side: usize, segment: &Segment, endpoint: &mut TcpEndpoint, peer: &mut TcpEndpoint) {
    use EndpointState::*;
    let (syn, fin, rst) = (segment.has_flag(SYN), segment.has_flag(FIN), segment.has_flag(RST));
    match endpoint.state {
        Reset => return,
        // After FINs both ways, a RST changes nothing.
        Closed if peer.state == Closed => return,
        Inactive if syn && side == 0 => endpoint.set_state(SynSent),
        Inactive if syn => {
            if peer.state == SynSent {
                peer.set_state(Established);
            }
            endpoint.set_state(Established);
        }
        Inactive if !fin && !rst => {
            let acks_a_syn_early = side == 1 && segment.payload.length == 0 && peer.state == SynSent;
            if !acks_a_syn_early {
                endpoint.set_state(if segment.has_flag(ACK) && peer.state == Established {
                    Established
                } else {
                    Partial
                });
            }
        }
        Partial if syn && !segment.has_flag(ACK) && peer.state == Inactive => endpoint.set_state(SynSent),
        // FIN, RST and then the other FIN is an ordinary close.
        Partial | Established if fin && !rst && peer.state == Reset && peer.previous == Closed => {
            peer.set_state(Closed)
        }
        _ => {}
    }
    if rst {
        endpoint.set_state(Reset);
    } else if fin {
        endpoint.set_state(Closed);
    }
}
