//! The data sets that are recognized from their columns, as declared in `data_sets.toml`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use flowwarden_common::dates::TimeFormat;
use serde::Deserialize;

use crate::{Origin, name_key};

/// How a flow meter column is computed from a data set's columns.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged)]
pub(crate) enum ColumnFormula {
    /// A copy of this column.
    Column(String),
    /// A weighted sum of these columns.
    Sum(BTreeMap<String, f32>),
}

/// The declaration of one data set. The default applies to any unrecognized table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct DataSet {
    pub name: String,
    /// Tags that a recipe's `when.data` can match.
    pub tags: Vec<String>,
    /// A set of columns that identifies the data set.
    signature: Vec<String>,
    /// Further columns, of which at least one must be present too.
    signature_any: Vec<String>,
    /// The column names of its headerless files.
    pub header: Vec<String>,
    /// Candidate label columns. The first that is present is the label; the others are secondary labels.
    pub label: Vec<String>,
    /// Candidate columns for the detailed label of IoT-23.
    pub detail: Vec<String>,
    /// Benign classes in addition to those of [`crate::Class::is_benign_name`].
    pub benign: Vec<String>,
    /// Maps alternative spellings of a class to its canonical name.
    #[serde(rename = "respelled")]
    pub aliases: BTreeMap<String, String>,
    /// The class of the labels that start with each prefix. The longest prefix applies. Rows of the class `unlabelled`
    /// have no ground truth, and are skipped.
    pub label_prefixes: BTreeMap<String, String>,
    /// A file without a label column holds one class if its name, or its directory's, contains one of these strings.
    file_name_markers: Vec<String>,
    /// The classes in each attack family. A class that is not listed is its own family.
    pub families: BTreeMap<String, Vec<String>>,
    /// Identifier columns in addition to the generic ones.
    pub identifiers: Vec<String>,
    /// Categorical columns, even if their values are numeric.
    pub categories: Vec<String>,
    /// Numeric columns in which the publishers left stray text, which is coerced to NaN; `*` for all columns.
    #[serde(rename = "garbled")]
    pub coerced: Vec<String>,
    /// Columns that must be zero unless the protocol is TCP.
    pub tcp_flags: Vec<String>,
    /// Header fields that an attacker can set freely, without changing the attack or the other columns.
    attacker_controlled: Vec<String>,
    pub time: Option<String>,
    pub clock: TimeFormat,
    /// The flow meter columns that can be computed from this data set.
    pub portable: BTreeMap<String, ColumnFormula>,
}

static KNOWN_DATA_SETS: LazyLock<Vec<DataSet>> = LazyLock::new(|| {
    let file: BTreeMap<String, Vec<toml::Table>> = toml::from_str(include_str!("data_sets.toml")).expect("tested");
    let declarations = &file["data_set"];
    let parse_declaration = |declaration: &toml::Table| {
        // `like` names the declaration that this one inherits from, and `header_length` truncates the header.
        let mut merged = declarations
            .iter()
            .find(|other| other.get("name") == declaration.get("like"))
            .unwrap_or(declaration)
            .clone();
        merged.extend(declaration.clone());
        merged.remove("like");
        let length = merged.remove("header_length").and_then(|length| length.as_integer());
        let mut data_set: DataSet = merged.try_into().expect("tested");
        data_set.header.truncate(length.map_or(usize::MAX, |length| length as usize));
        data_set
    };
    declarations.iter().map(parse_declaration).collect()
});

static UNKNOWN_DATA_SET: LazyLock<DataSet> = LazyLock::new(DataSet::default);

/// Whether `names` contains a name whose [`name_key`] is `key`.
pub(crate) fn contains_name(names: &[impl AsRef<str>], key: &str) -> bool {
    names.iter().any(|name| name_key(name.as_ref()) == key)
}

/// The attack family of `class` in the known data set `data_set`. A class that is in no family is returned unchanged.
pub fn get_attack_family<'a>(data_set: &str, class: &'a str) -> &'a str {
    DataSet::from_name(Some(data_set)).get_family(class)
}

