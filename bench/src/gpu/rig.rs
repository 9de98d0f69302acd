//! What the cases share: the device, the picture, and flows of it.

use std::time::{Duration, Instant};

use crate::harness::{Options, Report, Scratch};
use anyhow::{Result, ensure};
use grainline::payload::{Device, Picture, Samples};
use grainline::{Definition, Domain, GrainReader, GrainWriter, Payload, Rate, WriterOptions};

use crate::gpu::bare::Cuda;

/// Eight UHD grains are more than any GPU's cache holds.
pub const SLOTS: u32 = 8;
pub const PATIENCE: Duration = Duration::from_secs(30);

pub struct Rig<'a> {
    pub options: &'a Options,
    pub device: Device,
    cuda: Option<Cuda>,
    pub video: Definition,
    pub size: (u32, u32),
    pub grain_size: usize,
}

/// A flow alone in its domain.
pub struct Flow {
    pub writer: GrainWriter,
    pub reader: GrainReader,
    _directory: Scratch,
}

impl<'a> Rig<'a> {
    pub fn new(
        options: &'a Options,
        device: Device,
        cuda: Option<Cuda>,
        lines: u32,
    ) -> Result<Self> {
        let (width, height) = (lines * 16 / 9, lines);
        Ok(Self {
            options,
            device,
            cuda,
            video: Definition::video(width, height, Rate::hz(50)).build()?,
            size: (width, height),
            grain_size: Picture::new(width, height, Samples::Planar16)?.packed_len(),
        })
    }

    pub fn cuda(&self) -> Option<&Cuda> {
        self.cuda.as_ref()
    }

    /// The bare driver. Without it, `what` is reported as skipped.
    pub fn cuda_for(&self, what: &str, report: &mut Report) -> Option<&Cuda> {
        if self.cuda.is_none() {
            report.skip(what, "its baseline needs CUDA");
        }
        self.cuda()
    }

    /// The device's payload of a scheme, `linear` or `vmm`.
    pub fn payload(&self, scheme: &str) -> Result<Payload> {
        let name = format!("{}-{scheme}", self.device.backend().name());
        Ok(Payload::named(&name)?.on_device(self.device.ordinal()))
    }

    pub fn writer(&self, payload: Payload) -> Result<(GrainWriter, Scratch)> {
        let directory = Scratch::new()?;
        let options = WriterOptions::new().slots(SLOTS).payload(payload);
        Ok((
            Domain::open(directory.path())?.grain_writer(&self.video, &options)?,
            directory,
        ))
    }

    pub fn flow(&self, payload: Payload) -> Result<Flow> {
        let (writer, directory) = self.writer(payload)?;
        let reader = Domain::open(directory.path())?.grain_reader(writer.id())?;
        Ok(Flow {
            writer,
            reader,
            _directory: directory,
        })
    }

    /// A picture that differs from page to page and from slot to slot.
    pub fn picture(&self, index: u64) -> Vec<u8> {
        let mut bytes = vec![0; self.grain_size];
        for (page, number) in bytes
            .chunks_mut(4096)
            .zip(37 * (index % u64::from(SLOTS))..)
        {
            page.fill((number % 251 + 1) as u8);
        }
        bytes
    }

    /// Commits a [`picture`](Self::picture) to every slot, as grains 1 to `SLOTS`.
    pub fn fill(&self, writer: &GrainWriter) -> Result<()> {
        (1..=SLOTS.into()).try_for_each(|index| Ok(writer.write(index, &self.picture(index))?))
    }

    /// Fails unless the newest grain is its slot's picture.
    pub fn check_head(&self, reader: &GrainReader) -> Result<()> {
        let head = reader.head().unwrap_or(0);
        ensure!(
            reader.try_get(head)?.to_vec()? == self.picture(head),
            "grain {head} has wrong bytes"
        );
        Ok(())
    }
}

/// The seconds that each of `count` steps takes on average.
pub fn seconds_each(count: u64, step: impl FnMut(u64) -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    (0..count).try_for_each(step)?;
    Ok(start.elapsed().as_secs_f64() / count as f64)
}

/// The index after a writer's newest.
pub fn next_index(writer: &GrainWriter) -> u64 {
    writer.head().unwrap_or(0) + 1
}
