//! Consumes detection results: each event is blocked, stored, sent and printed, in that order.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use flowwarden_common::time::{Micros, get_wall_time, is_due};
use flowwarden_detect::{Baselines, Change, DetectionBatch, Event, Incident, display};
use flowwarden_firewall::{Blocker, Decision};
use flowwarden_flows::ObservationBatch;
use flowwarden_outputs::{Outputs, eve, text};
use flowwarden_store::{ActionRequest, ActionType, ActiveBlock, Health, Recorder};

use crate::{Config, Error};

const STORE_ERROR_INTERVAL: Duration = Duration::from_secs(600);

/// How events are printed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EventFormat {
    /// Sentences.
    #[default]
    Text,
    /// Suricata's EVE JSON.
    Eve,
}

impl EventFormat {
    /// The lines to print for `event`, if any.
    pub(crate) fn format_event(self, event: &Event, is_blocked: bool) -> Option<String> {
        match self {
            Self::Text => text::format_event(event),
            Self::Eve => eve::format_alert(event, is_blocked).map(|line| line + "\n"),
        }
    }
}

pub struct Responder {
    pub format: EventFormat,
    pub stdout: Box<dyn Write>,
    pub outputs: Outputs,
    pub blocker: Option<Blocker>,
    pub recorder: Option<Recorder>,
    /// Blocks and digests use the wall clock for live inputs, and the traffic clock for files.
    pub is_live: bool,
    /// The number of incidents opened, by kind.
    pub incident_counts: BTreeMap<String, u64>,
    pub store_error_logged_at: Option<Instant>,
}

impl Responder {
    /// Acts on the results of `batch`. Fails only if printing fails.
    pub fn on_results(&mut self, batch: &ObservationBatch, results: DetectionBatch) -> io::Result<()> {
        if let Some(blocker) = &mut self.blocker {
            for observation in batch.observations.iter().filter(|observation| observation.standard.is_none()) {
                blocker.on_flow(&observation.flow);
            }
        }
        if self.recorder.is_none() {
            for drift in &results.drifts {
                tracing::warn!("drift: {}; if that is right, learn the baseline again", drift.text);
            }
        }
        let decisions: Vec<_> = results.events.iter().map(|event| self.apply_blocks(event)).collect();
        let events = if self.recorder.is_some() {
            let events = results.events.clone();
            self.with_store(|recorder| recorder.record_results(results));
            events
        } else {
            results.events
        };
        let mut printed = String::new();
        for (event, (decisions, is_blocked)) in events.iter().zip(decisions) {
            if event.change == Change::Opened {
                *self.incident_counts.entry(event.incident.kind.name().into()).or_default() += 1;
            }
            self.outputs.tick(self.get_time(event));
            self.outputs.send(event, is_blocked, self.get_time(event));
            printed.extend(self.format.format_event(event, is_blocked));
            self.format_decisions(decisions, event.at, &mut printed);
        }
        self.print_text(&printed)
    }

    /// Completes `health` with the state of the outputs and the firewall, and stores it.
    pub fn record_health(&mut self, health: Health, config: &Config) {
        if self.recorder.is_none() {
            return;
        }
        let blocks = self.blocker.iter().flat_map(Blocker::blocks);
        let health = Health {
            quarantine: config.block.quarantine,
            queues: self.outputs.get_status().into_iter().map(|output| (output.name, output.queued)).collect(),
            blocks: blocks.map(|block| ActiveBlock { target: block.target, until: block.until }).collect(),
            ..health
        };
        self.with_store(|recorder| recorder.record_health(health));
    }

