//! libfabric as a link's carrier: messages go on the first lane, and writes on each in turn.

use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use grainline_ofi::Wake;

use super::adapters::name_of;
use super::dscp;
use super::handshake::Connection;
use super::lane::Lane;
use super::worker::{RETRY, Worker, sleep};
use super::write_queue::{Backlog, WriteQueue};
use crate::carrier::inbox::Inbox;
use crate::carrier::{
    Carrier, Completion, Connected, Connector, Load, Piece, TimeLeft, Waiter, Waker,
};
use crate::staging::{Registrar, Role};
use crate::{LinkStatus, Result};

const LAST_POLLS: usize = 16;

pub(super) fn connector(connection: Connection, role: Role, spin: Duration) -> Connector {
    let (network, mut status) = (connection.network.clone(), LinkStatus::default());
    let name = |adapter| name_of(network.domain(adapter).info()).to_owned();
    let adapters = BTreeSet::from_iter((0..network.adapters).map(name));
    (status.lanes, status.adapters) = (network.capabilities().lanes, Vec::from_iter(adapters));
    Connector {
        role,
        registrar: network,
        status,
        connect: Box::new(move |waker, time_left| connect(connection, spin, waker, time_left)),
    }
}

fn connect(
    mut connection: Connection,
    spin: Duration,
    waker: &Arc<Waker>,
    time_left: TimeLeft<'_>,
) -> Result<Connected> {
    let mut waiter = grainline_ofi::Waiter::default();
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
    let inbox = Arc::new(Inbox::default());
    inbox.set_waker(waker);
    let first = WriteQueue::new(lanes.remove(0));
    waiter.clear();
    first.lane.add_to(&mut waiter);
    let spawn = |lane| Worker::spawn(lane, &connection.network, &inbox, spin);
    let carrier = OfiCarrier {
        workers: lanes.into_iter().map(spawn).collect::<Result<_>>()?,
        first,
        backlog: Backlog::default(),
        next: 0,
        inbox,
        was_send_refused: false,
        dscp: None,
        connection,
    };
    Ok((Box::new(carrier), Box::new(waiter)))
}

/// Dropping it closes every endpoint, after which the network touches none of our memory.
struct OfiCarrier {
    workers: Vec<Worker>,
    /// Driven by whoever calls [`poll`](Self::poll).
    first: WriteQueue,
    backlog: Backlog,
    next: usize,
    inbox: Arc<Inbox>,

    was_send_refused: bool,

    dscp: Option<u8>,
    connection: Connection,
}

impl Carrier for OfiCarrier {
    fn send(&mut self, records: &[u8], _: bool) -> Result<bool> {
        let (network, secret) = (&self.connection.network, self.connection.secret.as_bytes());
        let _context = network.enter_device();
        let is_sent = self.first.lane.send(&[secret, records])?;
        self.was_send_refused = !is_sent;
        Ok(is_sent)
    }

    unsafe fn write(&mut self, next: &mut dyn FnMut(usize) -> Option<Piece>) -> Result<bool> {
        let _context = self.connection.network.enter_device();
        let (mut has_written, mut own, lanes) = (false, None, self.workers.len() + 1);
        for lane in (self.next..lanes).chain(0..self.next) {
            let worker = lane.checked_sub(1).map(|worker| &self.workers[worker]);
            if !worker.map_or(self.backlog.has_room(), Worker::has_room) {
                continue;
            }
            let Some(piece) = next(lane) else { break };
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
        let _context = self.connection.network.enter_device();
        let has_news = self.first.poll(|completion| match completion {
            Completion::Message(message) => match self.connection.secret.strip_from(message) {
                Some(records) => handle(Completion::Message(records)),
                None => Ok(()),
            },
            Completion::Sent(piece) => {
                self.backlog.remove(&piece);
                handle(completion)
            }
            landed => handle(landed),
        })?;
        Ok(self.inbox.drain(handle)? || has_news)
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
impl Drop for OfiCarrier {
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
