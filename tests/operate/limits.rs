//! Each limit of docs/limits.md, met and passed, under a cap on memory and processor time.

use std::fmt::Write as _;
use std::io::Write as _;
use std::process::Command;

use flate2::write::GzEncoder;

use crate::support::*;

/// Runs the binary with `megabytes` of writable memory. Returns whether it succeeded, and all of its output.
#[track_caller]
fn run_with_limits(directory: &TestDirectory, megabytes: u32, arguments: &str) -> (bool, String) {
    let script = format!("ulimit -d {} && ulimit -t 60 && exec {BINARY} {arguments} --threads 2", megabytes * 1000);
    let output = Command::new("sh").args(["-c", &script]).current_dir(&directory.0).output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(matches!(output.status.code(), Some(0 | 1)), "{arguments}: {}\n{printed}", output.status);
    (output.status.success(), printed)
}

#[track_caller]
fn assert_accepted(directory: &TestDirectory, arguments: &str, expected: &str) {
    let (succeeded, printed) = run_with_limits(directory, 500, arguments);
    assert!(succeeded && printed.contains(expected), "{arguments}: {printed:.2000}");
}

#[track_caller]
fn assert_refused(directory: &TestDirectory, arguments: &str, expected: &str) {
    let (succeeded, printed) = run_with_limits(directory, 500, arguments);
    assert!(!succeeded && printed.contains(expected), "{arguments}: {printed:.2000}");
}

fn compress_gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// A gzip file of `start`, followed by `megabytes` of `byte`.
fn build_gzip_bomb(start: impl AsRef<[u8]>, byte: u8, megabytes: usize) -> Vec<u8> {
    [compress_gzip(start), compress_gzip(vec![byte; 1_000_000]).repeat(megabytes)].concat()
}

/// A capture of raw IP packets.
fn build_pcap(packets: &[Vec<u8>]) -> Vec<u8> {
    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let record = |packet: &Vec<u8>| [words(&[1, 0, packet.len() as u32, packet.len() as u32]), packet.clone()].concat();
    words(&[0xa1b2_c3d4, 0x0004_0002, 0, 0, 65_535, 101]).into_iter().chain(packets.iter().flat_map(record)).collect()
}

#[test]
fn log_line_length_is_limited() {
    let (directory, row) = (TestDirectory::new(), build_exchange_row(START, "10.0.0.1", "10.0.0.2", 443, 1));
    directory.write("long.log", format!("{HEADER}#{}\n{row}", "x".repeat(1_000_000)));
    assert_accepted(&directory, "flows long.log", "1 flow from");
    directory.write("endless.gz", build_gzip_bomb(format!("{HEADER}{row}"), b'x', 10_000));
    assert_refused(&directory, "detect endless.gz", "line 3 is longer than the limit of 1048576 bytes");
}

#[test]
fn table_row_length_is_limited() {
    let directory = TestDirectory::new();
    directory.write("long.csv", format!("a,label\nx,0\n{},1\n", "x".repeat(16_000_000)));
    assert_accepted(&directory, "inspect long.csv", "2 rows");
    for byte in [b'x', b','] {
        directory.write("endless.gz", build_gzip_bomb("a,label\n1,0\n", byte, 10_000));
        assert_refused(&directory, "inspect endless.gz", "line 3: the row is longer than 16 MB");
    }
}

#[test]
fn packet_size_and_tunnel_depth_are_limited() {
    let directory = TestDirectory::new();
    let in_ip = |protocol: u8, body: Vec<u8>| {
        let [high, low] = (20 + body.len() as u16).to_be_bytes();
        [vec![0x45, 0, high, low, 0, 0, 0, 0, 64, protocol, 0, 0, 10, 0, 0, 1, 10, 0, 0, 2], body].concat()
    };
    let nested = |depth| (0..depth).fold(in_ip(17, vec![4, 0, 0, 9, 0, 8, 0, 0]), |inner, _| in_ip(4, inner));
    directory.write("deep.pcap", build_pcap(&[nested(4), nested(5), nested(3000)]));
    assert_refused(&directory, "flows deep.pcap", "1 flow from 3 packets, 2 malformed packets skipped");

    let endless = [build_pcap(&[nested(0)]), vec![0; 8], vec![0xff; 8]].concat();
    directory.write("endless.gz", build_gzip_bomb(endless, 0, 10_000));
    assert_refused(&directory, "flows endless.gz", "is damaged after 1 packets; all of those were read");
}

#[test]
fn column_count_is_limited() {
    let directory = TestDirectory::new();
    let table = |columns: usize| {
        let names: String = (1..columns).map(|column| format!("c{column},")).collect();
        (0..20).fold(names + "label\n", |text, row| {
            text + &format!("{row},").repeat(columns - 1) + ["0\n", "1\n"][row % 2]
        })
    };
    directory.write("wide.csv", table(20_000));
    assert_accepted(&directory, "train wide.csv --recipe tree -o wide.model", "Accuracy");
    assert_refused(&directory, "train wide.csv --recipe tree --set 'steps=[{type=\"pca\"}]' -o wide.model", "2000");
    directory.write("wider.csv", table(20_001));
    assert_refused(&directory, "inspect wider.csv", "more than the limit of 20000 columns");
    directory.write("widest.csv", "a,".repeat(8_000_000) + "label\n");
    assert_refused(&directory, "inspect widest.csv", "more than the limit of 20000 columns");
}

