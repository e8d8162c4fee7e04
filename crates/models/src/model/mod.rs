//! A model: fitted pipelines, with their input columns and their classes.

mod background;
mod binding;
mod file;
mod scorer;
mod sketch;
mod traffic_check;

use flowwarden_tables::{Class, Column, Field, LabelMode, Origin, ReadOptions, Table, get_attack_family, name_key};
use serde::{Deserialize, Serialize};

pub use self::background::select_background_rows;
pub(crate) use self::binding::CategoryIndex;
use self::binding::{ColumnBinding, find_source_columns};
pub use self::scorer::Scorer;
pub(crate) use self::sketch::RowSketch;
pub use self::traffic_check::TrafficCheck;
use crate::math::{argmax, argmax_among};
use crate::{Error, Pipeline, Result, Stage, Task, Tensor};

/// The fitted pipeline of one stage.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StageModel {
    /// The stage that it predicts.
    pub stage: Stage,
    /// The index in [`Model::classes`] of each of its outputs. Empty for the binary stage.
    pub classes: Vec<usize>,
    /// The name of the recipe's best alternative, if the recipe has alternatives.
    pub alternative: String,
    /// The fitted pipeline.
    pub pipeline: Pipeline,
}

/// A model's headline metrics on held-out rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TestMetrics {
    /// The number of test rows.
    pub rows: usize,
    /// A description of the split.
    pub split: String,
    /// The fraction of correctly classified rows.
    pub accuracy: f64,
    /// The mean F1 of the classes.
    pub macro_f1: f64,
    /// The false positive rate.
    pub false_alarm_rate: Option<f64>,
    /// The false negative rate.
    pub miss_rate: Option<f64>,
}

/// A trained model: everything that prediction needs, and its provenance.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Model {
    /// The recipe's name.
    pub recipe_name: String,
    /// The recipe, as TOML.
    pub recipe: String,
    /// The classification task.
    pub task: Task,
    /// The seed that it was trained with.
    pub seed: u64,
    /// The input columns.
    pub fields: Vec<Field>,
    /// The origin of the training data, with the version of the feature definitions.
    pub origin: Origin,
    /// The classes of the training data.
    pub labels: Vec<Class>,
    /// The classes that it predicts: `benign` and `attack` for the binary task, or else those of the data.
    pub classes: Vec<Class>,
    /// The decision threshold on the attack probability, if the recipe chose one.
    pub chosen_threshold: Option<f32>,
    /// The metrics on its test rows, if it had any.
    pub test: Option<TestMetrics>,
    /// What it did on benign traffic, if it has been run on any since it was last changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic_check: Option<TrafficCheck>,
    /// The [`select_background_rows`] of its training data, which explanations use as the reference.
    #[serde(default)]
    #[serde(rename = "typical")]
    pub background_rows: Tensor,
    /// Whether it was shrunk, so that its recipe no longer reproduces it.
    #[serde(default)]
    #[serde(rename = "shrunk")]
    pub is_shrunk: bool,
    /// Estimates the overlap of other rows with the training rows.
    #[serde(default)]
    pub(crate) sketch: RowSketch,
    #[serde(skip)]
    pub(crate) categories: CategoryIndex,
    /// One for each stage of the task, in order.
    #[serde(rename = "parts")]
    pub(crate) stage_models: Vec<StageModel>,
}

impl Model {
    /// The fitted pipeline of each stage of the task, in order.
    pub fn stage_models(&self) -> &[StageModel] {
        &self.stage_models
    }

    /// Returns the model with the pipeline of stage `stage_index` replaced by a smaller one.
    ///
    /// # Panics
    /// If `pipeline` has a different input or class count.
    pub fn with_shrunk_stage(&self, stage_index: usize, pipeline: Pipeline) -> Self {
        let mut model = Self { is_shrunk: true, test: None, traffic_check: None, ..self.clone() };
        let old = &mut model.stage_models[stage_index].pipeline;
        assert_eq!(
            (old.input_count, old.class_count),
            (pipeline.input_count, pipeline.class_count),
            "a stage must keep its input and class counts"
        );
        *old = pipeline;
        model
    }

    /// The decision threshold: a row with a higher attack probability is predicted as an attack.
    pub fn threshold(&self) -> f32 {
        self.chosen_threshold.unwrap_or(0.5)
    }

    /// Returns the probability of each of [`Self::classes`] for each row, row-major. Columns are matched by name.
    pub fn predict_proba(&self, columns: &[Column]) -> Result<Vec<f32>> {
        let binding = ColumnBinding::new(self, &get_fields(columns))?;
        let row_count = columns.first().map_or(0, |column| column.values.len());
        let predict = |stage_model: &StageModel| {
            stage_model.pipeline.predict_with(row_count, |input, start, target| {
                binding.fill_column(input, |source| columns[source].values[start..].iter().copied(), target);
            })
        };
        let first_stage = predict(&self.stage_models[0]);
        if self.task != Task::TwoStage {
            return Ok(first_stage);
        }
        let mut joint = vec![0.0; row_count * self.classes.len()];
        for (stage_model, side) in self.stage_models[1..].iter().zip([1, 0]) {
            let conditional = if stage_model.classes.len() > 1 { predict(stage_model) } else { vec![1.0; row_count] };
            let row_count = joint
                .chunks_mut(self.classes.len())
                .zip(conditional.chunks(stage_model.classes.len()))
                .zip(first_stage.chunks(2));
            for ((joint, conditional), side_probabilities) in row_count {
                stage_model
                    .classes
                    .iter()
                    .zip(conditional)
                    .for_each(|(&class, p)| joint[class] = p * side_probabilities[side].max(1e-30));
            }
        }
        Ok(joint)
    }

