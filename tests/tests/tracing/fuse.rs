//! Programs on a user's own FUSE mount, which refuses root.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use alloctop_tests::{Account, Job, Sudo, compile, has, library, output_of};
use rstest::rstest;

use crate::{C_FLAGS, Watched, assert_counts, go};

#[rstest]
#[case::for_its_owner("ro")]
#[case::for_its_user_namespace("allow_other")]
fn its_calls_are_counted_and_its_frames_have_names(#[case] option: &str) {
    if !has("squashfuse") || !has("mksquashfs") {
        return;
    }
    Account::with(Sudo::Refused, |account| {
        let (home, files) = (account.home(), account.home().join("files"));
        fs::create_dir(&files).unwrap();
        fs::copy(compile("calls.c", C_FLAGS), files.join("calls")).unwrap();
        fs::copy(library("libc.so.6"), files.join("libc.so.6")).unwrap();
        output_of(Command::new("mksquashfs").arg(&files).arg(home.join("image")));
        let device = "mount -t tmpfs none /mnt && mknod -m 666 /mnt/fuse c 10 229 && mount --bind /mnt/fuse /dev/fuse";
        output_of(Command::new("sh").args(["-c", device]));

        let script = r#"squashfuse -o "$0" image files && LD_LIBRARY_PATH=$PWD/files exec files/calls family"#;
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script, option]);
        let mut job = Job::ready(command.current_dir(&home).uid(Account::ID).gid(Account::ID));
        let refusal = fs::metadata(format!("/proc/{}/exe", job.pid())).unwrap_err();
        assert_eq!(refusal.kind(), std::io::ErrorKind::PermissionDenied);

        let tracer = Watched::attach(job.pid(), &["--stacks", "all"], "");
        let truth = go(&mut job);
        let report = tracer.stop();
        assert_counts(&report, &truth);
        let in_main = report.sites_in("main", "malloc");
        assert!(in_main.iter().any(|site| site["lead"]["line"].is_u64()), "{in_main:#?}");
    });
}
