//! Drives a connection's TLS on the calling thread.

use std::io::{self, BufRead, BufReader, ErrorKind, IoSlice, Write};
use std::net::TcpStream;
use std::sync::Arc;

use grainline_session::{Connection, rustls};
use rustix::net::{SendFlags, sendmsg};

use crate::carrier::closed;
use crate::{Error, Result};

/// rustls reads a record at a time. Reading ahead saves most of those system calls.
const READ_AHEAD: usize = 128 << 10;

struct Socket(Arc<TcpStream>);

impl io::Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    /// `writev` would raise SIGPIPE, which ends a C program whose own thread drives the link.
    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        Ok(sendmsg(
            &*self.0,
            parts,
            &mut Default::default(),
            SendFlags::NOSIGNAL,
        )?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) struct Tls {
    pub socket: Arc<TcpStream>,
    state: rustls::Connection,
    incoming: BufReader<Socket>,
}

impl Tls {
    /// Its socket does not block.
    pub fn new(connection: Connection) -> Result<Self> {
        let (socket, mut state) = connection.into_parts().map_err(broken)?;
        let socket = Arc::new(socket);
        state.set_buffer_limit(None);
        let incoming = BufReader::with_capacity(READ_AHEAD, Socket(socket.clone()));
        Ok(Self {
            socket,
            state,
            incoming,
        })
    }

    /// Encrypts `parts`, and keeps the result until it is flushed.
    pub fn encrypt(&mut self, parts: &[IoSlice<'_>]) -> Result<()> {
        self.state
            .writer()
            .write_vectored(parts)
            .map(drop)
            .map_err(broken)
    }

    /// Writes what the socket takes, and says whether that was all.
    pub fn flush(&mut self) -> Result<bool> {
        while self.state.wants_write() {
            match self.state.write_tls(self.incoming.get_mut()) {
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

#[test]
fn writing_to_a_closed_connection_raises_no_signal() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    socket.shutdown(std::net::Shutdown::Write).unwrap();
    // A signal that is blocked stays pending, even if it is ignored.
    let is_pending = grainline::os::spawn_without_signals("writer", move || {
        let error = Socket(socket.into()).write(b"late").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::BrokenPipe);
        // SAFETY: a set of zeros is valid, and `sigpending` fills it in.
        unsafe {
            let mut pending = std::mem::zeroed();
            libc::sigpending(&mut pending);
            libc::sigismember(&pending, libc::SIGPIPE) == 1
        }
    });
    assert!(!is_pending.unwrap().join().unwrap());
}
