//! Made-up recordings of a job's nodes. On each, a launcher with pid 100 starts ranks with the pids that follow.

pub use alloctop_core::model::script::MIB;
use alloctop_core::model::script::{Call, SECOND, Script};
use alloctop_core::model::{
    Breakdown, CallCounters, Category, Ending, Exit, Limit, LimitKind, Memory, Mode, Part, ProcessCounters,
    RankVariables, Resident, SiteCounters, SiteKind, SiteRole, Update,
};
use fastrand::Rng;

pub const LAUNCHER_MIB: u64 = 20;
pub const RANK_MIB: u64 = 500;

#[derive(Clone, Default)]
pub struct Rank {
    pub number: Option<u32>,
    /// Lines of `train.py`, and the MiB that each keeps every second.
    pub leaks: Vec<(u32, f64)>,
}

#[derive(Clone, Default)]
pub struct Node {
    pub host: String,
    pub ranks: Vec<Rank>,
    /// Its start after the job's, and its length, in seconds.
    pub late: u64,
    pub seconds: u64,
    pub mode: Mode,
    /// Left under its limit at the end.
    pub room_mib: u64,
    /// Each reading is up to this much too high.
    pub noise_mib: u64,
    /// Its ranks take this long to reach their size, and exit at the end.
    pub start_up: Option<u64>,
    /// Where the dynamic loader lies.
    pub loader: u64,
}

impl Rank {
    pub fn new(number: u32, leaks: &[(u32, f64)]) -> Self {
        Self { number: Some(number), leaks: leaks.into() }
    }
}

impl Node {
    pub fn new(number: u32, ranks: impl IntoIterator<Item = Rank>) -> Self {
        let (host, ranks) = (format!("node{number}"), ranks.into_iter().collect());
        Self { host, ranks, seconds: 40, mode: Mode::Exact, room_mib: 8000, loader: 1 << 40, ..Self::default() }
    }

    pub fn updates(&self) -> Vec<Update> {
        self.script().updates
    }

    pub fn script(&self) -> Script {
        let mut script = Script::new();
        let trace = script.next.trace.as_mut().unwrap();
        (trace.host, trace.mode) = (self.host.clone(), self.mode);
        trace.started_unix_ns += self.late * SECOND;
        let launcher = script.process(100, None, "torchrun train.py");
        script.site(launcher, SiteKind::Mmap, SiteRole::Program, &[Call::Native("_start", "/lib/ld-linux.so.2")]);
        script.next.mappings[0].1.start = self.loader;
        let loader = script.next.mappings[0].1.clone();
        let kind = if self.mode == Mode::Light { SiteKind::Fault } else { SiteKind::Malloc };
        let mut ranks = Vec::new();
        for (rank, local) in self.ranks.iter().zip(0..) {
            let id = script.process(101 + local, Some(launcher), "python train.py");
            script.next.mappings.push((id, loader.clone()));
            let local_rank = rank.number.map(|_| local);
            script.rank(id, RankVariables { rank: rank.number, local_rank, slurm_procid: None });
            // Each node has the code in a directory of its own.
            let file = format!("/scratch/{}/train.py", self.loader);
            let site =
                |&(line, rate)| (script.site(id, kind, SiteRole::Program, &[Call::Python("step", &file, line)]), rate);
            ranks.push((id, rank.leaks.iter().map(site).collect::<Vec<_>>()));
        }
        let mut random = Rng::with_seed(self.ranks.iter().filter_map(|rank| rank.number).sum::<u32>().into());
        for second in 0..=self.seconds {
            script.counters(launcher, self.counters(second, LAUNCHER_MIB * MIB, 0));
            for (id, sites) in &ranks {
                let mut live = 0;
                for &(site, rate) in sites {
                    let bytes = (rate * (second * MIB) as f64) as u64;
                    let live_bytes = if kind == SiteKind::Malloc { bytes } else { 0 };
                    let counters =
                        SiteCounters { allocations: second, allocated_bytes: bytes, ..SiteCounters::default() };
                    let counters = SiteCounters { live_blocks: second, live_bytes, resident_bytes: bytes, ..counters };
                    script.site_counters(site, SiteCounters { exact: kind == SiteKind::Malloc, ..counters });
                    live += bytes;
                }
                let loaded = self.start_up.map_or(RANK_MIB, |seconds| RANK_MIB * second.min(seconds) / seconds);
                if self.start_up.is_some() && second == self.seconds {
                    script.exit(*id, Exit { time_ns: second * SECOND, status: Some(0), oom_killed: false });
                }
                script.counters(*id, self.counters(second, loaded * MIB + random.u64(..=self.noise_mib * MIB), live));
            }
            script.next.ending = (second == self.seconds).then_some(Ending::DurationReached);
            script.tick(second * SECOND);
        }
        script
    }

    fn counters(&self, second: u64, older: u64, live_bytes: u64) -> ProcessCounters {
        let (bytes, time_ns) = (older + live_bytes, second * SECOND);
        let part = Part { rss: bytes, pss: bytes, uss: bytes };
        ProcessCounters {
            calls: (self.mode != Mode::Light).then_some(CallCounters { live_bytes, ..CallCounters::default() }),
            traced_ns: time_ns,
            probed_ns: if self.mode == Mode::Exact { time_ns } else { time_ns / 10 },
            memory: Memory { rss: Some(bytes), pss: Some(bytes), uss: Some(bytes) },
            resident: Some(Resident { anonymous: bytes, writable: bytes, ..Resident::default() }),
            breakdown: Some(Breakdown {
                parts: Category::ALL.map(|it| Some(if it == Category::MallocLive { part } else { Part::default() })),
                ..Breakdown::default()
            }),
            surveyed_ns: Some(time_ns),
            limit: Some(Limit { kind: LimitKind::Cgroup, bytes: 64 << 30, room: self.room_mib * MIB }),
            ..ProcessCounters::default()
        }
    }
}
