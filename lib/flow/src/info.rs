//! A flow's fixed geometry and its moving counters.

use std::ops::Range;

use crate::id::FlowId;
use crate::media::Format;
use crate::rate::Rate;

/// What stays fixed for the life of a flow. It is read and checked once, when the flow is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FlowInfo {
    /// The flow's id.
    pub id: FlowId,
    /// Video, audio or data.
    pub format: Format,
    /// Indices a second: grains, fields or samples.
    pub rate: Rate,
    /// The most slices or samples that the writer means to commit at once. Only a hint.
    pub commit_batch: u32,
    /// The most slices or samples that should pass between wake-ups. Only a hint.
    pub sync_batch: u32,
    /// The writer's device ordinal, if the flow was created for a device.
    pub device_index: Option<u32>,
    /// The shape of the ring.
    pub layout: Layout,
}

impl FlowInfo {
    /// Audio records a device as it is told to, but stays in host memory.
    pub(crate) fn is_on_device(&self) -> bool {
        self.device_index.is_some() && matches!(self.layout, Layout::Grains(_))
    }
}

/// The two shapes of ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// Video and data.
    Grains(GrainLayout),
    /// Audio.
    Samples(SampleLayout),
}

/// A ring of equal slots, each holding one grain. Grain `i` lives in slot `i % slots`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GrainLayout {
    /// The ring's depth.
    pub slots: u32,
    /// The bytes that one slice takes in each plane; 0 for an unused plane.
    pub slice_sizes: [u32; 4],
    /// Slices in a whole grain.
    pub total_slices: u16,
    /// Bytes in a whole grain.
    pub grain_size: usize,
}

impl GrainLayout {
    pub(crate) fn new(slots: u32, slice_sizes: [u32; 4], total_slices: u16) -> Self {
        let slice_size: usize = slice_sizes.iter().map(|&size| size as usize).sum();
        Self {
            slots,
            slice_sizes,
            total_slices,
            grain_size: slice_size * usize::from(total_slices),
        }
    }

    /// The slot that holds `index`.
    #[inline]
    pub fn slot_of(&self, index: u64) -> u32 {
        (index % u64::from(self.slots)) as u32
    }

    /// Where `slices` lie in the payload: one range for each plane. Slices past the end are left out.
    pub fn byte_ranges(&self, slices: Range<u16>) -> impl Iterator<Item = Range<usize>> + use<> {
        let total = usize::from(self.total_slices);
        let end = usize::from(slices.end).min(total);
        let start = usize::from(slices.start).min(end);
        self.slice_sizes
            .into_iter()
            .filter(|&size| size > 0)
            .scan(0, move |next_plane, size| {
                let (plane, size) = (*next_plane, size as usize);
                *next_plane += size * total;
                Some(plane + start * size..plane + end * size)
            })
    }
}

/// One ring of samples for each channel. Sample `s` lives at position `s % ring_len`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SampleLayout {
    /// How many channels.
    pub channels: u32,
    /// Samples in each channel's ring.
    pub ring_len: u32,
    /// Bytes in a sample: 4 or 8.
    pub sample_size: u32,
}

impl SampleLayout {
    /// The most samples that one read or write may span, and how far reads reach back: half the ring.
    pub fn max_window(&self) -> usize {
        self.ring_len as usize / 2
    }

    /// Bytes from one channel's ring to the next.
    pub(crate) fn stride(&self) -> usize {
        self.ring_len as usize * self.sample_size as usize
    }

    pub(crate) fn byte_len(&self) -> usize {
        self.stride() * self.channels as usize
    }
}

/// A flow's counters at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Runtime {
    /// The last grain committed, or the end of the last samples committed. `None` before the first commit.
    pub head: Option<u64>,
    /// TAI time of the last commit, or of creation. A stock MXL audio writer never updates it.
    pub last_write: u64,
    /// TAI time of a recent grain read, or of creation. It moves only while a writer is attached.
    pub last_read: u64,
    /// Grains or samples that writers jumped over or flagged invalid. Stock MXL does not count them.
    pub lost: u64,
}
