use flowwarden_common::time::SECOND;
use flowwarden_flows::{ConnState, Flow, FlowWriter, ReadSettings, Service, SkipReason, TextFormat};
use proptest::prelude::*;

use crate::support::*;

const NAMES: &str = "ts,uid,id.orig_h,id.orig_p,id.resp_h,id.resp_p,proto,service,duration,orig_bytes,conn_state,history,tunnel_parents";
const ROW: &str = "1700000000.25,C1,192.168.1.20,40000,203.0.113.7,80,tcp,http,1.5,16,SF,ShADadFf,-";

fn read_single_flow(text: impl Into<Vec<u8>>) -> Flow {
    let (flows, summary) = read_flows(text).unwrap();
    assert_eq!((flows.len(), summary.warnings), (1, Vec::<String>::new()));
    flows[0].clone()
}

fn write_to_string(flows: &[Flow], format: TextFormat) -> String {
    let mut out = Vec::new();
    let mut writer = FlowWriter::new(format, &mut out);
    flows.iter().for_each(|flow| writer.write_flow(flow));
    writer.finish().unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn a_log_reads_the_same_however_it_was_saved() {
    let clean = read_single_flow(format!("{NAMES}\n{ROW}\n"));
    assert_eq!(
        (clean.start, clean.duration, clean.orig.bytes, clean.resp.bytes),
        (START + 250_000, Some(1_500_000), Some(16), None)
    );
    assert_eq!((clean.service, clean.state), (Service::Http, Some(ConnState::Sf)));

    let tabbed = |text: &str| text.replace(',', "\t");
    let reversed = |text: &str| text.rsplit(',').collect::<Vec<_>>().join(",");
    let quoted = |text: &str| format!("\"{}\"", text.replace(',', "\",\""));
    for text in [
        format!("#separator \\x09\n#fields\t{}\n#types\ttime\n{}\n#close\t2027\n", tabbed(NAMES), tabbed(ROW)),
        format!("\u{feff}Export of 2 January\r\n\r\n{}\r\n,,,\r\n{ROW}", NAMES.to_uppercase()),
        format!("{}\r{}\r", NAMES.replace('.', "_").replace(',', ", "), ROW.replace(',', ", ").replace("tcp", "TCP")),
        format!("{}\n{}\n", NAMES.replace(',', ";"), ROW.replace(',', ";").replace(".25", ",25").replace("1.5", "1,5")),
        format!(",{NAMES}\n0,{}\n", ROW.replace(",16,", ",16.0,").replace("1700000000.25", "2023-11-14 22:13:20.25")),
        format!("{}\n{}\n", reversed(NAMES), reversed(ROW)),
        format!("{}\n{}\n", quoted(NAMES), quoted(ROW)),
        format!("{NAMES}\n{}\n{}\n", reversed(NAMES), reversed(ROW)),
        r#"{"ts":"2023-11-14T22:13:20.250000Z","uid":"C1","id.orig_h":"192.168.1.20","id.orig_p":40000,"id.resp_h":"203.0.113.7","id.resp_p":80,"proto":"tcp","service":"http","duration":1.5,"orig_bytes":16,"conn_state":"SF","history":"ShADadFf","tunnel_parents":[]}"#.into(),
    ] {
        assert_eq!(read_single_flow(text.clone()), clean, "{text}");
    }
    assert_eq!(
        read_single_flow(
            format!("\u{feff}{NAMES}\n{ROW}\n").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()
        ),
        clean
    );
}

#[test]
fn missing_value_markers_match_those_of_tables() {
    let without_bytes =
        |word: &str| read_single_flow(format!("{NAMES}\n{}\n", ROW.replace(",16,", &format!(",{word},"))));
    for word in ["", "-", "?", "NA", "n/a", "#N/A", "NaN", "NULL", "None", "(empty)"] {
        assert_eq!(without_bytes(word).orig.bytes, None, "{word}");
    }
}

#[test]
fn every_iot23_layout_gives_the_same_labels() {
    for (names, cells, separator) in [
        ("   label   detailed-label", "   Malicious   C&C-FileDownload", "\t"),
        ("   label   detailed-label", ",Malicious,C&C-FileDownload", "\t"),
        (",label,det_label", ",Malicious,C&C-FileDownload", "\t"),
        (",label,detailed-label", "   Malicious   C&C-FileDownload", "\t"),
        (",label,detailed-label", ",Malicious   C&C,FileDownload", "|"),
    ] {
        let flow = read_single_flow(format!("{NAMES}{names}\n{ROW}{cells}\n").replace(',', separator));
        assert_eq!(
            [flow.get_extra(|extra| &extra.label), flow.get_extra(|extra| &extra.detailed_label)],
            ["Malicious", "C&C-FileDownload"]
        );
    }
}

#[test]
fn a_bad_row_is_named_and_the_rest_are_read() {
    let (flows, summary) =
        read_flows(format!("{NAMES}\n{}\n{ROW}\n{}", ROW.replace("40000", "http"), &ROW[..30])).unwrap();
    assert_eq!((flows.len(), summary.skipped.get(&SkipReason::BadRow)), (1, 2));
    assert_eq!(
        summary.warnings[0],
        "input, line 2: column `id.orig_p` holds `http`, not a port number; the row was skipped"
    );
    assert_eq!(summary.warnings[1], "input, line 4: it has 4 cells and the header has 13; the row was skipped");
}

#[test]
fn dates_are_read_as_spreadsheets_write_them() {
    let starts = |cells: &[&str]| {
        let rows: String = cells.iter().map(|cell| ROW.replace("1700000000.25", cell) + "\n").collect();
        let (flows, summary) = read_flows(format!("{NAMES}\n{rows}")).unwrap();
        (Vec::from_iter(flows.iter().map(|flow| (flow.start - START) / SECOND)), summary.warnings)
    };
    let days_later = vec![0, 17 * 86_400];
    for cells in [
        ["14.11.2023 22:13:20", "01.12.2023 22:13:20"],
        ["14/11/2023 22:13:20", "01/12/2023 22:13:20"],
        ["11/14/2023 10:13:20 PM", "12/1/2023 10:13:20 PM"],
        ["14-Nov-23 22:13:20", "1-Dec-23 22:13:20"],
    ] {
        assert_eq!(starts(&cells), (days_later.clone(), vec![]), "{cells:?}");
    }
    let (read, warnings) = starts(&["01/11/2023 22:13:20", "14/11/2023 22:13:20", "14/11/1823 22:13:20"]);
    assert!(read == [0] && warnings.len() == 2 && warnings[0].contains("its day from its month"), "{warnings:?}");
}

#[test]
fn unparsable_log_is_an_error() {
    let error = |text: String| read_flows(text).unwrap_err().to_string();
    assert!(
        error(format!("{NAMES}\n{}\n", ROW.replace("1700000000.25", "01/02/2024 10:00")))
            .contains("line 2: column `ts` holds `01/02/2024 10:00`")
    );
    assert!(error(format!("{NAMES}\n{}\n", ROW.replace(",16,", ",\"12,000\","))).contains("without separators"));
    assert_eq!(
        error(format!("{}\n", NAMES.replace("conn_state", "query"))),
        "input has no column `conn_state`, which a Zeek conn log needs"
    );
    assert!(error(format!("{NAMES}\n{}", "x".repeat(3 << 20))).contains("line 2 is longer than the limit"));
}

#[test]
fn written_flows_round_trip() {
    let mut metered = meter_packets(
        &[build_http_connection(0.0, CLIENT, SERVER), vec![(9.0, build_udp_frame(CLIENT, SERVER, b"x"))]].concat(),
    );
    metered[0].resp.name = Some("a,\"b\";c".into());
    metered.iter_mut().for_each(|flow| flow.hop_limit = None);
    for format in [TextFormat::Zeek, TextFormat::Json, TextFormat::Csv] {
        assert_eq!(read_flows(write_to_string(&metered, format)).unwrap().0, metered, "{format:?}");
    }
}

#[test]
fn a_name_cannot_become_a_formula() {
    let mut flow = read_single_flow(format!("{NAMES}\n{ROW}\n"));
    flow.orig.name = Some("=cmd|calc".into());
    assert!(write_to_string(&[flow], TextFormat::Csv).contains(",\\x3dcmd|calc,"));
}

#[test]
fn suricata_flow_events_are_read_and_other_events_are_skipped() {
    let flow = read_single_flow(concat!(
        r#"{"event_type":"stats"}"#,
        "\n",
        r#"{"event_type":"flow","flow_id":7,"src_ip":"192.168.1.20","src_port":40000,"dest_ip":"203.0.113.7","dest_port":23,"proto":"TCP","#,
        r#""flow":{"pkts_toserver":2,"pkts_toclient":1,"bytes_toserver":148,"bytes_toclient":54,"start":"2023-11-14T23:13:20.000000+0100","#,
        r#""end":"2023-11-14T23:13:21.000000+0100"},"tcp":{"tcp_flags_ts":"02","tcp_flags_tc":"14"}}"#
    ));
    assert_eq!(
        (flow.start, flow.duration, flow.orig.ip_bytes, summarize_flow(&flow).as_str()),
        (START, Some(SECOND), Some(120), "REJ Sr -/2 -/1")
    );
}

#[test]
fn rows_are_emitted_by_end_time_and_a_late_row_keeps_the_clock_monotonic() {
    let row = |start: u32, duration: u32| {
        ROW.replace("1700000000.25", &(1_700_000_000 + start).to_string()).replace("1.5", &duration.to_string()) + "\n"
    };
    let log = [row(0, 5000), row(60, 1), row(10, 1), row(1000, 1), row(2000, 1), row(20, 1)].concat();
    let (observations, _) = read_observations(format!("{NAMES}\n{log}"), &ReadSettings::default()).unwrap();
    let seen: Vec<_> = observations.iter().map(|seen| (seen.row.unwrap(), (seen.time - START) / SECOND)).collect();
    assert_eq!(seen, [(2, 11), (1, 61), (3, 1001), (5, 1001), (4, 2001), (0, 5000)]);
}

proptest! {
    #![proptest_config(build_seeded_config())]

    #[test]
    fn any_cell_is_either_read_or_reported(column in 0..13usize, cell in "[ -+--~]{0,24}|[0-9]{15,22}|\\PC{0,8}") {
        let mut cells: Vec<_> = ROW.split(',').collect();
        cells[column] = &cell;
        let (observations, summary) = read_observations(format!("{NAMES}\n{ROW}\n{}\n", cells.join(",")), &ReadSettings::default()).unwrap();
        prop_assume!(column > 0 || !cell.starts_with('#'));
        prop_assert_eq!(observations.len() as u64 + summary.skipped.total(), 2);
        let mut extractor = flowwarden_flows::features::FeatureExtractor::default();
        prop_assert!(observations.iter().all(|observation| extractor.extract(observation).is_some()));
    }
}
