//! Which rank of a distributed job a process belongs to.

use std::collections::BTreeMap;

use itertools::Itertools;

/// Runs of ranks that a description spells out.
const MAX_RUNS: usize = 6;

/// `RANK`, `LOCAL_RANK` and `SLURM_PROCID` as a process was started with them: all that is kept of its environment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RankVariables {
    pub rank: Option<u32>,
    pub local_rank: Option<u32>,
    pub slurm_procid: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
pub enum Rank {
    #[strum(to_string = "rank {0}")]
    Global(u32),
    /// Only its number on its own host is known.
    #[strum(to_string = "local rank {0}")]
    Local(u32),
}

impl Rank {
    pub fn global(self) -> Option<u32> {
        if let Self::Global(number) = self { Some(number) } else { None }
    }

    pub fn number(self) -> u32 {
        let (Self::Global(number) | Self::Local(number)) = self;
        number
    }

    /// `rank 3`, `ranks 0-3, 7 and 12 more`; `None` if there are none.
    pub fn describe(ranks: impl IntoIterator<Item = Self>) -> Option<String> {
        let ranks: Vec<_> = ranks.into_iter().sorted().dedup().collect();
        let of_one_kind = |ranks: &[Self]| {
            let runs: Vec<_> = ranks.chunk_by(|one, next| one.number() + 1 == next.number()).collect();
            let (told, rest) = runs.split_at(runs.len().min(MAX_RUNS));
            let mut told = told.iter().map(|run| match run {
                [first, .., last] => format!("{}-{}", first.number(), last.number()),
                _ => run[0].number().to_string(),
            });
            let more = Some(rest.concat().len()).filter(|&more| more > 0).map(|more| format!(" and {more} more"));
            let (noun, ending) = (ranks[0].noun(), if ranks.len() > 1 { "s" } else { "" });
            format!("{noun}{ending} {}{}", told.join(", "), more.unwrap_or_default())
        };
        let kinds = ranks.chunk_by(|one, next| one.noun() == next.noun());
        kinds.map(of_one_kind).reduce(|global, local| format!("{global} and {local}"))
    }

    fn noun(self) -> &'static str {
        if self.global().is_some() { "rank" } else { "local rank" }
    }
}

/// By `SLURM_PROCID`. Under `srun torchrun` a task is a whole node of ranks, and its number is none of theirs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SlurmTasks(BTreeMap<u32, Task>);

#[derive(Clone, Debug, Default, PartialEq)]
struct Task {
    local_rank: Option<u32>,
    has_other_ranks: bool,
}

impl SlurmTasks {
    /// `RANK`; else `SLURM_PROCID`, if that task is one rank; else `LOCAL_RANK`.
    pub(super) fn rank(&self, RankVariables { rank, local_rank, slurm_procid }: RankVariables) -> Option<Rank> {
        let task = slurm_procid.filter(|number| self.0.get(number).is_none_or(|it| !it.has_other_ranks));
        rank.or(task).map(Rank::Global).or(local_rank.map(Rank::Local))
    }

    pub(super) fn note(&mut self, RankVariables { rank, local_rank, slurm_procid }: RankVariables) {
        let Some(number) = slurm_procid else { return };
        let task = self.0.entry(number).or_default();
        task.has_other_ranks |= rank.is_some_and(|rank| rank != number)
            || local_rank.is_some_and(|local| local != *task.local_rank.get_or_insert(local));
    }
}

#[cfg(test)]
mod tests {
    use super::Rank::{Global, Local};
    use super::*;
    use crate::model::ProcessId;
    use crate::model::script::Script;

    /// Each process is its parent and its three variables, with -1 for none. Gives the labels and the working ranks.
    fn ranks(processes: &[[i32; 4]]) -> [Vec<Option<Rank>>; 2] {
        let mut script = Script::new();
        for (numbers, pid) in processes.iter().zip(1..) {
            let [parent, rank, local_rank, slurm_procid] = numbers.map(|number| u32::try_from(number).ok());
            let id = script.process(pid, parent.map(ProcessId), "job");
            script.rank(id, RankVariables { rank, local_rank, slurm_procid });
        }
        let snapshot = script.tick(1);
        [snapshot.processes.rows().iter().map(|it| snapshot.rank(&it.info)).collect(), snapshot.working_ranks()]
    }

    #[test]
    fn a_slurm_task_is_a_rank_unless_it_starts_ranks_of_its_own() {
        assert_eq!(ranks(&[[-1, -1, -1, 5], [0, -1, 0, 5]])[1], [Some(Global(5)); 2]);
        assert_eq!(ranks(&[[-1, -1, -1, 0], [0, 0, 0, 0], [0, 1, 1, 0]])[0], [None, Some(Global(0)), Some(Global(1))]);
        assert_eq!(ranks(&[[-1, -1, -1, 3], [0, -1, 0, 3], [0, -1, 1, 3]])[0], [None, Some(Local(0)), Some(Local(1))]);
    }

    #[test]
    fn a_launcher_with_the_number_of_its_node_works_for_no_rank() {
        let [labels, working] =
            ranks(&[[-1, 1, -1, -1], [0, 1, -1, -1], [0, 8, 0, -1], [2, 8, 0, -1], [2, -1, -1, -1]]);
        assert_eq!(labels[0], Some(Global(1)));
        assert_eq!(working, [None, None, Some(Global(8)), Some(Global(8)), None]);
    }

    #[test]
    fn many_ranks_are_told_in_few_words() {
        let describe = |numbers: &[u32]| Rank::describe(numbers.iter().copied().map(Global));
        assert_eq!(describe(&[]), None);
        assert_eq!(describe(&[u32::MAX, u32::MAX]).unwrap(), "rank 4294967295");
        assert_eq!(describe(&[7, 0, 2, 1]).unwrap(), "ranks 0-2, 7");
        assert_eq!(describe(&[0, 2, 4, 6, 8, 10, 12, 13]).unwrap(), "ranks 0, 2, 4, 6, 8, 10 and 2 more");
        assert_eq!(Rank::describe([Local(1), Global(0)]).unwrap(), "rank 0 and local rank 1");
    }
}
