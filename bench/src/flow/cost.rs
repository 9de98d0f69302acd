//! The time of each call in a hot loop. No payload is touched, apart from the audio copies.

use std::time::Instant;

use crate::harness::{Better, Measurement, Options, Report, alternate};
use anyhow::{Result, ensure};

use crate::flow::fixture::{BATCH, CHANNELS, Fixture, RATE};

pub(crate) fn run(options: &Options, report: &mut Report) -> Result<()> {
    let calls = options.pick(100_000, 1000);
    let fixture = Fixture::new()?;
    let (writer, _) = fixture.video(1920, 1080)?;
    let (still, reader) = fixture.video(1920, 1080)?;
    let (audio_writer, audio_reader) = fixture.audio()?;
    let head = RATE.current_index();
    still.open(head)?.commit()?;
    let (mut index, mut end) = (head, audio_writer.info().rate.current_index());
    let (samples, mut copy) = (
        vec![0.25f32; BATCH * CHANNELS],
        vec![0f32; BATCH * CHANNELS],
    );
    audio_writer.write_interleaved(end, &samples)?;

    let mut write = || {
        time(calls, || {
            index += 1;
            Ok(writer.open(index)?.commit()?)
        })
    };
    let mut read = || {
        time(calls, || {
            Ok(reader.try_get(std::hint::black_box(head))?.verify()?)
        })
    };
    let mut miss = || {
        time(calls, || {
            ensure!(
                reader.try_get(std::hint::black_box(head + 1)).is_err(),
                "a miss succeeded"
            );
            Ok(())
        })
    };
    let mut write_audio = || {
        time(calls / 10, || {
            end += BATCH as u64;
            Ok(audio_writer.write_interleaved(end, &samples)?)
        })
    };
    let mut read_audio = || {
        let end = audio_reader.head().unwrap_or_default();
        time(calls / 10, || {
            Ok(audio_reader
                .try_get(end, BATCH)?
                .copy_interleaved(&mut copy)?)
        })
    };
    let figures = alternate(
        options.rounds_or(11),
        &mut [
            &mut write,
            &mut read,
            &mut miss,
            &mut write_audio,
            &mut read_audio,
        ],
    )?;
    let names = [
        "open and commit",
        "read and verify, hot",
        "non-blocking miss",
        "write 10 ms of stereo",
        "read 10 ms of stereo",
    ];
    for (name, rounds) in names.into_iter().zip(&figures) {
        report.add(Measurement::new(name, "ns", Better::Lower, rounds));
    }
    Ok(())
}

/// Nanoseconds a call. A call that fails ends the benchmark instead of flattering it.
fn time(calls: u32, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    for _ in 0..calls {
        call()?;
    }
    Ok(start.elapsed().as_nanos() as f64 / f64::from(calls))
}
