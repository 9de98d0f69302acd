//! Commits that wait for a stream.
//!
//! One thread watches the tickets of all writers, and runs each writer's steps in the order in
//! which they were queued. It ends when it has been idle for a while. A driver callback could not
//! do this job: it stalls the stream, and may not free device memory when it ends a flow.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::ring_writer::{LoanState, RingWriter};
use crate::error::{Error, Result};
use crate::payload::{DeviceError, Ticket, pause_after, poll};
use crate::thread::spawn_without_signals;

const IDLE_LIFE: Duration = Duration::from_secs(5);
/// How often a device that makes no progress is asked whether it has faulted.
const HEALTH_INTERVAL: Duration = Duration::from_millis(100);

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    steps: Vec::new(),
    blocked: Vec::new(),
    watched: false,
});
static QUEUED: Condvar = Condvar::new();

pub(super) enum Action {
    Commit {
        after: Ticket,
        flags: u32,
        valid_slices: u16,
    },
    /// Makes the committed slices unreadable again.
    Clear,
    /// Ends the loan.
    TakeBack { touched: bool },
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
    /// Takes the first step that is due.
    fn take_due(&mut self) -> Option<Step> {
        self.blocked.clear();
        let position = self.steps.iter().position(|step| {
            let writer = Arc::as_ptr(&step.writer).addr();
            if self.blocked.contains(&writer) {
                return false;
            }
            let due = !matches!(&step.action, Action::Commit { after, .. } if !after.is_passed());
            if !due {
                self.blocked.push(writer);
            }
            due
        })?;
        Some(self.steps.remove(position))
    }
}

impl Step {
    /// Gives the writer's state if this was its last user, to be dropped outside the queue's lock.
    fn run(mut self) -> Option<RingWriter> {
        match self.action {
            Action::Commit {
                flags,
                valid_slices,
                ..
            } => match self.writer.commit(&mut self.entry, flags, valid_slices) {
                Ok(()) => self.writer.state.flow.header.wake(),
                Err(error) => record_failure(&self.writer, error),
            },
            Action::Clear => self.writer.clear(&mut self.entry),
            Action::TakeBack { touched } => self.writer.take_back(&self.entry, touched),
        }
        Arc::into_inner(self.writer)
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
    while let Some(step) = queue.take_due() {
        advanced = true;
        if let Some(released) = step.run() {
            drop(queue);
            drop(released);
            queue = QUEUE.lock();
        }
    }
    (queue, advanced)
}

/// Queues a commit for when the ticket is passed.
pub(super) fn commit(
    writer: &Arc<RingWriter>,
    entry: LoanState,
    after: Ticket,
    flags: u32,
    valid_slices: u16,
) -> Result<()> {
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
    let action = Action::Commit {
        after,
        flags,
        valid_slices,
    };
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

/// A faulted device never passes its tickets, and its bytes are not to be trusted.
fn cancel_commits_of_faulted_devices() {
    let device_of = |step: &Step| match &step.action {
        Action::Commit { after, .. } if !after.is_passed() => Some(after.device()),
        _ => None,
    };
    let mut checked = None;
    for position in 0.. {
        let Some(device) = QUEUE.lock().steps.get(position).map(device_of) else {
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
            .extract_if(.., |step| device_of(step) == Some(device))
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
