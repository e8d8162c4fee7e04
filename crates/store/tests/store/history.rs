use std::net::IpAddr;

use flowwarden_common::time::{SECOND, get_wall_time};
use flowwarden_detect::HistoryRow;
use flowwarden_store::{HistoryFilter, Retention};

use super::*;

fn build_row(index: u32) -> HistoryRow {
    let draw = |purpose: u8, below: u64| {
        flowwarden_common::hash::compute_stable_hash(&[&index.to_le_bytes()[..], &[purpose]].concat()) % below
    };
    HistoryRow {
        start: START + Micros::from(index) * SECOND,
        duration: draw(0, 3) as Micros * SECOND,
        is_open: false,
        src: [192, 168, 1, draw(1, 20) as u8].into(),
        src_port: 40_000,
        dst: [203, 0, draw(2, 30) as u8, draw(3, 250) as u8].into(),
        port: [443, 80, 23, 1024 + draw(4, 3000) as u16][draw(5, 4) as usize],
        protocol: 6,
        service: "".into(),
        state: "SF".into(),
        bytes: [100, 2000],
        name: format!("API{}.vendor{}.example", draw(6, 3), draw(7, 500)).into(),
        answer: None,
    }
}

/// A store with 20,000 rows, written in updates of very different sizes.
fn fill_store() -> (TempDir, Store, Vec<HistoryRow>) {
    let ((directory, store), rows) = (create_store(), Vec::from_iter((0..20_000).map(build_row)));
    let (small, large) = rows.split_at(1000);
    for history in small.chunks(7).chain(large.chunks(5000)) {
        store.apply_update(LOCAL, &SiteUpdate { history: history.into(), ..SiteUpdate::default() }).unwrap();
    }
    (directory, store, rows)
}

fn read_all_pages(store: &Store, mut filter: HistoryFilter) -> Vec<HistoryRow> {
    let mut rows = Vec::new();
    loop {
        let page = store.list_history(&filter).unwrap();
        rows.extend(page.items);
        let Some(next) = page.next else { return rows };
        filter.before = Some(next);
    }
}

#[test]
fn a_search_finds_what_a_scan_of_all_rows_finds() {
    let (_directory, store, rows) = fill_store();
    let all = HistoryFilter { limit: 333, ..HistoryFilter::default() };
    let assert_matches = |filter: HistoryFilter, predicate: &dyn Fn(&HistoryRow) -> bool| {
        let expected: Vec<_> = rows.iter().rev().filter(|row| predicate(row)).cloned().collect();
        assert!(!expected.is_empty() && read_all_pages(&store, filter.clone()) == expected, "{filter:?}");
    };
    assert_matches(all.clone(), &|_| true);
    for example in rows.iter().step_by(1999) {
        let (device, domain) = (vec![IpAddr::from([10, 0, 0, 1]), example.src], &example.name[5..]);
        assert_matches(HistoryFilter { peer: Some(example.dst), ..all.clone() }, &|row| row.dst == example.dst);
        assert_matches(HistoryFilter { name: Some(domain.to_uppercase()), ..all.clone() }, &|row| {
            &row.name[5..] == domain
        });
        let filter = HistoryFilter { device, port: Some(example.port), ..all.clone() };
        assert_matches(filter, &|row| (row.src, row.port) == (example.src, example.port));
        let (from, to) = (example.start, example.start + 100 * SECOND);
        let filter = HistoryFilter { from: Some(from), to: Some(to), ..all.clone() };
        assert_matches(filter, &|row| row.start + row.duration >= from && row.start <= to);
    }
    assert_eq!(read_all_pages(&store, HistoryFilter { site: Some("other".into()), ..all }), []);
}

#[test]
fn the_oldest_rows_go_at_the_limit() {
    let (_directory, store, rows) = fill_store();
    let all = HistoryFilter { limit: 1000, ..HistoryFilter::default() };
    for (history_rows, counts) in [(6000, 6000..6000 + 8192), (0, 0..1)] {
        store.prune(Retention { history_rows, ..Retention::default() }, get_wall_time()).unwrap();
        let kept = read_all_pages(&store, all.clone());
        assert!(
            counts.contains(&kept.len()) && kept.iter().rev().eq(&rows[rows.len() - kept.len()..]),
            "{}",
            kept.len()
        );
    }
}

#[test]
fn a_long_flow_is_listed_and_counted_once() {
    let (_directory, store) = create_store();
    let ended = HistoryRow { duration: MINUTE, ..build_row(0) };
    let next = HistoryRow { start: START + 2 * MINUTE, ..ended.clone() };
    let history =
        vec![HistoryRow { is_open: true, duration: 5 * SECOND, ..ended.clone() }, ended.clone(), next.clone()];
    store.apply_update(LOCAL, &SiteUpdate { history, ..SiteUpdate::default() }).unwrap();
    let all = HistoryFilter { limit: 10, ..HistoryFilter::default() };
    assert_eq!(store.list_history(&all).unwrap().items, [next, ended]);
    let [channel] = &store.list_channels(&all).unwrap().items[..] else { panic!("expected one channel") };
    assert_eq!((channel.count, channel.flow.bytes, channel.flow.duration), (2, [200, 4000], 3 * MINUTE));
}
