//! Compressed files and archives. `make-archives` wrote the fixtures with the formats' own tools.

use std::io::{self, Cursor, Read};
use std::sync::Arc;

use flowwarden_common::unpack::{self, Content};

const TEXT: &str = "ts,label\n1,benign\n";

/// Each stream in `content`, as its member name and its text.
fn read_streams(name: &str, content: Content) -> io::Result<Vec<String>> {
    match content {
        Content::Stream { mut reader, .. } => {
            let mut text = format!("{name}:");
            reader.read_to_string(&mut text).map(|_| vec![text])
        }
        Content::Archive(members) => {
            let streams = members.iter().map(|member| read_streams(&member.name, member.open(Arc::default())?));
            Ok(streams.collect::<io::Result<Vec<_>>>()?.concat())
        }
        Content::Parquet(_) => Ok(Vec::new()),
    }
}

fn read_bytes(bytes: &[u8]) -> io::Result<Vec<String>> {
    read_streams("", unpack::open_reader(Cursor::new(bytes.to_vec()), Arc::default())?)
}

fn get_fixture_path(extension: &str) -> std::path::PathBuf {
    format!("{}/tests/archives/table.{extension}", env!("CARGO_MANIFEST_DIR")).into()
}

fn read_fixture(extension: &str) -> Vec<u8> {
    std::fs::read(get_fixture_path(extension)).unwrap()
}

#[test]
fn each_compression_format_is_read_across_concatenated_streams() {
    for extension in unpack::COMPRESSED_EXTENSIONS {
        assert_eq!(read_bytes(&read_fixture(extension).repeat(2)).unwrap(), [format!(":{TEXT}{TEXT}")], "{extension}");
    }
}

#[test]
fn archives_list_their_visible_files_from_a_path_and_from_a_stream() {
    let expected = [format!("d/a.csv:{TEXT}"), format!("d/b.csv.gz:{TEXT}")];
    for extension in ["zip", "streamed.zip", "tar", "tar.zst"] {
        let content = unpack::open(&get_fixture_path(extension), Arc::default()).unwrap();
        assert_eq!(read_streams("", content).unwrap(), expected, "{extension}");
        assert_eq!(read_bytes(&read_fixture(extension)).unwrap(), expected, "{extension}");
    }
}

#[test]
fn truncated_and_encrypted_inputs_are_errors() {
    for extension in ["gz", "zst", "xz", "bz2", "zip", "tar.zst"] {
        let bytes = read_fixture(extension);
        assert!(read_bytes(&bytes[..bytes.len() - 6]).is_err(), "{extension}");
    }
    assert!(read_bytes(&read_fixture("tar")[..520]).unwrap_err().to_string().contains("cut off"));
    assert!(read_bytes(&read_fixture("encrypted.zip")).unwrap_err().to_string().contains("encrypted"));
}

#[test]
fn a_changed_byte_never_changes_the_text_of_a_zip_member() {
    let original = read_fixture("zip");
    for index in 4..original.len() {
        let mut bytes = original.clone();
        bytes[index] ^= 0x10;
        for stream in read_bytes(&bytes).unwrap_or_default() {
            assert!(stream.ends_with(TEXT), "byte {index}: {stream}");
        }
    }
}

#[test]
fn text_on_a_pipe_is_not_read_ahead() {
    struct Unready;
    impl Read for Unready {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            panic!("a pipe would block here")
        }
    }
    let Ok(Content::Stream { reader, .. }) = unpack::open_reader(TEXT.as_bytes().chain(Unready), Arc::default()) else {
        panic!("text is a stream")
    };
    assert_eq!(io::read_to_string(reader.take(TEXT.len() as u64)).unwrap(), TEXT);
}
