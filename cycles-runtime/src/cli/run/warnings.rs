//! Prints each warning once, without overwriting what the program draws on a terminal.

use std::collections::HashSet;
use std::io::IsTerminal;
use std::sync::Mutex;

use super::print_stderr;
use crate::occurrence::Occurrence;
use crate::sync::lock;
use crate::text::printable;

/// An outage can cause a warning for every request.
const MAX_SHOWN: usize = 50;

#[derive(Default)]
pub(super) struct Warnings(Mutex<State>);

#[derive(Default)]
struct State {
    seen: HashSet<String>,
    /// Warnings that are deferred while the program is using the terminal.
    held: Option<Vec<String>>,
}

impl Warnings {
    /// `message` is already safe to print.
    pub(super) fn add(&self, message: &str) {
        let mut state = lock(&self.0);
        if state.seen.len() > MAX_SHOWN || !state.seen.insert(message.to_owned()) {
            return;
        }
        let is_one_too_many = state.seen.len() > MAX_SHOWN;
        let message = if is_one_too_many { "further warnings are not shown" } else { message };
        let line = format!("warning: {message}");
        match &mut state.held {
            Some(held) => held.push(line),
            None => print_stderr(line),
        }
    }

    pub(super) fn observe(&self, occurrence: &Occurrence) {
        match occurrence {
            // The summary has the refusals.
            Occurrence::Denied { .. } => {}
            // A notice may contain lines to copy into cycles.toml, so its line breaks are kept.
            Occurrence::Notice { message } => {
                self.add(&message.lines().map(printable).collect::<Vec<_>>().join("\n"));
            }
            _ if occurrence.needs_attention() => self.add(&occurrence.to_string()),
            _ => {}
        }
    }

    pub(super) fn defer_on_a_terminal(&self) {
        lock(&self.0).held = std::io::stderr().is_terminal().then(Vec::new);
    }

    pub(super) fn print_held(&self) {
        lock(&self.0).held.take().into_iter().flatten().for_each(print_stderr);
    }
}
