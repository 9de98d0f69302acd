//! Finding a grain by its index.

use std::sync::Arc;
use std::time::Duration;

use super::stamp::SlotStamp;
use super::view::{Grain, Source};
use crate::accessors::{grain_ring_accessors, reader_accessors};
use crate::attachment::{Attachment, Miss};
use crate::error::Result;
use crate::shm::cache;
use crate::shm::slot::{INFO_LEN, Slot};
use crate::shm::slot_state::{CHANGING, FLAG_INVALID, Snapshot};
use crate::store::open::GrainRing;

/// Reads a video or data flow by index. It holds no lock and no descriptor, and clones are cheap.
///
/// To take grains in order and outlast the writer, use a [`Follower`](crate::Follower).
#[derive(Clone, Debug)]
pub struct GrainReader(Arc<Source>);

impl GrainReader {
    pub(crate) fn new(attachment: Attachment, ring: GrainRing) -> Self {
        Self(Arc::new(Source { attachment, ring }))
    }

    #[inline]
    pub(crate) fn attachment(&self) -> &Attachment {
        &self.0.attachment
    }

    reader_accessors!();
    grain_ring_accessors!();

    /// Waits up to `timeout` for grain `index` to be complete or [invalid](Grain::is_invalid).
    ///
    /// Fails with [`TooEarly`](crate::Error::TooEarly) when the time is up,
    /// [`TooLate`](crate::Error::TooLate) if the ring has moved on, and
    /// [`Gone`](crate::Error::Gone) if the grain can never come because the flow was deleted.
    #[inline]
    pub fn get(&self, index: u64, timeout: Duration) -> Result<Grain> {
        self.get_slices(index, u16::MAX, timeout)
    }

    /// As [`get`](Self::get), but content with the first `min_slices` slices.
    #[inline]
    pub fn get_slices(&self, index: u64, min_slices: u16, timeout: Duration) -> Result<Grain> {
        let found = self.wait(index, timeout, || self.look_up(index, min_slices))?;
        Ok(self.hand_out(found))
    }

