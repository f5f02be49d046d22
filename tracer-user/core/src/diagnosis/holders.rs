//! Puts a holder to the findings that the object graph bears out, and makes findings of what only the graph shows.

use itertools::Itertools;

use super::finding::{Activity, Cause, Claim, Doubt, Evidence, Finding, Gain, Keeper, Remedy, Role, Severity};
use super::observations::{Cohort, Observation};
use super::origins::{self, share_of};
use super::sources;
use super::subject::{Case, Subject};
use super::thresholds::*;
use crate::analysis::holders::{self, Increase, Reads};
use crate::analysis::{Folding, Line, State, series};
use crate::model::{Category, Cycle, GraphSummary, Holder, Origin, StackId};

/// Something in a process's graph that grows.
struct Growing {
    keeper: Keeper,
    increase: Increase,
    /// The stacks of the sampled blocks that lie there, and of those the ones that it has gained blocks from.
    origins: Vec<Origin>,
    new_origins: Vec<Origin>,
    /// It is a container that gets longer.
    multiplies: bool,
    is_told: bool,
}

struct Graphed<'a> {
    subject: &'a Subject<'a>,
    reads: Reads<'a>,
    /// The fastest first.
    growing: Vec<Growing>,
}

pub fn apply(case: &Case, findings: &mut Vec<Finding>) {
    let mut all: Vec<_> = case.subjects.iter().filter_map(|it| Graphed::new(case, it)).collect();
    let leaks = findings.iter().filter(|it| it.cause() == Cause::Leak).flat_map(|it| it.processes.clone()).counts();
    let concerned = |all: &[Graphed], finding: &Finding| {
        let indices = finding.processes.iter().filter_map(|&id| all.iter().position(|it| it.subject.id == id));
        indices.sorted_by_key(|&index| all[index].growing.is_empty()).collect_vec()
    };
    // The lines that the graph bears out get their holders first.
    for rule in [tie, explain] {
        findings.retain_mut(|finding| {
            let concerned = concerned(&all, finding);
            let Some(graphed) = concerned.first().map(|&first| &all[first]).filter(|_| finding.keeper.is_none()) else {
                return true;
            };
            let stands = rule(case, finding, graphed, leaks.get(&graphed.subject.id).is_none_or(|&count| count == 1));
            // What pins the heap may be a leak besides.
            let name = finding.keeper.as_ref().filter(|_| finding.cause() != Cause::Fragmentation).map(Keeper::name);
            for index in concerned {
                all[index].growing.iter_mut().for_each(|it| it.is_told |= Some(it.keeper.name()) == name);
            }
            stands
        });
    }
    // A guess that a block is being filled gives way to a holder, and so does growth that holders now explain.
    let is_held = |it: &&Finding| it.keeper.is_some() && it.cause() == Cause::Leak;
    let rates = findings.iter().filter(is_held).flat_map(|it| it.processes.iter().map(|&id| (id, rate_of(it))));
    let held = rates.into_grouping_map().sum();
    findings.retain(|it| match (it.cause(), it.processes.first().and_then(|id| held.get(id))) {
        (Cause::FirstTouch, Some(_)) => it.doubts.is_empty(),
        (Cause::Unexplained, Some(held)) => {
            let whole = concerned(&all, it).first().and_then(|&index| all[index].subject.rise());
            whole.is_none_or(|rise| held * AGREEMENT < rise.per_second)
        }
        _ => true,
    });

    let mut observations = Vec::new();
    for Graphed { subject, growing, .. } in &all {
        for growing in growing.iter().filter(|it| !it.is_told && is_convincing(case, subject, it)) {
            match counted_in(findings, subject, growing) {
                Some(finding) => {
                    finding.evidence.push(Evidence::AlsoGrows(growing.keeper.clone(), growing.increase.per_second))
                }
                None => observations.push(Observation { subject, bytes: growing.increase.bytes(), seen: growing }),
            }
        }
    }
    findings.extend(Cohort::group(observations, |it| it.keeper.name().to_owned()).iter().map(|it| describe(case, it)));
    let waiting = all.iter().filter(|it| {
        !findings.iter().any(|told| told.cause() == Cause::GcCycles && told.processes.contains(&it.subject.id))
    });
    let waiting = Cohort::group(waiting.filter_map(waiting_garbage).collect(), |cycle| cycle.path.clone());
    findings.extend(waiting.iter().map(describe_garbage));
    // A holder has a name to go by, but lost blocks have only their line.
    let is_lost = |it: &Finding| matches!(&it.keeper, Some(Keeper::Nothing(lost)) if !lost.is_python);
    for finding in findings.iter_mut().filter(|it| it.cause() == Cause::Leak && it.stack.is_none() && is_lost(it)) {
        finding.doubts.push(Doubt::NoLine(case.snapshot.trace.mode));
    }
}

