//! A worker process: it runs detection for a share of a broker's sites, and prints and sends the events.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};

use flowwarden_cluster::WorkerConfig;
use flowwarden_common::time::get_wall_time;
use flowwarden_detect::{Change, Event, Incident};
use flowwarden_outputs::Outputs;

use crate::{Config, EventFormat, Result, Signals, state};

/// Runs on `threads` threads until a stop signal.
pub fn run_worker(config: &Config, format: EventFormat, threads: usize) -> Result<()> {
    let mut outputs = Outputs::default();
    outputs.configure(&config.output, state::create_configured_directory(config)?.unwrap_or("".as_ref()))?;
    outputs.set_console_url(config.console.url.as_deref());
    let (signals, outputs) = (Signals::install()?, Arc::new(Mutex::new(outputs)));
    let with_outputs =
        move |operation: &dyn Fn(&mut Outputs)| operation(&mut outputs.lock().unwrap_or_else(PoisonError::into_inner));

    let (sender, open_incidents) = (with_outputs.clone(), Arc::new(Mutex::new(BTreeMap::new())));
    let tracked_incidents = open_incidents.clone();
    let on_events = move |site: &str, events: &[Event]| {
        for event in events {
            let line = format.format_event(event, false).map(|line| match format {
                EventFormat::Eve => format!("{{\"host\":\"{site}\",{}", &line[1..]),
                EventFormat::Text => format!("{site}  {line}"),
            });
            // The broker has the event, so a closed pipe loses nothing.
            _ = io::stdout().write_all(line.unwrap_or_default().as_bytes());
            let mut event = event.clone();
            event.incident.summary.insert_str(0, &format!("at {site}, "));
            sender(&|outputs| outputs.send(&event, false, get_wall_time()));
            let (mut open, key) = (
                tracked_incidents.lock().unwrap_or_else(PoisonError::into_inner),
                (site.to_owned(), event.incident.id),
            );
            match event.change {
                Change::Closed => open.remove(&key),
                _ => open.insert(key, Incident { evidence: Vec::new(), ..event.incident }),
            };
        }
    };
    let (model, allow) = (config.load_model()?.into(), config.allow.clone());
    let worker_config = WorkerConfig {
        model,
        allow,
        indicators: config.load_indicators()?,
        learning: config.learning_mode(),
        threads,
        on_events: Box::new(on_events),
    };
    flowwarden_cluster::run_worker(&config.nats, worker_config, &|| {
        with_outputs(&|outputs| {
            outputs.tick(get_wall_time());
            if outputs.is_state_due() {
                let open = open_incidents.lock().unwrap_or_else(PoisonError::into_inner);
                outputs.publish_states(&[], &Vec::from_iter(open.values().cloned()));
            }
        });
        signals.must_stop()
    })?;
    with_outputs(&Outputs::finish);
    Ok(())
}
