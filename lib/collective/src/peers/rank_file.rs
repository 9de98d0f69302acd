//! The file by which a rank is known to the others on its node.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

use super::call_log::CallLog;
use crate::shared_file::Shareable;
use crate::stop_cause::FirstCause;

/// The longest value that a rank can give in a round: the sizes of all inputs of a media exchange.
pub(super) const VALUE_BYTES: usize = 56 << 10;

/// Written only by its rank, which holds a lock on the file for as long as it lives.
#[repr(C)]
pub(super) struct RankFile {
    pub size: AtomicU64,
    /// Random, and never 0: tells this rank from an earlier one with the same name.
    pub nonce: AtomicU64,
    /// A digest of the nonces that this rank has found on its node, once it has them all.
    pub digest: AtomicU64,
    /// Not 0 once the rank has finished joining.
    pub joined: AtomicU64,
    pub cause: FirstCause,
    /// The processors that the rank may run on, as a bit set.
    pub processors: [AtomicU64; 16],
    pub calls: CallLog,
    rounds: AtomicU64,
    /// Text that ends at a zero. Two suffice: a rank starts a round only after everyone has given
    /// a value in the one before.
    values: [[AtomicU8; VALUE_BYTES]; 2],
}

const _: () = assert!(size_of::<RankFile>() == 2232 + 2 * VALUE_BYTES);

// SAFETY: only atomics, aligned to 8.
unsafe impl Shareable for RankFile {
    const MAGIC: [u8; 8] = *b"GLrank03";
    type Entry = ();
}

impl RankFile {
    pub fn set_value(&self, round: u64, text: &str) {
        let bytes = text.bytes().chain([0]);
        for (cell, byte) in self.values[round as usize % 2].iter().zip(bytes) {
            cell.store(byte, Ordering::Relaxed);
        }
        // Pairs with the acquire in `value`.
        self.rounds.store(round + 1, Ordering::Release);
    }

    pub fn value(&self, round: u64) -> Option<String> {
        let cells = self.values[round as usize % 2].iter();
        let bytes = cells.map(|cell| cell.load(Ordering::Relaxed));
        let text = || bytes.take_while(|&byte| byte != 0).collect::<Vec<_>>();
        (self.rounds.load(Ordering::Acquire) > round)
            .then(|| String::from_utf8_lossy(&text()).into_owned())
    }
}
