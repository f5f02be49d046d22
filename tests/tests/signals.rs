//! Signals to `alloctop -- COMMAND`. The truth is the command's own list of what it got.
//!
//! Each test has a pid namespace of its own, so that "every process" is only those that it started.

use std::ffi::c_int;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use alloctop_tests::{Account, Job, Report, Sudo, Terminal, alloctop, compile, eventually, needs_root, sum};
use itertools::Itertools;
use libc::{
    SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2,
    SIGWINCH,
};
use nix::sys::ptrace;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use procfs::process::{Process, Stat, all_processes};
use rstest::rstest;

/// Forwarded signals keep their order, so when this one has come, no earlier one is still on its way.
const MARK: c_int = 64;
const EXIT: c_int = 63;
const ROUNDS: usize = 12;
/// The kernel discards one of these while another is pending.
const JOB_CONTROL: [c_int; 4] = [SIGTSTP, SIGCONT, SIGTTIN, SIGTTOU];
/// sudo passes these on, and dies of most others.
const THROUGH_SUDO: [c_int; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGTERM];

fn catchable() -> Vec<c_int> {
    let is_apart = |signal: &c_int| [SIGKILL, SIGSTOP].contains(signal) || JOB_CONTROL.contains(signal);
    (1..=libc::SIGSYS).chain(libc::SIGRTMIN()..EXIT).filter(|signal| !is_apart(signal)).collect()
}

fn kill(target: i32, signal: c_int) {
    // SAFETY: the call takes no pointer.
    unsafe { libc::kill(target, signal) };
}

fn stat(pid: i32) -> Stat {
    Process::new(pid).unwrap().stat().unwrap()
}

fn wait_for_state(pid: i32, is_stopped: bool) {
    let what = format!("pid {pid} to be stopped: {is_stopped}");
    eventually(&what, || ((stat(pid).state == 'T') == is_stopped).then_some(()));
}

/// All but the namespace's init and the test.
fn every_process() -> Vec<i32> {
    all_processes().unwrap().flatten().map(|it| it.pid).filter(|&pid| pid > std::process::id() as i32).collect()
}

/// The rows of the manual's table.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    AsUser,
    UnderSudo,
    AsRoot,
}

fn command(user: &Account, way: Way, flags: &[&str], words: &[&str]) -> Command {
    user.install(&compile("signalled.c", &["-g", "-w"]));
    let mut command = match way {
        Way::AsUser => user.command(user.alloctop()),
        Way::UnderSudo => user.command("sudo"),
        Way::AsRoot => alloctop(),
    };
    command.current_dir(user.home()).args((way == Way::UnderSudo).then(|| user.alloctop()));
    command.args(["--mode", "exact", "--json", "r.json"]).args(flags).args(["--", "bin/signalled"]).args(words);
    command
}

/// `signalled.c`, running under alloctop.
struct Signalled {
    home: PathBuf,
    pid: i32,
    alloctop: i32,
    lines_read: usize,
}

impl Signalled {
    fn in_home(user: &Account) -> Self {
        let mut found = Self { home: user.home(), pid: 0, alloctop: 0, lines_read: 0 };
        let first = found.lines_until("its pid", |_| true).remove(0);
        let (pid, parent) = first.split_once(' ').unwrap();
        Self { pid: pid.parse().unwrap(), alloctop: parent.parse().unwrap(), ..found }
    }

    fn lines_until(&mut self, what: &str, is_last: impl Fn(&str) -> bool) -> Vec<String> {
        let lines: Vec<String> = eventually(&format!("the command to tell of {what}"), || {
            let text = fs::read_to_string(self.home.join("heard")).ok()?;
            let new: Vec<_> = text.rsplit_once('\n')?.0.lines().skip(self.lines_read).map(String::from).collect();
            Some(new[..=new.iter().position(|line| is_last(line))?].to_vec())
        });
        self.lines_read += lines.len();
        lines
    }

    /// It gets each of these, and then nothing more.
    #[track_caller]
    fn gets(&mut self, signals: &[c_int], route: &str) {
        assert_eq!(self.all_heard_with(signals, route), [signals, &[MARK]].concat(), "{route}");
    }

