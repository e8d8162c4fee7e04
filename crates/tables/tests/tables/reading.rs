//! File dialects and formats, and invalid files.

use std::io::Write;

use flowwarden_tables::ReadOptions;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;

use crate::{column_names, format_rows, parse_table, read_all};

const CLEAN: &str = "rate,proto,bytes,label\n1.5,tcp,1200,benign\n-0.25,udp,0,dos\n,tcp,7,dos\n";
const EXPECTED_ROWS: [&str; 3] = ["1.5 tcp 1200 benign", "-0.25 udp 0 dos", " tcp 7 dos"];

fn read_error(content: &str) -> String {
    read_all(&[content.as_bytes()], &ReadOptions::default()).unwrap_err().to_string()
}

#[test]
fn all_dialects_and_formats_yield_the_same_table() {
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    zipped.write_all(CLEAN.as_bytes()).unwrap();
    let texts = [
        CLEAN.into(),
        CLEAN.trim_end().into(),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\n\n,-,,\n"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " , "),
        CLEAN.replace(',', ";").replace('.', ",").replace("1200", "1.200"),
        CLEAN.replace("1200", "\"1,200\"").replace("udp", "\"udp\""),
        CLEAN.replace("1200", "0x4b0").replace("\n,", "\nNaN,"),
        CLEAN.replacen("tcp", "TCP", 1).replacen("dos", "DoS", 1).replace("label", "Label"),
        CLEAN.replace("\n,", "\nrate,proto,bytes,label\n,"),
        format!("\u{feff}{CLEAN}"),
        format!("Flows of Monday,,,\n\n# exported\n{CLEAN}"),
        "% flows\n@RELATION f\n@attribute rate real\n@attribute 'proto' {tcp,udp}\n@attribute bytes real\n\
         @attribute label {benign,dos}\n@data\n1.5,'tcp',1200,benign\n% more\n-0.25,udp,0,dos\n?,tcp,7,dos\n"
            .into(),
    ];
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for content in texts.map(String::into_bytes).into_iter().chain([
        utf16,
        zipped.finish().unwrap(),
        include_bytes!("flows.parquet").into(),
        include_bytes!("deltas.parquet").into(),
    ]) {
        let (table, description) = (parse_table(&content), String::from_utf8_lossy(&content));
        assert_eq!(
            (format_rows(&table), column_names(&table)),
            (EXPECTED_ROWS.map(String::from).into(), vec!["rate", "proto", "bytes"]),
            "{description}"
        );
        assert_eq!(table.classes.iter().map(|class| class.benign).collect::<Vec<_>>(), [true, false], "{description}");
        assert_eq!(table.columns[1].field.levels.as_ref().unwrap().len(), 2, "{description}");
    }
}

#[test]
fn files_are_joined_by_column_name() {
    let second = b"LABEL,Bytes,extra,proto,rate\nscan,3,1,icmp,2\n";
    let (table, _) = read_all(&[CLEAN.as_bytes(), second], &ReadOptions::default()).unwrap();
    assert_eq!((format_rows(&table)[3].as_str(), table.files), ("2 icmp 3 scan", Some(vec![0, 0, 0, 1])));
    let missing_column = read_all(&[CLEAN.as_bytes(), b"rate,proto,label\n1,tcp,dos\n"], &ReadOptions::default());
    assert!(missing_column.unwrap_err().to_string().contains("1.csv has no column `bytes`"));
}

#[test]
fn parses_infinities_missing_markers_and_mixed_columns() {
    let table = parse_table("a,b,label\nInfinity,0,0\n-1e300,0.0,1\nN/A,GET,1.0\n-,GET,0\n1,PUT,0\n");
    assert_eq!(format_rows(&table), ["inf 0 0", "-inf 0 1", " get 1", " get 0", "1 put 0"]);
}

#[test]
fn type_of_initially_empty_column_is_inferred_from_later_rows() {
    let table = parse_table(format!("a,b,c,label\n{}1,2.5,x,dos\n", "1,,,benign\n".repeat(2000)));
    assert_eq!(
        table.columns.iter().map(|column| column.field.levels.is_some()).collect::<Vec<_>>(),
        [false, false, true]
    );
    assert_eq!(format_rows(&table)[1999..], ["1  - benign", "1 2.5 x dos"]);
}

#[test]
fn identifiers_are_excluded_unless_kept() {
    let text = ",Src IP,peer,seen,Src Port,Dst Port,attack_cat,label\n0,a,10.0.0.1,2024-01-31 10:00,5,80,x,1\n";
    assert_eq!(column_names(&parse_table(text)), ["Dst Port"]);
    let options =
        ReadOptions { keep: vec!["src_port".into()], ignore: vec!["dst port".into()], ..ReadOptions::default() };
    assert_eq!(column_names(&read_all(&[text.as_bytes()], &options).unwrap().0), ["Src Port"]);
}

