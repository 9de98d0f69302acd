//! Pictures and sound for `demo --console` that are easy to tell apart, and cheap to make.

use std::f32::consts::TAU;

use anyhow::{Context, Result};
use grainline::{
    Colorimetry, Definition, DefinitionBuilder, GrainWriter, Interrupt, PixelFormat, Rate,
    SampleWriter, time,
};

const WIDTH: usize = 640;
const HEIGHT: usize = 360;
const FRAMES_A_SECOND: u64 = 25;
const RATE: Rate = Rate::hz(FRAMES_A_SECOND as u32);
const RIDGES: usize = 4;

/// Hills under a sky, across which a camera pans.
pub(super) struct Scene {
    pub label: &'static str,
    /// As `0xRRGGBB`: the top of the sky, the horizon, and the nearest hills.
    colours: [u32; 3],
    /// The seconds at the end of each minute for which it stalls.
    stalls_for: u64,
}

pub(super) const SCENES: [Scene; 4] = [
    scene("Camera 1", [0x2f6db5, 0xcfe6f2, 0x1d4a33], 0),
    scene("Camera 2", [0x3a2c6b, 0xf7a264, 0x24142e], 0),
    scene("Camera 3", [0x060d24, 0x3d6a8f, 0x04080f], 0),
    scene("Outside broadcast", [0x4f9fb0, 0xf6e2b3, 0x8a4520], 12),
];

const fn scene(label: &'static str, colours: [u32; 3], stalls_for: u64) -> Scene {
    Scene {
        label,
        colours,
        stalls_for,
    }
}

pub(super) fn video() -> DefinitionBuilder {
    Definition::video(WIDTH as u32, HEIGHT as u32, RATE).pixel_format(PixelFormat::Nv12)
}

pub(super) fn film(
    scene: &Scene,
    definition: &Definition,
    writer: &GrainWriter,
    stop: &Interrupt,
) -> Result<()> {
    let still = scene.paint(definition.colorimetry().context("video has colours")?);
    let mut frame = still.clone();
    each_frame(stop, |index, count| {
        if count / FRAMES_A_SECOND % 60 < 60 - scene.stalls_for {
            frame.copy_from_slice(&still);
            // By whole pairs of Cb and Cr.
            let pan = (count / 2 * 2) as usize % WIDTH;
            (frame.chunks_mut(WIDTH)).for_each(|line| line.rotate_left(pan));
            writer.write(index, &frame)?;
        }
        Ok(())
    })
}

/// A hum whose level comes and goes as that of speech does.
pub(super) fn speak(writer: &SampleWriter, stop: &Interrupt) -> Result<()> {
    const SAMPLES: u64 = 48_000 / FRAMES_A_SECOND;
    each_frame(stop, |index, count| {
        let swell = |pace: f32| (count as f32 * pace).sin();
        let levels = [0.9, 0.7].map(|pace| 0.02 + 0.4 * (swell(pace) * swell(0.13)).powi(2));
        let pair = |at| levels.map(|level| level * (at as f32 * TAU / 240.0).sin());
        let samples = Vec::from_iter((0..SAMPLES).flat_map(pair));
        Ok(writer.write_interleaved(index * SAMPLES, &samples)?)
    })
}

/// Calls `write` at the time of each frame, with its index and the count of those before it.
fn each_frame(stop: &Interrupt, mut write: impl FnMut(u64, u64) -> Result<()>) -> Result<()> {
    let first = RATE.current_index();
    for index in (first..).take_while(|_| !stop.is_raised()) {
        time::sleep_until(RATE.time_of(index));
        write(index, index - first)?;
    }
    Ok(())
}

impl Scene {
    /// An NV12 frame whose right edge joins its left.
    fn paint(&self, colorimetry: Colorimetry) -> Vec<u8> {
        let mut frame = vec![0; WIDTH * HEIGHT * 3 / 2];
        for (y, x) in (0..HEIGHT).flat_map(|y| (0..WIDTH).map(move |x| (y, x))) {
            let colour = self.colour(x as f32 / WIDTH as f32, y as f32 / HEIGHT as f32);
            let codes = colorimetry.encode(colour, 8);
            frame[y * WIDTH + x] = codes[0] as u8;
            frame[(HEIGHT + y / 2) * WIDTH + x] = codes[1 + x % 2] as u8;
        }
        frame
    }

    fn colour(&self, x: f32, y: f32) -> [f32; 3] {
        let rgb = |colour: u32| [16, 8, 0].map(|at| (colour >> at & 0xff) as f32 / 255.0);
        let [top, horizon, ground] = self.colours.map(rgb);
        let mix = |from: [f32; 3], to: [f32; 3], share: f32| -> [f32; 3] {
            std::array::from_fn(|i| from[i] + (to[i] - from[i]) * share.clamp(0.0, 1.0))
        };
        let seed = (self.colours[0] % 97) as f32;
        let from_sun = ((x - 0.3 - seed / 240.0) * 16.0 / 9.0).hypot(y - 0.27);
        let sky = mix(top, horizon, y / 0.6);
        let mut colour = mix(sky, [1.0, 0.97, 0.88], (0.07 - from_sun) * 200.0);
        for ridge in (1..=RIDGES).map(|ridge| ridge as f32) {
            let wave = |turns: f32| (TAU * turns * x + seed * ridge * turns).sin() / turns;
            let crest = 0.38 + 0.12 * ridge + 0.06 * (wave(1.0) + wave(3.0) + wave(8.0) / 2.0);
            let hill = mix(horizon, ground, 0.1 + 0.9 * ridge / RIDGES as f32);
            colour = mix(colour, hill, (y - crest) * 200.0);
        }
        colour
    }
}
