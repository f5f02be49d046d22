//! The sentences of a finding.

use super::units::{foreign, number, percent, size, speed, time_range};
use super::{devices, holders, remedies, sites};
use crate::analysis::thresholds::AGREEMENT;
use crate::diagnosis::{Activity, Cause, Claim, Doubt, Evidence, Finding, Gain, Keeper, Role};
use crate::format::{count, counted, duration};
use crate::model::{Category, Copies, HeapFigures, Mode, Pins, StackId, Stacks};

/// All of it is safe to print.
pub struct Sentences {
    pub summary: String,
    pub evidence: Vec<String>,
    /// What each related stack did: "pushed the top of the heap up by ~480 MiB".
    pub related: Vec<(StackId, String)>,
    pub advice: Vec<String>,
    pub doubt: Option<String>,
}

pub fn sentences(stacks: &Stacks, finding: &Finding) -> Sentences {
    let doubts: Vec<_> = finding.doubts.iter().map(|&it| doubt(finding, it)).collect();
    Sentences {
        summary: summary(stacks, finding),
        evidence: finding.evidence.iter().map(|it| evidence(stacks, finding, it)).collect(),
        related: finding.related.iter().map(|&(stack, it)| (stack, role(it))).collect(),
        advice: finding.remedies.iter().map(|&it| remedies::advice(it, finding)).collect(),
        doubt: (!doubts.is_empty()).then(|| doubts.join(" ")),
    }
}

/// For a heading.
pub fn title(cause: Cause) -> &'static str {
    match cause {
        Cause::Leak => "Leak",
        Cause::Fragmentation => "Fragmentation",
        Cause::CopyOnWrite => "Copy-on-write",
        Cause::Duplicated => "Duplicated data",
        Cause::GcCycles => "Garbage in cycles",
        Cause::SharedMemory => "Shared memory piling up",
        Cause::HugePages => "Sparse huge pages",
        Cause::BoundedCache => "Bounded cache",
        Cause::Unexplained => "Unexplained growth",
        Cause::Retained => "Retained",
        Cause::FirstTouch => "First touch",
        Cause::FileCache => "File cache",
        Cause::Churn => "Churn",
        Cause::OutOfMemory => "Out of device memory",
        Cause::PinnedMemory => "Pinned host memory",
    }
}

/// ` at data.py:33 (load)`, or nothing.
pub(super) fn at(stacks: &Stacks, finding: &Finding) -> String {
    finding.stack.map(|stack| format!(" at {}", sites::name(stacks, stack))).unwrap_or_default()
}

/// `pid 7`, or `16 processes`.
pub(super) fn who(pid: u32, processes: usize) -> String {
    if processes == 1 { format!("pid {pid}") } else { counted(processes as u64, "process") }
}

pub(super) fn mostly(category: Option<Category>) -> String {
    category.map(|category| format!(", mostly in {}", category.names().phrase)).unwrap_or_default()
}

pub fn summary(stacks: &Stacks, finding: &Finding) -> String {
    let keeper = finding.keeper.as_ref().map(|it| format!(" {}", holders::keeper(it, finding.device().is_some())));
    claim(stacks, finding) + &keeper.unwrap_or_default()
}

