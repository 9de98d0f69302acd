//! The first part of a step: its input is on loan to the caller.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use grainline::payload::{Bands, KernelWriter, Region, Stream};

use super::Exchange;
use super::handle::Handle;
use super::memory::PrivateBuffer;
use super::outcome::{Outcome, Pending};
use super::processor::Processor;
use super::state::State;
use super::step_table::{SlotState, Step};
use super::waiting::{Attempt, Blocker, Waiter};
use crate::error::{Error, Result, require};
use crate::plan::INPUT;
use crate::scalar::{self, Scalar};

const HAS_STEP: &str = "a loan has its step until it is consumed";

/// The slot that this rank's next input goes into. Dropping it cancels the step.
///
/// The slot holds an earlier step's bytes until it is filled.
#[must_use]
pub struct Loan {
    /// Taken when the step starts.
    step: Option<Box<Step>>,
    region: Region,
    /// The limit if the step is run as a blocking call.
    run_timeout: Duration,
    handle: Arc<Handle>,
}

impl Loan {
    pub(super) fn take(exchange: &Exchange, count: usize, timeout: Duration) -> Result<Self> {
        let handle = &exchange.handle;
        let state = &*handle.state;
        state.check()?;
        let (number, schedule, spare) = {
            let mut steps = state.steps.lock();
            let schedule = steps.schedule(&state.config, count)?;
            if std::mem::replace(&mut steps.loaned, true) {
                let why = "the exchange has a loan out already; start it or drop it first";
                return Err(Error::Busy(why));
            }
            (steps.started, schedule, steps.boxes.pop())
        };
        let (slot, len) = (state.control.slot(number), schedule.plan.lengths[INPUT]);
        let region = state.flows.region(state.config.own(INPUT), slot, 0, len);
        let step = Step {
            number,
            slot,
            call: exchange.call,
            schedule,
            grain: None,
            awaits_fill: false,
            bands: None,
            input: None,
            output: None,
            window: None,
            registration: None,
            scratch: None,
            joined: None,
        };
        let step = match spare {
            Some(mut spare) => {
                *spare = step;
                spare
            }
            None => Box::new(step),
        };
        let mut loan = Self {
            step: Some(step),
            region,
            run_timeout: exchange.timeout,
            handle: Arc::clone(handle),
        };
        let open = || open_input(state, number);
        loan.step().grain = state.wait(number, timeout, Waiter::Caller, open)?;
        Ok(loan)
    }

    pub(super) fn step(&mut self) -> &mut Step {
        self.step.as_mut().expect(HAS_STEP)
    }

    /// The memory to fill. It is empty on a rank that gives no input.
    pub fn region(&self) -> Region {
        self.region
    }

    /// The elements to fill, if they are in host memory.
    pub fn as_mut<T: Scalar>(&mut self) -> Result<&mut [T]> {
        let elements = scalar::elements(self.handle.state.config.spec.element, self.region)?;
        // SAFETY: the slot is open, so no rank reads it, and only this loan writes it.
        Ok(unsafe { &mut *elements })
    }

    /// Makes the step wait for what is on `stream` now, such as the kernel that fills the loan.
    ///
    /// This does not block. Call it before [`Self::copy_from`] if the stream writes that input.
    pub fn after(&mut self, stream: &Stream) -> Result<()> {
        let (Some(gpu), Some(step)) = (&self.handle.state.gpu, &mut self.step) else {
            let why = "the exchange is in host memory, and has no use for a stream";
            return Err(Error::Invalid(why.into()));
        };
        // An event would take a turn on a device that processes share.
        if stream.is_idle()? {
            return Ok(());
        }
        if std::mem::replace(&mut step.awaits_fill, true) {
            stream.wait_for(&gpu.filled[step.slot])?;
        }
        Ok(stream.record(&gpu.filled[step.slot])?)
    }

