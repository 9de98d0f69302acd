//! Allocations while frames go through upload, both kernels, a commit on a stream and download.

use crate::harness::{Better, Measurement, Report, Target, allocations};
use anyhow::Result;
use grainline::payload::{Picture, Samples};

use crate::gpu::rig::{PATIENCE, Rig, SLOTS};

pub fn run(rig: &Rig, report: &mut Report) -> Result<()> {
    let (stream, picture) = (
        rig.device.stream()?,
        Picture::new(rig.size.0, rig.size.1, Samples::Planar16)?,
    );
    let (input, output) = (
        rig.flow(rig.payload("linear")?)?,
        rig.flow(rig.device.into())?,
    );
    let (planes, mut bytes) = (rig.device.alloc(picture.unpacked_len())?, rig.picture(0));
    let mut frames = |indices: std::ops::Range<u64>| -> Result<()> {
        for index in indices {
            input.writer.write(index, &bytes)?;
            let (grain, mut loan) = (input.reader.try_get(index)?, output.writer.open(index)?);
            // SAFETY: the planes outlive the check, which keeps the grain; the commit keeps the slot.
            unsafe {
                stream.unpack_v210(&picture, planes.region(), grain.region()?)?;
                stream.pack_v210(&picture, loan.region()?, planes.region())?;
            }
            loan.commit_on(&stream)?;
            grain.check_after(&stream)?.wait(PATIENCE)?;
            output.reader.get(index, PATIENCE)?.copy_to(&mut bytes)?;
        }
        Ok(())
    };
    let warm = 1 + u64::from(SLOTS);
    frames(1..warm)?;

    let (count, before) = (rig.options.pick(100, 10), rig.device.usage()?);
    let (outcome, heap) = allocations::in_process(|| frames(warm..warm + count));
    outcome?;
    let after = rig.device.usage()?;
    let growth = before.free as f64 - after.free as f64;
    report.add(
        Measurement::single(
            "growth of used device memory",
            "bytes",
            Better::Lower,
            growth,
        )
        .with("frames", count),
    );
    report.add(
        Measurement::single("heap allocations", "calls", Better::Lower, heap as f64)
            .with("frames", count),
    );
    let made = (after.allocations - before.allocations) as f64;
    report.target(Target::at_most(
        "device allocations in steady state",
        made,
        0.0,
    ));
    Ok(())
}
