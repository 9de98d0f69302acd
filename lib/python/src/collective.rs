//! Groups, exchanges and steps. Every result is written straight to its output array.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use grainline::Interrupt;
use grainline::payload::Region;
use grainline_collective::{
    self as collective, Element, Error, Exchange, Operation, Pending, Spec,
};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::device::Device;
use crate::error::{Outcome, invalid};
use crate::operand::Operand;
use crate::stream::Stream;
use crate::wait::{duration, in_slices, lock, on_thread};

/// A call as the package gives it: the operation, input, output, operator, root and stream.
type Call<'a, 'py> = (
    &'a str,
    Option<Bound<'py, PyAny>>,
    Option<Bound<'py, PyAny>>,
    Option<&'a str>,
    usize,
    Bound<'py, PyAny>,
);

/// What a call does, and its arrays.
struct Work {
    spec: Spec,
    /// The input and the output.
    regions: [Region; 2],
    arrays: [Option<Operand>; 2],
    stream: Option<Py<Stream>>,
}

struct Shared {
    group: collective::Group,
    interrupt: Interrupt,
    // After the group, which also holds their exchanges.
    abandoned: Mutex<Abandoned>,
}

/// Steps that nobody waits for any more, but that may still use their arrays.
#[derive(Default)]
struct Abandoned(Vec<(u64, Exchange, Work)>);

impl Drop for Abandoned {
    fn drop(&mut self) {
        // Steps may share an exchange, so no array goes before every exchange has.
        drop(Vec::from_iter(
            self.0.drain(..).map(|(.., work)| work.arrays),
        ));
    }
}

impl Shared {
    fn sweep(&self, py: Python<'_>) {
        let mut abandoned = lock(py, &self.abandoned);
        if !abandoned.0.is_empty() {
            let is_done =
                |(step, exchange, _): &mut (u64, Exchange, _)| exchange.has_finished(*step);
            let done: Vec<_> = abandoned.0.extract_if(.., is_done).collect();
            // Freeing an array can run Python code, which must not find the lock held.
            drop((abandoned, done));
        }
    }

    /// Makes an exchange on another thread, so that a signal can end the wait for the other ranks.
    fn make(&self, spec: &Spec) -> Outcome<Exchange> {
        Python::attach(|py| on_thread(py, &self.interrupt, || self.group.cached(spec)))
    }

    fn prepare(&self, py: Python<'_>, call: Call<'_, '_>) -> Outcome<Work> {
        static BORROW: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        self.sweep(py);
        let (operation, input, output, operator, root, stream) = call;
        let is_in_place = matches!((&input, &output), (Some(a), Some(b)) if a.is(b));
        let operand = |array: Option<_>| array.map(|array| Operand::of(&array, &stream));
        let input = operand(input).transpose()?;
        let output = operand(output.filter(|_| !is_in_place)).transpose()?;
        let operands = [&input, if is_in_place { &input } else { &output }].map(Option::as_ref);
        let mut spec = specify(operation.parse()?, operands, self.group.size())?.root(root);
        if let Some(operator) = operator {
            spec = spec.operator(operator.parse()?);
        }
        let nothing = Region::host(std::ptr::dangling::<u64>().cast(), 0);
        let regions = operands.map(|operand| operand.map_or(nothing, |operand| operand.region));
        let device = regions.iter().find_map(Region::location);
        let borrow = |device| {
            let borrow = BORROW.import(py, "grainline._streams", "borrow")?;
            PyResult::Ok(borrow.call1((Device(device), &stream))?.extract()?)
        };
        let stream = device.map(borrow).transpose()?;
        let spec = (device.into_iter()).fold(spec, |spec, device| spec.device(device).allow_host());
        Ok(Work {
            spec,
            regions,
            arrays: [input, output],
            stream,
        })
    }
}

/// What an operation on these arrays is, among `ranks` ranks. Only a fold looks inside the bytes.
fn specify(
    operation: Operation,
    [input, output]: [Option<&Operand>; 2],
    ranks: usize,
) -> Outcome<Spec> {
    let Some(first) = input.or(output) else {
        return Ok(Spec::new(operation, Element::U8, 0));
    };
    if let Some(output) = output {
        if output.read_only {
            return Err(invalid("the output is read-only"));
        }
        if output.element != first.element {
            let (given, wanted) = (first.type_name(), output.type_name());
            let message = format!("the input holds {given} but the output {wanted}");
            return Err(invalid(message));
        }
    }
    let element = match &first.element {
        _ if !operation.folds() => Element::U8,
        Ok(element) => *element,
        Err(name) => {
            let names = Element::ALL.map(|element| element.to_string()).join(", ");
            return Err(invalid(format!("{operation} takes {names}, not {name}")));
        }
    };
    use Operation::{AllToAll, ReduceScatter, Scatter};
    let is_split = input.is_some() && matches!(operation, Scatter | AllToAll | ReduceScatter);
    let blocks = if is_split { ranks } else { 1 };
    if blocks > 1 && first.rows.is_none_or(|rows| rows % blocks != 0) {
        return Err(invalid(format!(
            "an array of {} rows cannot be cut into {blocks} blocks along its first axis",
            first.rows.unwrap_or(1)
        )));
    }
    let count = first.region.len() / (blocks * element.size());
    Ok(Spec::new(operation, element, count))
}

#[pyclass(frozen, module = "grainline._native")]
pub(crate) struct Group(Arc<Shared>);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Settings {
    domain: Option<PathBuf>,
    place: Option<(usize, usize)>,
    epoch: Option<u64>,
    rendezvous: Option<String>,
    token: Option<String>,
    token_file: Option<PathBuf>,
    no_auth: bool,
    lanes: Option<usize>,
    timeout: f64,
}

