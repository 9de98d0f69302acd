//! One rank's part in timing a case. The programs under `peers/` take the same steps.
//!
//! Each step writes a fresh input, meets the others at a barrier, runs the operation and reads the
//! whole result. All but the barrier is timed, since a form that lends its buffers moves costs
//! into the writing and the reading. A step's time is that of its slowest rank.
//!
//! On a device the writing is not timed, and only a lent result is read, by copying it: the other
//! forms and the peers end with theirs in the caller's buffer too.

use std::time::Duration;

use crate::harness::{allocations, usage};
use anyhow::Result;
use grainline::payload::{Buffer, Device, Region, Stream};
use grainline_collective::{Element, Exchange, Group, Loan, Operation, Operator, Outcome, Spec};
use serde::{Deserialize, Serialize};

use crate::collective::args::{Args, Case, Form};
use crate::collective::check::Check;

/// Untimed steps, which touch every slot of the rings.
pub(crate) const WARM_UP: usize = 10;

/// What a rank fills its input with. These bytes make ordinary numbers of every type.
pub(crate) fn fresh_byte(step: usize, rank: usize) -> u8 {
    0x3c + ((step + rank) % 4) as u8
}

/// Reads every whole word.
pub(crate) fn read_all(bytes: &[u8]) {
    let words = bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes);
    std::hint::black_box(words.fold(0, u64::wrapping_add));
}

/// What a library measured for one case in one round.
#[derive(Serialize, Deserialize)]
pub(crate) struct Timing {
    pub algorithm: String,
    pub steps_us: Vec<f64>,
    /// The processor time of a step, summed over the ranks.
    pub cpu_us: f64,
    #[serde(default)]
    pub allocations: Option<f64>,
}

/// A rank's own buffer.
enum Memory {
    Host(Vec<u8>),
    Device(Buffer),
}

impl Memory {
    fn new(device: Option<Device>, len: usize) -> Result<(Self, Region)> {
        Ok(match device {
            Some(device) => {
                let buffer = device.alloc(len.max(1))?;
                let region = buffer.region().slice(0, len);
                (Self::Device(buffer), region)
            }
            None => {
                // Page-aligned, as in the peers.
                let mut bytes = vec![1; len + 4096];
                let start = bytes.as_ptr().align_offset(4096);
                let region = Region::host(bytes[start..].as_mut_ptr(), len);
                (Self::Host(bytes), region)
            }
        })
    }
}

struct Runner<'a> {
    group: &'a Group,
    case: Case,
    exchange: Exchange,
    /// Present if the case is the group's plain call, which makes exchanges of its own.
    plain: Option<Spec>,
    barrier: &'a Exchange,
    stream: Option<Stream>,
    input: Region,
    output: Region,
}

impl Runner<'_> {
    /// Sets every byte of `to`, or copies `bytes` there.
    fn write(&self, to: Region, byte: u8, bytes: Option<&[u8]>) -> Result<()> {
        // SAFETY: the region is this rank's own buffer or its loan, `bytes` has its length, and
        // the stream is waited for.
        unsafe {
            match (&self.stream, bytes) {
                _ if to.is_empty() => {}
                (Some(stream), Some(bytes)) => {
                    stream.copy(to, Region::host(bytes.as_ptr(), bytes.len()))?
                }
                (Some(stream), None) => stream.fill(to, byte)?,
                (None, Some(bytes)) => {
                    (to.address() as *mut u8).copy_from(bytes.as_ptr(), to.len())
                }
                (None, None) => (to.address() as *mut u8).write_bytes(byte, to.len()),
            }
        }
        Ok(self.stream.as_ref().map_or(Ok(()), Stream::synchronize)?)
    }

    /// Reads the stretch of the result that belongs at `offset`.
    fn read(&self, offset: usize, part: Region) -> Result<()> {
        let to = self.output.slice(offset, part.len());
        // SAFETY: the part is held or is this rank's own buffer, and the stream is waited for.
        unsafe {
            match &self.stream {
                _ if part.is_empty() => {}
                Some(_) if self.case.form != Form::Loaned => {}
                Some(stream) => stream.copy(to, part).and_then(|()| stream.synchronize())?,
                None => read_all(std::slice::from_raw_parts(part.address() as _, part.len())),
            }
        }
        Ok(())
    }

    /// Returns how far `clock` moved from the loan to the release, apart from the barrier.
    fn step(
        &self,
        clock: fn() -> Duration,
        byte: u8,
        bytes: Option<&[u8]>,
        look: impl FnOnce(&Outcome) -> Result<()>,
    ) -> Result<Duration> {
        let (count, form, begun) = (self.case.size.count, self.case.form, clock());
        let loan = (form != Form::Copying).then(|| self.exchange.loan(count, self.group.timeout()));
        let (loan, loaned) = (loan.transpose()?, clock());
        self.write(loan.as_ref().map_or(self.input, Loan::region), byte, bytes)?;
        let preparing = if self.stream.is_none() {
            clock()
        } else {
            loaned
        } - begun;
        self.barrier.run::<u8>(&[], &mut [])?;
        let begun = clock();
        if let Some(mut loan) = loan {
            if form == Form::Registered {
                loan.output(self.output)?;
            }
            let outcome = loan.run()?;
            (outcome.parts()).try_for_each(|part| self.read(part.offset, part.region))?;
            look(&outcome)?;
        } else {
            let (group, buffers) = (self.group, [self.input, self.output]);
            let make = |spec: &Spec| group.cached(spec);
            // SAFETY: both buffers outlive the runner.
            unsafe {
                match &self.plain {
                    Some(spec) => group.run_call(spec, buffers, None, make, &mut || false),
                    None => (self.exchange).run_regions(count, self.input, self.output, None),
                }
            }?;
            self.read(0, self.output)?;
        }
        Ok(preparing + (clock() - begun))
    }

    fn steps(&self, clock: fn() -> Duration, times_us: &mut [f64]) -> Result<()> {
        for (step, time) in times_us.iter_mut().enumerate() {
            let byte = fresh_byte(step, self.group.rank());
            *time = self.step(clock, byte, None, |_| Ok(()))?.as_secs_f64() * 1e6;
        }
        Ok(())
    }

    fn check(&self, check: &Check, output: &Memory) -> Result<()> {
        let input = check.input(self.group.rank(), self.input.len());
        let mut result = vec![0; self.output.len()];
        let loaned = self.case.form == Form::Loaned;
        self.step(wall, 0, Some(&input), |outcome| {
            if loaned {
                outcome.copy_to(&mut result)?;
            }
            Ok(())
        })?;
        match (output, &self.stream) {
            _ if loaned || result.is_empty() => {}
            (Memory::Device(buffer), Some(stream)) => stream.download(&mut result, buffer, 0)?,
            (Memory::Host(bytes), _) => result
                .copy_from_slice(&bytes[bytes.as_ptr().align_offset(4096)..][..self.output.len()]),
            (Memory::Device(_), None) => anyhow::bail!("a device buffer needs a stream"),
        }
        check.verify(self.group.rank(), &result)
    }
}

