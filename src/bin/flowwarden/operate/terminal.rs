//! Standard error: the log, the progress bar and the closing summary.

use std::fmt;
use std::io::{self, Write};
use std::sync::OnceLock;

use flowwarden_common::text::{Thousands, sanitize_terminal};
use flowwarden_flows::{Inputs, ReadSummary};
use flowwarden_sensor::{InputCounts, Losses, QueuedWriter};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, format};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

/// Standard error of a live sensor, which must not wait for its reader.
static QUEUED_STDERR: OnceLock<QueuedWriter> = OnceLock::new();

/// A log line is its message, prefixed by `warning:` if it is one. The journal adds the time. A message may quote a
/// file name or a server's response, so it is escaped, and its continuation lines are indented and cannot be mistaken
/// for messages.
struct PlainFormatter;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N>
    for PlainFormatter
{
    fn format_event(&self, context: &FmtContext<S, N>, mut out: format::Writer, event: &Event) -> fmt::Result {
        out.write_str(if *event.metadata().level() <= Level::WARN { "warning: " } else { "" })?;
        let mut message = String::new();
        context.format_fields(format::Writer::new(&mut message), event)?;
        writeln!(out, "{}", format_message(&message))
    }
}

/// Escapes terminal control characters, and indents every line but the first.
pub fn format_message(message: &str) -> String {
    sanitize_terminal(message, true).replace("\n  ", "\n").replace('\n', "\n  ")
}

/// Sends this program's log to standard error. Libraries' logs are excluded, as they may contain URLs with secrets.
pub fn init_logging() {
    let own_targets = tracing_subscriber::filter::Targets::new().with_target("flowwarden", Level::INFO);
    tracing_subscriber::fmt().event_format(PlainFormatter).with_writer(get_stderr).finish().with(own_targets).init();
}

fn get_stderr() -> Box<dyn Write> {
    match QUEUED_STDERR.get() {
        Some(writer) => Box::new(writer.clone()),
        None => Box::new(io::stderr()),
    }
}

/// Makes the log and [`print_status`] independent of the reader of standard error.
pub fn queue_stderr() {
    QUEUED_STDERR.get_or_init(|| QueuedWriter::start(io::stderr()));
}

/// Prints a line to standard error, and waits briefly until it has been written.
pub fn print_status(line: &str) {
    _ = get_stderr().write_all(format!("{line}\n").as_bytes());
    QUEUED_STDERR.get().into_iter().for_each(QueuedWriter::drain);
}

/// A bar that is drawn only on a terminal.
pub fn create_progress_bar(inputs: &Inputs) -> ProgressBar {
    let (bar, template) = match inputs.total_bytes() {
        Some(size) => (ProgressBar::new(size), "{wide_bar} {bytes} of {total_bytes}, {eta} left"),
        None => (ProgressBar::new_spinner(), "{spinner} {bytes} read"),
    };
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Standard output, with the progress bar suspended during each write.
pub struct StdoutAboveBar(pub ProgressBar);

impl Write for StdoutAboveBar {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.suspend(|| io::stdout().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

/// Logs the warnings of reading files, and returns the counters.
pub fn log_read_warnings(summary: ReadSummary) -> InputCounts {
    for warning in &summary.warnings {
        tracing::warn!("{warning}");
    }
    InputCounts::from(&summary)
}

/// Logs what was evicted from full tables, and what was corrected in timestamps.
pub fn log_losses(losses: Losses) {
    for sentence in losses.describe() {
        tracing::warn!("{sentence}");
    }
}

/// Describes the input counters.
pub fn describe_input_counts(input: &InputCounts) -> String {
    let counts = [
        (input.meter.packets, "packets"),
        (input.rows, "log rows"),
        (input.netflow.records, "exported records"),
        (input.kernel_drops, "packets dropped by the kernel"),
        (input.refused_datagrams, "datagrams from unlisted exporters"),
    ];
    let read =
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, label)| format!("{} {label}", Thousands(*count)));
    let skipped = input.get_skip_counts().describe().into_iter().map(|phrase| phrase + " skipped");
    let parts: Vec<_> = read.chain(skipped).collect();
    if parts.is_empty() { "no traffic".into() } else { parts.join(", ") }
}
