//! Bounded reassembly of one direction of a TCP connection.
//!
//! Only the incomplete message at the end of a segment is buffered, and only a few early segments wait for a late one.
//! Where bytes overlap, the first copy counts.

use super::{Analyzer, Chunk, Context, Progress};
use crate::facts::Side;

/// The size at which an incomplete message is parsed as it is.
const MAX_MESSAGE_BYTES: usize = 16 << 10;
/// Segments are reordered up to this offset in the stream.
const MAX_REORDER_OFFSET: i64 = 16 << 10;
const MAX_EARLY_SEGMENTS: usize = 4;

/// The payload of a TCP segment.
#[derive(Clone, Copy)]
pub struct StreamSegment<'a> {
    pub sender: Side,
    /// The offset of its first byte in the stream.
    pub offset: i64,
    pub bytes: &'a [u8],
    /// The length on the wire.
    pub length: usize,
}

struct EarlySegment {
    offset: i64,
    bytes: Box<[u8]>,
    length: usize,
}

#[derive(Default)]
pub struct Stream {
    /// The offset of the next byte that is expected.
    next: i64,
    /// The bytes before `next` that have not been consumed.
    buffer: Vec<u8>,
    /// The segments beyond `next`, in ascending order.
    early: Vec<EarlySegment>,
    has_gap: bool,
}

/// The analyzer needs no more payload.
pub struct Finished;

impl Stream {
    /// Creates a stream whose first byte is at `offset`.
    pub fn starting_at(offset: i64, has_gap: bool) -> Self {
        Self { next: offset, has_gap, ..Self::default() }
    }

    /// The memory that its buffers hold.
    pub fn buffered_bytes(&self) -> usize {
        self.buffer.capacity() + self.early.iter().map(|segment| segment.bytes.len()).sum::<usize>()
    }

    pub fn has_early_segments(&self) -> bool {
        !self.early.is_empty()
    }

    /// Adds a segment, and passes all that is now in order to `analyzer`.
    pub fn push(
        &mut self,
        segment: StreamSegment,
        analyzer: &mut dyn Analyzer,
        context: &mut Context,
    ) -> Result<(), Finished> {
        if segment.offset > self.next {
            let index = self.early.partition_point(|early| early.offset <= segment.offset);
            let StreamSegment { offset, bytes, length, .. } = segment;
            self.early.insert(index, EarlySegment { offset, bytes: bytes.into(), length });
            let can_wait = self.early.len() <= MAX_EARLY_SEGMENTS
                && offset < MAX_REORDER_OFFSET
                && context.tables.has_buffer_space;
            return if can_wait { Ok(()) } else { self.skip_gaps(segment.sender, analyzer, context) };
        }
        self.deliver(segment, analyzer, context)?;
        while self.early.first().is_some_and(|early| early.offset <= self.next) {
            self.deliver_first_early(segment.sender, analyzer, context)?;
        }
        Ok(())
    }

    /// Stops waiting for missing bytes, and delivers the segments beyond them.
    pub fn skip_gaps(
        &mut self,
        sender: Side,
        analyzer: &mut dyn Analyzer,
        context: &mut Context,
    ) -> Result<(), Finished> {
        while let Some(offset) = self.early.first().map(|early| early.offset) {
            if offset > self.next {
                self.flush(sender, analyzer, context)?;
                self.has_gap |= offset > self.next;
                self.next = self.next.max(offset);
            }
            self.deliver_first_early(sender, analyzer, context)?;
        }
        Ok(())
    }

    /// Passes the incomplete message to `analyzer` as it is.
    pub fn flush(&mut self, sender: Side, analyzer: &mut dyn Analyzer, context: &mut Context) -> Result<(), Finished> {
        let buffer = std::mem::take(&mut self.buffer);
        let chunk = Chunk { sender, bytes: &buffer, length: buffer.len(), can_grow: false, follows_gap: self.has_gap };
        self.parse_messages(chunk, analyzer, context).map(drop)
    }

    fn deliver_first_early(
        &mut self,
        sender: Side,
        analyzer: &mut dyn Analyzer,
        context: &mut Context,
    ) -> Result<(), Finished> {
        let EarlySegment { offset, bytes, length } = self.early.remove(0);
        self.deliver(StreamSegment { sender, offset, bytes: &bytes, length }, analyzer, context)
    }

    /// `segment` must not start after `next`.
    fn deliver(
        &mut self,
        segment: StreamSegment,
        analyzer: &mut dyn Analyzer,
        context: &mut Context,
    ) -> Result<(), Finished> {
        let overlap = (self.next - segment.offset) as usize;
        if overlap >= segment.length {
            return Ok(());
        }
        let new_bytes = segment.bytes.get(overlap..).unwrap_or_default();
        let missing_count = segment.length - overlap - new_bytes.len();
        self.next = segment.offset + segment.length as i64;

        let mut buffer = std::mem::take(&mut self.buffer);
        if !buffer.is_empty() {
            buffer.extend_from_slice(new_bytes);
        }
        let bytes = if buffer.is_empty() { new_bytes } else { &buffer };
        let (sender, length) = (segment.sender, bytes.len() + missing_count);
        let chunk = Chunk { sender, bytes, length, can_grow: missing_count == 0, follows_gap: self.has_gap };
        let left_count = self.parse_messages(chunk, analyzer, context)?;
        if left_count > 0 {
            self.buffer = if left_count == buffer.len() { buffer } else { bytes[bytes.len() - left_count..].to_vec() };
        }
        Ok(())
    }

    /// Parses the messages of `chunk`, which ends at `next`. Returns the number of bytes at its end to be buffered.
    fn parse_messages(
        &mut self,
        mut chunk: Chunk,
        analyzer: &mut dyn Analyzer,
        context: &mut Context,
    ) -> Result<usize, Finished> {
        while !chunk.bytes.is_empty() {
            match analyzer.parse(&chunk, context) {
                Progress::Done => return Err(Finished),
                Progress::Consumed(size) if size >= chunk.length => {
                    self.next += (size - chunk.length) as i64;
                    return Ok(0);
                }
                Progress::Consumed(size) => {
                    let size = size.max(1);
                    (chunk.bytes, chunk.length) = (chunk.bytes.get(size..).unwrap_or_default(), chunk.length - size);
                }
                Progress::Incomplete if !chunk.can_grow => break,
                Progress::Incomplete if chunk.bytes.len() >= MAX_MESSAGE_BYTES => chunk.can_grow = false,
                Progress::Incomplete if context.tables.has_buffer_space => {
                    return Ok(chunk.bytes.len());
                }
                Progress::Incomplete => {
                    context.tables.refused_buffer_count += 1;
                    chunk.can_grow = false;
                }
            }
        }
        self.has_gap |= chunk.length > 0;
        Ok(0)
    }
}
