//! A first reading of a recording, which keeps only where and when it was made and which processes it has.

use std::hash::BuildHasher;
use std::io::Read;

use alloctop_core::model::{Id, ProcessId, RankVariables, TraceInfo, Update};
use alloctop_core::recording::Reader;
use anyhow::Result;

const MAX_LOADERS: usize = 4;

#[derive(Default)]
pub struct Preview {
    pub trace: TraceInfo,
    pub duration_ns: u64,
    /// By process id.
    pub lives: Vec<Life>,
}

#[derive(Default)]
pub struct Life {
    pub pid: u32,
    pub parent: Option<ProcessId>,
    /// A hash of it.
    pub command: u64,
    pub rank_variables: RankVariables,
    pub started_ns: u64,
    pub exit_ns: Option<u64>,
    /// Where the dynamic loader lay after its last few execs. The kernel draws that at random each time.
    pub loaders: Vec<u64>,
}

impl Preview {
    /// Damage after `wanted_until_ns` is no fault.
    pub fn at(input: impl Read, name: &str, wanted_until_ns: Option<u64>) -> Result<Self> {
        let mut reader = Reader::new(input).map_err(|fault| fault.explain(name, None))?;
        let (mut preview, mut is_loader) = (Self::default(), Vec::new());
        loop {
            match reader.step() {
                Ok(Some(step)) => preview.take(step.update, &mut is_loader),
                Ok(None) => return Ok(preview),
                Err(_) if wanted_until_ns.is_some_and(|until_ns| preview.duration_ns > until_ns) => return Ok(preview),
                Err(fault) => return Err(fault.explain(name, reader.time_ns())),
            }
        }
    }

    /// Its start and its end, in Unix time.
    pub fn span(&self) -> (u64, u64) {
        (self.trace.started_unix_ns, self.trace.started_unix_ns.saturating_add(self.duration_ns))
    }

    fn take(&mut self, update: Update, is_loader: &mut Vec<bool>) {
        self.duration_ns = update.time_ns;
        if let Some(trace) = update.trace {
            self.trace = trace;
        }
        is_loader.extend(update.modules.iter().map(|module| module.name().starts_with("ld-")));
        for (id, info) in update.processes {
            if id.index() == self.lives.len() {
                // A forked child has its parent's code, and no mappings of its own say so.
                let forker = info.parent.filter(|_| info.started_ns > 0).map(|parent| &self.lives[parent.index()]);
                let loaders = forker.and_then(|it| it.loaders.last().copied()).into_iter().collect();
                self.lives.push(Life { loaders, ..Life::default() });
            }
            let life = &mut self.lives[id.index()];
            *life = Life {
                pid: info.pid,
                parent: info.parent,
                command: foldhash::quality::FixedState::with_seed(0).hash_one(&info.command),
                rank_variables: info.rank_variables,
                started_ns: info.started_ns,
                exit_ns: info.exit.map(|exit| exit.time_ns),
                loaders: std::mem::take(&mut life.loaders),
            };
        }
        for (id, mapping) in update.mappings.iter().filter(|(_, mapping)| is_loader[mapping.module.index()]) {
            let loaders = &mut self.lives[id.index()].loaders;
            loaders.push(mapping.start);
            loaders.drain(..loaders.len().saturating_sub(MAX_LOADERS));
        }
    }
}
