//! Runs `nft` with a timeout.

use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use crate::{Error, Result};

pub const NFT_TIMEOUT: Duration = Duration::from_secs(10);

/// Runs `nft` with `script` as its input, and returns its output.
pub fn run_nft(arguments: &[&str], script: &str) -> Result<String> {
    // A user's PATH often lacks the sbin directories.
    let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default());
    let mut command = Command::new("nft");
    command.env("PATH", path).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(Error::Spawn)?;
    let (stdin, script) = (child.stdin.take(), script.to_owned());
    // If nft has already exited, its own error message is more useful than a broken pipe.
    std::thread::spawn(move || stdin.map(|mut stdin| stdin.write_all(script.as_bytes())));
    let (read_stdout, read_stderr) = (start_reading(child.stdout.take()), start_reading(child.stderr.take()));
    let deadline = Instant::now() + NFT_TIMEOUT;
    let Some((stdout, stderr)) = read_stdout(deadline).zip(read_stderr(deadline)) else {
        _ = child.kill();
        // A process that hangs in the kernel does not die at once.
        std::thread::spawn(move || child.wait());
        return Err(Error::Timeout);
    };
    match stderr.lines().next().unwrap_or_default() {
        _ if child.wait().map_err(Error::Spawn)?.success() => Ok(stdout),
        _ if stderr.contains("not permitted") => Err(Error::PermissionDenied),
        first_line => Err(Error::Command(first_line.into())),
    }
}

/// Reads `pipe` to its end on a thread. The returned function waits for the text until a deadline.
fn start_reading(pipe: Option<impl Read + Send + 'static>) -> impl FnOnce(Instant) -> Option<String> {
    let (sender, receiver) = channel();
    std::thread::spawn(move || sender.send(pipe.and_then(|pipe| io::read_to_string(pipe).ok()).unwrap_or_default()));
    move |deadline| receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()
}