#[test]
fn class_count_is_limited() {
    let directory = TestDirectory::new();
    let table = |classes| (0..5 * classes).fold("a,label\n".to_owned(), |text, n| text + &format!("{n},{}\n", n / 5));
    directory.write("many.csv", table(1000));
    assert_accepted(&directory, "train many.csv --recipe tree -o many.model", "Accuracy");
    directory.write("more.csv", table(1001));
    assert_refused(&directory, "train more.csv -o more.model", "has over 1000 classes");
    let mut log = HEADER.replace('\n', "\tlabel\n");
    for class in 0..1001 {
        writeln!(
            log,
            "{}\tc{class}",
            build_exchange_row(START + f64::from(class), "10.0.0.1", "10.0.0.2", 443, 1).trim_end()
        )
        .unwrap();
    }
    directory.write("more.log", log);
    assert_refused(&directory, "train more.log -o more.model", "more than the limit of 1000 classes");
}

#[test]
fn decompressed_size_is_limited() {
    let directory = TestDirectory::new();
    // Twice the memory that the process may have passes through it.
    let comment = [compress_gzip("\n#"), compress_gzip(vec![b'x'; 1_000_000])].concat();
    directory.write("log.gz", [compress_gzip(HEADER), comment.repeat(200)].concat());
    assert!(run_with_limits(&directory, 100, "flows log.gz").0);

    let cell = compress_gzip(vec![b'x'; 1_000_000]);
    let rows = (0..1100).flat_map(|row| [compress_gzip(format!("\n{},{row}", row % 2)), cell.clone()].concat());
    directory.write("texts.gz", compress_gzip("label,note").into_iter().chain(rows).collect::<Vec<_>>());
    let (succeeded, printed) = run_with_limits(&directory, 3000, "inspect texts.gz");
    assert!(!succeeded && printed.contains("the limit of 1 GB of distinct text"), "{printed:.2000}");

    // The fourth byte of the first page's header begins its size, here 2 GB.
    let mut parquet = directory.build_command("flows log.gz --format parquet");
    directory.write("log.gz", format!("{HEADER}{}", build_exchange_row(START, "10.0.0.1", "10.0.0.2", 443, 1)));
    let mut parquet = parquet.output().unwrap().stdout;
    parquet[7..12].copy_from_slice(&[0xfe, 0xff, 0xff, 0xff, 0x0f]);
    directory.write("page.parquet", parquet);
    assert_refused(&directory, "inspect page.parquet", "more than the limit of 250 MB each");
    directory.write("repeats.parquet", include_bytes!("../../crates/tables/tests/tables/repeats.parquet"));
    assert_refused(&directory, "inspect repeats.parquet", "more than the limit of 1 GB");
}

#[test]
fn the_temporary_copy_of_a_compressed_archive_is_limited() {
    let (directory, mut header) = (TestDirectory::new(), [0; 512]);
    header[257..262].copy_from_slice(b"ustar");
    directory.write("endless.tgz", build_gzip_bomb(header, 0, 10_000));
    assert_refused(&directory, "detect endless.tgz", "more than the limit of 500 times its size");
}

#[test]
fn size_of_files_read_into_memory_is_limited() {
    let directory = TestDirectory::new();
    directory.write("conn.log", format!("{HEADER}{}", build_exchange_row(START, "10.0.0.1", "10.0.0.2", 443, 1)));
    directory.write("huge", "flowwarden model");
    std::fs::File::options().write(true).open(directory.path("huge")).unwrap().set_len(2_000_000_001).unwrap();
    for (arguments, limit) in [
        ("detect conn.log --model huge", "2,000 MB"),
        ("detect conn.log --baseline huge", "1,000 MB"),
        ("detect conn.log --config huge", "10 MB"),
        ("train conn.log --labels huge -o model", "100 MB"),
        ("train conn.log --recipe huge -o model", "1 MB"),
        ("detect conn.log --config /dev/zero", "10 MB"),
    ] {
        assert_refused(&directory, arguments, &format!("it is larger than the limit of {limit}"));
    }
}

#[test]
fn recipe_nesting_is_limited() {
    let directory = TestDirectory::new();
    directory.write("own.toml", "base = 'own.toml'");
    assert_refused(&directory, "train absent.csv --recipe own.toml -o model", "nested over 8 deep");
    directory.write("deep.toml", format!("learner = {}", "[".repeat(500_000)));
    assert_refused(&directory, "train absent.csv --recipe deep.toml -o model", "recipe deep.toml");
}
