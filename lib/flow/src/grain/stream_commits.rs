//! Commits that wait for a stream, or follow a running kernel's marks.
//!
//! One thread watches the markers of all writers, and runs each writer's steps in the order in
//! which they were queued. It ends when it has been idle for a while. A driver callback could not
//! do this job: it stalls the stream, and may not free device memory when it ends a flow.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::committed::Grain;
use super::ring_writer::{LoanState, RingWriter};
use crate::error::{Error, Result};
use crate::os::spawn_without_signals;
use crate::payload::{Bands, Device, DeviceError, StreamMarker, pause_after, poll};
use crate::shm::slot_state::FLAG_INVALID;

const IDLE_LIFE: Duration = Duration::from_secs(5);
/// How long after a kernel's last mark the next is awaited without sleeping: longer than a frame.
const KERNEL_POLLING: Duration = Duration::from_millis(50);
/// How often a device that makes no progress is asked whether it has faulted.
const HEALTH_INTERVAL: Duration = Duration::from_millis(100);

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    steps: Vec::new(),
    blocked: Vec::new(),
    watched: false,
});
static QUEUED: Condvar = Condvar::new();

pub(super) struct Commit {
    pub after: StreamMarker,
    pub flags: u32,
    pub valid_slices: u16,
    /// With these, slices are committed as a kernel marks them, and no others.
    pub bands: Option<Box<Bands>>,
    /// The grains that this one is made from.
    pub sources: Vec<Grain>,
}

pub(super) enum Action {
    Commit(Commit),
    /// Makes the committed slices unreadable again.
    Clear,
    /// Ends the loan.
    TakeBack {
        touched: bool,
    },
}

struct Step {
    writer: Arc<RingWriter>,
    entry: LoanState,
    action: Action,
}

struct Queue {
    steps: Vec<Step>,
    /// Scratch space: the writers with an earlier step that must wait.
    blocked: Vec<usize>,
    watched: bool,
}

impl Queue {
    /// Takes the first step that is due, and commits what kernels have marked ahead of theirs.
    fn take_due(&mut self, advanced: &mut bool) -> Option<Step> {
        self.blocked.clear();
        let position = self.steps.iter_mut().position(|step| {
            let writer = Arc::as_ptr(&step.writer).addr();
            if self.blocked.contains(&writer) {
                return false;
            }
            let due = step.awaited_device().is_none();
            if !due {
                self.blocked.push(writer);
            }
            // After the marker, so that a step that is due has all its marks.
            *advanced |= step.commit_marked() || due;
            due
        })?;
        Some(self.steps.remove(position))
    }

    fn follows_a_kernel(&self) -> bool {
        (self.steps.iter())
            .any(|step| matches!(&step.action, Action::Commit(it) if it.bands.is_some()))
    }
}

impl Step {
    fn awaited_device(&self) -> Option<Device> {
        match &self.action {
            Action::Commit(Commit { after, .. }) if !after.is_passed() => Some(after.device()),
            _ => None,
        }
    }

    /// Says whether there were new slices.
    fn commit_marked(&mut self) -> bool {
        let Action::Commit(Commit {
            flags,
            valid_slices,
            bands: Some(bands),
            ..
        }) = &mut self.action
        else {
            return false;
        };
        let (seen, marked) = (bands.seen_slices(), bands.finished_slices());
        let (flags, slices) = (*flags, (marked as u16).min(*valid_slices));
        let is_new = marked > seen && (slices > self.entry.valid_slices || self.entry.rewriting);
        if is_new {
            self.commit(flags, slices);
        }
        is_new
    }

    fn commit(&mut self, flags: u32, valid_slices: u16) {
        match self
            .writer
            .commit(&mut self.entry, flags, valid_slices, false)
        {
            Ok(()) => self.writer.state.flow.header.wake(),
            Err(error) => record_failure(&self.writer, error),
        }
    }

    /// Gives whatever may hold the last reference to a ring, to be dropped outside the queue's lock.
    fn run(mut self) -> (Option<RingWriter>, Vec<Grain>) {
        let mut sources = Vec::new();
        match &mut self.action {
            Action::Commit(Commit {
                valid_slices,
                bands: Some(bands),
                ..
            }) => {
                let (marked, flow) = (bands.seen_slices(), self.writer.state.flow.info.id);
                if marked < u64::from(*valid_slices) {
                    let index = self.entry.index;
                    let cause = format!(
                        "the kernel of grain {index} marked only the first {marked} of {valid_slices} slices"
                    );
                    record_failure(&self.writer, Error::payload(flow, cause));
                }
            }
            Action::Commit(commit) => {
                sources = std::mem::take(&mut commit.sources);
                let (flags, valid_slices) = match sources.iter().all(Grain::is_intact) {
                    true => (commit.flags, commit.valid_slices),
                    false => (commit.flags | FLAG_INVALID, 0),
                };
                self.commit(flags, valid_slices);
            }
            Action::Clear => self.writer.clear(&mut self.entry),
            Action::TakeBack { touched } => self.writer.take_back(&self.entry, *touched),
        }
        (Arc::into_inner(self.writer), sources)
    }
}

