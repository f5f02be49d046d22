//! The man pages and the completions, in the real man and the real shells.

use std::fs;
use std::process::Command;

use alloctop_tests::{Terminal, alloctop, has, output_of};
use rstest::rstest;
use tempfile::TempDir;

/// What is typed, and what Tab must make of it.
const COMPLETIONS: [(&str, &str); 6] = [
    ("--lis", "--listen"),
    ("--mode li", "--mode light"),
    ("expo", "export"),
    ("export --format spe", "export --format speedscope"),
    ("report --format html nig", "report --format html night.alloctop"),
    ("--batch -- cat nig", "--batch -- cat night.alloctop"),
];

/// A directory with the shell's script in `_alloctop`, and a file to complete.
fn desk(shell: &str) -> TempDir {
    let (directory, script) = (tempfile::tempdir().unwrap(), output_of(alloctop().args(["completions", shell])));
    assert!(!script.contains("internal-"), "{script}");
    fs::write(directory.path().join("_alloctop"), script).unwrap();
    fs::write(directory.path().join("night.alloctop"), "").unwrap();
    directory
}

#[rstest]
#[case::bash("bash", &["--norc"], "source _alloctop")]
#[case::zsh("zsh", &["-f"], "fpath=($PWD $fpath); autoload compinit; compinit -u -D")]
fn tab_completes(#[case] shell: &str, #[case] flags: &[&str], #[case] load: &str) {
    if !has(shell) {
        return;
    }
    let desk = desk(shell);
    let mut terminal = Terminal::spawn(Command::new(shell).args(flags).current_dir(&desk).env("HOME", desk.path()));
    terminal.press(&format!("{load}; alloctop() {{ echo \"got [$*]\"; }}; PS1=next$((1+1)):\n"));
    terminal.wait_for("next2:");
    for (typed, completed) in COMPLETIONS {
        terminal.press(&format!("alloctop {typed}\t\n"));
        terminal.wait_for(&format!("got [{completed}]\nnext2:"));
    }
}

#[test]
fn fish_completes() {
    if !has("fish") {
        return;
    }
    let desk = desk("fish");
    for (typed, completed) in COMPLETIONS {
        let script = format!("source _alloctop; complete --do-complete 'alloctop {typed}'");
        let offered = output_of(Command::new("fish").args(["--no-config", "-c", &script]).current_dir(&desk));
        assert_eq!(offered.split_whitespace().next(), completed.split(' ').next_back(), "{typed}: {offered}");
    }
}

#[test]
fn each_subcommand_has_a_page_with_every_flag_of_its_help() {
    if !has("man") {
        return;
    }
    let directory = tempfile::tempdir().unwrap();
    output_of(alloctop().arg("manpages").arg(directory.path().join("man1")));
    let help = output_of(alloctop().arg("--help"));
    let listed = help.split_once("Subcommands:\n").unwrap().1.lines().take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let subcommands: Vec<_> = names.filter(|name| !["", "help"].contains(name)).map(Some).chain([None]).collect();
    assert!(subcommands.contains(&Some("report")));
    assert_eq!(fs::read_dir(directory.path().join("man1")).unwrap().count(), subcommands.len());
    for subcommand in subcommands {
        let mut man = Command::new("man");
        man.args(["--warnings", "--no-hyphenation", "-M"]).arg(directory.path()).arg("alloctop").args(subcommand);
        let output = man.env("MANWIDTH", "80").env("LC_ALL", "C").output().unwrap();
        let (page, warnings) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        assert!(output.status.success() && warnings.is_empty() && !page.contains("internal-"), "{warnings}{page}");
        let help = output_of(alloctop().args(subcommand).arg("--help"));
        let words = help.split(|c: char| !c.is_ascii_alphabetic() && c != '-');
        words.filter(|word| word.starts_with("--")).for_each(|flag| assert!(page.contains(flag), "{flag}: {page}"));
        assert_eq!(page.contains("\nEXIT STATUS\n"), subcommand.is_none(), "{page}");
    }
}
