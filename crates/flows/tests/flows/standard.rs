use flowwarden_flows::standard::{FeatureSetName, StandardRow, StandardSet};
use flowwarden_flows::{Observation, ReadSettings};
use proptest::prelude::*;

use crate::support::*;

const SETS: [&str; 7] = [
    "netflow-v2",
    "netflow-v2-published",
    "netflow-v3",
    "cicflowmeter",
    "cicflowmeter-2018",
    "cicflowmeter-2017",
    "packet-sequence:4",
];

fn compute_rows(set: &str, packets: &[Packet]) -> Vec<StandardRow> {
    let settings = set.parse::<FeatureSetName>().unwrap().configure_reading(ReadSettings::default());
    let observations = read_observations(build_pcap(packets), &settings).unwrap().0;
    observations.into_iter().map(|observation| *observation.standard.unwrap()).collect()
}

/// The values of the comma-separated `columns` in each row.
fn compute_values(set: &str, packets: &[Packet], columns: &str) -> Vec<Vec<f64>> {
    let select =
        |row: StandardRow| columns.split(',').map(|name| row.values[row.set.find_column(name).unwrap()]).collect();
    compute_rows(set, packets).into_iter().map(select).collect()
}

fn build_datagrams(times: &[f64]) -> Vec<Packet> {
    times.iter().map(|&time| (time, build_udp_frame(CLIENT, SERVER, &[0; 100]))).collect()
}

/// The expected values are those of CICIDS2017's rows for a probe of a closed port.
#[test]
fn the_2017_revision_counts_padding_and_permutes_the_flags() {
    let probe = [
        (0.0, build_tcp_frame(CLIENT, SERVER, "S", 1, 0, b"")),
        (0.1, build_tcp_frame(SERVER, CLIENT, "RA", 0, 2, b"")),
    ];
    let columns = "Total Length of Bwd Packets,SYN Flag Count,PSH Flag Count,RST Flag Count,Subflow Bwd Packets";
    assert_eq!(compute_values("cicflowmeter-2017", &probe, columns), [[6.0, 0.0, 1.0, 0.0, 1.0]]);
    assert_eq!(compute_values("cicflowmeter", &probe, columns), [[0.0, 1.0, 0.0, 1.0, 0.0]]);
}

#[test]
fn each_revision_ends_a_connection_at_its_own_fin() {
    let (connection, columns) = (build_http_connection(0.0, CLIENT, SERVER), "Src Port,Tot Fwd Pkts,Tot Bwd Pkts");
    assert_eq!(compute_values("cicflowmeter-2017", &connection, columns), [[40_000.0, 5.0, 3.0], [80.0, 1.0, 1.0]]);
    assert_eq!(compute_values("cicflowmeter-2018", &connection, columns), [[40_000.0, 4.0, 4.0], [80.0, 0.0, 2.0]]);
    assert_eq!(compute_values("cicflowmeter", &connection, columns), [[40_000.0, 5.0, 4.0]]);
}

#[test]
fn the_latest_revision_has_bulks_subflows_and_idle_periods() {
    let packets = build_datagrams(&[0.0, 0.5, 1.0, 1.5, 2.0, 10.0, 12.0]);
    let columns = "Fwd Bytes/Bulk Avg,Bwd Bytes/Bulk Avg,Bwd Bulk Rate Avg,Subflow Fwd Packets,Active Max,Idle Max";
    assert_eq!(compute_values("cicflowmeter", &packets, columns), [[0.0, 500.0, 250.0, 3.0, 2e6, 8e6]]);
}

#[test]
fn a_cicflowmeter_flow_lasts_two_minutes_and_its_successor_keeps_the_source() {
    let mut packets = build_datagrams(&[0.0, 50.0, 100.0, 120.0]);
    packets.extend([170.0, 171.0].map(|time| (time, build_udp_frame(SERVER, CLIENT, &[0; 100]))));
    let actual = compute_values("cicflowmeter", &packets, "Src Port,Total Fwd Packet,Total Bwd packets");
    assert_eq!(actual, [[40_000.0, 4.0, 0.0], [40_000.0, 1.0, 1.0]]);
}

#[test]
fn netflow_versions_have_their_own_idle_timeouts() {
    let packets = build_datagrams(&[0.0, 45.0, 70.0, 95.0, 120.0, 145.0]);
    assert_eq!(compute_values("netflow-v2", &packets, "IN_PKTS"), [[1.0], [5.0]]);
    assert_eq!(compute_values("netflow-v3", &packets, "IN_PKTS"), [[5.0], [1.0]]);
}