fn record_failure(writer: &RingWriter, error: Error) {
    let mut failure = writer.stream_failure.lock();
    if failure.is_none() {
        tracing::warn!("a commit on a stream failed: {error}");
        *failure = Some(error);
    }
}

/// Runs every step that is due, and says whether there was one.
fn advance() -> (MutexGuard<'static, Queue>, bool) {
    let (mut queue, mut advanced) = (QUEUE.lock(), false);
    while let Some(step) = queue.take_due(&mut advanced) {
        let released = step.run();
        if released.0.is_some() || !released.1.is_empty() {
            MutexGuard::unlocked(&mut queue, || drop(released));
        }
    }
    (queue, advanced)
}

/// Queues a commit for when the marker is passed.
pub(super) fn commit(writer: &Arc<RingWriter>, entry: LoanState, commit: Commit) -> Result<()> {
    let mut queue = QUEUE.lock();
    if !queue.watched {
        spawn_without_signals("grainline-commit", watch).map_err(|error| {
            Error::payload(
                writer.state.flow.info.id,
                format!("cannot start a thread: {error}"),
            )
        })?;
        queue.watched = true;
    }
    let action = Action::Commit(commit);
    queue.steps.push(Step {
        writer: Arc::clone(writer),
        entry,
        action,
    });
    drop(queue);
    QUEUED.notify_one();
    Ok(())
}

/// Queues a step that waits only for the writer's earlier ones, and so needs no thread of its own.
pub(super) fn follow(writer: &Arc<RingWriter>, entry: LoanState, action: Action) {
    QUEUE.lock().steps.push(Step {
        writer: Arc::clone(writer),
        entry,
        action,
    });
    drop(advance());
}

/// Waits until a writer has no step left, for one slot or for all.
pub(super) fn wait(writer: &Arc<RingWriter>, slot: Option<u32>, timeout: Duration) -> Result<()> {
    let is_awaited = |step: &Step| {
        Arc::ptr_eq(&step.writer, writer) && slot.is_none_or(|slot| slot == step.entry.slot)
    };
    poll(timeout, |_| Ok(!advance().0.steps.iter().any(is_awaited))).map_err(Error::from)
}

fn watch() {
    let (mut last_change, mut last_health_check) = (Instant::now(), Instant::now());
    loop {
        let (mut queue, advanced) = advance();
        if advanced {
            last_change = Instant::now();
        }
        let pause = match queue.steps.is_empty() {
            true if last_change.elapsed() >= IDLE_LIFE => return queue.watched = false,
            true => Some(IDLE_LIFE),
            false if queue.follows_a_kernel() && last_change.elapsed() < KERNEL_POLLING => None,
            false => pause_after(last_change.elapsed()),
        };
        let Some(pause) = pause else {
            drop(queue);
            std::thread::yield_now();
            continue;
        };
        if !QUEUED.wait_for(&mut queue, pause).timed_out() {
            last_change = Instant::now();
        }
        drop(queue);
        if last_health_check.elapsed() >= HEALTH_INTERVAL {
            last_health_check = Instant::now();
            cancel_commits_of_faulted_devices();
        }
    }
}

/// A faulted device never passes its markers, and its bytes are not to be trusted.
fn cancel_commits_of_faulted_devices() {
    let mut checked = None;
    for position in 0.. {
        let Some(device) = QUEUE.lock().steps.get(position).map(Step::awaited_device) else {
            return;
        };
        let Some(device) = device.filter(|device| checked != Some(*device)) else {
            continue;
        };
        checked = Some(device);
        let Err(error @ DeviceError::Failed(_)) = device.check_health() else {
            continue;
        };
        let cancelled: Vec<_> = QUEUE
            .lock()
            .steps
            .extract_if(.., |step| step.awaited_device() == Some(device))
            .inspect(|Step { writer, .. }| {
                record_failure(
                    writer,
                    Error::payload(writer.state.flow.info.id, error.clone()),
                );
            })
            .collect();
        drop(cancelled);
    }
}
