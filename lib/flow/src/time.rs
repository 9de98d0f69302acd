//! The TAI clock, in nanoseconds since the epoch, from which every index is derived.

use rustix::time::Timespec;

pub(crate) const NANOS_PER_SECOND: u64 = 1_000_000_000;

#[inline]
fn read(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid for writing. The call cannot fail for the clocks used here.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * NANOS_PER_SECOND + time.tv_nsec as u64
}

pub(crate) fn timespec(nanos: u64) -> Timespec {
    Timespec {
        tv_sec: (nanos / NANOS_PER_SECOND) as i64,
        tv_nsec: (nanos % NANOS_PER_SECOND) as _,
    }
}

/// The kernel's `CLOCK_TAI`, taken as it is. See [`tai_offset`].
#[inline]
pub fn now() -> u64 {
    read(libc::CLOCK_TAI)
}

/// Sleeps until [`now`] reaches `timestamp`. [`Interrupt::sleep`](crate::Interrupt::sleep) is the
/// form that another thread can end.
pub fn sleep_until(timestamp: u64) {
    let Timespec { tv_sec, tv_nsec } = timespec(timestamp);
    let until = libc::timespec { tv_sec, tv_nsec };
    // SAFETY: `until` is a valid time, and an absolute sleep reports no remainder.
    while unsafe {
        libc::clock_nanosleep(
            libc::CLOCK_TAI,
            libc::TIMER_ABSTIME,
            &until,
            std::ptr::null_mut(),
        )
    } == libc::EINTR
    {}
}

/// The seconds by which the kernel's TAI clock leads UTC.
///
/// It is 0 until a time service sets it. Such a host's indices are then off against a host where
/// it is set. Grainline never corrects that.
pub fn tai_offset() -> i32 {
    let lead = read(libc::CLOCK_TAI) as i64 - read(libc::CLOCK_REALTIME) as i64;
    (lead as f64 / NANOS_PER_SECOND as f64).round() as i32
}

/// MXL's time-to-index formula for any rational; [`Rate`](crate::Rate) is the usual way to it.
/// `None` on overflow or a zero denominator.
pub fn index_at(numerator: i64, denominator: i64, timestamp: i128) -> Option<i128> {
    let scale = i128::from(denominator) * i128::from(NANOS_PER_SECOND);
    timestamp
        .checked_mul(numerator.into())?
        .checked_add(scale / 2)?
        .checked_div(scale)
}

/// MXL's index-to-time formula for any rational; [`Rate`](crate::Rate) is the usual way to it.
/// `None` on overflow or a zero numerator.
pub fn time_of(numerator: i64, denominator: i64, index: i128) -> Option<i128> {
    let scale = i128::from(denominator) * i128::from(NANOS_PER_SECOND);
    index
        .checked_mul(scale)?
        .checked_add((numerator / 2).into())?
        .checked_div(numerator.into())
}

/// Nanoseconds on the clock that deadlines use.
#[inline]
pub(crate) fn monotonic() -> u64 {
    read(libc::CLOCK_MONOTONIC)
}

/// [`monotonic`] as of the last timer tick, at a fraction of the cost.
#[inline]
pub(crate) fn monotonic_coarse() -> u64 {
    read(libc::CLOCK_MONOTONIC_COARSE)
}

pub(crate) fn saturating_nanos(duration: std::time::Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}
