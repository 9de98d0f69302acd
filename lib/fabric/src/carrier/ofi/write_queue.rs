//! A link's lane with the pieces that it is writing.

use std::collections::VecDeque;

use grainline_ofi::{Segment, Write, sys};

use super::lane::{Lane, LaneEvent};
use crate::Result;
use crate::carrier::{Completion, Piece};
use crate::staging::BYTES_IN_FLIGHT;

/// The most writes that one lane has under way.
pub(super) const MAX_WRITES: usize = 64;

/// What a lane has been given and has not sent.
#[derive(Default)]
pub(super) struct Backlog {
    writes: usize,
    bytes: usize,
}

impl Backlog {
    pub fn has_room(&self) -> bool {
        self.writes < MAX_WRITES && self.bytes < BYTES_IN_FLIGHT
    }

    pub fn add(&mut self, piece: &Piece) {
        self.writes += 1;
        self.bytes += piece.source.len();
    }

    pub fn remove(&mut self, piece: &Piece) {
        self.writes -= 1;
        self.bytes -= piece.source.len();
    }
}

pub(super) struct WriteQueue {
    pub lane: Lane,
    /// A write's context is its place here.
    posted: [Option<Piece>; MAX_WRITES],
    idle: Vec<usize>,
    /// Those that the provider had no room for.
    unposted: VecDeque<Piece>,
}

impl WriteQueue {
    pub fn new(lane: Lane) -> Self {
        Self {
            lane,
            posted: [None; MAX_WRITES],
            idle: (0..MAX_WRITES).collect(),
            unposted: VecDeque::with_capacity(MAX_WRITES),
        }
    }

    /// Whether something that we posted has yet to complete.
    pub fn is_busy(&self) -> bool {
        self.lane.is_sending() || self.idle.len() < MAX_WRITES
    }

    pub fn is_blocked(&self) -> bool {
        !self.unposted.is_empty() || self.lane.is_blocked()
    }

    /// # Safety
    /// The piece's source stays mapped and registered until it is sent or the queue is dropped.
    pub unsafe fn write(&mut self, piece: Piece) -> Result<()> {
        self.unposted.push_back(piece);
        self.post()
    }

    fn post(&mut self) -> Result<()> {
        while let (Some(piece), Some(&context)) = (self.unposted.front(), self.idle.last()) {
            let write = Write {
                local: &[Segment {
                    address: piece.source.address(),
                    len: piece.source.len(),
                    descriptor: piece.descriptor,
                }],
                remote_address: piece.address,
                key: piece.key,
                data: Some(piece.ticket),
                // The receiver counts what lands, so we only need to know when the source is free.
                flags: sys::FI_INJECT_COMPLETE,
                context,
            };
            // SAFETY: the caller of `write` vouches for the bytes.
            if !unsafe { self.lane.write(write) }? {
                break;
            }
            self.posted[context] = self.unposted.pop_front();
            self.idle.pop();
        }
        Ok(())
    }

    pub fn poll(&mut self, mut handle: impl FnMut(Completion<'_>) -> Result<()>) -> Result<bool> {
        let has_news = self.lane.poll(|event| match event {
            LaneEvent::Message(message) => handle(Completion::Message(message)),
            LaneEvent::Landed(ticket) => handle(Completion::Landed(ticket)),
            LaneEvent::Written(context) => {
                let Some(piece) = self.posted.get_mut(context).and_then(Option::take) else {
                    return Ok(());
                };
                self.idle.push(context);
                handle(Completion::Sent(piece))
            }
        })?;
        self.post()?;
        Ok(has_news)
    }
}
