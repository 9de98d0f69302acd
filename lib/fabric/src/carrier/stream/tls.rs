//! Drives a connection's TLS on the calling thread.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::TcpStream;
use std::sync::Arc;

use grainline_session::{Connection, rustls};

use crate::carrier::closed;
use crate::{Error, Result};

/// rustls reads a record at a time. Reading ahead saves most of those system calls.
const READ_AHEAD: usize = 128 << 10;

struct Shared(Arc<TcpStream>);

impl io::Read for Shared {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }
}

pub(super) struct Tls {
    pub socket: Arc<TcpStream>,
    state: rustls::Connection,
    incoming: BufReader<Shared>,
}

impl Tls {
    /// Its socket does not block.
    pub fn new(connection: Connection) -> Result<Self> {
        let (socket, mut state) = connection.into_parts().map_err(broken)?;
        let socket = Arc::new(socket);
        state.set_buffer_limit(None);
        let incoming = BufReader::with_capacity(READ_AHEAD, Shared(socket.clone()));
        Ok(Self {
            socket,
            state,
            incoming,
        })
    }

    /// Encrypts `parts`, and keeps the result until it is flushed.
    pub fn encrypt(&mut self, parts: &[io::IoSlice<'_>]) -> Result<()> {
        self.state
            .writer()
            .write_vectored(parts)
            .map(drop)
            .map_err(broken)
    }

    /// Writes what the socket takes, and says whether that was all.
    pub fn flush(&mut self) -> Result<bool> {
        while self.state.wants_write() {
            match self.state.write_tls(&mut &*self.socket) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(broken(error)),
                _ => {}
            }
        }
        Ok(true)
    }

    /// Shows `take` the next authenticated bytes, and drops as many as it says. Gives that number,
    /// or 0 if the socket has none and does not block.
    pub fn read(&mut self, take: impl FnOnce(&[u8]) -> Result<usize>) -> Result<usize> {
        loop {
            let mut reader = self.state.reader();
            match reader.fill_buf() {
                Ok([]) => return Err(closed()),
                Ok(bytes) => return take(bytes).inspect(|&count| reader.consume(count)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(broken(error)),
            }
            match self.state.read_tls(&mut self.incoming) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(0),
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(broken(error)),
                _ => {}
            }
            let decrypted = self.state.process_new_packets();
            decrypted.map_err(|error| Error::Broken(format!("TLS failed: {error}")))?;
        }
    }
}

pub(super) fn broken(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => closed(),
        _ => Error::Broken(format!("the connection failed: {error}")),
    }
}
