//! Pulls from a server, with a new session whenever one ends.

use std::time::{Duration, Instant};

use grainline_fabric::{LinkState, Provider, Transport};
use grainline_session::{Connection, Dial, HEARTBEAT, RETRY};

use super::client::{Client, Failure, Link, SLICE};
use super::replicas::Replicas;
use crate::media_options::has_rdma;
use crate::messages::SERVICE;
use crate::{Error, Result};

/// How long a provider that failed to connect is passed over. Trying it first at every reconnect
/// would delay each recovery by its timeout.
const PASSED_OVER_FOR: Duration = Duration::from_secs(600);
const RETRY_AFTER_REJECTION: Duration = Duration::from_secs(1);
/// After this much silence a spare connection is dialled. TCP repeats a lost segment ever more
/// slowly, so after a short cut a new connection gets through well before an old one does.
const SUSPECT_AFTER: Duration = HEARTBEAT.saturating_mul(3);

const CHECK_THE_PATH: &str =
    "the server must be able to connect to this host: see --advertise and --ports";

pub(super) struct Remote {
    client: Client,
    passed_over: Vec<(Transport, Instant)>,
    rdma_mentioned: bool,
}

impl Remote {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            passed_over: Vec::new(),
            rdma_mentioned: false,
        }
    }

    /// Fails only if the server rejects the puller before a link has ever been up. Later on that
    /// may be a token or certificate being changed, which is waited out.
    pub fn run(mut self, replicas: &mut Replicas) -> Result<()> {
        let mut spare = None;
        while !replicas.is_stopping() {
            let began = Instant::now();
            let (reason, pause) = match self.session(spare.take(), replicas) {
                Ok(connection) => {
                    spare = Some(connection);
                    ("the path was cut for a moment".into(), Duration::ZERO)
                }
                Err(Failure::Transient(reason)) => (reason, RETRY),
                Err(failure @ Failure::NotConnected(provider, _)) => {
                    self.passed_over.retain(|(one, _)| *one != provider);
                    self.passed_over.push((provider, began));
                    match provider == Provider::Tcp {
                        true => (format!("{failure}; {CHECK_THE_PATH}"), RETRY),
                        false => (failure.to_string(), RETRY),
                    }
                }
                Err(Failure::Rejected(reason)) if replicas.link_was_up() => {
                    (reason, RETRY_AFTER_REJECTION)
                }
                Err(Failure::Rejected(reason)) => {
                    let server = self.client.dialer.server().to_string();
                    return Err(Error::Rejected { server, reason });
                }
            };
            replicas.link_is_down(&reason, began + pause);
        }
        Ok(())
    }

    /// Replicates until the link fails, or until a spare connection works where it does not. The
    /// link is closed by then: the next may need its port, and must not share a ring with it.
    fn session(
        &mut self,
        spare: Option<Connection>,
        replicas: &mut Replicas,
    ) -> Result<Connection, Failure> {
        (self.passed_over).retain(|(_, since)| since.elapsed() < PASSED_OVER_FOR);
        self.client.subscription.failed = self.passed_over.iter().map(|(one, _)| *one).collect();
        let meanwhile = &mut || replicas.step(None);
        let connection = match spare {
            Some(connection) => connection,
            None => self.client.dial(meanwhile)?,
        };
        let is_elsewhere = connection.local.ip() != connection.peer.ip();
        let mut link = self.client.subscribe(connection, meanwhile)?;
        replicas.wake_with(link.session.waker());
        replicas.link_is_up(&link.receiver, &link.listing.catalog);
        if is_elsewhere {
            self.mention_rdma(&link);
        }

        let mut spare = None;
        loop {
            replicas.step(Some(&link.receiver))?;
            let wait = match spare {
                Some(_) => SLICE / 10,
                None => SLICE.min(replicas.due_in()),
            };
            if link.read_changes(wait)? {
                replicas.set_catalog(&link.listing.catalog);
            }
            if let LinkState::Broken(reason) = link.receiver.status().state {
                return Err(Failure::Transient(reason));
            }
            if let Some(connection) = self.try_spare(&link, &mut spare) {
                return Ok(connection);
            }
        }
    }

    fn try_spare(&self, link: &Link, spare: &mut Option<(Dial, Instant)>) -> Option<Connection> {
        let is_silent = || {
            let link_silence = link.receiver.status().silent_for;
            link.session.silent_for().min(link_silence) >= SUSPECT_AFTER
        };
        if !is_silent() {
            *spare = None;
            return None;
        }
        if spare.is_none() {
            *spare = Some((self.client.dialer.dial(SERVICE).ok()?, Instant::now()));
        }
        let (dial, began) = spare.as_ref()?;
        let outcome = dial.wait(Duration::ZERO)?;
        // A frozen server that thaws answers on all connections at once, and needs no new link.
        std::thread::sleep(match outcome {
            Ok(_) => SLICE / 2,
            Err(_) => SLICE.saturating_sub(began.elapsed()),
        });
        *spare = None;
        outcome.ok().filter(|_| is_silent())
    }

    fn mention_rdma(&mut self, link: &Link) {
        if link.server_has_rdma
            && has_rdma()
            && self.client.subscription.media.transport.is_none()
            && link.receiver.status().provider == Transport::Stream
            && !std::mem::replace(&mut self.rdma_mentioned, true)
        {
            tracing::info!(
                "both hosts have RDMA, which --provider auto would use; it takes less CPU time, \
                 but is not encrypted"
            );
        }
    }
}

impl Link {
    /// Waits for the server's next messages, takes in a burst of them, and says if there were any.
    fn read_changes(&mut self, mut wait: Duration) -> Result<bool, Failure> {
        let (began, mut any) = (Instant::now(), false);
        while began.elapsed() < 2 * SLICE
            && let Some(message) = self.session.recv_timeout(wait)?
        {
            self.listing.apply(message)?;
            (wait, any) = (Duration::from_millis(1), true);
        }
        Ok(any)
    }
}
