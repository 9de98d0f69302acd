//! A slot as a writer fills it.

use std::hint::cold_path;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::ledger::{Entry, Sink};
use super::publisher::{self, Action};
use super::view::{Grain, check_user_data, has_opaque_grains};
use crate::error::{Error, Result};
use crate::id::FlowId;
use crate::info::GrainLayout;
use crate::payload::{Region, Stream, Ticket};
use crate::shm::slot::{Slot, USER_DATA_OFFSET};
use crate::shm::slot_state::FLAG_INVALID;

/// How long a call that must follow a commit on a stream waits for it.
pub(super) const STREAM_PATIENCE: Duration = Duration::from_secs(1);

/// The right to fill one slot with one grain.
///
/// The slot's old grain stopped being readable when the loan was made, but its bytes are still
/// there: write every slice that you commit. Dropping the loan cancels whatever is not committed.
/// A loan may move to another thread, and keeps the flow alive after its writer is dropped.
#[derive(Debug)]
#[must_use = "dropping a loan cancels it"]
pub struct GrainLoan {
    sink: Arc<Sink>,
    entry: Entry,
    /// Flags that the caller set for the next commit.
    chosen_flags: Option<u32>,
    len: Option<usize>,
    touched: bool,
    /// Commits may be waiting for a stream, and `entry` is already as they will leave it.
    queued: bool,
    /// The last commit has given the slot back already.
    finished: bool,
}

impl GrainLoan {
    #[inline(always)]
    pub(super) fn new(sink: &Arc<Sink>, entry: Entry) -> Self {
        Self {
            sink: Arc::clone(sink),
            entry,
            chosen_flags: None,
            len: None,
            touched: false,
            queued: false,
            finished: false,
        }
    }

    /// The index of the grain being written.
    pub fn index(&self) -> u64 {
        self.entry.index
    }

    /// The ring slot that it goes to.
    pub fn slot(&self) -> u32 {
        self.entry.slot
    }

    /// The geometry of the ring.
    #[inline]
    pub fn layout(&self) -> &GrainLayout {
        &self.sink.ring.layout
    }

    /// How many slices are committed so far. It starts at 0 unless the slot held this index already.
    pub fn valid_slices(&self) -> u16 {
        self.entry.valid_slices
    }

    /// The flags that the next commit stores. An invalid grain that is opened again stays invalid
    /// until its payload is written.
    pub fn flags(&self) -> u32 {
        self.chosen_flags.unwrap_or(if self.touched {
            self.entry.flags & !FLAG_INVALID
        } else {
            self.entry.flags
        })
    }

    /// Sets MXL's grain flags for the commits that follow. Bit 0 means invalid.
    pub fn set_flags(&mut self, flags: u32) {
        self.chosen_flags = Some(flags);
    }

    /// Makes any slices that the slot already has of this grain unreadable, so that it starts afresh.
    pub fn clear(&mut self) {
        if self.queued {
            publisher::follow(&self.sink, self.entry, Action::Clear);
            (self.entry.valid_slices, self.entry.flags) = (0, 0);
            // The slices stay readable until the step has run. A stream that is stuck is reported by the next commit.
            let _ = self.settle();
        } else {
            self.sink.clear(&mut self.entry);
        }
    }

    /// Sets the length of an opaque grain. Otherwise a new grain has the ring's grain size, and one
    /// that is opened again keeps its length.
    pub fn set_len(&mut self, len: usize) -> Result<()> {
        let size = self.layout().grain_size;
        if len > size || (len < size && !self.is_opaque()) {
            let bound = if self.is_opaque() {
                "at most"
            } else {
                "exactly"
            };
            return Err(Error::argument(format!(
                "flow {}: a grain has {bound} {size} bytes, not {len}",
                self.flow()
            )));
        }
        self.len = Some(len);
        Ok(())
    }

    /// Stores up to 4068 bytes in the part of the header that MXL leaves to applications.
    #[inline(always)]
    pub fn set_user_data(&mut self, bytes: &[u8]) -> Result<()> {
        check_user_data(bytes.len())?;
        // It rarely changes, and a store would take all its cache lines from every reader.
        if !self.file().mapping().holds(USER_DATA_OFFSET, bytes) {
            cold_path();
            self.file().mapping().write(USER_DATA_OFFSET, bytes);
        }
        Ok(())
    }

    /// Copies `bytes` to `offset` in the payload, in host or device memory.
    pub fn write_at(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.touch(&(offset..offset.saturating_add(bytes.len())))?;
        self.sink.ring.write(self.slot(), offset, bytes)
    }

    /// Sets every byte of the payload.
    pub fn fill(&mut self, byte: u8) -> Result<()> {
        self.touch(&(0..self.layout().grain_size))?;
        self.sink.ring.fill(self.slot(), byte)
    }

