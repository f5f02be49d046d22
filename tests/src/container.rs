//! Containers made of what a container engine makes them of: namespaces, an overlay and `pivot_root`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::Account;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// Mount and pid namespaces, and an overlay as the root.
    Docker,
    /// The same, with the upper layer on a file system of its own, which changes the inode numbers.
    SplitLayers,
    /// Like Docker, in a user namespace whose root is [`Account::ID`].
    Rootless,
    /// Only `chroot`, into the image itself.
    Chroot,
}

/// A root file system that has nothing but what a test puts there.
pub struct Image {
    directory: TempDir,
    /// A script that runs in the root, in the new namespaces, while the host's programs are still at hand.
    pub setup: String,
}

impl Image {
    /// Where [`Self::of`] puts the program. The host has nothing there.
    pub const PROGRAM: &str = "/only inside/job";

    pub fn of(program: &Path) -> Self {
        let image = Self::empty();
        image.install(program, Self::PROGRAM);
        image
    }

    pub fn empty() -> Self {
        let image = Self { directory: tempfile::tempdir_in("/tmp").expect("a directory"), setup: ":".into() };
        for directory in [image.directory.path().into(), image.path("/tmp")] {
            fs::create_dir_all(&directory).expect("room for an image");
            fs::set_permissions(directory, Permissions::from_mode(0o1777)).expect("our own directory");
        }
        image
    }

    /// The host's path for one in the image. The directory that holds it exists.
    pub fn path(&self, inside: impl AsRef<Path>) -> PathBuf {
        let inside = inside.as_ref();
        let path = self.directory.path().join("image").join(inside.strip_prefix("/").unwrap_or(inside));
        fs::create_dir_all(path.parent().expect("a parent")).expect("room for an image");
        path
    }

    pub fn copy(&self, file: &Path, inside: impl AsRef<Path>) {
        fs::copy(file, self.path(inside)).unwrap_or_else(|error| panic!("cannot copy {}: {error}", file.display()));
    }

    /// With copies of the libraries that it needs.
    pub fn install(&self, program: &Path, inside: &str) {
        self.copy(program, inside);
        self.install_libraries_of(program);
    }

    pub fn install_libraries_of(&self, program: &Path) {
        let listed = String::from_utf8(Command::new("ldd").arg(program).output().expect("ldd").stdout).expect("text");
        for library in listed.split_whitespace().filter(|word| word.starts_with('/')) {
            self.copy(library.as_ref(), library);
        }
    }

    /// A new container each time. Add the program and its arguments; [`youngest`] finds its pid on the host.
    pub fn run(&self, isolation: Isolation) -> Command {
        let mut command = Command::new("env");
        command.arg("PATH=/usr/sbin:/usr/bin:/sbin:/bin").current_dir(&self.directory);
        if isolation == Isolation::Chroot {
            command.args(["chroot", "image"]);
            return command;
        }
        if isolation == Isolation::Rootless {
            let user = Account::ID.to_string();
            crate::output_of(Command::new("chown").args(["-hR", &format!("{user}:{user}")]).arg(self.path("/")));
            command.args(["setpriv", "--reuid", &user, "--regid", &user, "--clear-groups"]);
            command.args(["unshare", "--user", "--map-root-user"]);
        }
        let (split, options) = match isolation {
            Isolation::SplitLayers => ("mount -t tmpfs none $own", ",xino=on"),
            Isolation::Rootless => (":", ",userxattr"),
            _ => (":", ""),
        };
        let script = format!(
            r#"own=$(mktemp -d -p "$PWD"); {split}; mkdir $own/upper $own/work $own/root
            mount -t overlay -o "lowerdir=$PWD/image,upperdir=$own/upper,workdir=$own/work{options}" overlay $own/root
            cd $own/root; {}
            mkdir host; pivot_root . host; exec "$@""#,
            self.setup
        );
        command.args(["unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "-ec", &script, "sh"]);
        command
    }
}

/// The end of the line of a process's descendants, where each has at most one child.
pub fn youngest(pid: u32) -> u32 {
    let mut processes = procfs::process::all_processes().expect("/proc").flatten().flat_map(|it| it.stat());
    processes.find(|it| it.ppid as u32 == pid).map_or(pid, |child| youngest(child.pid as u32))
}
