//! Compressing a model.

use flowwarden_shrink::{CompressionMethod, CompressionResult, ShrinkSettings};

use crate::error::check_option;
use crate::train::parse_model_recipe;
use crate::{Control, Data, Model, Result, SplitData, SplitOptions};

/// The options of [`shrink`].
#[derive(Clone, Debug)]
pub struct ShrinkOptions {
    /// The methods to try. If it is empty, all are tried, and the original is an acceptable result. Otherwise the
    /// result is rejected unless one of them yields a smaller model.
    pub methods: Vec<CompressionMethod>,
    /// The maximum decrease in accuracy and increase in false positive rate, as a fraction. The default is 0.002.
    pub tolerance: f64,
    /// Whether to accept a model that loses a class.
    pub allow_class_loss: bool,
    /// The number of training steps of a student network. The default is 12,000. A pruned network gets a quarter.
    pub steps: usize,
    /// The seed of the split and of every other random choice. The default is the model's, which holds out the rows
    /// that it was tested on.
    pub seed: Option<u64>,
    /// Which rows are held out. It should equal the split that the model was trained with.
    pub split: SplitOptions,
}

impl Default for ShrinkOptions {
    fn default() -> Self {
        Self {
            methods: Vec::new(),
            tolerance: 0.002,
            allow_class_loss: false,
            steps: 12_000,
            seed: None,
            split: SplitOptions::default(),
        }
    }
}

/// Why the result of [`shrink`] should not be used.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rejection {
    /// The test rows show that it loses [`CompressionResult::lost_classes`].
    LostClasses,
    /// Its test accuracy fell by more than the tolerance plus one standard error.
    LessAccurate,
    /// The requested methods yield no smaller candidate for this model.
    NoCandidate,
    /// No candidate of the requested methods passed the acceptance test.
    NoneAccepted,
}

/// The result of [`shrink`].
pub struct ShrinkResult {
    /// The smallest model that was found, the candidates, and the metrics before and after.
    pub compression: CompressionResult,
    /// Why that model is rejected, or `None` if it is accepted.
    pub rejection: Option<Rejection>,
    /// The rows that the candidates were trained and tested on.
    pub data: SplitData,
}

impl ShrinkResult {
    /// The compressed model, unless it was rejected.
    pub fn accepted_model(&self) -> Option<&Model> {
        self.rejection.is_none().then_some(&self.compression.model)
    }
}

/// Compresses `model` by distillation, pruning and quantization. `data` should be the rows that it was trained on.
///
/// ```
/// use flowwarden::{Control, Recipe, ShrinkOptions, TrainOptions};
///
/// # let table = include!("doctest_table.rs");
/// let control = Control::default();
/// let options = TrainOptions { recipe: Some(Recipe::load("forest")?), ..Default::default() };
/// let forest = flowwarden::train(table.clone(), &options, &control)?.experiment.model;
///
/// let options = ShrinkOptions { steps: 300, ..Default::default() };
/// let result = flowwarden::shrink(&forest, table, &options, &control)?;
/// assert!(result.accepted_model().unwrap().to_bytes().len() < forest.to_bytes().len());
/// assert!(result.compression.after.test.accuracy > 0.9);
/// # Ok::<(), flowwarden::Error>(())
/// ```
pub fn shrink(
    model: &Model,
    data: impl Into<Data>,
    options: &ShrinkOptions,
    control: &Control,
) -> Result<ShrinkResult> {
    check_option((0.0..=1.0).contains(&options.tolerance), "`tolerance` must be from 0 to 1")?;
    check_option(options.steps > 0, "`steps` must be at least 1")?;
    let (recipe, seed) = (parse_model_recipe(model)?, options.seed.unwrap_or(model.seed));
    let data = options.split.split_for_model(data.into(), model, &recipe, seed, control)?;
    let settings = ShrinkSettings {
        methods: if options.methods.is_empty() { CompressionMethod::ALL.into() } else { options.methods.clone() },
        tolerance: options.tolerance,
        allow_class_loss: options.allow_class_loss,
        steps: options.steps,
        seed,
    };
    let compression =
        flowwarden_shrink::shrink(model, &data.dataset.table, &data.split, &settings, &control.to_training_control())?;
    Ok(ShrinkResult { rejection: find_rejection(&compression, options), compression, data })
}

fn find_rejection(compression: &CompressionResult, options: &ShrinkOptions) -> Option<Rejection> {
    if !compression.lost_classes.is_empty() && !options.allow_class_loss {
        Some(Rejection::LostClasses)
    } else if compression.exceeds_tolerance {
        Some(Rejection::LessAccurate)
    } else if compression.is_smaller() || options.methods.is_empty() {
        None
    } else if compression.candidates.is_empty() {
        Some(Rejection::NoCandidate)
    } else {
        Some(Rejection::NoneAccepted)
    }
}
