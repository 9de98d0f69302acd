//! Writes a tenth of a second of a stereo tone in real time, and meters each 10 ms of it.
//!
//!     cargo run --example audio -- DOMAIN

use std::f32::consts::TAU;

use anyhow::{Context, Result};
use grainline::{Definition, Domain, Rate, WriterOptions, time};

const BATCH: usize = 480;

fn main() -> Result<()> {
    let domain = Domain::open(std::env::args_os().nth(1).context("usage: audio DOMAIN")?)?;
    let definition = Definition::audio(2, Rate::hz(48_000))
        .label("Tone")
        .build()?;
    let writer = domain.sample_writer(&definition, &WriterOptions::new())?;
    let reader = domain.sample_reader(definition.id())?;
    let tone = |level: f32| {
        std::array::from_fn::<_, BATCH, _>(|at| level * (TAU * at as f32 / 48.0).sin())
    };

    // A range of samples is named by the index after its last one, and its length.
    let mut end = definition.rate().current_index();
    for _ in 0..10 {
        end += BATCH as u64;
        time::sleep_until(definition.rate().time_of(end));
        let mut samples = writer.open(end, BATCH)?;
        samples.write_channel(0, &tone(0.5))?;
        samples.write_channel(1, &tone(0.25))?;
        samples.commit()?;

        let window = reader.try_get(end, BATCH)?;
        let peak = |channel| -> Result<f32> {
            let mut samples = [0f32; BATCH];
            window.copy_channel(channel, &mut samples)?;
            Ok(20.0
                * samples
                    .into_iter()
                    .map(f32::abs)
                    .fold(0.0, f32::max)
                    .log10())
        };
        println!("left {:.1} dBFS, right {:.1} dBFS", peak(0)?, peak(1)?);
    }
    Ok(())
}
