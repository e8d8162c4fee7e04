//! The columns of CICFlowMeter, which the flow meter writes and the table reader matches across revisions.

/// One column of CICFlowMeter's output.
#[derive(Clone, Copy, Debug)]
pub struct CicColumn {
    /// `integer`, `real`, or which identifier it is: `flow-id`, `source`, `destination` or `timestamp`.
    pub type_name: &'static str,
    /// Its name in the 2017, the 2018 and the latest revision.
    pub names: [&'static str; 3],
}

/// The columns in the tool's order, without the label.
pub fn list_columns() -> impl Iterator<Item = CicColumn> {
    include_str!("cicflowmeter_columns.txt").lines().filter(|line| !line.starts_with('#')).map(|line| {
        let mut cells = line.split(',');
        let [type_name, names @ ..]: [&str; 4] = std::array::from_fn(|_| cells.next().unwrap_or_default());
        CicColumn { type_name, names }
    })
}