fn claim(stacks: &Stacks, finding: &Finding) -> String {
    let (all, rate) = (size(finding.bytes as f64), speed(finding.bytes_per_second.unwrap_or(0.0)));
    let (at, line) = (at(stacks, finding), finding.stack.map(|stack| sites::name(stacks, stack)).unwrap_or_default());
    let if_growing = |words: &str| finding.bytes_per_second.map(|_| format!(", {words} ~{rate}")).unwrap_or_default();
    let whom = who(finding.pid, finding.processes.len());
    match &finding.claim {
        Claim::Leak { is_live, is_spread, activity, library } => {
            let memory = if *is_live { "Live memory" } else { "Memory" };
            let others = if *is_spread { " and other lines" } else { "" };
            let library = library.as_ref().map(|name| format!(", mostly in {}", foreign(name))).unwrap_or_default();
            let doing = match activity {
                Activity::Profiling => ", recording profiler events",
                Activity::Compiling => ", compiling code",
                Activity::KeepingGraphs => ", keeping autograd graphs",
                Activity::Python | Activity::Native => "",
            };
            format!("{memory} grows by ~{rate} in {whom}{at}{others}{doing}{library}.")
        }
        Claim::Device(device, claim) => {
            devices::claim(*device, claim, (finding.bytes as f64, finding.bytes_per_second), &whom, &at)
        }
        Claim::PinnedMemory if finding.bytes_per_second.is_some() => {
            format!("Host memory that is pinned for the GPU grows by ~{rate} in {whom}{at}.")
        }
        Claim::PinnedMemory => format!("{all} of the RSS of {whom} is host memory that is pinned for the GPU."),
        Claim::DriverMappings => {
            format!(
                "{all} of the RSS of {whom} is mapped from NVIDIA's driver{}, and is no file.",
                if_growing("growing by")
            )
        }
        Claim::Backlog(queue) => {
            let queue = holders::path(queue);
            format!(
                "A backlog grows by ~{rate} in {whom}{at}: items come into `{queue}` faster than they are taken out."
            )
        }
        Claim::Threads { count } => {
            let each = if finding.processes.len() > 1 { " in the first" } else { "" };
            format!("Threads pile up in {whom}, {count}{each} by now, and what they keep grows by ~{rate}{at}.")
        }
        Claim::BoundedCache { capacity, full_bytes, fits } => {
            let name = holders::path(finding.keeper.as_ref().map_or("", Keeper::name));
            let (items, full) = (counted(*capacity, "item"), size(*full_bytes));
            let filling = format!("`{name}` is filling by ~{rate} in {whom}, and will stop at {items}, about {full}");
            if *fits { format!("No problem was found: {filling}.") } else { format!("{filling}, which will not fit.") }
        }
        Claim::SparseHugePages => format!(
            "Memory grows by ~{rate} in {whom}{at}, in huge pages that are almost empty: each write makes a whole one resident."
        ),
        Claim::CopiedEarlier => {
            format!(
                "Before the trace began, ~{all} that was shared since a fork had been copied in {whom}, by writes to it."
            )
        }
        Claim::Abandoned(name) => {
            format!("Workers of {whom} leave files behind as they exit ({}), which pile up by ~{rate}.", foreign(name))
        }
        Claim::LeakWithoutLine(_) if finding.keeper.is_some() => {
            let is_open = finding.doubts.iter().any(|it| matches!(it, Doubt::NoLine(_)));
            format!("Live memory grows by ~{rate} in {whom}{}.", if is_open { "; the line is not known" } else { "" })
        }
        Claim::Cycles if finding.bytes_per_second.is_some() => {
            format!("Garbage piles up by ~{rate} in {whom}{at}, and waits for Python's cyclic collector.")
        }
        Claim::Cycles => format!("~{all} of garbage waits for Python's cyclic collector in {whom}."),
        Claim::LeakWithoutLine(it) => {
            format!("Memory grows by ~{rate} in {whom}{}; the line is not known.", mostly(*it))
        }
        Claim::Unexplained(it) => format!("Memory grows by ~{rate} in {whom}{}; the cause is not known.", mostly(*it)),
        Claim::Pinned { in_threads, block_bytes } => {
            let heap = if *in_threads { "the thread arenas" } else { "the heap" };
            let blocks = match (finding.stack, block_bytes) {
                (Some(_), _) => format!("small blocks from {line}"),
                (None, Some(bytes)) => format!("blocks of about {}", size(*bytes as f64)),
                (None, None) => "small blocks".into(),
            };
            format!("{all} is free inside {heap} of {whom}{}, but {blocks} pin it.", if_growing("growing by"))
        }
        Claim::Kept(heap) => {
            let used = if at.is_empty() { "" } else { "; it was first used" };
            let what = if heap.figures.is_some() { format!("{all} of ") } else { String::new() };
            format!("{} keeps {what}freed memory in {whom}{}{used}{at}.", heap.name(), if_growing("growing by"))
        }
        Claim::CopyOnWrite if finding.stack.is_none() => format!(
            "The kernel has copied ~{all} that was shared since a fork in {whom}; the line that wrote to it is not known."
        ),
        Claim::CopyOnWrite => format!(
            "{line} writes to memory that was shared since a fork, so the kernel has copied ~{all} of it in {whom}{}.",
            if_growing("and goes on at")
        ),
        Claim::Duplicated { bytes_each, original_pid, is_unpickled, is_users_line } => {
            let each = match finding.processes.len() - 1 {
                1 => format!("Pid {}", finding.pid),
                copies => format!("Each of {}", who(finding.pid, copies)),
            };
            let from = if *is_users_line { format!(" from {line}") } else { String::new() };
            let (bytes, made) = (size(*bytes_each), if *is_unpickled { ", made by unpickling" } else { "" });
            format!(
                "{each} holds its own copy of {bytes} that pid {original_pid} has{from}{made}; sharing it would save {all}."
            )
        }
        Claim::Garbage { block_bytes, lifetime_ns } => {
            let (each, life) = (size(*block_bytes as f64), duration(*lifetime_ns));
            format!(
                "Blocks of {each} from {line} wait ~{life} for Python's cyclic collector, and hold ~{all} on average in \
                 {whom}."
            )
        }
        Claim::SegmentsPileUp(name) => {
            let name = foreign(name);
            format!("Shared memory segments ({name}) pile up by ~{rate}; {whom} maps them{at} and keeps them.")
        }
        Claim::FillingSegment(name) => {
            format!("Shared memory ({}) is being filled by ~{rate}; {whom} mapped it{at}.", foreign(name))
        }
        Claim::FillingBlock => format!("Memory that was allocated earlier is being filled in {whom}, by ~{rate}{at}."),
        Claim::FileCache(name) => {
            format!("{all} of the RSS of {whom} is pages of {}, which the kernel can take back.", foreign(name))
        }
        Claim::Retained(Some(blocks)) => {
            let (count, each) = (number(blocks.count, "block"), size(blocks.bytes_each));
            format!("{line} took ~{all} in {whom}, in ~{count} of ~{each}, and that memory is still in use.")
        }
        // Without its blocks, only its pages were seen.
        Claim::Retained(None) => format!("~{all} that was first used{at} is still in use in {whom}."),
        Claim::Churn { calls_per_second, is_lower_bound } => {
            let (about, calls) = (if *is_lower_bound { "at least " } else { "~" }, count(*calls_per_second as u64));
            format!("{line} makes {about}{calls} short-lived allocations a second in {whom}.")
        }
    }
}