    fn print_text(&mut self, text: &str) -> io::Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        self.stdout.write_all(text.as_bytes())?;
        self.stdout.flush()
    }

    /// Appends the decisions to `printed`, or logs them if standard output holds only EVE alerts.
    fn format_decisions(&self, decisions: Vec<(u64, Decision)>, time: Micros, printed: &mut String) {
        for (incident_id, decision) in decisions {
            let line = format!("{}: {decision}", text::format_short_id(incident_id));
            match self.format {
                EventFormat::Text => *printed += &format!("{}  {line}\n", text::format_instant(time)),
                EventFormat::Eve => tracing::info!("{line}"),
            }
        }
    }

    /// Returns the new blocking decisions after `event`, and whether its traffic is now dropped.
    fn apply_blocks(&mut self, event: &Event) -> (Vec<(u64, Decision)>, bool) {
        let now = self.get_time(event);
        let Some(blocker) = &mut self.blocker else { return (Vec::new(), false) };
        blocker.on_event(event, now);
        (blocker.take_decisions(), blocker.is_blocked(&event.incident))
    }

    /// Runs the timers of a live sensor's outputs and firewall.
    pub fn tick(&mut self) {
        let now = get_wall_time();
        self.outputs.tick(now);
        let Some(blocker) = &mut self.blocker else { return };
        blocker.tick(now);
        let (decisions, mut printed) = (blocker.take_decisions(), String::new());
        self.format_decisions(decisions, now, &mut printed);
        // A live sensor's standard output reports its own faults.
        _ = self.print_text(&printed);
    }

    fn get_time(&self, event: &Event) -> Micros {
        if self.is_live { get_wall_time() } else { event.at }
    }

    /// Runs `operation` if there is a store. A failure, as on a full disk, does not stop detection. A live sensor
    /// reports failed writes as a fault; any other failure is logged now and then.
    pub fn with_store<T>(&mut self, operation: impl FnOnce(&mut Recorder) -> flowwarden_store::Result<T>) -> Option<T> {
        let recorder = self.recorder.as_mut()?;
        let result = operation(recorder).map_err(Error::from);
        let is_reported = self.is_live && recorder.write_error().is_some();
        if let Err(error) = &result
            && !is_reported
            && is_due(self.store_error_logged_at, STORE_ERROR_INTERVAL)
        {
            self.store_error_logged_at = Some(Instant::now());
            tracing::warn!("{}; detection continues", error.to_log_line());
        }
        result.ok()
    }

    /// Executes the console's requests.
    pub fn serve_requests(&mut self, mut baselines: Option<&mut Baselines>) {
        let mut blocker = self.blocker.take();
        self.with_store(|recorder| {
            recorder.serve_requests(|request, incident| {
                let outcome = execute_request(blocker.as_mut(), baselines.as_deref_mut(), request, incident);
                tracing::info!("at the console's request: {}", outcome.as_ref().unwrap_or_else(|refusal| refusal));
                outcome
            })
        });
        self.blocker = blocker;
    }
}

/// Returns the message for the operator: `Ok` if the request took effect.
fn execute_request(
    blocker: Option<&mut Blocker>,
    baselines: Option<&mut Baselines>,
    ActionRequest { verb, target, reason }: ActionRequest,
    incident: Option<Incident>,
) -> Result<String, String> {
    let blocker = blocker.ok_or("the sensor was started without --block");
    let baselines = baselines.ok_or("the sensor keeps no baselines");
    let (incident, now) = (incident.as_ref().ok_or("the incident is no longer stored"), get_wall_time());
    let decision = match verb {
        ActionType::Block => blocker?.block(&incident?.to_offender(target), incident?, now),
        ActionType::Isolate => blocker?.isolate(incident?, now),
        ActionType::Unblock => return blocker?.lift(target, now).map(|()| format!("lifted the block on {target}")),
        ActionType::Relearn => {
            return baselines?
                .relearn_device(target.subject())
                .map(|()| format!("learning {} again", target.subject()));
        }
        ActionType::Accept => {
            let count = baselines?.accept_departures(incident?, reason)?;
            return Ok(format!(
                "accepted {} of {}",
                display::format_count(count as u64, "departure"),
                target.subject()
            ));
        }
    };
    match decision {
        Some(blocked @ Decision::Blocked(..)) => Ok(blocked.to_string()),
        Some(dry_run @ Decision::WouldBlock(..)) => Err(format!("this is a dry run; it {dry_run}")),
        Some(refusal) => Err(refusal.to_string()),
        None => Err("nft has not answered; the block is listed if it takes effect".into()),
    }
}
