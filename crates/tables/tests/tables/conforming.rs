use flowwarden_tables::{Column, Field, Origin, Table};

fn format_column(column: &Column) -> Vec<String> {
    (0..column.values.len()).map(|row| column.format_value(row)).collect()
}

#[test]
fn columns_take_the_names_and_types_of_the_fields() {
    let mut table = Table::unlabelled(vec![
        Column::numeric(" Dst Port", vec![80.0, f32::NAN, 443.0]),
        Column::categorical("is_local", ["False", "True", "-"], vec![1.0, 0.0, 2.0]),
        Column::categorical("note", ["a"], vec![0.0; 3]),
    ])
    .unwrap();
    let fields = [Field::numeric("is_local"), Field::categorical("dst_port", ["-", "80"])];
    table.conform_to_fields(&fields).unwrap();
    table.fill_missing_levels(&Origin::default());
    assert_eq!(table.columns[0].field.name, "dst_port");
    assert_eq!(format_column(&table.columns[0]), ["80", "-", "443"]);
    assert_eq!(format_column(&table.columns[1]), ["1", "0", ""]);

    let error = table.conform_to_fields(&[Field::numeric("note")]).unwrap_err();
    assert_eq!(error.to_string(), "column `note`: `a` is not a number");
}
