//! Processes that exit, exec or are not what a survey expects.

use std::cell::RefCell;
use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering};

use alloctop_trace::allocators::glibc::heap::{Chunk, Visitor};
use alloctop_trace::survey::{Surveyor, limit};
use nix::sys::ptrace;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::target::{MIB, Program, Target, assert_near, rollup};

/// Acts at the first chunk, which is the middle of a survey.
struct Midway<'a>(Option<&'a dyn Fn()>);

impl Visitor for Midway<'_> {
    fn chunk(&mut self, _: Chunk) {
        self.0.take().inspect(|act| act());
    }
}

fn interrupted_by(act: impl Fn(&mut Target, &AtomicBool)) -> std::io::Error {
    let program = Program::build(&[]);
    let (target, cancel) = (RefCell::new(program.start("")), AtomicBool::new(false));
    let (pid, _) = target.borrow_mut().run("fragment");
    let act = || act(&mut target.borrow_mut(), &cancel);
    Surveyor::new(pid).unwrap().full_with(&cancel, || Midway(Some(&act))).map(|(survey, _)| survey).unwrap_err()
}

#[test]
fn an_exit_midway_fails_the_survey() {
    assert_eq!(interrupted_by(|target, _| _ = target.job.finish()).raw_os_error(), Some(libc::ESRCH));
}

/// As the OOM killer's reaper does, to a process that is slow to exit.
#[test]
fn a_process_that_is_killed_and_emptied_midway_gives_no_figures() {
    let error = interrupted_by(|target, _| {
        let pid = Pid::from_raw(target.job.pid() as i32);
        let mut surveyor = Surveyor::new(target.job.pid()).unwrap();
        ptrace::seize(pid, ptrace::Options::PTRACE_O_TRACEEXIT).unwrap();
        target.job.signal(alloctop_tests::Signal::SIGKILL);
        assert!(matches!(waitpid(pid, None), Ok(WaitStatus::PtraceEvent(_, _, libc::PTRACE_EVENT_EXIT))));
        // SAFETY: neither call takes a pointer.
        unsafe { libc::syscall(libc::SYS_process_mrelease, libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0), 0) };
        let vm = surveyor.quick();
        ptrace::detach(pid, None).unwrap();
        assert_eq!(vm.unwrap_err().raw_os_error(), Some(libc::ESRCH));
    });
    assert_eq!(error.raw_os_error(), Some(libc::ESRCH));
}

#[test]
fn an_exec_midway_fails_the_survey() {
    assert_eq!(interrupted_by(|target, _| _ = target.run("exec")).raw_os_error(), Some(libc::ESRCH));
}

#[test]
fn a_cancelled_survey_gives_no_figures() {
    assert_eq!(interrupted_by(|_, cancel| cancel.store(true, Ordering::Relaxed)).kind(), ErrorKind::Interrupted);
}

#[test]
fn counters_are_the_kernels_until_the_process_dies() {
    let program = Program::build(&[]);
    let mut target = program.start("");
    let (pid, _) = target.run("parts");
    let mut surveyor = Surveyor::new(pid).unwrap();
    let vm = surveyor.quick().unwrap();
    assert_near("rss", vm.rss, rollup(pid, "Rss:"), MIB);
    assert_near("anonymous", vm.anonymous, rollup(pid, "Anonymous:"), MIB);
    assert_near("shared", vm.shared_memory, 12 * MIB, MIB);
    assert_eq!(vm.anonymous + vm.file + vm.shared_memory, vm.rss);

    target.job.finish();
    assert_eq!(surveyor.quick().unwrap_err().raw_os_error(), Some(libc::ESRCH), "a zombie");
    drop(target);
    assert_eq!(surveyor.quick().unwrap_err().raw_os_error(), Some(libc::ESRCH), "reaped");
    assert_eq!(surveyor.full(&AtomicBool::new(false)).unwrap_err().raw_os_error(), Some(libc::ESRCH));
}

#[test]
fn a_process_outlives_its_main_thread() {
    let mut target = Program::build(&[]).start("");
    let (pid, mallinfo) = target.run("thread leave-to-thread");
    let state = || procfs::process::Process::new(pid as i32).unwrap().stat().unwrap().state;
    alloctop_tests::eventually("the main thread's exit", || (state() == 'Z').then_some(()));
    assert_near("in use", target.survey().census.unwrap().counters.in_use, mallinfo.in_use, 16 << 10);
}

#[test]
fn the_limit_is_within_the_machine() {
    use procfs::Current;
    let limit = limit(std::process::id()).unwrap();
    let machine = procfs::Meminfo::current().unwrap().mem_total;
    assert!(0 < limit.room && limit.room <= limit.bytes && limit.bytes <= machine);
}
