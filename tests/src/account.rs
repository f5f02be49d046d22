//! A user who exists only inside one test's namespaces, for going through the real sudo.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::output_of;

/// What the sudoers file says about the user.
#[derive(Clone, Copy)]
pub enum Sudo {
    WithoutPassword,
    WithPassword,
    Refused,
}

pub struct Account {
    directory: TempDir,
}

impl Account {
    pub const NAME: &str = "trainer";
    pub const ID: u32 = 61234;
    /// A further group of theirs.
    pub const GROUP: u32 = 61235;
    pub const PASSWORD: &str = "only-in-this-test";

    /// Runs the calling test in namespaces of its own, where the user exists. It must be the whole body of the test.
    pub fn with(sudo: Sudo, test: impl FnOnce(&Self)) {
        crate::isolated(|| test(&Self::create(sudo)));
    }

    fn create(sudo: Sudo) -> Self {
        let account = Self { directory: tempfile::tempdir().expect("a directory for the user") };
        let (name, id, group, home) = (Self::NAME, Self::ID, Self::GROUP, account.home());
        fs::set_permissions(account.directory.path(), Permissions::from_mode(0o755)).expect("our own directory");
        fs::create_dir(&home).and_then(|()| chown(&home, Some(id), Some(id))).expect("a home");
        fs::copy(crate::alloctop_path(), account.alloctop()).expect("room for a copy of alloctop");

        let hash = output_of(Command::new("perl").args(["-e", "print crypt($ARGV[0], '$6$salt$')", Self::PASSWORD]));
        let rule = match sudo {
            Sudo::WithoutPassword => format!("{name} ALL=(ALL) NOPASSWD: ALL"),
            Sudo::WithPassword => format!("{name} ALL=(ALL) ALL"),
            Sudo::Refused => format!("{name} ALL=(ALL) NOPASSWD: /usr/bin/true"),
        };
        // sudo keeps its time stamps there, and finds the system's log there.
        output_of(Command::new("mount").args(["-t", "tmpfs", "-o", "mode=755", "none", "/run"]));
        let passwd = format!("root:x:0:0::/root:/bin/sh\n{name}:x:{id}:{id}::{}:/bin/sh\n", home.display());
        account.cover("passwd", &passwd);
        account.cover("group", &format!("root:x:0:\n{name}:x:{id}:\nlab:x:{group}:{name}\n"));
        account.cover("shadow", &format!("root:*:19000::::::\n{name}:{hash}:19000::::::\n"));
        let defaults = r#"Defaults env_reset, use_pty, !fqdn, !lecture, !mail_no_perms, secure_path="/usr/bin:/bin""#;
        account.cover("sudoers", &format!("{defaults}\n{rule}\n"));
        account
    }

    fn cover(&self, name: &str, text: &str) {
        let file = self.directory.path().join(name);
        fs::write(&file, text).expect("room for a file");
        fs::set_permissions(&file, Permissions::from_mode(0o444)).expect("our own file");
        output_of(Command::new("mount").arg("--bind").arg(file).arg(Path::new("/etc").join(name)));
    }

    pub fn home(&self) -> PathBuf {
        self.directory.path().join("home")
    }

    /// A copy that the user may run, wherever the build directory is.
    pub fn alloctop(&self) -> PathBuf {
        self.directory.path().join("alloctop")
    }

    /// Copies a program into the user's `~/bin`, which is on their PATH and not on sudo's.
    pub fn install(&self, program: &Path) {
        let bin = self.home().join("bin");
        fs::create_dir_all(&bin).expect("a directory in the home");
        fs::copy(program, bin.join(program.file_name().expect("a file name"))).expect("room for a copy");
    }

    /// A command as the user would start it, in their home.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let (id, home) = (Self::ID.to_string(), self.home());
        let mut command = Command::new("setpriv");
        command.args(["--reuid", &id, "--regid", &id, "--init-groups", "--"]).arg(program).current_dir(&home);
        command.env_clear().env("PATH", format!("{}/bin:/usr/bin:/bin", home.display())).env("HOME", home);
        command
    }
}
