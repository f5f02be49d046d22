//! A live trace, from opening its outputs to its exit status.

use std::pin::pin;
use std::time::Duration;

use anyhow::Result;

use super::arguments::TraceArguments;
use super::outputs::{self, Outputs};
use super::signals::{Caught, Signals};
use super::{FAILURE, complain, say};
use crate::error::problem;
use crate::launch::{Child, Program, Streams};
use crate::output::is_closed_pipe;
use crate::session::{Session, Target};
use crate::snapshot::{Ending, Snapshot, Update};
use crate::views::format::safe;
use crate::views::labels;

/// Returns the exit status.
pub fn run(arguments: &TraceArguments) -> Result<u8> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let program = (!arguments.command.is_empty()).then(|| Program::find(&arguments.command)).transpose()?;
        let outputs = Outputs::open(arguments)?;
        let mut trace = Trace::start(arguments, program, outputs)?;
        trace.follow().await;
        trace.finish().await
    })
}

struct Trace<'a> {
    arguments: &'a TraceArguments,
    session: Session,
    snapshot: Snapshot,
    outputs: Outputs,
    signals: Signals,
    child: Option<Child>,
}

impl<'a> Trace<'a> {
    fn start(arguments: &'a TraceArguments, program: Option<Program>, outputs: Outputs) -> Result<Self> {
        let mut streams = Streams::default();
        if arguments.data_on_stdout() {
            streams.send_stdout_to_stderr()?;
        }
        // Forked first, so that it inherits none of the handlers and limits that tracing sets.
        let (child, release) = program.map(|program| program.hold(streams)).transpose()?.unzip();
        let signals = Signals::catch()?;
        let mut pids = child.as_ref().map_or_else(|| arguments.pids.clone(), |child| vec![child.pid()]);
        pids.sort_unstable();
        pids.dedup();
        let settings = arguments.tracing.settings();
        let session = match release {
            None => Session::start(Target::Pids(pids.clone()), &settings)?,
            Some(release) => Session::start(Target::Held { pid: pids[0], release }, &settings)?,
        };
        let pids = pids.iter().map(u32::to_string).collect::<Vec<_>>().join(", ");
        say(&format!("tracing pid {pids} in {} mode; Ctrl-C ends it", labels::mode(settings.mode)));
        Ok(Self { arguments, session, snapshot: Snapshot::default(), outputs, signals, child })
    }

    /// Returns when the session is over.
    async fn follow(&mut self) {
        let mut time_up = pin!(tokio::time::sleep(self.arguments.duration.unwrap_or(Duration::MAX)));
        let mut stopping = false;
        loop {
            let ending = tokio::select! {
                update = self.session.next() => {
                    let Some(update) = update else { return };
                    self.take(update);
                    continue;
                }
                caught = self.signals.next() => {
                    pass_on(caught, self.child.as_ref());
                    Ending::Signal(caught.signal as i32)
                }
                () = &mut time_up, if !stopping => Ending::DurationReached,
            };
            if !std::mem::replace(&mut stopping, true) {
                self.session.stop(ending);
            }
        }
    }

    fn take(&mut self, update: Update) {
        self.snapshot.apply(&update);
        if let Some(failure) = self.outputs.record(&update) {
            say(&format!("alloctop: the recording has stopped, and tracing goes on: {failure}"));
        }
        // Otherwise the text report has them.
        if self.arguments.data_on_stdout() {
            update.notices.iter().for_each(|notice| say(&format!("alloctop: {}", safe(&notice.text))));
        }
    }

    async fn finish(self) -> Result<u8> {
        let Self { arguments, snapshot, outputs, signals, child, .. } = self;
        let mut results = Vec::from(outputs.finish(&snapshot, &arguments.report));
        if snapshot.ending.is_none() {
            let remedy = "The outputs hold what was seen until then. ALLOCTOP_LOG=debug tells more.";
            results.push(Err(problem("tracing failed", remedy)));
        }
        if !arguments.data_on_stdout() {
            results.push(outputs::print_text(&snapshot, &arguments.report));
        }
        drop(snapshot);
        let errors = results.into_iter().filter_map(Result::err).filter(|error| !is_closed_pipe(error));
        let failed = errors.inspect(complain).count() > 0;
        let status = match child {
            Some(child) => wait_for(&child, &signals).await?,
            None => 0,
        };
        Ok(if failed && status == 0 { FAILURE } else { status })
    }
}

async fn wait_for(child: &Child, signals: &Signals) -> Result<u8> {
    loop {
        tokio::select! {
            status = child.wait() => return status,
            caught = signals.next() => pass_on(caught, Some(child)),
        }
    }
}

fn pass_on(caught: Caught, child: Option<&Child>) {
    if let Some(child) = child.filter(|child| !(caught.typed && child.shares_our_group())) {
        child.signal(caught.signal);
    }
}
