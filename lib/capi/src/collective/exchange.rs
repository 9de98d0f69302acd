//! Exchanges, whose loan and steps C knows by number.

use std::ffi::c_void;
use std::time::Duration;

use grainline::payload::{Device, KernelWriter as mxlKernelWriter, Region, Stream};
use grainline_collective::{Exchange, Loan, Pending};
use parking_lot::{Mutex, MutexGuard};

use super::config::{mxlAlgorithm, mxlExchangeConfig, number_of};
use super::fault::invalid;
use super::group::{self, mxlGroup};
use crate::error::{Failure, Outcome, guard};
use crate::gpu::{self, mxlStream};
use crate::handle::{Handle, Kind, Pinned, Table};
use crate::pointer::{self, Out};
use crate::status::*;

/// No exchange is deeper.
const STEPS: usize = 32;

#[allow(
    clippy::large_enum_variant,
    reason = "a box would allocate in every step"
)]
enum Step {
    Pending(Pending),
    Done(grainline_collective::Outcome),
}

pub struct OpenExchange {
    exchange: Exchange,
    device: Option<Device>,
    /// With its count.
    loan: Mutex<Option<(Loan, usize)>>,
    /// A lock each, so that a wait for one step holds up no other.
    steps: [Mutex<Option<Step>>; STEPS],
}

pub type mxlExchange = Handle<OpenExchange>;

static EXCHANGES: Table<OpenExchange> = Table::new(Kind::Exchange);
const NO_EXCHANGE: Failure =
    Failure::fixed(MXL_ERR_INVALID_ARG, "the handle is not a live exchange");
const NO_LOAN: Failure = Failure::fixed(MXL_ERR_INVALID_STATE, "the exchange has no loan out");

#[repr(C)]
pub struct mxlExchangeInfo {
    algorithm: mxlAlgorithm,
    inputSize: usize,
    outputSize: usize,
}

#[repr(C)]
pub struct mxlResultPart {
    data: *const c_void,
    offset: usize,
    size: usize,
}

fn lookup(exchange: mxlExchange) -> Outcome<Pinned<OpenExchange>> {
    EXCHANGES.get(exchange).ok_or(NO_EXCHANGE)
}

/// # Safety
/// The crate's contract on pointer arguments, and the stream is alive during the call.
unsafe fn optional_stream(stream: *const mxlStream) -> Outcome<Option<Stream>> {
    // SAFETY: passed on to the caller.
    (!stream.is_null())
        .then(|| unsafe { gpu::borrow(stream) })
        .transpose()
}

impl OpenExchange {
    fn region(&self, address: *const c_void, len: usize) -> Outcome<Region> {
        Ok(
            match self.device.filter(|_| len > 0 && !address.is_null()) {
                Some(device) => (device.region_at(address as u64, len))
                    .map_err(grainline_collective::Error::from)?,
                None => Region::host(address.cast(), len),
            },
        )
    }

    /// Takes the loan, unless it refuses the output or the stream.
    fn take_loan(&self, output: *mut c_void, stream: Option<Stream>) -> Outcome<Loan> {
        let mut loaned = self.loan.lock();
        let (loan, count) = loaned.as_mut().ok_or(NO_LOAN)?;
        stream.map_or(Ok(()), |stream| loan.after(&stream))?;
        if !output.is_null() {
            loan.output(self.region(output, self.exchange.output_len(*count)?)?)?;
        }
        loaned.take().map(|(loan, _)| loan).ok_or(NO_LOAN)
    }

    fn keep(&self, number: u64, step: Step) {
        *self.steps[number as usize % STEPS].lock() = Some(step);
    }