impl<'a> Graphed<'a> {
    fn new(case: &Case, subject: &'a Subject<'a>) -> Option<Self> {
        let since_ns = subject.rise().map_or(0, |rise| rise.during_ns.start);
        let reads = Reads::of(subject.process)?.since(since_ns);
        // A queue's block that was freed between windows leaves its address to whoever keeps blocks of that size. So
        // only a line whose live bytes still rise, by more than they waver, is believed.
        let live = case.by_line(subject, sources::live);
        let (first_ns, last_ns) = (case.time_before(reads.all[0].time_ns).unwrap_or(0), reads.last().time_ns);
        let halfway_ns = reads.all[0].time_ns.midpoint(last_ns);
        let is_estimated = !subject.is_all_seen(&(halfway_ns..last_ns));
        let grown = subject.size - subject.size_at(halfway_ns);
        let keeps_blocks = |origin: &Origin| {
            live.iter().find(|it| it.line == case.lines.of(origin.stack)).is_some_and(|own| {
                let before = own.at(halfway_ns);
                let wavering = series::largest_fall(own.within(&(first_ns..subject.during_ns.end)));
                let slight = (before * SLIGHT_GAIN_SHARE).min(grown * LINE_SHARE);
                let noise = (before * ESTIMATE_DRIFT_SHARE).max(slight).max(wavering * GAIN_OVER_WAVERING);
                own.at(last_ns).max(own.at(subject.during_ns.end)) - before > if is_estimated { noise } else { 0.0 }
            })
        };
        let growing =
            |keeper, increase: Increase, multiplies, origins: &dyn Fn(&GraphSummary) -> Option<Vec<Origin>>| {
                let first = reads
                    .all
                    .iter()
                    .find(|read| read.time_ns >= increase.during_ns.start)
                    .and_then(origins)
                    .unwrap_or_default();
                let origins = origins(reads.last()).into_iter().flatten().filter(keeps_blocks).collect_vec();
                let is_new = |it: &&Origin| first.iter().all(|old| old.stack != it.stack || old.bytes < it.bytes);
                let new_origins = origins.iter().filter(is_new).copied().collect();
                Growing { keeper, increase, origins, new_origins, multiplies, is_told: false }
            };
        let mut all = Vec::new();
        for (holder, increase) in reads.growing().into_iter().filter(|(it, rise)| !may_be_saw(subject, it, rise)) {
            let (keeper, multiplies) = (Keeper::of(holder), reads.multiplies(holder, &increase));
            all.push(growing(keeper, increase, multiplies, &|read| {
                Some(holders::find(read, &holder.path)?.origins.clone())
            }));
        }
        if let Some((lost, increase)) = reads.last().lost.as_ref().zip(reads.lost_increase()) {
            let keeper = Keeper::Nothing(crate::model::Lost { origins: Vec::new(), ..lost.clone() }.into());
            all.push(growing(keeper, increase, true, &|read| Some(read.lost.as_ref()?.origins.clone())));
        }
        if let Some((cycle, increase)) =
            largest_cycle(&reads.all[reads.all.len() - 1..]).zip(reads.increase(&reads.garbage()))
        {
            all.push(growing(Keeper::Cycle(cycle.clone()), increase, true, &|_| None));
        }
        all.sort_by(|a, b| b.increase.per_second.total_cmp(&a.increase.per_second));
        Some(Self { subject, reads, growing: all })
    }

    fn holder_of(&self, case: &Case, line: Line) -> Option<&'a Holder> {
        origins::holder_of(case, self.reads.last(), line)
    }
}