impl Group {
    fn around(group: collective::Group, interrupt: Interrupt) -> Self {
        Self(Arc::new(Shared {
            group,
            interrupt,
            abandoned: Mutex::default(),
        }))
    }
}

#[pymethods]
impl Group {
    #[new]
    fn new(py: Python<'_>, name: &str, settings: Settings) -> Outcome<Self> {
        let interrupt = Interrupt::new();
        let timeout = duration(Some(settings.timeout))?;
        let mut builder = collective::Group::builder(name)
            .timeout(timeout)
            .interrupt(interrupt.clone());
        if let Some(domain) = settings.domain {
            builder = builder.domain(domain);
        }
        if let Some((rank, size)) = settings.place {
            builder = builder.rank(rank, size);
        }
        if let Some(epoch) = settings.epoch {
            builder = builder.epoch(epoch);
        }
        if let Some(address) = settings.rendezvous {
            builder = builder.rendezvous(&address);
        }
        if let Some(token) = settings.token {
            builder = builder.token(&token);
        }
        if let Some(path) = settings.token_file {
            builder = builder.token_file(path);
        }
        if let Some(lanes) = settings.lanes {
            builder = builder.lanes(lanes);
        }
        if settings.no_auth {
            builder = builder.no_auth();
        }
        Ok(Self::around(
            on_thread(py, &interrupt, || builder.join())?,
            interrupt,
        ))
    }

    /// The rank, size, rank on this node and epoch.
    fn fields(&self) -> (usize, usize, usize, u64) {
        let group = &self.0.group;
        (
            group.rank(),
            group.size(),
            group.local_rank(),
            group.epoch(),
        )
    }

    /// Runs a step on this thread, reading the input where it is.
    fn run(&self, py: Python<'_>, call: Call<'_, '_>) -> Outcome<()> {
        let work = self.0.prepare(py, call)?;
        let (make, mut signal) = (|spec: &Spec| self.0.make(spec), Ok(()));
        let stream = work.stream.as_ref().map(|stream| &stream.get().0);
        let mut is_interrupted = || {
            signal = Python::attach(|py| py.check_signals());
            signal.is_err()
        };
        // SAFETY: `work` keeps both arrays for the whole call.
        let result = py.detach(|| unsafe {
            (self.0.group).run_call(&work.spec, work.regions, stream, make, &mut is_interrupted)
        });
        signal?;
        result
    }

    /// With `kernel`, a number of parts and what launches it, the input only gives its shape.
    fn start(
        &self,
        py: Python<'_>,
        call: Call<'_, '_>,
        kernel: Option<(u32, Bound<'_, PyAny>)>,
    ) -> Outcome<Step> {
        let has_output = call.2.is_some();
        let work = self.0.prepare(py, call)?;
        let ([input, output], timeout) = (work.regions, self.0.group.timeout());
        let make = |spec: &Spec| self.0.make(spec);
        let exchange = py.detach(|| self.0.group.exchange_for_call(&work.spec, make))?;
        let take = |slice| exchange.loan(work.spec.max_count(), slice);
        let is_pending = |result: &_| matches!(result, Err(Error::TimedOut { .. }));
        let mut loan = in_slices(py, timeout, take, is_pending)??;
        if has_output {
            // SAFETY: the step keeps `work` until it has finished, or else `abandoned` does.
            unsafe { loan.write_to(output) }?;
        }
        if let Some(stream) = &work.stream {
            loan.after(&stream.get().0)?;
        }
        if let Some((parts, launch)) = kernel {
            launch.call1((crate::grains::bytes_of(loan.kernel_writer(parts)?),))?;
        } else {
            // SAFETY: as above.
            py.detach(|| unsafe { loan.copy_from(input) })?;
        }
        let pending = py.detach(|| loan.start())?;
        Ok(Step {
            work: Mutex::new(Some((pending, exchange, work))),
            shared: Arc::clone(&self.0),
        })
    }

    fn abort(&self, py: Python<'_>) {
        py.detach(|| self.0.group.abort());
    }

    fn end_waits(&self) {
        self.0.interrupt.raise();
    }

    fn reform(&self, py: Python<'_>, members: Vec<usize>) -> Outcome<Self> {
        let interrupt = self.0.interrupt.clone();
        interrupt.clear();
        Ok(Self::around(
            on_thread(py, &interrupt, || self.0.group.reform(&members))?,
            interrupt,
        ))
    }

    fn subgroup(&self, py: Python<'_>, name: &str, members: Vec<usize>) -> Outcome<Self> {
        let interrupt = self.0.interrupt.clone();
        let group = on_thread(py, &interrupt, || self.0.group.subgroup(name, &members))?;
        Ok(Self::around(group, interrupt))
    }
}

#[pyclass(frozen, module = "grainline._native")]
pub(crate) struct Step {
    // The arrays go last, since they must outlive the step.
    work: Mutex<Option<(Pending, Exchange, Work)>>,
    shared: Arc<Shared>,
}

#[pymethods]
impl Step {
    /// After a timeout or a signal the step is still in flight, and this can be called again.
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> Outcome<()> {
        let mut work = lock(py, &self.work);
        let Some((pending, ..)) = &mut *work else {
            return Ok(());
        };
        let is_pending = |result: &_| matches!(result, Err(Error::TimedOut { .. }));
        in_slices(
            py,
            duration(timeout)?,
            |slice| pending.wait(slice).map(drop),
            is_pending,
        )??;
        let finished = work.take();
        drop((work, finished));
        Ok(())
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        if let Some((pending, exchange, work)) = self.work.get_mut().ok().and_then(Option::take) {
            let step = pending.step();
            drop(pending);
            Python::attach(|py| {
                lock(py, &self.shared.abandoned)
                    .0
                    .push((step, exchange, work))
            });
        }
    }
}
