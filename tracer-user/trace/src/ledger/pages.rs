//! The sampled pages that are still in memory. They tell a place that keeps what it touches from one that churns.

use std::collections::BTreeMap;

use alloctop_core::model::SiteId;

use super::sites::Entry;

/// Past this many, every other page is forgotten and the rest count twice.
const MOST_PAGES: usize = 50_000;

#[derive(Clone, Copy)]
pub struct Page {
    /// What the sample stands for.
    pub bytes: u64,
    pub toucher: SiteId,
    /// The site of the mapping that it lies in, and that mapping's weight.
    pub owner: Option<(SiteId, u32)>,
}

impl Page {
    fn book(self, entry: &mut Entry, apply: fn(u64, u64) -> u64) {
        let owner = self.owner.map(|(site, weight)| (site, self.bytes.saturating_mul(weight.into())));
        for (site, bytes) in [(self.toucher, self.bytes)].into_iter().chain(owner) {
            let figures = entry.book.change(entry.sites, site);
            figures.resident_bytes = apply(figures.resident_bytes, bytes);
        }
    }
}

#[derive(Default)]
pub struct Pages(BTreeMap<u64, Page>);

impl Pages {
    pub fn insert(&mut self, entry: &mut Entry, address: u64, page: Page) {
        page.book(entry, u64::saturating_add);
        if let Some(old) = self.0.insert(address, page) {
            old.book(entry, u64::saturating_sub);
        }
        if self.0.len() > MOST_PAGES {
            for (address, page) in self.take(entry, 0, u64::MAX).into_iter().step_by(2) {
                self.insert(entry, address, Page { bytes: page.bytes.saturating_mul(2), ..page });
            }
        }
    }

    /// The pages between two addresses are gone from there.
    pub fn take(&mut self, entry: &mut Entry, start: u64, end: u64) -> Vec<(u64, Page)> {
        let taken: Vec<_> = self.0.extract_if(start..end.max(start), |_, _| true).collect();
        taken.iter().for_each(|(_, page)| page.book(entry, u64::saturating_sub));
        taken
    }
}