fn largest_cycle(reads: &[GraphSummary]) -> Option<&Cycle> {
    reads.iter().flat_map(|read| read.cycles.iter().flatten()).max_by_key(|cycle| cycle.bytes)
}

/// The stack whose own blocks it has gained.
fn source(growing: &Growing) -> Option<StackId> {
    let is_telling = |it: &&Origin| {
        let is_enough = it.samples >= MIN_TIED_SAMPLES || it.bytes as f64 >= growing.increase.bytes() / 2.0;
        is_enough && it.samples as f64 >= it.all_samples as f64 * TIED_SHARE
    };
    // A few of its blocks from one line say nothing of the many that windows have missed.
    let seen: f64 = growing.origins.iter().map(|it| it.bytes as f64).sum();
    growing.new_origins.iter().filter(is_telling).find(|it| it.bytes as f64 >= seen * LINE_SHARE).map(|it| it.stack)
}

/// Whether its line may only have been the first to need the new pages.
fn is_by_chance(finding: &Finding) -> bool {
    finding.is_by_pages_alone() || (!is_by_blocks(finding) && finding.main_category() == Some(Category::PythonArenas))
}

/// That of one of its processes.
fn rate_of(finding: &Finding) -> f64 {
    (finding.bytes_per_second.unwrap_or(0.0) / finding.processes.len() as f64).max(1.0)
}

/// Gives a leak the rate of its keeper, which windows and page faults may have seen only a part of.
fn take_rate(finding: &mut Finding, graphed: &Graphed, growing: &Growing) {
    let whole = graphed.subject.rise().map_or(f64::MAX, |rise| rise.per_second);
    let scale = growing.increase.per_second.min(whole) / rate_of(finding);
    finding.scale(scale);
}

/// Names the keeper of a leak whose line has its blocks there, or uses it. Like [`explain`], it says whether the
/// finding stands.
fn tie(case: &Case, finding: &mut Finding, graphed: &Graphed, is_only_leak: bool) -> bool {
    let Some(stack) = finding.stack.filter(|_| finding.cause() == Cause::Leak) else { return true };
    let (line, is_by_chance) = (case.lines.of(stack), is_by_chance(finding));
    let has_line = |it: &&Growing| {
        // Such a line is about to get the keeper's whole rate, and a few of its blocks there may be reused addresses.
        let lead =
            it.origins.iter().map(|it| if case.lines.of(it.stack) == line { 1.0 } else { -1.0 } * it.bytes as f64);
        let has_blocks = share_of(case, &it.origins, line).is_some_and(|share| share >= 0.5)
            && (!is_by_chance || lead.sum::<f64>() > 0.0);
        let is_used = matches!(&it.keeper, Keeper::Holder(holder) if is_used_in(case, holder, stack));
        it.increase.per_second >= rate_of(finding) * LINE_SHARE && (has_blocks || is_used)
    };
    let Some(growing) = graphed.growing.iter().find(has_line) else { return true };
    if is_by_chance && growing.is_told {
        return false;
    }
    if is_by_chance || (is_only_leak && growing.increase.per_second > rate_of(finding)) {
        take_rate(finding, graphed, growing);
    }
    finding.related.retain(|_| !is_by_chance);
    finding.doubts.retain(|it| !matches!(it, Doubt::ShareFromFaults(_)));
    name_keeper(finding, growing);
    true
}

fn is_by_blocks(finding: &Finding) -> bool {
    finding
        .evidence
        .iter()
        .any(|it| matches!(it, Evidence::LineGained { by: Gain::Blocks { .. } | Gain::Allocations, .. }))
}

