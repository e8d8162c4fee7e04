//! Decision trees: the shared tree grower, and fast prediction.
//!
//! Each column is divided into at most 255 bins, so a value is one byte (`bin_mapper`, `BinnedMatrix`).
//! `grow_tree` builds a tree over those bytes for any criterion: `GiniCriterion` for trees and forests,
//! `NewtonCriterion` for boosting. A fitted [`Tree`] stores float thresholds. An [`Ensemble`] converts them back to
//! byte tests, which `coded` evaluates on 256 rows at once.

mod bands;
mod bin_mapper;
mod binned;
mod coded;
mod ensemble;
mod forest;
mod gini;
mod grow;
mod histogram;
mod newton;
mod shap;
mod tree;

pub(crate) use binned::BinnedMatrix;
pub(crate) use coded::{BLOCK_ROWS, CodedTree};
pub use ensemble::Ensemble;
pub(crate) use ensemble::EnsembleScratch;
pub use forest::{Forest, ForestConfig, TreeConfig};
pub(crate) use gini::{GiniConfig, GiniCriterion};
pub(crate) use grow::grow_tree;
pub(crate) use histogram::{GradientPair, HistogramBuilder};
pub(crate) use newton::{NewtonConfig, NewtonCriterion};
pub use shap::TreeExplainer;
pub(crate) use tree::MAX_TREE_DEPTH;
pub use tree::{SplitRule, Tree};
