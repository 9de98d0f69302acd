//! A video or data target: grains land in the ring, and are made readable from here.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};

use grainline::payload::Region;
use grainline::{GrainLayout, SlotWriter};
use grainline_ofi::random_key;

use super::error::{Error, Result};
use super::guard_messages::{Commit, SMALL_GRAIN, UNCOMMITTED};
use super::header_compaction;
use super::local_interface::LocalInterface;
use super::sink::{Arrival, Sink, SinkLayout};
use super::target_info::Remote;
use super::wire::{CANARY_AT, FIXED_HEADER, FLAG_INVALID, FLAGS_AT, HEADER, INDEX_AT, announced};
use crate::Path;
use crate::carrier::ofi::Buffer;
use crate::staging::{Destination, Registered, Registrar, Ring, Role};

pub(super) struct GrainSink {
    layout: GrainLayout,
    // These two come before the writer, whose memory they register.
    /// Each slot's file: all of a host grain, or a device grain's header. None if headers land in host buffers.
    files: Vec<Registered>,
    /// Where payloads land, unless that is in the files.
    payloads: Option<Ring>,
    writer: SlotWriter,
    /// MXL's immediate data does not say whether a header came. A header wipes out this word, so
    /// slices that find it in place belong to a grain whose start we never got.
    canary: u64,
    /// For each slot, the grain that it held when the canary was put there.
    watched: Vec<Option<u64>>,
    /// For each slot, the grain and the end slice of the last plain transfer into it.
    reached: Vec<Option<(u64, u16)>>,
    /// The slot of the last plain transfer.
    last_slot: Option<u32>,
    warned: bool,
}

impl GrainSink {
    pub fn new(writer: SlotWriter, interface: &LocalInterface) -> Result<Self> {
        let layout = *writer.layout();
        let register = |slot| {
            let (file, len) = writer.slot_region(slot);
            let region = Region::host(file, len);
            // SAFETY: the writer outlives the registration.
            unsafe { interface.network.register(region, Role::Target) }
        };
        let files: Result<Vec<_>, _> = (0..layout.slots).map(register).collect();
        let payload = |slot| writer.payload_region(slot);
        let payloads = (files.is_err() || writer.device_ring().is_some())
            .then(|| interface.ring(writer.id(), &layout, Role::Target, payload))
            .transpose()?;
        let mut sink = Self {
            layout,
            files: match payloads.as_ref().map(|ring| ring.path) {
                Some(Path::HostBounce | Path::PinnedStaging) => Vec::new(),
                _ => files.map_err(Error::Memory)?,
            },
            payloads,
            writer,
            canary: random_key() | 1,
            watched: vec![None; layout.slots as usize],
            reached: vec![None; layout.slots as usize],
            last_slot: None,
            warned: false,
        };
        sink.forget_sender();
        Ok(sink)
    }

    /// Host buffers are shown as grain files, so that any stock initiator can feed a device flow.
    fn regions(&self, slot: u32) -> impl Iterator<Item = Remote> {
        let remote = |at: Destination, headroom: usize, len: usize| Remote {
            address: at.address - headroom as u64,
            len: (headroom + len) as u64,
            key: at.keys[0],
        };
        let file = self.files.get(slot as usize);
        let file = file.map(|file| remote(file.start, 0, self.writer.slot_region(slot).1));
        let headroom = file.map_or(HEADER, |_| 0);
        let place = self.payloads.as_ref().map(|ring| ring.fixed_place(slot));
        let payload = place.map(|place| remote(place.destination, headroom, place.region.len()));
        file.into_iter().chain(payload)
    }

    fn takes_inline(&self) -> bool {
        self.layout.grain_size <= SMALL_GRAIN && self.payloads.is_none()
    }

    /// Where the network writes a slot's header.
    fn header(&self, slot: u32) -> *mut u8 {
        match &self.payloads {
            Some(payloads) if self.files.is_empty() => {
                (payloads.fixed_place(slot).region.address() as *mut u8).wrapping_sub(HEADER)
            }
            _ => self.writer.slot_region(slot).0,
        }
    }

    fn word(&self, slot: u32, at: usize) -> &AtomicU64 {
        // SAFETY: an aligned word of a header that stays mapped while `self` lives.
        unsafe { AtomicU64::from_ptr(self.header(slot).add(at).cast()) }
    }

    fn index(&self, slot: u32) -> u64 {
        self.word(slot, INDEX_AT).load(Acquire)
    }

    fn flags(&self, slot: u32) -> u32 {
        // SAFETY: as in `word`.
        unsafe { AtomicU32::from_ptr(self.header(slot).add(FLAGS_AT).cast()) }.load(Acquire)
    }

    fn replace_canary(&self, slot: u32, old: u64, new: u64) {
        let _ = (self.word(slot, CANARY_AT)).compare_exchange(old, new, Relaxed, Relaxed);
    }

    /// Leaves the word alone if a program uses it; the slot then goes unwatched.
    fn watch(&mut self, slot: u32) {
        self.watched[slot as usize] = Some(self.index(slot));
        self.replace_canary(slot, 0, self.canary);
    }

    /// Moves slices that have landed in a buffer on into the ring.
    fn bring_in(&mut self, slot: u32, slices: Range<u16>) -> Result<()> {
        if slices.start == 0 && self.files.is_empty() {
            self.copy_in(slot, 0..HEADER, self.header(slot));
        }
        let ranges = self.layout.byte_ranges(slices);
        let copied = (self.payloads.as_mut()).map(|ring| ring.transfer_now(slot, ranges));
        Ok(copied.unwrap_or(Ok(()))?)
    }