#[test]
fn row_errors_report_line_and_column() {
    // The rows span several chunks, and a quoted line break shifts the line numbers after it.
    let valid_rows = format!("{CLEAN}2,\"t\ncp\",1,dos\n{}", "1,tcp,1,dos\r\n".repeat(60_000));
    for (row, expected) in [
        ("1,tcp,many,dos", "column `bytes`: `many` is not a number"),
        ("1,tcp", "the row has 2 cells instead of 4, and ends before column `bytes`"),
        ("1,tcp,1,dos,5", "the row has 5 cells"),
        ("1,tcp,1,", "column `label`: the label is missing"),
    ] {
        let text = format!("{valid_rows}{row}\n3,udp,3,dos\n");
        assert!(read_error(&text).contains(&format!("0.csv, line 60007: {expected}")), "{}", read_error(&text));
        let (table, summary) =
            read_all(&[text.as_bytes()], &ReadOptions { skip_bad_rows: true, ..ReadOptions::default() }).unwrap();
        assert_eq!(
            (table.len(), table.classes.len(), table.positions.last(), summary.bad_rows),
            (60_005, 2, Some(&60_005), 1)
        );
        assert!(summary.warnings[0].contains("line 60007"));
    }
}

#[test]
fn invalid_files_are_rejected_with_the_cause() {
    for (content, expected) in [
        ("", "has no rows"),
        ("a,label\n", "there are no rows"),
        ("a,b\n1,2\n", "no column `label` and is of no known data set"),
        ("1,2\n3,4\n", "no header, so its columns are `column_1`"),
        ("a,label\n1,x\n2,\"y\n3,z\n", "line 3: a quote is opened and never closed"),
        ("a;label\n1,234;x\n5;y\n", "decimal comma or a thousands separator"),
        ("PK\u{5}\u{6}\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0", "save a workbook as CSV"),
        ("a,b,label\nx,1,0\nTotal,1,\n", "line 3: the row holds totals"),
        ("#separator \\x09\n#fields\ta\tlabel\n1\tx\n", "is a Zeek log"),
        ("PAR1....", "0.csv"),
    ] {
        assert!(read_error(content).contains(expected), "{}", read_error(content));
    }
}

/// Unguarded, the `parquet` crate panics on some of these files and allocates terabytes on others.
#[test]
fn corrupt_parquet_yields_an_error_or_a_valid_table() {
    let (original, mut corrupt_count) = (include_bytes!("deltas.parquet"), 0);
    for offset in 4..original.len() - 8 {
        for corruption in
            [&[0][..], &[1], &[0x7f], &[0xfe, 0xff, 0xff, 0xff, 0x07], &[0xff, 0xff, 0xff, 0xff, 0xff, 0x7f]]
        {
            let mut bytes = original.to_vec();
            bytes[offset..offset + corruption.len()].copy_from_slice(corruption);
            match read_all(&[&bytes], &ReadOptions::default()) {
                Ok((table, _)) => table.validate().unwrap(),
                Err(error) => corrupt_count += usize::from(error.to_string().contains("the file is corrupt")),
            }
        }
    }
    assert!(corrupt_count > 0);
}

#[test]
fn cap_samples_large_classes_uniformly_and_keeps_small_ones() {
    let text: String =
        (0..400_000).map(|row| format!("{row},{}\n", if row % 1000 == 0 { "benign" } else { "dos" })).collect();
    let (table, summary) =
        read_all(&[format!("n,label\n{text}").as_bytes()], &ReadOptions { cap: Some(5000), ..ReadOptions::default() })
            .unwrap();
    assert_eq!(
        (table.class_counts(), summary.rows, summary.capped),
        (vec![400, 5000], 400_000, vec![("dos".into(), 399_600)])
    );
    assert!(table.columns[0].values.iter().zip(&table.positions).all(|(&n, &position)| n == position as f32));
    assert!(table.positions.partition_point(|&position| position < 200_000).abs_diff(2700) < 150);
}

#[test]
fn arbitrary_text_yields_a_valid_table_or_an_error() {
    let (mut runner, mut table_count) = (TestRunner::deterministic(), 0);
    let options = ReadOptions { skip_bad_rows: true, identifiers: true, ..ReadOptions::default() };
    for _ in 0..300 {
        let body = "[0-9a,;\"\n\r.# -]{0,120}".new_tree(&mut runner).unwrap().current();
        if let Ok((table, _)) = read_all(&[format!("a,b,label\n1,x,0\n{body}").as_bytes()], &options) {
            assert!(table.validate().is_ok(), "{body:?}");
            table_count += 1;
        }
    }
    assert!(table_count >= 30, "only {table_count} inputs were parsed");
}

#[test]
fn day_month_order_is_inferred_from_other_dates() {
    let days = |dates: &str| {
        let text = String::from_iter(dates.split(' ').map(|date| format!("{date}/1970,1,a\n")));
        let table = read_all(
            &[format!("date,x,label\n{text}").as_bytes()],
            &ReadOptions { times: true, ..ReadOptions::default() },
        );
        table.map(|table| Vec::from_iter(table.0.times.unwrap().iter().map(|time| (time / 86_400.0) as u32)))
    };
    assert_eq!(days("2/1 1/2 13/1 2/2").unwrap(), [1, 31, 12, 32]);
    assert_eq!(days("1/2 2/1 1/13 2/2").unwrap(), [1, 31, 12, 32]);
    // Both interpretations sort these dates identically.
    assert_eq!(days("3/1 3/2 3/3 3/4").unwrap(), [2, 33, 61, 92]);
    for dates in ["2/1 1/2", "13/1 1/13 1/2", "1.1 1/13 1/2"] {
        assert!(days(dates).unwrap_err().to_string().contains("whether the day or the month comes first"), "{dates}");
    }
}
