//! The ring through a TCP socket, plain or under rustls: blocking writes, and blocking reads of whole
//! grains.

use std::io::{self, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use grainline_session::{Connection, Dialer, ListenOptions, Listener, rustls};
use serde::{Deserialize, Serialize};

use crate::fabric::ring::{PATIENCE, Payloads, SLOTS};
use crate::harness::Parent;

const SERVICE: &str = "bench";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Way {
    Plain,
    /// With the link's own cipher.
    Tls,
    TlsReadingAhead,
}

trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

struct ReadingAhead(BufReader<TcpStream>);

impl Read for ReadingAhead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for ReadingAhead {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn encrypted(connection: Connection, way: Way) -> Result<Box<dyn Stream>> {
    let (socket, tls) = connection.into_parts()?;
    socket.set_nonblocking(false)?;
    Ok(match tls {
        rustls::Connection::Client(tls) => Box::new(rustls::StreamOwned::new(tls, socket)),
        rustls::Connection::Server(tls) if way == Way::TlsReadingAhead => {
            let socket = ReadingAhead(BufReader::with_capacity(128 << 10, socket));
            Box::new(rustls::StreamOwned::new(tls, socket))
        }
        rustls::Connection::Server(tls) => Box::new(rustls::StreamOwned::new(tls, socket)),
    })
}

fn plain(socket: TcpStream) -> Result<Box<dyn Stream>> {
    socket.set_nodelay(true)?;
    Ok(Box::new(socket))
}

/// Sends a lap to warm up, and times the `grains` after it.
pub fn send(
    address: SocketAddr,
    way: Way,
    mut ring: Payloads<'_>,
    grains: u64,
    piece: usize,
) -> Result<Duration> {
    let mut stream = if way == Way::Plain {
        plain(TcpStream::connect(address)?)?
    } else {
        let dial = Dialer::new(address.into()).dial(SERVICE)?;
        encrypted(dial.wait(PATIENCE).context("no TLS handshake")??, way)?
    };
    let mut time = |grains: u64| {
        let started = Instant::now();
        stream.write_all(&grains.to_le_bytes())?;
        for grain in 0..grains {
            (ring.get(grain).chunks(piece)).try_for_each(|piece| stream.write_all(piece))?;
        }
        stream.flush()?;
        stream.read_exact(&mut [0])?;
        Ok(started.elapsed())
    };
    time(SLOTS.into()).and_then(|_| time(grains))
}

/// Answers with a byte after the first lap, and after the last grain.
pub fn receive(parent: &mut Parent, way: Way, mut ring: Payloads<'_>) -> Result<()> {
    let mut stream = if way == Way::Plain {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        parent.send(&listener.local_addr()?)?;
        plain(listener.accept()?.0)?
    } else {
        let (listener, (arrived, arrivals)) = (
            Listener::bind(ListenOptions::new("127.0.0.1:0"))?,
            mpsc::channel(),
        );
        let _service = listener.service(SERVICE, move |connection| drop(arrived.send(connection)));
        parent.send(&listener.address())?;
        encrypted(arrivals.recv_timeout(PATIENCE)?, way)?
    };
    for _ in ["warming up", "timed"] {
        let mut grains = [0; 8];
        stream.read_exact(&mut grains)?;
        (0..u64::from_le_bytes(grains)).try_for_each(|grain| stream.read_exact(ring.get(grain)))?;
        stream.write_all(&[0])?;
        stream.flush()?;
    }
    Ok(())
}
