//! What other threads have for the one that drives a link.

use std::mem;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::{Completion, Piece, Waker};
use crate::{Error, Result};

/// What a lane's thread has done.
pub(super) enum Report {
    Sent(Piece),
    Landed(u32),
    Failed(Error),
}

#[derive(Default)]
pub(super) struct Inbox {
    waker: OnceLock<Arc<Waker>>,
    reports: Mutex<Vec<Report>>,
}

impl Inbox {
    pub fn set_waker(&self, waker: &Arc<Waker>) {
        self.waker.get_or_init(|| waker.clone());
    }

    pub fn wake(&self) {
        self.waker.get().inspect(|waker| waker.wake());
    }

    pub fn push(&self, report: Report) {
        self.reports.lock().push(report);
        self.wake();
    }

    /// Passes on the reports, and says if there were any. `spare` is empty, and saves allocating.
    pub fn drain(
        &self,
        spare: &mut Vec<Report>,
        handle: &mut dyn FnMut(Completion<'_>) -> Result<()>,
    ) -> Result<bool> {
        mem::swap(spare, &mut self.reports.lock());
        let has_news = !spare.is_empty();
        spare.drain(..).try_for_each(|report| match report {
            Report::Sent(piece) => handle(Completion::Sent(piece)),
            Report::Landed(ticket) => handle(Completion::Landed(ticket)),
            Report::Failed(error) => Err(error),
        })?;
        Ok(has_news)
    }
}
