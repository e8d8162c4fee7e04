use crate::support::*;

#[test]
fn every_command_has_an_example_a_manual_page_and_completions() {
    let directory = TestDirectory::new();
    directory.run("man -o pages");
    let (help, completions) = (directory.run("--help").0, directory.run("completions fish").0);
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<_> = listed.filter_map(|line| line[2..].split(' ').next()).collect();
    assert!(commands.contains(&"detect") && commands.contains(&"train"));
    for command in commands.into_iter().filter(|command| !["", "help"].contains(command)) {
        let help = directory.run(&format!("{command} --help")).0;
        let example = help.split_once("\nExample").unwrap_or_default().1;
        assert!(example.contains(&format!("flowwarden {command}")), "{command}");
        assert!(directory.read(&format!("pages/flowwarden-{command}.1")).contains("Example"), "{command}");
        assert!(completions.contains(&format!("-a \"{command}\"")), "{command}");
    }
}
