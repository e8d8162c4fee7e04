//! Background rows: a small summary of a table that explanations use as their reference.

use flowwarden_tables::{Column, Table};

use crate::sample_evenly;

/// The number of background rows, unless the table is too small.
const BACKGROUND_ROW_COUNT: usize = 32;
/// The rows aggregated into each, so that none equals a training row unless many rows share its values.
const GROUP_SIZE: usize = 31;

/// Returns background rows, row-major. Each holds the median or mode of every column over a group of similar rows. Half
/// come from benign rows and half from attacks, if the table has both, so that either can be contrasted with the other.
pub fn select_background_rows(table: &Table) -> Vec<f32> {
    let label = |row: &u32| table.labels.get(*row as usize);
    let is_benign = |row: &u32| label(row).is_some_and(|&label| table.classes[label as usize].benign);
    let mut sides = Vec::from(<[Vec<u32>; 2]>::from((0..table.len() as u32).partition(is_benign)));
    sides.retain(|rows| !rows.is_empty());
    let (group_count, mut groups) = (BACKGROUND_ROW_COUNT / sides.len().max(1), Vec::new());
    for mut rows in sides {
        rows.sort_by_key(label);
        split_into_groups(table, sample_evenly(&rows, group_count * GROUP_SIZE), group_count, &mut groups);
    }
    groups.iter().flat_map(|group| table.columns.iter().map(|column| median_or_mode(column, group))).collect()
}

/// Splits `rows` in half recursively: by class while they have several, and then by the least constant column.
fn split_into_groups(table: &Table, mut rows: Vec<u32>, group_count: usize, groups: &mut Vec<Vec<u32>>) {
    if group_count == 1 || rows.len() < 6 {
        return groups.extend(vec![rows; group_count]);
    }
    let count_differing = |column: &&Column| {
        let center = median_or_mode(column, &rows).to_bits();
        rows.iter().filter(|&&row| column.values[row as usize].to_bits() != center).count()
    };
    if rows.iter().all(|&row| table.labels.get(row as usize) == table.labels.get(rows[0] as usize))
        && let Some(Column { values, .. }) = table.columns.iter().max_by_key(count_differing)
    {
        rows.sort_by(|&a, &b| values[a as usize].total_cmp(&values[b as usize]));
    }
    let second = rows.split_off(rows.len() / 2);
    split_into_groups(table, rows, group_count / 2, groups);
    split_into_groups(table, second, group_count / 2, groups);
}

/// The median of a numeric column, or the mode of a categorical one.
fn median_or_mode(column: &Column, rows: &[u32]) -> f32 {
    let mut values = flowwarden_tables::take(&column.values, rows);
    match column.field.levels {
        None => *values.select_nth_unstable_by(rows.len() / 2, f32::total_cmp).1,
        Some(_) => {
            values.sort_unstable_by(f32::total_cmp);
            values.chunk_by(|a, b| a.total_cmp(b).is_eq()).max_by_key(|run| run.len()).map_or(f32::NAN, |run| run[0])
        }
    }
}
