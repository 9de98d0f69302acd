//! Keeps each flow's last read time.
//!
//! Readers map the header read-only, so they touch the flow's `access` file and the writer's
//! process copies the news into the header. One thread and one inotify instance serve the whole
//! process, since a user may have only 128 of the latter.

use std::collections::BTreeMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::os::thread::PollThread;
use crate::shm::header::FlowHeader;
use crate::time;

/// The headers of each watch number. Two writers of one flow share a number.
type Watches = BTreeMap<i32, Vec<Arc<FlowHeader>>>;

#[derive(Debug)]
pub(crate) struct ReadTracker {
    thread: PollThread,
    inotify: Arc<OwnedFd>,
    watches: Arc<Mutex<Watches>>,
}

#[derive(Debug)]
pub(crate) struct Tracking {
    tracker: Arc<ReadTracker>,
    watch: i32,
    header: Arc<FlowHeader>,
}

static CURRENT: Mutex<Weak<ReadTracker>> = Mutex::new(Weak::new());

impl ReadTracker {
    /// The process's tracker. Its thread ends when the last reference goes.
    pub(crate) fn shared() -> io::Result<Arc<Self>> {
        let mut current = CURRENT.lock();
        if let Some(tracker) = current
            .upgrade()
            .filter(|tracker| !tracker.thread.is_inherited())
        {
            return Ok(tracker);
        }
        let inotify = Arc::new(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?);
        let watches = Arc::default();
        let watched = Arc::clone(&watches);
        let serve = move |inotify: &Arc<_>| record_reads(inotify, &watched);
        let tracker = Arc::new(Self {
            thread: PollThread::spawn("grainline-reads", Arc::clone(&inotify), serve)?,
            inotify,
            watches,
        });
        *current = Arc::downgrade(&tracker);
        Ok(tracker)
    }

    pub(crate) fn track(
        self: &Arc<Self>,
        access: &Path,
        header: &Arc<FlowHeader>,
    ) -> io::Result<Tracking> {
        let mut watches = self.watches.lock();
        let watch = inotify::add_watch(
            &self.inotify,
            access,
            WatchFlags::ACCESS | WatchFlags::ATTRIB,
        )?;
        watches.entry(watch).or_default().push(Arc::clone(header));
        Ok(Tracking {
            tracker: Arc::clone(self),
            watch,
            header: Arc::clone(header),
        })
    }
}

fn record_reads(inotify: &OwnedFd, watches: &Mutex<Watches>) {
    let mut buffer = [MaybeUninit::uninit(); 1024];
    let mut events = inotify::Reader::new(inotify, &mut buffer);
    while let Ok(event) = events.next() {
        let is_read = (event.events()).intersects(ReadFlags::ACCESS | ReadFlags::ATTRIB);
        if is_read && let Some([header, ..]) = watches.lock().get(&event.wd()).map(Vec::as_slice) {
            header.fields().last_read.store(time::now(), Relaxed);
        }
    }
}

impl Drop for Tracking {
    fn drop(&mut self) {
        if self.tracker.thread.is_inherited() {
            return;
        }
        let mut watches = self.tracker.watches.lock();
        let headers = watches.entry(self.watch).or_default();
        headers.retain(|header| !Arc::ptr_eq(header, &self.header));
        if headers.is_empty() {
            watches.remove(&self.watch);
            // The kernel has dropped the watch already if the file was deleted.
            let _ = inotify::remove_watch(&self.tracker.inotify, self.watch);
        }
    }
}
