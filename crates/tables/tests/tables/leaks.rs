//! Columns that restate the label or hold a time, whatever their names.

use flowwarden_tables::ReadOptions;

use crate::{column_names, format_rows, parse_table, read_all};

/// Computes a cell from its row and the index of its class.
type CellGenerator = fn(usize, usize) -> String;

/// A table of 400 rows of the classes `Normal`, `dos`, `scan` and `worm`, with the columns `size` and `x`.
fn generate_csv(generate_cell: CellGenerator) -> String {
    (0..400).fold("size,x,label\n".into(), |text, row| {
        let (class, size) = (row % 4, row * 7919 % 1009);
        text + &format!("{size},{},{}\n", generate_cell(row, class), ["Normal", "dos", "scan", "worm"][class])
    })
}

#[test]
fn secondary_labels_and_epoch_times_are_excluded_unless_kept() {
    let generators: [CellGenerator; 6] = [
        |_, class| ((class + 1) % 4).to_string(),
        |_, class| ["ok", "bad", "bad", "bad"][class].into(),
        |_, class| ["ok", "loud", "quiet", "quiet"][class].into(),
        |row, class| format!("subtype{class}{}", row % 8 / 4),
        |row, _| (1_700_000_000 + 600 * row).to_string(),
        |row, _| (1_700_000_000_000_000 + 600_000_000 * row).to_string(),
    ];
    for (index, text) in generators.map(generate_csv).iter().enumerate() {
        let (table, summary) = read_all(&[text.as_bytes()], &ReadOptions::default()).unwrap();
        assert_eq!((column_names(&table), summary.excluded_columns), (vec!["size"], vec!["x".into()]), "{index}");
        let options = ReadOptions { keep: vec!["x".into()], ..ReadOptions::default() };
        assert_eq!(column_names(&read_all(&[text.as_bytes()], &options).unwrap().0), ["size", "x"], "{index}");
    }
}

#[test]
fn measurements_that_predict_the_class_remain_features() {
    let generators: [CellGenerator; 4] = [
        |_, class| ["tcp", "tcp", "icmp", "tcp"][class].into(),
        |_, class| [64, 255, 128, 32][class].to_string(),
        |row, class| (100 * class + row % 50).to_string(),
        |row, _| (row * 5_000_000).to_string(),
    ];
    for (index, text) in generators.map(generate_csv).iter().enumerate() {
        assert_eq!(column_names(&parse_table(text)), ["size", "x"], "{index}");
    }
}

#[test]
fn one_hot_encoded_label_is_excluded() {
    let text = generate_csv(|_, class| ["0,0,0", "1,0,0", "0,1,0", "0,0,1"][class].into()).replace(",x,", ",a,b,c,");
    assert_eq!(column_names(&parse_table(text)), ["size"]);
}

#[test]
fn parquet_timestamps_are_excluded_and_durations_are_in_seconds() {
    let table = parse_table(include_bytes!("times.parquet"));
    assert_eq!((column_names(&table), format_rows(&table)), (vec!["span"], vec!["1.5 benign".into(), "90 dos".into()]));
}

#[test]
fn every_spelling_of_benign_is_benign() {
    let table = parse_table("a,label\n1,Normal\n2,Benign Traffic\n3,BenignTraffic\n4,Abnormal\n5,not benign\n");
    let attacks = table.classes.iter().filter(|class| !class.benign).map(|class| class.name.as_str());
    assert_eq!(Vec::from_iter(attacks), ["Abnormal", "not benign"]);
}
