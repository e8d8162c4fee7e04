use flowwarden_common::time::DAY;
use flowwarden_flows::features::{FeatureExtractor, Features, Outcome};
use flowwarden_flows::{Addr, ReadSettings};

use crate::support::*;

fn extract_features(bytes: Vec<u8>) -> Vec<(Addr, Option<Outcome>, Features)> {
    let mut extractor = FeatureExtractor::default();
    let observations = read_observations(bytes, &ReadSettings::default()).unwrap().0;
    observations
        .iter()
        .filter_map(|observation| {
            extractor.extract(observation).map(|row| (observation.flow.orig.addr, row.outcome, row.features))
        })
        .collect()
}

fn extract_feature_bits(bytes: Vec<u8>) -> Vec<Vec<u32>> {
    extract_features(bytes).iter().map(|(.., features)| features.values().map(f32::to_bits).to_vec()).collect()
}

fn build_browsing_traffic(client: [u8; 4], server: [u8; 4], first_port: u16) -> Vec<Packet> {
    let lookup = |time: f64, port| {
        [
            (time, build_udp_frame((client, port), (server, 9000), b"?")),
            (time + 0.01, build_udp_frame((server, 9000), (client, port), b"!")),
        ]
    };
    let visit = |n: u16| {
        [
            &build_http_connection(f64::from(n) * 47.0, (client, first_port + n), (server, 80))[..],
            &lookup(f64::from(n) * 47.0 + 2.0, first_port + n),
        ]
        .concat()
    };
    (0..30).flat_map(visit).collect()
}

#[test]
fn no_address_absolute_time_or_source_port_is_a_feature() {
    let original = extract_feature_bits(build_pcap(&build_browsing_traffic(CLIENT.0, SERVER.0, 40_000)));
    assert_eq!(original.len(), 60);
    assert_eq!(
        extract_feature_bits(build_pcap_with(
            1,
            START + 365 * DAY + 123_456,
            &build_browsing_traffic([10, 9, 8, 7], [8, 8, 4, 4], 50_123)
        )),
        original
    );
}

#[test]
fn a_capture_of_one_direction_shows_no_failures() {
    for side in [CLIENT, SERVER] {
        let one_way: Vec<_> = build_browsing_traffic(CLIENT.0, SERVER.0, 40_000)
            .into_iter()
            .filter(|(_, frame)| frame[11] == side.0[3])
            .collect();
        for (_, outcome, features) in extract_features(build_pcap(&one_way)) {
            assert!(matches!(outcome, None | Some(Outcome::Answered)), "{outcome:?}");
            assert!(features.src_failed_share_1h.is_nan() || features.src_failed_share_1h == 0.0);
            assert!(
                features.orig_pkts.is_nan() || features.resp_pkts.is_nan(),
                "what cannot be seen is missing, not zero"
            );
        }
    }
}

#[test]
fn windows_equal_sums_of_decayed_weights() {
    // Port 23 is tried on 40 hosts, twice each, a second apart.
    let packets: Vec<_> = (0..80u16)
        .map(|n| {
            (f64::from(n), build_tcp_frame((CLIENT.0, 2000 + n), ([198, 51, 100, (n % 40) as u8], 23), "S", 1, 0, b""))
        })
        .collect();
    let rows = extract_features(build_pcap(&[packets, vec![(1000.0, build_udp_frame(SERVER, SERVER, b""))]].concat()));
    let (.., last) = &rows[79];
    let sum_decayed = |count: u32, window: f32| (0..count).map(|age| (-(age as f32) / window).exp()).sum::<f32>();
    for (measured, expected) in [
        (last.src_flows_1m, sum_decayed(80, 60.0)),
        (last.src_flows_1h, sum_decayed(80, 3600.0)),
        (last.port_hosts_1m, sum_decayed(40, 60.0)),
        (last.src_hosts_1h, sum_decayed(40, 3600.0)),
        (last.channel_flows_1m, 1.0 + (-40.0f32 / 60.0).exp()),
        (last.channel_gap, 40.0),
        (last.port_failed_share_1h, 1.0),
        (last.pair_ports_1h, 1.0),
    ] {
        assert!((measured / expected - 1.0).abs() < 1e-3, "{measured} is not {expected}");
    }
}

#[test]
fn a_long_flow_counts_once_however_often_it_is_observed() {
    let packets: Vec<_> = (0..600).map(|n| (f64::from(n), build_udp_frame(CLIENT, (SERVER.0, 9000), b"x"))).collect();
    let rows = extract_features(build_pcap(&packets));
    assert!(rows.len() > 5 && rows.iter().all(|(.., features)| features.channel_flows_1d <= 1.0));
}

#[test]
fn low_rate_host_context_survives_a_spoofed_flood() {
    let forged = (0..300_000u32).map(|n| {
        (
            f64::from(n) / 3000.0,
            build_tcp_frame(((0x0b00_0000 + 97 * n).to_be_bytes(), 999), ([192, 168, 1, 9], 80), "S", n, 0, b""),
        )
    });
    let quiet = (0..20).map(|n| {
        (5.0 * f64::from(n), build_tcp_frame(([203, 0, 113, 99], 999), ([192, 168, 1, 77], 100 + n), "S", 1, 0, b""))
    });
    let mut packets: Vec<_> = forged.chain(quiet).collect();
    packets.sort_by(|a, b| a.0.total_cmp(&b.0));
    let rows = extract_features(build_pcap(&packets));
    let (.., last) = rows.iter().rfind(|(src, ..)| *src == Addr::v4([203, 0, 113, 99])).unwrap();
    assert!(last.pair_ports_1h > 19.0, "{}", last.pair_ports_1h);
}
