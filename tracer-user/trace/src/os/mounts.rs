//! Picks mounts out of `/proc/PID/mountinfo`.

use procfs::process::MountInfo;

use super::process::read_lossy;

/// procfs's own reader fails the whole file on one path that is not UTF-8.
pub fn ours() -> String {
    read_lossy("/proc/self/mountinfo").unwrap_or_default()
}

/// Those of one type of file system. The others are not parsed, since a host may have thousands.
pub fn of_type<'a>(mountinfo: &'a str, fs_type: &str) -> impl Iterator<Item = MountInfo> + use<'a> {
    lines_of_type(mountinfo, fs_type).filter_map(|line| {
        let mount = MountInfo::from_line(line).ok()?;
        let (root, mount_point) = (unescape(&mount.root), unescape(mount.mount_point.to_str()?).into());
        Some(MountInfo { root, mount_point, ..mount })
    })
}

/// The file system's own options of all those mounts, still escaped. [`MountInfo`] keeps only the last of a name.
pub fn options<'a>(mountinfo: &'a str, fs_type: &str) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
    let lists = lines_of_type(mountinfo, fs_type).filter_map(|line| line.rsplit(' ').next());
    lists.flat_map(|list| list.split(',')).filter_map(|option| option.split_once('='))
}

pub fn unescape(path: &str) -> String {
    path.replace("\\040", " ").replace("\\054", ",").replace("\\134", "\\")
}

fn lines_of_type<'a>(mountinfo: &'a str, fs_type: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let mark = format!(" - {fs_type} ");
    mountinfo.lines().filter(move |line| line.contains(&mark))
}
