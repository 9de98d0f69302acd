//! libfabric as a link's carrier: messages go on the first lane, and writes on each in turn.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use grainline_ofi::Wake;

use super::adapters::name_of;
use super::dscp;
use super::handshake::Connection;
use super::keys::KeyTable;
use super::lane::Lane;
use super::pieces::{Backlog, PieceQueue};
use super::worker::{RETRY, Worker, sleep};
use crate::carrier::inbox::{Inbox, Report};
use crate::carrier::{Carrier, Completion, Connector, Load, Piece, Waiter, Waker};
use crate::staging::Registrar;
use crate::{LinkStatus, Result};

/// After the secret, a message has one of these bytes.
const RECORDS: u8 = 0;
const KEYS: u8 = 1;
const LAST_POLLS: usize = 16;

pub(super) struct Connecting {
    pub connection: Connection,
    pub spin: Duration,
    pub passed_over: Vec<String>,
}

impl Connector for Connecting {
    fn registrar(&self) -> Arc<dyn Registrar + Send + Sync> {
        self.connection.network.clone()
    }

    fn describe(&self, status: &mut LinkStatus) {
        let network = &self.connection.network;
        (status.provider, status.lanes) = (network.transport(), network.lanes());
        let name = |adapter| name_of(network.domain(adapter).info()).to_owned();
        status.adapters = (0..network.adapters).map(name).collect();
        status.adapters.sort();
        status.adapters.dedup();
        status.passed_over.clone_from(&self.passed_over);
    }

    fn connect(
        self: Box<Self>,
        waker: &Arc<Waker>,
        time_left: &dyn Fn() -> Result<Duration>,
    ) -> Result<(Box<dyn Carrier>, Box<dyn Waiter>)> {
        let (mut connection, mut waiter) = (self.connection, grainline_ofi::Waiter::default());
        let mut handshake = || loop {
            if let Some(lanes) = connection.step()? {
                return Ok(lanes);
            }
            connection.watch(&mut waiter);
            // A provider that turns a greeting down does not say when to try again.
            let pause = time_left()?.min(Duration::from_millis(20));
            sleep(&mut waiter, waker, pause)?;
        };
        let mut lanes: Vec<Lane> = handshake().map_err(|error| connection.explain(error))?;
        let network = &connection.network;
        let inbox = Arc::new(Inbox::default());
        inbox.set_waker(waker);
        let first = PieceQueue::new(lanes.remove(0));
        waiter.clear();
        first.lane.add_to(&mut waiter);
        let spawn = |lane| Worker::spawn(lane, network, &inbox, self.spin);
        let carrier = Connected {
            workers: lanes.into_iter().map(spawn).collect::<Result<_>>()?,
            first,
            backlog: Backlog::default(),
            next: 0,
            inbox,
            reports: Vec::new(),
            was_send_refused: false,
            keys: KeyTable::default(),
            dscp: None,
            connection,
        };
        Ok((Box::new(carrier), Box::new(waiter)))
    }
}

/// Dropping it closes every endpoint, after which the network touches none of our memory.
struct Connected {
    workers: Vec<Worker>,
    /// Driven by whoever calls [`poll`](Self::poll).
    first: PieceQueue,
    backlog: Backlog,
    next: usize,
    inbox: Arc<Inbox>,
    reports: Vec<Report>,
    was_send_refused: bool,
    keys: KeyTable,
    dscp: Option<u8>,
    connection: Connection,
}

impl Carrier for Connected {
    fn send(&mut self, records: &[u8], _: bool) -> Result<bool> {
        let (network, secret) = (&self.connection.network, self.connection.secret.as_bytes());
        let _context = network.enter_device();
        let mut send = |kind, body: &[u8]| self.first.lane.send(&[secret, &[kind], body]);
        let is_sent =
            network.key_updates.flush(|keys| send(KEYS, keys))? && send(RECORDS, records)?;
        self.was_send_refused = !is_sent;
        Ok(is_sent)
    }

    unsafe fn write(&mut self, next: &mut dyn FnMut() -> Option<Piece>) -> Result<bool> {
        let network = &self.connection.network;
        let _context = network.enter_device();
        let (mut has_written, mut own, lanes) = (false, None, self.workers.len() + 1);
        for lane in (self.next..lanes).chain(0..self.next) {
            let worker = lane.checked_sub(1).map(|worker| &self.workers[worker]);
            if !worker.map_or(self.backlog.has_room(), Worker::has_room) {
                continue;
            }
            let Some(mut piece) = next() else { break };
            piece.key = self.keys.key(piece.key, lane);
            // SAFETY: the caller's promise.
            piece.descriptor = unsafe { network.descriptor(piece.descriptor, lane) };
            match worker {
                // SAFETY: the caller's promise.
                Some(worker) => unsafe { worker.write(piece) },
                None => own = Some(piece),
            }
            (self.next, has_written) = ((lane + 1) % lanes, true);
        }
        // Last, because on `tcp` posting is copying, and the workers would wait for it.
        if let Some(piece) = own {
            self.backlog.add(&piece);
            // SAFETY: the caller's promise.
            unsafe { self.first.write(piece) }?;
        }
        Ok(has_written)
    }

    fn poll(&mut self, handle: &mut dyn FnMut(Completion<'_>) -> Result<()>) -> Result<bool> {
        let Connection {
            network, secret, ..
        } = &self.connection;
        let _context = network.enter_device();
        let has_news = self.first.poll(|completion| match completion {
            Completion::Message(message) => match secret.strip_from(message) {
                Some([RECORDS, records @ ..]) => handle(Completion::Message(records)),
                Some([KEYS, keys @ ..]) => self.keys.update(keys, network.adapters),
                _ => Ok(()),
            },
            Completion::Sent(piece) => {
                self.backlog.remove(&piece);
                handle(completion)
            }
            landed => handle(landed),
        })?;
        Ok(self.inbox.drain(&mut self.reports, handle)? || has_news)
    }

    fn is_busy(&self) -> bool {
        self.first.is_busy()
    }

    fn retry_after(&self) -> Option<Duration> {
        (self.was_send_refused || self.first.is_blocked()).then_some(RETRY)
    }

    fn check(&mut self, _: &mut LinkStatus) -> Result<()> {
        self.connection.check()
    }

    fn adapt(&mut self, load: &Load) -> usize {
        if let Some(dscp) = load.dscp
            && self.dscp.replace(dscp) != load.dscp
        {
            dscp::mark(&self.connection.network, &self.connection.addresses, dscp);
        }
        self.workers.len() + 1
    }
}

/// `efa` may hold a message until its queue is read, and has no connection whose end would tell the peer.
impl Drop for Connected {
    fn drop(&mut self) {
        let (lane, _context) = (&mut self.first.lane, self.connection.network.enter_device());
        for _ in 0..LAST_POLLS {
            if !lane.is_sending() || lane.poll(|_| Ok(())).is_err() {
                break;
            }
        }
    }
}

impl Waiter for grainline_ofi::Waiter {
    fn wait(&mut self, waker: BorrowedFd<'_>, timeout: Duration) -> Result<bool> {
        Ok(self.wait(Some(waker), timeout)? == Wake::Descriptor)
    }

    fn progressed(&mut self) {
        self.progressed();
    }
}
