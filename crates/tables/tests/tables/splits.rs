//! Train/test splits.

use std::collections::BTreeSet;

use flowwarden_tables::split::{Split, SplitMethod, stratified};
use flowwarden_tables::{Class, Column, Overlap, Table, take};
use proptest::prelude::*;

/// Rows of 12 hosts in 6 files, each file with both classes, and with decreasing timestamps.
fn make_table() -> Table {
    let column = Column::numeric("n", (0..1200).map(|row| row as f32).collect());
    let mut table =
        Table::new(vec![column], Class::binary_classes(), (0..1200).map(|row| u32::from(row % 200 < 50)).collect())
            .unwrap();
    table.identifiers = vec![Column::numeric("host", (0..1200).map(|row| (row % 12) as f32).collect())];
    table.files = Some((0..1200).map(|row| row / 200).collect());
    table.times = Some((0..1200).map(|row| f64::from(-row)).collect());
    table
}

#[test]
fn groups_are_disjoint_between_train_and_test() {
    let table = make_table();
    let hosts: Vec<u32> = table.identifiers[0].values.iter().map(|&host| host as u32).collect();
    for (method, groups) in
        [(SplitMethod::Group("HOST".into()), &hosts), (SplitMethod::File, table.files.as_ref().unwrap())]
    {
        let folds = method.folds(&table, 3, 1).unwrap();
        assert_eq!(folds.iter().flat_map(|fold| &fold.test).collect::<BTreeSet<_>>().len(), 1200);
        for split in folds.into_iter().chain([method.split(&table, 0.3, 1).unwrap()]) {
            let [train, test] = [&split.train, &split.test].map(|rows| BTreeSet::from_iter(take(groups, rows)));
            assert!(train.is_disjoint(&test) && (300..=500).contains(&split.test.len()), "{method}");
        }
    }
}

#[test]
fn time_splits_train_only_on_earlier_rows() {
    let table = make_table();
    assert!(SplitMethod::Time.split(&table, 0.25, 0).unwrap().test.into_iter().eq(0..300));
    let folds = SplitMethod::Time.folds(&table, 3, 0).unwrap();
    let bounds: Vec<_> =
        folds.iter().map(|fold| (fold.test[0], fold.test.len(), fold.train[0], fold.train.len())).collect();
    assert_eq!(bounds, [(600, 300, 900, 300), (300, 300, 600, 600), (0, 300, 300, 900)]);
    let test = SplitMethod::TimeByClass.split(&table, 0.2, 0).unwrap().test;
    assert!(test.into_iter().eq((0..1200).filter(|row| matches!(row % 200, 0..10 | 50..80))));
}

#[test]
fn default_split_of_traffic_is_by_file_or_time() {
    let mut table = make_table();
    assert_eq!(SplitMethod::default_for(&table), SplitMethod::Stratified);
    table.origin.feature_version = Some(1);
    assert_eq!(SplitMethod::default_for(&table), SplitMethod::File);
    table.files = Some(vec![0; 1200]);
    assert_eq!(SplitMethod::default_for(&table), SplitMethod::TimeByClass);
    assert!(SplitMethod::File.split(&table, 0.2, 0).unwrap_err().to_string().contains("no rows to test on"));
}

#[test]
fn split_round_trips_through_csv() {
    let (table, file) = (make_table().take(&[5, 7, 300, 900]), tempfile::NamedTempFile::new().unwrap());
    let split = Split { train: vec![0, 3], test: vec![2] };
    assert_eq!(split.to_csv(&table), "row,part\n5,train\n300,test\n900,train\n");
    std::fs::write(&file, split.to_csv(&table)).unwrap();
    assert_eq!(Split::load(file.path(), &table).unwrap(), split);
    std::fs::write(&file, "row,part\n5,train\n5,test\n").unwrap();
    assert!(Split::load(file.path(), &table).unwrap_err().to_string().contains("row 5 is listed twice"));
}

#[test]
fn tiny_class_is_tested_only_in_a_small_table() {
    let tested = |sizes: &[usize]| {
        let labels: Vec<u32> = sizes.iter().zip(0..).flat_map(|(&size, class)| vec![class; size]).collect();
        BTreeSet::from_iter(take(&labels, &stratified(&labels, 0.2, 0).test)).len()
    };
    assert_eq!([tested(&[2000, 50, 9]), tested(&[200, 50, 9]), tested(&[2000, 9]), tested(&[20, 1])], [2, 3, 2, 1]);
}

#[test]
fn overlap_counts_copies_and_near_copies() {
    let rows = [[0; 8], [0; 8], [0, 0, 0, 5, 0, 0, 0, 0], [5, 5, 0, 0, 0, 0, 0, 0], [7; 8]];
    let make_column = |c: usize| Column::numeric(c.to_string(), rows.iter().map(|row| row[c] as f32).collect());
    let table = Table::new((0..8).map(make_column).collect(), Class::binary_classes(), vec![0, 0, 0, 1, 1]).unwrap();
    let overlap = Overlap::measure(&table, &table.first_equal_rows(), &[0], &[1, 2, 3, 4]);
    assert_eq!((overlap.copies, overlap.near_copies), (0.25, Some(0.5)));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn equal_features_are_never_in_both_sets(rows in prop::collection::vec((0_u8..80, 0_u32..2), 200..400), seed: u64) {
        let (values, labels) = rows.iter().map(|&(value, label)| (f32::from(value), label)).unzip();
        let table = Table::new(vec![Column::numeric("n", values)], Class::binary_classes(), labels).unwrap();
        let (groups, method) = (table.first_equal_rows(), SplitMethod::Stratified);
        let folds = method.fold_groups(&table, &groups, 3, seed).unwrap();
        for split in folds.into_iter().chain([method.split_groups(&table, &groups, 0.25, seed).unwrap()]) {
            let [train, test] = [&split.train, &split.test].map(|rows| BTreeSet::from_iter(take(&groups, rows)));
            prop_assert!(train.is_disjoint(&test) && split.train.len() + split.test.len() == rows.len());
        }
        let mut merged = table.clone();
        merged.merge_duplicates();
        for row in 0..merged.len() {
            let key = (merged.columns[0].values[row] as u8, merged.labels[row]);
            prop_assert_eq!(merged.get_count(row as u32) as usize, rows.iter().filter(|&&other| other == key).count());
        }
        prop_assert_eq!(merged.len(), BTreeSet::from_iter(&rows).len());
    }

    #[test]
    fn stratified_split_preserves_class_proportions(labels in prop::collection::vec(0_u32..5, 0..300), seed: u64) {
        let split = stratified(&labels, 0.25, seed);
        prop_assert_eq!(split.train.iter().chain(&split.test).collect::<BTreeSet<_>>().len(), labels.len());
        for class in 0..5 {
            let [train, test] = [&split.train, &split.test].map(|rows| take(&labels, rows).iter().filter(|&&l| l == class).count());
            prop_assert!((train > 0 || test == 0) && (4 * test).abs_diff(train + test) <= 2);
        }
    }
}
