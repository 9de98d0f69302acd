//! One-off marks in any stream, which cost a driver call to make and none to look at.
//!
//! An event would not do: it works only with streams of the context that made it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::backend::Device;
use super::stream::Stream;
use crate::device_error::Result;

/// Registered words that no marker holds. They are never freed, so a late store is harmless.
static SPARE: Mutex<VecDeque<Word>> = Mutex::new(VecDeque::new());

#[derive(Clone, Copy, Debug)]
struct Word {
    device: Device,
    cell: &'static AtomicU64,
    /// What the latest store that was queued for the cell will leave there.
    expected: u64,
}

impl Word {
    fn is_settled(&self) -> bool {
        // Pairs with the backend's store, which follows the stream's earlier work.
        self.cell.load(Ordering::Acquire) == self.expected
    }

    fn take(device: Device) -> Result<Self> {
        loop {
            let mut spare = SPARE.lock();
            let usable = spare
                .iter()
                .position(|word| word.device == device && word.is_settled());
            if let Some(word) = usable.and_then(|position| spare.remove(position)) {
                return Ok(word);
            }
            drop(spare);
            let (_, cells) = device.leak_words(1)?;
            SPARE.lock().extend(cells.iter().map(|cell| Self {
                device,
                cell,
                expected: 0,
            }));
        }
    }
}

/// Tells whether a stream has passed the point where this was queued.
#[derive(Debug)]
pub(crate) struct StreamMarker(Word);

impl StreamMarker {
    pub(crate) fn queue(stream: &Stream) -> Result<Self> {
        let mut marker = Self(Word::take(stream.device())?);
        // SAFETY: the cell is registered for the life of the process.
        unsafe { stream.signal_at(marker.0.cell.as_ptr() as u64, marker.0.expected + 1) }?;
        marker.0.expected += 1;
        Ok(marker)
    }

    pub(crate) fn is_passed(&self) -> bool {
        self.0.is_settled()
    }

    pub(crate) fn device(&self) -> Device {
        self.0.device
    }
}

impl Drop for StreamMarker {
    fn drop(&mut self) {
        SPARE.lock().push_front(self.0);
    }
}
