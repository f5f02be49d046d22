//! The real binary on a terminal.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use alloctop_tests::{
    Account, Job, Report, Signal, Sudo, Terminal, alloctop, alloctop_path, can_trace, eventually, needs_root, obedient,
};
use rstest::rstest;

/// Prints on both streams before and after it finds the file `go`, and then answers a line of input.
const TALKER: &str = r#"test -t 1 && echo "early out"; echo "early err" >&2; : > started
until test -e go; do sleep 0.02; done
seq 20000; echo "late out"; : > finished; read line; echo "heard $line"; exit 5"#;

fn watch_a_job(directory: &Path) -> (Job, Terminal) {
    let job = Job::ready(&mut Command::new(obedient()));
    let arguments = ["--pid", &job.pid().to_string(), "--mode", "exact", "--json", "r.json"];
    let mut terminal = Terminal::spawn(alloctop().current_dir(directory).args(arguments));
    terminal.wait_for("ALLOC/s");
    (job, terminal)
}

fn wait_for_file(path: PathBuf) {
    eventually(&path.display().to_string(), || path.exists().then_some(()));
}

#[test]
fn it_shows_a_live_job_and_leaves_the_terminal_as_it_was() {
    needs_root!();
    let directory = tempfile::tempdir().unwrap();
    let (mut job, mut terminal) = watch_a_job(directory.path());
    job.send("keep\nkeep\nkeep");
    terminal.wait_for("12.0 MiB 100%");
    terminal.press("\r\r");
    terminal.wait_for("12.0 MiB live in 3 blocks");
    terminal.wait_for("> main");
    terminal.wait_for("kept = malloc(4 << 20);");
    job.send("exit 0");
    terminal.wait_for("ended when the last process exited");
    wait_for_file(directory.path().join("r.json"));
    terminal.press("q");
    assert!(terminal.wait().success() && terminal.is_as_before());
}

#[test]
fn what_is_saved_from_inside_opens_and_goes_back_in_time() {
    needs_root!();
    let directory = tempfile::tempdir().unwrap();
    let (mut job, mut terminal) = watch_a_job(directory.path());
    job.send("keep");
    terminal.wait_for("4.00 MiB 100%");
    terminal.press("z");
    terminal.wait_for("Nothing has risen since the mark");
    job.send("keep\nkeep");
    terminal.wait_for("8.00 MiB 100%");
    terminal.press("S\x15saved\r");
    terminal.wait_for("Saved saved");
    terminal.press("q");
    assert!(terminal.wait().success());

    let mut direct = alloctop();
    direct.args(["view", "saved"]);
    let mut piped = Command::new("sh");
    piped.args(["-c", "cat saved | \"$0\" view -"]).arg(alloctop_path());
    for mut command in [direct, piped] {
        let mut terminal = Terminal::spawn(command.current_dir(&directory));
        terminal.wait_for("12.0 MiB 100%");
        terminal.press(&"{".repeat(30));
        terminal.wait_for("No block with a stack is live");
        terminal.press(&"}".repeat(30));
        terminal.wait_for("12.0 MiB 100%");
        terminal.press("q");
        assert!(terminal.wait().success() && terminal.is_as_before());
    }
}

#[test]
fn it_suits_itself_to_the_terminal_and_passes_no_name_on_as_it_is() {
    needs_root!();
    let hostile = "\x1b]0;taken\x07";
    let job = Job::ready(Command::new(obedient()).arg0(hostile));
    let watch = |flags: &[&str], variables: &[(&str, &str)]| {
        let mut command = alloctop();
        command.args(["--mode", "light", "--pid", &job.pid().to_string()]).args(flags).envs(variables.iter().copied());
        let mut terminal = Terminal::spawn(&mut command);
        terminal.wait_for(r"\u{1b}]0;taken\u{7}");
        terminal.wait_for("q quit");
        assert!(!terminal.transcript().contains(hostile));
        terminal
    };
    for plain in [watch(&["--ascii", "--no-color"], &[]), watch(&[], &[("LC_ALL", "C"), ("NO_COLOR", "1")])] {
        assert!(plain.transcript().is_ascii() && !plain.has_colours());
    }
    let mut terminal = watch(&[], &[]);
    assert!(!terminal.screen().is_ascii() && terminal.has_colours());
    terminal.resize(60, 10);
    terminal.wait_for("The terminal is 60x10");
    terminal.resize(250, 60);
    terminal.wait_for("HEAP TOP");
}

#[rstest]
#[case::q(|terminal: &mut Terminal| terminal.press("q"), "quit")]
#[case::ctrl_c(|terminal: &mut Terminal| terminal.press("\x03"), "signal")]
#[case::sigterm(|terminal: &mut Terminal| terminal.signal(Signal::SIGTERM), "signal")]
fn every_way_out_restores_the_terminal_and_writes_the_report(#[case] leave: fn(&mut Terminal), #[case] ending: &str) {
    needs_root!();

    let directory = tempfile::tempdir().unwrap();
    let (mut job, mut terminal) = watch_a_job(directory.path());
    leave(&mut terminal);
    assert!(terminal.wait().success() && terminal.is_as_before());
    assert_eq!(Report::read(&directory.path().join("r.json"))["ending"], ending);
    job.ask("keep", "did keep");
}

