//! Which mode each process is traced in, and how the user changes that while tracing.

use alloctop_core::model::{Mode, Steering};

use super::follower::{Followed, Follower};
use super::news::News;
use super::target;

#[derive(Clone, Copy)]
pub(super) struct Modes {
    pub overall: Mode,
    /// All but the chosen processes are in light mode.
    only_chosen: bool,
}

impl Modes {
    pub fn new(overall: Mode) -> Self {
        Self { overall, only_chosen: false }
    }

    pub fn of(self, process: &Followed) -> Mode {
        if self.only_chosen && !process.is_chosen { Mode::Light } else { self.overall }
    }
}

impl Follower {
    pub fn steer(&mut self, steering: Steering) {
        if self.shared.is_gapless() {
            return self.notice("--gapless probes every user of a library at once, so its mode stays exact".into());
        }
        match steering {
            Steering::Mode(Mode::Light) => self.modes = Modes::new(Mode::Light),
            Steering::Mode(mode) => self.modes.overall = mode,
            Steering::Calls { pid, on } => self.choose(pid, on),
        }
        self.pacing.take_up(self.modes.overall, &mut self.kernel);
        self.ration_stacks();
        self.news.push(News::Mode(self.modes.overall));
    }

    fn choose(&mut self, root: u32, on: bool) {
        let (tree, modes) = (target::with_descendants(root), self.modes);
        for process in self.processes.values_mut() {
            process.is_chosen = if tree.contains(&process.pid) { on } else { modes.of(process) != Mode::Light };
        }
        let overall = if modes.overall == Mode::Light { Mode::Auto } else { modes.overall };
        self.modes = match self.processes.values().any(|process| process.is_chosen) {
            true => Modes { overall, only_chosen: modes.only_chosen || modes.overall == Mode::Light || !on },
            false => Modes::new(Mode::Light),
        };
    }
}
