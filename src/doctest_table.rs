// The table of the doctests, which include this file as an expression: 100 benign flows, then 100 floods of many
// packets. `ttl` is noise.
flowwarden::Table::new(
    vec![
        flowwarden::Column::numeric("ttl", (0..200).map(|row| (60 + row % 5) as f32).collect()),
        flowwarden::Column::numeric("packets", (0..100).chain(1000..1100).map(|count| count as f32).collect()),
    ],
    vec![flowwarden::Class::benign("benign"), flowwarden::Class::attack("flood")],
    (0..200).map(|row| u32::from(row >= 100)).collect(),
)
.unwrap()
