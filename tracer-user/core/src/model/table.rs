//! Append-only tables, each with an index type of its own.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

/// Numbers distinct things from 0, in the order of their first use.
pub type Numbered<T> = indexmap::IndexSet<T, foldhash::fast::RandomState>;

/// A position in one kind of [`Table`].
pub trait Id: Copy {
    fn new(index: usize) -> Self;
    fn index(self) -> usize;
}

#[derive(Clone, Debug, PartialEq)]
pub struct Table<I, T> {
    rows: Vec<T>,
    id: PhantomData<I>,
}

impl<I, T> Default for Table<I, T> {
    fn default() -> Self {
        Self { rows: Vec::new(), id: PhantomData }
    }
}

impl<I: Id, T> Table<I, T> {
    pub fn next_id(&self) -> I {
        I::new(self.rows.len())
    }

    pub fn push(&mut self, row: T) -> I {
        let id = self.next_id();
        self.rows.push(row);
        id
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn get(&self, id: I) -> Option<&T> {
        self.rows.get(id.index())
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (I, &T)> {
        self.rows.iter().enumerate().map(|(index, row)| (I::new(index), row))
    }

    pub fn rows(&self) -> &[T] {
        &self.rows
    }
}

impl<I, T> Extend<T> for Table<I, T> {
    fn extend<Rows: IntoIterator<Item = T>>(&mut self, rows: Rows) {
        self.rows.extend(rows);
    }
}

impl<I: Id, T> Index<I> for Table<I, T> {
    type Output = T;

    fn index(&self, id: I) -> &T {
        &self.rows[id.index()]
    }
}

impl<I: Id, T> IndexMut<I> for Table<I, T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.rows[id.index()]
    }
}
