//! The ring through a plain TCP socket: blocking writes, and one blocking read a grain.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use crate::harness::Parent;
use anyhow::Result;

use crate::fabric::ring::{Payloads, SLOTS};

/// Sends a lap to warm up, and times the `grains` after it.
pub fn send(
    address: SocketAddr,
    mut ring: Payloads<'_>,
    grains: u64,
    piece: usize,
) -> Result<Duration> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_nodelay(true)?;
    (0..SLOTS.into()).try_for_each(|grain| {
        ring.get(grain)
            .chunks(piece)
            .try_for_each(|piece| stream.write_all(piece))
    })?;
    stream.read_exact(&mut [0])?;

    let started = Instant::now();
    (0..grains).try_for_each(|grain| {
        ring.get(grain)
            .chunks(piece)
            .try_for_each(|piece| stream.write_all(piece))
    })?;
    stream.shutdown(Shutdown::Write)?;
    stream.read_exact(&mut [0])?;
    Ok(started.elapsed())
}

/// Answers with a byte after the first lap, and after the last grain.
pub fn receive(parent: &mut Parent, mut ring: Payloads<'_>) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    parent.send(&listener.local_addr()?)?;
    let (mut stream, _) = listener.accept()?;
    stream.set_nodelay(true)?;
    for grain in 0.. {
        if grain == u64::from(SLOTS) {
            stream.write_all(&[0])?;
        }
        match stream.read_exact(ring.get(grain)) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => break,
            other => other?,
        }
    }
    Ok(stream.write_all(&[0])?)
}
