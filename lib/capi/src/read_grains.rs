//! Reading grains.

use std::time::Duration;

use crate::error::{Outcome, guard};
use crate::layout::{MXL_GRAIN_VALID_SLICES_ALL as ALL, mxlGrainInfo, mxlPayloadView};
use crate::payload::{DeviceFlow, PayloadOutput};
use crate::pointer::Out;
use crate::reader::{self, mxlFlowReader};
use crate::status::mxlStatus;

/// Every form of read. Gives the grain's stamp.
///
/// # Safety
/// The crate's contract on pointer arguments.
unsafe fn read<P: PayloadOutput>(
    reader: mxlFlowReader,
    index: u64,
    min_slices: u16,
    timeout_ns: u64,
    info: *mut mxlGrainInfo,
    payload: *mut P,
) -> Outcome<u64> {
    // SAFETY: passed on to the caller.
    let (mut info, payload) = unsafe { (Out::new(info, "grain")?, Out::new(payload, "payload")?) };
    let pinned = reader::lookup(reader)?;
    let reader = reader::of_grains(&pinned)?;
    let grain = reader
        .get_slices(index, min_slices, Duration::from_nanos(timeout_ns))
        .map_err(reader::read_failure)?;
    grain.copy_header(info.as_header());
    let (info, layout) = (reader.info(), reader.layout());
    match reader.device_ring() {
        None => payload.write(P::from_host(grain.as_ptr()?.cast_mut(), layout)),
        Some(ring) => P::write_device(&payload, DeviceFlow { info, layout, ring }, || {
            grain.region()
        })?,
    }
    Ok(grain.stamp())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFlowReaderGetGrain(
    reader: mxlFlowReader,
    index: u64,
    timeout_ns: u64,
    info: *mut mxlGrainInfo,
    payload: *mut *mut u8,
) -> mxlStatus {
    guard("mxlFlowReaderGetGrain", || {
        // SAFETY: the crate's contract on pointer arguments.
        unsafe { read(reader, index, ALL, timeout_ns, info, payload) }.map(drop)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFlowReaderGetGrainSlice(
    reader: mxlFlowReader,
    index: u64,
    min_slices: u16,
    timeout_ns: u64,
    info: *mut mxlGrainInfo,
    payload: *mut *mut u8,
) -> mxlStatus {
    guard("mxlFlowReaderGetGrainSlice", || {
        // SAFETY: the crate's contract on pointer arguments.
        unsafe { read(reader, index, min_slices, timeout_ns, info, payload) }.map(drop)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFlowReaderGetGrainNonBlocking(
    reader: mxlFlowReader,
    index: u64,
    info: *mut mxlGrainInfo,
    payload: *mut *mut u8,
) -> mxlStatus {
    guard("mxlFlowReaderGetGrainNonBlocking", || {
        // SAFETY: the crate's contract on pointer arguments.
        unsafe { read(reader, index, ALL, 0, info, payload) }.map(drop)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFlowReaderGetGrainSliceNonBlocking(
    reader: mxlFlowReader,
    index: u64,
    min_slices: u16,
    info: *mut mxlGrainInfo,
    payload: *mut *mut u8,
) -> mxlStatus {
    guard("mxlFlowReaderGetGrainSliceNonBlocking", || {
        // SAFETY: the crate's contract on pointer arguments.
        unsafe { read(reader, index, min_slices, 0, info, payload) }.map(drop)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFlowReaderGetGrainEx(
    reader: mxlFlowReader,
    index: u64,
    timeout_ns: u64,
    info: *mut mxlGrainInfo,
    payload: *mut mxlPayloadView,
) -> mxlStatus {
    guard("mxlFlowReaderGetGrainEx", || {
        // SAFETY: the crate's contract on pointer arguments.
        unsafe { read(reader, index, ALL, timeout_ns, info, payload) }.map(drop)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFlowReaderGetGrainSliceEx(
    reader: mxlFlowReader,
    index: u64,
    min_slices: u16,
    timeout_ns: u64,
    info: *mut mxlGrainInfo,
    payload: *mut mxlPayloadView,
) -> mxlStatus {
    guard("mxlFlowReaderGetGrainSliceEx", || {
        // SAFETY: the crate's contract on pointer arguments.
        unsafe { read(reader, index, min_slices, timeout_ns, info, payload) }.map(drop)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFlowReaderGetGrainNonBlockingEx(
    reader: mxlFlowReader,
    index: u64,
    info: *mut mxlGrainInfo,
    payload: *mut mxlPayloadView,
) -> mxlStatus {
    guard("mxlFlowReaderGetGrainNonBlockingEx", || {
        // SAFETY: the crate's contract on pointer arguments.
        unsafe { read(reader, index, ALL, 0, info, payload) }.map(drop)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFlowReaderGetGrainSliceNonBlockingEx(
    reader: mxlFlowReader,
    index: u64,
    min_slices: u16,
    info: *mut mxlGrainInfo,
    payload: *mut mxlPayloadView,
) -> mxlStatus {
    guard("mxlFlowReaderGetGrainSliceNonBlockingEx", || {
        // SAFETY: the crate's contract on pointer arguments.
        unsafe { read(reader, index, min_slices, 0, info, payload) }.map(drop)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFlowReaderGetGrainStamped(
    reader: mxlFlowReader,
    index: u64,
    min_slices: u16,
    timeout_ns: u64,
    info: *mut mxlGrainInfo,
    payload: *mut mxlPayloadView,
    stamp: *mut u64,
) -> mxlStatus {
    guard("mxlFlowReaderGetGrainStamped", || {
        // SAFETY: the crate's contract on pointer arguments.
        unsafe {
            Out::new(stamp, "stamp")?
                .write(read(reader, index, min_slices, timeout_ns, info, payload)?)
        };
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlFlowReaderCheckGrain(
    reader: mxlFlowReader,
    index: u64,
    stamp: u64,
) -> mxlStatus {
    guard("mxlFlowReaderCheckGrain", || {
        Ok(reader::of_grains(&*reader::lookup(reader)?)?
            .stamped(index, stamp)
            .verify()?)
    })
}
