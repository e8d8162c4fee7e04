//! Zeek's state and history for a flow of which only the counters and the union of each side's TCP flags are known.

use crate::wire::transport::{ACK, FIN, PSH, RST, SYN};
use crate::{ConnState, Flow, Protocol};

/// Sets the state and history of `flow`. `flags` are the originator's and the responder's, if the exporter provides
/// them.
pub(crate) fn infer_state_and_history(flow: &mut Flow, flags: Option<[u8; 2]>) {
    let replied = flow.resp.packets.or(flow.resp.ip_bytes).or(flow.resp.bytes) > Some(0);
    let (state, history) = match (flow.protocol, flags.filter(|flags| flags != &[0, 0])) {
        (Protocol::UDP, _) if replied => (Some(ConnState::Sf), "Dd".into()),
        (Protocol::UDP, _) => (Some(ConnState::S0), "D".into()),
        (Protocol::TCP, Some(flags)) => (Some(infer_tcp_state(flags, replied)), infer_tcp_history(flags).collect()),
        (Protocol::TCP, None) => (None, "".into()),
        _ => (Some(ConnState::Oth), "".into()),
    };
    (flow.state, flow.history) = (state, history);
}

/// The letters in their typical order, since the flags do not show which side closed first.
fn infer_tcp_history([orig, resp]: [u8; 2]) -> impl Iterator<Item = char> {
    // A RST or a SYN-ACK carries an acknowledgement of its own.
    let acknowledges =
        |flags: u8, has_syn: bool| flags & ACK != 0 && (flags & (PSH | FIN) != 0 || (flags & RST == 0 && !has_syn));
    let letters = [
        ('S', orig & SYN != 0),
        ('h', resp & SYN != 0),
        ('A', acknowledges(orig, false)),
        ('D', orig & PSH != 0),
        ('a', acknowledges(resp, resp & SYN != 0)),
        ('d', resp & PSH != 0),
        ('F', orig & FIN != 0),
        ('f', resp & FIN != 0),
        ('R', orig & RST != 0),
        ('r', resp & RST != 0),
    ];
    letters.into_iter().filter_map(|(letter, is_set)| is_set.then_some(letter))
}

fn infer_tcp_state([orig, resp]: [u8; 2], replied: bool) -> ConnState {
    let [syn, accepted] = [orig, resp].map(|flags| flags & SYN != 0);
    match (orig & FIN != 0, resp & FIN != 0) {
        (true, true) => ConnState::Sf,
        _ if resp & RST != 0 && syn => {
            if accepted {
                ConnState::Rstr
            } else {
                ConnState::Rej
            }
        }
        _ if resp & RST != 0 => ConnState::Rstrh,
        _ if orig & RST != 0 && accepted => ConnState::Rsto,
        _ if orig & RST != 0 && syn && !replied => ConnState::Rstos0,
        (true, false) => {
            if accepted {
                ConnState::S2
            } else {
                ConnState::Sh
            }
        }
        (false, true) => {
            if syn {
                ConnState::S3
            } else {
                ConnState::Shr
            }
        }
        _ if syn && accepted => ConnState::S1,
        _ if syn && !replied => ConnState::S0,
        _ => ConnState::Oth,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_flags_map_to_zeek_states_and_histories() {
        for (flags, state, history) in [
            ([SYN, 0], ConnState::S0, "S"),
            ([SYN, RST | ACK], ConnState::Rej, "Sr"),
            ([SYN | RST, SYN | ACK], ConnState::Rsto, "ShR"),
            ([SYN, SYN | ACK], ConnState::S1, "Sh"),
            ([0x1b, 0x1b], ConnState::Sf, "ShADadFf"),
            ([ACK | PSH, ACK], ConnState::Oth, "ADa"),
        ] {
            assert_eq!(
                (infer_tcp_state(flags, flags[1] != 0), infer_tcp_history(flags).collect::<String>()),
                (state, history.into())
            );
        }
    }
}
