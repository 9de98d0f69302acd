//! The threads of lanes on which the CPU moves the bytes, and the sharing of pieces among them.

use std::mem;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use grainline::os::spawn_without_signals;

use super::inbox::Inbox;
use super::{Completion, Piece};
use crate::{Error, MAX_LANES, Result};

/// A lane has its next piece in hand, so that it need not wait for the link's thread.
const DEPTH: usize = 2;
/// What one lane is planned to carry, in bits a second. A core does twice that or more.
const LANE_RATE: u64 = 6_000_000_000;

/// The most lanes that can work at once.
pub(super) static CORES: LazyLock<usize> = LazyLock::new(|| {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    cores.min(MAX_LANES)
});

/// How many lanes it takes to move this many bits a second.
pub(super) fn lanes_for(rate: u64) -> usize {
    rate.div_ceil(LANE_RATE).clamp(1, *CORES as u64) as usize
}

/// Starts a lane's thread. The link breaks if `run` fails.
pub(super) fn spawn_lane(
    inbox: &Arc<Inbox>,
    run: impl FnOnce() -> Result<()> + Send + 'static,
) -> Result<JoinHandle<()>> {
    let inbox = inbox.clone();
    let thread = spawn_without_signals("grainline-lane", move || {
        let panicked = |_| Err(Error::Broken("a lane's thread panicked".into()));
        if let Err(error) = catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(panicked) {
            inbox.push(Err(error));
        }
    });
    thread.map_err(Error::system("start a lane's thread"))
}

#[derive(Default)]
struct State {
    in_hand: AtomicUsize,
    is_blocked: AtomicBool,
}

/// A lane's thread's end of the pool.
pub(super) struct Work {
    /// Ends when the pool is dropped.
    pub pieces: mpsc::Receiver<Piece>,
    pub inbox: Arc<Inbox>,
    state: Arc<State>,
}

impl Work {
    /// Reports that the piece's source is no longer read.
    pub fn finish(&self, piece: Piece) {
        self.state.in_hand.fetch_sub(1, SeqCst);
        self.inbox.push(Ok(Completion::Sent(piece)));
    }

    /// A blocked lane is given no pieces.
    pub fn set_blocked(&self, is_blocked: bool) {
        self.state.is_blocked.store(is_blocked, SeqCst);
        self.inbox.wake();
    }
}

/// Dropping it waits for the threads, so whatever they wait on must be closed first.
pub(super) struct LanePool {
    lanes: Vec<(mpsc::SyncSender<Piece>, Arc<State>)>,
    threads: Vec<JoinHandle<()>>,
    pub inbox: Arc<Inbox>,
    next: usize,
    /// Since when no lane has had room, and for how long that was so since `measured_at`.
    full_since: Option<Instant>,
    full_for: Duration,
    measured_at: Instant,
    /// When the lanes last kept up or changed, and the bytes given to them since.
    taken_since: (Instant, usize),
}

impl LanePool {
    pub fn new(inbox: Arc<Inbox>) -> Self {
        Self {
            lanes: Vec::new(),
            threads: Vec::new(),
            inbox,
            next: 0,
            full_since: None,
            full_for: Duration::ZERO,
            measured_at: Instant::now(),
            taken_since: (Instant::now(), 0),
        }
    }

    pub fn len(&self) -> usize {
        self.lanes.len()
    }

    pub fn spawn(&mut self, run: impl FnOnce(&Work) -> Result<()> + Send + 'static) -> Result<()> {
        let ((queue, pieces), state) = (mpsc::sync_channel(DEPTH), Arc::<State>::default());
        let work = Work {
            pieces,
            inbox: self.inbox.clone(),
            state: state.clone(),
        };
        self.threads
            .push(spawn_lane(&self.inbox, move || run(&work))?);
        self.restart_measuring();
        self.lanes.push((queue, state));
        Ok(())
    }

    /// Gives pieces to the lanes in turn, idle ones first, and says whether there was any.
    pub fn write(&mut self, next: &mut dyn FnMut(usize) -> Option<Piece>) -> bool {
        let mut has_written = false;
        while let Some(number) = self.emptiest() {
            let Some(piece) = next(0) else {
                let since = self.full_since.take();
                self.full_for += since.map_or(Duration::ZERO, |at| at.elapsed());
                return has_written;
            };
            let (queue, state) = &self.lanes[number];
            self.taken_since.1 += piece.source.len();
            state.in_hand.fetch_add(1, SeqCst);
            // A lane that has ended has reported why.
            let _ = queue.send(piece);
            (self.next, has_written) = (number + 1, true);
        }
        self.full_since.get_or_insert_with(Instant::now);
        has_written
    }

    fn emptiest(&self) -> Option<usize> {
        let in_hand = |number: usize| {
            let (_, state) = &self.lanes[number];
            let count = state.in_hand.load(SeqCst);
            (count < DEPTH && !state.is_blocked.load(SeqCst)).then_some((count, number))
        };
        let in_turn = (self.next..self.len()).chain(0..self.next);
        let emptiest = in_turn.filter_map(in_hand).min_by_key(|&(count, _)| count);
        emptiest.map(|(_, number)| number)
    }

    /// Leaves the time until now out of [`saturation`](Self::saturation).
    pub fn restart_measuring(&mut self) {
        self.taken_since = (Instant::now(), 0);
    }

    /// If the present lanes have had no room for most of the time between each two calls: for how
    /// long, and the bits a second that they took meanwhile.
    pub fn saturation(&mut self) -> Option<(Duration, f64)> {
        let now = Instant::now();
        let lately = (self.full_since.as_mut()).map(|at| now - mem::replace(at, now));
        let full_for = mem::take(&mut self.full_for) + lately.unwrap_or_default();
        if full_for * 2 <= now - mem::replace(&mut self.measured_at, now) {
            self.taken_since = (now, 0);
            return None;
        }
        let (time, bytes) = (now - self.taken_since.0, self.taken_since.1);
        Some((time, 8.0 * bytes as f64 / time.as_secs_f64()))
    }
}

impl Drop for LanePool {
    fn drop(&mut self) {
        self.lanes.clear();
        self.threads
            .drain(..)
            .for_each(|thread| drop(thread.join()));
    }
}
