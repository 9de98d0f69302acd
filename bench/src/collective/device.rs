//! What one device can do: its fold kernel beside its copy, and arithmetic beside an all-gather.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use crate::harness::{Better, Measurement, Report, Samples, Scratch, Target, alternate};
use anyhow::{Context, Result, anyhow};
use grainline::payload::Device;
use grainline_collective::{Element, Group, Operation, Operator, Spec};

use crate::collective::args::Args;
use crate::collective::cublas::Product;

const UHD_FRAME: usize = 22_118_400;

fn device(args: &Args, report: &mut Report) -> Result<Device> {
    let device = args
        .device(0)?
        .context("this case needs a device: add --payload cuda")?;
    report.describe("gpu", device.name());
    Ok(device)
}

/// Bandwidth counts the bytes read and written. Buffers are used in turn, to defeat the cache.
pub(crate) fn fold(args: &Args, report: &mut Report) -> Result<()> {
    let device = device(args, report)?;
    let (bytes, buffers, launches) = args.common.pick((UHD_FRAME, 30, 60), (4096, 10, 2));
    let (stream, memory) = (device.stream()?, device.alloc(bytes * buffers)?);
    let buffer = |index: usize| memory.region().slice(index % buffers * bytes, bytes);
    // SAFETY: here and below, the stream is waited for while the memory lives.
    unsafe { stream.fill(memory.region(), 0x3c) }?;
    let bandwidth = |inputs: usize, fold: bool| -> Result<f64> {
        stream.synchronize()?;
        let begun = Instant::now();
        for first in (0..launches).map(|launch| launch * (inputs + 1)) {
            let operands: Vec<_> = (1..=inputs).map(|input| buffer(first + input)).collect();
            // SAFETY: as above.
            unsafe {
                match fold {
                    true => stream.fold(args.element, args.operator, buffer(first), &operands)?,
                    false => stream.copy(buffer(first), operands[0])?,
                }
            }
        }
        stream.synchronize()?;
        Ok((launches * (inputs + 1) * bytes) as f64 / begun.elapsed().as_secs_f64() / 1e9)
    };
    let [copy, folds @ ..] = alternate(
        args.common.rounds_or(7),
        &mut [
            &mut || bandwidth(1, false),
            &mut || bandwidth(2, true),
            &mut || bandwidth(4, true),
            &mut || bandwidth(8, true),
        ],
    )?;
    report.add(Measurement::new("device copy", "GB/s", Better::Higher, &copy).with("bytes", bytes));
    for (inputs, fold) in [2, 4, 8].into_iter().zip(folds) {
        let name = format!("{} {} of {inputs} inputs", args.element, args.operator);
        report.target(Target::at_least(
            format!("{name} / device copy"),
            fold.ratio_to(&copy),
            0.85,
        ));
        report.add(Measurement::new(name, "GB/s", Better::Higher, &fold).with("bytes", bytes));
    }
    Ok(())
}

/// Ranks are threads here, because processes on one device cannot run at the same time at all.
pub(crate) fn overlap(args: &Args, report: &mut Report) -> Result<()> {
    let device = device(args, report)?;
    let product = Product::new(device, 8192)?;
    let (mut alone, mut together, mut gathered) = (Samples::new(), Samples::new(), Samples::new());
    let mut gathered_alone = Samples::new();
    product.teraflops(5)?;
    for _ in 0..args.common.rounds_or(5) {
        alone.push(product.teraflops(40)?);
        let (teraflops, bandwidth) = while_gathering(args, device, || product.teraflops(40))?;
        together.push(teraflops);
        gathered.push(bandwidth);
        let idle = || {
            std::thread::sleep(std::time::Duration::from_millis(50));
            Ok(())
        };
        gathered_alone.push(while_gathering(args, device, idle)?.1);
    }
    report.add(Measurement::new(
        "bf16 product of 8192, alone",
        "TFLOP/s",
        Better::Higher,
        &alone,
    ));
    report.add(Measurement::new(
        "the same, beside an all-gather",
        "TFLOP/s",
        Better::Higher,
        &together,
    ));
    report.add(Measurement::new(
        "all-gather of UHD frames, alone",
        "GB/s",
        Better::Higher,
        &gathered_alone,
    ));
    report.add(Measurement::new(
        "the same, beside the product",
        "GB/s",
        Better::Higher,
        &gathered,
    ));
    Ok(())
}

/// Does `work` while ranks gather into registered outputs. Also returns the bandwidth of a rank's output.
fn while_gathering<T>(
    args: &Args,
    device: Device,
    work: impl FnOnce() -> Result<T>,
) -> Result<(T, f64)> {
    let (domain, ranks) = (Scratch::new()?, usize::from(args.ranks));
    let (stop, steps) = (AtomicBool::new(false), AtomicU64::new(0));
    let gather = |rank: usize| -> Result<()> {
        let output = device.alloc(ranks * UHD_FRAME)?;
        let group = Group::builder("overlap")
            .domain(domain.path())
            .rank(rank, ranks)
            .join()?;
        let exchange = group
            .exchange(&Spec::new(Operation::AllGather, Element::U8, UHD_FRAME).device(device))?;
        // SAFETY: the buffer is dropped after the group.
        unsafe { group.register(output.region()) }?;
        let mut stopped = [0];
        while stopped == [0] {
            let mut loan = exchange.loan(UHD_FRAME, group.timeout())?;
            loan.output(output.region())?;
            loan.run()?;
            steps.fetch_add(u64::from(rank == 0), Relaxed);
            group.all_reduce(&[u8::from(stop.load(Relaxed))], &mut stopped, Operator::Max)?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..ranks)
            .map(|rank| scope.spawn(move || gather(rank)))
            .collect();
        while steps.load(Relaxed) < 4 && !threads.iter().any(|thread| thread.is_finished()) {
            std::thread::yield_now();
        }
        let (begun, before) = (Instant::now(), steps.load(Relaxed));
        let done = work();
        let bytes = (steps.load(Relaxed) - before) as f64 * (ranks * UHD_FRAME) as f64;
        let bandwidth = bytes / begun.elapsed().as_secs_f64() / 1e9;
        stop.store(true, Relaxed);
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().map_err(|_| anyhow!("a rank panicked"))?)?;
        Ok((done?, bandwidth))
    })
}