    /// Copies a range of a grain file from `from` into the ring, apart from the header's fixed fields.
    fn copy_in(&self, slot: u32, bytes: Range<usize>, from: *const u8) {
        let (file, len) = self.writer.slot_region(slot);
        let skip = FIXED_HEADER.saturating_sub(bytes.start);
        assert!(bytes.end <= len && skip <= bytes.len());
        // SAFETY: the file's range is checked, and callers pass memory of ours that holds as much.
        unsafe {
            file.add(bytes.start + skip)
                .copy_from_nonoverlapping(from.add(skip), bytes.len() - skip)
        }
    }

    /// Mends the header and makes slices readable. A grain in a slot that is not its own gets none:
    /// the initiator named a slot that held another grain than it thought.
    fn publish(&self, slot: u32, index: u64, flags: u32, slices: u16) -> Option<Arrival> {
        let slices = self.writer.land(slot, flags, slices).map_or(0, |_| slices);
        Some(Arrival::Grain { index, slices })
    }

    fn drop_transfer(&mut self, reason: &str) -> Option<Arrival> {
        if !std::mem::replace(&mut self.warned, true) {
            tracing::warn!(
                "flow {}: dropped a transfer because {reason}; further ones are not logged",
                self.writer.id()
            );
        }
        None
    }
}

impl Sink for GrainSink {
    fn layout(&self) -> SinkLayout {
        let regions = (0..self.layout.slots).flat_map(|slot| self.regions(slot));
        SinkLayout {
            regions: regions.collect(),
            bounce_buffer: None,
            canary: self.canary,
            inline_room: usize::from(self.takes_inline()) * (HEADER + self.layout.grain_size),
            path: (self.payloads.as_ref()).map_or(Path::Direct, |ring| ring.path),
        }
    }

    fn forget_sender(&mut self) {
        for slot in 0..self.layout.slots {
            if self.index(slot) == UNCOMMITTED && !self.files.is_empty() {
                self.writer.retire_slot(slot, 0);
            }
            self.watch(slot);
        }
        self.reached.fill(None);
        self.last_slot = None;
    }

    fn land_plain(&mut self, data: u32) -> Result<Option<Arrival>> {
        let (slot, end) = announced(data);
        if slot >= self.layout.slots {
            return Ok(self.drop_transfer("it names a slot that does not exist"));
        }
        // Only once the initiator has moved on, since it may send a grain twice.
        if let Some(last) = self.last_slot.replace(slot).filter(|&last| last != slot) {
            self.watch(last);
        }
        let index = self.index(slot);
        let headless = self.watched[slot as usize] == Some(index)
            && self.word(slot, CANARY_AT).load(Relaxed) == self.canary;
        if headless || index == UNCOMMITTED || end > self.layout.total_slices {
            self.reached[slot as usize] = None;
            // The bytes have landed on whatever grain was there.
            if !self.files.is_empty() {
                self.writer.retire_slot(slot, index);
                self.publish(slot, index, FLAG_INVALID, 0);
            }
            return Ok(self.drop_transfer("its slices do not continue a grain"));
        }
        let start = match self.reached[slot as usize].replace((index, end)) {
            Some((grain, reached)) if grain == index && reached < end => reached,
            _ => 0,
        };
        if start == 0 && self.files.is_empty() {
            self.writer.retire_slot(slot, index);
        }
        self.bring_in(slot, start..end)?;
        Ok(self.publish(slot, index, self.flags(slot), end))
    }

    fn land_commit(
        &mut self,
        commit: &Commit,
        mailbox: &Buffer,
        at: usize,
    ) -> Result<Option<Arrival>> {
        let (slot, is_inline) = (u32::from(commit.slot), commit.inline != 0);
        if slot >= self.layout.slots
            || commit.index == UNCOMMITTED
            || commit.end > self.layout.total_slices
            || (is_inline && !self.takes_inline())
        {
            return Ok(self.drop_transfer("its commit is out of range"));
        }
        // Only a second initiator on a datagram provider can make these differ.
        let expected = if commit.start > 0 {
            Some(commit.index)
        } else {
            (!is_inline).then_some(UNCOMMITTED)
        };
        if expected.is_some_and(|index| index != self.index(slot)) {
            return Ok(self.drop_transfer("its slot holds another grain"));
        }
        if commit.start == 0 {
            self.writer.retire_slot(slot, commit.index);
            if self.files.is_empty() {
                self.word(slot, INDEX_AT).store(commit.index, Relaxed);
            }
        }
        self.bring_in(slot, commit.start..commit.end)?;
        if is_inline {
            let copy = |bytes, from| self.copy_in(slot, bytes, from);
            let mut at = match commit.start {
                0 => header_compaction::expand(mailbox, at, commit.omitted, copy),
                _ => at,
            };
            let planes = self.layout.byte_ranges(commit.start..commit.end);
            for plane in planes.filter(|plane| !plane.is_empty()) {
                let from = mailbox.pointer(at, plane.len());
                copy(HEADER + plane.start..HEADER + plane.end, from);
                at += plane.len();
            }
        }
        Ok(self.publish(slot, commit.index, commit.flags, commit.end))
    }
}

impl Drop for GrainSink {
    fn drop(&mut self) {
        self.forget_sender();
        for slot in 0..self.layout.slots {
            self.replace_canary(slot, self.canary, 0);
        }
    }
}
