//! A slot as a writer fills it.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::committed::{Grain, check_user_data, has_opaque_grains};
use super::ring_writer::{LoanState, RingWriter};
use super::stream_commits::{self, Action, Commit};
use crate::error::{Error, Result};
use crate::id::FlowId;
use crate::info::GrainLayout;
use crate::payload::{Bands, Region, Stream, StreamMarker};
use crate::shm::slot::{HeaderBuffer, Slot, USER_DATA_OFFSET};
use crate::shm::slot_state::FLAG_INVALID;

/// How long a call that must follow a commit on a stream waits for it.
pub(super) const STREAM_TIMEOUT: Duration = Duration::from_secs(1);

/// The right to fill one slot with one grain.
///
/// The slot's old grain stopped being readable when the loan was made, but its bytes are still
/// there: write every slice that you commit. Writing to committed slices is a rewrite, and
/// readers' checks fail until the next commit. Dropping the loan cancels whatever is not committed.
/// A loan may move to another thread, and keeps the flow alive after its writer is dropped.
#[derive(Debug)]
#[must_use = "dropping a loan cancels it"]
pub struct GrainLoan {
    pub(super) writer: Arc<RingWriter>,
    entry: LoanState,
    /// Flags that the caller set for the next commit.
    chosen_flags: Option<u32>,
    len: Option<usize>,
    touched: bool,
    /// Commits may be waiting for a stream, and `entry` is already as they will leave it.
    queued: bool,
    /// Its last commit has given the slot back.
    ended: bool,
    /// A kernel's progress, which the next commit on a stream follows.
    pub(super) bands: Option<Box<Bands>>,
}

