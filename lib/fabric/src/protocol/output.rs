//! What the protocol asks of whoever drives it.

use std::collections::VecDeque;

use grainline::payload::Region;

use super::record::{Queue, Record};
use crate::staging::Descriptor;
use crate::status::Event;

/// One write, for any lane.
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    pub channel: u32,
    /// Travels with the write, and tells the receiver that it has landed.
    pub ticket: u32,
    pub source: Region,
    pub descriptor: Descriptor,
    /// With `key`, where its first byte goes.
    pub address: u64,
    pub key: u64,
}

/// Records for the peer and events for the owner.
#[derive(Default)]
pub(crate) struct Output {
    pub records: Queue,
    /// Whether the peer is waiting for any of the records.
    pub is_urgent: bool,
    pub events: VecDeque<Event>,
}

impl Output {
    pub fn send(&mut self, record: &Record<'_>) {
        self.records.push(record);
        self.is_urgent = true;
    }

    /// Queues a record that can wait for the next urgent one.
    pub fn send_later(&mut self, record: &Record<'_>) {
        self.records.push(record);
    }
}
