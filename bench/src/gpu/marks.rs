//! Commits from inside a kernel: how soon another process sees a mark, and a replica a whole frame.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use grainline::payload::{Access, KernelWriter, Region};
use grainline::{Domain, ReaderOptions, WaitPolicy, WriterOptions};
use grainline_fabric::{LinkOptions, Offer, ReceiveOptions, Receiver, SendOptions, Sender};

use super::handoff::{Counter, Counters};
use super::rig::{PATIENCE, Rig, SLOTS, next_index};
use crate::harness::{
    Better, Measurement, Parent, Report, Samples, Scratch, Target, Worker, alternate_with,
};

/// Mirrors `Arguments` in `kernels.cu`.
#[repr(C)]
struct Arguments {
    writer: KernelWriter,
    duration: u64,
    line: u64,
    value: u64,
    question: u64,
    answer: u64,
    times: u64,
}

fn polling_reader(domain: &Path) -> Result<grainline::GrainReader> {
    let (domain, options) = (
        Domain::open(domain)?,
        ReaderOptions::new().wait(WaitPolicy::Poll),
    );
    Ok(domain
        .reader_with(domain.flows()?[0], &options)?
        .into_grains()?)
}

/// The clocks of a GPU and its host differ, so this times the mark and the reader's answer together.
pub fn latency(rig: &Rig, report: &mut Report) -> Result<()> {
    let Some(cuda) = rig.cuda_for("a kernel's mark", report) else {
        return Ok(());
    };
    let (stream, kernel) = (rig.device.stream()?, cuda.kernel(c"ask")?);
    let ((writer, directory), scratch) = (rig.writer(rig.device.into())?, Scratch::new()?);
    let (path, bands) = (scratch.path().join("counters"), rig.size.1);
    let (counters, times) = (
        Counters::open(&path)?,
        rig.device.alloc_host(8 * bands as usize)?,
    );
    let [question, answer] = [Counter::Written, Counter::Read].map(|it| counters.word(it).as_ptr());
    // SAFETY: the counters outlive the registration.
    let _registration = unsafe {
        rig.device
            .register_host(Region::host(question.cast(), 256), Access::ReadWrite)
    }?;
    let mut reader = Worker::spawn("answerer")?;
    reader.send(&(directory.path(), path))?;

    let mut index = 0;
    let figures = alternate_with(rig.options.rounds_or(5), 2, |contender| {
        index += 1;
        let (is_bare, mut loan) = (contender == 1, writer.open(index)?);
        reader.send(&(index, is_bare))?;
        reader.receive::<()>()?;
        let arguments = Arguments {
            writer: loan.kernel_writer(rig.device, bands, 1)?,
            duration: PATIENCE.as_nanos() as u64,
            line: 0,
            value: index << 16,
            question: if is_bare { question as u64 } else { 0 },
            answer: answer as u64,
            times: times.region().address(),
        };
        // SAFETY: all that the kernel uses outlives the wait below.
        unsafe { cuda.launch(&kernel, [1, 1], &arguments, stream.raw()) }?;
        if !is_bare {
            loan.commit_on(&stream)?;
        }
        stream.synchronize()?;
        writer.flush(PATIENCE)?;
        let times = times.bytes().as_chunks().0.iter();
        let times = Samples::from_iter(times.map(|time| u64::from_ne_bytes(*time) as f64 / 1e3));
        Ok([times.median(), times.percentile(99.0)])
    })?;
    reader.finish()?;

    let of = |contender: usize, figure: usize| {
        Samples::from_iter(figures[contender].iter().map(|it| it[figure]))
    };
    for (name, times) in [
        ("mark to reader and back, p50", of(0, 0)),
        ("mark to reader and back, p99", of(0, 1)),
        ("bare word there and back, p50", of(1, 0)),
    ] {
        report.add(Measurement::new(name, "us", Better::Lower, &times));
    }
    report.target(Target::at_most(
        "mark to reader and back, p50 in us",
        of(0, 0).median(),
        5.0,
    ));
    Ok(())
}

