//! Reading grains.

use std::time::Duration;

use grainline::GrainReader;
use grainline::payload::DeviceRing;
use grainline::raw::prefetch_lines;

use crate::call::{Outcome, guard};
use crate::layout::{MXL_GRAIN_VALID_SLICES_ALL as ALL, mxlGrainInfo, mxlPayloadView};
use crate::payload::{DeviceFlow, PayloadOutput};
use crate::pointer::Out;
use crate::reader::{self, mxlFlowReader};
use crate::status::mxlStatus;

/// Every form of read. Gives the grain's stamp.
///
/// # Safety
/// The crate's contract on pointer arguments.
#[inline(never)]
unsafe fn read<P: PayloadOutput>(
    reader: mxlFlowReader,
    index: u64,
    min_slices: u16,
    timeout_ns: u64,
    info: *mut mxlGrainInfo,
    payload: *mut P,
) -> Outcome<u64> {
    // SAFETY: passed on to the caller.
    let (info, payload) = unsafe { (Out::new(info, "grain")?, Out::new(payload, "payload")?) };
    let pinned = reader::lookup(reader)?;
    let reader = reader::of_grains(&pinned)?;
    let timeout = Duration::from_nanos(timeout_ns);
    if let Some(ring) = reader.device_ring() {
        return read_on_device(reader, ring, index, min_slices, timeout, &info, &payload);
    }
    let warm = || {
        prefetch_lines(read::<P> as *const u8, 40);
        prefetch_lines(mxlFlowReaderGetGrain as *const u8, 3);
        prefetch_lines(payload.as_ptr().cast(), 1);
        pinned.warm();
    };
    // SAFETY: an `mxlGrainInfo` has 4096 bytes.
    let (pointer, stamp) =
        unsafe { reader.get_in_place(index, min_slices, timeout, info.as_ptr().cast(), warm) }
            .map_err(reader::read_failure)?;
    payload.write(P::from_host(pointer.cast_mut(), reader.layout()));
    Ok(stamp)
}

#[cold]
#[inline(never)]
fn read_on_device<P: PayloadOutput>(
    reader: &GrainReader,
    ring: &DeviceRing,
    index: u64,
    min_slices: u16,
    timeout: Duration,
    info: &Out<mxlGrainInfo>,
    payload: &Out<P>,
) -> Outcome<u64> {
    let grain = reader
        .get_slices(index, min_slices, timeout)
        .map_err(reader::read_failure)?;
    // SAFETY: an `mxlGrainInfo` has 4096 bytes.
    unsafe { grain.copy_header(info.as_ptr().cast()) };
    let flow = DeviceFlow {
        info: reader.info(),
        layout: reader.layout(),
        ring,
    };
    P::write_device(payload, flow, || grain.region())?;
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
        Ok(reader::of_grains(&*reader::lookup(reader)?)?.verify_stamp(index, stamp)?)
    })
}
