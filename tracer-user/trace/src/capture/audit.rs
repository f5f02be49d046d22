//! Compares the follower's picture with the kernel's, for what no record tells: losses at the end of a stream, and
//! news that was itself lost.

use alloctop_ebpf::news::Life;
use bytemuck::Zeroable;
use foldhash::HashMap;

use super::follower::Follower;
use super::news::{Change, News};
use super::{now_ns, target};

impl Follower {
    pub fn audit(&mut self) {
        let kernels: Vec<_> = (self.processes.iter())
            .map(|(&serial, process)| (serial, self.kernel.process(process.key).filter(|it| it.serial == serial)))
            .map(|(serial, process)| (serial, process.map(|it| (it.image, it.heap_top, it.losses()))))
            .collect();
        let (time_ns, misses) = (now_ns(), self.kernel.misses());
        // Whatever the kernel had done by then, it has told by now, unless the news was lost.
        self.catch_up();
        let before = std::mem::replace(&mut self.misses, misses);
        for (serial, kernels) in kernels {
            let Some(process) = self.processes.get(&serial) else { continue };
            let Some((image, heap_top, losses)) = kernels else {
                if misses.news > 0 && target::living_thread(process.pid).is_none() {
                    self.exited(serial, time_ns, None, false);
                }
                continue;
            };
            if image > process.image && misses.news > 0 {
                self.executed(&Life { process: serial, time_ns, image, heap_top, ..Life::zeroed() });
            }
            if misses.news > before.news {
                self.scan(serial, time_ns);
            }
            if misses.news > before.news || misses.hooks > before.hooks {
                self.tell(serial, time_ns, Change::Incomplete);
            }
            self.tell(serial, time_ns, Change::Lost(losses));
            self.tell_unseen(serial);
            self.tell_overhead(serial);
            self.tell_of_overdue_libc(serial, time_ns);
            self.audit_python(serial);
        }
        if misses != before {
            self.news.push(News::Lost(misses.news + misses.hooks + misses.children + misses.faults));
        }
        if misses.children > 0 {
            self.notice("some children were not followed: too many processes were alive or born at once".into());
        }
        if misses.threads > 0 {
            self.notice("some calls and faults were lost: too many threads were alive at once".into());
        }
        if misses.pythons > 0 {
            self.notice("some stacks lack their Python frames: too many interpreters were alive at once".into());
        }
        self.kernel.retry_pythons();
        self.find_lost_children();
        self.ration_stacks();
        self.advise_gapless();
        self.kernel.shortfall().into_iter().for_each(|text| self.notice(text));
    }

    /// Takes them in once there is room, as though they were older than the trace.
    fn find_lost_children(&mut self) {
        if !self.kernel.may_find_children(self.misses.children) {
            return;
        }
        if let Some(membership) = &mut self.membership {
            return membership.forget_listing();
        }
        let known: HashMap<u32, u32> = self.processes.iter().map(|(&serial, process)| (serial, process.pid)).collect();
        if let Err(error) = self.adopt(&known.values().copied().collect::<Vec<_>>(), true) {
            log::info!("cannot look for lost children: {error:#}");
        }
        let found = self.news.iter().filter_map(|news| match news {
            News::Born { process, time_ns, birth } if !birth.forked && !known.contains_key(process) => {
                Some((*process, *time_ns))
            }
            _ => None,
        });
        for (serial, time_ns) in found.collect::<Vec<_>>() {
            self.tell(serial, time_ns, Change::Incomplete);
        }
    }
}