fn explain(case: &Case, finding: &mut Finding, graphed: &Graphed, is_only_leak: bool) -> bool {
    let (line, rate) = (finding.stack.map(|stack| case.lines.of(stack)), rate_of(finding));
    let fastest = graphed.growing.iter().find(|it| !it.is_told && it.increase.per_second >= rate * HOLDER_SHARE);
    match finding.cause() {
        Cause::Leak => {
            let is_apart = |holder: &Holder| {
                let mut names = graphed.growing.iter().map(|it| it.keeper.name());
                names.all(|name| !holder.path.starts_with(name) && !name.starts_with(&holder.path))
            };
            // A queue replaces its own blocks, and a line that churns needs new pages for whoever keeps the old ones.
            let is_unproved =
                line.is_none_or(|line| graphed.holder_of(case, line).is_some_and(is_apart)) || is_by_chance(finding);
            let in_graph: f64 = graphed.growing.iter().map(|it| it.increase.per_second).sum();
            let whole = graphed.subject.rise().map_or(rate, |rise| rise.per_second);
            let most_garbage = graphed.reads.garbage().into_iter().map(|point| point.1).fold(0.0, f64::max);
            let length_ns = finding.during_ns.end - finding.during_ns.start;
            match fastest {
                Some(growing) if is_unproved => {
                    if line.is_some() {
                        take_rate(finding, graphed, growing);
                    }
                    blame_anew(case, finding, growing);
                    name_keeper(finding, growing);
                }
                Some(growing) if is_only_leak => name_keeper(finding, growing),
                // One read shows where the line's blocks lie, though not yet what grows.
                None if graphed.reads.all.len() < holders::MIN_READS && is_by_blocks(finding) => {
                    let holder = line.and_then(|line| graphed.holder_of(case, line)).filter(|it| !it.is_local);
                    holder.into_iter().for_each(|holder| advise(finding, Keeper::of(holder)));
                }
                // Garbage rises like a leak until the collector's first full pass, and in a saw after that.
                None if line.is_none() && most_garbage >= rate * series::seconds(length_ns) * HOLDER_SHARE => {
                    largest_cycle(graphed.reads.all)
                        .into_iter()
                        .for_each(|it| advise(finding, Keeper::Cycle(it.clone())));
                }
                _ => return !(is_unproved && in_graph * AGREEMENT >= whole),
            }
        }
        Cause::Unexplained | Cause::FirstTouch
            if finding.cause() == Cause::Unexplained || !finding.doubts.is_empty() =>
        {
            let Some(growing) = fastest.filter(|it| is_convincing(case, graphed.subject, it)) else { return true };
            finding.evidence.retain(|it| !matches!(it, Evidence::NothingAllocated { .. }));
            (finding.severity, finding.remedies) = (Severity::Problem, Vec::new());
            finding.doubts = (growing.increase.during_ns.end - growing.increase.during_ns.start < CONVINCING_NS)
                .then_some(Doubt::MayBeCache)
                .into_iter()
                .collect();
            blame_anew(case, finding, growing);
            name_keeper(finding, growing);
        }
        Cause::FirstTouch => finding.keeper = fastest.filter(|it| !it.multiplies).map(|it| it.keeper.clone()),
        Cause::Fragmentation => finding.keeper = line.and_then(|line| graphed.holder_of(case, line)).map(Keeper::of),
        Cause::SharedMemory | Cause::HugePages => finding.keeper = fastest.map(|it| it.keeper.clone()),
        Cause::GcCycles => {
            let cycle = largest_cycle(graphed.reads.all)
                .filter(|it| it.bytes >= finding.bytes / finding.processes.len() as u64 / 10);
            finding.keeper = cycle.cloned().map(Keeper::Cycle);
            finding.remedies.retain(|&remedy| cycle.is_none() || remedy != Remedy::SaveGarbage);
        }
        Cause::Retained if finding.is_by_pages_alone() => {
            let least = finding.bytes as f64 / finding.processes.len() as f64 * LINE_SHARE;
            let mut large = graphed.reads.last().holders.iter().filter(|it| it.counted_bytes as f64 >= least);
            let by_name = large.rfind(|it| finding.stack.is_some_and(|stack| is_used_in(case, it, stack)));
            let by_blocks = line.and_then(|line| graphed.holder_of(case, line));
            let Some(holder) = by_blocks.filter(|it| it.counted_bytes as f64 >= least).or(by_name) else {
                return false;
            };
            finding.keeper = Some(Keeper::of(holder));
            finding.doubts.clear();
        }
        Cause::Retained => finding.keeper = line.and_then(|line| graphed.holder_of(case, line)).map(Keeper::of),
        _ => {}
    }
    true
}

