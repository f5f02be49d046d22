//! Folded stacks, the input of flame graph tools: `process;outermost;…;innermost weight`.

use std::io::{self, Write};

use super::{Profile, frame_label, process_label};

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    for place in profile.weighty_places() {
        let mut line = field(process_label(profile.process(&place.site)));
        for frame in profile.frames(&place.site).iter().rev() {
            line.push(';');
            line += &field(frame_label(frame));
        }
        writeln!(out, "{line} {}", place.weight(profile.metric))?;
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
