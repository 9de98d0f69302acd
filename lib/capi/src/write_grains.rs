//! Writing grains.

use std::hint::cold_path;

use grainline::payload::{DeviceRing, Stream};
use grainline::raw::prefetch_commit;
use grainline::{GrainLoan, GrainWriter};

use crate::call::{Failure, Outcome, guard};
use crate::layout::{MXL_GRAIN_FLAG_INVALID, mxlGrainInfo, mxlPayloadView};
use crate::payload::{DeviceFlow, PayloadOutput};
use crate::pointer::{self, Out};
use crate::status::*;
use crate::writer::{self, mxlFlowWriter};

/// # Safety
/// The crate's contract on pointer arguments.
#[inline(always)]
unsafe fn open<P: PayloadOutput>(
    writer: mxlFlowWriter,
    index: u64,
    info: *mut mxlGrainInfo,
    payload: *mut P,
) -> Outcome {
    // SAFETY: passed on to the caller.
    let (info, payload) = unsafe { (Out::new(info, "grain")?, Out::new(payload, "payload")?) };
    let mut locked = writer::lock(writer)?;
    let (opened, loans) = locked.parts();
    let writer = opened.grains()?;
    if let Some(ring) = writer.device_ring() {
        return open_on_device(writer, ring, &mut loans.grain, index, &info, &payload);
    }
    let loan = lend(writer, &mut loans.grain, index, &info)?;
    payload.write(P::from_host(loan.as_mut_ptr()?, writer.layout()));
    prefetch_commit(mxlFlowWriterCommitGrain as *const u8);
    Ok(())
}

#[cold]
#[inline(never)]
fn open_on_device<P: PayloadOutput>(
    writer: &GrainWriter,
    ring: &DeviceRing,
    open: &mut Option<GrainLoan>,
    index: u64,
    info: &Out<mxlGrainInfo>,
    payload: &Out<P>,
) -> Outcome {
    let flow = DeviceFlow {
        info: writer.info(),
        layout: writer.layout(),
        ring,
    };
    if flow.is_placeholder() {
        // SAFETY: an `mxlGrainInfo` has 4096 bytes.
        unsafe { writer.copy_slot_header(index, info.as_ptr().cast()) };
        return P::write_device(payload, flow, || writer.payload_region(0));
    }
    let loan = lend(writer, open, index, info)?;
    P::write_device(payload, flow, || loan.region())
}

/// Makes `index` the open grain, and fills in `info`.
#[inline(always)]
fn lend<'a>(
    writer: &GrainWriter,
    open: &'a mut Option<GrainLoan>,
    index: u64,
    info: &Out<mxlGrainInfo>,
) -> Outcome<&'a mut GrainLoan> {
    // Opening the open grain again continues it, where a new loan would count as a rewrite.
    if open.is_some() {
        cold_path();
        open.take_if(|loan| loan.index() != index || !loan.holds_slot());
    }
    let loan = match open {
        Some(loan) => loan,
        None => open.insert(writer.open(index)?),
    };
    // SAFETY: an `mxlGrainInfo` has 4096 bytes.
    unsafe { loan.copy_header(info.as_ptr().cast()) };
    Ok(loan)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFlowWriterOpenGrain(
    writer: mxlFlowWriter,
    index: u64,
    info: *mut mxlGrainInfo,
    payload: *mut *mut u8,
) -> mxlStatus {
    guard("mxlFlowWriterOpenGrain", || {
        // SAFETY: the crate's contract on pointer arguments.
        unsafe { open(writer, index, info, payload) }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFlowWriterOpenGrainEx(
    writer: mxlFlowWriter,
    index: u64,
    info: *mut mxlGrainInfo,
    payload: *mut mxlPayloadView,
) -> mxlStatus {
    guard("mxlFlowWriterOpenGrainEx", || {
        // SAFETY: the crate's contract on pointer arguments.
        unsafe { open(writer, index, info, payload) }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFlowWriterGetGrainInfo(
    writer: mxlFlowWriter,
    index: u64,
    info: *mut mxlGrainInfo,
) -> mxlStatus {
    guard("mxlFlowWriterGetGrainInfo", || {
        // SAFETY: the crate's contract on pointer arguments.
        let info = unsafe { Out::new(info, "grain") }?;
        let pinned = writer::lookup(writer)?;
        // SAFETY: an `mxlGrainInfo` has 4096 bytes.
        unsafe {
            pinned
                .grains()?
                .copy_slot_header(index, info.as_ptr().cast())
        };
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlFlowWriterCancelGrain(writer: mxlFlowWriter) -> mxlStatus {
    guard("mxlFlowWriterCancelGrain", || {
        let mut locked = writer::lock(writer)?;
        let (opened, loans) = locked.parts();
        opened.grains()?;
        loans.grain = None;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFlowWriterCommitGrain(
    writer: mxlFlowWriter,
    info: *const mxlGrainInfo,
) -> mxlStatus {
    guard("mxlFlowWriterCommitGrain", || {
        // SAFETY: the crate's contract on pointer arguments.
        let info = unsafe { pointer::input(info, "grain") }?;
        let mut locked = writer::lock(writer)?;
        let (opened, loans) = locked.parts();
        let loan = describe(opened.grains()?, &mut loans.grain, info)?;
        let total = loan.layout().total_slices;
        if info.validSlices < total {
            return Ok(loan.commit_slices(info.validSlices)?);
        }
        if info.flags & MXL_GRAIN_FLAG_INVALID != 0 {
            cold_path();
            // `commit` would not count the slices of an invalid grain.
            let committed = loan.commit_slices(total);
            loans.grain = None;
            return Ok(committed?);
        }
        Ok(GrainLoan::commit_held(&mut loans.grain)?)
    })
}

/// Commits the open grain as `info` describes it, when `stream` gets there.
pub fn commit_on(writer: mxlFlowWriter, info: &mxlGrainInfo, stream: &Stream) -> Outcome {
    let mut locked = writer::lock(writer)?;
    let (opened, loans) = locked.parts();
    let loan = describe(opened.grains()?, &mut loans.grain, info)?;
    let total = loan.layout().total_slices;
    loan.commit_slices_on(stream, info.validSlices.min(total))?;
    loans.grain.take_if(|_| info.validSlices >= total);
    Ok(())
}

/// Gives the open grain, which `info` must name, the flags and user data in `info`.
#[inline(always)]
fn describe<'a>(
    writer: &GrainWriter,
    open: &'a mut Option<GrainLoan>,
    info: &mxlGrainInfo,
) -> Outcome<&'a mut GrainLoan> {
    let Some(loan) = open.as_mut().filter(|loan| loan.index() == info.index) else {
        return Err(not_open(writer, info.index));
    };
    loan.set_flags(info.flags);
    loan.set_user_data(&info.reserved)?;
    Ok(loan)
}

#[cold]
fn not_open(writer: &GrainWriter, index: u64) -> Failure {
    Failure::new(
        MXL_ERR_INVALID_ARG,
        format_args!("flow {}: grain {index} is not open", writer.id()),
    )
}
