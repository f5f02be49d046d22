//! The views, and the ways of moving among and within them.

use alloctop_core::analysis::Direction;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum View {
    #[default]
    Processes,
    Stacks,
    Timeline,
    Heap,
    Findings,
    Holders,
    Output,
}

/// Of the stacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Layout {
    #[default]
    List,
    Flame,
    TopDown,
    BottomUp,
}

impl Layout {
    pub const ALL: [Self; 4] = [Self::List, Self::Flame, Self::TopDown, Self::BottomUp];

    pub fn direction(self) -> Option<Direction> {
        match self {
            Self::List => None,
            Self::Flame | Self::TopDown => Some(Direction::TopDown),
            Self::BottomUp => Some(Direction::BottomUp),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Back,
    On,
}

impl Side {
    /// The neighbour of `item` in a ring; the first, if it is not in it.
    pub fn around<T: Copy + PartialEq>(self, ring: &[T], item: T) -> T {
        let step = if self == Self::On { 1 } else { ring.len().saturating_sub(1) };
        let index = ring.iter().position(|other| *other == item).map_or(0, |index| (index + step) % ring.len());
        ring.get(index).copied().unwrap_or(item)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Motion {
    Up,
    Down,
    PageUp,
    PageDown,
    First,
    Last,
}

impl Motion {
    /// Where it leads from `row` in a list of `rows`.
    pub fn apply(self, row: usize, rows: usize) -> usize {
        const PAGE: usize = 10;
        let wanted = match self {
            Self::Up => row.saturating_sub(1),
            Self::Down => row + 1,
            Self::PageUp => row.saturating_sub(PAGE),
            Self::PageDown => row + PAGE,
            Self::First => 0,
            Self::Last => rows,
        };
        wanted.min(rows.saturating_sub(1))
    }
}
