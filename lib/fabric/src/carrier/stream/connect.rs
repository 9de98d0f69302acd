//! Where a stream's connections come from. Either end may be the one that dials them all.

use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use grainline_session::{Connection, Dial, Dialer, ListenOptions, Listener, Service, Token};
use serde::{Deserialize, Serialize};

use crate::carrier::TimeLeft;
use crate::carrier::inbox::Inbox;
use crate::protocol::MAX_CHOSEN_LANES;
use crate::{Error, LinkOptions, Result};

/// The service on a listener that is the link's own.
const SERVICE: &str = "link";

/// Connections to one service.
pub(super) enum Connections {
    Accepted {
        arrivals: mpsc::Receiver<Connection>,
        _service: Service,
    },
    Dialled {
        dialer: Box<Dialer>,
        service: String,
        dials: Vec<Dial>,
    },
}

impl Connections {
    fn accept(listener: &Listener, service: String, inbox: &Arc<Inbox>) -> Self {
        let ((arrived, arrivals), inbox) = (mpsc::sync_channel(MAX_CHOSEN_LANES), inbox.clone());
        let _service = listener.service(service, move |connection| {
            drop(arrived.try_send(connection));
            inbox.wake();
        });
        Self::Accepted { arrivals, _service }
    }

    /// At the end that dials, sees to it that `count` connections are on their way.
    pub fn request(&mut self, count: usize) -> Result<()> {
        if let Self::Dialled {
            dialer,
            service,
            dials,
        } = self
        {
            while dials.len() < count {
                let dial = dialer.dial(service);
                dials.push(dial.map_err(|cause| failed(dialer, &cause))?);
            }
        }
        Ok(())
    }

    pub fn is_dialling(&self) -> bool {
        matches!(self, Self::Dialled { dials, .. } if !dials.is_empty())
    }

    /// The next connection, or why a dial failed.
    pub fn next(&mut self, timeout: Duration) -> Option<Result<Connection>> {
        match self {
            Self::Accepted { arrivals, .. } => arrivals.recv_timeout(timeout).ok().map(Ok),
            Self::Dialled { dialer, dials, .. } => {
                let finished = |(at, dial): (usize, &Dial)| Some((at, dial.wait(timeout)?));
                let (at, outcome) = dials.iter().enumerate().find_map(finished)?;
                dials.swap_remove(at);
                Some(outcome.map_err(|cause| failed(dialer, &cause)))
            }
        }
    }

    pub fn wait(&mut self, time_left: TimeLeft<'_>) -> Result<Connection> {
        self.request(1)?;
        loop {
            if let Some(outcome) = self.next(time_left()?.min(Duration::from_millis(20))) {
                return outcome;
            }
        }
    }
}

fn failed(dialer: &Dialer, cause: &grainline_session::Error) -> Error {
    Error::Broken(format!("cannot connect to {}: {cause}", dialer.server()))
}

/// The sources of a link's control connection and of its lanes. The first is closed once it has been
/// used, and lanes are dialled only after that, so no second peer can join.
pub(crate) struct Endpoint {
    pub(super) control: Connections,
    pub(super) lanes: Connections,
    pub(super) inbox: Arc<Inbox>,
}

impl Endpoint {
    fn new(service: &str, open: impl Fn(String, &Arc<Inbox>) -> Connections) -> Self {
        let inbox = Arc::default();
        Self {
            control: open(service.into(), &inbox),
            lanes: open(format!("{service}/lane"), &inbox),
            inbox,
        }
    }

    pub fn accept(listener: &Listener, service: &str) -> Self {
        Self::new(service, |name, inbox| {
            Connections::accept(listener, name, inbox)
        })
    }

    pub fn dial(dialer: &Dialer, service: &str) -> Self {
        Self::new(service, |service, _| Connections::Dialled {
            dialer: dialer.clone().into(),
            service,
            dials: Vec::new(),
        })
    }

    /// Opens a port of the link's own.
    pub fn listen(options: &LinkOptions) -> Result<(Self, Invitation)> {
        let named = options.advertised()?;
        let (token, mut cause) = (Token::generate(), String::new());
        for port in options.ports.clone() {
            let address = SocketAddr::new(options.bind, port).to_string();
            match Listener::bind(ListenOptions::new(address).token(token.clone())) {
                Ok(listener) => {
                    let address = SocketAddr::new(named, listener.address().port());
                    let token = token.expose().into();
                    return Ok((
                        Self::accept(&listener, SERVICE),
                        Invitation { address, token },
                    ));
                }
                Err(error) => cause = format!(" ({error})"),
            }
        }
        let (first, last) = (options.ports.start(), options.ports.end());
        Err(Error::Unavailable(format!(
            "no port from {first} to {last} is free{cause}; each link needs one"
        )))
    }

    pub fn invited(invitation: &Invitation) -> Result<Self> {
        let token = Token::new(&*invitation.token);
        let token = token
            .map_err(|cause| Error::Invalid(format!("the invitation is malformed: {cause}")))?;
        let dialer = Dialer::new(invitation.address.into()).token(token);
        Ok(Self::dial(&dialer, SERVICE))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Invitation {
    pub address: SocketAddr,
    token: String,
}

impl std::fmt::Debug for Invitation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.address)
    }
}
