//! Parses the lines of `/proc/PID/maps`.
//!
//! procfs's parser fails the whole file on a path that is not UTF-8, and panics on some that begin with `/SYSV`.
//! Targets choose these paths.

use std::ops::Range;

/// Major and minor.
pub type Device = (u64, u64);

pub struct MapsLine<'a> {
    pub range: Range<u64>,
    pub permissions: &'a str,
    pub file_offset: u64,
    pub device: Device,
    pub inode: u64,
    pub name: &'a [u8],
}

pub fn parse(line: &[u8]) -> Option<MapsLine<'_>> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let pair = |text: &str, separator| text.split_once(separator).and_then(|(one, other)| hex(one).zip(hex(other)));
    Some(MapsLine {
        range: pair(text()?, '-').map(|(start, end)| start..end)?,
        permissions: text()?,
        file_offset: hex(text()?)?,
        device: pair(text()?, ':')?,
        inode: text()?.parse().ok()?,
        name: fields.next().unwrap_or_default().trim_ascii_start(),
    })
}
