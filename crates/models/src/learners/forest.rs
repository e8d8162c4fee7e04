//! The random forest learner, and the single decision tree as a forest of one.

use super::{FitContext, FitResult, FittedLearner};
use crate::Result;
use crate::control::WorkContext;
use crate::trees::BinnedMatrix;
pub use crate::trees::{Forest, ForestConfig, TreeConfig};

pub(super) fn fit_forest(config: &ForestConfig, context: &FitContext<'_>) -> Result<FitResult> {
    let columns = (0..context.train.x.column_count() as u32).collect();
    let task_name = format!("{}: growing trees", context.name);
    let (forest, importance) = config.grow_forest(
        context.train,
        &BinnedMatrix::new(context.train),
        columns,
        WorkContext { seed: context.seed, task_name: &task_name, control: context.control },
    )?;
    Ok(FitResult { importance, ..FitResult::new(FittedLearner::Forest(forest)) })
}