/// Whether a stack passes through a line that uses the holder's name.
fn is_used_in(case: &Case, holder: &Holder, stack: StackId) -> bool {
    let frames = case.snapshot.stacks.show(stack, Folding::Plumbing).frames;
    let mut uses = holder.uses.iter().flat_map(|uses| &uses.lines);
    uses.any(|(file, line)| frames.iter().any(|frame| frame.file == Some(file) && frame.line == Some(*line)))
}

/// Takes the finding from its line, and gives it to the one whose blocks the keeper has gained, if that is known.
fn blame_anew(case: &Case, finding: &mut Finding, growing: &Growing) {
    finding.stack = source(growing);
    finding.claim = claim(case, finding.stack, &growing.keeper);
    finding.evidence.retain(|it| !matches!(it, Evidence::LineGained { .. }));
    finding.related.retain(|(_, role)| !matches!(role, Role::Grows { .. } | Role::AllocatedTheBlock));
    finding.doubts.retain(|it| !matches!(it, Doubt::ShareFromFaults(_)));
}

fn claim(case: &Case, stack: Option<StackId>, keeper: &Keeper) -> Claim {
    let is_python = |stack| {
        case.snapshot
            .stacks
            .show(stack, Folding::Plumbing)
            .frames
            .iter()
            .any(|it| it.kind == crate::model::FrameKind::Python)
    };
    match (keeper, stack) {
        (Keeper::Cycle(_), _) => Claim::Cycles,
        (_, None) => Claim::LeakWithoutLine(None),
        (_, Some(stack)) => {
            let activity = if is_python(stack) { Activity::Python } else { Activity::Native };
            Claim::Leak { is_live: true, is_spread: false, activity, library: None }
        }
    }
}

fn name_keeper(finding: &mut Finding, growing: &Growing) {
    let Increase { per_second: rate, during_ns, .. } = growing.increase.clone();
    finding.evidence.push(Evidence::KeeperGrew { rate, during_ns });
    advise(finding, growing.keeper.clone());
}

fn advise(finding: &mut Finding, keeper: Keeper) {
    let is_vague = |it: &Remedy| {
        matches!(it, Remedy::Stop(Activity::Python | Activity::Native) | Remedy::BoundContainers | Remedy::Purge(_))
    };
    finding.remedies.retain(|it| !is_vague(it));
    let remedy = match &keeper {
        Keeper::Nothing(lost) if lost.is_python => Remedy::DropReference,
        Keeper::Nothing(_) => Remedy::Free,
        Keeper::Cycle(_) => Remedy::BreakCycle,
        Keeper::Holder(it) if it.has_autograd => Remedy::Stop(Activity::KeepingGraphs),
        Keeper::Holder(it) if it.viewed_bytes.is_some() => Remedy::CopyViews,
        Keeper::Holder(_) => Remedy::BoundHolder,
    };
    finding.remedies.retain(|it| *it != Remedy::Stop(Activity::KeepingGraphs));
    // What the stack was doing says more than that.
    if !(remedy == Remedy::BoundHolder && finding.remedies.iter().any(|it| matches!(it, Remedy::Stop(_)))) {
        finding.remedies.retain(|it| !matches!(it, Remedy::Stop(_)));
        finding.remedies.insert(0, remedy);
    }
    if let Claim::Leak { is_live, .. } = &mut finding.claim {
        *is_live = true;
    }
    if let Keeper::Cycle(_) = keeper {
        finding.claim = Claim::Cycles;
        finding.remedies.push(Remedy::EnableCollector);
    }
    let is_answered = |it: &Doubt| match it {
        Doubt::NoLine(_) | Doubt::OnlyPages(_) | Doubt::SmallObjects | Doubt::MayBeFreed(..) => true,
        Doubt::MayBeCache => !matches!(keeper, Keeper::Holder(_)),
        _ => false,
    };
    finding.doubts.retain(|it| !is_answered(it));
    finding.keeper = Some(keeper);
}

