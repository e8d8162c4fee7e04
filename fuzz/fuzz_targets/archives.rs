//! Compressed files and archives. An input that begins with `NEXT` is the files of a directory, with `NEXT` between
//! them, which are packed as tar so that the fuzzer need not guess checksums.
#![no_main]

use flowwarden_fuzz::{consume_observations, parse_observations, split_at_separators};

const FILE_NAMES: [&str; 4] = ["conn.log", "dns.log", "ssl.log", "other/conn.log"];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let packed = bytes.strip_prefix(b"NEXT").map(pack_files);
    consume_observations(bytes, parse_observations(packed.as_deref().unwrap_or(bytes)));
});

fn pack_files(bytes: &[u8]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (content, name) in split_at_separators(bytes).zip(FILE_NAMES.iter().cycle()) {
        let mut header = tar::Header::new_ustar();
        header.set_size(content.len() as u64);
        builder.append_data(&mut header, name, content).unwrap();
    }
    builder.into_inner().unwrap()
}
