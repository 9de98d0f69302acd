//! A grain from one process to another on the same GPU, beside bare CUDA IPC.
//!
//! In every contender the writer copies a picture into a slot, and the reader copies it out and
//! says so through a polled word in shared memory; then the next begins. Bare IPC announces the
//! grain through another such word, after synchronizing its stream.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use crate::harness::{
    Better, Measurement, Parent, Report, Samples, Scratch, Target, Worker, alternate_with,
};
use anyhow::{Context, Result, ensure};
use grainline::payload::{Buffer, Stream};
use grainline::{Domain, FlowId, ReaderOptions, WaitPolicy};
use memmap2::MmapRaw;
use serde::{Deserialize, Serialize};

use crate::gpu::rig::{PATIENCE, Rig, SLOTS, seconds_each};

const SCHEMES: [&str; 2] = ["linear", "vmm"];

#[derive(Serialize, Deserialize)]
struct Setup {
    counters: PathBuf,
    flow: FlowId,
    domains: Vec<PathBuf>,
    handles: Vec<Vec<u8>>,
}

/// Take `count` grains from `first` on, from one of the flows or, past them, by bare IPC.
#[derive(Serialize, Deserialize)]
struct Round {
    contender: usize,
    first: u64,
    count: u64,
}

/// Two words, on cache lines of their own.
pub struct Counters(MmapRaw);

#[derive(Clone, Copy)]
pub enum Counter {
    Written = 0,
    Read = 128,
}

impl Counters {
    pub fn open(path: &Path) -> Result<Self> {
        let file = std::fs::File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)?;
        file.set_len(256)?;
        Ok(Self(MmapRaw::map_raw(&file)?))
    }

    pub fn word(&self, counter: Counter) -> &AtomicU64 {
        // SAFETY: the word is aligned and inside the mapping, and is only used atomically.
        unsafe { AtomicU64::from_ptr(self.0.as_mut_ptr().add(counter as usize).cast()) }
    }

    pub fn set(&self, counter: Counter, index: u64) {
        self.word(counter).store(index, Ordering::Release);
    }

    /// Waits with no system call.
    pub fn spin(&self, counter: Counter, index: u64) -> Result<()> {
        let start = Instant::now();
        while self.word(counter).load(Ordering::Acquire) < index {
            ensure!(start.elapsed() < PATIENCE, "the kernel has stopped");
        }
        Ok(())
    }

    fn wait(&self, counter: Counter, index: u64) -> Result<()> {
        let start = Instant::now();
        while self.word(counter).load(Ordering::Acquire) < index {
            ensure!(start.elapsed() < PATIENCE, "the other process has stopped");
            std::thread::yield_now();
        }
        Ok(())
    }
}

fn stream_and_buffer(rig: &Rig) -> Result<(Stream, Buffer)> {
    Ok((rig.device.stream()?, rig.device.alloc(rig.grain_size)?))
}