/// Whether it would be a finding by itself: it is large enough, and the process's size bears it out or it has long gone on.
fn is_convincing(case: &Case, subject: &Subject, growing: &Growing) -> bool {
    let Increase { during_ns, rises, .. } = &growing.increase;
    let (length_ns, bytes) = (during_ns.end - during_ns.start, growing.increase.bytes());
    let is_seen = || subject.size_at(during_ns.end) - subject.size_at(during_ns.start) >= bytes / 2.0;
    let goes_on = match subject.trend.state {
        State::Growing => true,
        State::Levelling => false,
        // The heap may have room for it, or a saw may hide it.
        _ if growing.multiplies && length_ns >= LASTING_NS && *rises >= LASTING_RISES => true,
        // A job that has just started takes a few steps as it loads its data.
        State::TooEarly => growing.multiplies && (subject.process.info.started_ns == 0 || *rises > 2) && is_seen(),
        State::Flat => false,
    };
    goes_on && case.runs_to_the_end(subject) && bytes >= subject.least().over(length_ns)
}

/// Whether it is about as large as a saw in its process, and has gained less. A few reads may meet a tooth ever later.
fn may_be_saw(subject: &Subject, holder: &Holder, increase: &Increase) -> bool {
    let sizes = [subject.series(|it| it.memory.rss), subject.surveyed(|it| Some(it.census?.held()))];
    let fall = sizes.iter().map(|it| series::largest_fall(series::within(it, &increase.during_ns))).fold(0.0, f64::max);
    !increase.is_monotonic
        && increase.bytes() < fall
        && (fall / 4.0..fall * 2.0).contains(&(holder.counted_bytes as f64))
        && !increase.is_even
}

/// The leak whose rate has this growth in it already, or beside which it is slight.
fn counted_in<'a>(findings: &'a mut [Finding], subject: &Subject, growing: &Growing) -> Option<&'a mut Finding> {
    let is_its_leak = |it: &Finding| it.cause() == Cause::Leak && it.processes.contains(&subject.id);
    let rates = findings
        .iter()
        .filter(|it| is_its_leak(it))
        .map(|it| it.bytes_per_second.unwrap_or(0.0) / it.processes.len() as f64);
    let left = subject.rise().map_or(0.0, |rise| rise.per_second - rates.sum::<f64>());
    let is_slight = subject.rise().is_some_and(|rise| growing.increase.per_second < rise.per_second * LINE_SHARE);
    let is_in_it = is_slight || growing.increase.per_second > left * AGREEMENT;
    findings.iter_mut().find(|it| is_its_leak(it)).filter(|_| is_in_it)
}

fn describe(case: &Case, group: &Cohort<&Growing>) -> Finding {
    let (growing, stack) = (group.first().seen, source(group.first().seen));
    let mut finding = group.finding(claim(case, stack, &growing.keeper), Severity::Problem);
    (finding.stack, finding.during_ns) = (stack, growing.increase.during_ns.clone());
    finding.bytes_per_second = Some(group.sum(|it| it.increase.per_second));
    finding
        .doubts
        .extend((finding.during_ns.end - finding.during_ns.start < CONVINCING_NS).then_some(Doubt::MayBeCache));
    name_keeper(&mut finding, growing);
    finding
}

/// Garbage that is much of the process at most reads.
fn waiting_garbage<'a>(graphed: &Graphed<'a>) -> Option<Observation<'a, &'a Cycle>> {
    let mut sizes = graphed.reads.garbage().into_iter().map(|point| point.1).collect_vec();
    let bytes = (sizes.len() >= MIN_SURVEYS).then(|| series::median(&mut sizes))?;
    let is_much = bytes >= MIN_WAITING_BYTES.max(graphed.subject.size * WAITING_SHARE);
    Some(Observation { subject: graphed.subject, bytes, seen: largest_cycle(graphed.reads.all).filter(|_| is_much)? })
}

fn describe_garbage(group: &Cohort<&Cycle>) -> Finding {
    let mut finding = group.finding(Claim::Cycles, Severity::Problem);
    let &Observation { subject, bytes, seen } = group.first();
    finding.evidence.push(Evidence::ShareOfMeanSize { share: bytes / subject.size, mean_size: subject.size });
    (finding.keeper, finding.remedies) =
        (Some(Keeper::Cycle(seen.clone())), vec![Remedy::BreakCycle, Remedy::CollectOften]);
    finding
}
