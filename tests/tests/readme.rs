//! Runs the commands that the README and the walk-through show.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use alloctop_tests::{Job, Terminal, alloctop_path, compile, isolated};

const TRAINER: &str = "kept = [bytearray(1 << 20) for _ in range(20)]\nprint('trained')\n";
/// Whatever would run until it is interrupted is given this.
const FOR_A_WHILE: &str = "--duration 2s";

fn project_file(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name)).unwrap()
}

fn commands(page: &str) -> Vec<String> {
    let text = project_file(page);
    let lines = text.split("```sh\n").skip(1).flat_map(|block| block.split("```").next().unwrap().lines());
    lines.map(|line| line.split(" #").next().unwrap().trim().to_owned()).collect()
}

#[test]
fn ci_runs_each_cargo_command_of_the_readme() {
    let (script, mut shown) = (project_file(".ci/run"), commands("README.md"));
    shown.retain(|command| !command.contains("alloctop"));
    assert!(shown.iter().any(|command| command == "cargo xtask test"), "{shown:?}");
    for command in shown {
        assert!(script.lines().any(|line| line.contains(&command)), ".ci/run lacks `{command}`");
    }
}

#[test]
fn each_alloctop_command_works_in_a_terminal() {
    isolated(|| {
        let directory = tempfile::tempdir().unwrap();
        let path = |name: &str| directory.path().join(name);
        fs::write(path("train.py"), TRAINER).unwrap();
        symlink(alloctop_path(), path("alloctop")).unwrap();
        symlink("/usr/bin/python3", path("python")).unwrap();
        let mut job = Job::spawn(&mut Command::new(compile("member.c", &["-g"])));
        job.wait_for("ready");
        job.send("grow");

        let shown = ["README.md", "docs/walkthrough.md"].into_iter().flat_map(commands);
        let shown: Vec<_> = shown.filter(|command| command.contains("alloctop")).collect();
        assert!(shown.len() >= 8, "{shown:?}");
        for command in &shown {
            // The test is root already, and sudo would not find this alloctop.
            let mut line = command.trim_start_matches("sudo ").replace("1234", &job.pid().to_string());
            line = line.replace(" -d 20s", "").replace("--listen 9797", "--listen 0");
            if command.starts_with("sudo ") {
                line = format!("{line} {FOR_A_WHILE}");
            }
            let mut shell = Command::new("sh");
            shell.args(["-c", &line]).current_dir(&directory);
            let mut terminal =
                Terminal::spawn(shell.env("PATH", format!("{}:/usr/bin:/bin", directory.path().display())));
            if line.contains(" view ") {
                terminal.wait_for("Processes");
                terminal.press("q");
            }
            assert!(terminal.wait().success(), "`{command}`:\n{}", terminal.transcript());
            match line.split_once(" -o ") {
                Some((_, rest)) => assert!(fs::metadata(path(rest.split(' ').next().unwrap())).unwrap().len() > 0),
                None => assert!(
                    ["Verdict: ", "Change in ", "Processes"].iter().any(|it| terminal.transcript().contains(it))
                ),
            }
        }
    });
}