    /// The place of a step that has been started and not released.
    fn step(&self, number: u64) -> Outcome<MutexGuard<'_, Option<Step>>> {
        let place = self.steps[number as usize % STEPS].lock();
        match &*place {
            Some(Step::Pending(pending)) if pending.step() == number => Ok(place),
            Some(Step::Done(outcome)) if outcome.step() == number => Ok(place),
            _ => Err(invalid(format_args!(
                "step {number} has not been started, or has been released"
            ))),
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlCreateExchange(
    group: mxlGroup,
    config: *const mxlExchangeConfig,
    exchange: *mut mxlExchange,
) -> mxlStatus {
    guard("mxlCreateExchange", || {
        // SAFETY: the crate's contract on pointer arguments.
        let (out, (spec, device)) = unsafe {
            (
                Out::new(exchange, "exchange")?,
                pointer::input(config, "config")?.read()?,
            )
        };
        let exchange = group::lookup(group)?.exchange(&spec)?;
        out.write(EXCHANGES.insert(OpenExchange {
            exchange,
            device,
            loan: Mutex::default(),
            steps: Default::default(),
        })?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlReleaseExchange(exchange: mxlExchange) -> mxlStatus {
    guard("mxlReleaseExchange", || {
        EXCHANGES.remove(exchange).map(drop).ok_or(NO_EXCHANGE)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlExchangeGetInfo(
    exchange: mxlExchange,
    count: usize,
    info: *mut mxlExchangeInfo,
) -> mxlStatus {
    guard("mxlExchangeGetInfo", || {
        // SAFETY: the crate's contract on pointer arguments.
        let (info, open) = (unsafe { Out::new(info, "info") }?, lookup(exchange)?);
        info.write(mxlExchangeInfo {
            algorithm: number_of(open.exchange.algorithm()),
            inputSize: open.exchange.input_len(count)?,
            outputSize: open.exchange.output_len(count)?,
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlExchangeAbort(exchange: mxlExchange) -> mxlStatus {
    guard("mxlExchangeAbort", || {
        lookup(exchange).map(|open| open.exchange.abort())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlExchangeLoan(
    exchange: mxlExchange,
    count: usize,
    timeoutNs: u64,
    input: *mut *mut c_void,
) -> mxlStatus {
    guard("mxlExchangeLoan", || {
        // SAFETY: the crate's contract on pointer arguments.
        let (input, open) = (unsafe { Out::new(input, "input") }?, lookup(exchange)?);
        let loan = open.exchange.loan(count, Duration::from_nanos(timeoutNs))?;
        input.write(loan.region().address() as *mut c_void);
        *open.loan.lock() = Some((loan, count));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlExchangeCancelLoan(exchange: mxlExchange) -> mxlStatus {
    guard("mxlExchangeCancelLoan", || {
        lookup(exchange)?
            .loan
            .lock()
            .take()
            .map(drop)
            .ok_or(NO_LOAN)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlExchangeGetKernelWriter(
    exchange: mxlExchange,
    parts: u32,
    handle: *mut mxlKernelWriter,
) -> mxlStatus {
    guard("mxlExchangeGetKernelWriter", || {
        // SAFETY: the crate's contract on pointer arguments.
        let (handle, open) = (unsafe { Out::new(handle, "handle") }?, lookup(exchange)?);
        let mut loaned = open.loan.lock();
        handle.write(loaned.as_mut().ok_or(NO_LOAN)?.0.kernel_writer(parts)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlExchangeStart(
    exchange: mxlExchange,
    output: *mut c_void,
    stream: *const mxlStream,
    step: *mut u64,
) -> mxlStatus {
    guard("mxlExchangeStart", || {
        // SAFETY: the crate's contract on pointer arguments.
        let (step, stream) = unsafe { (Out::new(step, "step")?, optional_stream(stream)?) };
        let open = lookup(exchange)?;
        let pending = open.take_loan(output, stream)?.start()?;
        step.write(pending.step());
        open.keep(pending.step(), Step::Pending(pending));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlExchangeWait(
    exchange: mxlExchange,
    step: u64,
    timeoutNs: u64,
    partCount: *mut usize,
) -> mxlStatus {
    guard("mxlExchangeWait", || {
        let open = lookup(exchange)?;
        let mut place = open.step(step)?;
        if let Some(Step::Pending(pending)) = &mut *place {
            *place = Some(Step::Done(pending.wait(Duration::from_nanos(timeoutNs))?));
        }
        // SAFETY: the crate's contract on pointer arguments.
        let count = unsafe { Out::optional(partCount) };
        if let (Some(Step::Done(outcome)), Some(count)) = (&*place, count) {
            count.write(outcome.parts().len());
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlExchangeRunLoan(
    exchange: mxlExchange,
    output: *mut c_void,
    stream: *const mxlStream,
    step: *mut u64,
    partCount: *mut usize,
) -> mxlStatus {
    guard("mxlExchangeRunLoan", || {
        // SAFETY: the crate's contract on pointer arguments.
        let (step, count, stream) = unsafe {
            (
                Out::new(step, "step")?,
                Out::optional(partCount),
                optional_stream(stream)?,
            )
        };
        let open = lookup(exchange)?;
        let outcome = open.take_loan(output, stream)?.run()?;
        step.write(outcome.step());
        count.inspect(|count| count.write(outcome.parts().len()));
        open.keep(outcome.step(), Step::Done(outcome));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlExchangeGetPart(
    exchange: mxlExchange,
    step: u64,
    index: usize,
    part: *mut mxlResultPart,
) -> mxlStatus {
    guard("mxlExchangeGetPart", || {
        // SAFETY: the crate's contract on pointer arguments.
        let (out, open) = (unsafe { Out::new(part, "part") }?, lookup(exchange)?);
        let Some(Step::Done(outcome)) = &*open.step(step)? else {
            return Err(Failure::fixed(
                MXL_ERR_INVALID_STATE,
                "the step has not been waited for",
            ));
        };
        let part = outcome
            .parts()
            .nth(index)
            .ok_or_else(|| invalid(format_args!("the result has no part {index}")))?;
        out.write(mxlResultPart {
            data: part.region.address() as *const c_void,
            offset: part.offset,
            size: part.region.len(),
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlExchangeReleaseStep(
    exchange: mxlExchange,
    step: u64,
    stream: *const mxlStream,
) -> mxlStatus {
    guard("mxlExchangeReleaseStep", || {
        // SAFETY: the crate's contract on pointer arguments.
        let (stream, open) = (unsafe { optional_stream(stream) }?, lookup(exchange)?);
        if let (Some(Step::Done(outcome)), Some(stream)) = (open.step(step)?.take(), stream) {
            outcome.release_after(&stream)?;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlExchangeRun(
    exchange: mxlExchange,
    count: usize,
    input: *const c_void,
    output: *mut c_void,
    stream: *const mxlStream,
) -> mxlStatus {
    guard("mxlExchangeRun", || {
        let open = lookup(exchange)?;
        let input = open.region(input, open.exchange.input_len(count)?)?;
        let output = open.region(output, open.exchange.output_len(count)?)?;
        // SAFETY: the crate's contract on pointer arguments; a NULL that has bytes is refused.
        unsafe {
            Ok(open.exchange.run_regions(
                count,
                input,
                output,
                optional_stream(stream)?.as_ref(),
            )?)
        }
    })
}
