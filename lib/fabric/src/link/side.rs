//! The sending and the receiving protocol behind one interface, for the code that drives either.

use std::sync::Arc;
use std::time::Instant;

use grainline::FlowId;

use crate::protocol::{
    Counters, Now, Output, Piece, Receiving, Record, Replica, Sending, Source, Violation,
};

/// What a link's owner asks of it.
pub(crate) enum Command {
    Send(Box<Source>),
    Receive(Box<Replica>),
    Remove(Arc<Counters>),
    Refuse(FlowId, String),
    /// The flow has something new: a commit, an order or a release.
    Touch(FlowId),
}

pub(crate) enum Side {
    Sending(Sending),
    Receiving(Receiving),
}

impl Side {
    pub fn apply(&mut self, command: Command, output: &mut Output) {
        match (self, command) {
            (Self::Sending(side), Command::Send(source)) => side.add(*source, output),
            (Self::Sending(side), Command::Remove(counters)) => side.remove(&counters),
            (Self::Sending(side), Command::Refuse(flow, reason)) => {
                side.refuse(flow, reason, output)
            }
            (Self::Sending(side), Command::Touch(flow)) => side.touch(flow),
            (Self::Receiving(side), Command::Receive(replica)) => side.add(*replica, output),
            (Self::Receiving(side), Command::Remove(counters)) => side.remove(&counters, output),
            (Self::Receiving(side), Command::Touch(flow)) => side.touch(flow),
            _ => unreachable!("each handle gives only its own side's commands"),
        }
    }

    pub fn handle_record(
        &mut self,
        record: &Record<'_>,
        output: &mut Output,
    ) -> Result<(), Violation> {
        match self {
            Self::Sending(side) => side.handle_record(record, output),
            Self::Receiving(side) => side.handle_record(record),
        }
    }

    pub fn handle_landed(&mut self, ticket: u32) -> Result<(), Violation> {
        match self {
            Self::Sending(_) => Err(Violation("a write to the sender")),
            Self::Receiving(side) => side.handle_landed(ticket),
        }
    }

    pub fn handle_sent(&mut self, piece: &Piece) {
        if let Self::Sending(side) = self {
            side.handle_sent(piece);
        }
    }

    pub fn advance(&mut self, output: &mut Output, now: Now) {
        match self {
            Self::Sending(side) => side.advance(output, now),
            Self::Receiving(side) => side.advance(output, now),
        }
    }

    /// When to advance next even if nothing happens.
    pub fn deadline(&self) -> Option<Instant> {
        match self {
            Self::Sending(side) => side.deadline(),
            Self::Receiving(side) => side.deadline(),
        }
    }
}
