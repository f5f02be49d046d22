//! When the blocks of one size piled up, which says whose they are: those of the places that were at work then.
//!
//! Time is counted in epochs, of which each window ends one. A fall takes from the newest layers, so blocks that are
//! merely in flight come and go without moving what lies below them.

use foldhash::HashMap;

use super::phases::Phase;

const MAX_LAYERS: usize = 16;
/// How fast a survivor's claim fades with the windows between it and a layer. A line that took a hundred times as many
/// blocks two windows earlier then gets a few percent.
const FADING: i32 = 6;

/// The sampled blocks of one site that outlived one window, scaled up by their weights.
pub struct Claim {
    pub site: Phase,
    pub epoch: u32,
    pub count: f64,
    /// It has no claim to layers that began after this epoch.
    pub until: u32,
    /// Nor to those that came faster than this.
    pub max_pace: f64,
}

/// Oldest first.
#[derive(Default)]
pub struct Layers(Vec<Layer>);

#[derive(Clone, Copy)]
struct Layer {
    /// The number of blocks with this layer and those below it.
    top: u64,
    /// The epochs of the censuses before and after it.
    epochs: [u32; 2],
    /// How many blocks came in a nanosecond, for its average block.
    pace: f64,
}

impl Layers {
    /// A census has found `count` blocks. `epochs` are those of the census before it, and its own.
    pub fn rise_or_fall_to(&mut self, count: u64, epochs: [u32; 2], pace: f64) {
        let below = self.0.partition_point(|layer| layer.top < count);
        if let Some(layer) = self.0.get_mut(below) {
            layer.top = count;
            return self.0.truncate(below + usize::from(count > 0));
        }
        self.0.extend((count > 0).then_some(Layer { top: count, epochs, pace }));
        if self.0.len() > MAX_LAYERS {
            let span = |upper: &usize| self.0[*upper].epochs[1].saturating_sub(self.0[upper - 1].epochs[0]);
            let upper = (1..self.0.len()).min_by_key(span).unwrap_or(1);
            let bottom = upper.checked_sub(2).map_or(0, |below| self.0[below].top);
            let lower = self.0.remove(upper - 1);
            let merged = &mut self.0[upper - 1];
            merged.epochs[0] = lower.epochs[0];
            merged.pace += (lower.pace - merged.pace) * (lower.top - bottom) as f64 / (merged.top - bottom) as f64;
        }
    }

    /// Shares the lowest `count` blocks among the survivors' sites.
    pub fn share(&self, count: u64, survivors: &[Claim]) -> HashMap<Phase, f64> {
        let (mut won, mut claims, mut bottom) = (Vec::new(), Vec::new(), 0);
        for layer in &self.0 {
            let blocks = layer.top.min(count) - std::mem::replace(&mut bottom, layer.top.min(count));
            claims.clear();
            let count =
                |it: &Claim| if layer.epochs[0] > it.until || layer.pace > it.max_pace { 0.0 } else { it.count };
            claims.extend(survivors.iter().map(|it| count(it) / (0.5 + layer.distance(it.epoch)).powi(FADING)));
            let all: f64 = claims.iter().sum();
            if blocks > 0 && all > 0.0 {
                won.resize(survivors.len(), 0.0);
                won.iter_mut().zip(&claims).for_each(|(won, claim)| *won += blocks as f64 * claim / all);
            }
        }
        let mut shares = HashMap::default();
        survivors.iter().zip(won).for_each(|(it, won)| *shares.entry(it.site).or_default() += won);
        shares
    }
}

impl Layer {
    /// A census comes between two windows: after that of the epoch before its own.
    fn distance(self, epoch: u32) -> f64 {
        let [from, to] = self.epochs.map(|epoch| f64::from(epoch) - 0.5);
        (from - f64::from(epoch)).max(f64::from(epoch) - to).max(0.0)
    }
}

#[cfg(test)]
mod tests {
    use alloctop_core::model::SiteId;

    use super::*;

    const LOADER: Phase = Phase::first(SiteId(0));
    const LEAK: Phase = Phase::first(SiteId(1));

    /// A million blocks in the first two windows' time, and then a hundred in each, under a swing of some thousands.
    fn shares_after(windows: u32) -> [f64; 2] {
        let (mut layers, mut survivors, mut count) = (Layers::default(), Vec::new(), 0);
        for epoch in 0..windows {
            let (site, seen) = if epoch < 2 { (LOADER, 10_000.0) } else { (LEAK, 2.0) };
            survivors.push(Claim { site, epoch, count: seen, until: u32::MAX, max_pace: 1.0 });
            count = if epoch < 2 { 500_000 * u64::from(epoch + 1) } else { count + 100 };
            layers.rise_or_fall_to(count + 5000, [epoch, epoch + 1], 1.0);
            layers.rise_or_fall_to(count, [epoch + 1, epoch + 1], 1.0);
        }
        assert!(layers.0.len() <= MAX_LAYERS);
        let shares = layers.share(count, &survivors);
        [LOADER, LEAK].map(|site| shares[&site])
    }

    #[test]
    fn a_line_that_has_finished_neither_gains_from_a_later_leak_nor_loses_to_it() {
        let ([loader, leak], [later_loader, later_leak]) = (shares_after(8), shares_after(28));
        assert!((loader / 1e6 - 1.0).abs() < 0.001, "{loader}");
        assert!((later_loader - loader).abs() < 200.0, "{loader} {later_loader}");
        assert!((later_leak - leak - 2000.0).abs() < 200.0, "{leak} {later_leak}");
    }

    #[test]
    fn one_survivor_from_any_time_claims_what_no_other_does_while_its_site_may_be_at_work() {
        let mut layers = Layers::default();
        (1..100).for_each(|epoch| layers.rise_or_fall_to(u64::from(epoch) * 10, [epoch - 1, epoch], 1.0));
        let share = |until| {
            layers.share(700, &[Claim { site: LEAK, epoch: 3, count: 1.0, until, max_pace: 1.0 }])[&LEAK].round()
        };
        assert_eq!(share(u32::MAX), 700.0);
        // Six layers began by then, and merging has made the last one wider.
        assert!((60.0..=120.0).contains(&share(5)));
    }
}
