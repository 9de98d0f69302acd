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
use std::thread::JoinHandle;

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::os::file_lock::fork_count;
use crate::shm::header::FlowHeader;
use crate::thread::spawn_without_signals;
use crate::time;

/// The headers of each watch number. Two writers of one flow share a number.
type Watches = BTreeMap<i32, Vec<Arc<FlowHeader>>>;

#[derive(Debug)]
struct Shared {
    inotify: OwnedFd,
    stop: OwnedFd,
    watches: Mutex<Watches>,
}

#[derive(Debug)]
pub(crate) struct ReadTracker {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    fork_count: u64,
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
        if let Some(tracker) = current.upgrade().filter(|tracker| !tracker.is_inherited()) {
            return Ok(tracker);
        }
        let shared = Arc::new(Shared {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            stop: eventfd(0, EventfdFlags::CLOEXEC)?,
            watches: Mutex::default(),
        });
        let for_thread = Arc::clone(&shared);
        let thread = spawn_without_signals("grainline-reads", move || for_thread.run())?;
        let tracker = Arc::new(Self {
            shared,
            thread: Some(thread),
            fork_count: fork_count(),
        });
        *current = Arc::downgrade(&tracker);
        Ok(tracker)
    }

    /// A forked child has the descriptors, which its parent still uses, but not the thread.
    fn is_inherited(&self) -> bool {
        self.fork_count != fork_count()
    }

    pub(crate) fn track(
        self: &Arc<Self>,
        access: &Path,
        header: &Arc<FlowHeader>,
    ) -> io::Result<Tracking> {
        let mut watches = self.shared.watches.lock();
        let watch = inotify::add_watch(
            &self.shared.inotify,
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

impl Shared {
    fn run(&self) {
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        loop {
            let mut ready = [
                PollFd::new(&self.stop, PollFlags::IN),
                PollFd::new(&self.inotify, PollFlags::IN),
            ];
            let failed = rustix::io::retry_on_intr(|| poll(&mut ready, None)).is_err();
            if failed || !ready[0].revents().is_empty() || ready[1].revents() != PollFlags::IN {
                return;
            }
            while let Ok(event) = events.next() {
                if event
                    .events()
                    .intersects(ReadFlags::ACCESS | ReadFlags::ATTRIB)
                    && let Some(header) = self
                        .watches
                        .lock()
                        .get(&event.wd())
                        .and_then(|all| all.first())
                {
                    header.fields().last_read.store(time::now(), Relaxed);
                }
            }
        }
    }
}

impl Drop for Tracking {
    fn drop(&mut self) {
        if self.tracker.is_inherited() {
            return;
        }
        let shared = &self.tracker.shared;
        let mut watches = shared.watches.lock();
        let headers = watches.entry(self.watch).or_default();
        headers.retain(|header| !Arc::ptr_eq(header, &self.header));
        if headers.is_empty() {
            watches.remove(&self.watch);
            // The kernel has dropped the watch already if the file was deleted.
            let _ = inotify::remove_watch(&shared.inotify, self.watch);
        }
    }
}

impl Drop for ReadTracker {
    fn drop(&mut self) {
        let thread = self.thread.take();
        if self.is_inherited() {
            return std::mem::forget(thread);
        }
        if let Some(thread) = thread
            && rustix::io::write(&self.shared.stop, &1u64.to_ne_bytes()).is_ok()
        {
            let _ = thread.join();
        }
    }
}
