//! The logs of Zeek, Suricata and nfdump.
//!
//! A [`LogLayout`] parses each line into a [`LogRecord`]. A [`RecordRouter`] counts the records, and pairs those of
//! single directions into flows. A [`TransactionJoiner`] adds names and protocol facts to those flows, from the
//! transactions in the same log or in a [`ProtocolLog`] beside it.

mod columns;
mod conn;
mod eve;
mod eve_transactions;
mod fields;
mod join;
mod layout;
mod name_history;
mod nfdump;
mod parquet;
mod reader;
mod router;
mod row;
mod values;
mod zeek_transactions;

pub use self::join::{ProtocolLog, TransactionJoiner, TransactionSource};
pub use self::layout::LogLayout;
pub(crate) use self::parquet::ParquetRows;
pub use self::reader::LogReader;
pub use self::router::{LogCounts, RecordRouter};
pub use self::zeek_transactions::PROTOCOL_LOG_NAMES;
pub use crate::analyzers::logged::Transaction;
use crate::netflow::Record;
use crate::{Flow, SkipReason};

/// The maximum length of a log line.
pub const MAX_LINE_BYTES: usize = 1 << 20;

/// What one line of a log holds.
pub enum LogRecord {
    /// A whole flow.
    Flow(Flow),
    /// An exporter's record, usually of one direction.
    Export(Record),
    /// A protocol's messages within a flow.
    Transaction(Transaction),
    /// Something that is not used.
    Skipped(SkipReason),
}
