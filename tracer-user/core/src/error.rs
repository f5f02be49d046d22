//! Errors that tell the user what to do next.

use std::fmt;

/// A failure that the user can mend. Return it inside an [`anyhow::Error`]; `main` prints both parts.
#[derive(Debug)]
pub struct Problem {
    pub cause: String,
    pub remedy: String,
}

/// Builds an error from what went wrong and what to do about it.
pub fn problem(cause: impl Into<String>, remedy: impl Into<String>) -> anyhow::Error {
    Problem { cause: cause.into(), remedy: remedy.into() }.into()
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n  {}", self.cause, self.remedy)
    }
}

impl std::error::Error for Problem {}
