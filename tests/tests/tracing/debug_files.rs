//! Debug information that was split off a program, and files that only pose as that.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use alloctop_tests::{
    Account, Image, Isolation, Report, can_trace, compile, functions, isolated, needs_root, output_of, program,
};

use crate::containers::{Tenant, tenant_program, watch};
use crate::stacks::{line_marked, site_of};
use crate::{C_FLAGS, assert_counts};

/// The start of every script, which runs in the image. `$1` is the program, and `$2` another build of it.
const PRELUDE: &str = r#"dir="only inside"; job="$dir/job"; mkdir -p "$dir/.debug" "usr/lib/debug/$dir" ../spare
id=$(readelf -n "$1" | sed -n 's/.*Build ID: \(..\)/\1\//p'); by_id=usr/lib/debug/.build-id/$id.debug
mkdir -p $(dirname $by_id); debug=../spare/job.debug; other=../spare/other.debug; spare=$(realpath ../spare)
objcopy --only-keep-debug "$1" $debug; objcopy --only-keep-debug "$2" $other; strip "$job"
link() { objcopy --add-gnu-debuglink=$debug "$job"; }
section() { printf "$2" >../spare/bytes; objcopy --add-section $1=../spare/bytes "$3"; }
"#;

fn without_build_id() -> PathBuf {
    compile("tenant.c", &[C_FLAGS, &["-Wl,--build-id=none"]].concat())
}

/// Traces the stripped program as a user's container, after `script` has laid out the files.
#[track_caller]
fn trace_after(program: PathBuf, script: &str, as_root: &str) -> Report {
    let (image, other) = (Image::of(&program), compile("tenant.c", &[C_FLAGS, &["-O1", "-Wl,--build-id"]].concat()));
    let run = |script: String| {
        output_of(Command::new("sh").args(["-ec", &script, "sh"]).args([&program, &other]).current_dir(image.path("/")))
    };
    run(format!("{PRELUDE}{script}"));
    let mut container = image.run(Isolation::Rootless);
    run(as_root.into());
    let mut tenant = Tenant::start(container.arg(Image::PROGRAM));
    let tracer = watch(tenant.pid, "");
    let work = tenant.work();
    let report = tracer.stop();
    assert_counts(&report, &work.truth);
    report
}

#[track_caller]
fn assert_found(program_file: PathBuf, script: &str) {
    let report = trace_after(program_file, script, "");
    let site = site_of(&report, 3_000_000);
    assert_eq!(functions(site)[..3], ["keep_inlined", "keep_inside", "work"], "{script}");
    for (frame, mark) in site["frames"].as_array().unwrap().iter().zip(["// inlined", "// caller"]) {
        assert!(frame["file"].as_str().unwrap().ends_with("/tenant.c"), "{script}: {frame}");
        assert_eq!(frame["line"], line_marked(&program("tenant.c"), mark), "{script}");
    }
}

#[track_caller]
fn assert_nameless(program: PathBuf, script: &str, as_root: &str) {
    let report = trace_after(program, script, as_root);
    let names = functions(site_of(&report, 3_000_000));
    assert!(names[0].starts_with("job+0x") && names.concat().contains("__libc_start_main"), "{script}: {names:?}");
}

#[test]
fn by_build_id_under_the_targets_root() {
    let scripts = [
        "cp $debug $by_id",
        "cp $debug usr/real.debug; ln -s /usr/real.debug $by_id",
        "objcopy --compress-debug-sections=zlib $debug $by_id",
    ];
    scripts.iter().filter(|_| can_trace()).for_each(|script| assert_found(tenant_program(), script));
}

#[test]
fn by_debug_link_in_each_of_its_places() {
    for place in ["$dir", "$dir/.debug", "usr/lib/debug/$dir"].into_iter().filter(|_| can_trace()) {
        assert_found(without_build_id(), &format!(r#"link; cp $debug "{place}""#));
    }
}

#[test]
fn the_right_one_after_a_wrong_one() {
    needs_root!();
    assert_found(tenant_program(), r#"link; cp $other $by_id; mkfifo "$job.debug"; cp $debug "$dir/.debug""#);
}

#[test]
fn with_a_part_that_dwz_has_moved_to_a_shared_file() {
    needs_root!();
    let script =
        "cp $debug $other; dwz -m usr/lib/debug/common -M /usr/lib/debug/common $debug $other; cp $debug $by_id";
    assert_found(tenant_program(), script);
}

#[test]
fn under_the_hosts_root_if_anybody_may_read_it() {
    isolated(|| {
        fs::create_dir_all("/usr/lib/debug").unwrap();
        output_of(Command::new("mount").args(["-t", "tmpfs", "-o", "mode=755", "none", "/usr/lib/debug"]));
        assert_found(tenant_program(), "install -D -m 644 $debug /$by_id");
        assert_nameless(tenant_program(), "install -D -m 600 $debug /$by_id", "");
    });
}

#[test]
fn another_builds_file_is_not_used() {
    needs_root!();
    assert_nameless(tenant_program(), r#"link; cp $other $by_id; cp $other "$job.debug""#, "");
    assert_nameless(without_build_id(), r#"link; echo >>$debug; cp $debug "$dir""#, "");
}

#[test]
fn a_file_that_the_target_could_not_read_is_not_used() {
    needs_root!();
    let to_another = format!("chown {} usr/private; chmod 600 usr/private", Account::ID + 1);
    assert_nameless(tenant_program(), "cp $debug usr/private; ln -s /usr/private $by_id", &to_another);
    assert_nameless(tenant_program(), r#"link; ln -s $spare/job.debug $by_id; ln -s ../$debug "$job.debug""#, "");
    assert_nameless(tenant_program(), r#"section .gnu_debuglink "$spare/job.debug\0\0\0\0\0\0\0\0" "$job""#, "");
}

#[test]
fn pipes_devices_and_endless_files_hold_nothing_up() {
    needs_root!();
    let script = r#"link; mkfifo "$job.debug"; mknod "$dir/.debug/job.debug" c 1 5
            cp $debug "usr/lib/debug/$dir"; truncate -s 1T "usr/lib/debug/$job.debug""#;
    assert_nameless(without_build_id(), script, "");
    let to_pipe = r#"mkfifo $spare/pipe; name="$spare/pipe\0abcdefghijklmnopqrst""#;
    assert_nameless(tenant_program(), &format!(r#"{to_pipe}; section .gnu_debuglink $name "$job""#), "");
    assert_found(tenant_program(), &format!(r#"{to_pipe}; cp "$1" "$job"; section .gnu_debugaltlink $name "$job""#));
}
