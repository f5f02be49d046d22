//! A live trace, from opening its outputs to its exit status.

use std::ffi::c_int;
use std::io::{self, IsTerminal};
use std::pin::pin;
use std::time::Duration;

use alloctop_core::error::problem;
use alloctop_core::format::safe;
use alloctop_core::model::{Control, Ending, Snapshot, Update};
use alloctop_trace::session::Session;
use anyhow::Result;

use super::arguments::TraceArguments;
use super::launched::{Beside, Launched};
use super::outputs::{self, Outputs};
use super::signals::Signals;
use super::source::Source;
use super::{FAILURE, complain, say};
use crate::http::{Port, Server};
use crate::launch::Program;
use crate::output::is_closed_pipe;
use crate::tui::{self, Screen};

/// Returns the exit status.
pub fn run(arguments: &TraceArguments) -> Result<u8> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut trace = match Trace::start(arguments).await? {
            Start::Begun(trace) => trace,
            Start::Killed(status) => return Ok(status),
        };
        let asked = trace.follow().await;
        trace.finish(asked).await
    })
}

struct Trace<'a> {
    arguments: &'a TraceArguments,
    source: Source,
    snapshot: Snapshot,
    outputs: Outputs,
    /// Without a command. With one, they are the command's.
    signals: Option<Signals>,
    screen: Option<Screen>,
    launched: Option<Launched>,
    server: Option<Server>,
    /// Why `--listen` serves nothing, which is told at once and again at the end.
    unserved: Option<anyhow::Error>,
}

enum Start<'a> {
    Begun(Box<Trace<'a>>),
    /// A signal came before the command could be run, and this is its status.
    Killed(u8),
}

