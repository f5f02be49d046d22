//! The interactive view.

use anyhow::Result;

use crate::snapshot::Snapshot;

/// Shows a finished trace until the user quits.
pub fn browse(_snapshot: Snapshot) -> Result<()> {
    anyhow::bail!("the TUI is not built yet")
}
