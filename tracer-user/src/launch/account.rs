//! Looks a user up without the C library, which in a static binary would load the host's NSS modules and may crash.
//!
//! The system's own programs are asked, since only they know a cluster's LDAP users. A bare container has just the
//! files.

use std::fs;
use std::path::Path;
use std::process::Command;

#[derive(Debug, PartialEq, Eq)]
pub struct Account {
    pub name: String,
    pub group: u32,
    pub home: String,
    pub shell: String,
}

impl Account {
    pub fn of(user: u32) -> Option<Self> {
        Self::among(&ask("getent", &["passwd", &user.to_string()]).or_else(|| read("/etc/passwd"))?, user)
    }

    fn among(passwd: &str, user: u32) -> Option<Self> {
        rows(passwd).find_map(|[name, _, id, group, _, home, shell]| {
            let group = group.parse().ok().filter(|_| id.parse() == Ok(user))?;
            Some(Self { name: name.into(), group, home: home.into(), shell: shell.into() })
        })
    }

    /// Those that it is a member of.
    pub fn groups(&self) -> Vec<u32> {
        match ask("id", &["-G", "--", &self.name]) {
            Some(listed) => listed.split_whitespace().filter_map(|id| id.parse().ok()).collect(),
            None => self.groups_among(&read("/etc/group").unwrap_or_default()),
        }
    }

    fn groups_among(&self, groups: &str) -> Vec<u32> {
        let joined = rows(groups).filter(|[.., members]: &[&str; 4]| members.split(',').any(|it| it == self.name));
        joined.filter_map(|[_, _, id, _]| id.parse().ok()).collect()
    }
}

fn rows<const FIELDS: usize>(table: &str) -> impl Iterator<Item = [&str; FIELDS]> {
    let lines = table.lines().filter(|line| !line.starts_with('#'));
    lines.filter_map(|line| line.split(':').collect::<Vec<_>>().try_into().ok())
}

/// We are root, so neither the user's PATH nor the rest of their environment is used.
fn ask(program: &str, arguments: &[&str]) -> Option<String> {
    let run = |directory| Command::new(Path::new(directory).join(program)).args(arguments).env_clear().output().ok();
    let output = ["/usr/bin", "/bin", "/run/current-system/sw/bin"].into_iter().find_map(run)?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into())
}

fn read(path: &str) -> Option<String> {
    fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_files_are_read_past_comments_and_damage() {
        let passwd =
            "#old:x:1000:1::/:\nbroken\n+::::::\nan:x:100:5::/:\nann:x:1000:50:Ann, room 4:/home/ann:/bin/zsh\n";
        let ann = Account::among(passwd, 1000).unwrap();
        assert_eq!(ann, Account { name: "ann".into(), group: 50, home: "/home/ann".into(), shell: "/bin/zsh".into() });
        assert_eq!(Account::among(passwd, 10), None);
        assert_eq!(ann.groups_among("a:x:1:ann\nb:x:2:anna,jo\n#c:x:3:ann\nd:x:4:jo,ann\nann:x:5:\ne:x::ann"), [1, 4]);
    }
}
