//! The dialogue inside a connection, which is visible whether or not it is encrypted.

use flowwarden_common::time::Micros;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::columns::define_fact_group;
use super::value::{Fact, define_named_enum};
use super::{FactType, FactValue};

define_named_enum! {
    /// One of a flow's two endpoints.
    Side {
        /// The originator.
        Orig = "orig",
        /// The responder.
        Resp = "resp",
    }
}

define_named_enum! {
    /// What the first bytes of a payload look like.
    Content {
        /// Printable text.
        Text = "text",
        /// Anything else, encrypted data included.
        Binary = "binary",
        /// The banner, prompt or output of a command shell.
        Shell = "shell",
        /// An ELF or PE program, or a script with an interpreter line.
        Executable = "executable",
        /// An archive, a PDF or office document, or a database file.
        Archive = "archive",
        /// A password file or a private key.
        Credentials = "credentials",
    }
}

define_fact_group! {
    /// The messages of a TCP or UDP flow.
    ///
    /// A *message* is the payload that one side sends until the other side sends or half a second passes. An *exchange*
    /// starts with a message after such a pause, its *request*; the *reply* is what the other side then sends. The
    /// opening messages are not an exchange. Retransmissions do not count.
    Dialogue in dialogue {
        /// Who sent the first payload; `None` if the start of the connection was not seen.
        "first_speaker" => first_speaker: Option<Side>,
        /// The first messages that were seen.
        "first_messages" => first_messages: Messages,
        /// All messages of the originator.
        "orig_messages" => orig_messages: u32,
        /// All messages of the responder.
        "resp_messages" => resp_messages: u32,
        /// The originator's content, if no analyzer knows the protocol.
        "orig_content" => orig_content: Option<Content>,
        /// The responder's content, if no analyzer knows the protocol.
        "resp_content" => resp_content: Option<Content>,
        /// The exchanges.
        "exchanges" => exchanges: u32,
        /// The exchanges in which the responder asks.
        "resp_exchanges" => resp_exchanges: u32,
        /// The exchanges that have a reply.
        "answered_exchanges" => answered_exchanges: u32,
        /// The exchanges whose interval is within a fifth of the interval before. The first cannot be.
        "regular_exchanges" => regular_exchanges: u32,
        /// The exchanges whose request has the size of the one before, within a tenth. The first cannot have.
        "same_size_exchanges" => same_size_exchanges: u32,
        /// The geometric mean of the intervals between the starts of exchanges.
        "exchange_period" => period: Option<Micros>,
        /// The mean size of a request.
        "request_bytes" => request_bytes: Option<u32>,
        /// The mean size of a reply.
        "reply_bytes" => reply_bytes: Option<u32>,
    }
}

/// One message of a [`Dialogue`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// Who sent it.
    pub sender: Side,
    /// Its payload bytes.
    pub size: u32,
    /// The milliseconds since the previous payload, or since the flow's first packet.
    pub gap_ms: u32,
}

/// At most [`Messages::CAPACITY`] messages. In a log each is `SENDER:SIZE:GAP`, as in `o:517:21,r:4096:30`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Message>", into = "Vec<Message>")]
pub struct Messages(pub(crate) SmallVec<[Message; 4]>);

impl Messages {
    /// The number of messages that are kept: a TLS handshake, and four requests with their replies.
    pub const CAPACITY: usize = 12;
}

impl std::ops::Deref for Messages {
    type Target = [Message];

    fn deref(&self) -> &[Message] {
        &self.0
    }
}

impl From<Vec<Message>> for Messages {
    fn from(messages: Vec<Message>) -> Self {
        Self(messages.into_iter().take(Self::CAPACITY).collect())
    }
}

impl From<Messages> for Vec<Message> {
    fn from(messages: Messages) -> Self {
        messages.0.into_vec()
    }
}

impl Fact for Messages {
    const TYPE: FactType = FactType::Text;
    const IS_REQUIRED: bool = false;

    fn to_value(&self) -> Option<FactValue<'_>> {
        let (mut text, mut digits) = (String::with_capacity(16 * self.len()), itoa::Buffer::new());
        for message in self.iter() {
            text.push_str(if message.sender == Side::Orig { "o:" } else { "r:" });
            text.push_str(digits.format(message.size));
            text.push(':');
            text.push_str(digits.format(message.gap_ms));
            text.push(',');
        }
        text.pop()?;
        Some(FactValue::Text(text.into()))
    }

    fn from_value(value: FactValue) -> Option<Self> {
        let FactValue::Text(text) = value else { return None };
        let parse_message = |item: &str| {
            let (sender, numbers) = match item.split_at_checked(2)? {
                ("o:", numbers) => (Side::Orig, numbers),
                ("r:", numbers) => (Side::Resp, numbers),
                _ => return None,
            };
            let (size, gap_ms) = numbers.split_once(':')?;
            Some(Message { sender, size: size.parse().ok()?, gap_ms: gap_ms.parse().ok()? })
        };
        text.split(',').take(Self::CAPACITY).map(parse_message).collect::<Option<_>>().map(Self)
    }
}
