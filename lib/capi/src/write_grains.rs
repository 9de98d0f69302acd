//! Writing grains.

use grainline::GrainLoan;
use grainline::payload::Stream;

use crate::call::{Failure, Outcome, guard};
use crate::layout::{MXL_GRAIN_FLAG_INVALID, mxlGrainInfo, mxlPayloadView};
use crate::payload::{DeviceFlow, PayloadOutput};
use crate::pointer::{self, Out};
use crate::status::*;
use crate::writer::{self, mxlFlowWriter};

/// # Safety
/// The crate's contract on pointer arguments.
#[inline]
unsafe fn open<P: PayloadOutput>(
    writer: mxlFlowWriter,
    index: u64,
    info: *mut mxlGrainInfo,
    payload: *mut P,
) -> Outcome {
    // SAFETY: passed on to the caller.
    let (info, payload) = unsafe { (Out::new(info, "grain")?, Out::new(payload, "payload")?) };
    let pinned = writer::lookup(writer)?;
    let grains = pinned.grains()?;
    let (writer, layout) = (&grains.writer, grains.writer.layout());
    let device = writer.device_ring().map(|ring| DeviceFlow {
        info: writer.info(),
        layout,
        ring,
    });
    if let Some(flow) = device.filter(|flow| flow.is_placeholder()) {
        // SAFETY: an `mxlGrainInfo` has 4096 bytes.
        unsafe { writer.copy_slot_header(index, info.as_ptr().cast()) };
        return P::write_device(&payload, flow, || writer.payload_region(0));
    }

    let mut open = grains.open();
    // Opening the open grain again continues it, where a new loan would count as a rewrite.
    open.take_if(|loan| loan.index() != index || !loan.holds_slot());
    let loan = match &mut *open {
        Some(loan) => loan,
        None => open.insert(writer.open(index)?),
    };
    // SAFETY: an `mxlGrainInfo` has 4096 bytes.
    unsafe { loan.copy_header(info.as_ptr().cast()) };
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
        let info = unsafe { Out::new(info, "grain") }?;
        let pinned = writer::lookup(writer)?;
        // SAFETY: an `mxlGrainInfo` has 4096 bytes.
        unsafe {
            pinned
                .grains()?
                .writer
                .copy_slot_header(index, info.as_ptr().cast())
        };
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlFlowWriterCancelGrain(writer: mxlFlowWriter) -> mxlStatus {
    guard("mxlFlowWriterCancelGrain", || {
        *writer::lookup(writer)?.grains()?.open() = None;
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

/// Commits the open grain as `info` describes it, now or when `stream` gets there.
#[inline]
pub fn commit(writer: mxlFlowWriter, info: &mxlGrainInfo, stream: Option<&Stream>) -> Outcome {
    let pinned = writer::lookup(writer)?;
    let mut open = pinned.grains()?.open();
    let Some(loan) = open.as_mut().filter(|loan| loan.index() == info.index) else {
        let (flow, index) = (pinned.grains()?.writer.id(), info.index);
        return Err(Failure::new(
            MXL_ERR_INVALID_ARG,
            format_args!("flow {flow}: grain {index} is not open"),
        ));
    };
    let total = loan.layout().total_slices;
    loan.set_flags(info.flags);
    loan.set_user_data(&info.reserved)?;
    if let Some(stream) = stream {
        loan.commit_slices_on(stream, info.validSlices.min(total))?;
        open.take_if(|_| info.validSlices >= total);
        return Ok(());
    }
    if info.validSlices < total {
        return Ok(loan.commit_slices(info.validSlices)?);
    }
    Ok(match open.take() {
        // `commit` would not count the slices of an invalid grain.
        Some(mut loan) if info.flags & MXL_GRAIN_FLAG_INVALID != 0 => loan.commit_slices(total),
        loan => loan.map_or(Ok(()), GrainLoan::commit),
    }?)
}
