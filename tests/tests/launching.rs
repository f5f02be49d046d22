//! `alloctop -- COMMAND`, as root and through the real sudo.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use alloctop_tests::{
    Account, Job, Report, Signal, Sudo, Terminal, Tracer, alloctop, assert_fails, can_trace, eventually, needs_root,
    obedient, output_of, sum,
};

const CTRL_C: &str = "\x03";

#[test]
fn the_exit_status_is_the_commands() {
    needs_root!();
    for (script, status) in [("exit 0", 0), ("exit 42", 42), ("kill -TERM $$", 143), ("kill -35 $$", 163)] {
        assert_eq!(Tracer::launch(&[], ["sh", "-c", script]).wait().0.code(), Some(status), "{script}");
    }
}

#[test]
fn a_command_that_cannot_run_exits_as_in_a_shell() {
    for (command, status) in [("no-such-program", 127), ("./no/such", 127), ("/etc/passwd", 126), ("/", 126)] {
        let output = assert_fails(alloctop().args(["--", command]), status, "cannot run");
        assert!(output.stderr.starts_with(format!("alloctop: cannot run {command}").as_bytes()));
    }
    if can_trace() {
        let directory = tempfile::tempdir().unwrap();
        let script = directory.path().join("script");
        // Written by another process: a descriptor of ours could leak into a fork and make the file busy.
        output_of(Command::new("sh").args(["-c", "echo '#!/no/such' > $0; chmod 755 $0"]).arg(&script));
        assert_fails(alloctop().arg("--").arg(script), 127, "its interpreter is missing");
    }
}

