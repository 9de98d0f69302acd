//! Runs the whole chain as separate processes, and checks every byte that comes out.

mod clip;
mod facility;
mod sources;
mod subprocess;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use grainline::{FlowId, Interrupt};

use clip::Clip;
pub use facility::with_facility;
use grainline_media::raw::{Captured, Latency};
use grainline_media::shorthand;
use subprocess::Subprocess;

/// From best to smallest, with the slots of each ring. A container's `/dev/shm` may be 64 MiB.
const FORMATS: [(&str, u64); 4] = [
    ("1920x1080p50", 25),
    ("1920x1080p50", 10),
    ("960x540p50", 15),
    ("320x180p50", 15),
];
const FRAMES_A_SECOND: u64 = 50;

/// What to demonstrate.
pub struct Demo<'a> {
    /// How many frames to check.
    pub frames: u64,
    /// The payload of both flows, such as `host` or `cuda`.
    pub payload: &'a str,
    /// Whether to go through `serve` and `pull`, which need libfabric.
    pub replicate: bool,
}

/// Progress.
#[derive(Debug)]
pub enum Step<'a> {
    /// A process is being started with these arguments.
    Starting(&'a str),
    /// This many frames have been checked.
    Checked(u64),
}

/// What came out.
#[derive(Debug, serde::Serialize)]
pub struct Outcome {
    pub video: &'static str,
    pub payload: String,
    pub replicated: bool,
    pub frames: u64,
    pub bytes: u64,
    pub lost: u64,
    pub frames_per_second: f64,
    pub gigabits_per_second: f64,
    pub latency: Option<Latency>,
}

impl Demo<'_> {
    /// Runs the demo. Whatever happens, its processes and directories are gone afterwards.
    pub fn run(&self, interrupt: &Interrupt, mut report: impl FnMut(Step<'_>)) -> Result<Outcome> {
        let (parent, video, slots, frame_size) = find_space()?;
        let directory = tempfile::Builder::new()
            .prefix("grainline-demo-")
            .tempdir_in(&parent)
            .with_context(|| format!("cannot make a directory in {parent:?}"))?;
        let root = directory.path();
        let history = format!(
            r#"{{"urn:x-mxl:option:history_duration/v1.0": {}}}"#,
            slots * 1_000_000_000 / FRAMES_A_SECOND
        );
        for domain in ["studio", "gallery"] {
            std::fs::create_dir(root.join(domain))?;
            std::fs::write(root.join(domain).join("options.json"), &history)?;
        }
        let clip = Clip::new(frame_size);
        clip.save(&File::create(root.join("clip.v210"))?)
            .context("cannot save the clip")?;

        let mut start = |line: String| {
            report(Step::Starting(line.trim_end()));
            Subprocess::start(&line, root)
        };
        let id = FlowId::random();
        let payload = match self.payload {
            "host" => String::new(),
            other => format!("--payload {other}"),
        };
        let mut writer = start(format!(
            "write --domain studio --id {id} --video {video} --input clip.v210 --loop {payload}"
        ))?;
        writer.line(interrupt)?;
        let mut others = vec![writer];
        let mut domain = "studio";
        if self.replicate {
            let mut server = start("serve --domain studio --listen 127.0.0.1:0".to_owned())?;
            let greeting = server.line(interrupt)?;
            let address = greeting.rsplit(['/', ' ']).next().unwrap_or_default();
            domain = "gallery";
            // Last in, first out: the puller goes before its server does.
            others.insert(0, server);
            let pull = format!("pull {address} {id} --domain {domain} --provider tcp {payload}");
            others.insert(0, start(pull)?);
        }
        let frames = self.frames;
        let mut reader = start(format!(
            "read --domain {domain} {id} --count {frames} --output - --missing skip --timeout 20 --json"
        ))?;

        let mut frame = vec![0; frame_size];
        let (mut previous, mut out_of_turn) = (None, 0);
        // The reader starts with a burst of what was waiting, which would flatter the rate.
        let (warm_up, mut warm) = (frames.div_ceil(5), Instant::now());
        for checked in 1..=frames {
            while !reader.stdout.is_ready()? {
                interrupt.sleep(std::time::Duration::ZERO)?;
                if let Some(ended) = others.iter_mut().position(Subprocess::has_ended) {
                    return Err(others[ended].failure());
                }
            }
            if reader.stdout.fill(&mut frame, interrupt)? < frame_size {
                return Err(reader.failure());
            }
            let number = clip
                .identify(&frame)
                .with_context(|| format!("frame {checked} is WRONG"))?;
            let due = previous
                .replace(number)
                .map_or(number, |last| (last + 1) % clip::FRAMES);
            out_of_turn += u64::from(number != due);
            if checked == warm_up {
                warm = Instant::now();
            }
            report(Step::Checked(checked));
        }
        let seconds = warm.elapsed().as_secs_f64();
        reader.finish()?;
        let captured: Captured = serde_json::from_str(&reader.last_remark())?;
        ensure!(
            out_of_turn <= captured.lost,
            "{out_of_turn} frames came out of turn, but only {} were reported lost",
            captured.lost
        );
        let frames_per_second = (frames - warm_up) as f64 / seconds;
        Ok(Outcome {
            video,
            payload: self.payload.to_owned(),
            replicated: self.replicate,
            frames,
            bytes: captured.bytes,
            lost: captured.lost,
            frames_per_second,
            gigabits_per_second: frames_per_second * frame_size as f64 * 8e-9,
            latency: captured.latency,
        })
    }
}

/// The folder, format, slots and frame size of the best format whose two rings and clip fit in
/// shared memory, or failing that on disk.
fn find_space() -> Result<(PathBuf, &'static str, u64, usize)> {
    for parent in ["/dev/shm".into(), std::env::temp_dir()] {
        for (video, slots) in FORMATS {
            let definition = shorthand::video(video)?.build()?;
            let frame_size = definition.grain_size().context("video has grains")?;
            let frames = 2 * slots + clip::FRAMES as u64 + 2;
            if frames * frame_size as u64 <= free_space(&parent) {
                return Ok((parent, video, slots, frame_size));
            }
        }
    }
    bail!(
        "neither /dev/shm nor {:?} has 10 MB free for the demo",
        std::env::temp_dir()
    )
}

/// The bytes that this user can still write in a folder.
fn free_space(path: &Path) -> u64 {
    let writable = rustix::fs::access(path, rustix::fs::Access::WRITE_OK);
    let space = writable.and_then(|()| rustix::fs::statvfs(path));
    space.map_or(0, |space| space.f_bavail * space.f_frsize)
}
