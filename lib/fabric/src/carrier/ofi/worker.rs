//! A thread that drives one of a link's further lanes.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use grainline::os::spawn_without_signals;
use grainline_ofi::{Waiter, Wake};

use super::lane::{Lane, LaneEvent};
use super::network::Network;
use crate::carrier::Waker;
use crate::protocol::Piece;
use crate::{Error, Result};
use parking_lot::Mutex;

/// How soon to retry what a provider turned down.
pub(super) const RETRY: Duration = Duration::from_micros(200);

/// What a worker's lane has seen.
pub(super) enum Report {
    Left { lane: usize, piece: Piece },
    Landed(u32),
    Failed(Error),
}

struct Shared {
    pieces: Mutex<Vec<Piece>>,
    waker: Waker,
    must_stop: AtomicBool,
}

/// Dropping it closes the lane.
pub(super) struct Worker {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    /// `deliver` empties the list of reports that it is given.
    pub fn spawn(
        number: usize,
        mut lane: Lane,
        network: Arc<Network>,
        spin: Duration,
        deliver: impl Fn(&mut Vec<Report>) + Send + 'static,
    ) -> Result<Self> {
        let shared = Arc::new(Shared {
            pieces: Mutex::new(Vec::with_capacity(64)),
            waker: Waker::new()?,
            must_stop: AtomicBool::new(false),
        });
        let run = {
            let shared = shared.clone();
            move || {
                if let Err(error) = drive(number, &mut lane, &network, &shared, spin, &deliver) {
                    deliver(&mut vec![Report::Failed(error)]);
                }
            }
        };
        let thread = spawn_without_signals("grainline-lane", run);
        let thread = thread.map_err(|source| Error::System {
            action: "start a lane's thread",
            source,
        })?;
        Ok(Self {
            shared,
            thread: Some(thread),
        })
    }

    /// # Safety
    /// The piece's local bytes stay mapped and registered until it has left or the worker is dropped.
    pub unsafe fn write(&self, piece: Piece) {
        self.shared.pieces.lock().push(piece);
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

fn drive(
    number: usize,
    lane: &mut Lane,
    network: &Network,
    shared: &Shared,
    spin: Duration,
    deliver: &impl Fn(&mut Vec<Report>),
) -> Result<()> {
    let mut waiter = lane.waiter();
    let (mut pieces, mut reports) = (Vec::with_capacity(64), Vec::with_capacity(64));
    let mut worked_at = Instant::now();
    while !shared.must_stop.load(Acquire) {
        let _context = network.enter_device();
        if pieces.is_empty() {
            mem::swap(&mut pieces, &mut shared.pieces.lock());
            pieces.reverse();
        }
        // On `tcp` posting is copying, so each piece is reported before the next is begun.
        let piece = pieces.pop();
        if let Some(piece) = piece {
            // SAFETY: the caller of `Worker::write` vouches for the bytes.
            unsafe { lane.write(piece) }?;
        }
        let has_news = lane.poll::<32>(|event| {
            match event {
                LaneEvent::Left(piece) => reports.push(Report::Left {
                    lane: number,
                    piece,
                }),
                LaneEvent::Landed(ticket) => reports.push(Report::Landed(ticket)),
                LaneEvent::Message(_) => {}
            }
            Ok(())
        })?;
        if !reports.is_empty() {
            deliver(&mut reports);
        }
        if has_news || piece.is_some() {
            waiter.progressed();
            worked_at = Instant::now();
        } else if worked_at.elapsed() >= spin {
            sleep(
                &mut waiter,
                &shared.waker,
                if lane.is_blocked() {
                    RETRY
                } else {
                    Duration::from_secs(1)
                },
            )?;
        }
    }
    Ok(())
}

/// Sleeps until the waiter's queues or the waker have something.
pub(crate) fn sleep(waiter: &mut Waiter, waker: &Waker, timeout: Duration) -> Result<()> {
    waker.sleep_with(|fd| Ok(waiter.wait(Some(fd), timeout)? == Wake::Descriptor))
}
