//! Tells a queue that is turning over from a leak, by their rates.

use crate::diagnosis::thresholds::*;

/// How fast a line's live bytes rise, and the most of that which can have taken the place of others.
pub struct Gross {
    pub rate: f64,
    pub most_replaced: f64,
    pub frees_most: bool,
}

impl Gross {
    fn may_be_queue(&self, error: f64) -> bool {
        self.most_replaced * error >= self.rate
    }

    fn is_near(&self, rate: f64, error: f64) -> bool {
        (rate / error..rate * error).contains(&self.rate)
    }

    /// Whether counted frees have room for it, and it rises about as fast as the lines outgrow the process.
    pub fn is_excess(&self, excess: f64) -> bool {
        self.most_replaced.is_finite()
            && self.may_be_queue(SAMPLED_RATE_ERROR)
            && self.is_near(excess, SAMPLED_RATE_ERROR)
    }
}

/// A queue that is older than the trace rises like a leak until it has turned over. So where lines rise by more than
/// the `measured` growth, or so much is known to be `replaced`, each is left with what it gains even if that excess
/// is all its own. With `has_rival`, a line that is not seen to rise enough may still be all the growth.
pub fn net_of_replaced(lines: &[Gross], measured: f64, replaced: f64, has_rival: bool, is_estimated: bool) -> Vec<f64> {
    let error = if is_estimated { ESTIMATED_RATE_ERROR } else { SAMPLED_RATE_ERROR };
    let all: f64 = lines.iter().map(|line| line.rate).sum();
    let excess = (all - measured).max(replaced);
    if excess <= 0.0 {
        return lines.iter().map(|line| line.rate).collect();
    }
    // A line that is the excess, or more than all the growth, is a queue if the others have the growth without it.
    let fits =
        |line: &Gross| line.may_be_queue(error) && (line.rate - excess).abs() <= measured * (AGREEMENT - 1.0) / 2.0;
    let may_fit = |line: &Gross| line.may_be_queue(error) && line.is_near(excess, error);
    let is_unique = lines.iter().filter(|line| fits(line) || may_fit(line)).count() == 1;
    let is_queue =
        |it: &Gross, margin: f64| (is_unique && fits(it)) || (it.may_be_queue(error) && it.rate > measured * margin);
    let queued = |margin| lines.iter().filter(|line| is_queue(line, margin)).map(|line| line.rate).sum::<f64>();
    let others_suffice = |margin| (all - queued(margin)) * AGREEMENT >= measured;
    // A leak whose rate is overstated would pass for one, and clear the queue beside it.
    let is_suspect =
        |it: &Gross| !is_queue(it, error) && it.may_be_queue(error) && (it.frees_most || it.is_near(replaced, error));
    let is_settled = others_suffice(error) && !lines.iter().any(is_suspect);
    let excess = if is_settled { (excess - queued(error)).max(0.0) } else { excess };
    let has_others = has_rival || others_suffice(AGREEMENT);
    let net = |it: &Gross| {
        // Windows may have missed the line that has the growth.
        let is_known_queue = is_queue(it, error) && (is_settled || (is_estimated && replaced >= it.rate / 2.0));
        let replaced = if it.may_be_queue(error) { excess } else { excess.min(it.most_replaced) };
        // One that turns its blocks over, and may be mostly the excess, gains nothing by the others' being understated.
        let replaced =
            replaced + if it.frees_most && excess * 2.0 >= it.rate { (all - it.rate) * (error - 1.0) } else { 0.0 };
        // So little may be the error in what is taken off.
        let is_left = it.rate > replaced * if has_rival { error } else { AGREEMENT };
        if !is_left || is_known_queue || (has_others && is_queue(it, AGREEMENT)) { 0.0 } else { it.rate - replaced }
    };
    lines.iter().map(net).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_has_nothing_though_the_leak_beside_it_is_overstated() {
        let lines = [300.0, 197.0].map(|rate| Gross { rate, most_replaced: 290.0, frees_most: false });
        assert_eq!(net_of_replaced(&lines, 157.0, 290.0, false, false), [0.0, 157.0]);
    }

    #[test]
    fn a_line_that_rises_as_fast_as_blocks_go_is_not_cleared_by_a_leak_that_has_just_burst() {
        let lines = [(114.0, 104.0), (143.0, 140.0)].map(|(rate, most_replaced)| Gross {
            rate,
            most_replaced,
            frees_most: false,
        });
        assert_eq!(net_of_replaced(&lines, 100.0, 104.0, false, false)[0], 0.0);
    }

    #[test]
    fn a_line_that_frees_most_of_its_blocks_is_not_cleared_by_a_leak_as_fast_as_the_excess() {
        let queue = Gross { rate: 179.0, most_replaced: f64::INFINITY, frees_most: true };
        let leak = Gross { rate: 151.0, most_replaced: 178.0, frees_most: false };
        assert_eq!(net_of_replaced(&[queue, leak], 205.0, 100.0, false, false)[0], 0.0);
    }

    #[test]
    fn a_lone_line_that_windows_overstate_has_the_growth_unless_blocks_are_seen_to_go() {
        for (rate, replaced, net) in [(340.0, 0.0, 200.0), (610.0, 0.0, 200.0), (930.0, 650.0, 0.0)] {
            let line = Gross { rate, most_replaced: f64::INFINITY, frees_most: false };
            assert_eq!(net_of_replaced(&[line], 200.0, replaced, false, true), [net], "{rate}");
        }
    }
}
