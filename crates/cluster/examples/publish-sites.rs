//! Simulates many sensors for `bench/console.py`: `publish-sites URL SITES FLOWS-A-SITE SECONDS`.
//!
//! Each site repeats the flows of a simulated network with advancing timestamps, evenly over SECONDS or, with 0, at
//! once. It prints the number of flows published.

use std::time::{Duration, Instant};

use flowwarden_cluster::{NatsSettings, OverflowPolicy, Publisher};
use flowwarden_flows::{Inputs, Observation, Sink};
use flowwarden_simulate::ScenarioConfig;
use flowwarden_store::Health;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn simulate_network(seed: u64) -> Result<Vec<Observation>> {
    let mut capture = Vec::new();
    ScenarioConfig { seed, devices: Some(30), hours: Some(2.0), ..ScenarioConfig::default() }
        .record()
        .write_pcap(&mut capture)?;
    Ok(Inputs::parse_bytes(capture)?)
}

fn repeat_forever(network: &[Observation]) -> impl Iterator<Item = Observation> {
    let length = network[network.len() - 1].time - network[0].time;
    (0..).flat_map(move |round| {
        network.iter().cloned().map(move |mut observation| {
            observation.time += round * length;
            observation.flow.start += round * length;
            observation
        })
    })
}

fn main() -> Result<()> {
    let [_, url, sites, flows, seconds] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: publish-sites URL SITES FLOWS-A-SITE SECONDS".into());
    };
    let (sites, flows, seconds): (usize, u64, u64) = (sites.parse()?, flows.parse()?, seconds.parse()?);
    let networks = (1..=sites.min(10) as u64).map(simulate_network).collect::<Result<Vec<_>>>()?;
    let sensor = |site: usize| {
        let settings =
            NatsSettings { url: Some(url.clone()), site: Some(format!("site-{site}")), ..NatsSettings::default() };
        Ok((Publisher::start(&settings, OverflowPolicy::Wait)?, repeat_forever(&networks[site % networks.len()]), 0))
    };
    let (mut sensors, start) = ((0..sites).map(sensor).collect::<Result<Vec<_>>>()?, Instant::now());
    let steps = 10 * seconds.max(1);
    for step in 1..=steps {
        for (publisher, traffic, sent) in &mut sensors {
            while *sent < flows * step / steps
                && let Some(observation) = traffic.next()
            {
                *sent += u64::from(observation.previous.is_none());
                publisher.on_observation(observation);
            }
            publisher.tick(None, Health::default);
        }
        std::thread::sleep(Duration::from_millis(1000 * seconds * step / steps).saturating_sub(start.elapsed()));
    }
    let published = sensors
        .into_iter()
        .map(|(mut publisher, ..)| publisher.finish().map(|()| publisher.counts().flows))
        .sum::<flowwarden_cluster::Result<u64>>()?;
    println!("{published}");
    Ok(())
}
