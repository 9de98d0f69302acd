//! The file by which a rank is known to its neighbours.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

use crate::cause::CauseCell;
use crate::shared::Shareable;

/// The longest note that a rank can post in a round.
pub(crate) const NOTE_BYTES: usize = 2040;

const KEPT_MARKS: usize = 256;

#[repr(C)]
struct Note {
    len: AtomicU64,
    text: [AtomicU8; NOTE_BYTES],
}

/// Written only by its rank, which holds a lock on the file for as long as it lives.
#[repr(C)]
pub(super) struct Card {
    pub size: AtomicU64,
    /// Random, and never 0: tells this rank from an earlier one with the same name.
    pub nonce: AtomicU64,
    /// A digest of the nonces that this rank has found on its node, once it has them all.
    pub session: AtomicU64,
    /// Not 0 once the rank has finished joining.
    pub joined: AtomicU64,
    pub cause: CauseCell,
    /// See [`super::Peers::mark`].
    pub mark: AtomicU64,
    /// The processors that the rank may run on, as a bit set.
    pub processors: [AtomicU64; 16],
    rounds: AtomicU64,
    /// Two suffice: a rank starts a round only after everyone has posted in the one before.
    notes: [Note; 2],
    /// The latest marks, each at its call's number. A rank cannot get this far ahead of one that
    /// reads it: that is more steps than a group's cached exchanges hold by default.
    earlier_marks: [AtomicU64; KEPT_MARKS],
}

const _: () = assert!(size_of::<Card>() == 6328 && std::mem::offset_of!(Card, rounds) == 176);

// SAFETY: only atomics, aligned to 8.
unsafe impl Shareable for Card {
    const MAGIC: [u8; 8] = *b"GLrank01";
    type Entry = ();
}

impl Card {
    /// Sequentially consistent, so that of two ranks that mark and then look, one sees the other.
    pub fn set_mark(&self, mark: u64) {
        self.earlier_marks[(mark >> 32) as usize % KEPT_MARKS].store(mark, Ordering::SeqCst);
        self.mark.store(mark, Ordering::SeqCst);
    }

    /// Whether this rank has made the call that `mark` is of, and marked it otherwise.
    pub fn contradicts(&self, mark: u64) -> bool {
        let own = self.earlier_marks[(mark >> 32) as usize % KEPT_MARKS].load(Ordering::SeqCst);
        own >> 32 == mark >> 32 && own != mark
    }

    pub fn post(&self, round: u64, text: &str) {
        let note = &self.notes[round as usize % 2];
        note.len.store(text.len() as u64, Ordering::Relaxed);
        for (cell, byte) in note.text.iter().zip(text.bytes()) {
            cell.store(byte, Ordering::Relaxed);
        }
        // Pairs with the acquire in `note`.
        self.rounds.store(round + 1, Ordering::Release);
    }

    pub fn note(&self, round: u64) -> Option<String> {
        (self.rounds.load(Ordering::Acquire) > round).then(|| {
            let note = &self.notes[round as usize % 2];
            let cells = note
                .text
                .iter()
                .take(note.len.load(Ordering::Relaxed) as usize);
            let bytes: Vec<u8> = cells.map(|cell| cell.load(Ordering::Relaxed)).collect();
            String::from_utf8_lossy(&bytes).into_owned()
        })
    }
}
