//! Accepts connections and checks who they are, without letting a slow one hold up the rest.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::settings::Identity;
use super::wire::{Connection, Hello, Message, VERSION, await_input};

/// How many connections may be waiting to say who they are, and for how long.
const MAX_STRANGERS: usize = 256;
const PATIENCE: Duration = Duration::from_secs(10);
/// For how long, while they keep others out.
const SHORT_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Door<'a> {
    listener: &'a TcpListener,
    identity: &'a Identity,
    token: &'a str,
    strangers: VecDeque<(Connection, Instant)>,
    /// Why the last caller could not be accepted: for want of descriptors, most likely.
    pub jam: Option<io::Error>,
}

impl<'a> Door<'a> {
    /// The listener must not block.
    pub fn new(listener: &'a TcpListener, identity: &'a Identity, token: &'a str) -> Self {
        Self {
            listener,
            identity,
            token,
            strangers: VecDeque::new(),
            jam: None,
        }
    }

    /// Waits briefly, and returns the ranks of this group that have introduced themselves.
    pub fn admit(&mut self) -> Vec<(Hello, Connection)> {
        let sockets = self
            .strangers
            .iter()
            .map(|(connection, _)| connection.as_fd());
        // A caller that cannot be accepted keeps the listener readable, and the wait would spin.
        let listener = self.jam.take().is_none().then(|| self.listener.as_fd());
        await_input(sockets.chain(listener), Duration::from_millis(20));
        for _ in 0..MAX_STRANGERS {
            match self.listener.accept() {
                Ok((stream, _)) => {
                    let connection = Connection::new(stream, self.identity.size).ok();
                    self.strangers.extend(connection.zip(Some(Instant::now())));
                }
                Err(error) => {
                    self.jam = Some(error).filter(|error| error.kind() != ErrorKind::WouldBlock);
                    break;
                }
            }
        }

        let patience = self.jam.as_ref().map_or(PATIENCE, |_| SHORT_PATIENCE);
        let mut admitted = Vec::new();
        for (mut connection, since) in std::mem::take(&mut self.strangers) {
            match connection.receive() {
                Ok(None) if since.elapsed() < patience => {
                    self.strangers.push_back((connection, since))
                }
                Ok(Some(Message::Hello(hello))) => {
                    match objection(self.identity, self.token, &hello) {
                        Some((reason, retry)) => {
                            connection.send(&Message::Refused { reason, retry })
                        }
                        None => admitted.push((hello, connection.trusted())),
                    }
                }
                _ => {}
            }
        }
        self.strangers
            .drain(..self.strangers.len().saturating_sub(MAX_STRANGERS));
        admitted
    }
}

/// Why the caller is refused, and whether it may have better luck later.
pub(super) fn objection(identity: &Identity, token: &str, hello: &Hello) -> Option<(String, bool)> {
    let Identity {
        name,
        epoch,
        rank,
        size,
    } = identity;
    if !same_secret(&hello.token, token) {
        Some((
            "the token is wrong; give every rank the same token file".into(),
            false,
        ))
    } else if hello.version != VERSION {
        Some((
            format!("rank {rank} speaks version {VERSION} of the protocol"),
            false,
        ))
    } else if hello.name != *name || hello.epoch != *epoch {
        Some((
            format!("it is in use for epoch {epoch} of group {name}"),
            true,
        ))
    } else if hello.size != *size {
        Some((
            format!("rank {rank} expects {size} ranks, not {}", hello.size),
            false,
        ))
    } else if hello.rank <= *rank || hello.rank >= *size {
        Some((format!("rank {} is not expected here", hello.rank), false))
    } else {
        None
    }
}

/// Compares in a time that does not depend on where the two differ.
fn same_secret(given: &str, expected: &str) -> bool {
    let difference = given
        .bytes()
        .zip(expected.bytes())
        .fold(0, |all, (a, b)| std::hint::black_box(all | (a ^ b)));
    difference == 0 && given.len() == expected.len()
}