    /// Lets a running kernel start the step, by marking `parts` parts of band 0 as it fills the loan.
    ///
    /// Launch the kernel with the handle, and call [`Self::start`] or [`Self::run`] with no
    /// [`Self::after`]. If a mark never comes, the step times out and nothing is sent.
    pub fn kernel_writer(&mut self, parts: u32) -> Result<KernelWriter> {
        let config = &self.handle.state.config;
        let count = self.region.len() / config.spec.element.size();
        let payload = match (config.spec.device, config.callers_device) {
            (None, Some(device)) => device.map_host(self.region)?,
            _ => self.region,
        };
        let bands = Bands::new(payload, count as u64, 1, parts)?;
        Ok(self.step().bands.insert(bands).handle())
    }

    /// Fills the loan from memory of the same length.
    ///
    /// # Safety
    ///
    /// `input` is valid and nobody writes it during the call or, if the exchange is on a device,
    /// until the step has completed or failed or the loan is dropped.
    pub unsafe fn copy_from(&mut self, input: Region) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.fill(input, false) }
    }

    /// As [`Self::copy_from`]. If this rank reads its input `in_place`, only what others read is copied.
    ///
    /// # Safety
    ///
    /// The same. In place, nobody writes `input` until the step has completed or failed.
    pub(super) unsafe fn fill(&mut self, input: Region, in_place: bool) -> Result<()> {
        self.check_buffer("input", input, self.region.len())?;
        let (state, step) = (&self.handle.state, self.step.as_mut().expect(HAS_STEP));
        step.input = in_place.then_some(input);
        let whole = 0..self.region.len();
        let ranges = match in_place {
            true => &step.schedule.shared_input,
            false => std::slice::from_ref(&whole),
        };
        let len = ranges.iter().map(ExactSizeIterator::len).sum();
        if len == 0 {
            return Ok(());
        }
        if let Some(gpu) = &state.gpu
            && std::mem::replace(&mut step.awaits_fill, true)
        {
            gpu.input.wait_for(&gpu.filled[step.slot])?;
        }
        let block = step.window.map_or(usize::MAX, |window| window.len);
        let copy = |on: Processor| {
            for Range { mut start, end } in ranges.iter().cloned() {
                while start < end {
                    let len = (end - start).min(block - start % block);
                    let (to, from) = (self.region.slice(start, len), step.slice(input, start, len));
                    // SAFETY: the slot is open, and the caller vouches for the input.
                    unsafe { on.copy(to, from) }?;
                    start += len;
                }
            }
            Ok(())
        };
        let Some(gpu) = &state.gpu else {
            return state.stores[INPUT].write(len, copy);
        };
        copy(Processor::Device(&gpu.input))?;
        Ok(gpu.input.record(&gpu.filled[step.slot])?)
    }

    fn check_buffer(&self, what: &str, buffer: Region, len: usize) -> Result<()> {
        let (state, window) = (
            &self.handle.state,
            self.step.as_ref().and_then(|it| it.window),
        );
        let due = window.map_or(len, |window| len / window.len * window.block);
        let (element, address, len) = (state.config.spec.element, buffer.address(), buffer.len());
        require!(
            len == due,
            "this rank's {what} has {due} bytes in this step, not {len}"
        );
        require!(
            len == 0 || address != 0 && address.is_multiple_of(element.size() as u64),
            "the {what} at {address:#x} is not aligned for {element}"
        );
        require!(
            len == 0 || buffer.location().is_none() || state.gpu.is_some(),
            "the {what} is on a device, and the exchange in host memory"
        );
        Ok(())
    }

    /// Has the result written to `output`, which lies inside a buffer given to
    /// [`Group::register`](crate::Group::register).
    pub fn output(&mut self, output: Region) -> Result<()> {
        let registration = (!output.is_empty())
            .then(|| self.handle.registered.hold(output))
            .transpose()?;
        // SAFETY: a registered buffer stays valid while it is held.
        unsafe { self.write_to(output) }?;
        self.step().registration = registration;
        Ok(())
    }

    /// Has the result written to `output`, which need not be registered.
    ///
    /// # Safety
    ///
    /// `output` is valid, and nobody else uses it, until [`Exchange::has_finished`] says so of the
    /// step or the exchange is dropped.
    pub unsafe fn write_to(&mut self, output: Region) -> Result<()> {
        let len = self.step().schedule.plan.output_len;
        self.check_buffer("output", output, len)?;
        self.step().output = Some(output);
        Ok(())
    }

    /// Starts the step and returns at once. A thread of the exchange carries it on.
    pub fn start(self) -> Result<Pending> {
        let (pending, has_work) = self.submit()?;
        if has_work {
            pending.handle.delegate()?;
        }
        Ok(pending)
    }

    /// Runs the step on this thread, within the exchange's timeout.
    pub fn run(self) -> Result<Outcome> {
        let timeout = self.run_timeout;
        let (mut pending, _) = self.submit()?;
        pending
            .wait(timeout)
            .map_err(|error| pending.handle.state.fail(error))
    }

    /// Runs the step on this thread, and writes the result straight to `output`.
    pub fn run_into<T: Scalar>(mut self, output: &mut [T]) -> Result<()> {
        scalar::check::<T>(self.handle.state.config.spec.element)?;
        // SAFETY: the borrow lasts until `run` has completed the step or ended the exchange.
        unsafe { self.write_to(scalar::region_of_mut(output)) }?;
        self.run().map(drop)
    }

    /// Publishes the input and queues the step. Also says whether it involves more than waiting.
    pub(super) fn submit(mut self) -> Result<(Pending, bool)> {
        let (state, step) = (&*self.handle.state, self.step.as_mut().expect(HAS_STEP));
        let (plan, number, slot) = (&step.schedule.plan, step.number, step.slot);
        let direct = (step.output).is_some_and(|it| it.location() == state.config.spec.device);
        let mut needs_scratch = plan.computes && !direct;
        if let Some(shares) = plan.shares.as_ref().filter(|_| step.output.is_none()) {
            step.joined = state.flows.joined(&state.config.routes, shares, slot);
            needs_scratch = step.joined.is_none();
        }
        if needs_scratch && plan.output_len > 0 {
            let spare = state.steps.lock().spare.pop();
            step.scratch = Some(spare.map_or_else(|| PrivateBuffer::result(&state.config), Ok)?);
        }
        let only_waits = plan.only_lends
            && step.destination().is_none()
            && state.gpu.is_none()
            && state.transfers.is_empty();
        state.check()?;
        if state.gpu.is_none() {
            let grain = step.grain.take();
            (state.publish(step, INPUT, grain)).map_err(|error| state.fail(error))?;
        }
        let mut steps = state.steps.lock();
        // Checked under the lock, so that a step is never queued after the end has cleared up.
        state.check()?;
        steps.slots[slot] = SlotState::Started(self.step.take().expect(HAS_STEP));
        (steps.started, steps.loaned) = (number + 1, false);
        (state.control.own().started).store(number + 1, Ordering::Relaxed);
        drop(steps);
        Ok((Pending::new(Arc::clone(&self.handle), number), !only_waits))
    }
}

/// Takes the input slot for `step`, once this rank and its readers are done with it.
fn open_input(state: &State, step: u64) -> Attempt<Option<grainline::GrainLoan>> {
    const FULL: &str =
        "as many steps as the depth are in flight or held; wait for the oldest and drop it";
    let mut steps = state.steps.lock();
    let draining = state.retire_drained(&mut steps)?;
    let slot = state.control.slot(step);
    match steps.slots[slot] {
        SlotState::Free => {}
        SlotState::Draining(_) if draining => return Err(Blocker::Device.into()),
        _ if steps.abandoned[slot] => return Err(Blocker::Unretired(step).into()),
        _ => return Err(Error::Busy(FULL).into()),
    }
    drop(steps);
    state.open(INPUT, step)
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Some(mut step) = self.step.take() else {
            return;
        };
        let state = &self.handle.state;
        if let Some(gpu) = state.gpu.as_ref().filter(|_| step.awaits_fill) {
            let _ = gpu.filled[step.slot].wait(state.peers.settings.timeout);
        }
        (step.grain, step.bands, step.registration) = (None, None, None);
        let mut steps = state.steps.lock();
        steps.recycle(step);
        steps.loaned = false;
    }
}
