//! Prometheus metrics and a health check.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::http::{StatusCode, header};
use axum::routing::get;
use flowwarden_detect::DetectorCounts;
use flowwarden_flows::{CappedTable, SkipReason};
use flowwarden_outputs::OutputStatus;

use crate::{InputCounts, Losses};

/// Detection is reported as stalled if no snapshot has been published for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// The current values of the metrics.
pub struct Snapshot<'a> {
    pub input: &'a InputCounts,
    pub detector: &'a DetectorCounts,
    pub incidents: &'a BTreeMap<String, u64>,
    pub outputs: &'a [OutputStatus],
    pub blocks: usize,
    /// The number of known devices, and their mean learning progress.
    pub learning: (usize, f32),
    pub warnings: usize,
    /// What makes the health check fail.
    pub faults: &'a [String],
}

struct PublishedState {
    metrics: String,
    faults: Vec<String>,
    updated_at: Instant,
}

/// Serves the latest snapshot from its own thread.
pub struct MetricsServer(Arc<Mutex<PublishedState>>);

impl MetricsServer {
    pub fn start(addr: SocketAddr) -> std::io::Result<Self> {
        let listener = TcpListener::bind(addr)?;
        listener.set_nonblocking(true)?;
        let page = Arc::new(Mutex::new(PublishedState {
            metrics: String::new(),
            faults: Vec::new(),
            updated_at: Instant::now(),
        }));
        let (for_metrics, for_health) = (page.clone(), page.clone());
        let metrics = async move || {
            let text = for_metrics.lock().unwrap_or_else(PoisonError::into_inner).metrics.clone();
            ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text)
        };
        let health = async move || match &*for_health.lock().unwrap_or_else(PoisonError::into_inner) {
            page if page.updated_at.elapsed() > STALL_TIMEOUT => {
                (StatusCode::SERVICE_UNAVAILABLE, "detection has stalled\n".into())
            }
            page if page.faults.is_empty() => (StatusCode::OK, "ok\n".into()),
            page => (StatusCode::SERVICE_UNAVAILABLE, page.faults.join("\n") + "\n"),
        };
        let routes = axum::Router::new().route("/metrics", get(metrics)).route("/health", get(health));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::spawn(move || {
            runtime.block_on(async { axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await })
        });
        Ok(Self(page))
    }

    pub fn publish(&self, snapshot: &Snapshot) {
        let faults = snapshot.faults.to_vec();
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) =
            PublishedState { metrics: snapshot.render(), faults, updated_at: Instant::now() };
    }
}

#[derive(Default)]
struct MetricsWriter(String);

impl MetricsWriter {
    fn write_metric(&mut self, name: &str, help: &str, value: impl Display) {
        self.write_header(name, help);
        _ = writeln!(self.0, "flowwarden_{name} {value}");
    }

    fn write_labeled_metric(
        &mut self,
        name: &str,
        label: &str,
        help: &str,
        values: impl Iterator<Item = (impl Display, u64)>,
    ) {
        self.write_header(name, help);
        // Two receivers may share a name, and a series must not be repeated.
        let mut sums = BTreeMap::<_, u64>::new();
        values.for_each(|(key, value)| *sums.entry(key.to_string()).or_default() += value);
        for (key, value) in sums {
            let key = key.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            _ = writeln!(self.0, "flowwarden_{name}{{{label}=\"{key}\"}} {value}");
        }
    }

    fn write_header(&mut self, name: &str, help: &str) {
        let metric_type = if name.ends_with("_total") { "counter" } else { "gauge" };
        _ = writeln!(self.0, "# HELP flowwarden_{name} {help}\n# TYPE flowwarden_{name} {metric_type}");
    }
}

impl Snapshot<'_> {
    fn render(&self) -> String {
        let (mut writer, input, detector) = (MetricsWriter::default(), self.input, self.detector);
        let Losses { evictions, clock } = input.get_losses().with_detector(detector);
        let skipped = input.get_skip_counts();
        for (name, help, value) in [
            ("packets_total", "Packets read.", input.meter.packets),
            ("kernel_drops_total", "Packets that the kernel dropped before they were read.", input.kernel_drops),
            (
                "malformed_total",
                "Packets, datagrams and log rows that could not be read.",
                skipped.get(&SkipReason::Malformed) + skipped.get(&SkipReason::BadRow),
            ),
            ("records_total", "NetFlow records and log rows read.", input.netflow.records + input.rows),
            (
                "netflow_refused_total",
                "Datagrams from hosts that are not listed as exporters.",
                input.refused_datagrams,
            ),
            (
                "netflow_early_sets_total",
                "Sets of records that came before their template.",
                input.netflow.sets_before_template,
            ),
            (
                "netflow_recovered_sets_total",
                "Sets of records that were decoded after their template arrived.",
                input.netflow.recovered_sets,
            ),
            ("interfaces_down", "Interfaces that are down or gone.", input.down_interfaces.len() as u64),
            ("flows_total", "Flows seen.", detector.flows),
            ("flagged_total", "Observations that the gate flagged.", detector.flagged),
            ("evictions_total", "Table entries evicted at capacity.", evictions.total()),
            ("faults", "Faults that fail the health check.", self.faults.len() as u64),
            ("open_incidents", "Incidents that are open.", detector.open_incidents as u64),
            ("blocks", "Active blocks.", self.blocks as u64),
            ("devices", "Devices with a baseline, finished or not.", self.learning.0 as u64),
            ("placement_warnings", "Visibility problems found at the capture point.", self.warnings as u64),
        ] {
            writer.write_metric(name, help, value);
        }
        writer.write_metric(
            "baseline_progress_ratio",
            "The mean share of the devices' learning that is done.",
            self.learning.1,
        );
        writer.write_labeled_metric(
            "table_evictions_total",
            "table",
            "Entries evicted from each table at its capacity.",
            CappedTable::ALL.into_iter().map(|table| (table.name(), evictions[table])),
        );
        writer.write_labeled_metric(
            "clock_corrections_total",
            "type",
            "Corrections of the inputs' timestamps.",
            [("outlier", clock.outliers), ("late_record", clock.late_records), ("step", clock.steps)].into_iter(),
        );
        writer.write_labeled_metric(
            "incidents_total",
            "kind",
            "Incidents opened.",
            self.incidents.iter().map(|(kind, count)| (kind, *count)),
        );
        writer.write_labeled_metric(
            "hidden_total",
            "rule",
            "Flagged observations that an allow rule hid.",
            detector.suppressed.iter().map(|(rule, count)| (rule, *count)),
        );
        let outputs =
            |value: fn(&OutputStatus) -> u64| self.outputs.iter().map(move |output| (&output.name, value(output)));
        writer.write_labeled_metric(
            "output_delivered_total",
            "output",
            "Messages sent.",
            outputs(|output| output.delivered),
        );
        writer.write_labeled_metric(
            "output_dropped_total",
            "output",
            "Messages lost.",
            outputs(|output| output.dropped),
        );
        writer.write_labeled_metric(
            "output_queued",
            "output",
            "Messages queued on disk.",
            outputs(|output| output.queued),
        );
        writer.0
    }
}
