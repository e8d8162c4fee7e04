//! Monitors live inputs: their visibility problems, and what they have dropped.

use std::mem::discriminant;
use std::time::{Duration, Instant};

use flowwarden_detect::display;
use flowwarden_flows::{CappedTable, ObservationBatch};
use flowwarden_store::Health;

use crate::{InputConfig, InputCounts, Losses, VisibilityCheck, VisibilityProblem};

const FIRST_CHECK_DELAY: Duration = Duration::from_secs(30);
const CHECK_INTERVAL: Duration = Duration::from_secs(3600);
const EXPORT_DELAY: Duration = Duration::from_secs(300);
const MAX_LOGGED_DEVICES: usize = 20;

/// Checks the visibility soon after the start and then every hour, and logs each new problem.
pub struct InputMonitor {
    input: InputConfig,
    /// The traffic since the last check.
    visibility: VisibilityCheck,
    /// The result of the last check; `None` before the first.
    problems: Option<Vec<VisibilityProblem>>,
    next_check: Instant,
    logged_drops: u64,
    logged_losses: Losses,
}

impl InputMonitor {
    pub fn new(input: &InputConfig) -> Self {
        Self {
            input: input.clone(),
            visibility: VisibilityCheck::for_interfaces(&input.interfaces),
            problems: None,
            next_check: Instant::now() + FIRST_CHECK_DELAY,
            logged_drops: 0,
            logged_losses: Losses::default(),
        }
    }

    /// Logs the line that says that start-up is complete.
    pub fn log_ready(&self) {
        tracing::info!("watching {}", self.input.list_names().join(", "));
    }

    pub fn on_batch(&mut self, batch: &ObservationBatch) {
        for observation in batch.observations.iter().filter(|observation| observation.standard.is_none()) {
            self.visibility.on_observation(observation);
        }
    }

    /// The number of problems that the last check found.
    pub fn problem_count(&self) -> usize {
        self.problems.as_ref().map_or(0, Vec::len)
    }

    /// The health of the inputs. Runs the visibility check first if it is due.
    pub fn check_health(&mut self, counts: &InputCounts, losses: Losses) -> Health {
        if Instant::now() >= self.next_check {
            self.check_visibility(counts);
        }
        // Logged at the first drop, and again whenever the count has grown tenfold.
        if counts.kernel_drops > 10 * self.logged_drops {
            self.logged_drops = counts.kernel_drops;
            let packets = display::format_count(counts.kernel_drops, "packet");
            tracing::warn!("the kernel has dropped {packets}; see `buffer_mib`");
        }
        self.log_grown_losses(losses);
        let problems = self.problems.iter().flatten().map(ToString::to_string);
        Health {
            inputs: self.input.list_names(),
            packets: counts.meter.packets,
            kernel_drops: counts.kernel_drops,
            evictions: losses.evictions.total(),
            notices: losses.describe(),
            warnings: problems.collect(),
            ..Health::default()
        }
    }

    /// Logs each count when it is first above zero, and again whenever it has grown tenfold.
    fn log_grown_losses(&mut self, losses: Losses) {
        let take_grown = |count: u64, logged: &mut u64| {
            if count > 10 * *logged {
                *logged = count;
                count
            } else {
                0
            }
        };
        let (mut grown, logged) = (Losses::default(), &mut self.logged_losses);
        for table in CappedTable::ALL {
            grown.evictions[table] = take_grown(losses.evictions[table], &mut logged.evictions[table]);
        }
        grown.clock.outliers = take_grown(losses.clock.outliers, &mut logged.clock.outliers);
        grown.clock.late_records = take_grown(losses.clock.late_records, &mut logged.clock.late_records);
        grown.clock.steps = take_grown(losses.clock.steps, &mut logged.clock.steps);
        for sentence in grown.describe() {
            tracing::warn!("{sentence}");
        }
    }

    fn check_visibility(&mut self, counts: &InputCounts) {
        let check = std::mem::replace(&mut self.visibility, VisibilityCheck::for_interfaces(&self.input.interfaces));
        let is_first = self.problems.is_none();
        if is_first {
            let devices = check.format_devices();
            let list: String = devices.lines().take(MAX_LOGGED_DEVICES).flat_map(|line| ["\n", line]).collect();
            tracing::info!("{} seen so far{list}", display::format_count(check.device_count() as u64, "device"));
        }
        // Exporters and logs delay their first flows by minutes, so their first check would find no traffic.
        let is_early = is_first && self.input.interfaces.is_empty();
        self.next_check = Instant::now() + if is_early { EXPORT_DELAY } else { CHECK_INTERVAL };
        let problems = if is_early { Vec::new() } else { check.find_problems(counts) };
        for problem in &problems {
            if self.problems.iter().flatten().all(|known| discriminant(known) != discriminant(problem)) {
                tracing::warn!("{problem}");
            }
        }
        self.problems = Some(problems);
    }
}
