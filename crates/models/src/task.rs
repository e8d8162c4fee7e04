//! Classification tasks and their stages.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The classification task of a model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Task {
    /// Benign against attack.
    Binary,
    /// All classes, including the benign ones.
    Multiclass,
    /// The attack classes. Benign rows are excluded.
    AttackType,
    /// Benign against attack, followed by the class within either.
    #[default]
    TwoStage,
}

impl Task {
    /// The name of each task.
    pub const NAMES: [&str; 4] = ["binary", "multiclass", "attack-type", "two-stage"];
    /// Each task, in the order of [`Self::NAMES`].
    pub const ALL: [Self; 4] = [Self::Binary, Self::Multiclass, Self::AttackType, Self::TwoStage];

    /// The stages that make up the task.
    pub fn stages(self) -> &'static [Stage] {
        match self {
            Self::Binary => &[Stage::Binary],
            Self::Multiclass => &[Stage::Multiclass],
            Self::AttackType => &[Stage::AttackType],
            Self::TwoStage => &[Stage::Binary, Stage::AttackType, Stage::BenignType],
        }
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES[*self as usize])
    }
}

impl FromStr for Task {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let index = Self::NAMES.iter().position(|&known| known == name);
        index.map(|index| Self::ALL[index]).ok_or_else(|| format!("a task is one of {}", Self::NAMES.join(", ")))
    }
}

/// The classification problem of one pipeline of a model.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// Benign (0) against attack (1).
    Binary,
    /// Every class.
    Multiclass,
    /// The attack classes.
    AttackType,
    /// The benign classes, so that a two-stage model predicts the data's own class names. Most data has only one.
    BenignType,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["binary", "multiclass", "attack-type", "benign-type"][*self as usize])
    }
}
