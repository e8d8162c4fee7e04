//! Preprocessing steps.
//!
//! A [`Step`] is a configuration, and is fitted on training rows only. It either modifies those rows (removes, adds or
//! weights them), which is not stored in the model, or it produces a [`Transform`], which is applied to every later
//! row.

mod columns;
mod outliers;
mod resample;
mod scores;
mod select;
mod swarm;
mod transform;
mod unscale;

use serde::Deserialize;

use self::columns::{ImputeStrategy, fit_numeric_maps};
use self::resample::OversamplingConfig;
use self::select::Selector;
pub use self::transform::{ColumnMap, MAX_MAGNITUDE, Transform};
pub(crate) use self::unscale::extract_scaling;
pub use crate::control::WorkContext;
use crate::error::{require, validate_neighbor_count};
use crate::resampling::OversamplingMethod;
use crate::{Result, Samples};

/// One of the `steps` of a recipe.
#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case", deny_unknown_fields)]
#[allow(missing_docs, reason = "docs/recipes.md describes each step and setting")]
pub enum Step {
    Impute {
        #[serde(default)]
        #[serde(rename = "with")]
        strategy: ImputeStrategy,
    },
    OneHot {
        #[serde(default = "default_usize::<100>")]
        #[serde(rename = "most")]
        max_categories: usize,
        #[serde(default)]
        #[serde(rename = "numbers")]
        numeric_names: Vec<String>,
    },
    Ordinal {},
    MinMax {},
    Standard {},
    Robust {},
    Log {},
    Sqrt {},
    BoxCox {},
    Winsorise {
        #[serde(default = "default_hundredths::<5>")]
        #[serde(rename = "share")]
        fraction: f64,
    },
    DropMissing {
        #[serde(default = "default_hundredths::<10>")]
        #[serde(rename = "most")]
        max_fraction: f64,
    },
    ZScore {
        #[serde(default = "default_hundredths::<300>")]
        limit: f64,
        #[serde(default = "default_true")]
        per_class: bool,
        #[serde(default = "default_hundredths::<50>")]
        #[serde(rename = "most")]
        max_fraction: f64,
    },
    Iqr {
        #[serde(default = "default_hundredths::<150>")]
        factor: f64,
        #[serde(default = "default_true")]
        per_class: bool,
        #[serde(default = "default_hundredths::<50>")]
        #[serde(rename = "most")]
        max_fraction: f64,
    },
    Lof {
        #[serde(default = "default_usize::<20>")]
        #[serde(rename = "neighbours")]
        neighbor_count: usize,
        #[serde(default = "default_hundredths::<150>")]
        limit: f64,
        #[serde(default = "default_hundredths::<50>")]
        #[serde(rename = "most")]
        max_fraction: f64,
    },
    IsolationForest {
        #[serde(default = "default_usize::<100>")]
        trees: usize,
        #[serde(default = "default_hundredths::<1>")]
        #[serde(rename = "share")]
        fraction: f64,
        #[serde(default = "default_hundredths::<50>")]
        #[serde(rename = "most")]
        max_fraction: f64,
    },
    Select(Selector),
    Union {
        #[serde(rename = "of")]
        selectors: Vec<Selector>,
    },
    Pca {
        keep: Option<usize>,
        #[serde(default = "default_hundredths::<95>")]
        variance: f64,
    },
    Oversample(OversamplingConfig),
    Smote(OversamplingConfig),
    BorderlineSmote(OversamplingConfig),
    Adasyn(OversamplingConfig),
    Enn {
        #[serde(default = "default_usize::<3>")]
        #[serde(rename = "neighbours")]
        neighbor_count: usize,
    },
    ClassWeights {
        #[serde(default = "default_hundredths::<100>")]
        power: f64,
    },
}

fn default_true() -> bool {
    true
}

fn default_usize<const N: usize>() -> usize {
    N
}

