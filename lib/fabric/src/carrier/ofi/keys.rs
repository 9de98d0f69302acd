//! The keys of memory that is registered with several adapters.
//!
//! Each adapter chooses a key of its own, and the protocol carries one. So the protocol is given a
//! handle, and the receiver tells the sender what it stands for before any record names it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use grainline_ofi::random_key;
use parking_lot::Mutex;

use crate::protocol::MAX_MESSAGE;
use crate::{Error, Result};

/// Far more slots than the flows of a link have.
const MAX_HANDLES: usize = 1 << 20;

/// What a receiver has yet to tell. Each entry is a word that is 1 to add a handle or 0 to remove it,
/// the handle, and a key for each adapter.
#[derive(Clone, Default)]
pub(super) struct KeyUpdates(Arc<Mutex<VecDeque<Vec<u8>>>>);

/// Dropping it withdraws the handle.
pub(super) struct Announced {
    pub handle: u64,
    keys: Vec<u64>,
    updates: KeyUpdates,
}

impl KeyUpdates {
    pub fn announce(&self, keys: Vec<u64>) -> Announced {
        let announced = Announced {
            handle: random_key(),
            keys,
            updates: self.clone(),
        };
        announced.push(true);
        announced
    }

    /// Offers each message to `send`, and says whether it took them all.
    pub fn flush(&self, mut send: impl FnMut(&[u8]) -> Result<bool>) -> Result<bool> {
        let mut messages = self.0.lock();
        while let Some(message) = messages.front()
            && send(message)?
        {
            messages.pop_front();
        }
        Ok(messages.is_empty())
    }
}

impl Announced {
    fn push(&self, is_added: bool) {
        let words = [&[is_added.into(), self.handle], &self.keys[..]].concat();
        let entry: Vec<_> = words.into_iter().flat_map(u64::to_le_bytes).collect();
        let mut messages = self.updates.0.lock();
        match messages.back_mut() {
            Some(last) if last.len() + entry.len() <= MAX_MESSAGE => last.extend(entry),
            _ => messages.push_back(entry),
        }
    }
}

impl Drop for Announced {
    fn drop(&mut self) {
        self.push(false);
    }
}

/// What a sender has been told.
#[derive(Default)]
pub(super) struct KeyTable(HashMap<u64, Vec<u64>>);

impl KeyTable {
    pub fn update(&mut self, message: &[u8], adapters: usize) -> Result<()> {
        for entry in message.as_chunks().0.chunks_exact(2 + adapters) {
            let words: Vec<_> = entry.iter().copied().map(u64::from_le_bytes).collect();
            match words[0] {
                0 => self.0.remove(&words[1]),
                _ => self.0.insert(words[1], words[2..].to_vec()),
            };
        }
        if self.0.len() > MAX_HANDLES {
            return Err(Error::Broken("the peer announced too many keys".into()));
        }
        Ok(())
    }

    /// With one adapter there are no handles, and the protocol carries the key itself.
    pub fn key(&self, handle: u64, lane: usize) -> u64 {
        (self.0.get(&handle)).map_or(handle, |keys| keys[lane % keys.len()])
    }
}