    /// Waits for these, and returns all that has come by then and the mark, sorted.
    fn all_heard_with(&mut self, signals: &[c_int], route: &str) -> Vec<c_int> {
        let mut heard = Vec::new();
        while let Some(missing) = signals.iter().find(|signal| !heard.contains(&signal.to_string())) {
            heard.extend(self.lines_until(&format!("signal {missing} ({route})"), |_| true));
        }
        kill(self.alloctop, MARK);
        heard.extend(self.lines_until("the mark", |line| line == MARK.to_string()));
        heard.iter().map(|line| line.parse().unwrap()).sorted().collect()
    }

    fn group(&self) -> i32 {
        -stat(self.alloctop).pgrp
    }

    /// `wait` gives the status. The last allocation shows that tracing went on to the end.
    fn finish(self, wait: impl FnOnce() -> Option<i32>) {
        kill(self.alloctop, EXIT);
        assert_eq!(wait(), Some(7));
        let report = Report::read(&self.home.join("r.json"));
        assert_eq!(report["ending"], "all_exited");
        assert_eq!(sum(report.sites_in("after_the_signals", "malloc"), "live_bytes"), 7_654_321);
        ["heard", "r.json"].iter().for_each(|name| fs::remove_file(self.home.join(name)).unwrap());
        eventually("alloctop's other processes to exit", || (every_process().len() <= 1).then_some(()));
    }

    /// `first` is the process that the test started.
    fn gets_each_once(&mut self, first: i32, mut between_rounds: impl FnMut()) {
        let (all, mut everyone) = (catchable(), every_process());
        // On a terminal sudo has a second process, which sends its own copy to the whole group, with alloctop or without.
        if first != self.alloctop && stat(self.alloctop).ppid != first {
            everyone.retain(|&pid| pid >= self.alloctop);
        }
        // alloctop's helpers stop and exit at any time, and the kernel would merge their SIGCHLD with ours.
        let forwarded: Vec<_> = all.iter().copied().filter(|&signal| signal != SIGCHLD).collect();
        let [for_first, for_many] =
            if first == self.alloctop { [&forwarded[..], &all] } else { [&THROUGH_SUDO[..]; 2] };
        let routes = [
            ("to alloctop", vec![self.alloctop], &forwarded[..]),
            ("to the first process", vec![first], for_first),
            ("to the group", vec![self.group()], for_many),
            ("to each process, eldest first", everyone.clone(), for_many),
            ("to each process, youngest first", everyone.into_iter().rev().collect(), for_many),
        ];
        for (route, targets, signals) in routes {
            let rounds: Vec<_> = match signals != THROUGH_SUDO {
                true => std::iter::repeat_n(signals, ROUNDS).chain(JOB_CONTROL.chunks(1)).collect(),
                // On a terminal, sudo itself loses signals that come together.
                false => signals.chunks(1).cycle().take(2 * ROUNDS).collect(),
            };
            for signals in rounds {
                signals.iter().for_each(|&signal| targets.iter().for_each(|&target| kill(target, signal)));
                self.gets(signals, route);
                between_rounds();
            }
        }
    }
}

#[rstest]
#[case::as_a_user(Way::AsUser, &[])]
#[case::under_sudo(Way::UnderSudo, &[])]
#[case::as_root(Way::AsRoot, &[])]
#[case::to_a_command_that_has_left_the_group(Way::AsRoot, &["leads"])]
fn each_signal_comes_once(#[case] way: Way, #[case] words: &[&str]) {
    Account::with(Sudo::WithoutPassword, |user| {
        let mut job = Job::spawn(&mut command(user, way, &[], words));
        job.wait_for_stderr("tracing ");
        let mut signalled = Signalled::in_home(user);
        signalled.gets_each_once(job.pid() as i32, || {});
        signalled.finish(|| job.wait().code());
        assert!(job.stdout().contains("Verdict: "));
    });
}

