//! The data-quality audit.

use flowwarden_tables::{Audit, LabelConflicts, ReadOptions};

use crate::{parse_table, read_all};

#[test]
fn counts_duplicates_and_conflicting_labels() {
    let audit = Audit::from_table(&parse_table("a,b,label\n0,,x\n-0.0,NaN,x\n0,,y\n1,,x\n1,2,y\n"));
    let LabelConflicts { conflicting_rows, conflicts, accuracy_ceiling } = audit.label_conflicts;
    assert_eq!((audit.duplicates, conflicting_rows, accuracy_ceiling), (1, 3, 0.8));
    assert_eq!((conflicts, audit.columns[1].missing), (vec![(vec!["x".into(), "y".into()], 3)], 4));
}

#[test]
fn reports_leaking_columns_and_invalid_rows() {
    let row = |row: usize| {
        let (attack, protocol, flags) = (row.is_multiple_of(3), if row % 100 == 7 { 17 } else { 6 }, row % 5);
        let (host, ttl, label) = if attack { (9, 254, "DoS") } else { (row % 4, 64, "Benign") };
        format!("10.0.0.{host},{},{protocol},0,{},{flags},{ttl},{label}\n", row * 7919 % 1009, 500 - row as i64)
    };
    let text = (0..503).map(row).fold(
        "IPV4_SRC_ADDR,L4_DST_PORT,PROTOCOL,L7_PROTO,IN_BYTES,TCP_FLAGS,MIN_TTL,Attack\n".into(),
        |all: String, row| all + &row,
    );
    let audit = Audit::from_table(
        &read_all(&[text.as_bytes()], &ReadOptions { identifiers: true, ..ReadOptions::default() }).unwrap().0,
    );
    let leaks: Vec<_> =
        audit.columns.iter().filter(|column| column.leaks).map(|c| (c.name.as_str(), c.feature)).collect();
    assert_eq!(leaks, [("MIN_TTL", true), ("IPV4_SRC_ADDR", false)]);
    let invalid: Vec<_> =
        audit.invalid.iter().map(|found| (found.message.as_str(), found.rows, found.first_row)).collect();
    assert_eq!(invalid, [("TCP flags on a flow that is not TCP", 5, 8), ("`IN_BYTES` is negative", 2, 502)]);
}
