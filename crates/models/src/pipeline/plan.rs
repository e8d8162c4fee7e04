//! The configuration of one pipeline, which a recipe resolves to.

use serde::Deserialize;

use crate::error::require;
use crate::steps::Step;
use crate::{Error, Result, learners};

/// How the decision threshold on the attack probability is chosen.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(untagged, expecting = "`threshold` is a probability, \"youden\", or { false_alarms = RATE }")]
pub(crate) enum ThresholdRule {
    Fixed(f32),
    Youden(Youden),
    FalseAlarms { false_alarms: f64 },
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Youden {
    Youden,
}

/// Resolved steps and a learner configuration.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Plan {
    /// The name of an alternative or a member.
    #[serde(default)]
    pub name: String,
    #[serde(default, rename = "description")]
    _description: String,
    #[serde(rename = "test_share")]
    test_fraction: Option<f64>,
    /// The fraction of the training rows that is held out for validation.
    pub validation: Option<f64>,
    /// A row that occurs `n` times has the weight `n` to this power.
    count_power: Option<f64>,
    pub threshold: Option<ThresholdRule>,
    #[serde(default)]
    pub steps: Vec<Step>,
    pub learner: learners::LearnerConfig,
}

impl Plan {
    /// The recipe's `count_power`. The default is 1, which equals training on every duplicate. For a network it is 0.5,
    /// because a weight of thousands would determine the gradient of its mini-batch alone.
    pub fn get_count_power(&self) -> f64 {
        self.count_power.unwrap_or(if self.learner.uses_mini_batches() { 0.5 } else { 1.0 })
    }

    pub fn validate(&self) -> Result<()> {
        require(
            self.count_power.is_none_or(|power| (0.0..=1.0).contains(&power)),
            "`count_power` must be from 0 to 1",
        )?;
        require(
            self.test_fraction.is_none_or(|fraction| fraction > 0.0 && fraction < 1.0),
            "`test_share` must be between 0 and 1",
        )?;
        require(
            self.validation.is_none_or(|fraction| (0.0..=0.5).contains(&fraction)),
            "`validation` must be from 0 to 0.5",
        )?;
        match self.threshold {
            Some(ThresholdRule::Fixed(p)) => require((0.0..=1.0).contains(&p), "`threshold` must be from 0 to 1")?,
            Some(ThresholdRule::FalseAlarms { false_alarms }) => {
                require((0.0..1.0).contains(&false_alarms), "`false_alarms` must be from 0 to below 1")?;
            }
            Some(ThresholdRule::Youden(_)) | None => {}
        }
        for step in &self.steps {
            step.validate().map_err(|error| Error::Recipe(format!("step {}: {error}", step.name())))?;
        }
        self.learner.validate()
    }
}