fn default_hundredths<const N: u32>() -> f64 {
    f64::from(N) / 100.0
}

impl Step {
    /// The steps that convert any rows to finite numbers.
    pub(crate) const NUMERIC_CONVERSION: [Self; 2] = [
        Self::Impute { strategy: ImputeStrategy::Median },
        Self::OneHot { max_categories: 100, numeric_names: Vec::new() },
    ];

    /// The step's `type` in a recipe.
    pub fn name(&self) -> String {
        let mut name = String::new();
        for letter in format!("{self:?}").chars().take_while(char::is_ascii_alphabetic) {
            name.extend((letter.is_ascii_uppercase() && !name.is_empty()).then_some('-'));
            name.push(letter.to_ascii_lowercase());
        }
        name
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let validate_max_fraction =
            |max_fraction: f64| require((0.0..=1.0).contains(&max_fraction), "`most` must be from 0 to 1");
        match *self {
            Self::OneHot { max_categories, .. } => require(max_categories > 0, "`most` must be at least 1"),
            Self::Winsorise { fraction } => {
                require((0.0..0.5).contains(&fraction), "`share` must be from 0 to below 0.5")
            }
            Self::ClassWeights { power } => require((0.0..=1.0).contains(&power), "`power` must be from 0 to 1"),
            Self::DropMissing { max_fraction } => validate_max_fraction(max_fraction),
            Self::ZScore { limit, max_fraction, .. } | Self::Iqr { factor: limit, max_fraction, .. } => {
                require(limit > 0.0, "`limit` and `factor` must be above 0").and(validate_max_fraction(max_fraction))
            }
            Self::Lof { neighbor_count, max_fraction, .. } => {
                validate_neighbor_count(neighbor_count).and(validate_max_fraction(max_fraction))
            }
            Self::Enn { neighbor_count } => validate_neighbor_count(neighbor_count),
            Self::IsolationForest { trees, fraction, max_fraction } => require(
                (1..=10_000).contains(&trees) && (0.0..=0.5).contains(&fraction),
                "`trees` must be from 1 to 10000, and `share` at most 0.5",
            )
            .and(validate_max_fraction(max_fraction)),
            Self::Select(ref selector) => selector.validate(),
            Self::Union { ref selectors } => require(!selectors.is_empty(), "`of` must list a selector")
                .and(selectors.iter().try_for_each(Selector::validate)),
            Self::Pca { keep, variance } => require(
                keep != Some(0) && variance > 0.0 && variance <= 1.0,
                "`keep` and `variance` must be above 0, and `variance` at most 1",
            ),
            Self::Oversample(ref config)
            | Self::Smote(ref config)
            | Self::BorderlineSmote(ref config)
            | Self::Adasyn(ref config) => config.validate(),
            _ => Ok(()),
        }
    }

    /// Whether it accepts only finite numbers.
    pub(crate) fn requires_finite_numbers(&self) -> bool {
        matches!(
            self,
            Self::Lof { .. } | Self::IsolationForest { .. } | Self::Select(_) | Self::Union { .. } | Self::Pca { .. }
        ) || (self.is_resampling() && !matches!(self, Self::Oversample(_)))
    }

    /// Whether it produces a [`Transform`].
    pub(crate) fn produces_transform(&self) -> bool {
        let removes_rows = matches!(
            self,
            Self::DropMissing { .. }
                | Self::ZScore { .. }
                | Self::Iqr { .. }
                | Self::Lof { .. }
                | Self::IsolationForest { .. }
        );
        !(removes_rows || self.is_resampling() || matches!(self, Self::ClassWeights { .. }))
    }

    /// Whether its time counts as resampling.
    pub(crate) fn is_resampling(&self) -> bool {
        matches!(
            self,
            Self::Oversample(_) | Self::Smote(_) | Self::BorderlineSmote(_) | Self::Adasyn(_) | Self::Enn { .. }
        )
    }

