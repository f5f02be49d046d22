//! Whose code a frame is, and stacks folded so that the user's own code leads.

use std::borrow::Cow;
use std::hash::{BuildHasher, Hash, Hasher};

use crate::format::safe;
use crate::model::{FrameKind, LocationId, Module, StackId, Stacks};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    User,
    Library,
    /// The interpreter passing a call from one Python frame to the next.
    Plumbing,
}

/// Which frames a stack leaves out. The mark of a cut always stays.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Folding {
    /// Show every frame
    None,
    /// Leave out the Python interpreter's own frames
    #[default]
    Plumbing,
    /// Also leave out libraries, but for the call that the user's code made
    Libraries,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShownFrame<'a> {
    pub kind: FrameKind,
    /// `module+0xoffset` where there is no symbol.
    pub function: Cow<'a, str>,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    pub module: Option<&'a Module>,
    pub origin: Origin,
    pub location: LocationId,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShownStack<'a> {
    /// Innermost first; never empty.
    pub frames: Vec<ShownFrame<'a>>,
    /// Python was importing a module.
    pub importing: bool,
}

/// What makes two frames the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FrameKey<'a> {
    kind: FrameKind,
    function: &'a str,
    file: Option<&'a str>,
    pub line: Option<u32>,
    module: Option<&'a str>,
}

impl FrameKey<'_> {
    /// As it is in any run, wherever the code is installed.
    pub fn portable(self) -> Self {
        // Code outside any module is named by its address, which is new in every run.
        let function = if self.function.starts_with("[unknown]+") { "" } else { self.function };
        Self { function, file: self.file.map(short_path), module: self.module.map(file_name), ..self }
    }
}

/// Stands in for the frames themselves: among a million stacks, two collide once in forty million traces.
pub fn digest<'a>(frames: impl IntoIterator<Item = FrameKey<'a>>) -> u64 {
    let mut hasher = foldhash::quality::FixedState::with_seed(0).build_hasher();
    frames.into_iter().for_each(|frame| frame.hash(&mut hasher));
    hasher.finish()
}

/// What makes two stacks one entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Grouping {
    /// The same frames
    #[default]
    Stack,
    /// The same innermost line of the user's code
    Line,
}

impl ShownFrame<'_> {
    /// Of a stack's frames, the innermost with the lowest rank is the one to blame.
    pub fn blame_rank(&self) -> u8 {
        match (self.origin, self.kind) {
            (Origin::User, FrameKind::Python) => 0,
            (Origin::User, _) if self.file.is_some() => 1,
            (Origin::User, _) => 2,
            (Origin::Library, FrameKind::Python) => 3,
            (_, FrameKind::Native) if !self.only_passes_on() => 4,
            _ => 5,
        }
    }

    /// Whether it is in an allocator or a runtime library, which takes memory only because its caller asks.
    pub fn only_passes_on(&self) -> bool {
        const GO_BETWEENS: [&str; 9] =
            ["libc.", "libc-", "ld-", "libstdc++", "libc++", "libc10.", "libjemalloc", "libtcmalloc", "libmimalloc"];
        self.module.is_some_and(|module| GO_BETWEENS.iter().any(|name| module.name().starts_with(name)))
    }

    pub fn key(&self) -> FrameKey<'_> {
        let Self { kind, file, line, .. } = *self;
        FrameKey { kind, function: &self.function, file, line, module: self.module.map(|module| &*module.path) }
    }

    /// The frame in few columns, with its place first since C++ names are long: `data.py:33 load`. Safe to print.
    pub fn label(&self) -> String {
        let function = &self.function;
        let label = match (self.file, self.unnamed_module()) {
            (Some(file), _) => format!("{} {function}", self.at_line(file_name(file))),
            (None, Some(module)) => format!("{function} ({module})"),
            (None, None) => function.to_string(),
        };
        safe(&label).into()
    }

    /// Its source line if that is known, else its module. Safe to print.
    pub fn whereabouts(&self) -> String {
        // A library's file is known by its path inside the library.
        let inside = |file: &str| {
            let in_rust = file.strip_prefix("/rustc/").and_then(|rest| rest.split_once('/'));
            self.at_line(in_rust.or_else(|| file.rsplit_once("-packages/")).map_or(file, |(_, inside)| inside))
        };
        safe(&self.file.map(inside).or(self.unnamed_module().map(String::from)).unwrap_or_default()).into()
    }

    /// The name of its module, unless `function` has that already.
    pub fn unnamed_module(&self) -> Option<&str> {
        self.module.map(Module::name).filter(|name| !self.function.starts_with(name))
    }

    fn at_line(&self, file: &str) -> String {
        self.line.map_or_else(|| file.into(), |line| format!("{file}:{line}"))
    }

    pub fn is_import_machinery(&self) -> bool {
        self.file.is_some_and(|file| file.starts_with("<frozen importlib._bootstrap"))
    }
}

impl<'a> ShownStack<'a> {
    /// The frame to blame: the user's innermost Python line, else their innermost native frame, else the nearest
    /// thing to those.
    pub fn lead(&self) -> &ShownFrame<'a> {
        &self.frames[self.lead_depth()]
    }

    /// How many frames lie inside the one to blame.
    pub fn lead_depth(&self) -> usize {
        (0..self.frames.len()).min_by_key(|&depth| self.frames[depth].blame_rank()).unwrap_or(0)
    }

    /// The frames that tell one entry from another.
    pub fn grouped(&self, grouping: Grouping) -> &[ShownFrame<'a>] {
        match grouping {
            Grouping::Stack => &self.frames,
            Grouping::Line => std::slice::from_ref(self.lead()),
        }
    }

    /// Why frames are missing, if any are.
    pub fn cut(&self) -> Option<&str> {
        self.frames.iter().find(|frame| frame.kind == FrameKind::Cut).map(|frame| &*frame.function)
    }
}