    /// Copies `slices` of a grain with the same slicing, and verifies that it held meanwhile.
    pub fn copy_from(&mut self, grain: &Grain, slices: Range<u16>) -> Result<()> {
        grain.require_media()?;
        let (ours, theirs) = (*self.layout(), grain.layout());
        if (ours.slice_sizes, ours.total_slices) != (theirs.slice_sizes, theirs.total_slices) {
            return Err(Error::argument(format!(
                "flow {}: the grain to copy has another layout",
                self.flow()
            )));
        }
        if slices.end.min(ours.total_slices) > grain.valid_slices() {
            let (flow, valid) = (self.flow(), grain.valid_slices());
            return Err(Error::argument(format!(
                "flow {flow}: the grain to copy has {valid} slices, not {}",
                slices.end
            )));
        }
        let len = grain.len();
        self.set_len(len)?;
        self.touch(&(0..len))?;
        for bytes in ours.byte_ranges(slices) {
            let bytes = bytes.start.min(len)..bytes.end.min(len);
            self.sink
                .ring
                .copy_from(self.slot(), &grain.source.ring, grain.slot, bytes)?;
        }
        grain.verify()
    }

    /// Makes one `read` from `source` straight into `bytes` of a host payload, and gives its count.
    pub fn read_from(&mut self, source: impl AsFd, bytes: Range<usize>) -> io::Result<usize> {
        let payload = self
            .touch(&bytes)
            .and_then(|()| self.as_mut_ptr())
            .map_err(io::Error::other)?;
        // SAFETY: `touch` checked the range against the payload, which is mapped writable.
        let count = unsafe {
            libc::read(
                source.as_fd().as_raw_fd(),
                payload.add(bytes.start).cast(),
                bytes.len(),
            )
        };
        usize::try_from(count).map_err(|_| io::Error::last_os_error())
    }

    /// A host payload to fill in place.
    ///
    /// The writer must be [exclusive](crate::WriterOptions::exclusive): otherwise another could
    /// change the bytes while they are borrowed.
    pub fn payload_mut(&mut self) -> Result<&mut [u8]> {
        if !self.sink.claim.is_exclusive() {
            let flow = self.flow();
            return Err(Error::argument(format!(
                "flow {flow}: only an exclusive writer can borrow a payload as a slice"
            )));
        }
        // SAFETY: the payload is mapped for as long as `self` lives. No other writer can join, this
        // writer lends a slot once, and readers take no references in safe code.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.as_mut_ptr()?, self.layout().grain_size) })
    }

    /// The address of a host payload, valid for the grain size while the loan lasts.
    #[inline]
    pub fn as_mut_ptr(&mut self) -> Result<*mut u8> {
        self.touched = true;
        self.sink.ring.host_pointer(self.flow(), self.slot())
    }

    /// The payload's address on its device. Finish the work on it before committing.
    pub fn device_address(&mut self) -> Result<u64> {
        self.touched = true;
        self.sink.ring.device_address(self.flow(), self.slot())
    }

    /// The payload, in host or device memory, for a [`Stream`] to write.
    pub fn region(&mut self) -> Result<Region> {
        self.touched = true;
        self.sink.ring.region(self.slot())
    }

    /// [`commit`](Self::commit)s when `stream` has done the work queued so far, without waiting for it.
    ///
    /// A writer's commits on streams are made in the order of these calls. One that fails later, as
    /// when the device faults, is logged and reported by [`flush`](crate::GrainWriter::flush).
    pub fn commit_on(mut self, stream: &Stream) -> Result<()> {
        self.commit_slices_on(stream, self.final_slices())
    }

    /// As [`commit_on`](Self::commit_on), for [`commit_slices`](Self::commit_slices).
    pub fn commit_slices_on(&mut self, stream: &Stream, valid_slices: u16) -> Result<()> {
        let flags = self.prepare(valid_slices)?;
        let after = Ticket::issue(stream).map_err(|error| Error::payload(self.flow(), error))?;
        self.sink.has_streamed.store(true, Relaxed);
        publisher::commit(&self.sink, self.entry, after, flags, valid_slices)?;
        (
            self.entry.flags,
            self.entry.valid_slices,
            self.entry.rewriting,
        ) = (flags, valid_slices, false);
        self.queued = true;
        Ok(())
    }

    /// Makes the first `valid_slices` slices readable, and keeps the loan for the rest.
    /// Committed slices must not be written again.
    #[inline]
    pub fn commit_slices(&mut self, valid_slices: u16) -> Result<()> {
        self.publish(valid_slices)?;
        self.sink.claim.flow.header.wake();
        Ok(())
    }

    /// Makes the whole grain readable, and flags any indices that it jumps over as invalid.
    #[inline(always)]
    pub fn commit(mut self) -> Result<()> {
        self.finish_and_wake()
    }

