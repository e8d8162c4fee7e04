//! Inference of the role and the type of each column.

use std::path::Path;

use compact_str::CompactString;
use flowwarden_common::dates::{TimeFormat, parse_date_time};
use foldhash::{HashMap, HashSet};

use super::cells::{CellType, MAX_COLUMNS, Preview};
use super::number::{DecimalMark, is_missing};
use super::{LabelMode, ReadOptions};
use crate::data_sets::{DataSet, contains_name, get_synonyms};
use crate::{Error, Field, Origin, Result, name_key};

const TIME_COLUMNS: [&str; 9] =
    ["ts", "timestamp", "time", "datetime", "date_time", "start_time", "stime", "date", "end_time"];
/// Row numbers, addresses, source ports, sequence numbers and checksums, by their names without separators. Time columns
/// are identifiers too.
const IDENTIFIER_COLUMNS: &[&str] = &[
    "id",
    "uid",
    "uuid",
    "index",
    "no",
    "row",
    "rowid",
    "flowid",
    "sourcefile",
    "srcip",
    "sourceip",
    "srcaddr",
    "saddr",
    "ipsrc",
    "ipv4srcaddr",
    "idorigh",
    "dstip",
    "destip",
    "destinationip",
    "dstaddr",
    "daddr",
    "ipdst",
    "ipv4dstaddr",
    "idresph",
    "srcport",
    "sourceport",
    "sport",
    "l4srcport",
    "idorigp",
    "origport",
    "srcmac",
    "dstmac",
    "sourcemac",
    "destinationmac",
    "origl2addr",
    "respl2addr",
    "mac",
    "ip",
    "indexlevel0",
    "ipid",
    "tcpseq",
    "tcpseqraw",
    "tcpackraw",
    "icmpseq",
    "checksum",
    "ipchecksum",
    "tcpchecksum",
    "udpchecksum",
    "icmpchecksum",
];
const LABEL_COLUMNS: [&str; 12] = [
    "label",
    "labels",
    "class",
    "target",
    "attack",
    "is_attack",
    "attack_label",
    "attack_type",
    "attack_cat",
    "category",
    "subcategory",
    "detailed_label",
];

/// The role of a column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ColumnRole {
    Feature,
    Identifier,
    Label,
    /// The second half of an IoT-23 label.
    DetailedLabel,
    Time,
    Unused,
}

/// The roles and types of the columns of one file.
pub(super) struct Layout {
    pub data_set: &'static DataSet,
    pub origin: Origin,
    /// The class of every row, if the file's name gives it instead of a column.
    pub file_class: Option<String>,
    /// Each column's name, made unique.
    pub names: Vec<String>,
    pub roles: Vec<ColumnRole>,
    pub cell_types: Vec<CellType>,
    /// The columns that are excluded from the features because they identify a row or duplicate its label.
    pub excluded_columns: Vec<String>,
    /// The columns that are empty in the preview. They are read as text until their type can be inferred.
    pub untyped_columns: Vec<String>,
}

/// Whether the column whose [`name_key`] is `key` identifies a row or holds a label, as far as its name shows.
fn is_identifier_key(key: &str, data_set: &DataSet) -> bool {
    [&data_set.identifiers, &data_set.label, &data_set.detail].into_iter().any(|names| contains_name(names, key))
        || TIME_COLUMNS.contains(&key)
        || LABEL_COLUMNS.contains(&key)
        || IDENTIFIER_COLUMNS.contains(&key.replace('_', "").as_str())
        || key.starts_with("unnamed_")
}

/// Marks each of a table's column `names` that the reader excludes from the features by its name.
pub fn mark_identifier_columns(names: &[String]) -> Vec<bool> {
    let data_set = DataSet::detect_from_columns(names);
    names.iter().map(|name| is_identifier_key(&name_key(name), data_set)).collect()
}

/// Names unnamed columns and suffixes duplicate names, as pandas does.
fn deduplicate_names(names: &[String]) -> Vec<String> {
    let mut occurrences = HashMap::<String, usize>::default();
    let unique = |(index, name): (usize, &String)| {
        let name = if name.trim().is_empty() { format!("Unnamed: {index}") } else { name.trim().into() };
        let occurrences =
            occurrences.entry(name.to_lowercase()).and_modify(|occurrences| *occurrences += 1).or_default();
        if *occurrences == 0 { name } else { format!("{name}.{occurrences}") }
    };
    names.iter().enumerate().map(unique).collect()
}

