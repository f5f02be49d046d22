//! Figures, stored as the change of each field since the row was last stored.

use super::wire::{In, OUT_OF_RANGE, Out, unzigzag, zigzag};
use super::{Fault, limits};
use crate::model::fields::Counters;

/// In place of a change: the field is no longer measured.
const ABSENT: u128 = 0;
const MORE_TAGS: u8 = 0x80;

/// The last stored figures of each row. Writer and reader keep the same.
#[derive(Default)]
pub struct Deltas<T> {
    last: Vec<T>,
    tags: Vec<u8>,
    changes: Out,
}

impl<T: Counters> Deltas<T> {
    /// Writes the set of changed tags, seven to a byte, and then each change.
    pub fn write(&mut self, out: &mut Out, row: usize, counters: &T) {
        let last = grown_to(&mut self.last, row);
        self.tags.clear();
        self.tags.push(0);
        self.changes.0.clear();
        for field in T::fields() {
            let (new, old) = (field.get(counters), field.get(last));
            if new != old {
                *grown_to(&mut self.tags, field.tag / 7) |= 1 << (field.tag % 7);
                self.changes.number(new.map_or(ABSENT, |new| u128::from(zigzag(new, old.unwrap_or(0))) + 1));
            }
        }
        self.tags.iter_mut().rev().skip(1).for_each(|tags| *tags |= MORE_TAGS);
        out.0.extend_from_slice(&self.tags);
        out.0.extend_from_slice(&self.changes.0);
        last.clone_from(counters);
    }

    /// The caller has checked that `row` exists.
    pub fn read(&mut self, input: &mut In, row: usize) -> Result<T, Fault> {
        let length = input.0.iter().take(limits::FIELDS / 7).position(|tags| tags & MORE_TAGS == 0);
        let tags = length.and_then(|last| input.0.split_off(..=last)).ok_or(OUT_OF_RANGE)?;
        let counters = grown_to(&mut self.last, row);
        let mut absent = Vec::new();
        for tag in (0..tags.len() * 7).filter(|tag| tags[tag / 7] & (1 << (tag % 7)) != 0) {
            let change: u128 = input.number()?;
            // A later version's field.
            let Some(field) = T::fields().get(tag) else { continue };
            if change == ABSENT {
                absent.push(tag);
            } else {
                let change = u64::try_from(change - 1).map_err(|_| OUT_OF_RANGE)?;
                field.set(counters, unzigzag(change, field.get(counters).unwrap_or(0)));
            }
        }
        if !absent.is_empty() {
            *counters = without(counters, &absent);
        }
        Ok(counters.clone())
    }
}

fn without<T: Counters>(counters: &T, tags: &[usize]) -> T {
    let mut rest = T::default();
    for field in T::fields().iter().filter(|field| !tags.contains(&field.tag)) {
        if let Some(value) = field.get(counters) {
            field.set(&mut rest, value);
        }
    }
    rest
}

pub fn grown_to<T: Clone + Default>(rows: &mut Vec<T>, index: usize) -> &mut T {
    if index >= rows.len() {
        rows.resize(index + 1, T::default());
    }
    &mut rows[index]
}
