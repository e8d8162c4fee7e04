//! Processes and network namespaces that a test starts, and that end with it.

use std::fs::File;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use crate::support::TestDirectory;

/// Polls until `condition` holds. The timeout only keeps a broken test from hanging.
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(90), "timed out waiting until {description}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

pub struct Process(pub Child);

impl Process {
    /// Starts a command whose output goes to the files `NAME.out` and `NAME.err`.
    pub fn start(directory: &TestDirectory, name: &str, mut command: Command) -> Self {
        let [stdout, stderr] =
            ["out", "err"].map(|extension| File::create(directory.path(&format!("{name}.{extension}"))).unwrap());
        Self(command.stdout(stdout).stderr(stderr).spawn().unwrap_or_else(|error| panic!("{command:?}: {error}")))
    }

    /// Starts a sensor, and waits until it is watching.
    pub fn start_sensor(directory: &TestDirectory, command: Command) -> Self {
        let mut sensor = Self::start(directory, "sensor", command);
        wait_until("the sensor started", || {
            assert!(sensor.0.try_wait().unwrap().is_none(), "{}", directory.read("sensor.err"));
            directory.read("sensor.err").contains("watching")
        });
        sensor
    }

    pub fn send_signal(&self, name: &str) {
        assert!(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.0.id())]).status().unwrap().success());
    }

    /// Sends SIGTERM and asserts a clean exit.
    pub fn stop(mut self) {
        self.send_signal("TERM");
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// A network namespace with no route out, so its addresses exist only for the test.
pub struct Namespace(pub String);

impl Namespace {
    pub fn new() -> Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(0);
        let name = format!("flowwarden-{}-{}", std::process::id(), NEXT_ID.fetch_add(1, Ordering::Relaxed));
        assert!(Command::new("ip").args(["netns", "add", &name]).status().unwrap().success(), "this test needs root");
        let namespace = Self(name);
        namespace.run_script("ip link set lo up");
        namespace
    }

    /// Wraps `inner` to run in this namespace.
    pub fn wrap_command(&self, inner: &Command) -> Command {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.0]).arg(inner.get_program()).args(inner.get_args());
        command.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
        inner.get_current_dir().into_iter().for_each(|directory| _ = command.current_dir(directory));
        command
    }

    pub fn build_shell_command(&self, script: &str) -> Command {
        self.wrap_command(Command::new("bash").args(["-ec", script]))
    }

    /// The output of a script that must succeed.
    pub fn run_script(&self, script: &str) -> String {
        let output = self.build_shell_command(script).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn script_succeeds(&self, script: &str) -> bool {
        self.build_shell_command(script).output().unwrap().status.success()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        _ = Command::new("ip").args(["netns", "del", &self.0]).status();
    }
}

pub fn find_free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn append_to_file(directory: &TestDirectory, name: &str, text: &str) {
    let mut file = File::options().create(true).append(true).open(directory.path(name)).unwrap();
    std::io::Write::write_all(&mut file, text.as_bytes()).unwrap();
}

pub fn get_epoch_seconds() -> f64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}
