//! The arguments that select how data is read and split.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use flowwarden::tables::split::SplitMethod;
use flowwarden::{Data, FileOptions, SplitOptions};

#[derive(clap::Args)]
#[command(next_help_heading = "Labels and rows")]
pub struct LabelArgs {
    /// The column that holds the class [default: that of the known data set, or `label`]
    #[arg(long, value_name = "COLUMN")]
    label: Option<String>,
    /// The classes of normal traffic [default: benign, normal, legitimate, 0, and those of the known data set]
    #[arg(long, value_name = "CLASS,...", value_delimiter = ',', allow_negative_numbers = true)]
    benign: Vec<String>,
    /// Rules that label captures and logs: a CSV of start, end, src, dst, dst_port and class
    #[arg(long, value_name = "FILE")]
    pub labels: Option<PathBuf>,
    /// The local networks of captures and logs, as for `detect` [default: private addresses, and those that the input shows]
    #[arg(long, value_name = "CIDR,...", value_delimiter = ',', value_parser = flowwarden_flows::parse_network)]
    local_net: Vec<ipnet::IpNet>,
    /// Keep an even sample of at most N rows of each class [default: as many as train within 4 GB]
    #[arg(long, value_name = "N")]
    cap: Option<NonZeroUsize>,
    /// Leave out and report rows that cannot be read, rather than stop
    #[arg(long)]
    skip_bad_rows: bool,
}

impl LabelArgs {
    pub fn to_file_options(&self) -> FileOptions {
        FileOptions {
            label: self.label.clone(),
            benign: self.benign.clone(),
            label_rules: self.labels.clone(),
            local_networks: flowwarden_flows::LocalNetworks(self.local_net.clone()),
            cap: self.cap,
            skip_bad_rows: self.skip_bad_rows,
            ..FileOptions::default()
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Columns")]
pub struct ColumnArgs {
    /// Columns that are not to be features
    #[arg(long, value_name = "COLUMN,...", value_delimiter = ',')]
    ignore: Vec<String>,
    /// Columns that are to be features though they look like identifiers
    #[arg(long, value_name = "COLUMN,...", value_delimiter = ',')]
    keep: Vec<String>,
    /// Columns of categories, where they look like numbers
    #[arg(long, value_name = "COLUMN,...", value_delimiter = ',')]
    categorical: Vec<String>,
    /// Use only columns that the flow meter can compute too, so that the model runs in `detect` and on other data sets
    #[arg(long)]
    portable: bool,
    /// The feature set to compute from captures, as in `flows`, or the one that a table holds [default: by its columns]
    #[arg(long, value_name = "SET", conflicts_with = "portable")]
    feature_set: Option<flowwarden_flows::standard::FeatureSetName>,
    /// Gather the classes into the data set's attack families, such as DoS, Probe, R2L and U2R
    #[arg(long)]
    families: bool,
}

impl ColumnArgs {
    pub fn to_file_options(&self, labels: &LabelArgs) -> FileOptions {
        FileOptions {
            ignore: self.ignore.clone(),
            keep: self.keep.clone(),
            categorical: self.categorical.clone(),
            portable: self.portable,
            feature_set: self.feature_set,
            families: self.families,
            ..labels.to_file_options()
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SplitBy {
    /// By chance, with the same share of each class in both parts
    Stratified,
    /// The latest rows are tested on
    Time,
    /// Each file is wholly trained or tested on
    File,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Split")]
pub struct SplitArgs {
    /// What decides a row's part [default: stratified for tables; by file or time for captures and logs]
    #[arg(long, value_name = "HOW", group = "split_source")]
    split: Option<SplitBy>,
    /// Keep the rows with one value of this column together. It is then no feature
    #[arg(long, value_name = "COLUMN", group = "split_source")]
    group: Option<String>,
    /// Test on these rows, and train on all of DATA. May be repeated
    #[arg(long, value_name = "FILE", group = "split_source")]
    test: Vec<PathBuf>,
    /// Use a saved split: a CSV of `row`, counted from 0, and `part`, which is train or test
    #[arg(long, value_name = "FILE", group = "split_source")]
    load_split: Option<PathBuf>,
    /// Split by the time in this column [default: that of the known data set, or `ts`]
    #[arg(long, value_name = "COLUMN", conflicts_with_all = ["group", "test", "load_split"])]
    time: Option<String>,
    /// The share of the rows to test on [default: the recipe's, or 0.2]
    #[arg(long, value_name = "SHARE", value_parser = parse_fraction, conflicts_with_all = ["test", "load_split"])]
    test_share: Option<f64>,
    /// Keep identical rows as supplied, as most papers do, though they then stand in both parts
    #[arg(long)]
    keep_duplicates: bool,
    /// Leave out the classes that have fewer distinct rows than this
    #[arg(long, value_name = "N", conflicts_with = "load_split")]
    min_class_rows: Option<usize>,
}

impl SplitArgs {
    /// The files that these arguments name.
    pub fn input_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.test.iter().chain(&self.load_split)
    }

    /// `file_options` are those of the main input. The test files are read with them too, but without the cap.
    pub fn to_split_options(&self, file_options: &FileOptions) -> SplitOptions {
        let method = self.split.map(|split_by| match split_by {
            SplitBy::Stratified => SplitMethod::Stratified,
            SplitBy::Time => SplitMethod::Time,
            SplitBy::File => SplitMethod::File,
        });
        let test_options = FileOptions { cap: None, ..file_options.clone() };
        SplitOptions {
            method: self.group.clone().map(SplitMethod::Group).or(method),
            time_column: self.time.clone(),
            test_data: (!self.test.is_empty()).then(|| to_data(&self.test, &test_options)),
            split_file: self.load_split.clone(),
            test_fraction: self.test_share,
            keep_duplicates: self.keep_duplicates,
            min_class_rows: self.min_class_rows.unwrap_or(0),
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Evasion test")]
pub struct EvasionArgs {
    /// Also measure recall when the fields that an attacker controls, such as TTL and TCP window, have benign values
    #[arg(long)]
    evasion: bool,
    /// The same, with these columns [default: those of the known data set]
    #[arg(long, value_name = "COLUMN,...", value_delimiter = ',')]
    evasion_columns: Vec<String>,
}

impl EvasionArgs {
    /// The columns to change, which are empty for the default ones. `None` if the test was not requested.
    pub fn get_columns(&self) -> Option<Vec<String>> {
        (self.evasion || !self.evasion_columns.is_empty()).then(|| self.evasion_columns.clone())
    }
}

pub fn to_data(paths: &[PathBuf], options: &FileOptions) -> Data {
    Data::Files { paths: paths.to_vec(), options: options.clone() }
}

pub fn parse_fraction(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|&value| value > 0.0 && value < 1.0).ok_or("it must be between 0 and 1, as in 0.2")
}