#[rstest]
fn each_signal_comes_once_in_the_tui(#[values(Way::AsUser, Way::UnderSudo, Way::AsRoot)] way: Way) {
    Account::with(Sudo::WithoutPassword, |user| {
        let mut terminal = Terminal::spawn(&mut command(user, way, &[], &[]));
        terminal.wait_for("ALLOC/s");
        let mut signalled = Signalled::in_home(user);
        signalled.gets_each_once(every_process()[0], || terminal.catch_up());
        for (key, signal) in [("\x03", SIGINT), ("\x1c", SIGQUIT), ("\x1a", SIGTSTP)].repeat(ROUNDS) {
            terminal.press(key);
            signalled.gets(&[signal], "typed");
            terminal.catch_up();
        }
        terminal.resize(60, 10);
        terminal.wait_for("The terminal is 60x10");
        // sudo resizes its own terminal and then sends a second signal, which may merge with the kernel's.
        let heard = signalled.all_heard_with(&[SIGWINCH], "resized");
        assert!(
            heard == [SIGWINCH, MARK] || (way == Way::UnderSudo && heard == [SIGWINCH, SIGWINCH, MARK]),
            "{heard:?}"
        );
        signalled.finish(|| terminal.wait().code());
        assert!(terminal.is_as_before());
    });
}

#[test]
fn real_time_signals_keep_their_number_order_and_values() {
    Account::with(Sudo::WithoutPassword, |user| {
        let mut job = Job::spawn(&mut command(user, Way::AsRoot, &[], &[]));
        let mut signalled = Signalled::in_home(user);
        for value in 1..=100_usize {
            // SAFETY: the value is never followed as a pointer.
            unsafe { libc::sigqueue(signalled.alloctop, 40, libc::sigval { sival_ptr: value as _ }) };
        }
        let expected: Vec<_> = (1..=100).map(|value| format!("40 {value}")).collect();
        assert_eq!(signalled.lines_until("the last value", |line| line == "40 100"), expected);
        (0..50).for_each(|_| [signalled.group(), signalled.alloctop].into_iter().for_each(|it| kill(it, 41)));
        signalled.gets(&[41; 100], "half of them to the group");
        signalled.finish(|| job.wait().code());
    });
}

#[test]
fn pkill_reaches_the_command_once_by_either_name() {
    Account::with(Sudo::WithoutPassword, |user| {
        let mut job = Job::spawn(&mut command(user, Way::AsRoot, &[], &[]));
        let mut signalled = Signalled::in_home(user);
        for (file, word) in [("comm", "alloctop"), ("cmdline", "alloctop"), ("cmdline", "signalled")] {
            let mut pids = every_process();
            pids.retain(|pid| fs::read_to_string(format!("/proc/{pid}/{file}")).is_ok_and(|it| it.contains(word)));
            pids.into_iter().for_each(|pid| kill(pid, SIGTERM));
            signalled.gets(&[SIGTERM], word);
        }
        signalled.finish(|| job.wait().code());
    });
}

#[test]
fn the_two_stop_and_continue_together() {
    Account::with(Sudo::WithoutPassword, |user| {
        for way in [Way::AsRoot, Way::AsUser] {
            let mut job = Job::spawn(&mut command(user, way, &[], &["stops"]));
            job.wait_for_stderr("tracing ");
            let mut signalled = Signalled::in_home(user);
            let (alloctop, group, pid) = (signalled.alloctop, signalled.group(), signalled.pid);
            let stops = [(alloctop, SIGTSTP), (group, SIGTSTP), (pid, SIGTSTP), (alloctop, SIGSTOP), (group, SIGSTOP)];
            for (stopped, signal) in stops {
                // A SIGSTOP to alloctop leaves no trace of whether the command was stopped before it went on.
                for continued in [alloctop, group, pid].into_iter().filter(|&it| it != pid || signal == SIGTSTP) {
                    kill(stopped, signal);
                    [pid, alloctop].into_iter().for_each(|it| wait_for_state(it, true));
                    kill(continued, SIGCONT);
                    [pid, alloctop].into_iter().for_each(|it| wait_for_state(it, false));
                    signalled.gets(&[SIGCONT], &format!("{signal} to {stopped}, and SIGCONT to {continued}"));
                }
            }
            kill(pid, SIGSTOP);
            wait_for_state(pid, true);
            kill(alloctop, SIGCONT);
            signalled.gets(&[SIGCONT], "alloctop goes on tracing when the command alone is paused");
            signalled.finish(|| job.wait().code());
        }
    });
}

