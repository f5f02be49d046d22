//! `--listen`: serves a live trace over HTTP.
//!
//! The `http` thread talks to clients, and the `pages` thread renders from a snapshot of its own. The trace only
//! hands over its updates, and waits for neither.

mod address;
mod metrics;
mod pages;
mod server;
#[cfg(test)]
mod tests;

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::sync::mpsc::{self, Sender};
use std::thread;

use anyhow::{Context, Result};
use tokio::sync::oneshot;

pub use self::address::parse;
use alloctop_core::error::problem;
use alloctop_core::model::Update;
use alloctop_core::report::ReportOptions;

use self::pages::{Message, Pages};

/// A port that is ours, and not yet served.
pub struct Port(TcpListener);

impl Port {
    pub fn bind(address: SocketAddr) -> Result<Self> {
        TcpListener::bind(address).map(Self).map_err(|error| {
            let remedy = match error.kind() {
                ErrorKind::AddrInUse => "Give --listen another port, or 0 for any that is free.",
                ErrorKind::PermissionDenied => "Give --listen a port from 1024 up.",
                _ => "Give --listen an address of this machine, or only a port.",
            };
            problem(format!("cannot listen on {address}: {error}"), remedy)
        })
    }

    /// `tracer` is the pid of the process that traces for us, if another does.
    pub fn serve(self, options: &ReportOptions, tracer: Option<u32>) -> Result<Server> {
        let address = self.0.local_addr()?;
        let (messages, inbox) = mpsc::channel();
        let (_running, stopped) = oneshot::channel();
        let (pages, serving) =
            (Pages::new(options.clone(), tracer), server::prepare(self.0, messages.clone(), stopped)?);
        let named = |name: &str| thread::Builder::new().name(name.into());
        named("pages").spawn(move || pages.run(&inbox)).context("cannot start a thread for --listen")?;
        named("http").spawn(serving).context("cannot start a thread for --listen")?;
        Ok(Server { address, messages, _running })
    }
}

/// Its drop closes the port and every connection.
pub struct Server {
    address: SocketAddr,
    messages: Sender<Message>,
    _running: oneshot::Sender<()>,
}

impl Server {
    pub fn update(&self, update: &Update) {
        let _ = self.messages.send(Message::Update(Box::new(update.clone())));
    }

    /// The line that tells users and scripts where to connect.
    pub fn announcement(&self) -> String {
        format!("listening on http://{}", self.address)
    }

    pub fn warning(&self) -> Option<String> {
        let exposed = "can read the traced command lines, stacks and heap addresses: there is no password";
        (!address::is_loopback(self.address.ip())).then(|| format!("whoever reaches {} {exposed}", self.address))
    }
}
