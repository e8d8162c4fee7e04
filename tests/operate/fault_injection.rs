//! A simulated week of clock steps, restarts, kills, rotations and a full disk, against an undisturbed run.

use std::collections::{BTreeMap, BTreeSet};
use std::process::{Command, Stdio};

use rand::SeedableRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::live::NO_METRICS;
use crate::processes::*;
use crate::receiver::WebhookReceiver;
use crate::state::{build_command_channel_rows, list_stored_incidents, rotate_log};
use crate::support::*;

const PERIOD_SECONDS: f64 = 6.0 * 3600.0;

/// What happens at the start of a period.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    /// The traffic's clock steps by this many seconds, and back at the next step.
    ClockStep(f64),
    /// One row is dated this many seconds ahead.
    Outlier(f64),
    Restart,
    Kill,
    Rotation,
    RotationWhileDown,
    /// For one period, and through a restart if true.
    FullDisk(bool),
}

/// Six hours with a scan in the middle. A command channel starts three minutes before their end, and so spans a fault.
fn build_period_rows(period: usize, clock_offset: f64) -> String {
    let start = START + PERIOD_SECONDS * period as f64 + clock_offset;
    let build_benign_rows = |minutes: std::ops::Range<u32>| -> String {
        let build_row =
            |minute| build_exchange_row(start + 60.0 * f64::from(minute), "192.168.1.30", "203.0.113.7", 443, 2000);
        minutes.step_by(2).map(build_row).collect()
    };
    [
        build_command_channel_rows(start, 20, &format!("192.168.3.{}", period + 1)),
        build_benign_rows(20..180),
        build_port_scan_rows(start + 180.0 * 60.0, &format!("192.168.2.{}", period + 1), "192.168.1.9"),
        build_benign_rows(181..357),
        build_command_channel_rows(start + 357.0 * 60.0, 3, &format!("192.168.3.{}", period + 2)),
    ]
    .concat()
}

/// Starts a sensor whose wall clock is shifted by `wall_offset`. With `is_disk_full`, it cannot write to any file.
fn start_sensor(directory: &TestDirectory, wall_offset: &str, is_disk_full: bool) -> Process {
    let library = Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output().unwrap().stdout;
    let limit = if is_disk_full { "0" } else { "unlimited" };
    let script = format!(
        "trap '' XFSZ; ulimit -S -f {limit}; LD_PRELOAD='{}' exec {BINARY} detect --follow conn.log --config sensor.toml --store store",
        str::from_utf8(&library).unwrap().trim()
    );
    let mut command = Command::new("bash");
    command.args(["-c", &script]).current_dir(&directory.0);
    command.envs([("FAKETIME", wall_offset), ("DONT_FAKE_MONOTONIC", "1")]).stdout(Stdio::null()).stderr(Stdio::null());
    Process(command.spawn().unwrap())
}

fn limit_file_size(sensor: &Process, limit: &str) {
    let arguments = [format!("--pid={}", sensor.0.id()), format!("--fsize={limit}:")];
    assert!(Command::new("prlimit").args(arguments).status().unwrap().success());
}

/// Returns the highest stored severity of each attack, and the notified sources.
fn run_week(faults: &[Fault], rng: &mut Xoshiro256PlusPlus) -> (BTreeMap<String, u8>, BTreeSet<String>) {
    let (directory, receiver) = (TestDirectory::new(), WebhookReceiver::start());
    directory.write("sensor.toml", format!("{NO_METRICS}{}", receiver.format_settings()));
    directory.write("conn.log", HEADER);
    let (mut sensor, mut clock_offset) = (start_sensor(&directory, "+0", false), 0.0);
    for (period, &fault) in faults.iter().enumerate() {
        let mut rows = build_period_rows(period, clock_offset);
        let archive = format!("conn.log-{period:08}{}", ["", ".gz"].choose(rng).unwrap());
        let wall_offset = ["+0", "-20000d", "+400d"].choose(rng).unwrap();
        match fault {
            Fault::None => {}
            Fault::ClockStep(seconds) => {
                clock_offset = if clock_offset == 0.0 { seconds } else { 0.0 };
                rows = build_period_rows(period, clock_offset);
            }
            Fault::Outlier(seconds) => {
                let time = START + PERIOD_SECONDS * period as f64 + clock_offset + seconds;
                append_to_file(
                    &directory,
                    "conn.log",
                    &build_exchange_row(time, "192.168.1.30", "203.0.113.7", 443, 2000),
                );
            }
            Fault::Rotation => rotate_log(&directory, &archive),
            Fault::FullDisk(false) => limit_file_size(&sensor, "0"),
            Fault::Kill => {
                drop(sensor);
                sensor = start_sensor(&directory, wall_offset, false);
            }
            Fault::Restart | Fault::RotationWhileDown | Fault::FullDisk(true) => {
                sensor.stop();
                if fault == Fault::RotationWhileDown {
                    append_to_file(&directory, "conn.log", &std::mem::take(&mut rows));
                    rotate_log(&directory, &archive);
                }
                sensor = start_sensor(&directory, wall_offset, fault == Fault::FullDisk(true));
            }
        }
        append_to_file(&directory, "conn.log", &rows);
        let scanner = format!("192.168.2.{}", period + 1);
        wait_until(&format!("{scanner} was notified after {fault:?}"), || receiver.list_sources().contains(&scanner));
        limit_file_size(&sensor, "unlimited");
    }
    sensor.stop();
    let mut stored = BTreeMap::new();
    for incident in list_stored_incidents(&directory).into_iter().map(|stored| stored.report) {
        let severity = stored.entry(format!("{} {}", incident.kind, incident.src.addr)).or_insert(3);
        *severity = incident.severity.min(*severity);
    }
    // The last channel has only begun.
    stored.retain(|attack, _| {
        !attack.starts_with("new-device") && !attack.ends_with(&format!(".3.{}", faults.len() + 1))
    });
    (stored, receiver.list_sources().into_iter().collect())
}

#[test]
#[ignore = "needs faketime and prlimit"]
fn a_week_of_faults_stores_and_notifies_the_same_attacks_as_an_undisturbed_run() {
    use Fault::*;
    let mut faults =
        [Restart, Kill, Rotation, RotationWhileDown, FullDisk(false), FullDisk(true), Kill, Outlier(2700.0)].repeat(2);
    faults.extend([-1800.0, -7200.0, 2700.0, -START, 365.0 * DAY, -3.0 * DAY, 60.0 - START, 7200.0].map(ClockStep));
    faults.extend([Outlier(365.0 * DAY), Restart, Rotation]);
    let expected = run_week(&[None; 28], &mut Xoshiro256PlusPlus::seed_from_u64(0));
    assert_eq!((expected.0.len(), expected.1.len()), (56, 56), "{expected:?}");
    for seed in 1..=3 {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        faults.shuffle(&mut rng);
        assert_eq!(run_week(&[&[None], &faults[..]].concat(), &mut rng), expected, "seed {seed}: {faults:?}");
    }
}
