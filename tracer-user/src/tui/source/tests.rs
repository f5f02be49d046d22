use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::stat::Mode;
use tempfile::TempDir;

use super::access::{Origin, Refusal, User, read};
use super::around;

const ROOT: User = User { id: 0, groups: Vec::new() };
const STRANGER: User = User { id: 61001, groups: Vec::new() };

fn set_mode(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// In /tmp, since anybody must be able to reach it.
fn public_directory() -> TempDir {
    let directory = tempfile::tempdir_in("/tmp").unwrap();
    set_mode(&directory, 0o755);
    directory
}

fn text(path: impl AsRef<Path>, viewer: &User, owner: Option<&User>) -> Result<String, Refusal> {
    let origin = owner.map(|owner| Origin { owner: owner.clone(), elsewhere: false });
    read(path.as_ref().to_str().unwrap(), viewer, origin.as_ref(), None).map(|(text, _)| text)
}

#[test]
fn a_file_is_shown_exactly_when_the_kernel_would_let_both_users_read_it() {
    if !alloctop_tests::can_trace() {
        return;
    }
    let top = public_directory();
    let (directory, file) = (top.path().join("job"), top.path().join("job/train.py"));
    fs::create_dir(&directory).and_then(|()| fs::write(&file, "code")).unwrap();
    [&directory, &file].iter().for_each(|path| std::os::unix::fs::chown(path, Some(61002), Some(61003)).unwrap());
    let users = [(61001, 61001), (61002, 61002), (61004, 61003)].map(|(id, group)| User { id, groups: vec![group] });
    for directory_mode in [0o755, 0o711, 0o750, 0o700, 0o705, 0o744] {
        for file_mode in [0o644, 0o640, 0o600, 0o604, 0o044] {
            set_mode(&directory, directory_mode);
            set_mode(&file, file_mode);
            let mut all_can = true;
            for user in &users {
                let mut cat = Command::new("cat");
                cat.arg(&file).uid(user.id).gid(user.groups[0]).stdout(Stdio::null()).stderr(Stdio::null());
                let can = cat.status().unwrap().success();
                let shown = [text(&file, user, Some(&ROOT)).is_ok(), text(&file, &ROOT, Some(user)).is_ok()];
                assert_eq!(shown, [can; 2], "{user:?} {directory_mode:o} {file_mode:o}");
                all_can &= can;
            }
            assert_eq!(text(&file, &ROOT, None).is_ok(), all_can, "{directory_mode:o} {file_mode:o}");
        }
    }
}

#[test]
fn links_and_descriptors_lead_to_nothing_private() {
    let top = public_directory();
    let at = |name| top.path().join(name);
    fs::create_dir(at("closed")).and_then(|()| fs::write(at("closed/secret"), "secret")).unwrap();
    fs::write(at("open.py"), "code").unwrap();
    for (name, mode) in [("closed", 0o700), ("closed/secret", 0o644), ("open.py", 0o644)] {
        set_mode(at(name), mode);
    }
    for (target, name) in
        [(at("closed/secret"), "absolute"), ("closed/secret".into(), "relative"), (at("loop"), "loop")]
    {
        symlink(target, at(name)).unwrap();
    }
    symlink(Path::new("..").join(top.path().file_name().unwrap()).join("open.py"), at("fair")).unwrap();
    let held = fs::File::open(at("closed/secret")).unwrap();
    let through_proc = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&held));
    for path in [at("absolute"), at("relative"), at("closed/../open.py"), through_proc.into()] {
        assert_eq!(text(&path, &ROOT, Some(&STRANGER)), Err(Refusal::Private), "{path:?}");
    }
    assert_eq!(text(at("fair"), &ROOT, Some(&STRANGER)).as_deref(), Ok("code"));
    assert_eq!(text(at("loop"), &ROOT, Some(&ROOT)), Err(Refusal::Missing));
    assert_eq!(text("Cargo.toml", &ROOT, Some(&ROOT)), Err(Refusal::Missing));
}

#[test]
fn only_small_text_files_are_read() {
    let top = public_directory();
    let at = |name| top.path().join(name);
    nix::unistd::mkfifo(&at("fifo"), Mode::from_bits_truncate(0o666)).unwrap();
    fs::write(at("binary"), b"\x7fELF\0").unwrap();
    fs::File::create(at("huge")).unwrap().set_len(1 << 40).unwrap();
    for path in [at("fifo"), at("binary"), top.path().into(), "/dev/zero".into(), "/proc/self/status".into()] {
        assert_eq!(text(&path, &ROOT, Some(&ROOT)), Err(Refusal::NotText), "{path:?}");
    }
    assert_eq!(text(at("huge"), &ROOT, Some(&ROOT)), Err(Refusal::TooLarge));
}

#[test]
fn a_process_is_its_owners_and_one_that_was_elsewhere_never_gets_our_file() {
    let origin = Origin::of(std::process::id()).unwrap();
    assert_eq!((origin.owner.id, origin.elsewhere), (fs::metadata("/proc/self").unwrap().uid(), false));
    let contained = Origin { owner: ROOT, elsewhere: true };
    assert_eq!(read("/etc/passwd", &ROOT, Some(&contained), None).err(), Some(Refusal::Missing));
    assert!(read("/../etc/passwd", &ROOT, Some(&contained), Some(std::process::id())).is_ok());
}

#[test]
fn an_excerpt_keeps_its_shape_and_stays_text() {
    let lines = around("def f():\n\tif a:\n\t\tb\x1b[2J\n\n\tc\n\td\n\te\n\tf\n\tg\n", 5).unwrap();
    assert_eq!(lines[..3], [(2, "if a:".into()), (3, r"    b\u{1b}[2J".into()), (4, String::new())]);
    assert_eq!((lines.len(), around("a\n", 2).is_err()), (7, true));
}
