//! `flowwarden devices`

use std::fmt::Write;

use anyhow::{Result, bail, ensure};
use flowwarden_common::text::sanitize_terminal;
use flowwarden_detect::export::{build_mud_profile, build_nftables_rules};
use flowwarden_detect::{Baselines, Detector, DeviceRecord, LearningMode, ServedService, display};
use flowwarden_store::Store;

use super::input::{InputArgs, ReadOptions};
use super::terminal;
use crate::output;

/// List the local devices of captures, logs or a store: what each is, and what it serves
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  flowwarden devices home.pcap\n  flowwarden devices /var/lib/flowwarden --format json\n  flowwarden devices last-week/ --device camera --format mud"
)]
pub struct Args {
    #[command(flatten)]
    input: InputArgs,
    /// Only the devices with this address, or with this text in their name
    #[arg(long, value_name = "DEVICE")]
    device: Option<String>,
    /// What to print
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    /// A paragraph for each device
    #[default]
    Text,
    /// A JSON array
    Json,
    /// One device's learned behaviour as a MUD profile (RFC 8520)
    Mud,
    /// One device's learned behaviour as nftables rules
    Nftables,
}

pub fn run(args: Args) -> Result<()> {
    let mut devices = match &args.input.files[..] {
        [directory] if Store::exists(directory) => read_stored_devices(&Store::open(directory)?)?,
        _ => observe_devices(&args.input)?,
    };
    if let Some(text) = &args.device {
        devices.retain(|device| is_match(device, &text.to_lowercase()));
        ensure!(!devices.is_empty(), "no device matches {text:?}");
    }
    devices.sort_by_key(|device| device.addresses.iter().min().copied());
    let text = match (args.format, &devices[..]) {
        (Format::Text, _) => sanitize_terminal(&String::from_iter(devices.iter().map(format_device)), true),
        (Format::Json, _) => serde_json::to_string_pretty(&devices)? + "\n",
        (Format::Mud, [device]) => serde_json::to_string_pretty(&build_mud_profile(device)?)? + "\n",
        (Format::Nftables, [device]) => build_nftables_rules(device)?,
        _ => bail!("this format describes one device, and there are {}\n  choose one with --device", devices.len()),
    };
    output::print_text(&text)?;
    eprintln!("{}", display::format_count(devices.len() as u64, "device"));
    Ok(())
}

fn read_stored_devices(store: &Store) -> Result<Vec<DeviceRecord>> {
    let mut devices = Vec::new();
    loop {
        let page = store.list_devices(None, "", devices.len() as u32)?;
        if page.is_empty() {
            return Ok(devices);
        }
        devices.extend(page.into_iter().map(|device| device.record));
    }
}

fn observe_devices(input: &InputArgs) -> Result<Vec<DeviceRecord>> {
    let mut detector = Detector::new(input.load_config()?.load_model()?)?;
    detector.set_baselines(Baselines::new(LearningMode::Always));
    detector.skip_count_updates();
    let counts = input.read_batches(ReadOptions::default(), &mut |batch| {
        detector.process(batch);
        Ok(())
    })?;
    terminal::log_losses(counts.get_losses().with_detector(&detector.counts()));
    let devices = detector.baselines().expect("they were just set").list_device_records();
    if devices.is_empty() {
        tracing::warn!(
            "no local device was seen in {}; name the local networks with --local-net",
            terminal::describe_input_counts(&counts)
        );
    }
    Ok(devices)
}

fn is_match(device: &DeviceRecord, text: &str) -> bool {
    device.mac.as_deref() == Some(text)
        || text.parse().is_ok_and(|addr| device.addresses.contains(&addr))
        || device.name.as_ref().is_some_and(|name| name.to_lowercase().contains(text))
}

fn format_device(device: &DeviceRecord) -> String {
    let addresses: Vec<_> = device.addresses.iter().map(ToString::to_string).collect();
    let mut text = format!("{}\n", device.name.as_ref().or(addresses.first()).unwrap_or(&device.id));
    let properties = [
        ("addresses", addresses.iter().chain(&device.mac).cloned().collect::<Vec<_>>().join(", ")),
        ("vendor", device.vendor.clone().unwrap_or_default()),
        ("model", device.model.clone().unwrap_or_default()),
        ("role", device.roles.join(", ")),
        ("clear text", device.clear_text.join(", ")),
    ];
    let served = device.serves.iter().map(|served| ("serves", format_served_service(served)));
    for (name, value) in properties.into_iter().chain(served).filter(|(_, value)| !value.is_empty()) {
        _ = writeln!(text, "    {name:<11} {value}");
    }
    text
}

fn format_served_service(served: &ServedService) -> String {
    let internet = served.is_exposed.then(|| "THE INTERNET".to_owned());
    let more = served.has_more_clients.then(|| "and more".to_owned());
    let clients: Vec<_> =
        internet.into_iter().chain(served.clients.iter().map(ToString::to_string)).chain(more).collect();
    let name = if served.name.is_empty() { String::new() } else { format!(" ({})", served.name) };
    format!("{}/{}{name} to {}", served.protocol, served.port, clients.join(", "))
}
