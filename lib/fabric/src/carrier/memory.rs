//! A link whose two ends are in this process. Its lanes copy from ring to ring.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::inbox::Inbox;
use super::lane_pool::{LanePool, Work, lanes_for};
use super::{Carrier, Completion, Connector, Load, NoWaiter, Piece, closed};
use crate::staging::{CpuRegistrar, Role, Targets};
use crate::{Error, LinkOptions, LinkStatus, Result, Transport};

/// The most bytes of records that wait for an end.
const MAX_UNREAD: usize = 1 << 20;

#[derive(Default)]
struct Mailbox {
    inbox: Arc<Inbox>,
    records: Mutex<Vec<u8>>,
}

struct MemoryCarrier {
    lanes: LanePool,
    registrar: Arc<CpuRegistrar>,
    ours: Arc<Mailbox>,
    theirs: Arc<Mailbox>,
    role: Role,
    /// The number of lanes, as the sender last chose it.
    wanted: usize,
    was_refused: bool,
    spare_records: Vec<u8>,
}

/// The sender's end, and the receiver's.
pub(crate) fn pair(options: &LinkOptions) -> [Connector; 2] {
    let registrar = Arc::new(CpuRegistrar::new(Transport::Local, options.hmem));
    let mailboxes: [Arc<Mailbox>; 2] = Default::default();
    [(0, Role::Source), (1, Role::Target)].map(|(at, role)| {
        let carrier = MemoryCarrier {
            lanes: LanePool::new(mailboxes[at].inbox.clone()),
            registrar: registrar.clone(),
            ours: mailboxes[at].clone(),
            theirs: mailboxes[1 - at].clone(),
            role,
            wanted: 1,
            was_refused: false,
            spare_records: Vec::new(),
        };
        Connector {
            role,
            registrar: registrar.clone(),
            status: LinkStatus::default(),
            connect: Box::new(|waker, _| {
                carrier.ours.inbox.set_waker(waker);
                Ok((Box::new(carrier), Box::new(NoWaiter)))
            }),
        }
    })
}

fn copy(work: &Work, targets: &Targets, receiver: &Inbox) -> Result<()> {
    for piece in &work.pieces {
        let target = targets.wait(piece.key).ok_or_else(closed)?;
        // SAFETY: the caller of `Carrier::write` vouches for the source.
        unsafe { target.write(piece.address, piece.source) }.map_err(Error::Broken)?;
        drop(target);
        work.finish(piece);
        receiver.push(Ok(Completion::Landed(piece.ticket)));
    }
    Ok(())
}

impl Carrier for MemoryCarrier {
    fn send(&mut self, records: &[u8], more: bool) -> Result<bool> {
        let mut unread = self.theirs.records.lock();
        self.was_refused = unread.len() > MAX_UNREAD;
        if !self.was_refused {
            unread.extend_from_slice(records);
        }
        drop(unread);
        if !more || self.was_refused {
            self.theirs.inbox.wake();
        }
        Ok(!self.was_refused)
    }

    unsafe fn write(&mut self, next: &mut dyn FnMut(usize) -> Option<Piece>) -> Result<bool> {
        while self.role == Role::Source && self.lanes.len() < self.wanted {
            let (targets, receiver) = (self.registrar.0.targets.clone(), self.theirs.inbox.clone());
            (self.lanes).spawn(move |work| copy(work, &targets, &receiver))?;
        }
        Ok(self.lanes.write(next))
    }

    fn poll(&mut self, handle: &mut dyn FnMut(Completion<'_>) -> Result<()>) -> Result<bool> {
        // Taken first, so that the peer's last records come before the news that it has gone.
        let outcome = self.ours.inbox.drain(handle);
        self.spare_records.clear();
        mem::swap(&mut self.spare_records, &mut self.ours.records.lock());
        if self.spare_records.is_empty() {
            return outcome;
        }
        handle(Completion::Message(&self.spare_records)).and(outcome.and(Ok(true)))
    }

    fn is_busy(&self) -> bool {
        false
    }

    fn retry_after(&self) -> Option<Duration> {
        self.was_refused.then_some(Duration::from_millis(1))
    }

    fn check(&mut self, status: &mut LinkStatus) -> Result<()> {
        status.lanes = self.wanted;
        Ok(())
    }

    fn adapt(&mut self, load: &Load) -> usize {
        self.wanted = (load.lanes).unwrap_or(self.wanted.max(lanes_for(load.needed)));
        self.wanted
    }
}

impl Drop for MemoryCarrier {
    fn drop(&mut self) {
        self.theirs.inbox.push(Err(closed()));
        self.registrar.0.targets.close();
    }
}
