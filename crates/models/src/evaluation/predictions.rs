//! Predictions for the rows of a table, from a model or from another tool's file.

use std::path::Path;
use std::time::Instant;

use flowwarden_tables::{Class, Table, name_key, read_text_columns};
use foldhash::HashMap;

use crate::model::attack_probability;
use crate::{Error, Model, Result, Task};

/// The predictions for some rows of a table.
#[derive(Clone, Debug)]
pub struct Predictions {
    /// The row indices.
    pub rows: Vec<u32>,
    /// The classes that can be predicted.
    pub classes: Vec<Class>,
    /// The predicted class of each row.
    pub predicted: Vec<u32>,
    /// For each row, the probability of each class.
    pub probabilities: Option<Vec<f32>>,
    /// For each row, the probability of an attack.
    pub attack_scores: Option<Vec<f32>>,
    /// Whether only benign or attack was predicted.
    pub is_binary: bool,
    /// The prediction time.
    pub seconds: Option<f64>,
}

impl Predictions {
    /// Predicts those of `rows` that the model's task covers.
    pub fn from_model(model: &Model, table: &Table, rows: &[u32]) -> Result<Self> {
        let is_covered =
            |&row: &u32| model.task != Task::AttackType || !table.classes[table.labels[row as usize] as usize].benign;
        let rows: Vec<u32> = rows.iter().copied().filter(is_covered).collect();
        if rows.is_empty() {
            return Err(Error::Input(format!("there are no test rows for the task {}", model.task)));
        }
        let subset = (rows.len() < table.len()).then(|| table.take(&rows));
        let start_time = Instant::now();
        let probabilities = model.predict_proba(&subset.as_ref().unwrap_or(table).columns)?;
        let by_row = || probabilities.chunks(model.classes.len());
        let predicted = by_row().map(|row| model.predict_class(row) as u32).collect();
        Ok(Self {
            seconds: Some(start_time.elapsed().as_secs_f64()),
            rows,
            classes: model.classes.clone(),
            predicted,
            attack_scores: Some(by_row().map(|row| attack_probability(&model.classes, row)).collect()),
            probabilities: Some(probabilities),
            is_binary: model.task == Task::Binary,
        })
    }

    /// Reduces the predicted classes to benign or attack.
    pub fn into_binary(self) -> Self {
        let predicted = self.predicted.iter().map(|&class| u32::from(!self.classes[class as usize].benign)).collect();
        Self { classes: Class::binary_classes(), predicted, probabilities: None, is_binary: true, ..self }
    }

    /// Reads predictions for `rows` from a file. Its column `prediction` has one entry for each of `rows` or for each
    /// row of the table, unless its column `row` gives their positions in the input. `attack_probability` is optional.
    pub fn read(path: &Path, table: &Table, rows: &[u32]) -> Result<Self> {
        let make_error = |message: String| Error::Input(format!("{}: {message}", path.display()));
        let columns = [&["prediction", "predicted", "pred", "y_pred"][..], &["row"], &["attack_probability"]];
        let [names, positions, scores] = read_text_columns(path, columns)?;
        if rows.is_empty() {
            return Err(make_error("there are no test rows to score it on".into()));
        }
        let names = names.ok_or_else(|| make_error("there is no column `prediction`".into()))?;
        let lines: Vec<usize> = match positions {
            Some(positions) => {
                let lines: HashMap<String, usize> = positions.into_iter().zip(0..).collect();
                let line = |position: u64| lines.get(&position.to_string()).copied().ok_or(position);
                let lines =
                    rows.iter().map(|&row| line(table.positions[row as usize])).collect::<std::result::Result<_, _>>();
                lines.map_err(|position| make_error(format!("there is no prediction for row {position}")))?
            }
            None if names.len() == rows.len() => (0..rows.len()).collect(),
            None if names.len() == table.len() => rows.iter().map(|&row| row as usize).collect(),
            None => {
                let hint = "give one for each row in order, or add a column `row` with positions counted from 0";
                return Err(make_error(format!("{} predictions for {} rows\n  {hint}", names.len(), rows.len())));
            }
        };
        let mut keys: Vec<String> = lines.iter().map(|&line| name_key(&names[line])).collect();
        let mut classes = table.classes.clone();
        let get_side = |key: &String| {
            let is_attack = ["attack", "malicious", "1"].contains(&key.as_str());
            (is_attack || Class::is_benign_name(key)).then_some(usize::from(is_attack))
        };
        let is_known = |key: &String| classes.iter().any(|class| name_key(&class.name) == *key);
        let distinct: std::collections::BTreeSet<String> = keys.iter().cloned().collect();
        let is_binary = distinct.iter().all(|key| get_side(key).is_some()) && !distinct.iter().all(is_known);
        if is_binary {
            classes = Class::binary_classes();
            keys.iter_mut().for_each(|key| *key = classes[get_side(key).unwrap_or(0)].name.clone());
        } else if !distinct.iter().any(is_known) {
            return Err(make_error(format!(
                "no prediction names a class of the data; the first is `{}`",
                names[lines[0]]
            )));
        } else {
            let unknown: Vec<&String> = distinct.iter().filter(|key| !is_known(key)).collect();
            classes.extend(
                unknown.into_iter().take(1000).map(|key| Class { name: key.clone(), benign: get_side(key) == Some(0) }),
            );
        }
        let class_indices: HashMap<String, u32> = classes.iter().map(|class| name_key(&class.name)).zip(0..).collect();
        let get_class_index = |key: &String| {
            class_indices.get(key).copied().ok_or_else(|| make_error("there are over 1000 classes".into()))
        };
        let parse_score = |text: &String| {
            text.parse::<f32>()
                .ok()
                .filter(|p| p.is_finite())
                .ok_or_else(|| make_error(format!("`{text}` is not a probability")))
        };
        Ok(Self {
            rows: rows.to_vec(),
            predicted: keys.iter().map(get_class_index).collect::<Result<_>>()?,
            attack_scores: scores
                .map(|scores| lines.iter().map(|&line| parse_score(&scores[line])).collect())
                .transpose()?,
            classes,
            probabilities: None,
            is_binary,
            seconds: None,
        })
    }
}