    /// Modifies the training rows, or fits a transform that the caller must apply.
    pub fn fit(&self, samples: &mut Samples, context: WorkContext<'_>) -> Result<Option<Transform>> {
        Ok(Some(match *self {
            Self::Impute { strategy } => fit_numeric_maps(samples, |values| columns::fit_imputer(values, strategy)),
            Self::OneHot { max_categories, ref numeric_names } => {
                columns::fit_one_hot(samples, max_categories, numeric_names)
            }
            Self::Ordinal {} => columns::fit_ordinal(samples),
            Self::MinMax {} => fit_numeric_maps(samples, columns::fit_min_max),
            Self::Standard {} => fit_numeric_maps(samples, columns::fit_standard),
            Self::Robust {} => fit_numeric_maps(samples, columns::fit_robust),
            Self::Log {} => fit_numeric_maps(samples, |_| ColumnMap::Log),
            Self::Sqrt {} => fit_numeric_maps(samples, |_| ColumnMap::Sqrt),
            Self::BoxCox {} => fit_numeric_maps(samples, columns::fit_box_cox),
            Self::Winsorise { fraction } => {
                fit_numeric_maps(samples, |values| columns::fit_winsorizer(values, fraction))
            }
            Self::Select(ref selector) => select::fit_selection(std::slice::from_ref(selector), samples, context)?,
            Self::Union { ref selectors } => select::fit_selection(selectors, samples, context)?,
            Self::Pca { keep, variance } => select::fit_pca(samples, keep, variance)?,
            _ => return self.modify_rows(samples, context).map(|()| None),
        }))
    }

    fn modify_rows(&self, samples: &mut Samples, context: WorkContext<'_>) -> Result<()> {
        let (is_marked, max_fraction) = match *self {
            Self::Oversample(ref config) => return config.oversample(OversamplingMethod::Random, samples, context),
            Self::Smote(ref config) => return config.oversample(OversamplingMethod::Smote, samples, context),
            Self::BorderlineSmote(ref config) => {
                return config.oversample(OversamplingMethod::Borderline, samples, context);
            }
            Self::Adasyn(ref config) => return config.oversample(OversamplingMethod::Adasyn, samples, context),
            Self::DropMissing { max_fraction } => (outliers::mark_missing(samples), max_fraction),
            Self::ZScore { limit, per_class, max_fraction } => {
                (outliers::mark_by_z_score(samples, limit, per_class), max_fraction)
            }
            Self::Iqr { factor, per_class, max_fraction } => {
                (outliers::mark_by_iqr(samples, factor, per_class), max_fraction)
            }
            Self::Lof { neighbor_count, limit, max_fraction } => {
                (outliers::mark_by_lof(&samples.x, neighbor_count, limit, context)?, max_fraction)
            }
            Self::IsolationForest { trees, fraction, max_fraction } => {
                (outliers::mark_by_isolation_forest(&samples.x, trees, fraction, context)?, max_fraction)
            }
            Self::Enn { neighbor_count } => (resample::mark_by_enn(samples, neighbor_count, context)?, 1.0),
            Self::ClassWeights { power } => {
                apply_class_weights(samples, power);
                return Ok(());
            }
            _ => return Ok(()),
        };
        outliers::remove_marked(samples, &is_marked, max_fraction);
        Ok(())
    }
}

/// Weights each class by its inverse frequency to the `power`, preserving the total weight. At 1, all classes have
/// equal weight.
fn apply_class_weights(samples: &mut Samples, power: f64) {
    let totals = samples.class_weight_totals();
    let present = || totals.iter().filter(|&&total| total > 0.0);
    let scale = present().sum::<f64>() / present().map(|total| total.powf(1.0 - power)).sum::<f64>();
    let factors: Vec<f32> = totals.iter().map(|total| (scale / total.powf(power)) as f32).collect();
    samples.weights.iter_mut().zip(&samples.labels).for_each(|(weight, &label)| *weight *= factors[label as usize]);
}