fn evidence(stacks: &Stacks, finding: &Finding, evidence: &Evidence) -> String {
    let (pid, when, bytes) = (finding.pid, time_range(&finding.during_ns), crate::format::bytes);
    let of_tree = |tree: f64| format!("{} of the tree's {}", percent(finding.bytes as f64 / tree), size(tree));
    match *evidence {
        Evidence::ProcessGrew { share, size: end, in_steps } => {
            let how = if in_steps { "in steps" } else { "steadily" };
            let part = (share * AGREEMENT < 1.0).then(|| format!("; this is {} of its growth", percent(share)));
            format!("Pid {pid} grew {how} {when}, to {}{}.", size(end), part.unwrap_or_default())
        }
        Evidence::Device(ref counters) => devices::evidence(counters),
        Evidence::DeviceHolders(time_ns, ref sizes) => {
            let sizes: Vec<_> =
                sizes.iter().map(|(path, size)| format!("`{}` ({})", holders::path(path), bytes(*size))).collect();
            format!("After {}, the largest holders there were {}.", duration(time_ns), sizes.join(", "))
        }
        Evidence::TotalGrew { size: end } => format!("The processes together grew {when}, to ~{}.", size(end)),
        Evidence::LineRose(rise) => {
            format!("In pid {pid}, what this line holds rose steadily by ~{} {when}.", size(rise))
        }
        Evidence::Categories(ref shares) => {
            let shares = shares.iter().map(|(it, share)| format!("{} in {}", percent(*share), it.names().phrase));
            format!("By the surveys, the growth is {}.", shares.collect::<Vec<_>>().join(", "))
        }
        Evidence::LineGained { bytes, by } => gain(by, &size(bytes)),
        Evidence::KeeperGrew { rate, ref during_ns } => {
            let what = match &finding.keeper {
                Some(Keeper::Holder(holder)) => format!("`{}`", holders::path(&holder.path)),
                Some(Keeper::Cycle(_)) => "the garbage".into(),
                _ => "what nothing points to".into(),
            };
            // Another measure of the same growth is no second rate.
            let own = finding.bytes_per_second.unwrap_or(0.0) / finding.processes.len() as f64;
            let by = (rate.max(own) > rate.min(own) * AGREEMENT).then(|| format!(" by ~{}", speed(rate)));
            format!(
                "The job's objects were read again and again, and {what} grew{} {}.",
                by.unwrap_or_default(),
                time_range(during_ns)
            )
        }
        Evidence::AlsoGrows(ref keeper, rate) => {
            format!("~{} of the growth lies elsewhere. {}", speed(rate), holders::keeper(keeper, false))
        }
        Evidence::NewThreads { first, last } => format!("Pid {pid} went from {} to {last}.", counted(first, "thread")),
        Evidence::EmptyHugePages(empty) => format!("~{} of its huge pages holds only zeros.", bytes(empty)),
        Evidence::LeftFiles(ref files) => {
            let (count, all) = (counted(files.count, "file"), bytes(files.bytes));
            format!(
                "There are {count} of that name, with {all}. They count towards the job's limit, and towards no process's RSS."
            )
        }
        Evidence::LongExited => {
            "The memory does not outlast the worker, which has exited or is replaced now and then.".into()
        }
        Evidence::HeapFigures(HeapFigures { in_use, resident_free, fragmented }) => {
            let [in_use, free, fragmented] = [in_use, resident_free, fragmented].map(|bytes| size(bytes as f64));
            format!(
                "This is no leak: {in_use} of that heap is in use, and {free} is free but still in memory. {fragmented} of \
                 the free memory shares its pages with blocks in use."
            )
        }
        Evidence::LiveBytesLag { rate } => {
            format!("Every call was seen, and live bytes rose by only ~{}.", speed(rate))
        }
        Evidence::NothingAllocated { untouched } => {
            let left = untouched.map(|left| format!(" ~{} of the block is still untouched.", size(left)));
            format!("Nothing new was allocated or mapped.{}", left.unwrap_or_default())
        }
        Evidence::Heap { time_ns, in_use, resident_free, arenas, pinned_share } => {
            let (time, in_use, free) = (duration(time_ns), bytes(in_use), bytes(resident_free));
            let (arenas, pinned) = (counted(arenas as u64, "arena"), percent(pinned_share));
            format!(
                "At {time}, pid {pid} had {in_use} in use and {free} free but resident in {arenas}; the pinned part was \
                 {pinned} of its memory."
            )
        }
        Evidence::LinePins(pins) => format!("This line {}.", role(Role::Pins(pins))),
        Evidence::PinsBySize(ref sizes) => {
            let sizes = sizes.iter().map(|(class, pins)| {
                format!("{} of {} pin {}", counted(pins.blocks, "block"), bytes(class.0), bytes(pins.pinned))
            });
            format!("By size: {}.", sizes.collect::<Vec<_>>().join("; "))
        }
        Evidence::LineCopied { bytes, tree_bytes } => {
            let (copied, all) = (size(bytes), of_tree(tree_bytes));
            format!("This line copied ~{copied} in pid {pid}, which RSS does not show. All copies are {all}.")
        }
        Evidence::Sharing { private, shared } => {
            let (private, shared) = (bytes(private), bytes(shared));
            format!("At its last survey pid {pid} had {private} of its own, and {shared} still shared.")
        }
        Evidence::SameContent { copies: Copies { blocks, matches, samples, .. }, original_pid } => format!(
            "In pid {pid}, the content of {} is the same as in pid {original_pid} at {matches} of {samples} sampled places.",
            counted(blocks, "private block")
        ),
        Evidence::CopiesInTree { tree_bytes } => format!("The copies are {}.", of_tree(tree_bytes)),
        Evidence::Collected { collected, share } => {
            let (blocks, freed, share) = (counted(collected.blocks, "block"), bytes(collected.bytes), percent(share));
            format!(
                "In pid {pid}, the collector freed {blocks} ({freed}), {share} of the large ones that were freed from \
                 this line."
            )
        }
        Evidence::ShareOfMeanSize { share, mean_size } => {
            format!("They are ~{} of its mean size of {}.", percent(share), size(mean_size))
        }
        Evidence::Segments(ref mapped) => {
            let (segments, name) = (counted(mapped.count, "segment"), foreign(&mapped.name));
            let (resident, all) = (bytes(mapped.resident), bytes(mapped.bytes));
            format!("Pid {pid} maps {segments} named {name}, with ~{resident} of {all} in memory.")
        }
        Evidence::NewSegments(count) => format!("It mapped ~{} more {when}.", number(count, "segment")),
        Evidence::MappedFile { bytes: all, share } => {
            let (all, at, share) = (bytes(all), at(stacks, finding), percent(share));
            format!("Pid {pid} maps {all} of it{at}; the touched part is {share} of its RSS.")
        }
        Evidence::NotGrowing { share } => format!("That is ~{} of pid {pid}, and it is not growing.", percent(share)),
        Evidence::InSmallObjects(bytes) => format!("~{} of it is Python's small objects.", size(bytes)),
        Evidence::ShareOfCalls { share, bytes_each } => {
            format!("That is ~{} of the calls of pid {pid}, for ~{} on average.", percent(share), size(bytes_each))
        }
    }
}

