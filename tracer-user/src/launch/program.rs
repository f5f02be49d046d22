//! Finding the command, as a shell would, before anything is traced.

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{env, fmt};

use anyhow::Result;
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use super::capabilities::{self, KeptCapabilities};
use super::invoker::Invoker;

/// Everything that its process needs between fork and exec, where nothing may be allocated.
pub struct Program {
    pub(super) path: CString,
    pub(super) arguments: Vec<CString>,
    pub(super) environment: Vec<CString>,
    pub(super) invoker: Option<Invoker>,
    pub(super) kept: KeptCapabilities,
}

impl Program {
    /// `command` must not be empty.
    pub fn find(command: &[OsString]) -> Result<Self> {
        let invoker = Invoker::find()?;
        let (name, under_sudo) = (&command[0], invoker.is_some());
        let path = search(name).map_err(|cause| Unrunnable { name: name.clone(), cause, under_sudo })?;
        let replaced = invoker.as_ref().map_or(&[][..], |invoker| &invoker.variables);
        let given = capabilities::given_environment().into_iter();
        let kept = given.filter(|(name, _)| replaced.iter().all(|(other, _)| name != other));
        let variables = kept.chain(replaced.iter().map(|(name, value)| (name.into(), value.clone())));
        let entries = variables.map(|(name, value)| CString::new([name.as_bytes(), value.as_bytes()].join(&b'=')));
        Ok(Self {
            path: CString::new(path.into_os_string().into_vec())?,
            arguments: command.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<_, _>>()?,
            environment: entries.collect::<Result<_, _>>()?,
            invoker,
            kept: KeptCapabilities::find(),
        })
    }
}

fn search(name: &OsStr) -> Result<PathBuf, Errno> {
    let runnable = |path: &Path| if path.is_dir() { Err(Errno::EISDIR) } else { access(path, AccessFlags::X_OK) };
    if name.as_bytes().contains(&b'/') {
        return runnable(name.as_ref()).map(|()| name.into());
    }
    let mut cause = Errno::ENOENT;
    for directory in env::split_paths(&env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into())) {
        // An empty entry means the current directory.
        let path = Path::new(".").join(directory).join(name);
        match runnable(&path) {
            Ok(()) => return Ok(path),
            Err(error) if path.is_file() => cause = error,
            Err(_) => {}
        }
    }
    Err(cause)
}

/// A command that cannot be started.
#[derive(Debug)]
pub struct Unrunnable {
    name: OsString,
    cause: Errno,
    under_sudo: bool,
}

impl Unrunnable {
    pub fn status(&self) -> u8 {
        status_for(self.cause)
    }
}

/// What a shell exits with when exec fails.
pub(super) fn status_for(cause: Errno) -> u8 {
    if cause == Errno::ENOENT { 127 } else { 126 }
}

impl fmt::Display for Unrunnable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cause, remedy) = match self.cause {
            Errno::ENOENT if self.under_sudo => (
                "command not found",
                "sudo has a PATH of its own. Leave sudo out: alloctop then keeps your environment, and asks for \
                 root by itself.",
            ),
            Errno::ENOENT => ("command not found", "Check the name, or give the program's path."),
            other => (other.desc(), "Name an executable file, or put its interpreter first: `-- python train.py`."),
        };
        write!(f, "cannot run {}: {cause}\n  {remedy}", self.name.display())
    }
}

impl std::error::Error for Unrunnable {}
