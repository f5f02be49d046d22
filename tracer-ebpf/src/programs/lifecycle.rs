//! Keeps the set of traced processes: adoption at attach, fork, exec and exit.

use alloctop_ebpf::lifecycle::{ProcessEvent, kind};
use alloctop_ebpf::state::{Process, counter};
use aya_ebpf::bindings::{BPF_ANY, BPF_NOEXIST};
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::warn;
use bytemuck::{Zeroable, bytes_of};

use crate::bpf::{argument, current_ids, current_task, now_ns};
use crate::code;
use crate::maps::{
    BLANK_PROCESS, COUNTERS, PROCESSES, PYTHONS, THREADS, WANTED, count, current_process, new_serial, value,
};
use crate::resident::as_word;
use crate::rings::emit_lifecycle_event;

const SIGNAL_GROUP_EXIT: u32 = 4;
const SIGKILL: i32 = 9;
const EEXIST: i32 = 17;

/// Runs for every task that alloctop can see, when alloctop asks. Only here can its pids be matched to the kernel's.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn adopt_wanted(context: *mut core::ffi::c_void) -> u32 {
    let context = RawTracePointContext::new(context);
    let task = as_word(argument::<1>(&context));
    if let Some(level) = value(COUNTERS.get_ptr_mut(counter::PID_LEVEL)) {
        *level = field!(current_task(), task_pid, pid_level as u32).into();
    }
    // Any living thread will do, since the first may have exited.
    if field!(task, task_mm) != 0 && WANTED.remove(visible_id(field!(task, task_leader))).is_ok() {
        start_tracing(task, None);
    }
    0
}

#[raw_tracepoint]
fn on_fork(context: RawTracePointContext) -> u32 {
    let Some(parent) = current_process() else { return 0 };
    let child = argument::<1>(&context);
    if field!(child, task_tid as u32) != field!(child, task_tgid as u32) {
        return 0;
    }
    if option!(follow) != 0 {
        // Only here, since verifying a log's code takes much of alloctop's start.
        if let Some(error) = start_tracing(child, Some(parent)) {
            warn!(&context, "no room to follow a child: error {}", error);
        }
    } else {
        emit_lifecycle_event(bytes_of(&process_event(kind::CHILD_NOT_FOLLOWED, parent, child)));
    }
    0
}

#[raw_tracepoint]
fn on_exec(context: RawTracePointContext) -> u32 {
    let Some(process) = current_process() else { return 0 };
    let (task, old_tid) = (current_task(), argument::<1>(&context) as u32);
    let _ = THREADS.remove(old_tid);
    let _ = PYTHONS.remove(process.image);
    process.image = new_serial() as u32;
    process.heap_top = field!(task, task_mm, mm_brk);
    (process.first_thread_gone, process.interpreter) = (0, 0);
    emit_lifecycle_event(bytes_of(&process_event(kind::EXECUTED, process, task)));
    code::report_program(process.serial);
    0
}

#[raw_tracepoint]
fn on_exit(_context: RawTracePointContext) -> u32 {
    let (tgid, tid) = current_ids();
    let _ = THREADS.remove(tid);
    let Some(process) = current_process() else { return 0 };
    let task = current_task();
    let signal = field!(task, task_signal);
    let all_exiting = field!(signal, signal_flags as u32) & SIGNAL_GROUP_EXIT != 0;
    if field!(signal, signal_live as u32) == 0 {
        let mut exited = process_event(kind::EXITED, process, task);
        exited.wait_status =
            if all_exiting { field!(signal, signal_exit_code as i32) } else { field!(task, task_exit_code as i32) };
        // The OOM killer also marks a process that it finds exiting anyway.
        exited.oom_killed = (exited.wait_status == SIGKILL && field!(signal, signal_oom_mm) != 0).into();
        // Several threads can find that none is left; one of them gets to remove the entry.
        if PROCESSES.remove(tgid).is_ok() {
            let _ = PYTHONS.remove(exited.image);
            emit_lifecycle_event(bytes_of(&exited));
        }
    } else if !all_exiting && (tid == tgid || process.first_thread_gone != 0 || has_lost_first_thread(task)) {
        process.first_thread_gone = 1;
        emit_lifecycle_event(bytes_of(&ProcessEvent {
            pid: visible_id(task),
            ..process_event(kind::THREAD_EXITED, process, task)
        }));
    }
    0
}

/// Also if that was before the process was adopted.
#[inline(always)]
fn has_lost_first_thread(task: u64) -> bool {
    field!(task, task_leader, task_mm) == 0
}

/// Returns the error, if the map has no room.
#[inline(always)]
fn start_tracing(task: u64, parent: Option<&Process>) -> Option<i32> {
    let tgid = field!(task, task_tgid as u32);
    match PROCESSES.insert(tgid, BLANK_PROCESS.get(0)?, BPF_NOEXIST.into()) {
        Ok(()) => {}
        Err(error) if error == -EEXIST => return None,
        Err(error) => {
            count(counter::LOST_CHILDREN);
            return Some(error);
        }
    }
    let process = value(PROCESSES.get_ptr_mut(tgid))?;
    process.serial = new_serial() as u32;
    process.image = process.serial;
    process.heap_top = field!(task, task_mm, mm_brk);
    if let Some(layout) = parent.and_then(|parent| value(PYTHONS.get_ptr_mut(parent.image))) {
        let _ = PYTHONS.insert(process.image, layout, BPF_ANY.into());
    }
    let born =
        ProcessEvent { parent: parent.map_or(0, |parent| parent.serial), ..process_event(kind::BORN, process, task) };
    if process.serial == 0 || !emit_lifecycle_event(bytes_of(&born)) {
        // Nobody would know whose its events are.
        count(counter::LOST_CHILDREN);
        let _ = PYTHONS.remove(process.image);
        let _ = PROCESSES.remove(tgid);
    }
    None
}

#[inline(always)]
fn process_event(kind: u32, process: &Process, task: u64) -> ProcessEvent {
    let leader = field!(task, task_leader);
    ProcessEvent {
        kind,
        process: process.serial,
        time_ns: now_ns(),
        heap_top: process.heap_top,
        image: process.image,
        pid: visible_id(leader),
        ppid: visible_id(field!(task, task_parent, task_leader)),
        losses: process.losses(),
        name: field!(leader, task_name as [u8; 16]),
        key: field!(task, task_tgid as u32).into(),
        ..ProcessEvent::zeroed()
    }
}

/// A task's id in alloctop's pid namespace; 0 if it has none there.
#[inline(always)]
fn visible_id(task: u64) -> u32 {
    const UPID_BYTES: u64 = 16;
    let level = COUNTERS.get(counter::PID_LEVEL).map_or(0, |&level| level);
    let pid = field!(task, task_pid);
    if u64::from(field!(pid, pid_level as u32)) < level {
        return 0;
    }
    field!(pid + level * UPID_BYTES, pid_numbers as u32)
}