#[test]
fn the_command_starts_as_it_would_without_alloctop() {
    needs_root!();
    let script = "grep -E '^(Sig(Blk|Ign)|Uid|Groups|TracerPid)' /proc/self/status; ulimit -n; ls /proc/self/fd; env";
    let run = |wrapper: &[&std::ffi::OsStr]| {
        let mut shell = Command::new("sh");
        shell.env_clear().env("PATH", "/usr/bin:/bin").env("ODD", "a b=c\nd");
        shell.args(["-c", r#"ulimit -Sn 777; exec "$@""#, "sh"]).args(wrapper).args(["sh", "-c", script]);
        String::from_utf8(shell.output().unwrap().stdout).unwrap()
    };
    let (alone, traced) = (run(&[]), run(&[alloctop().get_program(), "--".as_ref()]));
    assert!(alone.contains("777\n"));
    assert_eq!(traced.split("Verdict: ").next(), Some(&*alone));
}

#[test]
fn json_on_stdout_has_stdout_to_itself() {
    needs_root!();
    let output = alloctop().args(["--mode", "exact", "--json", "-", "--"]).arg(obedient()).arg("3").output().unwrap();
    assert_eq!(sum(Report::parse(&output.stdout).sites_in("keep_a_block", "malloc"), "live_bytes"), 12 << 20);
    assert!(String::from_utf8_lossy(&output.stderr).contains("ready\n"));
}

#[test]
fn the_command_outlives_the_trace_and_gets_our_signals() {
    needs_root!();
    let mut tracer = Tracer::launch(&["-d", "100ms", "--full"], [obedient()]);
    tracer.job.wait_for("Tracing ended at its --duration");
    tracer.job.ask("keep", "did keep");
    tracer.job.signal(Signal::SIGTERM);
    assert_eq!(tracer.wait().0.code(), Some(143));
}

/// `obedient` is running on the terminal, under `alloctop --batch`.
fn interrupt_once(mut terminal: Terminal) {
    terminal.wait_for("ready");
    terminal.wait_for("tracing pid");
    terminal.press("keep\n");
    terminal.wait_for("did keep");
    terminal.press(CTRL_C);
    terminal.wait_for("^C");
    terminal.press("count\nexit 7\n");
    assert_eq!(terminal.wait().code(), Some(7));
    assert!(terminal.transcript().contains("keep_a_block"));
    assert!(terminal.transcript().contains("interrupts: 1."), "{}", terminal.transcript());
    assert!(terminal.is_as_before());
}

const BRIEF: [&str; 4] = ["--batch", "--top=1", "--frames=0", "--"];

#[test]
fn ctrl_c_reaches_the_command_once() {
    needs_root!();
    interrupt_once(Terminal::spawn(alloctop().args(BRIEF).arg(obedient())));
}

#[test]
fn ctrl_c_reaches_the_command_once_under_sudo() {
    Account::with(Sudo::WithoutPassword, |user| {
        user.install(&obedient());
        interrupt_once(Terminal::spawn(user.command("sudo").arg(user.alloctop()).args(BRIEF).arg("bin/obedient")));
    });
}

#[test]
fn sudo_asks_for_the_password_and_then_leaves_the_terminal_to_the_command() {
    Account::with(Sudo::WithPassword, |user| {
        user.install(&obedient());
        let mut terminal = Terminal::spawn(user.command(user.alloctop()).args(BRIEF).arg("obedient"));
        assert!(!terminal.wait_for("alloctop needs root").contains("ready"));
        terminal.press(&format!("{}\n", Account::PASSWORD));
        interrupt_once(terminal);
    });
}

#[test]
fn under_sudo_the_command_runs_as_the_user() {
    Account::with(Sudo::WithoutPassword, |user| {
        let script = "echo $(id -ru) $(id -u) $(id -G) $USER $LOGNAME $HOME; grep CapPrm /proc/self/status";
        let mut job =
            Job::spawn(user.command("sudo").arg(user.alloctop()).args(["--json", "r.json", "--", "sh", "-c", script]));
        assert!(job.wait().success(), "{}", job.stderr());
        let (id, group, name, home) = (Account::ID, Account::GROUP, Account::NAME, user.home());
        assert_eq!(job.wait_for(""), format!("{id} {id} {id} {group} {name} {name} {}", home.display()));
        assert_eq!(job.wait_for(""), "CapPrm:\t0000000000000000");
        assert_eq!(fs::metadata(home.join("r.json")).unwrap().uid(), id);

        user.install(&obedient());
        assert_fails(user.command("sudo").arg(user.alloctop()).args(["--", "obedient"]), 127, "Leave sudo out");
    });
}

#[test]
fn without_sudo_only_the_tracer_is_elevated() {
    Account::with(Sudo::WithoutPassword, |user| {
        user.install(&obedient());
        let script = r#"echo "$(id -u) $VIRTUAL_ENV"; exec obedient"#;
        let arguments = ["--json", "r.json", "--stacks", "all", "--", "sh", "-c", script];
        let mut job = Job::spawn(user.command(user.alloctop()).env("VIRTUAL_ENV", "/my/env").args(arguments));
        job.wait_for_stderr("tracing ");
        assert_eq!(job.wait_for(""), format!("{} /my/env", Account::ID));
        job.wait_for("ready");
        job.send("exit 9");
        assert_eq!(job.wait().code(), Some(9));
        let report = Report::read(&user.home().join("r.json"));
        assert_eq!(report["ending"], "all_exited");
        assert_eq!(report.processes()[0]["ppid"], job.pid());

        let arguments = ["--mode", "exact", "--json", "-", "--", "obedient", "2"];
        let output = user.command(user.alloctop()).args(arguments).output().unwrap();
        assert_eq!(sum(Report::parse(&output.stdout).sites_in("keep_a_block", "malloc"), "live_bytes"), 8 << 20);
    });
}

#[test]
fn the_elevated_tracer_never_outlives_alloctop() {
    Account::with(Sudo::WithoutPassword, |user| {
        user.install(&obedient());
        let mut job = Job::spawn(user.command(user.alloctop()).args(["--", "obedient"]));
        let words = || procfs::process::all_processes().unwrap().flatten().flat_map(|it| it.cmdline()).flatten();
        let tracer_runs = || words().any(|word| word.contains("--internal-tracer-for"));
        job.wait_for_stderr("tracing ");
        assert!(tracer_runs());
        job.signal(Signal::SIGKILL);
        eventually("the tracer to exit", || (!tracer_runs()).then_some(()));
        job.ask("keep", "did keep");
    });
}

#[test]
fn if_sudo_refuses_the_command_does_not_run() {
    Account::with(Sudo::Refused, |user| {
        // Reading its output to the end also waits for the held process.
        assert_fails(user.command(user.alloctop()).args(["--", "touch", "ran"]), 1, "The command was not started");
        assert!(!user.home().join("ran").exists());
    });
}
