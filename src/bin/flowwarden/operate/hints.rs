//! Hints that name the command-line option which resolves an error of the detection and service crates.

use anyhow::anyhow;
use flowwarden_cluster::Error as ClusterError;
use flowwarden_console::Error as ConsoleError;
use flowwarden_detect::Error as DetectError;
use flowwarden_sensor::Error as SensorError;
use flowwarden_store::Error as StoreError;

/// Adds a hint to `error`, if one applies to its variant.
pub fn add_hint(error: anyhow::Error) -> anyhow::Error {
    let hint = None
        .or_else(|| get_sensor_hint(error.downcast_ref()?))
        .or_else(|| get_cluster_hint(error.downcast_ref()?))
        .or_else(|| get_console_hint(error.downcast_ref()?))
        .or_else(|| get_detect_hint(error.downcast_ref()?))
        .or_else(|| get_library_hint(error.downcast_ref()?))
        .or_else(|| get_store_hint(error.downcast_ref()?));
    match hint {
        Some(hint) => anyhow!("{error:#}\n  {hint}"),
        None => error,
    }
}

fn get_library_hint(error: &flowwarden::Error) -> Option<&'static str> {
    if let flowwarden::Error::Detect(error) = error { get_detect_hint(error) } else { None }
}

fn get_sensor_hint(error: &SensorError) -> Option<&'static str> {
    match error {
        SensorError::BlockingWithoutLiveInput => {
            Some("use --dry-run, not --block, to see what a recording would block")
        }
        SensorError::BlockingWithAnyExporter => Some("name the exporters with --exporter"),
        SensorError::CaptureUnsupported => {
            Some("pipe a capture in instead: tcpdump -U -w - | flowwarden detect - --notify")
        }
        SensorError::Cluster(error) => get_cluster_hint(error),
        SensorError::Console(error) => get_console_hint(error),
        SensorError::Detect(error) => get_detect_hint(error),
        _ => None,
    }
}

fn get_cluster_hint(error: &ClusterError) -> Option<&'static str> {
    match error {
        ClusterError::InvalidSiteName => Some("give it with --site, or as `site` under [nats]"),
        ClusterError::Detector(error) => get_detect_hint(error),
        _ => None,
    }
}

fn get_console_hint(error: &ConsoleError) -> Option<&'static str> {
    match error {
        ConsoleError::NoToken(_) => Some(
            "make one with `openssl rand -hex 16 > FILE`, and give it with --token-file or as `token` under [console]",
        ),
        ConsoleError::Store(error) => get_store_hint(error),
        _ => None,
    }
}

fn get_detect_hint(error: &DetectError) -> Option<&'static str> {
    match error {
        DetectError::NotPortable(_) => {
            Some("train it without them (--ignore), with --portable, or on captures or Zeek logs")
        }
        _ => None,
    }
}

fn get_store_hint(error: &StoreError) -> Option<&'static str> {
    matches!(error, StoreError::Missing(_)).then_some("`flowwarden detect --store DIR` makes one")
}
