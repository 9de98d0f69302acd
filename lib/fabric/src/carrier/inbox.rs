//! What other threads have for the one that drives a link.

use std::mem;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::{Completion, Waker};
use crate::Result;

type Reports = Mutex<Vec<Result<Completion<'static>>>>;

#[derive(Default)]
pub(super) struct Inbox {
    waker: OnceLock<Arc<Waker>>,
    reports: Reports,
    /// Those being handled. Swapping the two saves allocating.
    taken: Reports,
}

impl Inbox {
    pub fn set_waker(&self, waker: &Arc<Waker>) {
        self.waker.get_or_init(|| waker.clone());
    }

    pub fn wake(&self) {
        self.waker.get().inspect(|waker| waker.wake());
    }

    /// An error breaks the link.
    pub fn push(&self, report: Result<Completion<'static>>) {
        self.reports.lock().push(report);
        self.wake();
    }

    /// Passes on the reports, and says if there were any.
    pub fn drain(&self, handle: &mut dyn FnMut(Completion<'_>) -> Result<()>) -> Result<bool> {
        let mut taken = self.taken.lock();
        mem::swap(&mut *taken, &mut self.reports.lock());
        let has_news = !taken.is_empty();
        taken.drain(..).try_for_each(|report| handle(report?))?;
        Ok(has_news)
    }
}
