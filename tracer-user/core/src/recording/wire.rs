//! The inner layer of the file: sections, and the numbers and texts that fill them.

use super::Fault;
use super::container::Result;
use super::limits::{self, Allowance};
use crate::model::{Device, FrameKind, Id, Mode, SiteKind, SiteRole};

/// A step is a `TIME` section and the sections that follow it, in this order.
pub mod section {
    pub const TIME: u64 = 1;
    pub const TRACE: u64 = 2;
    pub const MODULES: u64 = 3;
    pub const LOCATIONS: u64 = 4;
    pub const NAMES: u64 = 5;
    pub const STACKS: u64 = 6;
    pub const PROCESSES: u64 = 7;
    pub const MAPPINGS: u64 = 8;
    pub const PROCESS_FIGURES: u64 = 9;
    pub const SITES: u64 = 10;
    pub const NOTICES: u64 = 11;
    pub const ENDING: u64 = 12;
    pub const SITE_FIGURES: u64 = 13;
    /// These come before `SITE_FIGURES`, which is added to a step last.
    pub const INSPECTIONS: u64 = 14;
    pub const GRAPHS: u64 = 15;
    pub const DEVICES: u64 = 16;
}

/// An enum that is stored as a number. The numbers never change.
pub trait Coded: Sized {
    fn code(self) -> u64;
    fn from_code(code: u64) -> Option<Self>;
}

macro_rules! coded {
    ($name:ident: $($variant:ident = $code:literal),+) => {
        impl Coded for $name {
            fn code(self) -> u64 {
                match self { $(Self::$variant => $code),+ }
            }

            fn from_code(code: u64) -> Option<Self> {
                match code { $($code => Some(Self::$variant),)+ _ => None }
            }
        }
    };
}

coded!(Mode: Exact = 0, Auto = 1, Light = 2);
coded!(FrameKind: Native = 0, Python = 1, Cut = 2);
coded!(SiteRole: Program = 0, Allocator = 1, ThreadArena = 2, PythonObjects = 3, Reserve = 4);

/// Each device has a code of its own after these.
const HOST_KINDS: [SiteKind; 5] = [SiteKind::Malloc, SiteKind::Mmap, SiteKind::Brk, SiteKind::Fault, SiteKind::Cow];
const FIRST_DEVICE: u64 = 1 << 16;

impl Coded for SiteKind {
    fn code(self) -> u64 {
        let of_host = HOST_KINDS.iter().position(|&kind| kind == self).unwrap_or_default() as u64;
        self.device().map_or(of_host, |device| FIRST_DEVICE + u64::from(device.bits()))
    }

    fn from_code(code: u64) -> Option<Self> {
        let on_device = || Some(Self::Device(Device::from_bits(code.checked_sub(FIRST_DEVICE)?.try_into().ok()?)));
        HOST_KINDS.get(code as usize).copied().or_else(on_device)
    }
}

/// Maps a difference, wrapped or not, to a number that is small when the difference is.
pub fn zigzag(new: u64, old: u64) -> u64 {
    let change = new.wrapping_sub(old) as i64;
    ((change << 1) ^ (change >> 63)) as u64
}

pub fn unzigzag(code: u64, old: u64) -> u64 {
    old.wrapping_add((code >> 1) ^ (code & 1).wrapping_neg())
}

#[derive(Default)]
pub struct Out(pub Vec<u8>);

impl Out {
    pub fn number(&mut self, number: impl Into<u128>) {
        let mut rest = number.into();
        while rest >= 0x80 {
            self.0.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.0.push(rest as u8);
    }

    pub fn numbers(&mut self, numbers: impl IntoIterator<Item = u64>) {
        numbers.into_iter().for_each(|number| self.number(number));
    }

    pub fn optional(&mut self, number: Option<u32>) {
        self.number(number.map_or(0, |number| u64::from(number) + 1));
    }

    /// Writes `new` as a change from `last`, and remembers it there.
    pub fn change(&mut self, new: impl Into<u64>, last: &mut u64) {
        let new = new.into();
        self.number(zigzag(new, std::mem::replace(last, new)));
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as u64);
        self.0.extend_from_slice(bytes);
    }

    pub fn text(&mut self, text: &str) {
        self.bytes(&text.as_bytes()[..text.floor_char_boundary(limits::TEXT_BYTES)]);
    }

