//! The isolation that the tests of file-wide probes rely on.

use std::fs;
use std::process::Command;

use alloctop_tests::isolated;

#[test]
fn an_isolated_test_sees_only_itself_and_a_copy_of_libc() {
    isolated(|| {
        assert_eq!(procfs::process::all_processes().unwrap().count(), 2);

        let maps = String::from_utf8(Command::new("cat").arg("/proc/self/maps").output().unwrap().stdout).unwrap();
        let libc = maps.split_whitespace().find(|word| word.contains("/libc.so")).unwrap();
        let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
        assert!(mounts.split_whitespace().any(|word| word == libc), "{libc} is not covered:\n{mounts}");
    });
}