/// The process that answers each mark.
pub fn answer(rig: &Rig, mut parent: Parent) -> Result<()> {
    let (domain, counters): (PathBuf, PathBuf) = parent.receive()?;
    let (reader, counters) = (polling_reader(&domain)?, Counters::open(&counters)?);
    while let Some((index, is_bare)) = parent.receive_or_end::<(u64, bool)>()? {
        parent.send(&())?;
        for band in 0..rig.size.1 as u16 {
            let value = index << 16 | u64::from(band);
            match is_bare {
                true => counters.spin(Counter::Written, value)?,
                false => drop(reader.get_slices(index, band + 1, PATIENCE)?),
            }
            counters.set(Counter::Read, value);
        }
    }
    Ok(())
}

/// The replica is a host flow behind a link with default settings, which another process runs.
pub fn replica(rig: &Rig, report: &mut Report) -> Result<()> {
    const KERNEL: Duration = Duration::from_millis(15);
    const BANDS: u32 = 30;
    let Some(cuda) = rig.cuda_for("a kernel's bands in a replica", report) else {
        return Ok(());
    };
    let (stream, ended) = (rig.device.stream()?, rig.device.signal()?);
    let (kernel, blocks) = (
        cuda.kernel(c"render")?,
        cuda.resident_blocks(rig.device.ordinal())? / 8,
    );
    let ((writer, directory), far) = (rig.writer(rig.device.into())?, Scratch::new()?);
    let mut link = Worker::spawn("link")?;
    link.send(&[directory.path(), far.path()])?;
    link.receive::<()>()?;
    let replica = polling_reader(far.path())?;

    let frame = |marks: bool| -> Result<f64> {
        let index = next_index(&writer);
        let mut loan = writer.open(index)?;
        let unmarked = KernelWriter {
            payload: loan.device_address()?,
            slices: rig.size.1.into(),
            bands: BANDS,
            parts: blocks,
            marks: 0,
            token: 0,
        };
        let arguments = Arguments {
            writer: if marks {
                loan.kernel_writer(rig.device, BANDS, blocks)?
            } else {
                unmarked
            },
            duration: KERNEL.as_nanos() as u64,
            line: writer.layout().slice_sizes[0].into(),
            value: u64::from_ne_bytes([index as u8; 8]),
            question: 0,
            answer: 0,
            times: 0,
        };
        // SAFETY: the commit keeps the slot.
        unsafe { cuda.launch(&kernel, [blocks, 256], &arguments, stream.raw()) }?;
        stream.signal(&ended, index)?;
        loan.commit_on(&stream)?;
        let launched = Instant::now();
        while ended.value() < index {
            anyhow::ensure!(launched.elapsed() < PATIENCE, "the kernel has not ended");
        }
        let end = Instant::now();
        let grain = replica.get(index, PATIENCE)?;
        let elapsed = end.elapsed();
        anyhow::ensure!(
            grain.to_vec()?.iter().all(|&byte| byte == index as u8),
            "the replica has wrong bytes"
        );
        writer.flush(PATIENCE)?;
        Ok(elapsed.as_secs_f64() * 1e6)
    };
    let times = alternate_with(rig.options.rounds_or(31), 2, |contender| {
        frame(contender == 0)
    })?;
    link.finish()?;

    let times = Vec::from_iter(times.into_iter().map(Samples::from));
    for (how, times) in ["marked bands", "a commit on the stream"]
        .iter()
        .zip(&times)
    {
        report.add(Measurement::new(
            format!("kernel's end to replica: {how}"),
            "us",
            Better::Lower,
            times,
        ));
    }
    report.target(Target::at_most(
        "marked bands / a commit on the stream",
        times[0].ratio_to(&times[1]),
        0.2,
    ));
    Ok(())
}

/// The process that has both ends of the link.
pub fn link(mut parent: Parent) -> Result<()> {
    let [near, far] = parent.receive::<[PathBuf; 2]>()?.map(Domain::open);
    let (near, options) = (near?, LinkOptions::new());
    let source = near.reader_with(near.flows()?[0], &ReaderOptions::new().import_at_open(true))?;
    let replica = far?.writer(&source.definition()?, &WriterOptions::new().slots(SLOTS))?;
    let (receiver, invitation) = Receiver::listen(&options, &Offer::new(&options)?)?;
    let sender = Sender::connect(&options, &invitation)?;
    let _incoming = receiver.add(Arc::new(replica), ReceiveOptions::new())?;
    let _outgoing = sender.add(source, SendOptions::new())?;
    parent.send(&())?;
    parent.receive_or_end::<()>().map(drop)
}
