//! Waiting with the GIL released, and without going deaf to Ctrl-C.
//!
//! Python runs signal handlers only on its main thread and only with the GIL, so a wait must come
//! back for it every so often.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use grainline::payload::DeviceError;
use grainline::{Error, Interrupt};
use pyo3::prelude::*;
use pyo3::sync::MutexExt;

use crate::error::{Failure, Outcome, invalid};

const SLICE: Duration = Duration::from_millis(50);

/// `None` and infinity mean no limit.
pub(crate) fn duration(seconds: Option<f64>) -> Outcome<Duration> {
    match seconds {
        None => Ok(Duration::MAX),
        Some(seconds) if seconds >= 0.0 => {
            Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
        }
        Some(seconds) => Err(invalid(format!(
            "a timeout is a number of seconds from 0 up, not {seconds}"
        ))),
    }
}

/// Repeats a wait that can be taken up again, for as long as `is_pending` and `timeout` say.
pub(crate) fn in_slices<T: Send>(
    py: Python<'_>,
    timeout: Duration,
    mut attempt: impl FnMut(Duration) -> T + Send,
    is_pending: impl Fn(&T) -> bool,
) -> PyResult<T> {
    let began = Instant::now();
    loop {
        let left = timeout.saturating_sub(began.elapsed());
        let result = py.detach(|| attempt(left.min(SLICE)));
        if left <= SLICE || !is_pending(&result) {
            return Ok(result);
        }
        py.check_signals()?;
    }
}

/// [`in_slices`] for a wait on a flow or a device.
pub(crate) fn until_done<T: Send>(
    py: Python<'_>,
    seconds: Option<f64>,
    attempt: impl FnMut(Duration) -> grainline::Result<T> + Send,
) -> Outcome<T> {
    let is_pending = |result: &_| {
        matches!(
            result,
            Err(Error::TooEarly { .. } | Error::Device(DeviceError::TimedOut))
        )
    };
    Ok(in_slices(py, duration(seconds)?, attempt, is_pending)??)
}

/// Runs a wait that cannot be taken up again on another thread. A signal raises `interrupt` to end it.
pub(crate) fn on_thread<T: Send, E: Send + Into<Failure>>(
    py: Python<'_>,
    interrupt: &Interrupt,
    work: impl FnOnce() -> Result<T, E> + Send,
) -> Outcome<T> {
    let mut signal = Ok(());
    let result = py.detach(|| {
        std::thread::scope(|scope| {
            let (running, ended) = channel::<()>();
            let worker = scope.spawn(move || (work(), drop(running)).0);
            while ended.recv_timeout(SLICE) == Err(RecvTimeoutError::Timeout) {
                signal = Python::attach(|py| py.check_signals());
                if signal.is_err() {
                    interrupt.raise();
                    break;
                }
            }
            worker
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    });
    signal?;
    result.map_err(Into::into)
}

/// Takes a lock whose holder may be waiting for the GIL.
pub(crate) fn lock<'a, T>(py: Python<'_>, mutex: &'a Mutex<T>) -> MutexGuard<'a, T> {
    mutex
        .lock_py_attached(py)
        .unwrap_or_else(PoisonError::into_inner)
}
