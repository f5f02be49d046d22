//! The sampled pages that are still in memory. They tell a place that keeps what it touches from one that churns.

use std::collections::BTreeMap;

use alloctop_core::model::SiteId;

use super::sites::Context;

/// Past this many, every other page is forgotten and the rest count twice.
const MAX_PAGES: usize = 50_000;

#[derive(Clone, Copy)]
pub struct Page {
    /// What the sample stands for.
    pub bytes: u64,
    pub toucher: SiteId,
    /// The site of the mapping that it lies in, and that mapping's weight.
    pub owner: Option<(SiteId, u32)>,
}

impl Page {
    fn charge(self, context: &mut Context, apply: fn(u64, u64) -> u64) {
        let owner = self.owner.map(|(site, weight)| (site, self.bytes.saturating_mul(weight.into())));
        for (site, bytes) in [(self.toucher, self.bytes)].into_iter().chain(owner) {
            let counters = context.own.change(context.sites, site);
            counters.resident_bytes = apply(counters.resident_bytes, bytes);
        }
    }
}

#[derive(Default)]
pub struct Pages(BTreeMap<u64, Page>);

impl Pages {
    pub fn insert(&mut self, context: &mut Context, address: u64, page: Page) {
        page.charge(context, u64::saturating_add);
        if let Some(old) = self.0.insert(address, page) {
            old.charge(context, u64::saturating_sub);
        }
        if self.0.len() > MAX_PAGES {
            for (address, page) in self.take(context, 0, u64::MAX).into_iter().step_by(2) {
                self.insert(context, address, Page { bytes: page.bytes.saturating_mul(2), ..page });
            }
        }
    }

    /// The pages between two addresses are gone from there.
    pub fn take(&mut self, context: &mut Context, start: u64, end: u64) -> Vec<(u64, Page)> {
        let taken: Vec<_> = self.0.extract_if(start..end.max(start), |_, _| true).collect();
        taken.iter().for_each(|(_, page)| page.charge(context, u64::saturating_sub));
        taken
    }
}
