//! The connection that carries a link's records, and so its audio and small grains. No video is ever
//! queued ahead of them.

use std::io::IoSlice;
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::event::PollFlags;

use super::tls::Tls;
use crate::Result;
use crate::carrier::{Completion, Waiter, wait_for};
use crate::protocol::whole_records;

/// The most bytes that are gathered for one write, or read in one turn.
const BATCH: usize = 96 << 10;

pub(super) struct Control {
    pub tls: Tls,
    pub socket: Arc<ControlSocket>,
    gathered: usize,
    /// The start of a record.
    partial: Vec<u8>,
    /// Whether the last turn may have left bytes that the socket no longer announces.
    has_unread: bool,
}

impl Control {
    pub fn new(tls: Tls) -> Self {
        let (stream, is_blocked) = (tls.socket.clone(), false.into());
        Self {
            tls,
            socket: Arc::new(ControlSocket { stream, is_blocked }),
            gathered: 0,
            partial: Vec::new(),
            has_unread: false,
        }
    }

    pub fn send(&mut self, records: &[u8], more: bool) -> Result<bool> {
        if self.socket.is_blocked.load(SeqCst) && !self.flush()? {
            return Ok(false);
        }
        self.tls.encrypt(&[IoSlice::new(records)])?;
        self.gathered += records.len();
        if !more || self.gathered >= BATCH {
            self.flush()?;
        }
        Ok(true)
    }

    fn flush(&mut self) -> Result<bool> {
        let is_flushed = self.tls.flush()?;
        self.socket.is_blocked.store(!is_flushed, SeqCst);
        self.gathered = 0;
        Ok(is_flushed)
    }

    pub fn poll(&mut self, handle: &mut dyn FnMut(Completion<'_>) -> Result<()>) -> Result<bool> {
        let mut total = 0;
        loop {
            let count = self.tls.read(|bytes| {
                self.partial.extend_from_slice(bytes);
                let records = whole_records(&self.partial);
                handle(Completion::Message(records))?;
                self.partial.drain(..records.len());
                Ok(bytes.len())
            })?;
            (total, self.has_unread) = (total + count, count > 0);
            if count == 0 || total >= BATCH {
                return self.flush().map(|_| total > 0);
            }
        }
    }

    pub fn is_busy(&self) -> bool {
        self.has_unread || self.socket.is_blocked.load(SeqCst)
    }
}

/// What the link's thread sleeps on.
pub(super) struct ControlSocket {
    stream: Arc<TcpStream>,
    /// Whether it has refused bytes that are encrypted already.
    is_blocked: AtomicBool,
}

impl Waiter for Arc<ControlSocket> {
    fn wait(&mut self, waker: BorrowedFd<'_>, timeout: Duration) -> Result<bool> {
        let mut events = PollFlags::IN;
        events.set(PollFlags::OUT, self.is_blocked.load(SeqCst));
        let wanted = [(waker, PollFlags::IN), (self.stream.as_fd(), events)];
        Ok(wait_for(wanted, timeout)?[0])
    }
}
