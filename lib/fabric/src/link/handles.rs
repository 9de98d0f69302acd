//! The sender and the receiver: an owner's handles on the two ends of a link.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use grainline::os::spawn_without_signals;
use grainline::{FlowId, Reader, Writer};
use grainline_session::{Dialer, Listener};

use super::connection::Command;
use super::event_loop::EventLoop;
use super::flow_handles::{Handle, Incoming, Outgoing};
use super::negotiate::{self, Invitation, Offer};

use super::watcher::Watchers;
use crate::carrier::stream::{self, Endpoint};
use crate::carrier::{Connector, memory};
use crate::protocol::{Replica, Source};
use crate::staging::Role;
use crate::{Error, LinkOptions, LinkState, LinkStatus, ReceiveOptions, Result, SendOptions};

/// Closing is local work. It only takes longer if a dead `shm` peer holds the provider's lock.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// A link's thread. Dropping it closes the link.
struct LinkThread {
    event_loop: Arc<EventLoop>,
    thread: Option<JoinHandle<()>>,
}

impl LinkThread {
    fn start(connector: Connector, options: &LinkOptions) -> Result<Self> {
        options.validate()?;
        let event_loop = Arc::new(EventLoop::new(&connector, options)?);
        let link = event_loop.clone();
        let thread = spawn_without_signals("grainline-link", move || link.run(connector));
        let thread = Some(thread.map_err(Error::system("start a link's thread"))?);
        Ok(Self { event_loop, thread })
    }
}

impl Drop for LinkThread {
    fn drop(&mut self) {
        self.event_loop.stop();
        // An event handler may drop the link from the link's own thread.
        let is_other = |thread: &JoinHandle<()>| thread.thread().id() != thread::current().id();
        let Some(thread) = self.thread.take().filter(is_other) else {
            return;
        };
        match self.event_loop.wait_broken(CLOSE_TIMEOUT) {
            Some(_) => drop(thread.join()),
            None => {
                tracing::warn!("a link's thread is stuck in libfabric, and keeps its flows open")
            }
        }
    }
}

/// The methods that both ends have.
macro_rules! link_methods {
    ($role:expr) => {
        /// Starts an encrypted link whose other end dials `service` on `listener`, and returns at
        /// once. Each link needs a service of its own.
        ///
        /// # Errors
        /// If an option is out of range.
        pub fn accept(options: &LinkOptions, listener: &Listener, service: &str) -> Result<Self> {
            let endpoint = Endpoint::accept(listener, service);
            Self::start(stream::connector(endpoint, $role, options), options)
        }

        /// Starts an encrypted link to an end that accepts it, and returns at once. This end
        /// dials every connection, and so needs no open port.
        ///
        /// # Errors
        /// If an option is out of range.
        pub fn dial(options: &LinkOptions, dialer: Dialer, service: &str) -> Result<Self> {
            let endpoint = Endpoint::dial(&dialer, service);
            Self::start(stream::connector(endpoint, $role, options), options)
        }

        /// The link's state, provider and clock estimate.
        pub fn status(&self) -> LinkStatus {
            self.link.event_loop.status()
        }

        /// Waits until the link is up. Flows can be added before that.
        ///
        /// # Errors
        /// [`Error::Broken`] or [`Error::TimedOut`].
        pub fn wait_connected(&self, timeout: Duration) -> Result<()> {
            let is_connecting = |state: &LinkState| *state == LinkState::Connecting;
            match self.link.event_loop.wait_while(timeout, is_connecting) {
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
            self.link.event_loop.poll()
        }

        /// Hands the link back to its own thread after [`poll`](Self::poll).
        pub fn rest(&self) {
            self.link.event_loop.rest();
        }
    };
}

/// The end of a link that sends flows. Dropping it closes the link, and waits for no peer.
pub struct Sender {
    link: LinkThread,
    watchers: Watchers,
}

impl Sender {
    /// Starts to connect to the receiver that made `invitation`, and returns at once.
    ///
    /// # Errors
    /// If the invitation is malformed or of another version, or its provider is not available.
    pub fn connect(options: &LinkOptions, invitation: &Invitation) -> Result<Self> {
        Self::start(negotiate::connect(options, invitation)?, options)
    }

    fn start(connector: Connector, options: &LinkOptions) -> Result<Self> {
        let link = LinkThread::start(connector, options)?;
        Ok(Self {
            watchers: Watchers::new(link.event_loop.clone()),
            link,
        })
    }

    /// Sends a flow from when the receiver asks for it until the result is dropped.
    ///
    /// # Errors
    /// If the link is broken or has the flow already, or the flow's memory cannot be registered.
    pub fn add(&self, reader: impl Into<Reader>, options: SendOptions) -> Result<Outgoing> {
        let (event_loop, reader) = (&self.link.event_loop, reader.into());
        let is_followed = !options.lossless;
        let source = Source::new(reader.clone(), options, &*event_loop.registrar()?)?;
        let counters = source.counters.clone();
        let watch = is_followed
            .then(|| self.watchers.watch(counters.flow, reader.clone()))
            .transpose()?;
        Ok(Outgoing {
            handle: Handle::add(event_loop, counters, Command::Send(Box::new(source)))?,
            layout: reader.info().layout,
            watch,
        })
    }

    /// Turns down the receiver's request for a flow; see [`Event::Requested`](crate::Event::Requested).
    pub fn refuse(&self, flow: FlowId, reason: impl Into<String>) {
        self.link
            .event_loop
            .command([Command::Refuse(flow, reason.into())]);
    }

    link_methods!(Role::Source);
}

/// The end of a link that fills replicas. Dropping it closes the link, and waits for no peer.
pub struct Receiver {
    link: LinkThread,
}

impl Receiver {
    /// Listens for the sender that made `offer`: for an encrypted stream, unless either end names a
    /// libfabric provider. Only the holder of the invitation can connect, and only once.
    ///
    /// # Errors
    /// If a named provider is missing at either end, or no allowed port is free.
    pub fn listen(options: &LinkOptions, offer: &Offer) -> Result<(Self, Invitation)> {
        let (connector, invitation) = negotiate::listen(options, offer)?;
        Ok((Self::start(connector, options)?, invitation))
    }

    fn start(connector: Connector, options: &LinkOptions) -> Result<Self> {
        LinkThread::start(connector, options).map(|link| Self { link })
    }

    /// Asks the sender for a flow, and fills `writer` with it until the result is dropped. Keep a
    /// clone of the writer, and the replica's readers carry on from one link to the next.
    ///
    /// # Errors
    /// If the link is broken or has the flow already, or the flow's memory cannot be registered.
    pub fn add(&self, writer: impl Into<Arc<Writer>>, options: ReceiveOptions) -> Result<Incoming> {
        let event_loop = &self.link.event_loop;
        let replica = Replica::new(writer.into(), options, &*event_loop.registrar()?)?;
        let counters = replica.counters.clone();
        let handle = Handle::add(event_loop, counters, Command::Receive(Box::new(replica)))?;
        Ok(Incoming { handle })
    }

    link_methods!(Role::Target);
}

/// Both ends of a link within this process, which copies from ring to ring. The events of both go
/// to the one handler.
///
/// # Errors
/// If an option is out of range.
pub fn local_link(options: &LinkOptions) -> Result<(Sender, Receiver)> {
    let [sending, receiving] = memory::pair(options);
    let sender = Sender::start(sending, options)?;
    Ok((sender, Receiver::start(receiving, options)?))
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
