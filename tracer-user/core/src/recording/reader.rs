//! Reads a recording step by step, and says how it ends.

use std::io::{self, Read, Take};

use super::Fault;
use super::container::{self, State, VERSION};
use super::decode::Decoder;
use super::wire::In;
use crate::error::problem;
use crate::model::Update;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Step {
    pub update: Update,
    /// False if changes to site figures are held back for a later step.
    pub sites_current: bool,
}

pub struct Reader<R> {
    /// Its limit only counts the bytes that were read.
    input: Take<R>,
    state: State,
    decoder: Decoder,
    block: Vec<u8>,
    /// How much of `block` is decoded.
    used: usize,
    steps: u32,
    /// The time of the last good step.
    time_ns: Option<u64>,
    ended: bool,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Result<Self, Fault> {
        let mut input = input.take(u64::MAX);
        let state = container::read_header(&mut input)?;
        let (decoder, block) = Default::default();
        Ok(Self { input, state, decoder, block, used: 0, steps: 0, time_ns: None, ended: false })
    }

    /// `None` at the end of the file, also where that is cut short: [`shortfall`](Self::shortfall) tells.
    pub fn step(&mut self) -> Result<Option<Step>, Fault> {
        if self.used == self.block.len() && !self.next_block()? {
            return Ok(None);
        }
        let mut rest = In(&self.block[self.used..]);
        let step = self.decoder.step(&mut rest)?;
        self.used = self.block.len() - rest.0.len();
        self.steps = self.steps.wrapping_add(1);
        self.time_ns = Some(step.update.time_ns);
        self.ended |= step.update.ending.is_some();
        Ok(Some(step))
    }

    /// Fails if the stacks read so far are too many to show. Call it after the last step that is wanted.
    pub fn check_size(&self) -> Result<(), Fault> {
        self.decoder.check_shown_frames()
    }

    pub fn time_ns(&self) -> Option<u64> {
        self.time_ns
    }

    /// After the last step: why the recording stops before its trace did, if it does.
    pub fn shortfall(&self) -> Option<String> {
        let read = self.bytes_read();
        let why = match self.state {
            State::Closed { length } if read < length => {
                format!("The file is truncated: it has {read} of its {length} bytes, perhaps from an unfinished copy.")
            }
            _ if self.ended => return None,
            State::Closed { .. } => "Tracing failed, so the recording is incomplete.".into(),
            State::Failed { errno: libc::ENOSPC } => "The disk was full, so the recording is incomplete.".into(),
            State::Failed { errno } => {
                format!("Writing failed, so the recording is incomplete: {}.", io::Error::from_raw_os_error(errno))
            }
            State::Open => "The recording is incomplete: alloctop was killed or is still running, \
                or the machine went down."
                .into(),
        };
        Some(format!("{why} It ends at {:.1} s.", self.time_ns.unwrap_or(0) as f64 / 1e9))
    }

    fn bytes_read(&self) -> u64 {
        u64::MAX - self.input.limit()
    }

    fn next_block(&mut self) -> Result<bool, Fault> {
        let block = container::read_block(&mut self.input, self.steps, &mut self.decoder.allowance);
        let length = if let State::Closed { length } = self.state { length } else { u64::MAX };
        match block {
            _ if self.bytes_read() > length => Err(Fault::Corrupt("it goes on past its end")),
            Ok(Some(block)) => {
                (self.block, self.used) = (block, 0);
                Ok(true)
            }
            Err(Fault::Cut) if self.bytes_read() == length => Err(Fault::Corrupt("its last part is overwritten")),
            Ok(None) | Err(Fault::Cut) if self.time_ns.is_none() => Err(Fault::Cut),
            Ok(None) | Err(Fault::Cut) => Ok(false),
            Err(fault) => Err(fault),
        }
    }
}

impl Fault {
    /// `good_until_ns` is the time of the last step that could be read.
    pub fn explain(&self, name: &str, good_until_ns: Option<u64>) -> anyhow::Error {
        let record = "Make one with `alloctop -o FILE`.";
        let copy = "If it is a copy, copy it again.";
        match self {
            Self::Empty => problem(format!("{name} is empty, so it is not an alloctop recording"), record),
            Self::Foreign => problem(format!("{name} is not an alloctop recording"), record),
            Self::TooNew(version) => {
                let versions = format!("its format is version {version}, and this one reads up to {VERSION}");
                problem(format!("{name} is from a newer alloctop: {versions}"), "Upgrade alloctop.")
            }
            Self::Cut => problem(format!("{name} is truncated: it ends before its first figures"), copy),
            Self::Corrupt(what) => {
                // Reading stops at the first step past `--to`, so that step must be a good one too.
                let tenths = good_until_ns.map(|time_ns| time_ns.saturating_sub(1) / 100_000_000).filter(|&it| it > 0);
                let salvage =
                    tenths.map(|it| format!(" The part before the damage opens with --to {}.{}s.", it / 10, it % 10));
                problem(format!("{name} is corrupt: {what}"), format!("{copy}{}", salvage.unwrap_or_default()))
            }
            Self::TooLarge(what) => problem(
                format!("{name} is past the limits of a recording: {what}"),
                "It is damaged or was not written by alloctop. An early part may open with --to.",
            ),
            Self::Io(error) => {
                let remedy = match error.kind() {
                    io::ErrorKind::PermissionDenied => "Recordings are private: ask its owner for a copy.",
                    _ => "Give the path of a file made with `alloctop -o FILE`.",
                };
                problem(format!("cannot read {name}: {error}"), remedy)
            }
        }
    }
}
