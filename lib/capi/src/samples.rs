//! Reading and writing audio.

use std::time::Duration;

use grainline::Fragments;

use crate::error::{Failure, Outcome, guard};
use crate::layout::*;
use crate::pointer::Out;
use crate::reader::{self, mxlFlowReader};
use crate::status::*;
use crate::writer::{self, mxlFlowWriter};

/// The address and size of channel 0's two fragments.
fn pieces(run: &Fragments) -> [(*mut u8, usize); 2] {
    [
        (run.base.wrapping_add(run.first_offset), run.first_len),
        (run.base, run.second_len),
    ]
}

impl From<Fragments> for mxlWrappedMultiBufferSlice {
    fn from(run: Fragments) -> Self {
        let fragments = pieces(&run).map(|(start, size)| mxlBufferSlice {
            pointer: start.cast(),
            size,
        });
        Self {
            base: mxlWrappedBufferSlice { fragments },
            stride: run.stride,
            count: run.channels,
        }
    }
}

impl From<Fragments> for mxlMutableWrappedMultiBufferSlice {
    fn from(run: Fragments) -> Self {
        let fragments = pieces(&run).map(|(start, size)| mxlMutableBufferSlice {
            pointer: start.cast(),
            size,
        });
        Self {
            base: mxlMutableWrappedBufferSlice { fragments },
            stride: run.stride,
            count: run.channels,
        }
    }
}

/// Every form of read. Gives the run's stamp.
///
/// # Safety
/// The crate's contract on pointer arguments.
#[inline]
unsafe fn read(
    reader: mxlFlowReader,
    end: u64,
    count: usize,
    timeout_ns: u64,
    slices: *mut mxlWrappedMultiBufferSlice,
) -> Outcome<u64> {
    // SAFETY: passed on to the caller.
    let slices = unsafe { Out::new(slices, "payloadBuffersSlices") }?;
    let pinned = reader::lookup(reader)?;
    let window = reader::of_samples(&pinned)?
        .get(end, count, Duration::from_nanos(timeout_ns))
        .map_err(reader::read_failure)?;
    slices.write(window.fragments().into());
    Ok(window.stamp())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFlowReaderGetSamples(
    reader: mxlFlowReader,
    end: u64,
    count: usize,
    timeout_ns: u64,
    slices: *mut mxlWrappedMultiBufferSlice,
) -> mxlStatus {
    guard("mxlFlowReaderGetSamples", || {
        // SAFETY: the crate's contract on pointer arguments.
        unsafe { read(reader, end, count, timeout_ns, slices) }.map(drop)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFlowReaderGetSamplesNonBlocking(
    reader: mxlFlowReader,
    end: u64,
    count: usize,
    slices: *mut mxlWrappedMultiBufferSlice,
) -> mxlStatus {
    guard("mxlFlowReaderGetSamplesNonBlocking", || {
        // SAFETY: the crate's contract on pointer arguments.
        unsafe { read(reader, end, count, 0, slices) }.map(drop)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFlowReaderGetSamplesStamped(
    reader: mxlFlowReader,
    end: u64,
    count: usize,
    timeout_ns: u64,
    slices: *mut mxlWrappedMultiBufferSlice,
    stamp: *mut u64,
) -> mxlStatus {
    guard("mxlFlowReaderGetSamplesStamped", || {
        // SAFETY: the crate's contract on pointer arguments.
        unsafe { Out::new(stamp, "stamp")?.write(read(reader, end, count, timeout_ns, slices)?) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlFlowReaderCheckSamples(
    reader: mxlFlowReader,
    end: u64,
    count: usize,
    stamp: u64,
) -> mxlStatus {
    guard("mxlFlowReaderCheckSamples", || {
        Ok(reader::of_samples(&*reader::lookup(reader)?)?.verify_stamp(end, count, stamp)?)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFlowReaderGetMaxReadLengthSamples(
    reader: mxlFlowReader,
    length: *mut usize,
) -> mxlStatus {
    guard("mxlFlowReaderGetMaxReadLengthSamples", || {
        // SAFETY: the crate's contract on pointer arguments.
        let length = unsafe { Out::new(length, "maxReadLength") }?;
        length.write(
            reader::of_samples(&*reader::lookup(reader)?)?
                .layout()
                .max_window(),
        );
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFlowWriterGetMaxWriteLengthSamples(
    writer: mxlFlowWriter,
    length: *mut usize,
) -> mxlStatus {
    guard("mxlFlowWriterGetMaxWriteLengthSamples", || {
        // SAFETY: the crate's contract on pointer arguments.
        let length = unsafe { Out::new(length, "maxWriteLength") }?;
        length.write(writer::lookup(writer)?.samples()?.layout().max_window());
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFlowWriterOpenSamples(
    writer: mxlFlowWriter,
    end: u64,
    count: usize,
    slices: *mut mxlMutableWrappedMultiBufferSlice,
) -> mxlStatus {
    guard("mxlFlowWriterOpenSamples", || {
        // SAFETY: the crate's contract on pointer arguments.
        let slices = unsafe { Out::new(slices, "payloadBuffersSlices") }?;
        let opened = writer::lookup(writer)?;
        let (samples, mut open) = (opened.samples()?, opened.open_samples.lock());
        // A run that is too long is refused below, and leaves the open one alone.
        open.take_if(|_| count <= samples.layout().max_window());
        slices.write(open.insert(samples.open(end, count)?).fragments().into());
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlFlowWriterCancelSamples(writer: mxlFlowWriter) -> mxlStatus {
    guard("mxlFlowWriterCancelSamples", || {
        let opened = writer::lookup(writer)?;
        opened.samples()?;
        *opened.open_samples.lock() = None;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlFlowWriterCommitSamples(writer: mxlFlowWriter) -> mxlStatus {
    guard("mxlFlowWriterCommitSamples", || {
        let opened = writer::lookup(writer)?;
        opened.samples()?;
        let mut open = opened.open_samples.lock();
        Ok(open
            .take()
            .ok_or(Failure::argument("no samples are open"))?
            .commit()?)
    })
}
