//! Progress display and Ctrl-C handling.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Once};
use std::time::{Duration, Instant};

use flowwarden::models::Progress;
use flowwarden::{Control, DataSummary, Event};
use flowwarden_common::text::sanitize_terminal;
use flowwarden_report::format::{format_count, format_percent};
use indicatif::{HumanBytes, HumanDuration, ProgressBar, ProgressStyle};

use super::report::describe_missing_columns;

/// The interval between progress lines when standard error is not a terminal.
const LOG_INTERVAL: Duration = Duration::from_secs(20);
/// The exit status of a process that SIGINT ended.
const INTERRUPTED_STATUS: i32 = 130;

/// A progress bar on standard error, which shows the task that was last reported.
pub struct ProgressDisplay(Arc<ProgressState>);

struct ProgressState {
    bar: ProgressBar,
    last_logged: Mutex<Instant>,
    stop_requested: Arc<AtomicBool>,
    interrupt_handler: Once,
}

impl ProgressDisplay {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{prefix} [{bar:24}] {percent:>3}%, {eta} left  {wide_msg}");
        let bar = ProgressBar::new(1)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> "));
        Self(Arc::new(ProgressState {
            bar,
            last_logged: Mutex::new(Instant::now()),
            stop_requested: Arc::default(),
            interrupt_handler: Once::new(),
        }))
    }

    /// A control that shows its events here. Ctrl-C is handled from the first progress report after reading. Until then
    /// it ends the process, as there is no result to keep and a read from a pipe may block.
    pub fn control(&self) -> Control {
        let state = self.0.clone();
        let on_event = move |event: Event<'_>| state.show_event(event);
        Control { stop_requested: self.0.stop_requested.clone(), on_event: Some(Arc::new(on_event)) }
    }

    /// Makes the first Ctrl-C request a stop, and the second exit immediately.
    pub fn handle_interrupts(&self) {
        self.0.handle_interrupts();
    }

    /// Prints a line to standard error, above the bar.
    pub fn log(&self, line: &str) {
        self.0.log(line);
    }
}

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        self.0.bar.finish_and_clear();
    }
}

impl ProgressState {
    fn show_event(&self, event: Event<'_>) {
        match event {
            Event::Reading { bytes_read, total_bytes } => self.update_bar(Progress {
                task_name: "reading",
                completed: bytes_read as usize,
                total: total_bytes as usize,
                detail: &HumanBytes(bytes_read).to_string(),
            }),
            Event::Progress(progress) => {
                self.handle_interrupts();
                self.update_bar(progress);
            }
            Event::InputLoaded(summary) => self.log_input_warnings(summary),
            Event::RowsSampled { sampled, total } => {
                let [sampled, total] = [sampled, total].map(format_count);
                self.log(&format!("explaining {sampled} of {total} rows; --rows sets how many"));
            }
            Event::TrialFinished { trial, completed, total, elapsed } => {
                let remaining = HumanDuration(elapsed.mul_f64((total - completed) as f64 / completed as f64));
                let (recipe, seed, fold, f1) =
                    (&trial.recipe, trial.seed, trial.fold, format_percent(trial.test.macro_f1));
                self.log(&format!(
                    "{completed}/{total}  {recipe}, seed {seed}, fold {fold}: macro-F1 {f1}; about {remaining} left"
                ));
            }
            _ => {}
        }
    }

    fn log_input_warnings(&self, DataSummary { table, reading, missing_columns, .. }: &DataSummary) {
        let cap_warning = (!reading.capped.is_empty()).then(|| {
            format!("only an even sample of {} rows was kept; --cap sets its size", format_count(table.row_count))
        });
        for warning in reading.warnings.iter().chain(&cap_warning).chain(&describe_missing_columns(missing_columns)) {
            self.log(warning);
        }
    }

    fn update_bar(&self, Progress { task_name, completed, total, detail }: Progress<'_>) {
        let (bar, task_name) = (&self.bar, sanitize_terminal(task_name, false));
        if bar.prefix() != task_name {
            bar.set_prefix(task_name);
            bar.reset();
        }
        // A pipe has no known size, so `total` may be 0.
        bar.set_length(total.max(1) as u64);
        bar.set_position(completed.min(total) as u64);
        bar.set_message(sanitize_terminal(detail, false));
        if let Ok(mut last_logged) = self.last_logged.lock()
            && last_logged.elapsed() > LOG_INTERVAL
            && completed > 0
            && !io::stderr().is_terminal()
        {
            *last_logged = Instant::now();
            let remaining = (completed * 100)
                .checked_div(total)
                .map(|percent| format!("{percent}%, {} left  ", HumanDuration(bar.eta())));
            _ = writeln!(io::stderr(), "{}: {}{}", bar.prefix(), remaining.unwrap_or_default(), bar.message());
        }
    }

    fn handle_interrupts(&self) {
        self.interrupt_handler.call_once(|| {
            let (stop_requested, bar) = (self.stop_requested.clone(), self.bar.clone());
            let result = ctrlc::set_handler(move || {
                if stop_requested.swap(true, Ordering::Relaxed) {
                    std::process::exit(INTERRUPTED_STATUS);
                }
                bar.suspend(|| {
                    _ = writeln!(io::stderr(), "stopping, and keeping what is done; Ctrl-C again quits at once")
                });
            });
            if let Err(error) = result {
                self.log(&format!("Ctrl-C will exit without saving: {error}"));
            }
        });
    }

    fn log(&self, line: &str) {
        self.bar.suspend(|| _ = writeln!(io::stderr(), "{}", sanitize_terminal(line, false)));
    }
}
