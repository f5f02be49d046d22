//! A made-up training job of any length: a few processes, deep stacks, and many sites that change all the time.

use alloctop_core::model::script::{Call, Script};
use alloctop_core::model::{
    CallCounters, Ending, HeapTop, Id, Memory, ProcessCounters, ProcessId, SiteCounters, SiteId, Update,
};
use fastrand::Rng;
use itertools::Itertools;

pub struct Busy {
    pub script: Script,
    random: Rng,
    changes_an_update: usize,
    updates: u64,
}

impl Busy {
    pub fn new(sites: usize, changes_an_update: usize) -> Self {
        Self::with_workers(2, sites, changes_an_update)
    }

    pub fn with_workers(workers: usize, sites: usize, changes_an_update: usize) -> Self {
        let (mut script, mut random) = (Script::new(), Rng::with_seed(7));
        let main = script.process(100, None, "python train.py");
        for pid in (101..).take(workers) {
            script.process(pid, Some(main), "python train.py");
        }
        let names: Vec<_> = (0..sites / 2 + 1).map(|_| format!("at::native::op_{:x}", random.u64(..))).collect();
        let mut stack = Vec::new();
        for site in 0..sites {
            // Innermost first: neighbours share their callers, as real stacks do.
            stack.drain(..random.usize(1..12).min(stack.len()));
            while stack.len() < 75 {
                let name = random.usize(..names.len());
                let python = Call::Python(&names[name][12..], "/job/train.py", name as u32 % 500);
                stack.insert(0, if name % 4 == 0 { python } else { Call::Native(&names[name], "/lib/libtorch.so") });
            }
            script.malloc_site(ProcessId::new(site % (workers + 1)), &stack);
        }
        script.tick(0);
        Self { script, random, changes_an_update, updates: 0 }
    }

    /// Twice a second for this long, and then an ending.
    pub fn run(&mut self, seconds: u64, mut take: impl FnMut(&Update)) {
        for left in (0..2 * seconds).rev() {
            self.script.next.ending = (left == 0).then_some(Ending::DurationReached);
            self.tick();
            self.script.updates.drain(..).for_each(|update| take(&update));
        }
    }

    fn tick(&mut self) {
        self.updates += 1;
        let time_ns = self.updates * 500_000_000 + self.random.u64(..2_000_000);
        let sites = self.script.snapshot.sites.len();
        let changed = (0..self.changes_an_update).map(|_| (self.random.f64().powi(3) * sites as f64) as usize);
        for id in changed.sorted_unstable().dedup().map(SiteId::new) {
            let was = self.script.snapshot.sites[id].1;
            let (size, calls, live_blocks) =
                (24 + u64::from(id.0) % 4000, self.random.u64(1..900), self.random.u64(..4));
            let (allocations, live_bytes) = (was.allocations + calls, live_blocks * size);
            let counters =
                SiteCounters { allocations, allocated_bytes: allocations * size, live_blocks, live_bytes, ..was };
            self.script.site_counters(id, counters);
        }
        for id in (0..self.script.snapshot.processes.len()).map(ProcessId::new) {
            let counters = self.process_counters(id, time_ns);
            self.script.counters(id, counters);
        }
        self.script.tick(time_ns);
    }

    fn process_counters(&mut self, id: ProcessId, time_ns: u64) -> ProcessCounters {
        let (was, random) = (&self.script.snapshot.processes[id].counters, &mut self.random);
        let (calls, top) = (was.calls.unwrap_or_default(), was.heap_top.unwrap_or_default());
        let (allocations, live_blocks) = (calls.allocations + random.u64(140_000..160_000), random.u64(9000..9900));
        let mut level = || random.u64(90_000..95_000) << 12;
        ProcessCounters {
            calls: Some(CallCounters {
                allocations,
                frees: allocations - live_blocks,
                allocated_bytes: calls.allocated_bytes + level() + allocations % 4096,
                live_blocks,
                live_bytes: level() + live_blocks,
                ..calls
            }),
            traced_ns: time_ns,
            probed_ns: time_ns,
            heap_top: Some(HeapTop { last: level(), grown: top.grown + level(), shrunk: top.shrunk + level(), ..top }),
            memory: Memory { rss: Some(level()), pss: Some(level()), uss: Some(level()) },
            ..was.clone()
        }
    }
}
