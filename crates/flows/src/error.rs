//! Input and output errors.

use std::io;

use crate::standard::StandardSet;

/// The number of failures that an error lists.
const MAX_LISTED_FAILURES: usize = 10;

/// The result of reading traffic.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An input that cannot be used, or an output that failed. `input` is the file's name.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages document the variants")]
pub enum Error {
    #[error("cannot read {input}")]
    Read { input: String, source: io::Error },
    #[error("{input} is empty")]
    Empty { input: String },
    #[error("{input} is neither a capture (pcap, pcapng) nor a flow log (Zeek, Suricata EVE or nfdump)")]
    Unrecognized { input: String },
    #[error("{input} is {format}, which is not read\n  {advice}")]
    Unsupported { input: String, format: &'static str, advice: &'static str },
    #[error("{input} starts as a protocol log, and has flows too\n  name it by itself")]
    MixedLog { input: String },
    #[error("{input} is a flow log, and the feature set {set} is computed from packets\n  give a capture instead")]
    NeedsPackets { input: String, set: StandardSet },
    #[error("{message}")]
    Unread { message: String },
    #[error("{input} has no column `{column}`, which a Zeek conn log needs")]
    MissingColumn { input: String, column: &'static str },
    #[error("{input} holds no capture or Zeek conn log")]
    EmptyDirectory { input: String },
    #[error(
        "{input} has link type {link}, which is not supported\n  \
         capture on an Ethernet, Wi-Fi, PPP, raw IP or loopback interface, or on `any`"
    )]
    LinkType { input: String, link: u32 },
    #[error("{input}, line {line}: {message}")]
    Row { input: String, line: u64, message: String },
    #[error("{input}, line {line} is longer than the limit of {limit} bytes")]
    LongLine { input: String, line: u64, limit: usize },
    #[error("cannot write the output")]
    Output(#[source] io::Error),
}

impl Error {
    /// The message, with that of its cause.
    pub(crate) fn describe(&self) -> String {
        std::error::Error::source(self).map_or_else(|| self.to_string(), |source| format!("{self}: {source}"))
    }

    /// The error that lists `failures`, if there are any.
    pub fn from_failures(failures: &[String]) -> Option<Self> {
        let message = match failures {
            [] => return None,
            [only] => only.clone(),
            _ => {
                let listed = &failures[..failures.len().min(MAX_LISTED_FAILURES)];
                let rest = if listed.len() < failures.len() { "\n  and so on" } else { "" };
                format!("{} files were not read in full:\n  {}{rest}", failures.len(), listed.join("\n  "))
            }
        };
        Some(Self::Unread { message })
    }
}