#[test]
fn a_sigchld_is_forwarded_and_hides_no_stop_that_merges_with_it() {
    Account::with(Sudo::WithoutPassword, |user| {
        let mut job = Job::spawn(&mut command(user, Way::AsRoot, &["-d", "100ms"], &["stops"]));
        let mut signalled = Signalled::in_home(user);
        job.wait_for("Verdict: ");
        eventually("alloctop, the command and two witnesses", || (every_process().len() == 4).then_some(()));
        signalled.gets(&[], "the helpers' last SIGCHLD has been read");

        // While the thread that reads signals is held, the first SIGCHLD stays pending.
        let mut threads = Process::new(signalled.alloctop).unwrap().tasks().unwrap().flatten();
        let reader = Pid::from_raw(threads.find(|it| it.stat().is_ok_and(|it| it.comm == "signals")).unwrap().tid);
        ptrace::seize(reader, ptrace::Options::empty()).and_then(|()| ptrace::interrupt(reader)).unwrap();
        waitpid(reader, Some(WaitPidFlag::__WALL)).unwrap();
        kill(signalled.alloctop, SIGCHLD);
        kill(signalled.pid, SIGTSTP);
        wait_for_state(signalled.pid, true);
        ptrace::detach(reader, None).unwrap();

        wait_for_state(signalled.alloctop, true);
        kill(signalled.alloctop, SIGCONT);
        signalled.gets(&[SIGCHLD, SIGCONT], "to alloctop");
        kill(signalled.alloctop, EXIT);
        assert_eq!(job.wait().code(), Some(7));
    });
}

#[test]
fn a_command_that_is_killed_while_stopped_leaves_its_status_and_report() {
    Account::with(Sudo::WithoutPassword, |user| {
        let mut job = Job::spawn(&mut command(user, Way::AsRoot, &[], &["stops"]));
        let signalled = Signalled::in_home(user);
        kill(signalled.group(), SIGTSTP);
        wait_for_state(signalled.alloctop, true);
        kill(signalled.pid, SIGKILL);
        assert_eq!(job.wait().code(), Some(137));
        assert_eq!(Report::read(&user.home().join("r.json"))["ending"], "all_exited");
    });
}

fn shell(user: &Account) -> Terminal {
    user.install(&compile("signalled.c", &["-g", "-w"]));
    let mut terminal = Terminal::spawn(user.command("bash").env("PS1", "prompt> ").args(["--norc", "--noediting"]));
    terminal.wait_for("prompt> ");
    terminal
}

/// Leaves the screen clear for the next job.
fn status_in(terminal: &mut Terminal) -> Option<i32> {
    let status = |screen: &str| screen.rsplit_once("status=")?.1.split_once('.')?.0.parse().ok();
    terminal.wait_until("the job to end", |_| every_process().len() == 1);
    terminal.press("echo status=$?.\n");
    let screen = terminal.wait_until("the status", |screen| status(screen).is_some());
    terminal.press("printf '\\033[2J'\n");
    terminal.wait_until("a clear screen", |screen| screen.trim() == "prompt>");
    status(&screen)
}

#[test]
fn ctrl_z_bg_and_fg_work_in_a_shell() {
    Account::with(Sudo::WithoutPassword, |user| {
        let mut terminal = shell(user);
        let ways = [("", "ALLOC/s"), ("--batch", "tracing ")];
        for (sudo, (flag, shown)) in itertools::iproduct!(["", "sudo"], ways) {
            let alloctop = user.alloctop().display().to_string();
            terminal.press(&format!("{sudo} {alloctop} {flag} --mode exact --json r.json -- bin/signalled stops\n"));
            terminal.wait_for(shown);
            let mut signalled = Signalled::in_home(user);
            for resume in ["fg\n", "bg\n"] {
                terminal.press("\x1a");
                let is_back = |screen: &str| screen.trim_end().ends_with("prompt>") && screen.contains("Stopped");
                terminal.wait_until("the shell", is_back);
                assert!(terminal.is_as_before() && stat(signalled.pid).state == 'T', "{}", terminal.screen());
                terminal.press(resume);
                signalled.gets(&[SIGCONT], resume);
                if resume == "bg\n" {
                    terminal.press("echo $((6 * 7))nd\n");
                    terminal.wait_for("42nd");
                    assert!(terminal.is_as_before());
                    terminal.press("fg\n");
                }
                terminal.wait_until("the job", |screen| !screen.trim_end().ends_with("prompt>"));
                if flag.is_empty() {
                    terminal.wait_for(shown);
                }
            }
            signalled.finish(|| status_in(&mut terminal));
        }
    });
}

