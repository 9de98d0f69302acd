//! Followers on the Rust API, which copy or work in place.

use std::path::Path;

use anyhow::{Result, bail};
use grainline::{Domain, Error, Event, Grain, Window};

use super::coverage::Coverage;
use super::{pacing, stop};
use crate::media::{CHANNELS, Flow, Verdict};
use crate::message::Style;
use crate::plant::Plant;

/// Late enough for the reader to have shown progress.
const PLANT_AFTER_GRAINS: u64 = 10;

pub fn read(domain: &Path, flow: Flow, style: Style, plant: Option<Plant>) -> Result<()> {
    let mut follower = Domain::open(domain)?.follow(flow.id());
    let mut coverage = Coverage::new(flow);
    let mut grains = 0;
    while !stop::requested() {
        let event = match follower.next(stop::GLANCE) {
            Err(Error::Damaged { .. }) if flow.may_be_truncated() => {
                std::thread::sleep(stop::GLANCE);
                None
            }
            other => other?,
        };
        match event {
            Some(Event::Grain(grain)) => {
                grains += 1;
                if grains > PLANT_AFTER_GRAINS
                    && plant.is_some_and(|plant| misbehave(plant, grains))
                {
                    continue;
                }
                let index = grain.index();
                pacing::dwell(flow, index);
                match unless_lost(flow, judge(flow, &grain, style))? {
                    Some(verdict) => coverage.grain(index, verdict),
                    None => coverage.lose(index..index + 1),
                }
            }
            Some(Event::Samples(window)) => {
                pacing::dwell(flow, window.end());
                match unless_lost(flow, samples_of(&window, style))? {
                    Some(samples) => coverage.samples(window.start(), &samples),
                    None => coverage.lose(window.start()..window.end()),
                }
            }
            Some(Event::Skipped(skip)) => coverage.lose(skip.first..skip.first + skip.count),
            Some(Event::Rewound { to, .. }) => coverage.rewind(to),
            Some(Event::Attached(_) | Event::Detached) | None => {}
            Some(other) => bail!("an event that the campaign does not know: {other:?}"),
        }
    }
    Ok(())
}

fn unless_lost<T>(flow: Flow, result: grainline::Result<T>) -> grainline::Result<Option<T>> {
    match result {
        Err(Error::Overwritten { .. }) => Ok(None),
        Err(Error::Damaged { .. }) if flow.may_be_truncated() => Ok(None),
        other => other.map(Some),
    }
}

fn judge(flow: Flow, grain: &Grain, style: Style) -> grainline::Result<Verdict> {
    if style == Style::Copying {
        return Ok(flow.check_grain(grain.index(), &grain.to_vec()?));
    }
    // SAFETY: the bytes are only compared, and the verdict counts only once they are verified.
    let verdict = flow.check_grain(grain.index(), unsafe { grain.as_slice() }?);
    grain.verify().map(|()| verdict)
}

fn samples_of(window: &Window, style: Style) -> grainline::Result<Vec<f32>> {
    let mut samples = vec![0.0; window.len() * CHANNELS];
    if style == Style::Copying {
        return window.copy_interleaved(&mut samples).map(|()| samples);
    }
    let ring = window.fragments();
    for (position, sample) in samples.iter_mut().enumerate() {
        let byte = position / CHANNELS * size_of::<f32>();
        let offset = byte
            .checked_sub(ring.first_len)
            .unwrap_or(ring.first_offset + byte);
        let offset = position % CHANNELS * ring.stride + offset;
        // SAFETY: the fragments lie in the ring, which the window keeps mapped.
        *sample = unsafe { ring.base.add(offset).cast::<f32>().read_volatile() };
    }
    window.verify().map(|()| samples)
}

/// Acts out a planted defect, and says whether it swallows this grain.
fn misbehave(plant: Plant, grains: u64) -> bool {
    match plant {
        Plant::DescriptorLeak => std::mem::forget(std::fs::File::open("/dev/null")),
        Plant::MemoryLeak => std::mem::forget(std::hint::black_box(vec![1_u8; 2 << 20])),
        Plant::Crash => std::process::abort(),
        Plant::Hang => loop {
            std::thread::park();
        },
        _ => {}
    }
    plant == Plant::UncountedLoss && grains.is_multiple_of(PLANT_AFTER_GRAINS)
}
