//! Puts Python frames in the place of the native frames that evaluate them.

use alloctop_core::model::LocationId;

use crate::stacks::unwind::NativeFrame;

#[derive(Clone, Copy)]
pub struct Located {
    /// `None` for a frame that is not shown.
    pub location: Option<LocationId>,
    /// See [`alloctop_ebpf::python::PythonFrame::anchor`].
    pub anchor: u64,
}

/// All three lists are innermost first. Every Python frame is kept, however early the native ones end.
pub fn merge(native: &[NativeFrame], cut: Option<LocationId>, mut python: &[Located], merged: &mut Vec<LocationId>) {
    let shown = |frames: &[Located]| frames.iter().filter_map(|frame| frame.location).collect::<Vec<_>>();
    let mut after_python = None;
    let mut group = next_group(python);
    for frame in native {
        let evaluated = match group {
            _ if frame.info.evaluates_python => python.len().min(1),
            Some((length, anchor)) if frame.stack.contains(&anchor) => length,
            _ => 0,
        };
        if evaluated == 0 {
            merged.push(frame.info.location);
            continue;
        }
        merged.extend(python[..evaluated].iter().filter_map(|frame| frame.location));
        python = &python[evaluated..];
        group = next_group(python);
        after_python = Some(merged.len());
    }
    merged.extend(cut);
    // Without a cut, frames are left over only if they run on another C stack, as a greenlet's callers do.
    let rest_at = after_python.filter(|_| cut.is_none()).unwrap_or(merged.len());
    merged.splice(rest_at..rest_at, shown(python));
    // Frames that are not shown may have taken the place of all the native ones.
    if merged.is_empty() {
        merged.extend(native.iter().map(|frame| frame.info.location));
    }
}

/// How many frames the next call of the evaluation loop runs, and its anchor.
fn next_group(python: &[Located]) -> Option<(usize, u64)> {
    python.iter().position(|frame| frame.anchor != 0).map(|last| (last + 1, python[last].anchor))
}