/// Whether most of the non-missing `cells` satisfy `predicate`. `None` if all are missing.
fn majority_satisfies(cells: &[CompactString], predicate: impl Fn(&str) -> bool) -> Option<bool> {
    let non_missing = || cells.iter().filter(|cell| !is_missing(cell));
    non_missing().next().map(|_| non_missing().filter(|cell| predicate(cell)).count() * 2 > non_missing().count())
}

fn is_address_or_date(cell: &str) -> bool {
    let is_mac =
        cell.len() == 17 && cell.split(':').all(|part| part.len() == 2 && u8::from_str_radix(part, 16).is_ok());
    let is_date = cell.get(..10).is_some_and(|date| {
        let lengths: Vec<usize> = date.split(['-', '/', '.', ' ']).take(3).map(str::len).collect();
        date.starts_with(|c: char| c.is_ascii_digit()) && matches!(lengths[..], [4, 1 | 2, 1 | 2] | [1 | 2, 1 | 2, 4])
    });
    let is_time_of_day = || parse_date_time(&format!("2000-01-01 {cell}"), TimeFormat::Standard).is_some();
    is_mac
        || is_date
        || cell.parse::<std::net::IpAddr>().is_ok()
        // With only dots, the cell may be a version number.
        || (cell.contains(['-', '/', ' ']) && parse_date_time(cell, TimeFormat::Standard).is_some())
        || (cell.contains(':') && is_time_of_day())
}

/// Gives each column the name of the field that it is a synonym of, unless the file has that field itself.
fn rename_synonyms(names: &mut [String], fields: &[Field]) {
    let mut keys: HashSet<String> = names.iter().map(|name| name_key(name)).collect();
    let field_keys: HashSet<String> = fields.iter().map(|field| name_key(&field.name)).collect();
    for name in names.iter_mut().filter(|name| !field_keys.contains(&name_key(name))) {
        let field = get_synonyms(&name_key(name)).find(|synonym| field_keys.contains(&name_key(synonym)));
        if let Some(field) = field.filter(|field| keys.insert(name_key(field))) {
            *name = field.into();
        }
    }
}

