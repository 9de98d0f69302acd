//! The two ends of a lane: a connection that carries pieces of grains, each after a header.

use std::io::IoSlice;
use std::os::fd::AsFd;
use std::time::Duration;

use grainline::payload::Region;
use rustix::event::PollFlags;

use super::tls::{Tls, broken};
use crate::carrier::lane_pool::Work;
use crate::carrier::{Completion, Piece, closed, wait_for};
use crate::staging::Targets;
use crate::{Error, Result};

/// A key, an offset, a length and a ticket, each of 64 bits.
type Header = [[u8; 8]; 4];
/// So much is encrypted at a time, and is still in the cache when the kernel copies it.
const CHUNK: usize = 112 << 10;
/// A socket that takes nothing for this long is blocked.
const PATIENCE: Duration = Duration::from_millis(2);
const BLOCKED_POLL: Duration = Duration::from_millis(10);

/// A blocked lane encrypts the pieces that it has at once, so that their source is free to be
/// overwritten however long the network stalls.
pub(super) fn send(mut tls: Tls, work: &Work) -> Result<()> {
    for piece in &work.pieces {
        let is_flushed = encrypt(&mut tls, &piece, true)?;
        if !is_flushed {
            work.set_blocked(true);
        }
        work.finish(piece);
        if !is_flushed {
            loop {
                for piece in work.pieces.try_iter() {
                    encrypt(&mut tls, &piece, false)?;
                    work.finish(piece);
                }
                if is_writable(&tls, BLOCKED_POLL)? && tls.flush()? {
                    break;
                }
            }
            work.set_blocked(false);
        }
    }
    Ok(())
}

/// With `is_flowing`, also sends for as long as the socket keeps up. Says whether all is sent.
fn encrypt(tls: &mut Tls, piece: &Piece, mut is_flowing: bool) -> Result<bool> {
    let (start, len) = (piece.source.address() as *const u8, piece.source.len());
    let header: Header =
        [piece.key, piece.address, len as u64, piece.ticket.into()].map(u64::to_le_bytes);
    let mut header = header.as_flattened();
    // SAFETY: the caller of `Carrier::write` vouches for the source, which is host memory. Its bytes
    // are copied before they are encrypted, and the protocol checks them afterwards.
    let mut rest = unsafe { std::slice::from_raw_parts(start, len) };
    while !rest.is_empty() {
        let chunk;
        (chunk, rest) = rest.split_at(rest.len().min(CHUNK - header.len()));
        tls.encrypt(&[std::mem::take(&mut header), chunk].map(IoSlice::new))?;
        while is_flowing && !tls.flush()? {
            is_flowing = is_writable(tls, PATIENCE)?;
        }
    }
    Ok(is_flowing)
}

fn is_writable(tls: &Tls, timeout: Duration) -> Result<bool> {
    Ok(wait_for([(tls.socket.as_fd(), PollFlags::OUT)], timeout)?[0])
}

/// Ends when the socket is shut down or `targets` are closed.
pub(super) fn receive(mut tls: Tls, work: &Work, targets: &Targets) -> Result<()> {
    tls.socket.set_nonblocking(false).map_err(broken)?;
    loop {
        let mut header = Header::default();
        read_exactly(&mut tls, size_of::<Header>() as u64, |at, bytes| {
            header.as_flattened_mut()[at as usize..][..bytes.len()].copy_from_slice(bytes);
            Ok(())
        })?;
        let [key, offset, len, ticket] = header.map(u64::from_le_bytes);
        let target = targets.wait(key).ok_or_else(closed)?;
        read_exactly(&mut tls, len, |at, bytes| {
            let source = Region::host(bytes.as_ptr(), bytes.len());
            // SAFETY: the source is a slice.
            unsafe { target.write(offset.saturating_add(at), source) }.map_err(Error::Broken)
        })?;
        drop(target);
        work.inbox.push(Ok(Completion::Landed(ticket as u32)));
    }
}

/// Gives `take` the next `len` bytes in parts, each with its offset.
fn read_exactly(
    tls: &mut Tls,
    len: u64,
    mut take: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut at = 0;
    while at < len {
        at += tls.read(|bytes| {
            let count = (len - at).min(bytes.len() as u64) as usize;
            take(at, &bytes[..count]).map(|()| count)
        })? as u64;
    }
    Ok(())
}
