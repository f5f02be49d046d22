//! The roots, in the order in which they get to name what they lead to.

use std::ops::Range;

use alloctop_core::analysis::frames::is_users_python;
use foldhash::{HashMap, HashSet};

use super::native::Trust;
use super::nodes::{Flags, NodeId};
use super::paths::{self, PathId};
use super::request::Failure;
use super::walk::{Referrer, Walk};
use crate::allocators::reader::without;
use crate::elf::ThreadSlot;
use crate::runtimes::cpython::objects::{Python, RunningFrame};
use crate::runtimes::references::{Area, Keys, Label};

/// Python's roots, each by how many steps a better one may take first. An inner frame comes and goes, and a path that
/// changes between reads could not be followed over time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    MainModule = 0,
    UsersModules = 1,
    OutermostFrames = 8,
    UsersFrames = 14,
    LibraryModules = 22,
    LibraryFrames = 30,
}

const TURNS: [Turn; 6] = [
    Turn::MainModule,
    Turn::UsersModules,
    Turn::OutermostFrames,
    Turn::UsersFrames,
    Turn::LibraryModules,
    Turn::LibraryFrames,
];

/// Remembers for each file whether it is the user's.
#[derive(Default)]
pub struct UsersCode(HashMap<u64, bool>);

impl UsersCode {
    pub fn has(&mut self, python: &Python, code: u64) -> bool {
        let is_users = || python.file(code).is_some_and(|file| is_users_python(&file));
        python.file_string(code).is_some_and(|file| *self.0.entry(file).or_insert_with(is_users))
    }
}

/// Returns the libraries' native blocks, unread. Those lead into the libraries' own data, which their globals name better.
pub fn python(walk: &mut Walk) -> Result<Vec<NodeId>, Failure> {
    let Some(python) = &mut walk.python else { return Ok(Vec::new()) };
    let (modules, mut users_code, mut users_modules) = (python.modules(), UsersCode::default(), HashSet::default());
    let frame_objects = if python.frames_are_objects() { python.threads() } else { Vec::new() };
    if modules.is_empty() {
        return Err(Failure::NotRunning);
    }
    for frame in frame_objects.into_iter().flatten() {
        walk.claim(Referrer::root(paths::ROOT), frame.address, 0);
    }
    // All are found first, so that no path leads through one.
    let mut waiting: Vec<(Turn, NodeId, Keys)> = Vec::new();
    for module in modules {
        let turn = match (module.is_main, module.is_users) {
            (true, _) => Turn::MainModule,
            (_, true) => Turn::UsersModules,
            _ => Turn::LibraryModules,
        };
        let path = walk.graph.paths.child(paths::ROOT, Label::Module(module.name));
        users_modules.extend(module.is_users.then_some(module.name));
        waiting.extend(walk.add_root(path, module.dict).map(|dict| (turn, dict, Keys::Globals)));
        waiting.extend(walk.add_root(path, module.address).map(|it| (Turn::LibraryModules, it, Keys::Data)));
    }
    let mut queued: [Vec<_>; Turn::LibraryFrames as usize + 1] = Default::default();
    waiting.into_iter().for_each(|(turn, node, keys)| queued[turn as usize].push((node, keys)));
    // A variable that is rebound often would be gone after a long step, so the short ones are all taken first.
    for bulk in &mut queued[..Turn::OutermostFrames as usize] {
        walk.typed.append(bulk);
        *bulk = walk.take_bulk();
        walk.step()?;
    }
    queued[Turn::OutermostFrames as usize].append(&mut walk.typed);
    let mut followed = HashSet::default();
    for (steps, nodes) in queued.into_iter().enumerate() {
        walk.typed.extend(nodes);
        walk.step()?;
        if let Some(&turn) = TURNS.iter().find(|&&turn| turn as usize == steps) {
            frames(walk, turn, &mut users_code, &mut followed)?;
        }
    }
    walk.settle_objects()?;
    walk.first_doubtful = Some(walk.next_node());
    let Walk { graph, python, untyped, .. } = walk;
    let is_librarys =
        |node: &mut NodeId| match graph.paths.lineage(graph[*node].path).last().map(|it| graph.paths[it].label) {
            _ if graph[*node].flags.contains(Flags::HIDDEN) => true,
            Some(Label::Module(name)) => !users_modules.contains(&name),
            Some(Label::Frame(code)) => !python.as_ref().is_some_and(|python| users_code.has(python, code)),
            _ => true,
        };
    let libraries = untyped.extract_if(.., is_librarys).collect();
    walk.settle_beside_statics().map(|()| libraries)
}

/// They are read anew for each turn, and followed at once. A running thread's may be missed in their own turn.
fn frames(
    walk: &mut Walk,
    turn: Turn,
    users_code: &mut UsersCode,
    followed: &mut HashSet<RunningFrame>,
) -> Result<(), Failure> {
    walk.space.memory.expire();
    let threads = walk.python.as_ref().map(|python| python.threads()).unwrap_or_default();
    for frames in threads {
        let mut is_outermost = true;
        for frame in frames {
            let Some(python) = &mut walk.python else { return Ok(()) };
            let own_turn = match users_code.has(python, frame.code) {
                false => Turn::LibraryFrames,
                true if is_outermost => Turn::OutermostFrames,
                true => Turn::UsersFrames,
            };
            // A module's own code has no locals.
            is_outermost &=
                own_turn == Turn::LibraryFrames || python.function_name(frame.code).is_some_and(|it| it == "<module>");
            if own_turn <= turn && followed.insert(frame) {
                let references = python.running_frame(frame);
                walk.follow(Referrer::root(paths::ROOT), &references)?;
                walk.flush()?;
            }
        }
    }
    Ok(())
}

