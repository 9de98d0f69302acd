//! A writer's hold on a flow, and what its release does.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::directory::{FlowDirectory, is_absent};
use super::lock::DescriptorLock;
use super::names;
use super::open::OpenFlow;
use super::read_tracker::{ReadTracker, Tracking};

/// Dropping a writer waits for no peer, beyond the moment that a test of the flow takes.
const RELEASE_PATIENCE: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) struct Claim {
    pub flow: OpenFlow,
    pub created: bool,
    pub(super) keep_on_release: AtomicBool,
    pub(super) tracking: Option<Tracking>,
    /// An exclusive writer's lock on the first payload file, which every joiner must share-lock.
    pub(super) exclusive_lock: Option<DescriptorLock>,
    pub(super) writer_lock: DescriptorLock,
}

impl Claim {
    /// Keeps the header's last read time up to date for as long as this claim lasts.
    pub(crate) fn track_reads(&mut self, tracker: &Arc<ReadTracker>) -> io::Result<()> {
        self.tracking =
            Some(tracker.track(&self.flow.path.join(names::ACCESS), &self.flow.header)?);
        Ok(())
    }

    pub(crate) fn is_exclusive(&self) -> bool {
        self.exclusive_lock.is_some() && !self.writer_lock.is_inherited()
    }

    pub(crate) fn set_keep_on_release(&self, keep: bool) {
        self.keep_on_release
            .store(keep && !self.flow.is_on_device(), Relaxed);
    }

    fn remove_if_last(&self) -> io::Result<()> {
        let directory = FlowDirectory::open(&self.flow.path)?;
        let _turn = directory.take_turn(RELEASE_PATIENCE);
        // Someone may have removed our flow, and another writer made a new one under its name.
        if self.writer_lock.try_exclusive()? && self.flow.is_current() && directory.is_current() {
            directory.remove()?;
        }
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.tracking = None;
        if self.keep_on_release.load(Relaxed) || self.writer_lock.is_inherited() {
            return;
        }
        match self.remove_if_last() {
            Err(error) if !is_absent(&error) => {
                tracing::warn!("cannot delete flow {}: {error}", self.flow.info.id)
            }
            _ => {}
        }
    }
}
