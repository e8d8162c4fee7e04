//! Output files, which are written atomically and never overwrite an input.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use flowwarden_common::files::{AtomicFile, FileMode, resolve_destination};

/// Prints to standard output, and fails rather than panics if it is closed.
pub fn print_text(text: &str) -> Result<()> {
    Ok(io::stdout().write_all(text.as_bytes())?)
}

/// Checks, before any work is done, that each output can be written and is neither an input nor another output. An
/// input may be a directory.
pub fn check_paths<'a>(
    outputs: impl IntoIterator<Item = &'a PathBuf>,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<()> {
    let inputs: Vec<PathBuf> = inputs.into_iter().filter(|path| path.exists()).cloned().collect();
    let mut used_paths: Vec<PathBuf> =
        flowwarden_training::traffic::list_files(&inputs)?.iter().filter_map(|path| path.canonicalize().ok()).collect();
    for output in outputs {
        let describe_failure = || format!("cannot write {}", output.display());
        let Some(target) = resolve_destination(output).with_context(describe_failure)? else { continue };
        if used_paths.contains(&target) || target.is_dir() {
            bail!(
                "{}: it is {}",
                describe_failure(),
                if target.is_dir() { "a directory" } else { "also an input or another output" }
            );
        }
        AtomicFile::new(&target, FileMode::Private).with_context(describe_failure)?;
        used_paths.push(target);
    }
    Ok(())
}

/// Calls `fill` to write a file, which replaces `path` only once it is complete.
pub fn write_file_with(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let describe_failure = || format!("cannot write {}", path.display());
    let mut file = AtomicFile::for_user_path(path, FileMode::Default).with_context(describe_failure)?;
    fill(file.file())?;
    file.commit().with_context(describe_failure)
}

/// Writes a whole file.
pub fn write_file(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    write_file_with(path, |file| {
        file.write_all(content.as_ref()).with_context(|| format!("cannot write {}", path.display()))
    })
}

/// The command line of this run, quoted for a shell.
pub fn format_command_line() -> String {
    let quoted = |argument: std::ffi::OsString| match argument.to_string_lossy() {
        plain if !plain.is_empty() && plain.chars().all(|c| c.is_ascii_alphanumeric() || "-_./=,+:@%".contains(c)) => {
            plain.into()
        }
        other => format!("'{}'", other.replace('\'', r"'\''")),
    };
    ["flowwarden".into()].into_iter().chain(std::env::args_os().skip(1).map(quoted)).collect::<Vec<String>>().join(" ")
}
