//! Where a live trace's updates come from: a session of our own, or one that sudo runs for us.

use std::fs::File;

use alloctop_core::model::{Control, Ending, Update};
use alloctop_trace::session::{self, Session, Settings, Target};
use anyhow::Result;

use crate::launch::elevated::{Elevated, Request};

pub enum Source {
    Own(Session),
    Elevated(Elevated),
}

impl Source {
    pub async fn launch(pid: u32, release: File, settings: &Settings) -> Result<Self> {
        // sudo has nothing to give to a container's root.
        if session::is_privileged() || nix::unistd::geteuid().is_root() {
            return Session::start(Target::Held { pid, release }, settings).map(Self::Own);
        }
        let flags = std::env::args_os().skip(1).take_while(|word| word != "--");
        Elevated::start(pid, release, flags).await.map(Self::Elevated)
    }

    pub async fn next(&mut self) -> Option<Update> {
        match self {
            Self::Own(session) => session.next().await,
            Self::Elevated(tracer) => tracer.next().await,
        }
    }

    /// The pid of the process that traces, if it is not ours.
    pub fn tracer(&self) -> Option<u32> {
        if let Self::Elevated(tracer) = self { Some(tracer.pid) } else { None }
    }

    pub fn control(&self, control: Control) {
        match self {
            Self::Own(session) => session.change_mode(control),
            Self::Elevated(tracer) => tracer.ask(Request::ChangeMode(control)),
        }
    }

    pub fn stop(&self, ending: Ending) {
        match self {
            Self::Own(session) => session.stop(ending),
            Self::Elevated(tracer) => tracer.ask(Request::Stop(ending)),
        }
    }

    /// After the last update: what went wrong, as far as that has not been printed.
    pub fn complaint(self) -> Option<anyhow::Error> {
        if let Self::Elevated(tracer) = self { tracer.error() } else { None }
    }
}