pub fn run(rig: &Rig, report: &mut Report) -> Result<()> {
    let (stream, picture) = stream_and_buffer(rig)?;
    let flows = SCHEMES
        .iter()
        .map(|scheme| rig.writer(rig.payload(scheme)?))
        .collect::<Result<Vec<_>>>()?;
    let cuda = rig.cuda_for("hand-off / bare IPC", report);
    let (mut ring, mut handles) = (Vec::new(), Vec::new());
    if let Some(cuda) = cuda {
        ring = (0..SLOTS)
            .map(|_| cuda.alloc(rig.grain_size))
            .collect::<Result<_>>()?;
        handles = ring
            .iter()
            .map(|slot| cuda.export(slot))
            .collect::<Result<_>>()?;
    }
    let scratch = Scratch::new()?;
    let path = scratch.path().join("counters");
    let counters = Counters::open(&path)?;
    let mut reader = Worker::spawn("reader")?;
    let domains = flows
        .iter()
        .map(|(_, directory)| directory.path().into())
        .collect();
    reader.send(&Setup {
        counters: path,
        flow: rig.video.id(),
        domains,
        handles,
    })?;

    let (count, mut next) = (rig.options.pick(200, 10), 1);
    let contenders = flows.len() + usize::from(cuda.is_some());
    let times = alternate_with(rig.options.rounds_or(9), contenders, |contender| {
        let first = next;
        next += count;
        stream.upload(&picture, 0, &rig.picture(first / count))?;
        reader.send(&Round {
            contender,
            first,
            count,
        })?;
        reader.receive::<()>()?;
        let seconds = seconds_each(count, |step| {
            let index = first + step;
            if let Some((writer, _)) = flows.get(contender) {
                let mut loan = writer.open(index)?;
                // SAFETY: the picture outlives the round, and the commit keeps the slot.
                unsafe { stream.copy(loan.region()?, picture.region()) }?;
                loan.commit_on(&stream)?;
            } else if let Some(cuda) = cuda {
                let slot = ring[index as usize % ring.len()].address;
                // SAFETY: both hold a grain, and the stream is alive.
                unsafe {
                    cuda.copy(
                        slot,
                        picture.region().address(),
                        rig.grain_size,
                        stream.raw(),
                    )
                }?;
                counters.set(Counter::Written, index);
            }
            counters.wait(Counter::Read, index)
        })?;
        reader.receive::<()>()?;
        Ok(seconds * 1e6)
    })?;
    reader.finish()?;

    let times: Vec<Samples> = times.into_iter().map(Samples::from).collect();
    for (name, time) in SCHEMES.iter().chain(&["bare IPC"]).zip(&times) {
        report.add(Measurement::new(
            format!("hand-off: {name}"),
            "us",
            Better::Lower,
            time,
        ));
    }
    if let Some(bare) = times.get(SCHEMES.len()) {
        for (scheme, time) in SCHEMES.iter().zip(&times) {
            report.target(Target::at_most(
                format!("{scheme} hand-off / bare IPC"),
                time.ratio_to(bare),
                1.15,
            ));
        }
    }
    Ok(())
}

/// The reading process.
pub fn read(rig: &Rig, mut parent: Parent) -> Result<()> {
    let setup: Setup = parent.receive()?;
    let ((stream, copy), counters) = (stream_and_buffer(rig)?, Counters::open(&setup.counters)?);
    let options = ReaderOptions::new()
        .wait(WaitPolicy::Poll)
        .import_at_open(true);
    let open = |domain| {
        Domain::open(domain)?
            .reader_with(setup.flow, &options)?
            .into_grains()
    };
    let readers = setup
        .domains
        .iter()
        .map(open)
        .collect::<Result<Vec<_>, _>>()?;
    let cuda = || rig.cuda().context("bare IPC needs CUDA");
    let ring = setup
        .handles
        .iter()
        .map(|handle| cuda()?.import(handle))
        .collect::<Result<Vec<_>>>()?;

    let mut bytes = vec![0; rig.grain_size];
    while let Some(Round {
        contender,
        first,
        count,
    }) = parent.receive_or_end()?
    {
        parent.send(&())?;
        for index in first..first + count {
            if let Some(reader) = readers.get(contender) {
                let grain = reader.get(index, PATIENCE)?;
                // SAFETY: both outlive the check.
                unsafe { stream.copy(copy.region(), grain.region()?) }?;
                grain.check_after(&stream)?.wait(PATIENCE)?;
            } else {
                counters.wait(Counter::Written, index)?;
                let slot = ring[index as usize % ring.len()].address;
                // SAFETY: both hold a grain, and the stream is alive.
                unsafe {
                    cuda()?.copy(copy.region().address(), slot, rig.grain_size, stream.raw())
                }?;
            }
            counters.set(Counter::Read, index);
        }
        stream.download(&mut bytes, &copy, 0)?;
        ensure!(
            bytes == rig.picture(first / count),
            "the hand-off gave wrong bytes"
        );
        parent.send(&())?;
    }
    Ok(())
}
