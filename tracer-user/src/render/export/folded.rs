//! Folded stacks, the input of flame graph tools: `process;outermost;…;innermost weight`.

use std::io::{self, Write};

use alloctop_core::analysis::Profile;

use super::{frame_label, process_label};

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    write_node(profile, None, out)
}

/// `node` names the recording if there are several, and is then the outermost frame.
pub fn write_node(profile: &Profile, node: Option<&str>, out: &mut dyn Write) -> io::Result<()> {
    let root = node.map(|node| field(node.into()) + ";").unwrap_or_default();
    for merged in profile.weighty() {
        let mut line = root.clone() + &field(process_label(profile, &merged.site));
        for frame in profile.frames(&merged.site).iter().rev() {
            line.push(';');
            line += &field(frame_label(frame));
        }
        writeln!(out, "{line} {}", merged.weight(profile.metric))?;
    }
    Ok(())
}

/// The format has no quoting: `;` would split a name, and a number at its end would pass for a weight.
fn field(name: String) -> String {
    let mut name = if name.contains(';') { name.replace(';', ",") } else { name };
    let ending = name.trim_end().rsplit_once(char::is_whitespace);
    if ending.is_some_and(|(_, word)| word.parse::<f64>().is_ok()) {
        name.push('_');
    }
    name
}
