//! One experiment: its name and its recipe.

use flowwarden_models::{Recipe, Task};
use flowwarden_tables::name_key;
use toml::{Table, Value};

use crate::Result;
use crate::catalog::ExperimentSpec;

const OUTLIER_STEPS: [&str; 3] = ["z-score", "iqr", "lof"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    /// Duplicate rows are kept, and outlier steps remove every row that they mark.
    Paper,
    /// Rows with equal features stay on one side of the split, and each distinct test row counts once.
    Honest,
}

impl Protocol {
    pub const BOTH: [Self; 2] = [Self::Paper, Self::Honest];
}

pub struct Experiment {
    /// As in `a-iot-23/IoT-23/binary/cnn-mlp/paper`.
    pub name: String,
    pub data: String,
    pub task: Task,
    pub recipe_name: String,
    pub protocol: Protocol,
    pub setup: ExperimentSpec,
}

impl Experiment {
    pub fn new(table_key: &str, setup: ExperimentSpec, protocol: Protocol) -> Self {
        let (data, task) = (setup.data.clone().unwrap_or_default(), setup.task.unwrap_or(Task::Binary));
        let recipe_name = setup.recipe.clone().unwrap_or_else(|| Recipe::DEFAULT.into());
        let mut parts = vec![table_key.into(), data.clone(), task.to_string(), recipe_name.clone()];
        parts.extend(setup.label.clone().into_iter().chain(setup.test.iter().map(|test| format!("on {test}"))));
        parts.push(format!("{protocol:?}"));
        let name = parts.join("/").to_lowercase().replace(' ', "-");
        Self { name, data, task, recipe_name, protocol, setup }
    }

    pub fn matches(&self, pattern: &str) -> bool {
        pattern.split('/').all(|expected| self.name.split('/').any(|part| name_key(part) == name_key(expected)))
    }

    pub fn data_sets(&self) -> impl Iterator<Item = &str> {
        [&self.data].into_iter().chain(&self.setup.test).map(String::as_str)
    }

    /// Builds the recipe, with every network limited to `epochs`.
    pub fn build_recipe(&self, epochs: Option<usize>) -> Result<Recipe> {
        let mut document: Table =
            Recipe::load(&self.recipe_name)?.to_toml().parse().expect("a serialized recipe is valid TOML");
        self.edit_recipe(&mut document, epochs);
        if let Value::Array(steps) = document.entry("steps").or_insert(Value::Array(Vec::new())) {
            let step = |kind: &String| Table::from_iter([("type".into(), kind.as_str().into())]).into();
            steps.splice(..0, self.setup.first.iter().map(step));
        }
        Ok(Recipe::parse(&self.recipe_name, &document.to_string())?)
    }

    /// Edits a recipe and its members.
    fn edit_recipe(&self, document: &mut Table, max_epochs: Option<usize>) {
        if let Some(Value::Array(steps)) = document.get_mut("steps") {
            steps.retain(|step| !self.setup.without.iter().any(|kind| step["type"].as_str() == Some(kind)));
            // The recipes exempt a class that would lose more than `most` of its rows. The papers exempt none.
            let limits =
                steps.iter_mut().filter(|step| step["type"].as_str().is_some_and(|kind| OUTLIER_STEPS.contains(&kind)));
            for limit in limits.filter_map(|step| step.get_mut("most")).filter(|_| self.protocol == Protocol::Paper) {
                *limit = 1.0.into();
            }
        }
        let Some(Value::Table(learner)) = document.get_mut("learner") else { return };
        if let (Some(Value::Integer(epochs)), Some(limit)) = (learner.get_mut("epochs"), max_epochs) {
            *epochs = limit.try_into().unwrap_or(i64::MAX).min(*epochs);
        }
        let members = learner.get_mut("members").and_then(Value::as_array_mut).into_iter().flatten();
        members.filter_map(Value::as_table_mut).for_each(|member| self.edit_recipe(member, max_epochs));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_honest_protocol_limits_outlier_removal() {
        for (recipe, step_count) in [("cnn-mlp", 2), ("cnn-forest", 1)] {
            let setup = ExperimentSpec { recipe: Some(recipe.into()), ..ExperimentSpec::default() };
            let count_limits = |protocol| {
                let recipe = Experiment::new("", setup.clone(), protocol).build_recipe(None).unwrap();
                recipe.to_toml().matches("most = 0.01").count()
            };
            assert_eq!(Protocol::BOTH.map(count_limits), [0, step_count], "{recipe}");
        }
    }

    #[test]
    fn edits_apply_to_members_and_budget_never_raises_epochs() {
        let setup = |recipe: &str| ExperimentSpec {
            recipe: Some(recipe.into()),
            without: vec!["class-weights".into()],
            first: vec!["sqrt".into()],
            ..ExperimentSpec::default()
        };
        let text = |recipe, epochs| {
            Experiment::new("", setup(recipe), Protocol::Paper).build_recipe(epochs).unwrap().to_toml()
        };
        assert!(Recipe::load("bagging").unwrap().to_toml().contains("class-weights"));
        let bagging = text("bagging", Some(2));
        assert!(!bagging.contains("class-weights") && bagging.matches("epochs = 2\n").count() == 5, "{bagging}");
        assert_eq!(text("edge-cnn1", Some(1000)), text("edge-cnn1", None));
        assert_eq!(text("mlp", None).parse::<Table>().unwrap()["steps"][0]["type"].as_str(), Some("sqrt"));
    }
}
