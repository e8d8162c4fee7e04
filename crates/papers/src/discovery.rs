//! Discovery of the data sets among files by their columns and classes, and loading of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use flowwarden_tables::{self as tables, ReadOptions, Table, collect_batches, format_names, name_key};

use crate::catalog::{CATALOG, DataSetSpec};
use crate::{Error, ReadBatches, Result};

/// The files of one data set.
#[derive(Clone, Default)]
pub struct DataSetFiles {
    pub files: Vec<PathBuf>,
    pub rows: u64,
    /// The CRC-32 of the files' contents.
    pub checksum: u32,
    columns: Vec<String>,
    classes: BTreeSet<String>,
    /// The known data set whose columns these are.
    data_set: String,
}

/// The data sets that were found, by name.
pub struct DataSetIndex {
    found: BTreeMap<&'static str, (&'static DataSetSpec, DataSetFiles)>,
    /// A cache by name and portability. Of the non-portable tables, which may be wide, only the latest is kept.
    tables: BTreeMap<(String, bool), Rc<Table>>,
    read_batches: ReadBatches,
}

/// Zeek logs are read as tables of their own columns, as in the papers.
fn read_options() -> ReadOptions {
    ReadOptions { logs_as_tables: true, skip_bad_rows: true, ..ReadOptions::default() }
}

impl DataSetFiles {
    /// Scans the whole file, unless its first batch matches no data set.
    fn scan_file(path: &Path, read_batches: ReadBatches) -> Option<Self> {
        let mut source = Self { files: vec![path.into()], ..Self::default() };
        let summary = read_batches(&[path.into()], &read_options(), &mut |_, batch| {
            if source.columns.is_empty() {
                source.columns = batch.columns.iter().map(|column| name_key(&column.field.name)).collect();
                source.data_set = batch.origin.data_set.clone().unwrap_or_default();
                if !CATALOG.data.iter().any(|data| source.has_columns_of(data)) {
                    return Err(tables::Error::Aborted);
                }
            }
            source.classes.extend(batch.classes.iter().map(|class| name_key(&class.name)));
            Ok(())
        });
        Some(Self { rows: summary.ok()?.rows, checksum: compute_checksum(path).ok()?, ..source })
    }

    fn has_columns_of(&self, data: &DataSetSpec) -> bool {
        self.data_set == *data.like.as_ref().unwrap_or(&data.name)
            && data.column.iter().all(|column| self.columns.contains(&name_key(column)))
    }

    fn has_classes_of(&self, data: &DataSetSpec) -> bool {
        data.classes.iter().all(|class| self.classes.contains(&name_key(class)))
    }

    /// Selects the largest file that has the data set's classes. If there is none, the data set was published in parts,
    /// which are joined.
    fn select_files(data: &DataSetSpec, files: &[Self]) -> Option<Self> {
        let files: Vec<Self> = files.iter().filter(|file| file.has_columns_of(data)).cloned().collect();
        let mut joined = BTreeMap::<_, Self>::new();
        for part in &files {
            let whole = joined.entry(&part.columns).or_default();
            whole.files.extend(part.files.clone());
            whole.classes.extend(part.classes.clone());
            (whole.rows, whole.checksum) = (whole.rows + part.rows, whole.checksum.rotate_left(1) ^ part.checksum);
        }
        let largest = |candidates: Vec<Self>| {
            candidates.into_iter().filter(|source| source.has_classes_of(data)).max_by_key(|source| source.rows)
        };
        largest(files.clone()).or_else(|| largest(joined.into_values().collect()))
    }

    /// Its files' names.
    pub fn file_names(&self) -> Vec<String> {
        self.files.iter().map(|path| path.file_name().unwrap_or_default().to_string_lossy().into()).collect()
    }
}

fn compute_checksum(path: &Path) -> io::Result<u32> {
    let (mut file, mut hasher) = (BufReader::new(File::open(path)?), crc32fast::Hasher::new());
    while let bytes @ [_, ..] = file.fill_buf()? {
        hasher.update(bytes);
        let length = bytes.len();
        file.consume(length);
    }
    Ok(hasher.finalize())
}

impl DataSetIndex {
    pub fn discover(mut paths: Vec<PathBuf>, read_batches: ReadBatches, log: &dyn Fn(&str)) -> Result<Self> {
        if let Some(path) = paths.iter().find(|path| !path.is_file()) {
            return Err(Error::InvalidRequest(format!("{} is not a file or directory", path.display())));
        }

        let files: Vec<DataSetFiles> =
            paths.iter().filter_map(|path| DataSetFiles::scan_file(path, read_batches)).collect();
        let mut found = BTreeMap::new();
        for data in &CATALOG.data {
            let Some(source) = DataSetFiles::select_files(data, &files) else { continue };
            log(&format!("{}: {} rows in {}", data.name, source.rows, format_names(&source.file_names())));
            paths.retain(|path| !source.files.contains(path));
            found.insert(data.name.as_str(), (data, source));
        }
        if found.is_empty() {
            let expected = format_names(&CATALOG.data.iter().map(|data| &data.name).collect::<Vec<_>>());
            return Err(Error::InvalidRequest(format!(
                "no file has the columns and classes of {expected}\n  `flowwarden inspect FILE` shows which data set a file is recognized as"
            )));
        }
        if !paths.is_empty() {
            log(&format!(
                "not used: {}",
                format_names(&paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>())
            ));
        }
        Ok(Self { found, tables: BTreeMap::new(), read_batches })
    }

    pub fn get(&self, name: &str) -> Option<&DataSetFiles> {
        self.found.get(name).map(|(_, source)| source)
    }

    /// The rows of a data set that was found.
    pub fn load_table(&mut self, name: &str, portable: bool) -> Result<Rc<Table>> {
        let key = (name.to_owned(), portable);
        if !self.tables.contains_key(&key) {
            self.tables.retain(|(_, is_portable), _| *is_portable);
            let (data, source) = &self.found[name];
            let options = ReadOptions { portable, families: data.families, ..read_options() };
            let table = collect_batches(&options, |sink| (self.read_batches)(&source.files, &options, sink))?.0;
            self.tables.insert(key.clone(), table.into());
        }
        Ok(self.tables[&key].clone())
    }
}
