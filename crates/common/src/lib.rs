//! Utilities that every other crate may use. Nothing here knows about traffic or machine learning.
//!
//! [`files`] reads within size limits and writes atomically. [`text`] escapes untrusted text. [`time`] and [`dates`]
//! parse and format timestamps. A [`secret::Secret`] refers to a password or a token without containing it.
//! [`unpack`] opens compressed files and archives, and [`parquet_pages`] bounds what a Parquet file can allocate.
//! [`parallel`] maps a stream on several threads, and [`prefetch`] hides memory latency.
//! [`cicflowmeter`] lists column names that the traffic and the machine learning layers share.
//!
//! ```
//! use flowwarden_common::{text, time};
//!
//! assert_eq!(time::parse_instant("1970-01-01 00:01:00"), Some(time::MINUTE));
//! assert_eq!(text::escape_unprintable(b"cam\x1b[2J"), r"cam\x1b[2J");
//! ```

pub mod cicflowmeter;
pub mod dates;
pub mod files;
pub mod hash;
pub mod parallel;
pub mod parquet_pages;
pub mod prefetch;
pub mod secret;
pub mod text;
pub mod time;
pub mod unpack;
