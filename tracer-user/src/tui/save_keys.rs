//! What keys do on the form for saving.

use std::path::Path;
use std::sync::Arc;

use alloctop_core::analysis::Scope;
use alloctop_core::model::Ending;
use alloctop_core::report::ReportOptions;
use ratatui::crossterm::event::{KeyCode, KeyEvent};

use super::keys;
use super::navigation::Side;
use super::save::{Format, Order};
use super::state::{Page, State};

impl State {
    pub fn fill_in(&mut self, key: KeyEvent) {
        let Some(Page::Save(form)) = &mut self.page else { return };
        match key.code {
            KeyCode::Up | KeyCode::BackTab => form.choose(Side::Back),
            KeyCode::Down | KeyCode::Tab => form.choose(Side::On),
            KeyCode::Esc => self.turn_to(None),
            KeyCode::Enter if form.path.is_empty() || form.path == "-" => self.say("Type a name for the file."),
            KeyCode::Enter if Path::new(&form.path).symlink_metadata().is_ok() => {
                self.say("That file exists already. Type another name.");
            }
            KeyCode::Enter if self.order.is_some() => self.say("Others are still being saved."),
            KeyCode::Enter => {
                let (format, path) = (form.format, form.path.clone());
                self.order = Some(self.order_for(format, path));
                self.turn_to(None);
                self.say("Saving…");
            }
            _ => _ = keys::edit(&mut form.path, key),
        }
    }

    fn order_for(&self, format: Format, path: String) -> Order {
        let table = &self.analysis.table;
        let members = table.members.iter().filter(|_| table.scope != Scope::All);
        let (folding, grouping) = (self.selection.folding, self.selection.grouping);
        Order {
            format,
            path,
            snapshot: Arc::clone(self.snapshot()),
            cut_by: match &self.replay {
                Some(_) => self.held.as_ref().map(|_| Ending::RangeEnded),
                None => Some(Ending::Quit),
            },
            sites_stored_ns: self.replay.as_ref().map(|replay| replay.sites_stored_ns.clone()),
            options: ReportOptions { full: true, folding, grouping, ..self.options.clone() },
            metric: self.selection.weighing.metric(),
            pids: members.map(|&id| self.latest.processes[id].info.pid).collect(),
        }
    }
}
