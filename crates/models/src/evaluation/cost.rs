//! The storage and inference cost of a model.

use std::time::{Duration, Instant};

use flowwarden_tables::Table;
use serde::Serialize;

use super::heap;
use crate::pipeline::BATCH_ROWS;
use crate::{Error, Model, Result, sample_evenly};

/// The capacitance coefficient and the clock rate of the core that energy is estimated for. It draws 2.7 W.
const CAPACITANCE: f64 = 1e-28;
const CLOCK_HERTZ: f64 = 3e9;
/// The number of rows that are timed, and the approximate duration of the measurement.
const TIMED_ROWS: usize = 8 * BATCH_ROWS;
const TIMING_DURATION: Duration = Duration::from_millis(50);

/// A model's size, time, memory and energy.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct InferenceCost {
    /// The size of its file.
    pub model_bytes: usize,
    /// The time to predict a row, in a batch on one core.
    pub microseconds_per_row: f64,
    /// The peak heap use of the loaded model while it predicts a batch. `None` unless the global allocator is
    /// [`CountingAllocator`](super::CountingAllocator).
    pub memory_bytes: Option<usize>,
    /// An estimate from the time: the capacitance coefficient times the cycle count times the square of the clock rate.
    pub microjoules_per_row: f64,
}

impl InferenceCost {
    /// Measures a model on a sample of `rows`, which must not be empty.
    pub fn measure(model: &Model, table: &Table, rows: &[u32]) -> Result<Self> {
        let sample_rows = |count: usize| sample_evenly(rows, count).into_iter().cycle().take(count).collect::<Vec<_>>();
        let [batch, timed] = [BATCH_ROWS, TIMED_ROWS].map(|count| table.take(&sample_rows(count)).columns);
        let (bytes, pool) = (model.to_bytes(), rayon::ThreadPoolBuilder::new().num_threads(1).build());
        pool.map_err(|error| Error::Fit(error.to_string()))?.install(|| {
            let baseline_bytes = heap::get_allocated_bytes();
            let loaded = Model::from_bytes(&bytes)?;
            let (predicted, peak) = heap::measure_peak_bytes(|| loaded.predict_proba(&batch));
            predicted?;
            let (timing_start, mut fastest) = (Instant::now(), Duration::MAX);
            while timing_start.elapsed() < TIMING_DURATION {
                let start_time = Instant::now();
                loaded.predict_proba(&timed)?;
                fastest = fastest.min(start_time.elapsed());
            }
            let microseconds_per_row = fastest.as_secs_f64() * 1e6 / TIMED_ROWS as f64;
            Ok(Self {
                model_bytes: bytes.len(),
                microseconds_per_row,
                memory_bytes: usize::try_from(peak - baseline_bytes).ok().filter(|&bytes| bytes > 0),
                microjoules_per_row: CAPACITANCE * (microseconds_per_row * CLOCK_HERTZ) * CLOCK_HERTZ.powi(2),
            })
        })
    }
}
