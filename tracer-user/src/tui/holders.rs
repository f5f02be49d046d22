//! Where the user is in the tree of holders: the cursor, what is folded, and the search.

use alloctop_core::analysis::holders::Holdings;
use foldhash::HashMap;

use super::navigation::Motion;

/// Until the user says otherwise, a holder is unfolded if it grows or has one part in this many of all.
const UNFOLDED_FROM: u64 = 10;

#[derive(Default)]
pub struct Outline {
    /// By path, which stays the same from one read to the next.
    pub cursor: Option<String>,
    unfolded: HashMap<String, bool>,
    pub filter: String,
    /// The types are listed in its place.
    pub shows_types: bool,
}

#[derive(Clone, Copy)]
pub struct Row {
    pub holder: usize,
    pub depth: usize,
    /// `None` if nothing is inside it.
    pub is_unfolded: Option<bool>,
}

impl Outline {
    /// The rows, and the cursor's. A search shows what it finds, and the holders around that.
    pub fn rows(&self, holdings: &Holdings) -> (Vec<Row>, usize) {
        let (holders, found) = (&holdings.graph.holders, holdings.search(&self.filter));
        let lineage = |index: usize| std::iter::successors(Some(index), |&it| holders[it].parent);
        let cursor = self.cursor.as_ref().and_then(|path| holders.iter().position(|it| it.path == *path));
        let is_unfolded = |index: usize| {
            let is_telling = holders[index].counted_bytes >= holdings.graph.bytes / UNFOLDED_FROM
                || holdings.holder_rates[index].is_some_and(|rate| rate > 0.0);
            let leads_to_cursor = cursor.is_some_and(|cursor| lineage(cursor).skip(1).any(|it| it == index));
            !self.filter.is_empty()
                || leads_to_cursor
                || *self.unfolded.get(&holders[index].path).unwrap_or(&is_telling)
        };
        let outline = holdings
            .outline()
            .into_iter()
            .filter(|&(index, _)| found[index] && lineage(index).skip(1).all(is_unfolded));
        let row = |(holder, depth)| Row {
            holder,
            depth,
            is_unfolded: holders.iter().any(|it| it.parent == Some(holder)).then(|| is_unfolded(holder)),
        };
        let rows: Vec<_> = outline.map(row).collect();
        let cursor = rows.iter().position(|row| Some(row.holder) == cursor).unwrap_or(0);
        (rows, cursor)
    }

    pub fn step(&mut self, holdings: &Holdings, motion: Motion) {
        let (rows, cursor) = self.rows(holdings);
        self.cursor =
            rows.get(motion.apply(cursor, rows.len())).map(|row| holdings.graph.holders[row.holder].path.clone());
    }

    /// `None` toggles. Folding what is folded goes to the holder around it.
    pub fn unfold(&mut self, holdings: &Holdings, wanted: Option<bool>) {
        let (rows, cursor) = self.rows(holdings);
        let Some(&Row { holder, is_unfolded, .. }) = rows.get(cursor) else { return };
        let (holders, is_unfolded) = (&holdings.graph.holders, is_unfolded == Some(true));
        match holders[holder].parent.filter(|_| wanted == Some(false) && !is_unfolded) {
            Some(outer) => self.cursor = Some(holders[outer].path.clone()),
            None => _ = self.unfolded.insert(holders[holder].path.clone(), wanted.unwrap_or(!is_unfolded)),
        }
    }
}
