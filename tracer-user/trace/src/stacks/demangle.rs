//! Undoes the mangling of a few names, in a [sandbox](super::sandbox), since a short name can take hours.

use std::time::Duration;

use super::sandbox::Sandbox;

const MAX_CPU: Duration = Duration::from_secs(1);
const MAX_NAME_BYTES: usize = 200;

/// `None` if that failed. A name that is not mangled stays as it is.
pub fn demangle(names: &[String]) -> Option<Vec<String>> {
    let one = |name: String| {
        let plain = addr2line::demangle_auto(name.into(), None).replace("[abi:cxx11]", "");
        plain[..plain.floor_char_boundary(MAX_NAME_BYTES)].to_owned()
    };
    let mut helper = Sandbox::start(|| move |names: Vec<String>, _| Vec::from_iter(names.into_iter().map(one))).ok()?;
    helper.ask(&names, &[], MAX_CPU).ok().map(|(names, _)| names)
}
