//! Offsets of the kernel fields that the programs read. alloctop looks them up in the kernel's BTF.

use bytemuck::{Pod, Zeroable};

use crate::state::Options;

const MISSING: u32 = u32::MAX;

macro_rules! kernel_fields {
    ($($name:ident = $structure:literal $member:expr $(=> unless $helper:ident)?,)* ; $($optional:ident = $within:literal $path:literal,)*) => {
        #[repr(C)]
        #[derive(Clone, Copy, Debug, Pod, Zeroable)]
        pub struct KernelOffsets {
            $(pub $name: u32,)*
            $(pub $optional: u32,)*
        }

        impl KernelOffsets {
            /// Fills in each field that is needed from its structure's name and its member's path. An empty path stands
            /// for the structure's end.
            pub fn look_up<E>(
                options: &Options,
                mut offset_of: impl FnMut(&str, &str) -> Result<u32, E>,
            ) -> Result<Self, E> {
                Ok(Self { $($name: if true $(&& options.$helper == 0)? { offset_of($structure, $member)? } else { 0 },)* $($optional: offset_of($within, $path).unwrap_or(MISSING),)* })
            }

            /// Whether each CPU keeps a part of a process's counts of resident pages, in the way that we know.
            pub fn has_split_counts(&self) -> bool {
                [$(self.$optional),*].iter().all(|&offset| offset != MISSING)
            }
        }
    };
}

kernel_fields! {
    task_tid = "task_struct" "pid",
    task_tgid = "task_struct" "tgid",
    task_name = "task_struct" "comm",
    task_pid = "task_struct" "thread_pid",
    task_leader = "task_struct" "group_leader",
    task_parent = "task_struct" "real_parent",
    task_exit_code = "task_struct" "exit_code",
    task_signal = "task_struct" "signal",
    task_mm = "task_struct" "mm",
    task_files = "task_struct" "files",
    task_fs = "task_struct" "fs",
    task_thread_pointer = "task_struct" crate::arch::THREAD_POINTER,
    pid_level = "pid" "level",
    pid_numbers = "pid" "numbers",
    signal_live = "signal_struct" "live",
    signal_flags = "signal_struct" "flags",
    signal_exit_code = "signal_struct" "group_exit_code",
    signal_oom_mm = "signal_struct" "oom_mm",
    mm_brk = "mm_struct" "brk",
    mm_start_code = "mm_struct" "start_code",
    mm_start_stack = "mm_struct" "start_stack",
    mm_executable = "mm_struct" "exe_file",
    files_table = "files_struct" "fdt",
    table_files = "fdtable" "fd",
    file_inode = "file" "f_inode",
    file_mount = "file" "f_path.mnt",
    file_dentry = "file" "f_path.dentry",
    fs_root_mount = "fs_struct" "root.mnt",
    fs_root_dentry = "fs_struct" "root.dentry",
    inode_number = "inode" "i_ino",
    dentry_parent = "dentry" "d_parent",
    dentry_name = "dentry" "d_name.name",
    mount_public = "mount" "mnt",
    mount_root = "mount" "mnt.mnt_root",
    mount_parent = "mount" "mnt_parent",
    mount_point = "mount" "mnt_mountpoint",
    task_stack = "task_struct" "stack" => unless has_task_pt_regs,
    task_stack_area = "task_struct" "stack_vm_area" => unless has_task_pt_regs,
    area_pages = "vm_struct" "nr_pages" => unless has_task_pt_regs,
    registers_end = "pt_regs" "" => unless has_task_pt_regs,
    task_uprobes = "task_struct" "utask" => unless has_cookies,
    uprobes_handled = "uprobe_task" "vaddr" => unless has_cookies,
    uprobe_event = "trace_uprobe" "tp.event" => unless has_cookies,
    event_id = "trace_probe_event" "call.event.type" => unless has_cookies,
    ;
    mm_counts = "mm_struct" "rss_stat",
    first_count_parts = "mm_struct" "rss_stat.counters",
    count_common = "percpu_counter" "count",
    count_parts = "percpu_counter" "counters",
    count_end = "percpu_counter" "",
    array_per_cpu = "bpf_array" "pptrs",
}
