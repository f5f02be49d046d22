//! Compares the follower's picture with the kernel's, for what no record tells: losses at the end of a stream, and
//! news that was itself lost.

use alloctop_ebpf::news::Life;
use bytemuck::Zeroable;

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
        }
        if misses != before {
            self.news.push(News::Lost(misses.news + misses.hooks + misses.children + misses.faults));
        }
        if misses.children > 0 {
            self.notice("some children were not followed: too many processes were alive or born at once".into());
        }
        self.ration_stacks();
        self.advise_gapless();
    }
}
