//! Waits for the video and the audio of the same instant, though the audio comes later.
//!
//!     cargo run --example sync_group -- DOMAIN

use std::time::Duration;

use anyhow::{Context, Result};
use grainline::{Definition, Domain, Rate, SyncGroup, WriterOptions, time};

const FRAMES: Rate = Rate::hz(25);
const SAMPLES: Rate = Rate::hz(48_000);
const SAMPLES_A_FRAME: usize = 1920;

fn main() -> Result<()> {
    let domain = Domain::open(
        std::env::args_os()
            .nth(1)
            .context("usage: sync_group DOMAIN")?,
    )?;
    let video = Definition::video(320, 180, FRAMES)
        .group("Camera 1", "Video")
        .build()?;
    let audio = Definition::audio(1, SAMPLES)
        .group("Camera 1", "Audio")
        .build()?;
    let options = WriterOptions::new().history(Duration::from_secs(1));
    let (camera, microphone) = (
        domain.grain_writer(&video, &options)?,
        domain.sample_writer(&audio, &options)?,
    );
    let (pictures, sound) = (
        domain.grain_reader(video.id())?,
        domain.sample_reader(audio.id())?,
    );

    let first = FRAMES.current_index() + 1;
    let writing = std::thread::spawn(move || {
        (first..first + 5).try_for_each(|frame| {
            let instant = FRAMES.time_of(frame);
            time::sleep_until(instant);
            camera.write(frame, &vec![0; camera.layout().grain_size])?;
            time::sleep_until(instant + 15_000_000);
            microphone.write_interleaved(SAMPLES.index_at(instant), &[0f32; SAMPLES_A_FRAME])
        })
    });

    let mut group = SyncGroup::new();
    group.add(pictures.clone());
    group.add(sound.clone());
    for frame in first..first + 5 {
        let instant = FRAMES.time_of(frame);
        group.wait(instant, Duration::from_secs(30))?;
        // Both are there now, so neither read has to wait.
        let (grain, window) = (
            pictures.try_get(frame)?,
            sound.try_get(SAMPLES.index_at(instant), SAMPLES_A_FRAME)?,
        );
        println!(
            "frame {} has {} bytes and {} samples",
            frame - first,
            grain.len(),
            window.len()
        );
    }
    Ok(writing.join().expect("the writer does not panic")?)
}
