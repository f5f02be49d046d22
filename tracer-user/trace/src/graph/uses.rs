//! The lines of the user's code that use a holder's name.
//!
//! Code objects tell which functions have the name, and which lines those have. Their source tells on which of the lines
//! it stands, since running code is rewritten in ways that differ with each version of Python.

use std::io::Read;
use std::sync::Arc;

use alloctop_core::model::Uses;
use foldhash::HashMap;
use itertools::Itertools;

use super::names::Names;
use crate::os::access::{Root, reopen};
use crate::runtimes::references::Label;

const MAX_SOURCE_BYTES: u64 = 2 << 20;
const MAX_SOURCES: usize = 16;
const MAX_FUNCTIONS: usize = 64;
const MAX_LINES: usize = 8;

pub struct Sources {
    root: Option<Arc<Root>>,
    lines: HashMap<String, Vec<String>>,
}

impl Sources {
    pub fn of(pid: u32) -> Self {
        Self { root: Root::of(pid), lines: HashMap::default() }
    }

    /// Of the last of some steps that the user's code has a name for.
    pub fn uses(&mut self, names: &Names, steps: &[Label]) -> Option<Uses> {
        let python = names.python?;
        steps.iter().enumerate().rev().find_map(|(depth, &label)| {
            let name = names.of_step(label).filter(|name| !["self", "cls"].contains(&&**name))?;
            let address = match label {
                Label::Global(it)
                | Label::Attribute(it)
                | Label::Local(it)
                | Label::Closure(it)
                | Label::Default(it) => it,
                // A slot's name is the text of a string, which follows that string's header.
                Label::Member(text) => python.string_with_text(text),
                _ => return None,
            };
            // A local is its function's alone, and a library's global is not the user's of that name.
            let functions = match (label, depth.checked_sub(1).map(|before| steps[before])) {
                (Label::Local(_), Some(Label::Frame(code))) => {
                    names.users_names.get(&address)?.contains(&code).then(|| vec![code])?
                }
                (Label::Global(_), _) => {
                    let has_no_such_local = |code: &&u64| !python.slot_names(**code).contains(&address);
                    names.users_names.get(&address)?.iter().filter(has_no_such_local).copied().collect()
                }
                _ => names.users_names.get(&address)?.clone(),
            };
            let mut lines = Vec::new();
            for code in functions.into_iter().take(MAX_FUNCTIONS) {
                let Some((file, numbers)) = python.file(code).zip(python.lines(code)) else { continue };
                let source = self.read(&file);
                let rank = |number: u32| rank(source.get((number as usize).checked_sub(1)?)?, &name, label);
                lines.extend(numbers.into_iter().filter_map(|number| Some((rank(number)?, file.clone(), number))));
            }
            let lines = lines.into_iter().sorted().map(|(_, file, number)| (file, number)).unique();
            Some(Uses { name, lines: lines.take(MAX_LINES).collect() })
        })
    }

    /// Empty if the process itself could not read it.
    fn read(&mut self, path: &str) -> &[String] {
        if self.lines.len() >= MAX_SOURCES && !self.lines.contains_key(path) {
            self.lines.clear();
        }
        self.lines.entry(path.into()).or_insert_with(|| {
            let mut bytes = Vec::new();
            let file = self.root.as_ref().and_then(|root| reopen(&root.find_as_owner(path.as_ref())?.0).ok());
            file.into_iter().for_each(|file| _ = file.take(MAX_SOURCE_BYTES).read_to_end(&mut bytes));
            String::from_utf8_lossy(&bytes).lines().map(String::from).collect()
        })
    }
}

/// `None` unless the line has the name. One that calls it, indexes it or adds to it comes first.
fn rank(line: &str, name: &str, label: Label) -> Option<u8> {
    let (code, is_in_word) = (line.split('#').next()?, |it: char| it.is_alphanumeric() || it == '_');
    let sides = code.match_indices(name).map(|(at, _)| (&code[..at], &code[at + name.len()..]));
    let uses = sides.filter(|(before, after)| !before.ends_with(is_in_word) && !after.starts_with(is_in_word));
    let uses = uses.filter(|(before, _)| ['"', '\''].iter().all(|&quote| before.matches(quote).count() % 2 == 0));
    let fits = |before: &str| match label {
        Label::Attribute(_) | Label::Member(_) => before.ends_with('.'),
        Label::Global(_) => true,
        _ => !before.ends_with('.'),
    };
    let works_on_it = |before: &str, after: &str| {
        (after.starts_with(['.', '[', '(']) || after.trim_start().starts_with("+=")) && !before.ends_with("def ")
    };
    uses.filter(|(before, _)| fits(before)).map(|(before, after)| u8::from(!works_on_it(before, after))).min()
}
