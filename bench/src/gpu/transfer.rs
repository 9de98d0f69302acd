//! Grains between a host flow and a device flow, beside a copy from and to pinned memory.

use crate::harness::{Better, Measurement, Report, Samples, Target, alternate};
use anyhow::Result;
use grainline::Payload;

use crate::gpu::rig::{Flow, Rig, SLOTS, next_index, seconds_each};

pub fn run(rig: &Rig, report: &mut Report) -> Result<()> {
    let (grains, rounds, len) = (
        rig.options.pick(32, 8),
        rig.options.rounds_or(9),
        rig.grain_size,
    );
    let rate = |seconds: f64| len as f64 / seconds / 1e9;
    let stream = rig.device.stream()?;

    for (direction, upload) in [("host to device", true), ("device to host", false)] {
        let (host, device) = (rig.flow(Payload::host())?, rig.flow(rig.device.into())?);
        let (from, to) = if upload {
            (&host, &device)
        } else {
            (&device, &host)
        };
        rig.fill(&from.writer)?;
        let mut flows = || seconds_each(grains, |_| copy_grain(from, to)).map(rate);

        let mut unregistered = rig.picture(0);
        let mut slices = || {
            let step = |step| match upload {
                true => Ok(device
                    .writer
                    .write(next_index(&device.writer), &unregistered)?),
                false => Ok(device
                    .reader
                    .try_get(1 + step % u64::from(SLOTS))?
                    .copy_to(&mut unregistered)
                    .map(drop)?),
            };
            seconds_each(grains, step).map(rate)
        };
        let mut add = |name: &str, rates: &Samples| {
            report.add(Measurement::new(
                format!("{direction}: {name}"),
                "GB/s",
                Better::Higher,
                rates,
            ));
        };

        let ratio = if let Some(cuda) = rig.cuda() {
            let allocate = |_| Ok([cuda.alloc_host(len)?, cuda.alloc(len)?]);
            let ring = (0..SLOTS).map(allocate).collect::<Result<Vec<_>>>()?;
            let copy = |step| {
                let [pinned, device] = ring[step as usize % ring.len()]
                    .each_ref()
                    .map(|memory| memory.address);
                let (to, from) = if upload {
                    (device, pinned)
                } else {
                    (pinned, device)
                };
                // SAFETY: both are `len` bytes long, and the stream is alive.
                unsafe { cuda.copy(to, from, len, stream.raw()) }
            };
            let [ours, bare] = alternate(
                rounds,
                &mut [&mut flows, &mut || seconds_each(grains, copy).map(rate)],
            )?;
            add("flow to flow", &ours);
            add("bare pinned copy", &bare);
            Some(ours.ratio_to(&bare))
        } else {
            add("flow to flow", &alternate(rounds, &mut [&mut flows])?[0]);
            None
        };
        rig.check_head(&to.reader)?;
        add(
            "an unregistered slice",
            &alternate(rounds.min(3), &mut [&mut slices])?[0],
        );

        let target = format!("{direction} / bare pinned copy");
        match ratio {
            Some(ratio) => report.target(Target::at_least(target, ratio, 0.9)),
            None => report.skip(target, "its baseline needs CUDA"),
        }
    }
    Ok(())
}

/// Gives `to` its next grain, from the same slot of `from`.
fn copy_grain(from: &Flow, to: &Flow) -> Result<()> {
    let index = next_index(&to.writer);
    let grain = from.reader.try_get((index - 1) % u64::from(SLOTS) + 1)?;
    let mut loan = to.writer.open(index)?;
    loan.copy_from(&grain, 0..grain.valid_slices())?;
    Ok(loan.commit()?)
}