impl Stacks {
    /// The frames of a stack, as every view and export shows them.
    pub fn show(&self, stack: StackId, folding: Folding) -> ShownStack<'_> {
        let mut frames = Vec::new();
        for location in self.walk(stack) {
            self.push_frames(location, &mut frames);
        }
        let importing = frames.iter().any(ShownFrame::is_import_machinery);
        mark_plumbing(&mut frames);
        if folding != Folding::None {
            frames.retain(|frame| frame.origin != Origin::Plumbing);
        }
        if folding == Folding::Libraries {
            fold_libraries(&mut frames);
        }
        ShownStack { frames, importing }
    }

    /// The frames of one location, innermost first; never empty. The interpreter's and `_start` are not the user's.
    pub fn frames_at(&self, location: LocationId) -> Vec<ShownFrame<'_>> {
        let mut frames = Vec::new();
        self.push_frames(location, &mut frames);
        mark_plumbing(&mut frames);
        frames
    }

    fn push_frames<'a>(&'a self, id: LocationId, shown: &mut Vec<ShownFrame<'a>>) {
        let location = &self.locations[id];
        let module = location.module.map(|module| &self.modules[module]);
        let mut push = |kind, function, file, line| {
            let origin = origin_of(kind, file, module);
            shown.push(ShownFrame { kind, function, file, line, module, origin, location: id });
        };
        if location.frames.is_empty() {
            let name = format!("{}+{:#x}", module.map_or("[unknown]", Module::name), location.offset);
            push(FrameKind::Native, name.into(), None, None);
        }
        for frame in &location.frames {
            push(frame.kind, Cow::Borrowed(&*frame.function), frame.file.as_deref(), frame.line);
        }
    }
}

/// The part of a source path that is the same wherever the code is installed.
pub fn short_path(path: &str) -> &str {
    path.rsplit_once("-packages/").map_or(file_name(path), |(_, inside)| inside)
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn origin_of(kind: FrameKind, file: Option<&str>, module: Option<&Module>) -> Origin {
    let users = match kind {
        FrameKind::Python => file.is_some_and(is_users_python),
        FrameKind::Native => module.is_some_and(is_users_module) && !file.is_some_and(is_toolchain),
        FrameKind::Cut => false,
    };
    if users { Origin::User } else { Origin::Library }
}

fn is_installed(path: &str) -> bool {
    ["/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3"].iter().any(|part| path.contains(part))
}

pub fn is_users_python(file: &str) -> bool {
    // Other names in angle brackets are frozen modules, or code that libraries generate.
    let typed = ["<stdin>", "<python-input", "<ipython-input"].iter().any(|start| file.starts_with(start));
    typed || !(file.starts_with('<') || is_installed(file))
}

fn is_users_module(module: &Module) -> bool {
    let directory = module.path.rsplit_once('/').map_or("", |(directory, _)| directory);
    let system = ["/usr/lib", "/lib"].iter().any(|start| directory.starts_with(start))
        || ["/lib", "/lib64"].iter().any(|end| directory.ends_with(end));
    !(system || is_installed(&module.path) || is_only_python(module))
}

/// Headers and standard libraries that get compiled into the user's own binaries.
fn is_toolchain(file: &str) -> bool {
    ["/usr/include/", "/usr/lib/", "/rustc/"].iter().any(|start| file.starts_with(start))
        || file.contains("/include/c++/")
}

/// False for a program that embeds the interpreter, whose own functions must not be folded with it.
fn is_only_python(module: &Module) -> bool {
    module.interpreter && module.name().trim_start_matches("lib").starts_with("python")
}

fn is_interpreter_frame(frame: &ShownFrame) -> bool {
    const CALL_PATHS: [&str; 14] = [
        "Py",
        "_Py",
        "py",
        "slot_",
        "builtin_",
        "method_",
        "cfunction_",
        "type_call",
        "gen_",
        "run_",
        "object_",
        "function_code",
        "call_function",
        "do_call",
    ];
    frame.module.filter(|module| module.interpreter).is_some_and(|module| {
        is_only_python(module)
            || frame.function.starts_with(module.name())
            || frame.function.contains("vectorcall")
            || CALL_PATHS.iter().any(|start| frame.function.starts_with(start))
    })
}

/// The interpreter's innermost frames stay, since they tell what kind of object was made, and so does the first
/// frame of the thread, which shows that the stack is whole.
fn mark_plumbing(frames: &mut [ShownFrame]) {
    let has_python = frames.iter().any(|frame| frame.kind == FrameKind::Python);
    let making_object = frames.iter().take_while(|frame| is_interpreter_frame(frame)).count();
    let last = frames.len() - 1;
    for (depth, frame) in frames.iter_mut().enumerate() {
        if is_interpreter_frame(frame) {
            let folds = has_python && depth >= making_object && depth < last;
            frame.origin = if folds { Origin::Plumbing } else { Origin::Library };
        }
    }
    if frames[last].function == "_start" {
        frames[last].origin = Origin::Library;
    }
}

fn fold_libraries(frames: &mut Vec<ShownFrame>) {
    let Some(first_users) = frames.iter().position(|frame| frame.origin == Origin::User) else { return };
    let mut depths = 1..;
    frames.retain(|frame| {
        depths.next() == Some(first_users) || frame.origin == Origin::User || frame.kind == FrameKind::Cut
    });
}
