//! The alternative to a device's baseline: an autoencoder of its flows, which flags a high reconstruction error.

use std::net::IpAddr;

use flowwarden_flows::Observation;
use flowwarden_flows::features::FeatureExtractor;
use flowwarden_nn::{Layer, Network, Optimizer, Predictor, Targets, Trainer};

use crate::Result;

/// Six log-scaled quantities, then one-hot columns for the protocol, the direction and the port class.
const WIDTH: usize = 6 + 4 + 6 + 17;
const BATCH_SIZE: usize = 64;
const STEP_COUNT: usize = 4000;
const LEARNING_RATE: f32 = 0.002;

pub struct Autoencoder {
    device: IpAddr,
    predictor: Predictor,
    max_training_error: f32,
}

impl Autoencoder {
    /// Fits on the flows that `device` originated, of which `observations` must have at least one.
    pub fn fit(device: IpAddr, observations: &[Observation]) -> Result<Self> {
        let dense = |units| Layer::Dense { units: Some(units), l2: 0.0 };
        let layers = vec![dense(32), Layer::Relu {}, dense(6), dense(32), Layer::Relu {}, dense(WIDTH)];
        let mut trainer = Trainer::new(&Network::new(WIDTH, layers, 0)?, Optimizer::Adam {}, 0);
        let (_, rows) = encode_flows(device, observations);
        for step in 0..STEP_COUNT {
            // A prime stride visits the rows in a fixed, scattered order.
            let indices = (step * BATCH_SIZE..).take(BATCH_SIZE).map(|index| index * 104_729 % rows.len());
            let batch: Vec<f32> = indices.flat_map(|index| rows[index]).collect();
            trainer.step(&batch, Targets::Values(&batch), LEARNING_RATE);
        }
        let predictor = Predictor::new(&trainer.export_network());
        let max_training_error = compute_errors(&predictor, &rows).into_iter().fold(0.0, f32::max);
        Ok(Self { device, predictor, max_training_error })
    }

    /// The observations whose error exceeds `margin` times the largest training error.
    pub fn find_anomalies<'a>(&self, observations: &'a [Observation], margin: f32) -> Vec<&'a Observation> {
        let (encoded, rows) = encode_flows(self.device, observations);
        let scored = encoded.into_iter().zip(compute_errors(&self.predictor, &rows));
        scored
            .filter(|(_, error)| *error > margin * self.max_training_error)
            .map(|(observation, _)| observation)
            .collect()
    }
}

fn compute_errors(predictor: &Predictor, rows: &[[f32; WIDTH]]) -> Vec<f32> {
    let mut outputs = rows.to_vec();
    predictor.forward(rows.as_flattened(), outputs.as_flattened_mut());
    let sum_squares =
        |(row, output): (&[f32; WIDTH], [f32; WIDTH])| row.iter().zip(output).map(|(a, b)| (a - b).powi(2)).sum();
    rows.iter().zip(outputs).map(sum_squares).collect()
}

/// The observations of the flows that `device` originated, and their input rows.
fn encode_flows(device: IpAddr, observations: &[Observation]) -> (Vec<&Observation>, Vec<[f32; WIDTH]>) {
    let mut extractor = FeatureExtractor::default();
    let encode_flow = |observation| {
        let features = extractor.extract(observation)?.features;
        let quantities = [
            features.duration,
            features.orig_ip_bytes,
            features.resp_ip_bytes,
            features.orig_pkts,
            features.resp_pkts,
            features.resp_port,
        ];
        let mut row = [0.0; WIDTH];
        for (cell, quantity) in row.iter_mut().zip(quantities) {
            *cell = quantity.max(0.0).ln_1p() / 3.0;
        }
        for column in [6.0 + features.proto, 10.0 + features.direction, 16.0 + features.port_class] {
            row[column as usize] = 1.0;
        }
        Some((observation, row))
    };
    observations
        .iter()
        .filter(|observation| observation.flow.orig.addr.to_ip() == device)
        .filter_map(encode_flow)
        .unzip()
}
