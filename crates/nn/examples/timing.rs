//! Flowwarden's side of `bench/networks.py`. Reads a network configuration as one line of JSON, then times each job
//! that follows, such as `train 20`, `predict 128 50` or `int8 128 50`, and prints the seconds per call.

use std::error::Error;
use std::hint::black_box;
use std::io::stdin;
use std::time::Instant;

use flowwarden_nn::{Network, NetworkConfig, Predictor, QuantizedNetwork, Targets, Trainer};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde::Deserialize;

/// The number of distinct batches that the calls cycle through.
const BATCH_COUNT: usize = 16;

#[derive(Deserialize)]
struct BenchmarkSpec {
    settings: NetworkConfig,
    inputs: usize,
    classes: usize,
}

fn measure_seconds_per_call(call_count: usize, mut call: impl FnMut(usize)) -> f64 {
    let started = Instant::now();
    (0..call_count).for_each(&mut call);
    started.elapsed().as_secs_f64() / call_count as f64
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut lines = stdin().lines();
    let BenchmarkSpec { settings, inputs, classes } = serde_json::from_str(&lines.next().ok_or("no network given")??)?;
    let (mut rng, batch_size) = (Xoshiro256PlusPlus::seed_from_u64(0), settings.batch);
    let rows: Vec<f32> = (0..BATCH_COUNT * batch_size.max(1024) * inputs).map(|_| rng.random()).collect();
    let labels: Vec<u32> = (0..BATCH_COUNT * batch_size).map(|_| rng.random_range(0..classes as u32)).collect();
    let network = Network::classifier(inputs, classes, &settings.layers, 0)?;
    let (mut trainer, predictor) = (Trainer::new(&network, settings.optimizer, 0), Predictor::new(&network));
    let get_batch =
        |call: usize, row_count: usize| &rows[call % BATCH_COUNT * row_count * inputs..][..row_count * inputs];
    let int8_predictor = Predictor::from_quantized(&QuantizedNetwork::calibrate(&network, get_batch(0, 128))?);
    for line in lines {
        let seconds = match line?.split(' ').collect::<Vec<_>>()[..] {
            ["train", call_count] => {
                let call_count = call_count.parse()?;
                // Run on a thread of the rayon pool, as the product does.
                rayon::scope(|_| {
                    measure_seconds_per_call(call_count, |call| {
                        let targets = Targets::Classes {
                            labels: &labels[call % BATCH_COUNT * batch_size..][..batch_size],
                            weights: None,
                        };
                        black_box(trainer.step(get_batch(call, batch_size), targets, settings.rate));
                    })
                })
            }
            [job @ ("predict" | "int8"), row_count, call_count] => {
                let predictor = if job == "int8" { &int8_predictor } else { &predictor };
                let (row_count, call_count): (usize, _) = (row_count.parse()?, call_count.parse()?);
                let mut out = vec![0.0; row_count * classes];
                rayon::scope(|_| {
                    measure_seconds_per_call(call_count, |call| {
                        predictor.predict(get_batch(call, row_count), black_box(&mut out))
                    })
                })
            }
            _ => return Err("a job is `train CALLS`, or `predict` or `int8` with ROWS and CALLS".into()),
        };
        println!("{seconds}");
    }
    Ok(())
}
