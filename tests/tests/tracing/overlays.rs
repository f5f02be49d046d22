//! On an overlay, a C library's path can come to lead to a copy, and several can lead to one file.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use alloctop_tests::{Image, Isolation, can_trace, isolated, library, needs_root};

use crate::Watched;
use crate::containers::{
    Tenant, alloctop_inside, assert_all_is_seen, image_with_alloctop, inner_pid, stop_inside, tenant_program, watch,
};

/// As dpkg does it: the link that it keeps as a backup copies the old file up.
fn upgrade(libc: &Path) {
    fs::hard_link(libc, libc.with_extension("dpkg-tmp")).unwrap();
    fs::copy(library("libc.so.6"), libc.with_extension("dpkg-new")).unwrap();
    fs::rename(libc.with_extension("dpkg-new"), libc).unwrap();
    fs::remove_file(libc.with_extension("dpkg-tmp")).unwrap();
}

fn change_mode(libc: &Path) {
    fs::set_permissions(libc, Permissions::from_mode(0o555)).unwrap();
}

fn delete_and_write_anew(libc: &Path) {
    fs::remove_file(libc).unwrap();
    fs::copy(library("libc.so.6"), libc).unwrap();
}

#[test]
fn a_libc_that_was_changed_before_we_came() {
    for isolation in [Isolation::Docker, Isolation::SplitLayers].into_iter().filter(|_| can_trace()) {
        for change in [upgrade, change_mode, delete_and_write_anew] {
            let image = Image::of(&tenant_program());
            let mut tenant = Tenant::in_container(&image, isolation);
            change(&tenant.reach(tenant.libc()));
            assert_all_is_seen(&mut tenant, "");
        }
    }
}

#[test]
fn a_libc_that_is_changed_while_we_trace() {
    for change in [upgrade, change_mode].into_iter().filter(|_| can_trace()) {
        let image = Image::of(&tenant_program());
        let mut tenant = Tenant::in_container(&image, Isolation::Docker);
        let tracer = watch(tenant.pid, "");
        change(&tenant.reach(tenant.libc()));
        let done = tenant.work_in_three_generations(&tracer);
        let report = tracer.stop();
        done.iter().for_each(|work| work.assert_seen_in(&report));
    }
}

#[test]
fn a_program_that_was_overwritten_keeps_its_own_names() {
    needs_root!();
    let image = Image::empty();
    image.install(&tenant_program(), "/lib/job.so");
    let mut tenant = Tenant::start(image.run(Isolation::Docker).args(["/lib64/ld-linux-x86-64.so.2", "/lib/job.so"]));
    fs::copy(library("libm.so.6"), tenant.reach("/lib/job.so")).unwrap();
    let tracer = watch(tenant.pid, "");
    let work = tenant.work();
    work.assert_seen_in(&tracer.stop());
}

#[test]
fn from_inside_the_old_libc_is_out_of_reach_and_no_figure_is_given_for_it() {
    for is_early in [true, false].into_iter().filter(|_| can_trace()) {
        let image = image_with_alloctop();
        let mut tenant = Tenant::in_container(&image, Isolation::Docker);
        let libc = tenant.reach(tenant.libc());
        is_early.then(|| upgrade(&libc));
        let tracer = Watched::attach_with(alloctop_inside(&tenant, &[]), 1, &["--stacks", "all"], "");
        (!is_early).then(|| upgrade(&libc));
        let [forked, executed] = ["f", "e"].map(|order| {
            tenant.order(order);
            let pid = inner_pid(tenant.pid);
            let is_settled = |it: &serde_json::Value| order == "f" || it["allocations"].is_u64();
            tracer.wait_for_process(pid, "a child", |it| it["surveyed_ns"].is_u64() && is_settled(it));
            tenant.work().known_as(pid)
        });
        let report = stop_inside(tracer);
        forked.assert_unseen_in(&report, "was changed on an overlay");
        forked.assert_surveyed_in(&report);
        // It need not be exact, since it had the old library between its fork and its exec.
        for field in ["allocations", "frees", "live_bytes"] {
            assert_eq!(report.process(executed.pid)[field], executed.truth[field]);
        }
    }
}

#[test]
fn two_containers_of_one_image_have_no_call_counted_twice() {
    isolated(|| {
        let image = Image::of(&tenant_program());
        let mut tenants = [(); 2].map(|()| Tenant::in_container(&image, Isolation::Docker));
        let flags = ["--pid", &tenants[1].pid.to_string(), "--gapless", "--stacks", "all"];
        let tracer = Watched::attach(tenants[0].pid, &flags, "");
        let done = tenants.each_mut().map(Tenant::work);
        let report = tracer.stop();
        done.iter().for_each(|work| work.assert_seen_in(&report));
    });
}