fn wall() -> Duration {
    Duration::from_nanos(usage::monotonic_ns())
}

/// Times every case once. All ranks call this, and get the same answer.
pub(crate) fn round(args: &Args, group: &Group) -> Result<Vec<Timing>> {
    let barrier = group.exchange(&Spec::new(Operation::Barrier, Element::U8, 0))?;
    let device = args.device(group.local_rank())?;
    args.cases(group.size())
        .into_iter()
        .map(|case| time(args, group, &barrier, device, case))
        .collect()
}

fn time(
    args: &Args,
    group: &Group,
    barrier: &Exchange,
    device: Option<Device>,
    case: Case,
) -> Result<Timing> {
    let (count, steps) = (case.size.count, case.size.steps);
    let spec = args.spec(case, device);
    let exchange = group.exchange(&spec)?;
    let is_plain = device.is_none() && args.options(case).is_empty();
    let (_input, input) = Memory::new(device, exchange.input_len(count)?)?;
    let (memory, output) = Memory::new(device, exchange.output_len(count)?)?;
    let stream = device.map(|device| device.stream()).transpose()?;
    let runner = Runner {
        group,
        case,
        exchange,
        plain: is_plain.then_some(spec),
        barrier,
        stream,
        input,
        output,
    };
    if !output.is_empty() {
        // SAFETY: every step is blocking, so none outlives the buffer.
        unsafe { group.register(output) }?;
    }
    runner.steps(wall, &mut [0.0; WARM_UP])?;
    let (mut own_us, mut own_cpu_us) = (vec![0.0; steps], vec![0.0; steps.div_ceil(4)]);
    runner.steps(wall, &mut own_us)?;
    let (done, allocated) =
        allocations::on_this_thread(|| runner.steps(usage::process_cpu_time, &mut own_cpu_us));
    done?;
    let allocated = allocated as f64 / steps.div_ceil(4) as f64;
    let (element, operator) = (args.element, args.operator);
    runner.check(
        &Check {
            operation: case.size.operation,
            element,
            operator,
            ranks: group.size(),
            count,
        },
        &memory,
    )?;
    if !output.is_empty() {
        group.deregister(output)?;
    }

    let (mut steps_us, mut totals) = (vec![0.0; steps], [0.0; 2]);
    group.all_reduce(&own_us, &mut steps_us, Operator::Max)?;
    let cpu_us = own_cpu_us.iter().sum::<f64>() / own_cpu_us.len() as f64;
    group.all_reduce(&[cpu_us, allocated], &mut totals, Operator::Sum)?;
    let algorithm = runner.exchange.algorithm().to_string();
    Ok(Timing {
        algorithm,
        steps_us,
        cpu_us: totals[0],
        allocations: Some(totals[1]),
    })
}
