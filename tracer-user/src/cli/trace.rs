//! A live trace, from opening its outputs to its exit status.

use std::pin::pin;
use std::time::Duration;

use anyhow::Result;

use super::arguments::TraceArguments;
use super::launched::{Beside, Launched};
use super::outputs::{self, Outputs};
use super::signals::Signals;
use super::source::Source;
use super::{FAILURE, complain, say};
use crate::error::problem;
use crate::launch::Program;
use crate::listen::{Port, Server};
use crate::output::is_closed_pipe;
use crate::snapshot::{Ending, Snapshot, Steering, Update};
use crate::views::format::safe;
use crate::views::labels;
use crate::views::tui::{self, Screen};

/// Returns the exit status.
pub fn run(arguments: &TraceArguments) -> Result<u8> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut trace = Trace::start(arguments).await?;
        let asked = trace.follow().await;
        trace.finish(asked).await
    })
}

struct Trace<'a> {
    arguments: &'a TraceArguments,
    source: Source,
    snapshot: Snapshot,
    outputs: Outputs,
    signals: Signals,
    screen: Option<Screen>,
    launched: Option<Launched>,
    server: Option<Server>,
}

impl<'a> Trace<'a> {
    async fn start(arguments: &'a TraceArguments) -> Result<Self> {
        let program = (!arguments.command.is_empty()).then(|| Program::find(&arguments.command)).transpose()?;
        let port = arguments.listen.map(Port::bind).transpose()?;
        let outputs = Outputs::open(arguments)?;
        let interactive = !arguments.batch && !arguments.data_on_stdout() && tui::is_available();
        let beside = match (interactive, arguments.data_on_stdout()) {
            (true, _) => Beside::Tui,
            (_, true) => Beside::DataOnStdout,
            _ => Beside::Nothing,
        };
        // Forked first, so that it inherits none of the handlers and limits that tracing sets.
        let (launched, release) = program.map(|program| Launched::hold(program, beside)).transpose()?.unzip();
        let signals = Signals::catch()?;
        let (whom, settings) = (arguments.whom(launched.as_ref().map(Launched::pid)), arguments.settings());
        let source = match launched.as_ref().zip(release) {
            None => Source::attach(arguments.target(), &settings)?,
            Some((launched, release)) => Source::launch(launched.pid(), release, &settings).await?,
        };
        // A command may be running by now, so the trace goes on without the server if it must.
        let server = port.and_then(|port| port.serve(&arguments.report, source.tracer()).inspect_err(complain).ok());
        let mut trace =
            Self { arguments, source, snapshot: Snapshot::default(), outputs, signals, screen: None, launched, server };
        if interactive {
            trace.open_screen();
        }
        if trace.screen.is_none() {
            say(&format!("tracing {} in {} mode; Ctrl-C ends it", safe(&whom), labels::mode(settings.mode)));
        }
        trace.announce_server();
        Ok(trace)
    }

    fn announce_server(&self) {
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
        let mut asked = None;
        loop {
            let ending = tokio::select! {
                biased;
                caught = self.signals.next() => {
                    self.launched.iter().for_each(|launched| launched.pass_on(caught));
                    Ending::Signal(caught.signal as i32)
                }
                () = &mut time_up, if asked.is_none() => Ending::DurationReached,
                steering = steering_from(&mut self.screen), if asked.is_none() => {
                    if let Some(steering) = steering {
                        self.source.steer(steering);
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
            if asked.is_none() {
                asked = Some(ending);
                self.source.stop(ending);
            }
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
        let Self { arguments, source, snapshot, outputs, signals, screen, mut launched, server } = self;
        // Figures that no longer change must not be scraped as though they did.
        drop(server);
        let mut results = Vec::from(outputs.finish(&snapshot, &arguments.report));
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
                    _ = signals.next() => {}
                }
            }
            results.push(screen.close());
            wants_text = awaited && matches!(ending, Some(Ending::AllExited | Ending::DurationReached));
        }
        launched.iter_mut().for_each(Launched::show_output);
        // Without a command to wait for, a signal may end us again, should stdout block.
        let launched = launched.zip(Some(signals));
        if wants_text {
            results.push(outputs::print_text(&snapshot, &arguments.report));
        }
        drop(snapshot);
        let errors = results.into_iter().filter_map(Result::err).filter(|error| !is_closed_pipe(error));
        let failed = errors.inspect(complain).count() > 0;
        let status = match launched {
            Some((launched, signals)) => launched.wait(&signals).await?,
            None => 0,
        };
        Ok(if failed && status == 0 { FAILURE } else { status })
    }
}

async fn steering_from(screen: &mut Option<Screen>) -> Option<Steering> {
    match screen {
        Some(screen) => screen.steering().await,
        None => std::future::pending().await,
    }
}
