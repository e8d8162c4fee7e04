//! Unencrypted remote shells, and implants that are sent over the connection that then controls them.

use flowwarden_flows::facts::{Content, Side};
use flowwarden_flows::{Flow, Protocol};

use super::{Violation, format_endpoints};
use crate::IncidentKind;
use crate::finding::Owner;

/// A terminal's negotiation is shorter than the code that starts a shell.
const MIN_STAGE_BYTES: u32 = 128;
const MIN_PROGRAM_BYTES: u32 = 4096;
/// A device that is sent an update acknowledges it once or twice.
const MIN_ANSWERS: u32 = 4;

pub(super) fn check_content(flow: &Flow) -> Option<Violation> {
    let dialogue = flow.dialogue().filter(|_| flow.protocol == Protocol::TCP)?;
    // Without the handshake, the originator may be the server. A file transfer has messages in one direction only.
    let first_speaker = dialogue.first_speaker.filter(|_| dialogue.orig_messages > 0 && dialogue.resp_messages > 0)?;
    let is_large_opening = |size| dialogue.first_messages.first().is_some_and(|message| message.size >= size);
    let (opening, answer_count) = match first_speaker {
        Side::Orig => (dialogue.orig_content, dialogue.resp_messages),
        Side::Resp => (dialogue.resp_content, dialogue.orig_messages),
    };
    let observed = match (first_speaker, opening) {
        _ if dialogue.orig_content == Some(Content::Shell) => {
            "gave it a command shell; a shell is normally offered by the server, after a login"
        }
        (Side::Orig, Some(Content::Binary))
            if dialogue.resp_content == Some(Content::Shell) && is_large_opening(MIN_STAGE_BYTES) =>
        {
            "got a command shell in return for binary data; a shell normally follows a login"
        }
        (_, Some(Content::Executable)) if is_large_opening(MIN_PROGRAM_BYTES) && answer_count >= MIN_ANSWERS => {
            "held a dialogue that began with a program; a download begins with a request, and then ends"
        }
        _ => return None,
    };
    let (client, server) = format_endpoints(flow);
    Some(Violation {
        kind: IncidentKind::CommandAndControl,
        owner: Owner::Actor(flow.orig.addr),
        description: format!("{client} connected to {server} and {observed}"),
        is_conclusive: true,
    })
}
