//! Concatenation of row batches into one table of bounded size.

use foldhash::HashMap;

use crate::{Class, Column, Error, Result, Table, format_names, name_key, take};

/// The limits on cells and on rows when no per-class cap is given. Training within them needs less than 4 GB.
const MAX_CELLS: usize = 100_000_000;
const MAX_ROWS: usize = 3_000_000;
/// The maximum number of classes. More suggest that the wrong column was taken as the label.
pub const MAX_CLASSES: usize = 1000;
/// The maximum total size of the distinct strings in all columns. A small compressed file could otherwise exhaust
/// memory.
const MAX_TEXT_BYTES: usize = 1_000_000_000;

/// Accumulates batches. A class that exceeds the cap keeps the rows with the lowest sampling keys, which is a uniform
/// sample that depends neither on row order nor on batch boundaries.
#[derive(Default)]
pub(crate) struct Collector {
    table: Table,
    cap: Option<usize>,
    /// The index of each level, for each feature and then each identifier.
    levels: Vec<HashMap<String, u32>>,
    /// The total size of those levels.
    text_bytes: usize,
    class_indices: HashMap<String, u32>,
    /// For each class, the number of rows seen and the highest sampling key that is still admitted.
    reservoirs: Vec<(u64, u64)>,
}

fn sampling_key(position: u64) -> u64 {
    let mixed = (position + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93)
}

/// The key by which levels are compared. Only Zeek's `history` column is case-sensitive.
fn level_key(column: &str, level: &str) -> String {
    if column.eq_ignore_ascii_case("history") { level.into() } else { level.to_lowercase() }
}

fn append_column(target: &mut Column, indices: &mut HashMap<String, u32>, source: Option<&Column>, rows: &[u32]) {
    let Some(source) = source else { return target.values.resize(target.values.len() + rows.len(), f32::NAN) };
    if source.field.levels.is_none() && rows.len() == source.values.len() {
        return target.values.extend_from_slice(&source.values);
    }
    let values = rows.iter().map(|&row| source.values[row as usize]);
    let (Some(levels), Some(source_levels)) = (&mut target.field.levels, &source.field.levels) else {
        return target.values.extend(values);
    };
    // Only the levels of kept rows are interned, so that an address column does not grow with the file.
    let mut index_map = vec![None; source_levels.len()];
    let mut intern_level = |level: &String| {
        *indices.entry(level_key(&target.field.name, level)).or_insert_with(|| {
            levels.push(level.clone());
            levels.len() as u32 - 1
        }) as f32
    };
    let reindex = |v: f32| {
        if v.is_nan() {
            v
        } else {
            *index_map[v as usize].get_or_insert_with(|| intern_level(&source_levels[v as usize]))
        }
    };
    target.values.extend(values.map(reindex));
}

impl Collector {
    /// `cap` is the maximum row count of a class. With `None`, the largest classes are capped only if the table exceeds
    /// its size limits.
    pub fn new(cap: Option<usize>) -> Self {
        Self { cap, ..Self::default() }
    }

    fn intern_class(&mut self, class: &Class) -> Result<u32> {
        let next = self.table.classes.len() as u32;
        let index = *self.class_indices.entry(name_key(&class.name)).or_insert(next);
        if index == next {
            self.table.classes.push(class.clone());
            self.reservoirs.push((0, u64::MAX));
        }
        if self.table.classes.len() > MAX_CLASSES {
            let label = self.table.origin.label.as_deref().unwrap_or("label");
            return Err(Error::Invalid(format!("column `{label}` has over {MAX_CLASSES} classes\n  is it the label?")));
        }
        Ok(index)
    }