#[test]
fn the_report_is_written_when_the_terminal_is_gone() {
    needs_root!();
    let directory = tempfile::tempdir().unwrap();
    let (job, mut terminal) = watch_a_job(directory.path());
    terminal.hang_up();
    assert!(terminal.wait().success());
    assert_eq!(Report::read(&directory.path().join("r.json")).process(job.pid())["exited"], false);
}

#[test]
fn an_error_leaves_the_terminal_alone() {
    let mut terminal = Terminal::spawn(alloctop().args(["--pid", "2000000000"]));
    assert_eq!(terminal.wait().code(), Some(1));
    assert!(terminal.screen().starts_with("alloctop: ") && !terminal.transcript().contains('\x1b'));
    assert!(terminal.is_as_before());
}

/// `command` is alloctop, not yet given any arguments.
fn talk_under_the_tui(command: &mut Command, directory: &Path) {
    let mut terminal = Terminal::spawn(command.current_dir(directory).args(["--no-follow", "--", "sh", "-c", TALKER]));
    terminal.wait_for("ALLOC/s");
    fs::write(directory.join("go"), "").unwrap();
    wait_for_file(directory.join("finished"));
    terminal.press("?");
    terminal.wait_for("This help");
    assert!(!terminal.transcript().contains("late out"));
    terminal.press("7");
    terminal.wait_for("late out");

    terminal.press("q");
    terminal.wait_for("waiting for the command");
    terminal.press("hello\n");
    assert_eq!(terminal.wait().code(), Some(5));
    let numbers: String = (1..=20000).map(|number| format!("{number}\n")).collect();
    let transcript = terminal.transcript().replace('\r', "");
    assert!(transcript.contains(&format!("early out\nearly err\n{numbers}late out\n")));
    assert!(transcript.ends_with("heard hello\n") && terminal.is_as_before(), "{}", terminal.screen());
}

#[test]
fn a_commands_output_waits_until_the_tui_closes() {
    needs_root!();
    let (directory, logs) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    talk_under_the_tui(alloctop().env("TMPDIR", logs.path()), directory.path());
    eventually("the log to be removed", || fs::read_dir(&logs).unwrap().next().is_none().then_some(()));
}

#[test]
fn a_commands_output_waits_with_either_way_through_sudo() {
    Account::with(Sudo::WithoutPassword, |user| {
        talk_under_the_tui(&mut user.command(user.alloctop()), &user.home());
        ["go", "finished"].iter().for_each(|name| fs::remove_file(user.home().join(name)).unwrap());
        talk_under_the_tui(user.command("sudo").arg(user.alloctop()), &user.home());
    });
}

/// `command` is alloctop, not yet given any arguments.
fn switch_modes(command: &mut Command) {
    let mut terminal = Terminal::spawn(command.args(["--mode", "light", "--", "sleep", "600"]));
    terminal.wait_for("HEAP FREE");
    terminal.wait_for(" PSS");
    for (keys, header) in [("mX", "  exact  cost"), ("ma", "  auto  cost"), ("ml", "  light  cost")] {
        terminal.press(keys);
        terminal.wait_for(header);
    }
    terminal.press("\x03");
    assert_eq!(terminal.wait().code(), Some(130));
}

#[test]
fn keys_switch_the_mode_of_our_own_tracer_and_of_an_elevated_one() {
    if can_trace() {
        switch_modes(&mut alloctop());
    }
    Account::with(Sudo::WithoutPassword, |user| switch_modes(&mut user.command(user.alloctop())));
}

#[test]
fn ctrl_c_in_the_tui_reaches_the_command() {
    needs_root!();
    let mut terminal = Terminal::spawn(alloctop().args(["--", "sleep", "600"]));
    terminal.wait_for("ALLOC/s");
    terminal.press("\x03");
    assert_eq!(terminal.wait().code(), Some(130));
    assert!(terminal.is_as_before());
}

#[test]
fn a_command_runs_without_the_tui_if_its_output_cannot_be_kept() {
    needs_root!();
    let mut terminal =
        Terminal::spawn(alloctop().env("TMPDIR", "/no/such").args(["--", "sh", "-c", "echo ran; exit 5"]));
    assert_eq!(terminal.wait().code(), Some(5));
    let said = terminal.transcript();
    assert!(["without the TUI", "set TMPDIR", "ran\r\n", "Verdict: "].iter().all(|it| said.contains(it)), "{said}");
}

#[test]
fn a_commands_output_survives_alloctops_death() {
    needs_root!();
    let (directory, logs) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    // alloctop leads this terminal's session, so its death hangs the terminal up.
    let script = format!("trap '' HUP; {}", TALKER.replace("read line;", ""));
    let mut command = alloctop();
    command.current_dir(&directory).env("TMPDIR", logs.path()).args(["--no-follow", "--", "sh", "-c", &script]);
    let mut terminal = Terminal::spawn(&mut command);
    terminal.wait_for("ALLOC/s");
    wait_for_file(directory.path().join("started"));
    terminal.signal(Signal::SIGKILL);
    terminal.wait();
    fs::write(directory.path().join("go"), "").unwrap();
    let log = fs::read_dir(&logs).unwrap().next().unwrap().unwrap().path();
    let output = eventually("the last line", || fs::read_to_string(&log).ok().filter(|text| text.contains("heard")));
    assert!(output.starts_with("early out\nearly err\n1\n") && output.contains("20000\nlate out\n"));
}