impl GrainLoan {
    #[inline]
    pub(super) fn new(writer: &Arc<RingWriter>, entry: LoanState) -> Self {
        Self {
            writer: Arc::clone(writer),
            entry,
            chosen_flags: None,
            len: None,
            touched: false,
            queued: false,
            ended: false,
            bands: None,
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
        &self.writer.ring.layout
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
            stream_commits::follow(&self.writer, self.entry, Action::Clear);
            (self.entry.valid_slices, self.entry.flags) = (0, 0);
            // The slices stay readable until the step has run. A stream that is stuck is reported by the next commit.
            let _ = self.wait_for_stream();
        } else {
            self.writer.clear(&mut self.entry);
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
    #[inline]
    pub fn set_user_data(&mut self, bytes: &[u8]) -> Result<()> {
        check_user_data(bytes.len())?;
        // It rarely changes, and a store would take all its cache lines from every reader.
        if !self.file().mapping().holds(USER_DATA_OFFSET, bytes) {
            self.file().mapping().write(USER_DATA_OFFSET, bytes);
        }
        Ok(())
    }

    /// Copies `bytes` to `offset` in the payload, in host or device memory.
    pub fn write_at(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.touch(&(offset..offset.saturating_add(bytes.len())))?;
        self.writer.ring.write(self.slot(), offset, bytes)
    }

    /// Sets every byte of the payload.
    pub fn fill(&mut self, byte: u8) -> Result<()> {
        self.touch(&(0..self.layout().grain_size))?;
        self.writer.ring.fill(self.slot(), byte)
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
        for bytes in ours.byte_ranges(slices) {
            let bytes = bytes.start.min(len)..bytes.end.min(len);
            self.touch(&bytes)?;
            self.writer.ring.copy_from(
                self.flow(),
                self.slot(),
                &grain.source.ring,
                grain.slot,
                bytes,
            )?;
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

    /// [`bytes_mut`](Self::bytes_mut) for the whole payload.
    pub fn payload_mut(&mut self) -> Result<&mut [u8]> {
        self.bytes_mut(0..self.layout().grain_size)
    }

    /// Part of a host payload, to fill in place. Borrowing committed slices counts as writing to them.
    ///
    /// The writer must be [exclusive](crate::WriterOptions::exclusive), and have no
    /// [`SlotWriter`](crate::SlotWriter): otherwise others could change the bytes while they are borrowed.
    pub fn bytes_mut(&mut self, bytes: Range<usize>) -> Result<&mut [u8]> {
        self.writer.borrow(self.slot())?;
        self.touch(&bytes)?;
        // SAFETY: `touch` checked the range, which is mapped for as long as `self` lives. `borrow` keeps
        // other writers and fabrics out, a slot is lent once, and readers take no references in safe code.
        Ok(unsafe {
            std::slice::from_raw_parts_mut(self.as_mut_ptr()?.add(bytes.start), bytes.len())
        })
    }

    /// The address of a host payload, valid for the grain size while the loan lasts. Readers cannot
    /// tell if committed slices are changed through it.
    #[inline]
    pub fn as_mut_ptr(&mut self) -> Result<*mut u8> {
        self.touched = true;
        self.writer.ring.host_pointer(self.flow(), self.slot())
    }

    /// The payload's address on its device. Finish the work on it before committing.
    pub fn device_address(&mut self) -> Result<u64> {
        self.touched = true;
        self.writer.ring.device_address(self.flow(), self.slot())
    }

    /// The payload, in host or device memory, for a [`Stream`] to write.
    pub fn region(&mut self) -> Result<Region> {
        self.touched = true;
        self.writer.ring.region(self.slot())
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
        self.queue_commit(stream, valid_slices, Vec::new())
    }

    /// The grain is flagged invalid unless the `sources` have held when the stream gets there.
    pub(super) fn queue_commit(
        &mut self,
        stream: &Stream,
        valid_slices: u16,
        sources: Vec<Grain>,
    ) -> Result<()> {
        let flags = self.prepare(valid_slices)?;
        let after =
            StreamMarker::queue(stream).map_err(|error| Error::payload(self.flow(), error))?;
        self.writer.has_streamed.store(true, Relaxed);
        let commit = Commit {
            after,
            flags,
            valid_slices,
            bands: self.bands.take(),
            sources,
        };
        stream_commits::commit(&self.writer, self.entry, commit)?;
        (
            self.entry.flags,
            self.entry.valid_slices,
            self.entry.rewriting,
        ) = (flags, valid_slices, false);
        self.queued = true;
        Ok(())
    }

    /// Makes the first `valid_slices` slices readable, and keeps the loan for the rest.
    #[inline]
    pub fn commit_slices(&mut self, valid_slices: u16) -> Result<()> {
        self.publish(valid_slices, false)?;
        self.writer.state.flow.header.wake();
        Ok(())
    }

    /// Makes the whole grain readable, and flags any indices that it jumps over as invalid.
    #[inline]
    pub fn commit(self) -> Result<()> {
        let slices = self.final_slices();
        self.commit_last_slices(slices)
    }

    /// As [`commit_slices`](Self::commit_slices), and ends the loan.
    #[inline]
    pub fn commit_last_slices(mut self, valid_slices: u16) -> Result<()> {
        self.publish(valid_slices, true)?;
        self.writer.state.flow.header.wake();
        Ok(())
    }

    /// Tells readers that this index has no media.
    pub fn commit_invalid(mut self) -> Result<()> {
        self.set_flags(self.flags() | FLAG_INVALID);
        self.commit_last_slices(0)
    }

    /// [`commit`](Self::commit)s without the system call that wakes sleeping readers, for a flow whose
    /// readers are told in another way. Others find the grain within 50 ms.
    pub fn commit_without_wake(mut self) -> Result<()> {
        self.publish(self.final_slices(), true)
    }

    /// Whether the slot still has this grain, and no other writer or fabric peer has put in another.
    pub fn holds_slot(&self) -> bool {
        self.writer.check_slot(&self.entry).is_ok()
    }

    /// Copies the grain's header, laid out as MXL's `mxlGrainInfo`.
    pub fn copy_header(&self, out: &mut HeaderBuffer) {
        let seen = self.file().state().snapshot();
        self.file().copy_info(&seen, self.layout(), out);
    }

    #[inline]
    fn final_slices(&self) -> u16 {
        if self.flags() & FLAG_INVALID == 0 {
            self.layout().total_slices
        } else {
            self.valid_slices()
        }
    }

    #[inline]
    fn publish(&mut self, valid_slices: u16, is_last: bool) -> Result<()> {
        if self.queued {
            self.wait_for_stream()?;
        }
        let flags = self.prepare(valid_slices)?;
        // A grain that stays empty is cancelled when the loan is dropped.
        let ends = is_last && (valid_slices > 0 || flags & FLAG_INVALID != 0);
        self.writer
            .commit(&mut self.entry, flags, valid_slices, ends)?;
        self.ended = ends;
        Ok(())
    }

    /// Waits for this loan's commits on streams.
    #[cold]
    fn wait_for_stream(&mut self) -> Result<()> {
        stream_commits::wait(&self.writer, Some(self.slot()), STREAM_TIMEOUT)?;
        self.queued = false;
        Ok(())
    }

    /// Checks a commit, and gives its flags.
    #[inline]
    fn prepare(&mut self, valid_slices: u16) -> Result<u32> {
        if valid_slices > self.layout().total_slices {
            let (flow, total) = (self.flow(), self.layout().total_slices);
            return Err(Error::argument(format!(
                "flow {flow}: a grain has {total} slices, not {valid_slices}"
            )));
        }
        // A grain that was here already, from a fabric say, keeps its length.
        if self.is_opaque() && (self.len.is_some() || self.valid_slices() == 0) {
            self.file()
                .record_length(self.index(), self.len.unwrap_or(self.layout().grain_size));
        }
        Ok(self.flags())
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
        self.writer.check_slot(&self.entry)?;
        let mut committed = self.layout().byte_ranges(0..self.valid_slices());
        if !self.entry.rewriting
            && committed.any(|held| held.start.max(bytes.start) < held.end.min(bytes.end))
        {
            if self.queued {
                self.wait_for_stream()?;
            }
            self.file().state().reopen(self.index());
            self.entry.rewriting = true;
        }
        self.touched = true;
        Ok(())
    }

    #[inline]
    fn is_opaque(&self) -> bool {
        has_opaque_grains(&self.writer.state.flow.info)
    }

    #[inline]
    pub(super) fn flow(&self) -> FlowId {
        self.writer.state.flow.info.id
    }

    #[inline]
    fn file(&self) -> &Slot {
        self.writer.ring.slot(self.slot())
    }
}

impl Drop for GrainLoan {
    #[inline]
    fn drop(&mut self) {
        let touched = self.touched;
        match self.queued {
            _ if self.ended => {}
            true => stream_commits::follow(&self.writer, self.entry, Action::TakeBack { touched }),
            false => self.writer.take_back(&self.entry, touched),
        }
    }
}
