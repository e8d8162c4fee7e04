//! Explanations as CSV.

use std::io::{self, BufWriter, Write};

use crate::TextTable;
use crate::predictions::class_cells;
use crate::sections::ExplainedRows;

/// Writes a header, and for each row its prediction, output, base value and the contribution of each column.
pub fn write_contributions(
    ExplainedRows { model, rows, predictions, explanations }: ExplainedRows,
    out: impl Write,
) -> io::Result<()> {
    let (mut out, cells) = (BufWriter::with_capacity(1 << 16, out), class_cells(model));
    let fixed_headings = ["row", "prediction"]
        .into_iter()
        .chain((!explanations.classes.is_empty()).then_some("explained"))
        .chain(["output", "base"]);
    out.write_all(
        TextTable::new(fixed_headings.chain(model.fields.iter().map(|field| field.name.as_str()))).to_csv().as_bytes(),
    )?;
    for (row, (position, &prediction)) in rows.positions.iter().zip(predictions).enumerate() {
        write!(out, "{position},{}", cells[prediction])?;
        explanations.classes.get(row).map_or(Ok(()), |&class| write!(out, ",{}", cells[class]))?;
        for &number in [explanations.outputs[row], explanations.base_values[row]].iter().chain(explanations.row(row)) {
            out.write_all(b",")?;
            out.write_all(zmij::Buffer::new().format(number).as_bytes())?;
        }
        out.write_all(b"\n")?;
    }
    out.flush()
}