#[test]
fn a_command_that_leads_its_own_group_can_read_the_terminal() {
    Account::with(Sudo::WithoutPassword, |user| {
        let mut terminal = shell(user);
        let alloctop = user.alloctop().display().to_string();
        terminal.press(&format!("{alloctop} --batch --mode exact --json r.json -- signalled stops leads reads\n"));
        let mut signalled = Signalled::in_home(user);
        terminal.press("hello\n");
        signalled.lines_until("its input", |line| line == "hello");
        terminal.press("\x03");
        signalled.gets(&[SIGINT], "typed");
        signalled.finish(|| status_in(&mut terminal));
    });
}

#[test]
fn tracing_goes_on_when_the_command_outlives_its_terminal() {
    Account::with(Sudo::WithoutPassword, |user| {
        let mut terminal = Terminal::spawn(&mut command(user, Way::AsRoot, &[], &[]));
        terminal.wait_for("ALLOC/s");
        let mut signalled = Signalled::in_home(user);
        terminal.hang_up();
        signalled.gets(&[SIGHUP, SIGCONT], "hung up");
        signalled.finish(|| terminal.wait().code());
    });
}

#[test]
fn what_a_killed_command_leaves_running_is_not_waited_for() {
    needs_root!();
    for signal in [SIGTERM, SIGUSR1, 40] {
        let directory = tempfile::tempdir().unwrap();
        let arguments = ["--json", "r.json", "--", "sh", "-c", "sleep 600 & echo ready; wait"];
        let mut job = Job::ready(alloctop().current_dir(&directory).args(arguments));
        kill(job.pid() as i32, signal);
        assert_eq!(job.wait().code(), Some(128 + signal));
        assert_eq!(Report::read(&directory.path().join("r.json"))["ending_signal"], signal);
    }
}

#[test]
fn the_mask_and_the_ignored_signals_are_inherited() {
    Account::with(Sudo::WithoutPassword, |user| {
        let masks = |mut command: Command| {
            // SAFETY: the closure makes system calls only, on a set that it owns.
            unsafe {
                command.pre_exec(|| {
                    let mut blocked = std::mem::zeroed();
                    [SIGUSR1, SIGTERM, SIGCHLD, 45].into_iter().for_each(|it| _ = libc::sigaddset(&mut blocked, it));
                    libc::sigprocmask(libc::SIG_SETMASK, &blocked, std::ptr::null_mut());
                    for ignored in [SIGHUP, SIGINT, libc::SIGPIPE, SIGCHLD, libc::SIGBUS, SIGTSTP, 46] {
                        libc::signal(ignored, libc::SIG_IGN);
                    }
                    Ok(())
                })
            };
            let output =
                command.args(["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status", "/no/such"]).output().unwrap();
            let text = String::from_utf8(output.stdout).unwrap();
            (output.status.code(), text.lines().take(2).map(String::from).collect::<Vec<_>>())
        };
        let wrapped = |mut command: Command, program: Option<&Path>| {
            command.current_dir(user.home()).args(program).args(["-o", "run", "--"]);
            masks(command)
        };
        let alone = masks(user.command("env"));
        assert!(alone.0 == Some(2) && alone.1[0].ends_with("SigBlk:\t0000100000014200"), "{alone:?}");
        assert_eq!(wrapped(user.command(user.alloctop()), None), alone);
        assert_eq!(wrapped(alloctop(), None), alone);
        assert_eq!(wrapped(user.command("sudo"), Some(&user.alloctop())), masks(user.command("sudo")));
    });
}
