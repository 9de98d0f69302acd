//! A thread that drives one of a link's further lanes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use grainline_ofi::{Waiter, Wake};
use parking_lot::Mutex;

use super::lane::Lane;
use super::network::Network;
use super::write_queue::{Backlog, MAX_WRITES, WriteQueue};
use crate::Result;
use crate::carrier::inbox::Inbox;
use crate::carrier::lane_pool::spawn_lane;
use crate::carrier::{Completion, Piece, Waker};

/// How soon to retry what a provider turned down.
pub(super) const RETRY: Duration = Duration::from_micros(200);

struct Shared {
    pieces: Mutex<VecDeque<Piece>>,
    backlog: Mutex<Backlog>,
    waker: Waker,
    must_stop: AtomicBool,
    inbox: Arc<Inbox>,
    network: Arc<Network>,
}

/// Dropping it closes the lane.
pub(super) struct Worker {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    pub fn spawn(
        lane: Lane,
        network: &Arc<Network>,
        inbox: &Arc<Inbox>,
        spin: Duration,
    ) -> Result<Self> {
        let shared = Arc::new(Shared {
            pieces: Mutex::new(VecDeque::with_capacity(MAX_WRITES)),
            backlog: Mutex::default(),
            waker: Waker::new()?,
            must_stop: AtomicBool::new(false),
            inbox: inbox.clone(),
            network: network.clone(),
        });
        let own = shared.clone();
        let drive = move || own.drive(&mut WriteQueue::new(lane), spin);
        let thread = Some(spawn_lane(inbox, drive)?);
        Ok(Self { shared, thread })
    }

    pub fn has_room(&self) -> bool {
        self.shared.backlog.lock().has_room()
    }

    /// # Safety
    /// The piece's source stays mapped and registered until it is sent or the worker is dropped.
    pub unsafe fn write(&self, piece: Piece) {
        self.shared.backlog.lock().add(&piece);
        self.shared.pieces.lock().push_back(piece);
        self.shared.waker.wake();
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.shared.must_stop.store(true, Release);
        self.shared.waker.wake();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl Shared {
    fn drive(&self, queue: &mut WriteQueue, spin: Duration) -> Result<()> {
        let (mut waiter, mut worked_at) = (Waiter::default(), Instant::now());
        queue.lane.add_to(&mut waiter);
        while !self.must_stop.load(Acquire) {
            let _context = self.network.enter_device();
            // On `tcp` posting is copying, so each piece is reported before the next is begun.
            let piece = self.pieces.lock().pop_front();
            if let Some(piece) = piece {
                // SAFETY: the caller of `Worker::write` vouches for the bytes.
                unsafe { queue.write(piece) }?;
            }
            let has_news = queue.poll(|completion| {
                match completion {
                    Completion::Sent(piece) => {
                        self.backlog.lock().remove(&piece);
                        self.inbox.push(Ok(Completion::Sent(piece)));
                    }
                    Completion::Landed(ticket) => self.inbox.push(Ok(Completion::Landed(ticket))),
                    Completion::Message(_) => {}
                }
                Ok(())
            })?;
            if has_news || piece.is_some() {
                waiter.progressed();
                worked_at = Instant::now();
            } else if queue.is_blocked() {
                sleep(&mut waiter, &self.waker, RETRY)?;
            } else if worked_at.elapsed() >= spin {
                sleep(&mut waiter, &self.waker, Duration::from_secs(1))?;
            }
        }
        Ok(())
    }
}

/// Sleeps until the waiter's queues or the waker have something.
pub(super) fn sleep(waiter: &mut Waiter, waker: &Waker, timeout: Duration) -> Result<()> {
    waker.sleep_with(|fd| Ok(waiter.wait(Some(fd), timeout)? == Wake::Descriptor))
}
