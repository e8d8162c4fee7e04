//! gzip, zstd, xz and bzip2 streams.

use std::io::{self, BufReader, Read};

use super::Reader;

/// The file name extensions of the supported compression formats.
pub const COMPRESSED_EXTENSIONS: [&str; 4] = ["gz", "zst", "xz", "bz2"];

const MAGIC_BYTES: usize = 10;
const PEEK_BYTES: usize = 512;
const INPUT_BUFFER_BYTES: usize = 64 << 10;
/// A download may compress a compressed file again. Further layers are left as they are.
const MAX_LAYERS: usize = 2;
/// The decoder's memory. `xz -9` needs 65 MiB, and zstd has a default limit of 128 MiB.
const MAX_XZ_KIB: u32 = 130 << 10;

/// A reader whose first bytes can be inspected before they are read.
pub(super) struct PeekedReader {
    head: io::Cursor<Vec<u8>>,
    /// An error that occurred while peeking. It is returned after `head`.
    error: Option<io::Error>,
    rest: Reader,
}

impl PeekedReader {
    pub fn head(&self) -> &[u8] {
        self.head.get_ref()
    }

    /// Extends the head while `needs_more` is true of it. It reads no further, because a pipe would block.
    pub fn peek_while(&mut self, needs_more: impl Fn(&[u8]) -> bool) {
        let mut chunk = [0; PEEK_BYTES];
        while self.error.is_none() && needs_more(self.head()) {
            match self.rest.read(&mut chunk) {
                Ok(0) => return self.rest = Box::new(io::empty()),
                Ok(length) => self.head.get_mut().extend(&chunk[..length]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => self.error = Some(error),
            }
        }
    }
}

impl Read for PeekedReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        match self.head.read(out)? {
            0 => self.error.take().map_or_else(|| self.rest.read(out), Err),
            length => Ok(length),
        }
    }
}

/// The decompressed bytes of `reader`, or its own bytes if it is not compressed. Also returns whether it is.
pub fn decompress(reader: impl Read + Send + 'static) -> io::Result<(Reader, bool)> {
    let (reader, is_compressed) = remove_layers(Box::new(reader))?;
    Ok((Box::new(reader), is_compressed))
}

pub(super) fn remove_layers(mut reader: Reader) -> io::Result<(PeekedReader, bool)> {
    let add_buffer = |reader| BufReader::with_capacity(INPUT_BUFFER_BYTES, reader);
    let mut layer_count = 0;
    loop {
        let mut peeked = PeekedReader { head: io::Cursor::default(), error: None, rest: reader };
        peeked.peek_while(|head| head.len() < MAGIC_BYTES);
        reader = match peeked.head() {
            _ if layer_count == MAX_LAYERS => return Ok((peeked, true)),
            [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(add_buffer(peeked))),
            // A frame, or the skippable frame that pzstd writes first.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Box::new(zstd::Decoder::new(peeked)?),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
                Box::new(lzma_rust2::XzReader::new_mem_limit(add_buffer(peeked), true, MAX_XZ_KIB))
            }
            // The block size, then the magic number of a block or of the end of the stream.
            [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41, 0x59, ..] | [b'B', b'Z', b'h', _, 0x17, 0x72, 0x45, ..] => {
                Box::new(bzip2::bufread::MultiBzDecoder::new(add_buffer(peeked)))
            }
            _ => return Ok((peeked, layer_count > 0)),
        };
        layer_count += 1;
    }
}
