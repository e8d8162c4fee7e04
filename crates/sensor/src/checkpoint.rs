//! Saves a live detector's state in the state directory, and restores it after a restart.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use flowwarden_common::files::{AtomicFile, DamagedFile, FileMode, set_aside};
use flowwarden_detect::{Baselines, Detector, LearningMode};

use crate::live::LogPositions;

const INCIDENTS_FILE: &str = "incidents.json.gz";
const CONTEXT_FILE: &str = "context.json.gz";
const BASELINE_FILE: &str = "baseline.json";
const INCIDENTS_INTERVAL: Duration = Duration::from_secs(30);
const FULL_INTERVAL: Duration = Duration::from_secs(600);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// The pause after a checkpoint is at least this multiple of its duration.
const PAUSE_FACTOR: u32 = 20;

/// Writes the incidents and the log positions often, and the context and the baselines now and then.
pub struct Checkpointer {
    directory: PathBuf,
    /// Whether the detector's baselines are learned here, and so are saved.
    has_baselines: bool,
    /// Whether an alert has been sent that a replay from the last checkpoint would repeat.
    has_new_alert: bool,
    earliest_save: Instant,
    next_save: Instant,
    next_full_save: Instant,
    /// Why the latest checkpoint failed, if it did.
    pub fault: Option<String>,
    /// The files that were set aside, until the caller takes them.
    pub damaged_files: Vec<DamagedFile>,
}

impl Checkpointer {
    pub fn new(directory: &Path) -> Self {
        let now = Instant::now();
        Self {
            directory: directory.into(),
            has_baselines: false,
            has_new_alert: false,
            earliest_save: now,
            // The first checkpoint shows at once whether the directory can be written.
            next_save: now,
            next_full_save: now + FULL_INTERVAL,
            fault: None,
            damaged_files: Vec::new(),
        }
    }

    /// Restores the incidents and the context.
    pub fn restore(&mut self, detector: &mut Detector) {
        if self.load_file(INCIDENTS_FILE, |path| detector.restore_incidents(&read_compressed(path)?)).is_some() {
            self.load_file(CONTEXT_FILE, |path| detector.restore_context(&read_compressed(path)?));
        } else {
            // Its times belong to a timeline that is lost.
            _ = std::fs::remove_file(self.directory.join(CONTEXT_FILE));
        }
    }

    /// Loads the learned baselines, or starts new ones. They are saved from then on.
    pub fn restore_baselines(&mut self, learning: LearningMode) -> Baselines {
        self.has_baselines = true;
        self.load_file(BASELINE_FILE, |path| Baselines::read(path, learning))
            .unwrap_or_else(|| Baselines::new(learning))
    }

    /// `None` if the file does not exist or is damaged. A damaged one is set aside.
    fn load_file<T>(&mut self, name: &str, load: impl FnOnce(&Path) -> io::Result<T>) -> Option<T> {
        let path = Some(self.directory.join(name)).filter(|path| path.exists())?;
        let error = match load(&path) {
            Ok(loaded) => return Some(loaded),
            Err(error) => error,
        };
        match set_aside(&path, &error) {
            Ok(file) => self.damaged_files.push(file),
            Err(_) => tracing::warn!("cannot read {}: {error}; starting without it", path.display()),
        }
        None
    }

    /// Requests a checkpoint soon, so that a crash does not repeat an alert.
    pub fn on_alert(&mut self) {
        self.has_new_alert = true;
    }

    /// Writes a checkpoint if one is due. `positions` must account for exactly the rows that `detector` has seen.
    pub fn save_if_due(&mut self, detector: &mut Detector, positions: &mut LogPositions) {
        let now = Instant::now();
        if now >= self.earliest_save && (self.has_new_alert || now >= self.next_save) {
            self.save(detector, positions, now >= self.next_full_save);
        }
    }

    /// Writes a checkpoint; with `is_full`, of the context and the baselines too.
    pub fn save(&mut self, detector: &mut Detector, positions: &mut LogPositions, is_full: bool) {
        let start = Instant::now();
        // The positions come second: a crash between the two then reads rows again, and loses none.
        let mut saved = self.write_compressed(INCIDENTS_FILE, detector.save_incidents());
        saved = saved.and_then(|()| positions.save());
        let pause = start.elapsed() * PAUSE_FACTOR;
        if is_full && saved.is_ok() {
            saved = self.save_baselines(detector);
            saved = saved.and_then(|()| self.write_compressed(CONTEXT_FILE, detector.save_context()));
        }
        let now = Instant::now();
        if saved.is_ok() {
            (self.has_new_alert, self.earliest_save, self.next_save) = (false, now + pause, now + INCIDENTS_INTERVAL);
            self.next_full_save = if is_full { now + FULL_INTERVAL } else { self.next_full_save };
        } else {
            (self.earliest_save, self.next_save) = (now + RETRY_INTERVAL.max(start.elapsed() * PAUSE_FACTOR), now);
        }
        self.fault = saved.err().map(|error| {
            let directory = self.directory.display();
            format!("cannot keep state in {directory}: {}; detection continues, but a restart loses it", error.kind())
        });
    }

    fn save_baselines(&self, detector: &mut Detector) -> io::Result<()> {
        match detector.baselines().filter(|_| self.has_baselines) {
            Some(baselines) => baselines.write(&self.directory.join(BASELINE_FILE)),
            None => Ok(()),
        }
    }

    fn write_compressed(&self, name: &str, bytes: io::Result<Vec<u8>>) -> io::Result<()> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&bytes?)?;
        AtomicFile::new(&self.directory.join(name), FileMode::Private)?
            .with_contents(&encoder.finish()?)?
            .sync()?
            .commit()
    }
}

fn read_compressed(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    GzDecoder::new(std::fs::File::open(path)?).read_to_end(&mut bytes)?;
    Ok(bytes)
}
