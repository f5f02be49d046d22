//! Where a live trace's updates come from: a session of our own, or one that sudo runs for us.

use std::fs::File;

use alloctop_core::model::{Control, Ending, Update};
use alloctop_trace::session::{self, Session, Settings, Target};
use anyhow::Result;

use crate::launch::elevated::Elevated;

pub enum Source {
    Own(Session),
    /// With its first update, until that is taken.
    Elevated(Elevated, Option<Box<Update>>),
}

impl Source {
    pub fn attach(target: Target, settings: &Settings) -> Result<Self> {
        Session::start(target, settings).map(Self::Own)
    }

    pub async fn launch(pid: u32, release: File, settings: &Settings) -> Result<Self> {
        // sudo has nothing to give to a container's root.
        if session::is_privileged() || nix::unistd::geteuid().is_root() {
            return Session::start(Target::Held { pid, release }, settings).map(Self::Own);
        }
        let flags = std::env::args_os().skip(1).take_while(|word| word != "--");
        let (tracer, first) = Elevated::start(pid, release, flags).await?;
        Ok(Self::Elevated(tracer, Some(first.into())))
    }

    pub async fn next(&mut self) -> Option<Update> {
        match self {
            Self::Own(session) => session.next().await,
            Self::Elevated(_, first @ Some(_)) => first.take().map(|first| *first),
            Self::Elevated(tracer, None) => tracer.next().await,
        }
    }

    /// The pid of the process that traces, if it is not ours.
    pub fn tracer(&self) -> Option<u32> {
        match self {
            Self::Own(_) => None,
            Self::Elevated(tracer, _) => Some(tracer.pid),
        }
    }

    pub fn control(&self, control: Control) {
        match self {
            Self::Own(session) => session.change_mode(control),
            Self::Elevated(tracer, _) => tracer.change_mode(control),
        }
    }

    pub fn stop(&self, ending: Ending) {
        match self {
            Self::Own(session) => session.stop(ending),
            Self::Elevated(tracer, _) => tracer.stop(ending),
        }
    }

    /// After the last update: what went wrong, as far as that has not been printed.
    pub fn complaint(self) -> Option<anyhow::Error> {
        match self {
            Self::Own(_) => None,
            Self::Elevated(tracer, _) => tracer.error(),
        }
    }
}
