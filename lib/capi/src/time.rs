//! The functions of `time.h`.

use grainline::time::{index_at, now, time_of};

use crate::error::{Failure, Outcome, guard_or};
use crate::layout::{MXL_UNDEFINED_INDEX, mxlRational};
use crate::pointer;

type Formula = fn(i64, i64, i128) -> Option<i128>;

fn convert(formula: Formula, rate: &mxlRational, value: i128) -> Outcome<u64> {
    let usable = rate.numerator != 0 && rate.denominator != 0;
    let result = formula(rate.numerator, rate.denominator, value).filter(|_| usable);
    // As in MXL, a negative result wraps.
    result.map(|result| result as u64).ok_or(Failure::argument(
        "the rate has a zero in it, or is too extreme",
    ))
}

/// # Safety
/// The crate's contract on pointer arguments.
unsafe fn with_rate(
    function: &'static str,
    rate: *const mxlRational,
    body: impl FnOnce(&mxlRational) -> Outcome<u64>,
) -> u64 {
    guard_or(function, MXL_UNDEFINED_INDEX, || {
        // SAFETY: passed on to the caller.
        body(unsafe { pointer::input(rate, "editRate") }?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlGetTime() -> u64 {
    guard_or("mxlGetTime", 0, || Ok(now()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlGetCurrentIndex(rate: *const mxlRational) -> u64 {
    let body = |rate: &_| convert(index_at, rate, now().into());
    // SAFETY: the crate's contract on pointer arguments.
    unsafe { with_rate("mxlGetCurrentIndex", rate, body) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlTimestampToIndex(rate: *const mxlRational, timestamp: u64) -> u64 {
    let body = |rate: &_| convert(index_at, rate, timestamp.cast_signed().into());
    // SAFETY: the crate's contract on pointer arguments.
    unsafe { with_rate("mxlTimestampToIndex", rate, body) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlIndexToTimestamp(rate: *const mxlRational, index: u64) -> u64 {
    let body = |rate: &_| {
        if index == 0 {
            Ok(0)
        } else {
            convert(time_of, rate, index.into())
        }
    };
    // SAFETY: the crate's contract on pointer arguments.
    unsafe { with_rate("mxlIndexToTimestamp", rate, body) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlGetNsUntilIndex(index: u64, rate: *const mxlRational) -> u64 {
    let body = |rate: &_| Ok(convert(time_of, rate, index.into())?.saturating_sub(now()));
    // SAFETY: the crate's contract on pointer arguments.
    unsafe { with_rate("mxlGetNsUntilIndex", rate, body) }
}

/// One call, so that a signal ends it: programs rely on that to stop.
fn sleep(flags: libc::c_int, nanoseconds: u64) {
    let time = libc::timespec {
        tv_sec: (nanoseconds / 1_000_000_000) as _,
        tv_nsec: (nanoseconds % 1_000_000_000) as _,
    };
    // SAFETY: `time` outlives the call, and no remainder is asked for.
    unsafe { libc::clock_nanosleep(libc::CLOCK_TAI, flags, &time, std::ptr::null_mut()) };
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlSleepForNs(nanoseconds: u64) {
    sleep(0, nanoseconds);
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlSleepUntil(timestamp: u64) {
    // Timestamps are signed, so MXL_UNDEFINED_INDEX lies in the past.
    sleep(
        libc::TIMER_ABSTIME,
        timestamp.cast_signed().max(0).cast_unsigned(),
    );
}
