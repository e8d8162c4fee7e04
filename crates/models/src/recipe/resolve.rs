//! Resolves a recipe to plans for one stage and one kind of data, by evaluating its conditions and overlays.

use serde::Deserialize;
use toml::{Table, Value};

use super::document::merge;
use crate::pipeline::{Plan, ThresholdRule};
use crate::{Error, Result, Stage, learners};

/// The values that a recipe's conditions are evaluated against.
#[derive(Clone, Copy)]
pub(crate) struct ConditionContext<'a> {
    pub stage: Stage,
    /// The tags of the table. `None` satisfies every condition on tags.
    pub data_tags: Option<&'a [String]>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "a condition is one name or a list of names; a stage is binary, multiclass or attack-type"
)]
enum AnyOf<T> {
    One(T),
    Many(Vec<T>),
}

impl<T> AnyOf<T> {
    fn any(&self, predicate: impl Fn(&T) -> bool) -> bool {
        match self {
            Self::One(one) => predicate(one),
            Self::Many(many) => many.iter().any(predicate),
        }
    }
}

/// The `when` of a step, layer or override.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Condition {
    stage: Option<AnyOf<Stage>>,
    data: Option<AnyOf<String>>,
}

impl Condition {
    fn is_met(&self, context: ConditionContext<'_>) -> bool {
        let stage = if context.stage == Stage::BenignType { Stage::AttackType } else { context.stage };
        self.stage.as_ref().is_none_or(|stages| stages.any(|&expected| expected == stage))
            && self
                .data
                .as_ref()
                .zip(context.data_tags)
                .is_none_or(|(expected, tags)| expected.any(|tag| tags.contains(tag)))
    }
}

fn deserialize<T: for<'de> Deserialize<'de>>(value: Value) -> Result<T> {
    value.try_into().map_err(|error: toml::de::Error| Error::Recipe(error.to_string().trim().replace('\n', " ")))
}

/// Removes every array item whose `when` condition is not met.
fn apply_conditions(value: &mut Value, context: ConditionContext<'_>) -> Result<()> {
    match value {
        Value::Table(table) => table.iter_mut().try_for_each(|(_, value)| apply_conditions(value, context)),
        Value::Array(items) => {
            for mut item in std::mem::take(items) {
                let condition = item
                    .as_table_mut()
                    .and_then(|table| table.remove("when"))
                    .map(deserialize::<Condition>)
                    .transpose()?;
                if condition.is_none_or(|condition| condition.is_met(context)) {
                    apply_conditions(&mut item, context)?;
                    items.push(item);
                }
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Applies the overrides, and returns one document per alternative. A member uses its first alternative.
fn expand_overlays(mut document: Table) -> Result<Vec<Table>> {
    let overlays =
        |document: &mut Table, key: &str| document.remove(key).map_or(Ok(Vec::new()), deserialize::<Vec<Table>>);
    document.remove("search");
    for overlay in overlays(&mut document, "overrides")? {
        merge(&mut document, overlay);
    }
    for member in super::document::get_members(&mut document) {
        *member = expand_overlays(deserialize(member.clone())?)?.swap_remove(0).into();
    }
    let mut alternatives = overlays(&mut document, "alternatives")?;
    if alternatives.is_empty() {
        alternatives.push(Table::new());
    }
    let merge_alternative = |alternative: Table| {
        let mut document = document.clone();
        merge(&mut document, alternative);
        document
    };
    Ok(alternatives.into_iter().map(merge_alternative).collect())
}

pub(super) fn resolve_plans(document: &Table, context: ConditionContext<'_>) -> Result<Vec<Plan>> {
    let mut document = Value::from(document.clone());
    apply_conditions(&mut document, context)?;
    let build_plan = |document: Table| {
        let mut plan: Plan = deserialize(document.into())?;
        plan.validate()?;
        // A tuned threshold allows only the false positives that known attacks need. Open-set detection uses the whole
        // budget.
        if let (
            Stage::Binary,
            learners::LearnerConfig::OpenSet(learner),
            Some(ThresholdRule::FalseAlarms { false_alarms }),
        ) = (context.stage, &mut plan.learner, plan.threshold)
        {
            (learner.false_positive_rate, plan.threshold) = (Some(false_alarms), None);
        }
        Ok(plan)
    };
    expand_overlays(deserialize(document)?)?.into_iter().map(build_plan).collect()
}