    /// [`get_slices`](Self::get_slices) from a host flow, as the C API does it: copies the grain's
    /// header to `header`, and gives its payload's address and its stamp. A spinning wait calls
    /// `warm_caller` now and then, to fetch what the way back will need.
    ///
    /// # Safety
    /// `header` must be valid for writing 4096 bytes.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn get_in_place(
        &self,
        index: u64,
        min_slices: u16,
        timeout: Duration,
        header: *mut u8,
        warm_caller: impl Fn(),
    ) -> Result<(*const u8, u64)> {
        let ring = &self.0.ring;
        let slot = self.layout().slot_of(index);
        let (file, payload) = (ring.slot(slot), ring.host_pointer(self.id(), slot)?);
        let warm = || {
            warm_caller();
            self.attachment().warm();
            file.warm();
            cache::prepare_copy(header, INFO_LEN);
        };
        let attempt = || self.look_in(file, index, min_slices);
        let seen = self
            .attachment()
            .wait_warming(index, timeout, attempt, warm)?;
        // SAFETY: the caller vouches for `header`.
        unsafe { file.copy_info(&seen, self.layout(), header) };
        self.attachment().note_read();
        Ok((payload, seen.writes))
    }

    /// [`Attachment::wait`], keeping the slot of `index` in the caches while it spins.
    #[inline]
    pub(crate) fn wait<T>(
        &self,
        index: u64,
        timeout: Duration,
        attempt: impl Fn() -> Result<T, Miss>,
    ) -> Result<T> {
        let warm = || self.0.ring.slot(self.layout().slot_of(index)).warm();
        self.attachment()
            .wait_warming(index, timeout, attempt, warm)
    }

    /// [`get`](Self::get) without waiting.
    #[inline]
    pub fn try_get(&self, index: u64) -> Result<Grain> {
        self.get(index, Duration::ZERO)
    }

    /// [`get_slices`](Self::get_slices) without waiting.
    #[inline]
    pub fn try_get_slices(&self, index: u64, min_slices: u16) -> Result<Grain> {
        self.get_slices(index, min_slices, Duration::ZERO)
    }

    /// The oldest committed grain that is still in the ring. It is the next to be overwritten.
    pub fn oldest(&self) -> Option<u64> {
        let head = self.head()?;
        let first = head.saturating_sub(u64::from(self.layout().slots) - 1);
        (first..=head).find(|&index| {
            let seen = self
                .0
                .ring
                .slot(self.layout().slot_of(index))
                .state()
                .snapshot();
            seen.index == index && seen.is_committed()
        })
    }

    /// [`Grain::verify`], for a caller that kept only the grain's index and stamp.
    #[doc(hidden)]
    #[inline]
    pub fn verify_stamp(&self, index: u64, stamp: u64) -> Result<()> {
        self.stamped(index, stamp).verify()
    }

    /// A grain that is good only for checks, from its index and stamp.
    #[doc(hidden)]
    #[inline]
    pub fn stamped(&self, index: u64, stamp: u64) -> Grain {
        let seen = Snapshot {
            index,
            flags: 0,
            valid_slices: 0,
            writes: stamp,
        };
        Grain {
            source: Arc::clone(&self.0),
            slot: self.layout().slot_of(index),
            seen,
        }
    }

    /// What a slot holds now.
    #[doc(hidden)]
    pub fn slot_stamp(&self, slot: u32) -> SlotStamp {
        SlotStamp::of(self.0.ring.slot(slot))
    }

    /// Whether all that was read from a slot since `stamp` belongs to that grain.
    #[doc(hidden)]
    pub fn slot_holds(&self, slot: u32, stamp: &SlotStamp) -> bool {
        stamp.holds_in(self.0.ring.slot(slot))
    }

    #[inline]
    pub(crate) fn look_up(&self, index: u64, min_slices: u16) -> Result<(u32, Snapshot), Miss> {
        let slot = self.layout().slot_of(index);
        let seen = self.look_in(self.0.ring.slot(slot), index, min_slices)?;
        Ok((slot, seen))
    }

    /// `slot` is the one that `index` maps to.
    #[inline(always)]
    fn look_in(&self, slot: &Slot, index: u64, min_slices: u16) -> Result<Snapshot, Miss> {
        let (head, layout) = (self.flow().header.head(), self.layout());
        if index > head {
            return Err(Miss::Early);
        }
        if head - index >= u64::from(layout.slots) {
            return Err(Miss::Late);
        }
        slot.prefetch_payload();
        let seen = slot.state().snapshot();
        let enough = seen.valid_slices >= min_slices.min(layout.total_slices) || seen.is_invalid();
        if seen.index > index {
            Err(Miss::Late)
        } else if seen.index == index {
            // The largest index is also that of a slot between two grains, and then it is not the head.
            let is_between = index == CHANGING && self.flow().header.head() != index;
            if enough && !is_between {
                Ok(seen)
            } else {
                Err(Miss::Early)
            }
        } else if seen.is_unused() && min_slices > 0 {
            Err(Miss::Early)
        } else {
            // The writer jumped over this index and left an older lap here, as stock MXL does.
            Ok(Snapshot {
                index,
                flags: FLAG_INVALID,
                valid_slices: 0,
                ..seen
            })
        }
    }

    /// Whether no writer has ever opened the slot of `index`.
    pub(crate) fn is_unused(&self, index: u64) -> bool {
        index != 0
            && self
                .0
                .ring
                .slot(self.layout().slot_of(index))
                .state()
                .snapshot()
                .is_unused()
    }

    #[inline]
    pub(crate) fn hand_out(&self, (slot, seen): (u32, Snapshot)) -> Grain {
        self.attachment().note_read();
        Grain {
            source: Arc::clone(&self.0),
            slot,
            seen,
        }
    }
}
