//! The `[search]` table of a recipe: the hyperparameter space of a random search.

use std::collections::BTreeMap;

use rand::RngExt;
use serde::Deserialize;
use toml::{Table, Value};

use crate::error::require;
use crate::math::SeededRng;
use crate::{Error, Result};

/// The values that a hyperparameter may take.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a setting's space is a list of values, or { from = A, to = B, log = true or false }")]
pub(crate) enum ParameterSpace {
    Choices(Vec<Value>),
    Integer {
        from: i64,
        to: i64,
    },
    Real {
        from: f64,
        to: f64,
        #[serde(default)]
        log: bool,
    },
}

impl ParameterSpace {
    fn is_valid(&self) -> bool {
        match *self {
            Self::Choices(ref values) => !values.is_empty(),
            Self::Integer { from, to } => from <= to,
            Self::Real { from, to, log } => from <= to && (to - from).is_finite() && (from > 0.0 || !log),
        }
    }

    pub fn sample(&self, rng: &mut SeededRng) -> Value {
        let real = match *self {
            Self::Choices(ref values) => return values[rng.random_range(0..values.len())].clone(),
            Self::Integer { from, to } => return rng.random_range(from..=to).into(),
            Self::Real { from, to, log: true } => rng.random_range(from.ln()..=to.ln()).exp(),
            Self::Real { from, to, log: false } => rng.random_range(from..=to),
        };
        // Three significant digits suffice for any hyperparameter, and are easy to copy into a recipe.
        format!("{real:.2e}").parse().unwrap_or(real).into()
    }
}

/// The `[search]` of a recipe.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SearchConfig {
    pub trials: usize,
    /// The fraction of the training rows that is searched on.
    pub sample: f64,
    pub folds: usize,
    pub space: BTreeMap<String, ParameterSpace>,
}

impl Default for SearchConfig {
    fn default() -> Self {
        Self { trials: 0, sample: 0.1, folds: 5, space: BTreeMap::new() }
    }
}

impl SearchConfig {
    pub(super) fn from_document(recipe_name: &str, document: &Table) -> Result<Self> {
        let make_error = |message: &str| Error::Recipe(format!("recipe {recipe_name}, search: {message}"));
        let table = document.get("search").cloned().unwrap_or_else(|| Table::new().into());
        let search: Self = table.try_into().map_err(|error: toml::de::Error| make_error(error.message()))?;
        require(
            search.sample > 0.0 && search.sample <= 1.0 && (2..=100).contains(&search.folds),
            "`sample` must be above 0 and at most 1, and `folds` from 2 to 100",
        )
        .and(require(search.space.values().all(ParameterSpace::is_valid), "a space is empty"))
        .and(require(search.trials == 0 || !search.space.is_empty(), "there is no `space` of settings to try"))
        .map_err(|error| make_error(&error.to_string()))?;
        Ok(search)
    }
}
