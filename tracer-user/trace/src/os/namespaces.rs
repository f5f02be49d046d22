//! The namespaces and the kernel policy that alloctop itself runs under.

use std::fs;
use std::os::unix::fs::MetadataExt;

/// The kernel gives its first namespaces fixed inode numbers.
fn is_in_own(kind: &str, hosts_inode: u64) -> bool {
    fs::metadata(format!("/proc/self/ns/{kind}")).is_ok_and(|namespace| namespace.ino() != hosts_inode)
}

pub fn is_in_user_namespace() -> bool {
    is_in_own("user", 0xefff_fffd)
}

pub fn is_in_pid_namespace() -> bool {
    is_in_own("pid", 0xefff_fffc)
}

pub fn is_in_cgroup_namespace() -> bool {
    is_in_own("cgroup", 0xefff_fffb)
}

/// `none`, `integrity` or `confidentiality`, if securityfs is mounted and the kernel has lockdown.
pub fn lockdown() -> Option<String> {
    let levels = fs::read_to_string("/sys/kernel/security/lockdown").ok()?;
    Some(levels.split_once('[')?.1.split_once(']')?.0.into())
}