/// The expected values follow the rules that rows of the published tables show.
#[test]
fn only_the_published_version_has_the_defects_of_the_tables() {
    let (packets, columns) = (build_datagrams(&[0.0, 1.5, 40.0]), "FLOW_DURATION_MILLISECONDS,MIN_IP_PKT_LEN,MAX_TTL");
    assert_eq!(compute_values("netflow-v2", &packets, columns), [[1500.0, 128.0, 64.0], [0.0, 128.0, 64.0]]);
    assert_eq!(compute_values("netflow-v2-published", &packets, columns), [[4_293_467.0, 0.0, 64.0], [0.0; 3]]);
}

#[test]
fn a_sequence_is_cut_or_padded_to_its_length() {
    let connection = build_http_connection(0.0, CLIENT, SERVER);
    let actual = compute_values("packet-sequence:4", &connection, "packets,direction_2,gap_1,gap_2,size_4");
    assert_eq!(actual, [[10.0, -1.0, 0.0, 100_000.0, 56.0]]);
    assert_eq!(compute_values("packet-sequence", &connection, "size_10,size_11,direction_20"), [[40.0, 0.0, 0.0]]);
}

#[test]
fn a_set_is_found_by_the_names_of_its_columns() {
    let find = |names: &[&str]| StandardSet::find_by_columns(names).map(|set| set.to_string()).unwrap_or_default();
    assert_eq!(find(&["IN_BYTES", "l7_proto"]), "netflow-v2");
    assert_eq!(find(&["IN_BYTES", "SRC_TO_DST_IAT_MIN"]), "netflow-v3");
    assert_eq!(find(&[" Total Fwd Packets", "Idle Max"]), "cicflowmeter-2017");
    assert_eq!(find(&["Tot_Fwd_Pkts", "Flow_Byts/s"]), "cicflowmeter-2018");
    assert_eq!(find(&["protocol", "size_1", "gap_31"]), "packet-sequence:31");
    assert_eq!(find(&["packets", "size_2"]), "packet-sequence:2");
    assert_eq!(find(&["packets"]), "");
    assert_eq!(find(&["IN_BYTES", "Idle Max"]), "");
}

fn generate_packets() -> impl Strategy<Value = Vec<Packet>> {
    let flags = prop::sample::select(vec!["S", "SA", "A", "FA", "R", "udp"]);
    let gaps = prop_oneof![-0.5..2.0, 0.0..900.0];
    prop::collection::vec((gaps, flags, any::<bool>(), 0..3_u16, any::<u32>(), 0..200_usize), 1..60).prop_map(|steps| {
        let mut time = 100.0;
        let build_packet = |(gap, flags, is_reply, port, seq, length): (f64, &str, bool, u16, u32, usize)| {
            let (client, payload) = ((CLIENT.0, CLIENT.1 + port), vec![b'x'; length]);
            let (from, to) = if is_reply { (SERVER, client) } else { (client, SERVER) };
            time += gap;
            match flags {
                "udp" => (time, build_udp_frame(from, to, &payload)),
                _ => (time, build_tcp_frame(from, to, flags, seq, 0, &payload)),
            }
        };
        steps.into_iter().map(build_packet).collect()
    })
}

proptest! {
    #![proptest_config(build_seeded_config())]

    #[test]
    fn netflow_rows_count_every_packet_once(packets in generate_packets()) {
        let total: f64 = compute_values("netflow-v2", &packets, "IN_BYTES,OUT_BYTES").concat().iter().sum();
        prop_assert_eq!(total as usize, packets.iter().map(|(_, frame)| frame.len() - 14).sum::<usize>());
    }

    #[test]
    fn detection_gets_the_exported_rows_and_unchanged_connections(
        packets in generate_packets(),
        set in prop::sample::select(&SETS[..]),
    ) {
        let standard_set = set.parse::<FeatureSetName>().unwrap().to_standard();
        let read = |standard_set| {
            read_observations(build_pcap(&packets), &ReadSettings { standard_set, ..ReadSettings::default() }).unwrap().0
        };
        let observations = read(standard_set);
        prop_assert!(observations.is_sorted_by_key(|observation| observation.time));
        let (rows, connections): (Vec<Observation>, Vec<_>) =
            observations.into_iter().partition(|observation| observation.standard.is_some());
        prop_assert_eq!(format!("{connections:?}"), format!("{:?}", read(None)));

        let rows: Vec<_> = rows.into_iter().map(|observation| observation.standard.unwrap().values).collect();
        prop_assert!(rows.iter().all(|values| values.len() == standard_set.unwrap().columns().len()));
        let exported: Vec<_> = compute_rows(set, &packets).into_iter().map(|row| row.values).collect();
        prop_assert_eq!(format!("{rows:?}"), format!("{exported:?}"));
    }
}