    /// Appends the rows of `batch`, which was read from `file`. The first batch determines the columns.
    pub fn add_batch(&mut self, file: &str, batch: &Table) -> Result<()> {
        if self.reservoirs.is_empty() {
            self.table = Table { classes: Vec::new(), ..batch.take(&[]) };
            let columns = self.table.columns.iter_mut().chain(&mut self.table.identifiers);
            self.levels = columns
                .map(|column| column.field.levels.iter_mut().for_each(Vec::clear))
                .map(|()| HashMap::default())
                .collect();
        }
        let indices = batch.classes.iter().map(|class| self.intern_class(class)).collect::<Result<Vec<_>>>()?;
        let mut rows = Vec::with_capacity(batch.len());
        for (row, (&label, &position)) in batch.labels.iter().zip(&batch.positions).enumerate() {
            let (seen_rows, max_key) = &mut self.reservoirs[indices[label as usize] as usize];
            *seen_rows += 1;
            rows.extend((sampling_key(position) <= *max_key).then_some(row as u32));
        }
        let (feature_count, table) = (self.table.columns.len(), &mut self.table);
        if !table.is_empty() {
            // Reserved pages cost nothing until they are written, whereas growing would copy every column repeatedly.
            let capacity = (MAX_CELLS / self.levels.len().max(1)).min(MAX_ROWS).saturating_sub(table.len());
            table.columns.iter_mut().for_each(|column| _ = column.values.try_reserve_exact(capacity));
        }
        let mut missing = Vec::new();
        for (index, (target, indices)) in
            table.columns.iter_mut().chain(&mut table.identifiers).zip(&mut self.levels).enumerate()
        {
            let same_index = batch.columns.get(index).filter(|source| source.field.name == target.field.name);
            let source = same_index.or_else(|| batch.column(&target.field.name));
            let source = source.filter(|source| source.field.levels.is_some() == target.field.levels.is_some());
            missing.extend(
                (source.is_none() && index < feature_count && !table.origin.portable)
                    .then(|| target.field.name.clone()),
            );
            let known_count = indices.len();
            append_column(target, indices, source, &rows);
            self.text_bytes +=
                target.field.levels.iter().flat_map(|levels| &levels[known_count..]).map(String::len).sum::<usize>();
            if self.text_bytes > MAX_TEXT_BYTES {
                return Err(Error::TooMuchText { file: file.into(), column: target.field.name.clone() });
            }
        }
        if !missing.is_empty() {
            return Err(Error::Invalid(format!(
                "{file} has no column {}, which the files before it have",
                format_names(&missing)
            )));
        }
        fn append_optional<T: Copy>(target: &mut Option<Vec<T>>, source: Option<&[T]>, rows: &[u32]) {
            match (target.as_mut(), source) {
                (Some(target), Some(source)) => target.extend(take(source, rows)),
                _ => *target = None,
            }
        }
        table.labels.extend(rows.iter().map(|&row| indices[batch.labels[row as usize] as usize]));
        table.positions.extend(take(&batch.positions, &rows));
        append_optional(&mut table.weights, batch.weights.as_deref(), &rows);
        append_optional(&mut table.counts, batch.counts.as_deref(), &rows);
        append_optional(&mut table.files, batch.files.as_deref(), &rows);
        append_optional(&mut table.times, batch.times.as_deref(), &rows);
        let cap = self.effective_cap() as u64;
        let expected_rows: u64 = self.reservoirs.iter().map(|class| class.0.min(cap)).sum();
        if self.table.len() as u64 > expected_rows + expected_rows / 4 + 100_000 {
            self.prune();
        }
        Ok(())
    }

    /// The explicit cap, or else the highest cap at which the table is within its size limits.
    fn effective_cap(&self) -> usize {
        let mut capacity = (MAX_CELLS / self.levels.len().max(1)).min(MAX_ROWS);
        let mut sizes: Vec<usize> = self.reservoirs.iter().map(|class| class.0 as usize).collect();
        sizes.sort_unstable();
        for (index, &size) in sizes.iter().enumerate().filter(|_| self.cap.is_none()) {
            let quota = capacity / (sizes.len() - index);
            if size > quota {
                return quota.max(1);
            }
            capacity -= size;
        }
        self.cap.unwrap_or(usize::MAX)
    }

    fn prune(&mut self) {
        let (cap, table) = (self.effective_cap(), &mut self.table);
        if self.reservoirs.iter().all(|class| class.0 <= cap as u64) {
            return;
        }
        let mut keys = vec![Vec::new(); table.classes.len()];
        table
            .labels
            .iter()
            .zip(&table.positions)
            .for_each(|(&label, &position)| keys[label as usize].push(sampling_key(position)));
        for (mut keys, (_, max_key)) in keys.into_iter().zip(&mut self.reservoirs).filter(|(keys, _)| keys.len() > cap)
        {
            *max_key = *keys.select_nth_unstable(cap - 1).1;
        }
        let is_kept = |&row: &u32| {
            sampling_key(table.positions[row as usize]) <= self.reservoirs[table.labels[row as usize] as usize].1
        };
        table.retain(&(0..table.len() as u32).filter(is_kept).collect::<Vec<_>>());
    }

    /// Returns the table, and the name and original row count of each class that was capped.
    pub fn finish(mut self) -> (Table, Vec<(String, u64)>) {
        self.prune();
        let sizes = self.table.classes.iter().zip(self.table.class_counts()).zip(&self.reservoirs);
        let capped = sizes.filter(|((_, kept), seen_rows)| seen_rows.0 > *kept as u64);
        let capped = capped.map(|((class, _), seen_rows)| (class.name.clone(), seen_rows.0)).collect();
        self.table.drop_unused_levels();
        self.table.columns.iter_mut().for_each(|column| column.values.shrink_to_fit());
        (self.table, capped)
    }
}

impl Table {
    /// Drops the classes and levels that no row has, and sorts the rest.
    pub fn drop_unused_levels(&mut self) {
        self.map_classes(Class::clone);
        self.columns.iter_mut().chain(&mut self.identifiers).for_each(|column| column.map_levels(str::to_owned));
    }

    /// Keeps only `rows`. Unlike [`Self::take`], it never holds two copies of the table.
    pub fn retain(&mut self, rows: &[u32]) {
        let mut columns = std::mem::take(&mut self.columns);
        columns.iter_mut().for_each(|column| column.values = take(&column.values, rows));
        *self = Self { columns, ..self.take(rows) };
    }

    /// Returns this table's rows followed by those of `other`, which errors refer to as `name`. Columns, levels and
    /// classes are matched by name.
    pub fn concat(&self, other: &Self, name: &str) -> Result<Self> {
        let mut collector = Collector::new(Some(usize::MAX));
        collector.add_batch("", self)?;
        collector.add_batch(name, other)?;
        let mut table = collector.finish().0;
        if let (None, Some(weights)) = (&table.weights, &self.weights) {
            table.weights = Some(weights.iter().copied().chain(std::iter::repeat_n(1.0, other.len())).collect());
        }
        Ok(table)
    }
}
