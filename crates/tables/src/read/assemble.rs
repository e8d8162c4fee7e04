//! Conversion of a batch of cells to a table.

use foldhash::HashMap;

use super::cells::{CellBatch, CellType};
use super::layout::{ColumnRole, Layout};
use super::number::is_missing;
use super::{LabelMode, ReadOptions};
use crate::{Class, Column, Field, RowError, Table, labels};

/// Builds a table from `batch`. Rows without a label are added to the batch's row errors.
pub(super) fn assemble_table(
    batch: &mut CellBatch,
    layout: &Layout,
    options: &ReadOptions,
    first_position: u64,
) -> Table {
    let row_count = batch.lines.len();
    let mut table = Table {
        positions: (first_position..first_position + row_count as u64).collect(),
        origin: layout.origin.clone(),
        ..Table::default()
    };
    let mut label_cells = [None, None];
    for (index, mut cells) in std::mem::take(&mut batch.columns).into_iter().enumerate() {
        let (texts, values) = (cells.distinct_texts(), std::mem::take(&mut cells.values));
        let column = |values| {
            let levels = texts.iter().map(|text| if is_missing(text) { "-".into() } else { text.clone() });
            let levels = (layout.cell_types[index] == CellType::Text).then(|| levels.collect());
            Column { field: Field { name: layout.names[index].clone(), levels }, values }
        };
        match layout.roles[index] {
            ColumnRole::Feature => table.columns.push(column(values)),
            ColumnRole::Identifier => table.identifiers.push(column(values)),
            ColumnRole::Time => table.times = Some(cells.times),
            role @ (ColumnRole::Label | ColumnRole::DetailedLabel) => {
                label_cells[usize::from(role == ColumnRole::DetailedLabel)] = Some((texts, values))
            }
            ColumnRole::Unused => {}
        }
    }
    if options.labels == LabelMode::Ignored {
        return table;
    }
    let data_set = layout.data_set;
    let default_class = layout.file_class.as_deref().unwrap_or(Class::UNLABELLED_NAME);
    let mut class_indices = HashMap::<[usize; 2], u32>::default();
    for row in 0..row_count {
        let indices = label_cells.each_ref().map(|cells| cells.as_ref().map_or(0, |(_, values)| values[row] as usize));
        let class_index = *class_indices.entry(indices).or_insert_with(|| {
            let text = |part: usize, default| {
                label_cells[part].as_ref().map_or(default, |(texts, _)| texts[indices[part]].as_str())
            };
            let name = labels::parse_class_name(data_set, text(0, default_class), text(1, ""));
            table.classes.push(labels::resolve_class(data_set, &name, options));
            table.classes.len() as u32 - 1
        });
        table.labels.push(class_index);
        if matches!(table.classes[class_index as usize].name.as_str(), "" | "NaN" | "nan" | "?") {
            let column = layout.origin.label.as_deref().unwrap_or("label");
            batch.row_errors.push((row, RowError::MissingLabel(column.into())));
        }
    }
    table
}