    /// [`commit`](Self::commit)s the loan in `held`, if any, and leaves `None`. It spares the move.
    #[doc(hidden)]
    #[inline(always)]
    pub fn commit_held(held: &mut Option<Self>) -> Result<()> {
        if let Some(Err(error)) = held.as_mut().map(Self::finish_and_wake) {
            cold_path();
            *held = None;
            return Err(error);
        }
        *held = None;
        Ok(())
    }

    #[inline(always)]
    fn finish_and_wake(&mut self) -> Result<()> {
        self.finish()?;
        self.sink.claim.flow.header.wake();
        Ok(())
    }

    /// Tells readers that this index has no media.
    pub fn commit_invalid(mut self) -> Result<()> {
        self.set_flags(self.flags() | FLAG_INVALID);
        self.commit_slices(0)
    }

    /// Commits without the system call that wakes sleeping readers.
    #[doc(hidden)]
    pub fn commit_without_wake(mut self) -> Result<()> {
        self.finish()
    }

    #[inline(always)]
    fn finish(&mut self) -> Result<()> {
        let slices = self.final_slices();
        if self.queued || slices < self.layout().total_slices {
            cold_path();
            return self.publish(slices);
        }
        let flags = self.prepare(slices)?;
        self.finished = true;
        self.sink.finish(&mut self.entry, flags)
    }

    /// Whether the slot still has this grain, and no other writer or fabric peer has put in another.
    #[doc(hidden)]
    pub fn holds_slot(&self) -> bool {
        self.file().state().snapshot().index == self.index()
    }

    /// Copies the header as the C API shows it.
    ///
    /// # Safety
    /// `out` must be valid for writing 4096 bytes.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn copy_header(&self, out: *mut u8) {
        // SAFETY: the caller vouches for `out`.
        unsafe {
            self.file()
                .copy_info(&self.file().state().snapshot(), self.layout(), out)
        }
    }

    #[inline]
    fn final_slices(&self) -> u16 {
        if self.flags() & FLAG_INVALID == 0 {
            self.layout().total_slices
        } else {
            self.valid_slices()
        }
    }

    fn publish(&mut self, valid_slices: u16) -> Result<()> {
        if self.queued {
            self.settle()?;
        }
        let flags = self.prepare(valid_slices)?;
        self.sink.commit(&mut self.entry, flags, valid_slices)
    }

    fn give_back(&self) {
        let touched = self.touched;
        match self.queued {
            true => publisher::follow(&self.sink, self.entry, Action::TakeBack { touched }),
            false => self.sink.take_back(&self.entry, touched),
        }
    }

    /// Waits for this loan's commits on streams.
    #[cold]
    fn settle(&mut self) -> Result<()> {
        publisher::wait(&self.sink, Some(self.slot()), STREAM_PATIENCE)?;
        self.queued = false;
        Ok(())
    }

    /// Checks a commit, and gives its flags.
    #[inline(always)]
    fn prepare(&mut self, valid_slices: u16) -> Result<u32> {
        if valid_slices > self.layout().total_slices {
            return Err(self.too_many_slices(valid_slices));
        }
        // A grain that was here already, from a fabric say, keeps its length.
        if self.is_opaque() && (self.len.is_some() || self.valid_slices() == 0) {
            self.file()
                .note_length(self.index(), self.len.unwrap_or(self.layout().grain_size));
        }
        Ok(self.flags())
    }

    #[cold]
    fn too_many_slices(&self, valid_slices: u16) -> Error {
        let (flow, total) = (self.flow(), self.layout().total_slices);
        Error::argument(format!(
            "flow {flow}: a grain has {total} slices, not {valid_slices}"
        ))
    }

    fn touch(&mut self, bytes: &Range<usize>) -> Result<()> {
        let size = self.layout().grain_size;
        if bytes.start > bytes.end || bytes.end > size {
            return Err(Error::argument(format!(
                "flow {}: bytes {bytes:?} are outside a grain of {size}",
                self.flow()
            )));
        }
        // The bytes would go into another writer's grain, whose readers could not tell.
        if !self.holds_slot() {
            return Err(Error::Overwritten {
                flow: self.flow(),
                index: self.index(),
            });
        }
        self.touched = true;
        Ok(())
    }

    #[inline]
    fn is_opaque(&self) -> bool {
        has_opaque_grains(&self.sink.claim.flow.info)
    }

    #[inline]
    fn flow(&self) -> FlowId {
        self.sink.claim.flow.info.id
    }

    #[inline]
    fn file(&self) -> &Slot {
        self.sink.ring.slot(self.slot())
    }
}

impl Drop for GrainLoan {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.finished {
            self.give_back();
        }
    }
}