/// The data of the loaded files, and their thread-local variables.
pub fn globals(walk: &mut Walk) -> Result<(), Failure> {
    let (space, root) = (walk.space, Referrer::root(paths::ROOT));
    walk.first_of_stage = walk.next_node();
    for (index, file) in (0..).zip(&space.files.all) {
        let trust = match index {
            // A library's own allocator would claim all that it manages.
            0 if walk.python.is_none() => Trust::Buffers,
            1.. if file.binary.has_libc() => Trust::Starts,
            _ => Trust::Blocks,
        };
        let variables = std::cell::LazyCell::new(|| space.files.variables(index));
        let label = |address: u64| Label::Symbol(index, variables.global_at(address.wrapping_sub(file.bias)));
        for segment in space.files.segments.iter().filter(|it| it.file == index && it.is_writable) {
            for (words, _) in space.heap.residency.anonymous_parts(segment.range.clone()) {
                walk.scan(root, words, trust, label)?;
            }
        }
        // What a Python process has there is its libraries' business, and reading their tables takes time.
        if walk.python.is_none() {
            thread_locals(walk, index, trust)?;
        }
    }
    // A Python process has only its libraries' data there, and another census takes time.
    if walk.python.is_none() { walk.settle_with_newer() } else { walk.settle() }
}

fn thread_locals(walk: &mut Walk, index: u32, trust: Trust) -> Result<(), Failure> {
    const MAX_VARIABLES: usize = 1024;
    /// No program is loaded below this.
    const MAX_DISTANCE: u64 = 4 << 20;
    let (space, memory) = (walk.space, walk.space.memory);
    let (variables, bias) = (space.files.variables(index), space.files.all[index as usize].bias);
    // The thread's table has its length before it, and two words for each file.
    let listed = |pointer: u64, number: u64| {
        let table = memory.pointer(pointer, crate::arch::THREAD_TABLE_OFFSET)?;
        (number <= memory.word(table.wrapping_sub(16))?).then(|| memory.pointer(table, number.wrapping_mul(16)))?
    };
    let block = |pointer: u64| match variables.thread_slot {
        _ if index == 0 => pointer.checked_add_signed(variables.program_block),
        Some(ThreadSlot::Distance { slot, offset }) => {
            Some(pointer.wrapping_add(memory.field(bias, slot)?).wrapping_sub(offset))
        }
        Some(ThreadSlot::Index(slot)) => listed(pointer, memory.field(bias, slot)?),
        Some(ThreadSlot::Descriptor { slot, offset }) => {
            let argument = memory.field(bias, slot.wrapping_add(8))?;
            let is_distance = argument.cast_signed().unsigned_abs() < MAX_DISTANCE;
            if is_distance {
                Some(pointer.wrapping_add(argument).wrapping_sub(offset))
            } else {
                listed(pointer, memory.word(argument)?)
            }
        }
        None => None,
    };
    for start in space.threads.iter().filter_map(|thread| block(thread.pointer?)) {
        for (variable, place) in variables.thread_local().take(MAX_VARIABLES) {
            let words = start.wrapping_add(place.start)..start.wrapping_add(place.end);
            walk.scan(Referrer::root(paths::ROOT), words, trust, |_| Label::ThreadLocal(index, variable))?;
        }
    }
    Ok(())
}

/// The blocks that [`python`] has left unread.
pub fn libraries(walk: &mut Walk, blocks: Vec<NodeId>) -> Result<(), Failure> {
    (walk.first_of_stage, walk.untyped) = (walk.next_node(), blocks);
    walk.settle()
}

/// Stacks and unknown memory. They are full of stale words, so they get only what nothing else leads to.
pub fn the_rest(walk: &mut Walk) -> Result<(), Failure> {
    let space = walk.space;
    let stacks = || space.threads.iter().filter_map(|thread| Some((thread, thread.stack.clone()?)));
    let in_use = |is_main: bool| -> Vec<_> {
        let own = stacks().filter(|(thread, _)| thread.is_main == is_main);
        own.map(|(thread, stack)| thread.top.unwrap_or(stack.start)..stack.end).collect()
    };
    let used = stacks().filter_map(|(thread, stack)| Some(stack.start..thread.top?)).collect();
    let other = without(&space.other, &mut walk.buffers.iter().map(|(&start, &end)| start..end).collect::<Vec<_>>());
    walk.first_of_the_rest = walk.next_node();
    let operands = std::mem::take(&mut walk.operands);
    scan_areas(
        walk,
        [(Area::Operands, operands), (Area::MainStack, in_use(true)), (Area::ThreadStacks, in_use(false))],
    )?;
    scan_areas(walk, [(Area::OtherMemory, other)])?;
    scan_areas(walk, [(Area::UsedStack, used)])
}

/// A word that only points into a block, as half of an old pointer may, yields to any of them that has its start.
fn scan_areas(walk: &mut Walk, areas: impl IntoIterator<Item = (Area, Vec<Range<u64>>)>) -> Result<(), Failure> {
    let space = walk.space;
    for (area, ranges) in areas {
        walk.first_of_stage = walk.next_node();
        for (words, _) in ranges.into_iter().flat_map(|range| space.heap.residency.anonymous_parts(range)) {
            walk.scan(Referrer::root(paths::ROOT), words, Trust::Blocks, |_| Label::Area(area))?;
        }
        walk.settle_starts()?;
    }
    walk.settle()
}

pub fn unreached_path(walk: &mut Walk) -> PathId {
    walk.graph.paths.child(paths::ROOT, Label::Area(Area::Unreached))
}