impl Layout {
    pub fn new(file: &str, preview: &Preview, options: &ReadOptions) -> Result<Self> {
        if preview.names.len() > MAX_COLUMNS {
            return Err(Error::Invalid(format!("{file} has more than the limit of {MAX_COLUMNS} columns")));
        }
        let mut names = deduplicate_names(&preview.names);
        let data_set = preview.data_set.unwrap_or_else(|| DataSet::detect_from_columns(&names));
        if let Some(fields) = options.fields.as_ref().filter(|_| !options.portable) {
            rename_synonyms(&mut names, fields);
        }
        let keys: Vec<String> = names.iter().map(|name| name_key(name)).collect();
        let find = |name: &str| keys.iter().position(|key| *key == name_key(name));
        let describe_columns = || {
            let prefix =
                if preview.has_generated_names { "it has no header, so its columns are" } else { "its columns are" };
            format!("{prefix} {}", crate::format_names(&names))
        };
        let require = |name: &String, purpose: &str| {
            find(name).ok_or_else(|| {
                Error::Invalid(format!("{file} has no column `{name}` {purpose}\n  {}", describe_columns()))
            })
        };

        let default_label =
            options.default_label.iter().chain(&data_set.label).map(String::as_str).chain(["label"]).find_map(find);
        let file_class = data_set.parse_file_class(Path::new(file));
        let label = match (&options.label, default_label) {
            (Some(name), _) => Some(require(name, "to take the label from")?),
            (None, None) if options.labels == LabelMode::Required && file_class.is_none() => {
                return Err(Error::MissingLabel { file: file.into(), columns: describe_columns() });
            }
            (None, default_label) => default_label,
        };
        let detail = data_set.detail.iter().find_map(|name| find(name)).filter(|_| options.label.is_none());
        let time = match &options.time {
            Some(name) => Some(require(name, "to take the time from")?),
            None if options.times => {
                let named = data_set.time.iter().map(String::as_str).chain(TIME_COLUMNS).find_map(find);
                named.or(preview.time_columns.first().copied())
            }
            None => None,
        };
        let group = options.group.as_ref().map(|name| require(name, "to group by")).transpose()?;
        for name in
            options.ignore.iter().chain(&options.keep).chain(&options.categorical).filter(|_| options.fields.is_none())
        {
            require(name, "although an option names it")?;
        }

        let key_set = |names: &[String]| names.iter().map(|name| name_key(name)).collect::<HashSet<_>>();
        let categories = key_set(&[&data_set.categories[..], &options.categorical].concat());
        let fields = options.fields.as_ref().filter(|_| !options.portable);
        let fields = fields
            .map(|fields| fields.iter().map(|f| (name_key(&f.name), f.levels.is_some())).collect::<HashMap<_, _>>());
        let mut layout = Self {
            data_set,
            origin: Origin {
                label: label.filter(|_| detail.is_none()).map(|label| names[label].clone()),
                families: options.families,
                portable: options.portable,
                feature_set: options.feature_set.clone(),
                ..data_set.to_origin()
            },
            file_class,
            names: names.clone(),
            roles: Vec::new(),
            cell_types: Vec::new(),
            excluded_columns: Vec::new(),
            untyped_columns: Vec::new(),
        };
        for (column, (key, cells)) in keys.iter().zip(&preview.cells).enumerate() {
            let numeric = majority_satisfies(cells, |cell| {
                preview.decimal_marks[column].parse(cell.as_bytes()).is_some() || DecimalMark::is_ambiguous(cell)
            });
            let is_identifier = || {
                is_identifier_key(key, data_set)
                    || preview.time_columns.contains(&column)
                    || (numeric == Some(false) && majority_satisfies(cells, is_address_or_date) == Some(true))
            };
            let is_feature = match &fields {
                Some(fields) => fields.contains_key(key),
                None => {
                    !contains_name(&options.ignore, key)
                        && (contains_name(&options.keep, key) || (group != Some(column) && !is_identifier()))
                }
            };
            let reads_labels = options.labels != LabelMode::Ignored;
            let role = match Some(column) {
                index if index == label && !(is_feature && fields.is_some()) => {
                    if reads_labels {
                        ColumnRole::Label
                    } else {
                        ColumnRole::Unused
                    }
                }
                index if index == detail => {
                    if reads_labels {
                        ColumnRole::DetailedLabel
                    } else {
                        ColumnRole::Unused
                    }
                }
                index if index == time => ColumnRole::Time,
                _ if is_feature => ColumnRole::Feature,
                index if index == group || options.identifiers => ColumnRole::Identifier,
                _ => ColumnRole::Unused,
            };
            let declared = fields
                .as_ref()
                .and_then(|fields| fields.get(key).copied())
                .or(categories.contains(key).then_some(true));
            let is_coerced = data_set.coerced == ["*"] || contains_name(&data_set.coerced, key);
            let cell_type = match (role, declared.or(numeric.map(|numeric| !numeric))) {
                (ColumnRole::Unused, _) => CellType::Skip,
                (ColumnRole::Time, _) => CellType::Time(data_set.clock),
                (ColumnRole::Label | ColumnRole::DetailedLabel, _) | (_, Some(true)) => CellType::Text,
                (ColumnRole::Identifier, _) if group == Some(column) || numeric.is_none() || is_coerced => {
                    CellType::Text
                }
                (ColumnRole::Identifier, _) => CellType::CoercedNumeric,
                _ if is_coerced => CellType::CoercedNumeric,
                (_, None) if data_set.name.is_empty() && !options.portable => {
                    layout.untyped_columns.push(names[column].clone());
                    CellType::Text
                }
                _ => CellType::Numeric,
            };
            if !is_feature && Some(column) != label && Some(column) != detail {
                layout.excluded_columns.push(names[column].clone());
            }
            layout.roles.push(role);
            layout.cell_types.push(cell_type);
        }
        Ok(layout)
    }
}
