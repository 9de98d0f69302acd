//! Finding a grain by its index.

use std::sync::Arc;
use std::time::Duration;

use super::stamp::SlotStamp;
use super::view::{Grain, Source};
use crate::accessors::reader_accessors;
use crate::attachment::{Attachment, Miss};
use crate::error::{Error, Result};
use crate::info::GrainLayout;
use crate::payload::{Device, DeviceRing, Region};
use crate::shm::slot_state::{FLAG_INVALID, Snapshot};
use crate::shm::{cache, slot::INFO_LEN};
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

    /// The ring's geometry.
    pub fn layout(&self) -> &GrainLayout {
        &self.0.ring.layout
    }

    /// The payloads of a device flow.
    pub fn device_ring(&self) -> Option<&DeviceRing> {
        self.0.ring.device.as_deref()
    }

    /// A slot's payload, in host or device memory.
    pub fn payload_region(&self, slot: u32) -> Result<Region> {
        self.0.ring.region(slot)
    }

    /// Registers a host flow's payloads with a device's backend for as long as they are mapped, so
    /// that streams copy them asynchronously and at full speed. A device flow needs nothing.
    pub fn register_with(&self, device: Device) -> Result<()> {
        self.0
            .ring
            .register_with(device)
            .map_err(|error| Error::payload(self.id(), error))
    }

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

    /// [`get_slices`](Self::get_slices), for a caller that will copy the header to `header`, which is only prefetched.
    #[doc(hidden)]
    #[inline(always)]
    pub fn get_for_copy(
        &self,
        index: u64,
        min_slices: u16,
        timeout: Duration,
        header: *const u8,
    ) -> Result<Grain> {
        let warm = || {
            self.0.ring.slot(self.layout().slot_of(index)).warm();
            cache::prepare_copy(header, INFO_LEN);
        };
        let attempt = || self.look_up(index, min_slices);
        Ok(self.hand_out(
            self.attachment()
                .wait_warming(index, timeout, attempt, warm)?,
        ))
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

    /// A slot's header and any host payload, for registration with a fabric.
    #[doc(hidden)]
    pub fn slot_region(&self, slot: u32) -> (*mut u8, usize) {
        self.0.ring.host_region(slot)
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
        let (head, layout) = (self.flow().header.head(), self.layout());
        if index > head {
            return Err(Miss::Early);
        }
        if head - index >= u64::from(layout.slots) {
            return Err(Miss::Late);
        }
        let slot = layout.slot_of(index);
        self.0.ring.slot(slot).prefetch_payload();
        let seen = self.0.ring.slot(slot).state().snapshot();
        let enough = seen.valid_slices >= min_slices.min(layout.total_slices) || seen.is_invalid();
        if seen.index > index {
            Err(Miss::Late)
        } else if seen.index == index {
            if enough {
                Ok((slot, seen))
            } else {
                Err(Miss::Early)
            }
        } else if seen.is_unused() && min_slices > 0 {
            Err(Miss::Early)
        } else {
            // The writer jumped over this index and left an older lap here, as stock MXL does.
            Ok((
                slot,
                Snapshot {
                    index,
                    flags: FLAG_INVALID,
                    valid_slices: 0,
                    ..seen
                },
            ))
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