/// The header fields of the known data set `data_set` that an attacker can set freely, under each of their names.
pub fn get_attacker_controlled_columns(data_set: &str) -> Vec<&'static str> {
    let names = DataSet::from_name(Some(data_set)).attacker_controlled.iter();
    names.flat_map(|name| [name.as_str()].into_iter().chain(get_synonyms(&name_key(name)))).collect()
}

/// The names that the revisions of CICFlowMeter give to the column whose [`name_key`] is `key`.
pub fn get_synonyms(key: &str) -> impl Iterator<Item = &'static str> + use<> {
    static SYNONYMS: LazyLock<BTreeMap<String, [&str; 3]>> = LazyLock::new(|| {
        let columns = flowwarden_common::cicflowmeter::list_columns();
        columns.flat_map(|column| column.names.map(|name| (name_key(name), column.names))).collect()
    });
    SYNONYMS.get(key).into_iter().flatten().copied()
}

impl DataSet {
    /// The data set whose signature columns are all in `names`.
    pub fn detect_from_columns(names: &[String]) -> &'static Self {
        let keys: Vec<String> = names.iter().map(|name| name_key(name)).collect();
        KNOWN_DATA_SETS
            .iter()
            .find(|known| {
                let is_present = |name: &String| keys.contains(&name_key(name));
                known.signature.iter().all(is_present)
                    && (known.signature_any.is_empty() || known.signature_any.iter().any(is_present))
            })
            .unwrap_or(&UNKNOWN_DATA_SET)
    }

    /// The headerless data set that matches the row `cells`: the same length, and non-numeric values in its categorical
    /// columns.
    pub fn detect_from_row(cells: &[impl AsRef<str>]) -> Option<&'static Self> {
        KNOWN_DATA_SETS.iter().find(|known| {
            let mut categories = known.header.iter().zip(cells).filter(|(name, _)| known.categories.contains(name));
            known.header.len() == cells.len() && categories.all(|(_, cell)| cell.as_ref().parse::<f64>().is_err())
        })
    }

    /// The data set called `name`, or the default.
    pub fn from_name(name: Option<&str>) -> &'static Self {
        KNOWN_DATA_SETS.iter().find(|known| Some(known.name.as_str()) == name).unwrap_or(&UNKNOWN_DATA_SET)
    }

    /// The origin of a table of this data set, as far as the data set determines it.
    pub fn to_origin(&self) -> Origin {
        Origin {
            data_set: Some(self.name.clone()).filter(|name| !name.is_empty()),
            tags: self.tags.iter().cloned().chain([name_key(&self.name)]).filter(|tag| !tag.is_empty()).collect(),
            ..Origin::default()
        }
    }

    /// The class that the path of a file without a label column names, as in `TCP_IP-DDoS-ICMP2_train.pcap.csv`,
    /// `3.mirai.udp.csv` or `mirai_attacks/udp.csv`.
    pub fn parse_file_class(&self, path: &Path) -> Option<String> {
        let directory = path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
        let family = directory.strip_suffix("_attacks").map_or(String::new(), |family| format!("{family}."));
        let name = family + &path.file_name()?.to_string_lossy();
        self.file_name_markers.iter().find(|marker| name.to_lowercase().contains(*marker))?;
        let is_class_part = |part: &&str| {
            !["pcap", "csv", "gz", "parquet"].contains(part) && !part.bytes().all(|byte| byte.is_ascii_digit())
        };
        let stem = name.split('.').filter(is_class_part).collect::<Vec<_>>().join("_");
        let stem = ["_train", "_test"].iter().find_map(|suffix| stem.strip_suffix(suffix)).unwrap_or(&stem);
        Some(stem.trim_end_matches(|c: char| c.is_ascii_digit()).into())
    }

    /// The attack family of `class`.
    pub fn get_family<'a>(&'a self, class: &'a str) -> &'a str {
        let key = name_key(class);
        self.families.iter().find(|(_, classes)| contains_name(classes, &key)).map_or(class, |(family, _)| family)
    }
}
