//! Writing grains.

use grainline::payload::Stream;

use crate::error::{Failure, Outcome, guard};
use crate::layout::{mxlGrainInfo, mxlPayloadView};
use crate::payload::{DeviceFlow, PayloadOutput};
use crate::pointer::{self, Out};
use crate::status::*;
use crate::writer::{self, mxlFlowWriter};

/// # Safety
/// The crate's contract on pointer arguments.
unsafe fn open<P: PayloadOutput>(
    writer: mxlFlowWriter,
    index: u64,
    info: *mut mxlGrainInfo,
    payload: *mut P,
) -> Outcome {
    // SAFETY: passed on to the caller.
    let (mut info, payload) = unsafe { (Out::new(info, "grain")?, Out::new(payload, "payload")?) };
    let opened = writer::lookup(writer)?;
    let writer = opened.grains()?;
    let layout = writer.layout();
    let device = (writer.device_ring()).map(|ring| DeviceFlow {
        info: writer.info(),
        layout,
        ring,
    });
    if let Some(flow) = device.filter(|flow| flow.is_placeholder()) {
        writer.copy_slot_header(index, info.as_header());
        return P::write_device(&payload, flow, || writer.payload_region(0));
    }
    let mut open = opened.open_grain.lock();
    // Opening the open grain again continues it, where a new loan would count as a rewrite.
    let loan = match open
        .take()
        .filter(|loan| loan.index() == index && loan.holds_slot())
    {
        Some(loan) => open.insert(loan),
        None => open.insert(writer.open(index)?),
    };
    loan.copy_header(info.as_header());
    match device {
        None => payload.write(P::from_host(loan.as_mut_ptr()?, layout)),
        Some(flow) => P::write_device(&payload, flow, || loan.region())?,
    }
    Ok(())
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
        let mut info = unsafe { Out::new(info, "grain") }?;
        writer::lookup(writer)?
            .grains()?
            .copy_slot_header(index, info.as_header());
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlFlowWriterCancelGrain(writer: mxlFlowWriter) -> mxlStatus {
    guard("mxlFlowWriterCancelGrain", || {
        let opened = writer::lookup(writer)?;
        opened.grains()?;
        *opened.open_grain.lock() = None;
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
        commit(writer, info, None)
    })
}

/// Commits the open grain as `info` describes it, at once or when `stream` gets there. Its last
/// slice ends the loan.
#[inline]
pub fn commit(writer: mxlFlowWriter, info: &mxlGrainInfo, stream: Option<&Stream>) -> Outcome {
    let opened = writer::lookup(writer)?;
    let (flow, mut open) = (opened.grains()?.id(), opened.open_grain.lock());
    let Some(loan) = open.as_mut().filter(|loan| loan.index() == info.index) else {
        let reason = format_args!("flow {flow}: grain {} is not open", info.index);
        return Err(Failure::new(MXL_ERR_INVALID_ARG, reason));
    };
    loan.set_flags(info.flags);
    loan.set_user_data(&info.reserved)?;
    let total = loan.layout().total_slices;
    let slices = info.validSlices.min(total);
    if slices < total {
        return Ok(match stream {
            Some(stream) => loan.commit_slices_on(stream, slices),
            None => loan.commit_slices(slices),
        }?);
    }
    Ok(open.take().map_or(Ok(()), |mut loan| match stream {
        Some(stream) => loan.commit_slices_on(stream, slices),
        None => loan.commit_last_slices(slices),
    })?)
}
