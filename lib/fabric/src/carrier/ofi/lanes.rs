//! All of a link's lanes as one: messages go on the first, and writes on each in turn.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::lane::{Lane, LaneEvent, MAX_WRITES};
use super::network::Network;
use super::worker::{RETRY, Report, Worker};
use crate::Result;
use crate::carrier::Waker;
use crate::protocol::Piece;
use crate::staging::BYTES_IN_FLIGHT;
use parking_lot::Mutex;

/// What a lane has been given that has not left yet.
#[derive(Clone, Copy, Default)]
struct Load {
    writes: usize,
    bytes: usize,
}

impl Load {
    fn has_room(self) -> bool {
        self.writes < MAX_WRITES && self.bytes < BYTES_IN_FLIGHT
    }

    fn remove(&mut self, piece: &Piece) {
        self.writes -= 1;
        self.bytes -= piece.source.len();
    }
}

/// Dropping it closes every endpoint, after which the network touches none of our memory.
pub(crate) struct Lanes {
    workers: Vec<Worker>,
    /// Driven by whoever calls [`poll`](Self::poll).
    first: Lane,
    loads: Vec<Load>,
    next: usize,
    inbox: Arc<Mutex<Vec<Report>>>,
    reports: Vec<Report>,
    was_send_refused: bool,
}

impl Lanes {
    /// Starts a thread for each further lane. They ring `waker` when they have news.
    pub fn start(
        first: Lane,
        further: Vec<Lane>,
        network: &Arc<Network>,
        waker: &Arc<Waker>,
        spin: Duration,
    ) -> Result<Self> {
        let room = further.len() * MAX_WRITES;
        let inbox = Arc::new(Mutex::new(Vec::with_capacity(room)));
        let spawn = |(number, lane)| {
            let (inbox, waker) = (inbox.clone(), waker.clone());
            Worker::spawn(number, lane, network.clone(), spin, move |reports| {
                inbox.lock().append(reports);
                waker.wake();
            })
        };
        let workers: Vec<_> = (1..).zip(further).map(spawn).collect::<Result<_>>()?;
        let loads = vec![Load::default(); workers.len() + 1];
        Ok(Self {
            workers,
            first,
            loads,
            next: 0,
            inbox,
            reports: Vec::with_capacity(room),
            was_send_refused: false,
        })
    }

    /// Posts a message; `false` means that there is no room now.
    pub fn send(&mut self, body: &[u8]) -> Result<bool> {
        self.was_send_refused = !self.first.send(body)?;
        Ok(!self.was_send_refused)
    }

    /// Gives each lane that has room the next piece, starting where the last round ended, and says
    /// whether there was any.
    ///
    /// # Safety
    /// Each piece's local bytes stay mapped and registered until it has left or `self` is dropped.
    pub unsafe fn write_round(
        &mut self,
        mut next_piece: impl FnMut() -> Option<Piece>,
    ) -> Result<bool> {
        let (mut has_written, mut own) = (false, None);
        for lane in (self.next..self.loads.len()).chain(0..self.next) {
            let load = &mut self.loads[lane];
            if !load.has_room() {
                continue;
            }
            let Some(piece) = next_piece() else { break };
            *load = Load {
                writes: load.writes + 1,
                bytes: load.bytes + piece.source.len(),
            };
            match lane.checked_sub(1) {
                // SAFETY: the caller's promise.
                Some(worker) => unsafe { self.workers[worker].write(piece) },
                None => own = Some(piece),
            }
            self.next = (lane + 1) % self.loads.len();
            has_written = true;
        }
        // Last, because on `tcp` posting is copying, and the workers would wait for it.
        if let Some(piece) = own {
            // SAFETY: the caller's promise.
            unsafe { self.first.write(piece) }?;
        }
        Ok(has_written)
    }

    /// Passes on what has happened on any lane, and says if anything has.
    pub fn poll(&mut self, mut handle: impl FnMut(LaneEvent<'_>) -> Result<()>) -> Result<bool> {
        let mut has_news = self.first.poll::<32>(|event| {
            if let LaneEvent::Left(piece) = &event {
                self.loads[0].remove(piece);
            }
            handle(event)
        })?;
        if !self.workers.is_empty() {
            mem::swap(&mut self.reports, &mut self.inbox.lock());
        }
        for report in self.reports.drain(..) {
            has_news = true;
            match report {
                Report::Left { lane, piece } => {
                    self.loads[lane].remove(&piece);
                    handle(LaneEvent::Left(piece))?;
                }
                Report::Landed(ticket) => handle(LaneEvent::Landed(ticket))?,
                Report::Failed(error) => return Err(error),
            }
        }
        Ok(has_news)
    }

    /// Whether the first lane has posted something that has yet to complete.
    pub fn is_busy(&self) -> bool {
        self.first.is_busy()
    }

    /// How soon to poll again even if nothing prompts it.
    pub fn retry_after(&self) -> Option<Duration> {
        (self.was_send_refused || self.first.is_blocked()).then_some(RETRY)
    }
}