    /// Converts a table to exactly this model's columns and categories, for continued training.
    pub(crate) fn conform_table(&self, table: &Table, task: Task) -> Result<Table> {
        if task != self.task {
            return Err(Error::Fit(format!("the saved model is for the task {}, not {task}", self.task)));
        }
        if self.is_shrunk {
            return Err(Error::Fit(
                "the saved model was shrunk\n  train the original further, and shrink it again".into(),
            ));
        }
        let mut conformed = table.clone();
        for class in conformed.classes.iter_mut().filter(|_| task != Task::Binary) {
            match self.labels.iter().find(|known| name_key(&known.name) == name_key(&class.name)) {
                Some(known) => *class = known.clone(),
                None => {
                    let hint = "train a new model on the old and new rows together";
                    return Err(Error::Fit(format!("the saved model has no class `{}`\n  {hint}", class.name)));
                }
            }
        }
        conformed.columns = self.encode_columns(table)?;
        Ok(conformed)
    }

    /// Whether `fields` include every column of this model, with its type.
    pub fn has_columns(&self, fields: &[Field]) -> bool {
        find_source_columns(&self.fields, &Vec::from_iter(fields)).is_ok()
    }

    /// The attack family of `class` in the model's data set, or else `class` itself.
    pub fn get_attack_family<'a>(&self, class: &'a str) -> &'a str {
        get_attack_family(self.origin.data_set.as_deref().unwrap_or_default(), class)
    }

    /// Returns a table's values in this model's columns and category indices.
    pub fn encode_columns(&self, table: &Table) -> Result<Vec<Column>> {
        let binding = ColumnBinding::new(self, &get_fields(&table.columns))?;
        let column = |(input, field): (usize, &Field)| {
            let mut values = vec![0.0; table.len()];
            binding.fill_column(input, |source| table.columns[source].values.iter().copied(), &mut values);
            Column { field: field.clone(), values }
        };
        Ok(self.fields.iter().enumerate().map(column).collect())
    }

    /// Returns the table's columns that this model reads, in the model's order but with the table's categories.
    pub fn select_columns(&self, table: &Table) -> Result<Vec<Column>> {
        let sources = find_source_columns(&self.fields, &get_fields(&table.columns))?;
        Ok(sources.into_iter().map(|source| table.columns[source].clone()).collect())
    }

    /// Estimates the fraction of the distinct `rows` that were in the training data. `None` if the sample is too small.
    pub fn estimate_training_overlap(&self, table: &Table, rows: &[u32]) -> Result<Option<f64>> {
        let subset = (rows.len() < table.len()).then(|| table.take(rows));
        Ok(self.sketch.estimate_containment(&self.encode_columns(subset.as_ref().unwrap_or(table))?))
    }

    /// For a portable model, adds the columns that `table` lacks as missing values and returns their names, because
    /// tables differ in which of the flow meter's columns they have. Rejects a model that needs a later feature set than
    /// that of `table`, and a table that still lacks a column.
    pub fn add_missing_columns(&self, table: &mut Table) -> Result<Vec<String>> {
        if let (Some(trained_version), Some(table_version)) =
            (self.origin.feature_version, table.origin.feature_version)
            && trained_version > table_version
        {
            return Err(Error::Input(format!(
                "the model needs feature set {trained_version}, and this program computes sets up to {table_version}\n  upgrade flowwarden"
            )));
        }
        let missing = self.fields.iter().filter(|field| self.origin.portable && table.column(&field.name).is_none());
        let added: Vec<Column> =
            missing.map(|field| Column { field: field.clone(), values: vec![f32::NAN; table.len()] }).collect();
        let names = added.iter().map(|column| column.field.name.clone()).collect();
        table.columns.extend(added);
        find_source_columns(&self.fields, &get_fields(&table.columns)).map(|_| names)
    }

    /// Returns the options for reading this model's input, based on the `requested` ones.
    pub fn get_read_options(&self, requested: ReadOptions) -> ReadOptions {
        let benign = self.labels.iter().filter(|class| class.benign).map(|class| class.name.clone()).collect();
        ReadOptions {
            extra_benign: benign,
            default_label: self.origin.label.clone(),
            families: self.origin.families && requested.labels != LabelMode::Ignored,
            fields: Some(self.fields.clone()),
            portable: self.origin.portable,
            feature_set: self.origin.feature_set.clone(),
            logs_as_tables: self.origin.feature_version.is_none() || self.origin.portable,
            ..requested
        }
    }

    /// The summed probability of the attack classes in one row's probabilities.
    pub fn attack_probability(&self, probabilities: &[f32]) -> f32 {
        attack_probability(&self.classes, probabilities)
    }

    /// Whether the threshold selects benign or attack before a class is chosen, as with a binary stage or a chosen
    /// threshold.
    pub fn applies_threshold_first(&self) -> bool {
        self.task != Task::AttackType && (self.task != Task::Multiclass || self.chosen_threshold.is_some())
    }

    /// The index of the predicted class for one row's probabilities.
    pub fn predict_class(&self, probabilities: &[f32]) -> usize {
        if !self.applies_threshold_first() {
            return argmax(probabilities);
        }
        let benign = self.attack_probability(probabilities) <= self.threshold();
        argmax_among(probabilities, |class| self.classes[class].benign == benign).unwrap_or(0)
    }
}

fn get_fields(columns: &[Column]) -> Vec<&Field> {
    columns.iter().map(|column| &column.field).collect()
}

/// The summed probability of the attack classes.
pub(crate) fn attack_probability(classes: &[Class], probabilities: &[f32]) -> f32 {
    classes.iter().zip(probabilities).filter(|(class, _)| !class.benign).map(|(_, p)| p).sum::<f32>().min(1.0)
}
