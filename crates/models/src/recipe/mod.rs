//! Recipes: TOML files that list preprocessing steps and a learner.

mod document;
mod resolve;
mod search;

use std::path::{Path, PathBuf};

use flowwarden_common::files::read_with_limit;
use include_dir::{Dir, include_dir};
use toml::{Table, Value};

pub(crate) use self::resolve::ConditionContext;
use self::search::SearchConfig;
use crate::pipeline::Plan;
use crate::{Error, Result, Stage};

static BUILT_IN: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/recipes");

/// The maximum depth of references to other recipes, as a `base` or as members.
const MAX_NESTING_DEPTH: usize = 8;
/// The maximum size of a recipe file.
const MAX_MEGABYTES: u64 = 1;

/// A recipe with its `base` and its members expanded. It resolves to plans once the stage and the data are known.
#[derive(Clone, Debug)]
pub struct Recipe {
    name: String,
    document: Table,
}

impl Recipe {
    /// The name of the default recipe.
    pub const DEFAULT: &str = "boosted";

    /// The names of the built-in recipes, in order.
    pub fn built_in_names() -> Vec<&'static str> {
        let mut names: Vec<_> =
            BUILT_IN.files().filter_map(|file| file.path().to_str()?.strip_suffix(".toml")).collect();
        names.sort_unstable();
        names
    }

    /// The file of a built-in recipe, with its comments.
    pub fn built_in_text(name: &str) -> Result<&'static str> {
        BUILT_IN.get_file(format!("{name}.toml")).and_then(|file| file.contents_utf8()).ok_or_else(|| {
            Error::Recipe(format!("no recipe or file `{name}`\n  built in: {}", Self::built_in_names().join(", ")))
        })
    }

    /// Loads the built-in recipe called `name`, or else the recipe file at that path.
    pub fn load(name: &str) -> Result<Self> {
        let stem = Path::new(name).file_stem().map_or(name.into(), |stem| stem.to_string_lossy());
        Self { name: stem.into(), document: read_document(name, Path::new(""), 0)? }.validate()
    }

    /// Loads several recipes. Files whose stems collide are named by their whole path.
    pub fn load_all(names: &[String]) -> Result<Vec<Self>> {
        let mut recipes: Vec<Self> = Vec::new();
        for (index, name) in names.iter().enumerate() {
            if names[..index].contains(name) {
                return Err(Error::Recipe(format!("the recipe `{name}` is named twice")));
            }
            let recipe = Self::load(name)?;
            let is_ambiguous =
                names.iter().filter(|other| Path::new(other).file_stem() == Path::new(name).file_stem()).count() > 1;
            recipes.push(if is_ambiguous { Self { name: name.clone(), ..recipe } } else { recipe });
        }
        Ok(recipes)
    }

    /// Parses a recipe from TOML text.
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        Self { name: name.into(), document: parse_document(name, text, Path::new(""), 0)? }.validate()
    }

    /// Its name, which is the stem of its file name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its one-line description.
    pub fn description(&self) -> &str {
        self.document.get("description").and_then(Value::as_str).unwrap_or_default()
    }

    /// The fraction of the rows that it holds out for testing.
    pub fn test_fraction(&self) -> f64 {
        self.document.get("test_share").and_then(Value::as_float).unwrap_or(0.2)
    }

    /// The recipe as a self-contained TOML file.
    pub fn to_toml(&self) -> String {
        self.document.to_string()
    }

    /// The recipe with one setting changed, as in `learner.depth=8` or `steps.smote.neighbours=3`.
    pub fn with_assignment(&self, assignment: &str) -> Result<Self> {
        let (key, value) = assignment.split_once('=').ok_or_else(|| {
            Error::Recipe(format!("`{assignment}` is not of the form key=value, as in learner.depth=8"))
        })?;
        self.with_value(key.trim(), value.trim().parse().unwrap_or_else(|_| Value::from(value.trim())))
    }

    /// The recipe with the setting at the dotted `key` changed to `value`.
    pub fn with_value(&self, key: &str, value: Value) -> Result<Self> {
        let mut recipe = self.clone();
        document::set_key(&mut recipe.document, key, &value)?;
        expand_members(&mut recipe.document, Path::new(""), 0)?;
        recipe.validate()
    }

    /// Returns the recipe with the epoch limit of every network, including members, set to `epochs`.
    pub fn with_epochs(&self, epochs: usize) -> Result<Self> {
        let mut recipe = self.clone();
        document::set_epochs(&mut recipe.document, epochs as i64);
        recipe.validate()
    }

    /// Its `[search]`, or the default, which has no trials.
    pub(crate) fn get_search_config(&self) -> Result<SearchConfig> {
        SearchConfig::from_document(&self.name, &self.document)
    }

    /// One plan for each of its alternatives, or its only plan.
    pub(crate) fn resolve_plans(&self, context: ConditionContext<'_>) -> Result<Vec<Plan>> {
        resolve::resolve_plans(&self.document, context)
            .map_err(|error| Error::Recipe(format!("recipe {}: {error}", self.name)))
    }

    /// Validates the recipe for every stage, so that errors are reported before a table is read.
    fn validate(self) -> Result<Self> {
        for stage in [Stage::Binary, Stage::AttackType, Stage::Multiclass] {
            self.resolve_plans(ConditionContext { stage, data_tags: Some(&[]) })?;
            self.resolve_plans(ConditionContext { stage, data_tags: None })?;
        }
        self.get_search_config()?;
        Ok(self)
    }
}

/// Reads a built-in recipe, or a file whose path is relative to `directory`.
fn read_document(name: &str, directory: &Path, depth: usize) -> Result<Table> {
    let path: PathBuf = directory.join(name);
    match Recipe::built_in_text(name) {
        Err(_) if path.exists() => {
            let bytes =
                read_with_limit(&path, MAX_MEGABYTES).map_err(|error| Error::Recipe(format!("{name}: {error}")))?;
            parse_document(name, &String::from_utf8_lossy(&bytes), path.parent().unwrap_or(directory), depth)
        }
        text => parse_document(name, text?, directory, depth),
    }
}

fn parse_document(name: &str, text: &str, directory: &Path, depth: usize) -> Result<Table> {
    if depth > MAX_NESTING_DEPTH {
        return Err(Error::Recipe(format!(
            "recipe {name} names itself, or recipes are nested over {MAX_NESTING_DEPTH} deep"
        )));
    }
    let mut overlay: Table = text.parse().map_err(|error| Error::Recipe(format!("recipe {name}: {error}")))?;
    expand_members(&mut overlay, directory, depth)?;
    let mut document = match overlay.remove("base") {
        Some(Value::String(base)) => read_document(&base, directory, depth + 1)?,
        Some(_) => return Err(Error::Recipe(format!("recipe {name}: `base` must name a recipe"))),
        None => Table::new(),
    };
    document::merge(&mut document, overlay);
    Ok(document)
}

/// Replaces the names among a learner's members by their recipes.
fn expand_members(document: &mut Table, directory: &Path, depth: usize) -> Result<()> {
    for member in document::get_members(document) {
        let (name, mut recipe) = match &*member {
            Value::String(name) => (name.clone(), read_document(name, directory, depth + 1)?),
            Value::Table(inline) => {
                let name = ["name", "base"].iter().find_map(|key| inline.get(*key)?.as_str()).unwrap_or("member");
                (name.into(), parse_document(name, &inline.to_string(), directory, depth + 1)?)
            }
            _ => return Err(Error::Recipe("a member must be a recipe or the name of one".into())),
        };
        recipe.insert("name".into(), name.into());
        *member = recipe.into();
    }
    Ok(())
}