    pub fn name(&mut self, name: &str) {
        self.text(&name[..name.floor_char_boundary(limits::NAME_BYTES)]);
    }

    /// Puts a length before what `fill` writes, so that a reader can skip whatever it does not know at the end.
    pub fn record(&mut self, fill: impl FnOnce(&mut Self)) {
        let mut record = Self::default();
        fill(&mut record);
        self.bytes(&record.0);
    }

    /// A record of records.
    pub fn list<T>(&mut self, rows: &[T], write: impl Fn(&mut Self, &T)) {
        self.record(|out| rows.iter().for_each(|row| out.record(|out| write(out, row))));
    }

    pub fn section(&mut self, kind: u64, fill: impl FnOnce(&mut Self)) {
        self.number(kind);
        self.record(fill);
    }

    /// A section of rows, unless there are none.
    pub fn rows<T>(&mut self, kind: u64, rows: &[T], mut write: impl FnMut(&mut Self, &T)) {
        if !rows.is_empty() {
            self.section(kind, |out| rows.iter().for_each(|row| write(out, row)));
        }
    }

    /// The same, for rows that give an id as a [change](Self::change) from the last, which `write` is lent.
    pub fn id_rows<T>(&mut self, kind: u64, rows: &[T], mut write: impl FnMut(&mut Self, &T, &mut u64)) {
        let mut last = 0;
        self.rows(kind, rows, |out, row| write(out, row, &mut last));
    }
}

#[derive(Clone, Copy)]
pub struct In<'a>(pub &'a [u8]);

const SHORT: Fault = Fault::Corrupt("a section ends too early");
pub const OUT_OF_RANGE: Fault = Fault::Corrupt("a number is out of range");

impl<'a> In<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> Result<u8> {
        self.0.split_off_first().copied().ok_or(SHORT)
    }

    pub fn number<T: TryFrom<u128>>(&mut self) -> Result<T> {
        let mut number = 0;
        for shift in (0..70).step_by(7) {
            let byte = self.byte()?;
            number |= u128::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return number.try_into().map_err(|_| OUT_OF_RANGE);
            }
        }
        Err(OUT_OF_RANGE)
    }

    pub fn numbers<const COUNT: usize>(&mut self) -> Result<[u64; COUNT]> {
        let mut numbers = [0; COUNT];
        numbers.iter_mut().try_for_each(|number| self.number().map(|read| *number = read))?;
        Ok(numbers)
    }

    pub fn flag(&mut self) -> Result<bool> {
        Ok(self.byte()? != 0)
    }

    pub fn optional(&mut self) -> Result<Option<u32>> {
        self.number::<u64>()?.checked_sub(1).map(u32::try_from).transpose().map_err(|_| OUT_OF_RANGE)
    }

    pub fn change(&mut self, last: &mut u64) -> Result<u64> {
        *last = unzigzag(self.number()?, *last);
        Ok(*last)
    }

    pub fn coded<T: Coded>(&mut self) -> Result<T> {
        T::from_code(self.number()?).ok_or(Fault::Corrupt("it names a kind that this version does not know"))
    }

    pub fn record(&mut self) -> Result<Self> {
        let length: usize = self.number()?;
        self.0.split_off(..length).map(Self).ok_or(SHORT)
    }

    pub fn list<T>(
        &mut self,
        allowance: &mut Allowance,
        read: impl Fn(&mut Self, &mut Allowance) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (mut list, mut rows) = (self.record()?, Vec::new());
        while !list.is_empty() {
            allowance.spend(2 * size_of::<T>())?;
            rows.push(read(&mut list.record()?, allowance)?);
        }
        Ok(rows)
    }

    pub fn text(&mut self, most_bytes: usize) -> Result<&'a str> {
        let bytes = self.record()?.0;
        if bytes.len() > most_bytes {
            return Err(Fault::TooLarge("a name is too long"));
        }
        str::from_utf8(bytes).map_err(|_| Fault::Corrupt("a name is not UTF-8"))
    }
}

/// The id of one of the `known` rows of a table.
pub fn known<I: Id>(index: u64, known: usize) -> Result<I> {
    (index < known as u64).then(|| I::new(index as usize)).ok_or(Fault::Corrupt("it refers to a row that is not there"))
}
