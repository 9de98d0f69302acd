//! Authenticated, encrypted connections between Grainline's programs. It knows nothing of flows.
//!
//! A [`Listener`] offers named services on one port, and a [`Dialer`] asks for one. Both get a
//! [`Connection`]: TLS 1.3, on which each end has proved that it holds the same [`Token`]. That
//! becomes a [`Session`] of messages and heartbeats, or a bare stream for media.
//!
//! One thread does the handshakes and sessions of a process, for as long as it has any. Handlers
//! run on it, so they must not block. Everything else can be called from any thread.
//!
//! ```
//! use std::time::Duration;
//! use grainline_session::{Dialer, ListenOptions, Listener, Session, Token};
//!
//! let (token, wait) = (Token::generate(), Duration::from_secs(60));
//! let listener = Listener::bind(ListenOptions::new("127.0.0.1:0").token(token.clone()))?;
//! let (arrived, arrivals) = std::sync::mpsc::channel();
//! let _service = listener.service("count", move |connection| drop(arrived.send(connection)));
//!
//! let dial = Dialer::new(listener.address().into()).token(token).dial("count")?;
//! let client: Session<(), u32> = dial.wait(wait).expect("an answer")?.into_session(Some(wait));
//! let server: Session<u32, ()> = arrivals.recv()?.into_session(Some(wait));
//! client.send(7)?;
//! assert_eq!(server.recv_timeout(wait)?, Some(7));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod admission;
mod authenticate;
mod connection;
mod dialer;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod host_port;
mod listener;
mod rate_limit;
mod resolver;
mod runtime;
mod session;
mod tls;
mod token;

pub use admission::network_of;
pub use connection::{ByteStream, Connection, HttpConnection};
pub use dialer::{Dial, Dialer, RETRY};
pub use error::{Error, Result};
pub use host_port::HostPort;
pub use listener::{ListenOptions, Listener, Service};
pub use rate_limit::{RateLimit, ThrottledLog};
pub use session::{HEARTBEAT, Session};
pub use tls::{TlsIdentity, TlsTrust};
pub use token::Token;
pub use tokio_rustls::rustls;
