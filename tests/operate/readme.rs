use std::process::Command;

use crate::support::*;

/// Runs, in order, each command of the README's console blocks, and finds each line shown under it in its output.
#[test]
fn the_readmes_commands_work_as_shown() {
    let directory = TestDirectory::new();
    let readme = include_str!("../../README.md");
    let blocks = readme.split("```console\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let examples: Vec<_> = blocks.flat_map(|block| block.split("$ ").skip(1)).collect();
    assert!(examples.len() >= 5);
    for example in examples {
        let (command_line, shown) = example.split_once('\n').unwrap();
        let command_line =
            command_line.replace("cargo run --release --", "flowwarden").replacen("flowwarden", BINARY, 1);
        let output = Command::new("sh").args(["-c", &command_line]).current_dir(directory.0.path()).output().unwrap();
        let printed = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap()).concat();
        assert!(output.status.success(), "{command_line}: {printed}");
        shown
            .lines()
            .filter(|command_line| *command_line != "...")
            .for_each(|shown| assert!(printed.contains(shown), "{command_line} did not print {shown:?}:\n{printed}"));
    }
}