fn gain(by: Gain, bytes: &str) -> String {
    match by {
        Gain::Blocks { blocks, mostly_untouched, is_partly_seen } => {
            let untouched = if mostly_untouched { ", mostly untouched" } else { "" };
            let (count, each) = (number(blocks.count, "block"), size(blocks.bytes_each));
            let rest = if is_partly_seen { " That is only what was seen, since its calls were sampled." } else { "" };
            format!("This line added ~{bytes}: ~{count}, of ~{each} on average{untouched}.{rest}")
        }
        Gain::Allocations => format!("What this line allocated grew by ~{bytes}."),
        Gain::PythonArenas => format!("This line made Python map ~{bytes} for small objects."),
        Gain::Faults => format!("This line first touched ~{bytes} that is still in memory."),
    }
}

fn role(role: Role) -> String {
    match role {
        Role::Grows { rate } => format!("grows by ~{}", speed(rate)),
        Role::AllocatedIt => "allocates it, inside a library".into(),
        Role::AllocatedTheBlock => "allocated the block".into(),
        Role::AllocatedCopiedPages(bytes) => format!("allocated ~{} of the copied pages, before the fork", size(bytes)),
        Role::MadeTheCopy => "made the copy".into(),
        Role::Pins(Pins { blocks, bytes, pinned }) => {
            let (pinned, blocks, bytes) = (size(pinned as f64), counted(blocks, "block"), size(bytes as f64));
            format!("pins ~{pinned} with ~{blocks} that hold ~{bytes}")
        }
        Role::RaisedHeapTop(bytes) => format!("pushed the top of the heap up by ~{}", size(bytes)),
    }
}

