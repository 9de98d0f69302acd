//! The two ends of a link.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use grainline::os::spawn_without_signals;
use grainline::{FlowId, Reader, Writer};
use grainline_session::{Dialer, Listener};

use super::driver::Driver;
use super::flows::{Incoming, Outgoing};
use super::negotiate::{self, Invitation, Offer};
use super::side::{Command, Side};
use super::watcher::Watchers;
use crate::carrier::stream::{self, Endpoint};
use crate::carrier::{Connector, memory};
use crate::protocol::{Receiving, Replica, Sending, Source};
use crate::staging::Role;
use crate::{Error, LinkOptions, LinkState, LinkStatus, ReceiveOptions, Result, SendOptions};

/// Closing is local work. It only takes longer if a dead `shm` peer holds the provider's lock.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// A link's thread. Dropping it closes the link.
struct Running {
    driver: Arc<Driver>,
    thread: Option<JoinHandle<()>>,
}

impl Running {
    fn start(connector: Box<dyn Connector>, side: Side, options: &LinkOptions) -> Result<Self> {
        options.validate()?;
        let driver = Arc::new(Driver::new(&*connector, options)?);
        let running = driver.clone();
        let thread = spawn_without_signals("grainline-link", move || running.run(connector, side));
        let thread = Some(thread.map_err(Error::system("start a link's thread"))?);
        Ok(Self { driver, thread })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.driver.stop();
        // An event handler may drop the link from the link's own thread.
        let Some(thread) = self
            .thread
            .take()
            .filter(|thread| thread.thread().id() != thread::current().id())
        else {
            return;
        };
        match self.driver.wait_while(CLOSE_TIMEOUT, |state| {
            !matches!(state, LinkState::Broken(_))
        }) {
            LinkState::Broken(_) => drop(thread.join()),
            _ => tracing::warn!("a link's thread is stuck in libfabric, and keeps its flows open"),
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
            Self::start(
                stream::connector(Endpoint::accept(listener, service), $role, options, None),
                options,
            )
        }

        /// Starts an encrypted link to an end that accepts it, and returns at once. This end
        /// dials every connection, and so needs no open port.
        ///
        /// # Errors
        /// If an option is out of range.
        pub fn dial(options: &LinkOptions, dialer: Dialer, service: &str) -> Result<Self> {
            Self::start(
                stream::connector(Endpoint::dial(&dialer, service), $role, options, None),
                options,
            )
        }

        /// The link's state, provider and clock estimate.
        pub fn status(&self) -> LinkStatus {
            self.running.driver.status()
        }

        /// Waits until the link is up. Flows can be added before that.
        ///
        /// # Errors
        /// [`Error::Broken`] or [`Error::TimedOut`].
        pub fn wait_connected(&self, timeout: Duration) -> Result<()> {
            match self
                .running
                .driver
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
            self.running.driver.poll()
        }

        /// Hands the link back to its own thread after [`poll`](Self::poll).
        pub fn rest(&self) {
            self.running.driver.rest();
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
        Self::start(negotiate::connect(options, invitation)?, options)
    }

    fn start(connector: Box<dyn Connector>, options: &LinkOptions) -> Result<Self> {
        let registrar = connector.registrar();
        let side = Side::Sending(Sending::new(registrar.transport(), registrar.lanes()));
        drop(registrar);
        let running = Running::start(connector, side, options)?;
        Ok(Self {
            watchers: Watchers::new(running.driver.clone()),
            running,
        })
    }

    /// Sends a flow from when the receiver asks for it until the result is dropped.
    ///
    /// # Errors
    /// If the link is broken or has the flow already, or the flow's memory cannot be registered.
    pub fn add(&self, reader: impl Into<Reader>, options: SendOptions) -> Result<Outgoing> {
        let (driver, reader) = (&self.running.driver, reader.into());
        let is_followed = !options.lossless;
        let source = Source::new(reader.clone(), options, &*driver.registrar()?)?;
        let counters = source.counters.clone();
        let watch = is_followed
            .then(|| self.watchers.watch(counters.flow, reader.clone()))
            .transpose()?;
        driver.add(&counters, Command::Send(Box::new(source)))?;
        Ok(Outgoing::new(driver.clone(), counters, &reader, watch))
    }

    /// Turns down the receiver's request for a flow; see [`Event::Requested`](crate::Event::Requested).
    pub fn refuse(&self, flow: FlowId, reason: impl Into<String>) {
        self.running
            .driver
            .command([Command::Refuse(flow, reason.into())]);
    }

    link_methods!(Role::Source);
}

/// The end of a link that fills replicas. Dropping it closes the link, and waits for no peer.
pub struct Receiver {
    running: Running,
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

    fn start(connector: Box<dyn Connector>, options: &LinkOptions) -> Result<Self> {
        let side = Side::Receiving(Receiving::new(&*connector.registrar()));
        Running::start(connector, side, options).map(|running| Self { running })
    }

    /// Asks the sender for a flow, and fills `writer` with it until the result is dropped. Keep a
    /// clone of the writer, and the replica's readers carry on from one link to the next.
    ///
    /// # Errors
    /// If the link is broken or has the flow already, or the flow's memory cannot be registered.
    pub fn add(&self, writer: impl Into<Arc<Writer>>, options: ReceiveOptions) -> Result<Incoming> {
        let driver = &self.running.driver;
        let replica = Replica::new(writer.into(), options, &*driver.registrar()?)?;
        let counters = replica.counters.clone();
        driver.add(&counters, Command::Receive(Box::new(replica)))?;
        Ok(Incoming::new(driver.clone(), counters))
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
    Ok((
        Sender::start(sending, options)?,
        Receiver::start(receiving, options)?,
    ))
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
