//! The small networks of `reference/make.py`, with the same weights and rows, and data for the other tests.

use flowwarden_nn::{LabeledRows, Layer, Network, NetworkConfig, Targets};
use serde::Deserialize;
use serde_json::Value;

pub const ROW_COUNT: usize = 7;

#[derive(Deserialize)]
pub struct ReferenceCase {
    pub name: String,
    pub inputs: usize,
    pub layers: Vec<Layer>,
    pub outputs: Vec<f32>,
    pub gradients: Vec<Vec<f32>>,
    pub adam: Option<OptimizerSteps>,
    pub adamw: Option<OptimizerSteps>,
    pub sgd: Option<OptimizerSteps>,
}

#[derive(Deserialize)]
pub struct OptimizerSteps {
    pub losses: Vec<f32>,
    pub tensors: Vec<Vec<f32>>,
}

pub fn load_cases() -> Vec<ReferenceCase> {
    serde_json::from_str(include_str!("reference/pytorch.json")).unwrap()
}

pub fn make_test_values(count: usize, seed: usize) -> Vec<f32> {
    (0..count).map(|index| (((index + 1) * (index + 7 * seed + 3) * 7919 % 8191) as f32 - 4095.0) / 4096.0).collect()
}

impl ReferenceCase {
    pub fn build_network(&self) -> Network {
        let initialized = Network::new(self.inputs, self.layers.clone(), 0).unwrap();
        let values = initialized.tensors().iter().enumerate().map(|(seed, tensor)| {
            let (factor, offset) = match tensor.name {
                "weight" | "recurrent-weight" => {
                    (1.5 * (*tensor.shape.last().unwrap() as f32 / tensor.values.len() as f32).sqrt(), 0.0)
                }
                "variance" => (0.5, 1.0),
                _ => (1.0, 0.0),
            };
            make_test_values(tensor.values.len(), seed).iter().map(|value| value * factor + offset).collect()
        });
        Network::with_values(self.inputs, self.layers.clone(), values.collect()).unwrap()
    }

    pub fn make_rows(&self) -> Vec<f32> {
        make_test_values(ROW_COUNT * self.inputs, 50)
    }

    pub fn with_batch<T>(&self, class_count: usize, body: impl FnOnce(&[f32], Targets) -> T) -> T {
        let (rows, labels) =
            (self.make_rows(), (0..ROW_COUNT).map(|row| (row % class_count) as u32).collect::<Vec<_>>());
        let weights: Vec<f32> = make_test_values(ROW_COUNT, 51).iter().map(|weight| weight + 1.5).collect();
        let targets = match self.name.as_str() {
            "reconstruction" => Targets::Values(&rows),
            "focal" | "focal-binary" => Targets::Focal { labels: &labels, weights: Some(&weights), gamma: 1.5 },
            _ => Targets::Classes { labels: &labels, weights: Some(&weights) },
        };
        body(&rows, targets)
    }
}

pub fn parse_config(json: Value) -> NetworkConfig {
    serde_json::from_value(json).unwrap()
}

/// Rows of three classes, which the signs of the first and the last input determine.
pub struct TestData {
    pub rows: Vec<f32>,
    pub labels: Vec<u32>,
}

impl TestData {
    pub fn new(count: usize, inputs: usize, seed: usize) -> Self {
        let rows = make_test_values(count * inputs, seed);
        let labels =
            rows.chunks(inputs).map(|row| u32::from(row[0] > 0.0) + u32::from(row[inputs - 1] > 0.0)).collect();
        Self { rows, labels }
    }

    pub fn as_labeled_rows(&self) -> LabeledRows<'_> {
        LabeledRows { rows: &self.rows, labels: &self.labels, ..LabeledRows::default() }
    }
}
