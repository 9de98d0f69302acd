//! The two ends of a link.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use grainline::raw::spawn_without_signals;
use grainline::{FlowId, Reader, Writer};

use super::flows::{Incoming, Outgoing};
use super::hub::Hub;
use super::negotiate::{Invitation, Offer, accept, invite};
use super::options::{LinkOptions, ReceiveOptions, SendOptions};
use super::side::{Command, Side};
use super::status::{LinkState, LinkStatus};
use super::watcher::Watchers;
use crate::carrier::ofi::Connection;
use crate::protocol::{Receiving, Replica, Sending, Source};
use crate::staging::Registrar;
use crate::{Error, Result};

/// Closing is local work. It only takes longer if a dead `shm` peer holds the provider's lock.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// A link's thread. Dropping it closes the link.
struct Running {
    hub: Arc<Hub>,
    thread: Option<JoinHandle<()>>,
}

impl Running {
    fn start(connection: Connection, side: Side, options: &LinkOptions) -> Result<Self> {
        let hub = Arc::new(Hub::new(&connection.network, options)?);
        let run = {
            let hub = hub.clone();
            move || hub.run(connection, side)
        };
        let thread = spawn_without_signals("grainline-link", run);
        Ok(Self {
            hub,
            thread: Some(thread.map_err(|source| Error::System {
                action: "start a link's thread",
                source,
            })?),
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.hub.stop();
        // An event handler may drop the link from the link's own thread.
        let Some(thread) = self
            .thread
            .take()
            .filter(|thread| thread.thread().id() != thread::current().id())
        else {
            return;
        };
        match self.hub.wait_while(CLOSE_TIMEOUT, |state| {
            !matches!(state, LinkState::Broken(_))
        }) {
            LinkState::Broken(_) => drop(thread.join()),
            _ => tracing::warn!("a link's thread is stuck in libfabric, and keeps its flows open"),
        }
    }
}

/// The methods that both ends have.
macro_rules! link_methods {
    () => {
        /// The link's state, provider and clock estimate.
        pub fn status(&self) -> LinkStatus {
            self.running.hub.status()
        }

        /// Waits until every lane is connected. Flows can be added before that.
        ///
        /// # Errors
        /// [`Error::Broken`] or [`Error::TimedOut`].
        pub fn wait_connected(&self, timeout: Duration) -> Result<()> {
            match self
                .running
                .hub
                .wait_while(timeout, |state| *state == LinkState::Connecting)
            {
                LinkState::Up => Ok(()),
                LinkState::Broken(reason) => Err(Error::Broken(reason)),
                LinkState::Connecting => Err(Error::TimedOut),
            }
        }

        /// Drives the link on the calling thread for a moment, and says whether anything happened.
        ///
        /// A thread that spins anyway saves a wake-up this way. The link's own thread stands back
        /// until [`rest`](Self::rest) is called, or for a few milliseconds after the last poll.
        pub fn poll(&self) -> bool {
            self.running.hub.poll()
        }

        /// Hands the link back to its own thread after [`poll`](Self::poll).
        pub fn rest(&self) {
            self.running.hub.rest();
        }
    };
}

/// The end of a link that sends flows. Dropping it closes the link, and waits for no peer.
pub struct Sender {
    running: Running,
    watchers: Watchers,
}

impl Sender {
    /// Starts to connect to the receiver that made `invitation`, and returns at once.
    ///
    /// # Errors
    /// If the invitation is malformed or of another version, or its provider is not available.
    pub fn connect(options: &LinkOptions, invitation: &Invitation) -> Result<Self> {
        let connection = accept(options, invitation)?;
        let side = Side::Sending(Sending::new(connection.network.lanes()));
        let running = Running::start(connection, side, options)?;
        Ok(Self {
            watchers: Watchers::new(running.hub.clone()),
            running,
        })
    }

    /// Sends a flow from when the receiver asks for it until the result is dropped.
    ///
    /// # Errors
    /// If the link is broken or has the flow already, or the flow's memory cannot be registered.
    pub fn add(&self, reader: impl Into<Reader>, options: SendOptions) -> Result<Outgoing> {
        let (hub, reader) = (&self.running.hub, reader.into());
        let is_followed = !options.lossless;
        let source = Source::new(reader.clone(), options, &*hub.network()?)?;
        let tally = source.tally.clone();
        let watch = is_followed
            .then(|| self.watchers.watch(tally.flow, reader.clone()))
            .transpose()?;
        hub.add(&tally, Command::Send(Box::new(source)))?;
        Ok(Outgoing::new(hub.clone(), tally, &reader, watch))
    }

    /// Turns down the receiver's request for a flow; see [`Event::Requested`](crate::Event::Requested).
    pub fn refuse(&self, flow: FlowId, reason: impl Into<String>) {
        self.running
            .hub
            .command([Command::Refuse(flow, reason.into())]);
    }

    link_methods!();
}

/// The end of a link that fills replicas. Dropping it closes the link, and waits for no peer.
pub struct Receiver {
    running: Running,
}

impl Receiver {
    /// Listens on the best provider that this host and the one that made `offer` both have. Only
    /// the holder of the invitation can connect, and only once.
    ///
    /// # Errors
    /// If libfabric is missing, there is no provider in common, or no allowed port is free.
    pub fn listen(options: &LinkOptions, offer: &Offer) -> Result<(Self, Invitation)> {
        let (connection, invitation) = invite(options, offer)?;
        Ok((
            Self {
                running: Running::start(connection, Side::Receiving(Receiving::new()), options)?,
            },
            invitation,
        ))
    }

    /// Asks the sender for a flow, and fills `writer` with it until the result is dropped. Keep a
    /// clone of the writer, and the replica's readers carry on from one link to the next.
    ///
    /// # Errors
    /// If the link is broken or has the flow already, or the flow's memory cannot be registered.
    pub fn add(&self, writer: impl Into<Arc<Writer>>, options: ReceiveOptions) -> Result<Incoming> {
        let hub = &self.running.hub;
        let replica = Replica::new(writer.into(), options, &*hub.network()?)?;
        let tally = replica.tally.clone();
        hub.add(&tally, Command::Receive(Box::new(replica)))?;
        Ok(Incoming::new(hub.clone(), tally))
    }

    link_methods!();
}

impl std::fmt::Debug for Sender {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Sender").field(&self.status()).finish()
    }
}

impl std::fmt::Debug for Receiver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Receiver").field(&self.status()).finish()
    }
}
