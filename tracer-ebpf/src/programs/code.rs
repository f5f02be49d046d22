//! Reports the files of code that a process maps, by path: it may be gone before alloctop can ask `/proc`.

use alloctop_ebpf::lifecycle::{CodeEvent, MAX_PATH_BYTES, kind};
use alloctop_ebpf::state::counter;
use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;

use crate::arch::INSTRUCTION_POINTER;
use crate::bpf::{at_most, current_task, now_ns, read_kernel, saved_registers};
use crate::maps::count;
use crate::rings::{emit_lifecycle_event, with_tail};
use crate::scratch::{MAX_NAME_BYTES, slot, with_scratch};

const MAX_COMPONENTS: usize = 64;

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn report_mapped_code(process: u64, descriptor: u64, start: u64, length: u64, file_offset: u64) -> u64 {
    let files = field!(current_task(), task_files, files_table, table_files);
    let file = read_kernel(files + u64::from(descriptor as u32) * 8);
    report(kind::CODE_MAPPED, process as u32, file, start, start + length, file_offset)
}

#[inline(always)]
pub fn report_program(process: u32) {
    let mm = field!(current_task(), task_mm);
    let first_instruction = read_kernel(saved_registers() + INSTRUCTION_POINTER);
    report(kind::PROGRAM_LOADED, process, field!(mm, mm_executable), field!(mm, mm_start_code), first_instruction, 0);
}

#[inline(always)]
fn report(kind: u32, process: u32, file: u64, start: u64, end: u64, file_offset: u64) -> u64 {
    let reported = with_scratch(|index| {
        let (walk, fs) = (&mut slot(index)?.path, field!(current_task(), task_fs));
        let inode = field!(file, file_inode, inode_number);
        walk.record.code = CodeEvent { kind, process, time_ns: now_ns(), start, end, file_offset, inode };
        walk.used = 0;
        walk.dentry = field!(file, file_dentry);
        walk.mount = field!(file, file_mount) - offset!(mount_public);
        walk.root_dentry = field!(fs, fs_root_dentry);
        walk.root_mount = field!(fs, fs_root_mount) - offset!(mount_public);
        for _ in 0..MAX_COMPONENTS {
            if climb_path(index) == 0 {
                break;
            }
        }
        let walk = &slot(index)?.path;
        Some(emit_lifecycle_event(with_tail(&walk.record, &walk.record.path, walk.used)))
    });
    if reported.is_none() {
        count(counter::LOST_LIFECYCLE_EVENTS);
    }
    0
}

/// Takes one step towards the process's root. Returns 0 on arriving.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn climb_path(index: u64) -> u64 {
    let Some(walk) = slot(index).map(|scratch| &mut scratch.path) else { return 0 };
    let (dentry, mount) = (walk.dentry, walk.mount);
    if dentry == walk.root_dentry && mount == walk.root_mount {
        return 0;
    }
    if dentry == field!(mount, mount_root) {
        walk.dentry = field!(mount, mount_point);
        walk.mount = field!(mount, mount_parent);
        return (walk.mount != mount).into();
    }
    let name = walk.record.path[at_most::<MAX_PATH_BYTES>(walk.used)..].as_mut_ptr();
    // SAFETY: the array has room for one more name after the longest path.
    let length =
        unsafe { bpf_probe_read_kernel_str(name.cast(), MAX_NAME_BYTES as u32, field!(dentry, dentry_name) as _) };
    walk.used += length.max(0) as u64;
    walk.dentry = field!(dentry, dentry_parent);
    (walk.dentry != dentry).into()
}
