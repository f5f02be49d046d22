//! The user who ran `sudo alloctop`.

use std::env;
use std::ffi::{CString, OsString};

use anyhow::{Context, Result};
use nix::unistd::{Gid, Uid, User, geteuid, getgrouplist, setgroups, setresgid, setresuid};

pub struct Invoker {
    pub user: Uid,
    pub group: Gid,
    pub groups: Vec<Gid>,
    /// Those that sudo set for root, as they are for this user.
    pub variables: Vec<(&'static str, OsString)>,
}

impl Invoker {
    /// `None` unless sudo made another user root.
    pub fn find() -> Result<Option<Self>> {
        let id = |name| env::var(name).ok().map(|id| id.parse().with_context(|| format!("{name} is not a number")));
        let user = id("SUDO_UID").filter(|_| geteuid().is_root()).transpose()?;
        let Some(user) = user.map(Uid::from_raw).filter(|user| !user.is_root()) else { return Ok(None) };
        // A container may have no entry for the user.
        let account = User::from_uid(user).ok().flatten();
        let group = id("SUDO_GID").transpose()?.map(Gid::from_raw).or(account.as_ref().map(|account| account.gid));
        let group = group.with_context(|| format!("SUDO_GID is not set, and user {user} has no account"))?;
        let mut invoker = Self { user, group, groups: vec![group], variables: Vec::new() };
        if let Some(User { name, dir, shell, .. }) = account {
            invoker.groups = getgrouplist(&CString::new(&*name)?, group).context("cannot list the user's groups")?;
            let name = OsString::from(name);
            invoker.variables =
                vec![("HOME", dir.into()), ("SHELL", shell.into()), ("USER", name.clone()), ("LOGNAME", name)];
        }
        Ok(Some(invoker))
    }

    /// Gives up root for good. It allocates nothing, so a forked child may call it.
    pub fn assume(&self) -> nix::Result<()> {
        setgroups(&self.groups)?;
        setresgid(self.group, self.group, self.group)?;
        setresuid(self.user, self.user, self.user)
    }
}
