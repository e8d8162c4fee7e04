//! Reading and writing traffic as tables.

use flowwarden_flows::{Flow, FlowWriter};
use flowwarden_tables::{Error, ReadOptions, Result, Table};
use flowwarden_training::traffic::{ParquetEncoder, read};

const CONN_LOG: &str = "#separator \\x09
#fields\tts\tid.orig_h\tid.orig_p\tid.resp_h\tid.resp_p\tproto\tservice\tduration\torig_pkts\tconn_state\tlabel
1\t10.0.0.1\t1000\t10.0.0.2\t80\ttcp\thttp\t1\t5\tSF\tbenign
2\t10.0.0.1\t1001\t10.0.0.2\t23\ttcp\t-\t1\t1\tS0\tscan
";
const TABLE: &str = "proto,service,duration,orig_pkts,label\ntcp,smtp;HTTP,1,2,benign\ntcp,-,3,4,scan\n";

/// Reads a directory of `files`, each a name and its content.
fn read_directory(files: &[(&str, &[u8])], options: &ReadOptions) -> Result<Table> {
    let directory = tempfile::tempdir().unwrap();
    for (name, content) in files {
        std::fs::write(directory.path().join(name), content).unwrap();
    }
    Ok(read(&[directory.path().into()], options)?.0)
}

#[test]
fn tables_and_traffic_are_joined_only_on_portable_columns() {
    let files = [("a.csv", TABLE.as_bytes()), ("conn.log", CONN_LOG.as_bytes())];
    assert!(matches!(read_directory(&files, &ReadOptions::default()), Err(Error::MixedInputs { .. })));

    let table = read_directory(&files, &ReadOptions { portable: true, ..ReadOptions::default() }).unwrap();
    let services: Vec<String> =
        (0..table.len()).map(|row| table.column("service").unwrap().format_value(row)).collect();
    assert_eq!(services, ["http", "-", "http", "-"]);
    assert_eq!((table.positions, table.labels), (vec![0, 1, 2, 3], vec![0, 1, 0, 1]));
}

#[test]
fn label_rules_without_traffic_are_rejected() {
    let options = ReadOptions { label_rules: Some("rules.csv".into()), ..ReadOptions::default() };
    assert!(matches!(read_directory(&[("a.csv", TABLE.as_bytes())], &options), Err(Error::LabelRulesWithoutTraffic)));
}

#[test]
fn flows_round_trip_through_parquet() {
    let (mut bytes, mut flow) = (Vec::new(), Flow { duration: Some(1_500_000), ..Flow::default() });
    flow.extra.get_or_insert_default().label = "Benign".into();
    flow.orig.packets = Some(9);
    let mut writer = FlowWriter::with_encoder(ParquetEncoder::new(&mut bytes));
    (0..70_000).for_each(|_| writer.write_flow(&flow));
    writer.finish().unwrap();
    let table = read_directory(&[("flows.parquet", &bytes)], &ReadOptions::default()).unwrap();
    let last = |name: &str| table.column(name).unwrap().format_value(69_999);
    assert_eq!([last("duration"), last("orig_pkts"), last("resp_pkts")], ["1.5", "9", ""]);
}
