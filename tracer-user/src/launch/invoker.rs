//! The user who ran `sudo alloctop`.

use std::env;
use std::ffi::OsString;

use alloctop_trace::os::access::User;
use anyhow::{Context, Result};
use nix::unistd::{Gid, Uid, getegid, geteuid, getgroups, setgroups, setresgid, setresuid};

use super::account::Account;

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
        let account = Account::of(user.as_raw());
        let group = id("SUDO_GID").transpose()?.or(account.as_ref().map(|account| account.group)).map(Gid::from_raw);
        let group = group.with_context(|| format!("SUDO_GID is not set, and user {user} has no account"))?;
        let mut invoker = Self { user, group, groups: vec![group], variables: Vec::new() };
        if let Some(account) = account {
            invoker.groups.extend(account.groups().into_iter().map(Gid::from_raw).filter(|&other| other != group));
            let Account { name, home, shell, .. } = account;
            let name = OsString::from(name);
            invoker.variables =
                vec![("HOME", home.into()), ("SHELL", shell.into()), ("USER", name.clone()), ("LOGNAME", name)];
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

/// Whoever ran alloctop, through sudo or not.
pub fn viewer() -> Option<User> {
    let (id, groups) = match Invoker::find().ok()? {
        Some(invoker) => (invoker.user, invoker.groups),
        None => (geteuid(), [getgroups().ok()?, vec![getegid()]].concat()),
    };
    Some(User { id: id.as_raw(), groups: groups.iter().map(|group| group.as_raw()).collect() })
}
