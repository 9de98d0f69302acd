//! Groups, exchanges and steps. Every result is written straight to its output array.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use grainline::Interrupt;
use grainline_collective::{self as collective, Error, Pending, Spec};
use pyo3::prelude::*;

use crate::device::Device;
use crate::error::{Outcome, invalid};
use crate::memory::Memory;
use crate::stream::Stream;
use crate::wait::{duration, in_slices, lock, on_thread};

/// The arrays of one step.
struct Arrays {
    input: Option<Memory>,
    output: Option<Memory>,
    /// The output is registered for this step alone.
    is_temporary: bool,
}

struct Shared {
    group: collective::Group,
    interrupt: Interrupt,
    registered: Mutex<Vec<Memory>>,
    /// Of steps that nobody waits for any more, but that may still be at work on them.
    abandoned: Mutex<Vec<Arrays>>,
}

impl Shared {
    fn sweep(&self, py: Python<'_>) {
        let mut abandoned = lock(py, &self.abandoned);
        let (done, busy): (Vec<_>, _) = abandoned
            .drain(..)
            .partition(|arrays| self.is_done_with(arrays));
        *abandoned = busy;
        // Freeing an array can run Python code, which must not find the lock held.
        drop(abandoned);
        drop(done);
    }

    fn is_done_with(&self, arrays: &Arrays) -> bool {
        match &arrays.output {
            Some(output) if arrays.is_temporary => self.group.deregister(output.region).is_ok(),
            // Nothing tells when a device has read the input, so that stays until the group ends.
            _ => arrays
                .input
                .as_ref()
                .is_none_or(|input| input.region.location().is_none()),
        }
    }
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
            registered: Mutex::default(),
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

    /// `may_wait` says that the exchange may have to be made, which waits for the other ranks.
    fn exchange(
        &self,
        py: Python<'_>,
        terms: (String, String, String, usize, usize),
        device: Option<&Device>,
        may_wait: bool,
    ) -> Outcome<Exchange> {
        let (operation, element, operator, count, root) = terms;
        let mut spec = Spec::new(operation.parse()?, element.parse()?, count)
            .operator(operator.parse()?)
            .root(root);
        if let Some(device) = device {
            spec = spec.device(device.0);
        }
        let find = || self.0.group.cached(&spec);
        let exchange = if may_wait {
            on_thread(py, &self.0.interrupt, find)?
        } else {
            py.detach(find)?
        };
        Ok(Exchange {
            exchange,
            count,
            shared: Arc::clone(&self.0),
        })
    }

    fn register(&self, py: Python<'_>, memory: &Memory) -> Outcome<()> {
        self.0.sweep(py);
        // SAFETY: the list keeps it valid until it is deregistered or the group has gone.
        unsafe { self.0.group.register(memory.writable()?) }?;
        lock(py, &self.0.registered).push(memory.clone());
        Ok(())
    }

    fn deregister(&self, py: Python<'_>, memory: &Memory) -> Outcome<()> {
        let mut registered = lock(py, &self.0.registered);
        let position = registered
            .iter()
            .position(|held| held.region.address() == memory.region.address());
        let position = position.ok_or_else(|| invalid("the array is not registered"))?;
        self.0.group.deregister(memory.region)?;
        let held = registered.swap_remove(position);
        drop((registered, held));
        Ok(())
    }

    fn abort(&self, py: Python<'_>) {
        py.detach(|| self.0.group.abort());
    }

    fn reform(&self, py: Python<'_>, members: Vec<usize>) -> Outcome<Self> {
        let interrupt = self.0.interrupt.clone();
        interrupt.clear();
        Ok(Self::around(
            on_thread(py, &interrupt, || self.0.group.reform(&members))?,
            interrupt,
        ))
    }
}

#[pyclass(frozen, module = "grainline._native")]
pub(crate) struct Exchange {
    // Before `shared`, whose arrays must outlive every step.
    exchange: collective::Exchange,
    count: usize,
    shared: Arc<Shared>,
}

#[pymethods]
impl Exchange {
    fn start(
        &self,
        py: Python<'_>,
        input: Option<&Memory>,
        output: Option<&Memory>,
        stream: Option<&Stream>,
        kernel: Option<(u32, Bound<'_, PyAny>)>,
    ) -> Outcome<Step> {
        let (shared, group) = (&self.shared, &self.shared.group);
        shared.sweep(py);
        let is_pending = |result: &_| matches!(result, Err(Error::TimedOut { .. }));
        let mut loan = in_slices(
            py,
            group.timeout(),
            |slice| self.exchange.loan(self.count, slice),
            is_pending,
        )??;
        if let Some(stream) = stream {
            loan.after(&stream.0)?;
        }
        if let Some((parts, launch)) = kernel {
            launch.call1((crate::grains::bytes_of(loan.kernel_writer(parts)?),))?;
        } else if let Some(input) = input {
            // SAFETY: the step keeps the input until it has ended.
            py.detach(|| unsafe { loan.copy_from(input.region) })?;
        }
        let mut arrays = Arrays {
            input: input.cloned(),
            output: output.cloned(),
            is_temporary: false,
        };
        let started = (|| {
            if let Some(region) = output.map(Memory::writable).transpose()? {
                let (start, end) = (region.address(), region.address() + region.len() as u64);
                let covers = |held: &Memory| {
                    held.region.address() <= start
                        && end <= held.region.address() + held.region.len() as u64
                };
                if !region.is_empty() && !lock(py, &shared.registered).iter().any(covers) {
                    // SAFETY: `arrays` keeps it valid until it has been deregistered.
                    unsafe { group.register(region) }
                        .map_err(|_| invalid("the output overlaps one that is in use"))?;
                    arrays.is_temporary = true;
                }
                loan.output(region)?;
            }
            Outcome::Ok(py.detach(|| loan.start())?)
        })();
        match started {
            Ok(pending) => Ok(Step {
                work: Mutex::new(Some((pending, arrays))),
                shared: Arc::clone(shared),
            }),
            Err(failure) => {
                lock(py, &shared.abandoned).push(arrays);
                Err(failure)
            }
        }
    }
}

#[pyclass(frozen, module = "grainline._native")]
pub(crate) struct Step {
    work: Mutex<Option<(Pending, Arrays)>>,
    shared: Arc<Shared>,
}

#[pymethods]
impl Step {
    /// After a timeout or a signal the step is still in flight, and this can be called again.
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> Outcome<()> {
        let mut work = lock(py, &self.work);
        let Some((pending, _)) = &mut *work else {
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
        drop(work);
        if let Some((
            _,
            Arrays {
                output: Some(output),
                is_temporary: true,
                ..
            },
        )) = &finished
        {
            self.shared.group.deregister(output.region)?;
        }
        Ok(())
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        if let Some((pending, arrays)) = self.work.get_mut().ok().and_then(Option::take) {
            drop(pending);
            Python::attach(|py| lock(py, &self.shared.abandoned).push(arrays));
        }
    }
}
