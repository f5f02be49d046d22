//! Reading the JSON report.

use std::ops::Deref;
use std::path::Path;

use serde_json::Value;

/// Index it like the document: `report["lost_events"]`.
#[derive(Debug, PartialEq)]
pub struct Report(pub Value);

impl Report {
    pub fn parse(json: &[u8]) -> Self {
        let start = String::from_utf8_lossy(&json[..json.len().min(500)]);
        Self(serde_json::from_slice(json).unwrap_or_else(|error| panic!("not JSON ({error}): {start}")))
    }

    pub fn read(path: &Path) -> Self {
        Self::parse(&std::fs::read(path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display())))
    }

    /// What `alloctop report` makes of these recordings and flags.
    pub fn replay(arguments: impl IntoIterator<Item: AsRef<std::ffi::OsStr>>) -> Self {
        Self::parse(crate::stdout_of(crate::alloctop().args(["report", "--format", "json"]).args(arguments)).as_bytes())
    }

    pub fn processes(&self) -> &[Value] {
        list(self, "processes")
    }

    /// The first process with this pid.
    pub fn process(&self, pid: u32) -> &Value {
        let found = self.processes().iter().find(|process| process["pid"] == pid);
        found.unwrap_or_else(|| panic!("pid {pid} is not among {:#}", self["processes"]))
    }

    pub fn notices(&self) -> impl DoubleEndedIterator<Item = &str> {
        list(self, "notices").iter().map(|notice| notice["text"].as_str().expect("a notice has a text"))
    }

    pub fn has_notice(&self, words: &str) -> bool {
        self["notices"].to_string().contains(words)
    }

    #[track_caller]
    pub fn assert_notice(&self, words: &str) {
        assert!(self.has_notice(words), "no {words:?} in {:#}", self["notices"]);
    }

    pub fn sites(&self) -> &[Value] {
        list(self, "sites")
    }

    /// A process's sites of one kind.
    pub fn sites_of(&self, pid: u32, kind: &str) -> Vec<&Value> {
        self.sites().iter().filter(|site| site["pid"] == pid && site["kind"] == kind).collect()
    }

    /// The sites of one kind, in any process, that have a frame of this function. A C++ function's parameters may
    /// be left off.
    pub fn sites_in(&self, function: &str, kind: &str) -> Vec<&Value> {
        let is_it =
            |name: &&str| name.strip_prefix(function).is_some_and(|rest| rest.is_empty() || rest.starts_with('('));
        self.sites().iter().filter(|site| site["kind"] == kind && functions(site).iter().any(is_it)).collect()
    }
}

impl Deref for Report {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

fn list<'a>(object: &'a Value, field: &str) -> &'a [Value] {
    object[field].as_array().unwrap_or_else(|| panic!("{field} is not a list"))
}

pub fn frames(site: &Value) -> &[Value] {
    list(site, "frames")
}

/// The names in a site's stack, innermost first.
pub fn functions(site: &Value) -> Vec<&str> {
    frames(site).iter().map(|frame| frame["function"].as_str().expect("a frame has a name")).collect()
}

/// A field that must have been measured.
pub fn number(object: &Value, field: &str) -> u64 {
    object[field].as_u64().unwrap_or_else(|| panic!("{field} is not a number in {object:#}"))
}

pub fn sum<'a>(objects: impl IntoIterator<Item = &'a Value>, field: &str) -> u64 {
    objects.into_iter().map(|object| number(object, field)).sum()
}