fn doubt(finding: &Finding, doubt: Doubt) -> String {
    let seen = duration(finding.during_ns.end.saturating_sub(finding.during_ns.start));
    let exact_tells = |mode| if mode == Mode::Exact { "" } else { "; --mode exact tells" };
    let more = |mode| match mode {
        Mode::Light => "--mode auto follows the blocks themselves.",
        Mode::Auto => "Trace for longer, or with --mode exact.",
        Mode::Exact => "Trace for longer.",
    };
    match doubt {
        Doubt::NoLine(mode) => format!("No line's own blocks were seen to account for the growth. {}", more(mode)),
        Doubt::ShareFromFaults(mode) => {
            format!("Only some of the line's blocks were seen, so its share comes from page faults. {}", more(mode))
        }
        Doubt::OnlyPages(mode) => format!(
            "The trace shows only who first needed the new pages, and another line may be the one that keeps them. {}",
            more(mode)
        ),
        Doubt::SmallObjects => {
            "Python's small objects bypass malloc, so nothing shows which line makes them. Trace for longer, to see which holder grows.".into()
        }
        Doubt::MayBeCache => format!("It was seen for {seen}; a cache that is still filling looks the same."),
        Doubt::EndsOnceCopied => "This ends once the shared pages that it writes to have all been copied.".into(),
        Doubt::MaySettle => format!("It was seen for {seen}, and may still settle. Trace for longer."),
        Doubt::MayBeFreed(allocator, mode) => {
            format!("It may be memory that {} keeps once it is freed{}.", allocator.name(), exact_tells(mode))
        }
        Doubt::MayBeReserved(Some(allocator), mode) => format!(
            "The block may be space that {} reserved, which a leak fills in the same way{}.",
            allocator.name(),
            exact_tells(mode)
        ),
        Doubt::MayBeReserved(None, _) => {
            "The block may be space that a library's own allocator reserved, which a leak fills in the same way. Look \
             whether that line's data is kept."
                .into()
        }
        Doubt::OpaqueHeap(allocator) => {
            let name = allocator.name();
            format!("alloctop cannot read {name}'s heap, so it does not know which blocks hold the pages.")
        }
        Doubt::PinsUnseen => {
            "The pinning blocks' allocations were not seen. Start the job under alloctop to get their line.".into()
        }
        Doubt::FewSurveys => "It rests on very few surveys. Trace for longer.".into(),
        Doubt::CopyUnseen => {
            "No line of yours was seen to allocate it. Start the job under alloctop to get that.".into()
        }
        Doubt::WritesUnseen => {
            "Page faults were sampled, and the sample missed these writes. A larger --budget samples more.".into()
        }
        Doubt::RateMayBeHigher => {
            "In a loop that does little else, the true rate may be many times higher. --mode exact counts every call."
                .into()
        }
    }
}
