//! What moves a link's bytes. A carrier delivers records in order, and writes pieces of grains into
//! the places that the protocol names. It knows nothing of flows.
//!
//! | Carrier | Is | A slot is written by |
//! |---|---|---|
//! | `memory` | a copy within this process | the receiver |
//! | `stream` | TLS over TCP | the receiver |
//! | `ofi` | libfabric RMA, in the clear | the sender |

mod inbox;
mod lane_pool;
pub(crate) mod memory;
pub(crate) mod ofi;
pub(crate) mod stream;
mod waker;

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
pub(crate) use waker::Waker;

pub(crate) use crate::protocol::{Delivery, Load, Piece};
use crate::staging::{Registrar, Role};
use crate::{Error, LinkStatus, Result};

/// Something that a carrier has finished.
pub(crate) enum Completion<'a> {
    /// Whole records from the peer.
    Message(&'a [u8]),
    /// The carrier no longer reads the piece's source.
    Sent(Piece),
    /// The piece with this ticket is in our memory.
    Landed(u32),
}

/// The time that connecting has left. It fails when that is up, or the link is closed.
pub(crate) type TimeLeft<'a> = &'a dyn Fn() -> Result<Duration>;
type Connected = (Box<dyn Carrier>, Box<dyn Waiter>);
type Connect = dyn FnOnce(&Arc<Waker>, TimeLeft<'_>) -> Result<Connected> + Send;

/// A carrier before it has connected.
pub(crate) struct Connector {
    pub role: Role,
    /// The link holds it weakly, so the carrier must keep it too.
    pub registrar: Arc<dyn Registrar>,
    /// With the lanes and the adapters filled in.
    pub status: LinkStatus,
    /// Runs on the link's thread, and sleeps with the waker. Threads of the carrier's own wake that
    /// when they have completions.
    pub connect: Box<Connect>,
}

/// A connected carrier. No call waits for the peer, and any error breaks the link. Once it is
/// dropped, it touches no flow's memory.
pub(crate) trait Carrier: Send {
    /// Sends whole records, at most [`MAX_MESSAGE`](crate::protocol::MAX_MESSAGE) bytes of them.
    /// `false` means that there is no room now. With `more`, another call follows at once.
    fn send(&mut self, records: &[u8], more: bool) -> Result<bool>;

    /// Gives each lane that has room a piece from `next`, and says whether there was any. `next` is
    /// told whose keys the piece is to have.
    ///
    /// # Safety
    /// Each piece's source stays mapped and registered until it is sent or `self` is dropped.
    unsafe fn write(&mut self, next: &mut dyn FnMut(usize) -> Option<Piece>) -> Result<bool>;

    /// Passes on what has been finished, and says whether there was anything.
    fn poll(&mut self, handle: &mut dyn FnMut(Completion<'_>) -> Result<()>) -> Result<bool>;

    /// Whether something is under way that only further calls of [`poll`](Self::poll) finish.
    fn is_busy(&self) -> bool;

    /// How soon to poll again even if nothing prompts it.
    fn retry_after(&self) -> Option<Duration> {
        None
    }

    /// Called with each heartbeat: fails if a lane is lost, and updates the lanes.
    fn check(&mut self, status: &mut LinkStatus) -> Result<()>;

    /// Called with each heartbeat of a sender's, if the carrier can see its path.
    fn measure(&mut self) -> Option<Delivery> {
        None
    }

    /// Fits itself to the load, and gives the number of lanes to spread grains over.
    /// A receiver is told the sender's answer in [`Load::lanes`].
    fn adapt(&mut self, load: &Load) -> usize;
}

/// Lets the link's thread sleep without holding the carrier.
pub(crate) trait Waiter {
    /// Sleeps until the carrier may have news, `waker` is readable or the time is up. Says whether
    /// `waker` is readable.
    fn wait(&mut self, waker: BorrowedFd<'_>, timeout: Duration) -> Result<bool>;

    /// Notes that there was work, for a carrier that can only be polled.
    fn progressed(&mut self) {}
}

/// Waits for the waker alone.
pub(crate) struct NoWaiter;

impl Waiter for NoWaiter {
    fn wait(&mut self, waker: BorrowedFd<'_>, timeout: Duration) -> Result<bool> {
        Ok(wait_for([(waker, PollFlags::IN)], timeout)?[0])
    }
}

/// Says which of the descriptors are ready, once any is or the time is up.
fn wait_for<const N: usize>(
    wanted: [(BorrowedFd<'_>, PollFlags); N],
    timeout: Duration,
) -> Result<[bool; N]> {
    let mut fds = wanted.map(|(fd, events)| PollFd::from_borrowed_fd(fd, events));
    match poll(&mut fds, Timespec::try_from(timeout).ok().as_ref()) {
        Ok(_) | Err(rustix::io::Errno::INTR) => Ok(fds.map(|fd| !fd.revents().is_empty())),
        Err(errno) => Err(Error::system("wait on a socket")(errno)),
    }
}

fn closed() -> Error {
    Error::Broken("the connection was closed".into())
}