impl<'a> Trace<'a> {
    async fn start(arguments: &'a TraceArguments) -> Result<Start<'a>> {
        let launches = !arguments.command.is_empty();
        let program = launches.then(|| Program::find(&arguments.command)).transpose()?;
        // Whether a port is free depends on other jobs, and must not cost a command its run.
        let port = match arguments.listen.map(Port::bind) {
            Some(Err(error)) if !launches => return Err(error),
            port => port,
        };
        let outputs = Outputs::open(arguments)?;
        let interactive = !arguments.batch && !arguments.data_on_stdout() && tui::is_available();
        let beside = match (interactive, arguments.data_on_stdout()) {
            (true, _) => Beside::Tui,
            (_, true) => Beside::DataOnStdout,
            _ => Beside::Nothing,
        };
        // Forked first, so that it inherits none of the limits that tracing sets.
        let held = program.map(|program| Launched::hold(program, &arguments.command, beside));
        let (launched, release) = held.transpose()?.unzip();
        let signals = (!launches).then(Signals::catch).transpose()?;
        let (whom, settings) = (arguments.whom(launched.as_ref().map(Launched::pid)), arguments.settings());
        let source = match launched.as_ref().zip(release) {
            None => Source::Own(Session::start(arguments.target(), &settings)?),
            Some((launched, release)) => match Source::launch(launched.pid(), release, &settings).await {
                Ok(source) => source,
                Err(error) => return launched.killed().map(Start::Killed).ok_or(error),
            },
        };
        let (server, unserved) = match port.map(|port| port?.serve(&arguments.report, source.tracer())).transpose() {
            Ok(server) => (server, None),
            Err(error) => (None, Some(error)),
        };
        let interactive = interactive && launched.as_ref().is_none_or(|launched| launched.log().is_some());
        let (snapshot, screen) = (Snapshot::default(), None);
        let mut trace = Self { arguments, source, snapshot, outputs, signals, screen, launched, server, unserved };
        if interactive {
            trace.open_screen();
        }
        if trace.screen.is_none() {
            let until = if launches { "" } else { "; Ctrl-C ends it" };
            say(&format!("tracing {} in {} mode{until}", safe(&whom), settings.mode.name()));
        }
        trace.announce_server();
        Ok(Start::Begun(trace.into()))
    }

    fn announce_server(&self) {
        match (&self.unserved, &self.screen) {
            (Some(error), Some(screen)) => screen.warn(error.to_string().replace("\n ", ".")),
            (Some(error), None) => complain(error),
            (None, _) => {}
        }
        let Some(server) = &self.server else { return };
        match &self.screen {
            Some(screen) => screen.tell(server.announcement()),
            None => say(&server.announcement()),
        }
        match (server.warning(), &self.screen) {
            (Some(warning), Some(screen)) => screen.warn(warning),
            (Some(warning), None) => say(&format!("alloctop: {warning}")),
            (None, _) => {}
        }
    }

    /// A command may be running by now, so the trace goes on without the screen if it must.
    fn open_screen(&mut self) {
        let log = self.launched.as_ref().and_then(Launched::log);
        self.screen = Screen::open(&self.arguments.report, self.arguments.look, log).inspect_err(complain).ok();
        if let (None, Some(launched)) = (&self.screen, &mut self.launched) {
            launched.show_output();
        }
    }

    /// Returns when the session is over, with the ending that we asked for, if any. The job's exit may beat it.
    async fn follow(&mut self) -> Option<Ending> {
        let mut time_up = pin!(tokio::time::sleep(self.arguments.duration.unwrap_or(Duration::MAX)));
        let (mut asked, mut is_hung_up) = (None, false);
        loop {
            let ending = tokio::select! {
                biased;
                signal = ending_signal(&self.signals, &mut self.launched), if asked.is_none() => Ending::Signal(signal),
                () = &mut time_up, if asked.is_none() => Ending::DurationReached,
                control = control_from(&mut self.screen), if asked.is_none() && !is_hung_up => {
                    if let Some(control) = control {
                        self.source.control(control);
                        continue;
                    }
                    // A command may outlive its terminal, and then so does the trace.
                    is_hung_up = self.launched.is_some() && !io::stdout().is_terminal();
                    if is_hung_up {
                        continue;
                    }
                    Ending::Quit
                }
                update = self.source.next() => {
                    let Some(update) = update else { return asked };
                    self.take(update);
                    continue;
                }
            };
            asked = Some(ending);
            self.source.stop(ending);
        }
    }

    fn take(&mut self, update: Update) {
        self.snapshot.apply(&update);
        let failure = self.outputs.record(&update);
        self.server.iter().for_each(|server| server.update(&update));
        if let Some(screen) = &self.screen {
            failure.into_iter().for_each(|failure| screen.warn(failure));
            return screen.update(update);
        }
        // Otherwise the text report has them.
        let notices = update.notices.iter().filter(|_| self.arguments.data_on_stdout()).map(|notice| &notice.text);
        notices.chain(&failure).for_each(|text| say(&format!("alloctop: {}", safe(text))));
    }

    async fn finish(self, asked: Option<Ending>) -> Result<u8> {
        let Self { arguments, source, snapshot, outputs, signals, screen, mut launched, server, unserved } = self;
        // Figures that no longer change must not be scraped as though they did.
        drop(server);
        let mut results = Vec::from(outputs.finish(&snapshot, &arguments.report));
        results.extend(unserved.map(Err));
        if snapshot.ending.is_none() {
            let remedy = "The outputs hold what was seen until then. ALLOCTOP_LOG=debug tells more.";
            results.extend(source.complaint().map(Err));
            results.push(Err(problem("tracing failed", remedy)));
        }
        let mut wants_text = !arguments.data_on_stdout();
        if let Some(mut screen) = screen {
            let ending = asked.or(snapshot.ending);
            let awaited = arguments.duration.is_some() || launched.is_some();
            // The last figures of a job that has died are what its watcher came for.
            if ending == Some(Ending::AllExited) && !awaited && results.iter().all(Result::is_ok) {
                tokio::select! {
                    () = screen.left() => {}
                    _ = ending_signal(&signals, &mut launched) => {}
                }
            }
            results.push(screen.close());
            let has_run_out = match ending {
                Some(Ending::Signal(_)) => launched.is_some(),
                other => matches!(other, Some(Ending::AllExited | Ending::DurationReached)),
            };
            wants_text = awaited && has_run_out && io::stdout().is_terminal();
        }
        launched.iter_mut().for_each(Launched::show_output);
        // Without a command to wait for, a signal may end us again, should stdout block.
        drop(signals);
        if wants_text {
            results.push(outputs::print_text(&snapshot, &arguments.report));
        }
        drop(snapshot);
        let errors = results.into_iter().filter_map(Result::err).filter(|error| !is_closed_pipe(error));
        let failed = errors.inspect(complain).count() > 0;
        let status = match launched {
            Some(launched) => launched.wait().await?,
            None => 0,
        };
        Ok(if failed && status == 0 { FAILURE } else { status })
    }
}

async fn ending_signal(signals: &Option<Signals>, launched: &mut Option<Launched>) -> c_int {
    match (signals, launched) {
        (Some(signals), _) => signals.next().await,
        (_, Some(launched)) => launched.ending_signal().await,
        _ => std::future::pending().await,
    }
}

async fn control_from(screen: &mut Option<Screen>) -> Option<Control> {
    match screen {
        Some(screen) => screen.control().await,
        None => std::future::pending().await,
    }
}
