//! The CPU time of `grainline play`, beside that of the same decoding and conversion alone.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::harness::{
    Better, Measurement, Options, Report, Samples, Scratch, Target, alternate_with,
};

/// It is paced like `play`, since a processor that rests between frames has colder caches.
const BASELINE: &str = "-q filesrc location=clip.mp4 ! decodebin name=decoder \
    decoder. ! videoconvert dither=none ! video/x-raw,format=v210 ! queue ! fakesink sync=true \
    decoder. ! audioconvert ! audio/x-raw,format=F32LE,layout=interleaved ! queue ! fakesink sync=true";

pub fn measure(options: &Options, report: &mut Report) -> Result<()> {
    let (scratch, seconds) = (Scratch::new()?, options.pick(10, 2));
    let run = |program: &std::path::Path, arguments: &str| -> Result<(f64, String)> {
        let mut command = Command::new(program);
        command
            .args(arguments.split_whitespace())
            .current_dir(scratch.path())
            .stdin(Stdio::null());
        let before = children_seconds()?;
        let output = command
            .output()
            .with_context(|| format!("cannot start {program:?}"))?;
        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        ensure!(output.status.success(), "{program:?} failed: {said}");
        Ok((children_seconds()? - before, said))
    };
    let clip = format!(
        "-v error -f lavfi -i testsrc2=s=1920x1080:r=50 -f lavfi -i sine=r=48000 -t {seconds} -ac 2 \
         -c:v libx264 -preset superfast -b:v 15M -c:a aac clip.mp4"
    );
    run("ffmpeg".as_ref(), &clip)?;

    let player = std::env::current_exe()?.with_file_name("grainline-gst");
    let rounds = alternate_with(options.rounds_or(5), 2, |contender| match contender {
        0 => {
            let (cost, said) = run(&player, "play --domain . clip.mp4")?;
            ensure!(
                said.contains(&format!(" {} frames", seconds * 50)),
                "not every frame played: {said}"
            );
            Ok(cost)
        }
        _ => Ok(run("gst-launch-1.0".as_ref(), BASELINE)?.0),
    })?;
    let percent = |costs: &Vec<f64>| {
        costs
            .iter()
            .map(|cost| 100.0 * cost / f64::from(seconds))
            .collect()
    };
    let costs: Vec<Samples> = rounds.iter().map(percent).collect();
    for (name, cost) in ["1080p50 H.264, play", "1080p50 H.264, into fakesink"]
        .iter()
        .zip(&costs)
    {
        report.add(Measurement::new(*name, "% of a core", Better::Lower, cost));
    }
    report.target(Target::at_most(
        "play / fakesink",
        costs[0].ratio_to(&costs[1]),
        1.15,
    ));
    Ok(())
}

/// The user and system time of the children that have ended.
fn children_seconds() -> Result<f64> {
    let stat = procfs::process::Process::myself()?.stat()?;
    Ok((stat.cutime + stat.cstime) as f64 / procfs::ticks_per_second() as f64)
}
