//! Which mode each process is traced in.

use alloctop_core::model::Mode;

#[derive(Clone, Copy)]
pub struct Modes {
    pub overall: Mode,
    /// All but the selected processes are in light mode.
    only_selected: bool,
}

impl Modes {
    pub fn new(overall: Mode) -> Self {
        Self { overall, only_selected: false }
    }

    pub fn of(self, is_selected: bool) -> Mode {
        if self.only_selected && !is_selected { Mode::Light } else { self.overall }
    }

    /// After the user has turned call tracing `on` or off for one tree.
    pub fn after_selecting(self, on: bool, any_selected: bool) -> Self {
        match self.overall {
            _ if !any_selected => Self::new(Mode::Light),
            Mode::Light => Self { overall: Mode::Auto, only_selected: true },
            overall => Self { overall, only_selected: self.only_selected || !on },
        }
    }
}
