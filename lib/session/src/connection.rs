//! What a listener or a dialer hands over.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::{TlsStream, rustls};

use crate::Session;
use crate::admission::Permit;
use crate::runtime::Runtime;

/// Bytes in both directions.
pub trait ByteStream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> ByteStream for T {}

/// An encrypted connection whose peer holds the token. Its descriptor takes socket options.
pub struct Connection {
    pub(crate) stream: Box<TlsStream<TcpStream>>,
    /// This end's address, which says which interface leads to the peer.
    pub local: SocketAddr,
    /// The peer's address.
    pub peer: SocketAddr,
    pub(crate) runtime: Arc<Runtime>,
}

impl Connection {
    /// Starts a session that receives `In` and sends `Out`. It ends if the peer is silent for
    /// longer than `timeout`, so the peer must start its own by then.
    pub fn into_session<In, Out>(self, timeout: Option<Duration>) -> Session<In, Out>
    where
        In: DeserializeOwned + Send + 'static,
        Out: Serialize + Send + 'static,
    {
        Session::start(self.stream, &self.runtime, timeout)
    }

    /// The socket, which does not block, and its TLS state, for a thread that drives them itself.
    /// The state may already hold bytes from the peer.
    pub fn into_parts(self) -> io::Result<(std::net::TcpStream, rustls::Connection)> {
        Ok(match *self.stream {
            TlsStream::Client(stream) => {
                let (socket, tls) = stream.into_inner();
                (socket.into_std()?, tls.into())
            }
            TlsStream::Server(stream) => {
                let (socket, tls) = stream.into_inner();
                (socket.into_std()?, tls.into())
            }
        })
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.get_ref().0.as_fd()
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Connection({} to {})", self.local, self.peer)
    }
}

/// A connection from an HTTP client, which has shown no token. It counts against the listener's
/// limits until all of this is dropped.
pub struct HttpConnection {
    /// Can be used on any Tokio runtime.
    pub stream: Box<dyn ByteStream>,
    /// Whether the client speaks HTTPS.
    pub encrypted: bool,
    /// The client's address.
    pub peer: SocketAddr,
    pub(crate) held: (Permit, Arc<Runtime>),
}

impl HttpConnection {
    /// Ends once the listener has given this connection's place to another. Drop it then.
    pub fn evicted(&self) -> impl Future<Output = ()> + Send + use<> {
        self.held.0.evicted()
    }
}

/// A socket on `[::]` shows IPv4 peers as mapped addresses, which libfabric does not take.
pub(crate) fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}
