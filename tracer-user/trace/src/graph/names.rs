//! Puts paths and types into words. Only names in the program get there, and never the job's data.

use foldhash::{HashMap, HashSet};

use super::files::Files;
use super::nodes::{BLOCK, FIRST_NATIVE_TYPE, Graph, TypeId};
use super::roots::UsersCode;
use crate::os::memory::Memory;
use crate::runtimes::cpython::objects::{Python, is_main};
use crate::runtimes::references::{Area, Builtin, Label};
use crate::stacks::demangle;

const ELEMENT: &str = "[…]";
const MAX_USERS_CODE: usize = 1 << 15;
const MAX_DEMANGLED: usize = 1 << 12;

/// The plain form of each mangled name that has been shown.
pub type Demangled = HashMap<String, String>;

pub struct Names<'a> {
    pub python: Option<&'a Python<'a>>,
    memory: &'a Memory<'a>,
    files: &'a Files<'a>,
    graph: &'a Graph,
    demangled: &'a mut Demangled,
    /// For the address of each name in the user's code, the code objects that have it.
    pub users_names: HashMap<u64, Vec<u64>>,
    /// The attributes that some library's code names. Any other may have been made from data, with `setattr`.
    library_names: HashSet<u64>,
}

impl<'a> Names<'a> {
    pub fn new(
        python: Option<&'a Python<'a>>,
        (memory, files): (&'a Memory<'a>, &'a Files<'a>),
        graph: &'a Graph,
        demangled: &'a mut Demangled,
    ) -> Self {
        let (mut users_names, mut users_code) = (HashMap::<_, Vec<_>>::default(), UsersCode::default());
        if let Some(python) = python {
            for &code in graph.code_objects.iter().filter(|&&code| users_code.has(python, code)).take(MAX_USERS_CODE) {
                python.names_in(code).into_iter().for_each(|name| users_names.entry(name).or_default().push(code));
            }
        }
        Self { python, memory, files, graph, demangled, users_names, library_names: HashSet::default() }
    }

    /// Looks up together what these labels and types will need.
    pub fn prepare(&mut self, labels: impl Iterator<Item = Label>, types: impl Iterator<Item = TypeId>) {
        let (mut attributes, mut mangled) = (HashSet::default(), Vec::new());
        for label in labels {
            match label {
                Label::Attribute(name) if !self.is_in_code(name) => _ = attributes.insert(name),
                _ => mangled.extend(self.symbol(label)),
            }
        }
        let mut code =
            self.python.iter().flat_map(|python| self.graph.code_objects.iter().map(|&it| python.names_in(it)));
        while let Some(names) = (!attributes.is_empty()).then(|| code.next()).flatten() {
            self.library_names.extend(names.into_iter().filter(|name| attributes.remove(name)));
        }
        mangled.extend(types.filter_map(|class| self.native_type(class)));
        mangled.retain(|name| (name.starts_with("_Z") || name.starts_with("_R")) && !self.demangled.contains_key(name));
        mangled.sort_unstable();
        mangled.dedup();
        if !mangled.is_empty() && self.demangled.len() < MAX_DEMANGLED {
            let plain = demangle(&mangled).unwrap_or_else(|| mangled.clone());
            self.demangled.extend(mangled.into_iter().zip(plain));
        }
    }

    fn is_in_code(&self, name: u64) -> bool {
        self.users_names.contains_key(&name) || self.library_names.contains(&name)
    }

    fn symbol(&self, label: Label) -> Option<String> {
        let (Label::Symbol(file, Some(index)) | Label::ThreadLocal(file, index)) = label else { return None };
        self.files.variables(file).name(&self.files.all[file as usize].binary.image, index)
    }

    fn native_type(&self, class: TypeId) -> Option<String> {
        self.graph.native_types.get(usize::from(class.checked_sub(FIRST_NATIVE_TYPE)?)).map(|name| format!("_Z{name}"))
    }

    fn plain(&self, name: String) -> String {
        let plain = self.demangled.get(&name).unwrap_or(&name);
        plain.split_once(" [clone ").map_or(&**plain, |(name, _)| name).into()
    }

    pub fn of_type(&self, class: TypeId) -> String {
        let in_python = || self.python?.type_names.get_index(class.into()).cloned();
        let name = self.native_type(class).map(|name| self.plain(name)).or_else(in_python);
        name.filter(|_| class != BLOCK).unwrap_or_else(|| "malloc block".into())
    }

    /// The name that a step has in the program.
    pub fn of_step(&self, label: Label) -> Option<String> {
        match label {
            Label::Attribute(name) => self.python?.name(name).filter(|_| self.is_in_code(name)),
            Label::Global(name) | Label::Local(name) | Label::Closure(name) | Label::Default(name) => {
                self.python?.identifier(name)
            }
            Label::Member(name) => self.memory.name(name),
            _ => None,
        }
    }

    /// `text` is what comes before the steps.
    pub fn of_path(&self, mut text: String, steps: impl IntoIterator<Item = Label>) -> String {
        let mut is_in_frame = false;
        for label in steps {
            let dot = if text.is_empty() { "" } else { "." };
            text += &match (label, self.of_step(label)) {
                (Label::Global(_), Some(name)) if is_in_frame => format!(" global {name}"),
                (Label::Local(_), name) => format!(" local {}", name.as_deref().unwrap_or("…")),
                (Label::Temporary, _) => " temporary".into(),
                (Label::Closure(_), Some(name)) => format!("() closure {name}"),
                (Label::Default(_), Some(name)) => format!("() default {name}"),
                (_, Some(name)) => format!("{dot}{name}"),
                (Label::Module(name), _) => {
                    self.python.and_then(|it| it.name(name)).filter(|it| !is_main(it)).unwrap_or_default()
                }
                (Label::Class(class), _) => self.of_type(class),
                (Label::Frame(code), _) => {
                    let function = self.python.and_then(|it| it.function_name(code)).unwrap_or_else(|| "…".into());
                    format!("{}{function}()", if text.is_empty() { "" } else { " → " })
                }
                (Label::Builtin(name), _) => format!("{dot}{}", builtin(name)),
                (Label::Symbol(file, _), _) => self.symbol(label).map(|name| self.plain(name)).unwrap_or_else(|| {
                    let path = &self.files.all[file as usize].binary.image.path;
                    format!("(the data of {})", path.rsplit('/').next().unwrap_or(path))
                }),
                (Label::ThreadLocal(..), _) => {
                    format!("thread-local {}", self.symbol(label).map(|name| self.plain(name)).unwrap_or_default())
                }
                (Label::Area(area), _) => of_area(area).into(),
                (Label::Deeper, _) => ".…".into(),
                _ => ELEMENT.into(),
            };
            is_in_frame = matches!(label, Label::Frame(_));
        }
        text
    }
}

fn builtin(name: Builtin) -> &'static str {
    match name {
        Builtin::Args => "args",
        Builtin::Traceback => "__traceback__",
        Builtin::Context => "__context__",
        Builtin::Cause => "__cause__",
        Builtin::Globals => "__globals__",
    }
}

fn of_area(area: Area) -> &'static str {
    match area {
        Area::MainStack => "(the main thread's stack)",
        Area::ThreadStacks => "(other threads' stacks)",
        Area::Operands => "(the operands of running functions)",
        Area::UsedStack => "(registers, or calls that have returned)",
        Area::OtherMemory => "(memory outside malloc)",
        Area::Unreached => "(nothing)",
    }
}
