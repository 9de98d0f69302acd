//! Flash-and-beep clips, and what FFmpeg finds in a file.

use std::process::Command;

use grainline_test_support::{Finished, Rig, run};
use serde_json::Value;

/// The frame of each clip that is white, and at which its beep starts.
pub const FLASH: usize = 10;

fn tool(rig: &Rig, program: &str, arguments: &str) -> Finished {
    let mut command = Command::new(program);
    command.current_dir(rig.path("")).args(["-v", "error"]);
    run(command.args(arguments.split_whitespace())).success()
}

pub fn ffmpeg(rig: &Rig, arguments: &str) -> Vec<u8> {
    tool(rig, "ffmpeg", &format!("-nostdin -y {arguments}")).stdout
}

pub fn probe(rig: &Rig, file: &str, arguments: &str) -> Value {
    serde_json::from_slice(&tool(rig, "ffprobe", &format!("-of json {arguments} {file}")).stdout)
        .unwrap()
}

/// A file's first stream of the kind `v` or `a`, or null.
pub fn stream(rig: &Rig, file: &str, kind: &str) -> Value {
    probe(rig, file, &format!("-show_streams -select_streams {kind}"))["streams"][0].clone()
}

/// About a second of frames that each have their own colour, and of a beep on the first channel.
#[derive(Clone, Copy)]
pub struct Clip {
    pub size: &'static str,
    pub rate: (usize, usize),
    /// What `aevalsrc` takes after the first channel's expression.
    pub sound: &'static str,
}

pub const CLIP: Clip = Clip {
    size: "96x64",
    rate: (25, 1),
    sound: "|0:s=48000",
};

impl Clip {
    pub fn frames(&self) -> usize {
        self.rate.0.div_ceil(self.rate.1)
    }

    pub fn period(&self) -> f64 {
        self.rate.1 as f64 / self.rate.0 as f64
    }

    /// `output` is FFmpeg's options, and then the file's name.
    pub fn save(&self, rig: &Rig, output: &str) {
        let Self {
            size,
            rate: (frames, seconds),
            sound,
        } = self;
        let (length, beep) = (
            self.frames() as f64 * self.period(),
            FLASH as f64 * self.period(),
        );
        let picture = format!(
            "nullsrc=s=16x16:r={frames}/{seconds}:d={length},format=yuv420p,\
             geq=lum='if(eq(N,{FLASH}),235,50+mod(N*37,130))':cb='if(eq(N,{FLASH}),128,110)':cr='if(eq(N,{FLASH}),128,150)',\
             scale={size},setsar=1"
        );
        let tone = format!(
            "aevalsrc='between(t,{beep},{beep}+0.1)*0.5*sin(2*PI*2000*(t-{beep}))'{sound}:n=2000,atrim=end={length}"
        );
        ffmpeg(
            rig,
            &format!("-f lavfi -i {picture} -f lavfi -i {tone} {output}"),
        );
    }
}

fn times(rig: &Rig, file: &str, kind: &str) -> Vec<f64> {
    let found = probe(
        rig,
        file,
        &format!("-select_streams {kind}:0 -show_entries frame=best_effort_timestamp_time"),
    );
    let time = |frame: &Value| {
        frame["best_effort_timestamp_time"]
            .as_str()
            .map_or(f64::NAN, |time| time.parse().unwrap())
    };
    found["frames"]
        .as_array()
        .unwrap()
        .iter()
        .map(time)
        .collect()
}

/// The colour of each frame, averaged over the part that `crop` leaves.
pub fn colours(rig: &Rig, file: &str, crop: &str) -> Vec<[u8; 3]> {
    let filter = format!(
        "crop={crop},scale=4:4:flags=area+accurate_rnd+full_chroma_int,format=rgb24,crop=1:1"
    );
    let bytes = ffmpeg(
        rig,
        &format!("-i {file} -map 0:v:0 -vsync passthrough -vf {filter} -f rawvideo -"),
    );
    bytes.as_chunks().0.to_vec()
}

pub const MIDDLE: &str = "iw/4:ih/4";

/// The samples of a channel, counted from 0.
pub fn sound(rig: &Rig, file: &str, channel: usize) -> Vec<f32> {
    let bytes = ffmpeg(
        rig,
        &format!("-i {file} -map 0:a:0 -af pan=mono|c0=c{channel} -f f32le -"),
    );
    bytes
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(f32::from_le_bytes)
        .collect()
}

/// The samples at which a beep starts after silence.
pub fn beeps(sound: &[f32]) -> Vec<usize> {
    let loud: Vec<_> = (0..sound.len()).filter(|&n| sound[n].abs() > 0.2).collect();
    let gaps = std::iter::once(&0).chain(&loud).zip(&loud);
    gaps.filter(|&(before, n)| n - before > 2400)
        .map(|(_, &n)| n)
        .collect()
}

pub fn is_near(one: [u8; 3], other: [u8; 3]) -> bool {
    std::iter::zip(one, other).all(|(one, other)| one.abs_diff(other) <= 5)
}

/// Checks that `found` is `clip`'s colours in order, over and over, from any of them on.
#[track_caller]
pub fn assert_loops(found: &[[u8; 3]], clip: &[[u8; 3]]) {
    let matches_from = |start| {
        std::iter::zip(found, clip.iter().cycle().skip(start))
            .all(|(&one, &other)| is_near(one, other))
    };
    assert!(
        (0..clip.len()).any(matches_from),
        "{found:?} is no loop of {clip:?}"
    );
}

/// Checks that each beep of a 48 kHz recording starts within 1 ms of a flash, and that there is one.
#[track_caller]
pub fn assert_in_sync(rig: &Rig, file: &str) {
    let frames = std::iter::zip(times(rig, file, "v"), colours(rig, file, MIDDLE));
    let flashes: Vec<_> = frames
        .filter(|(_, colour)| colour.iter().all(|&level| level > 240))
        .map(|(time, _)| time)
        .collect();
    let (start, sound) = (times(rig, file, "a")[0], sound(rig, file, 0));
    let beeps: Vec<_> = beeps(&sound)
        .into_iter()
        .map(|sample| start + sample as f64 / 48_000.0)
        .collect();
    let has_flash = |beep: &f64| flashes.iter().any(|flash| (flash - beep).abs() <= 0.001);
    assert!(
        !beeps.is_empty() && beeps.iter().all(has_flash),
        "{file}: flashes at {flashes:?}, beeps at {beeps:?}"
    );
    let peak = sound
        .iter()
        .fold(0f32, |peak, sample| peak.max(sample.abs()));
    assert!((0.45..0.65).contains(&peak), "{file}: {peak}");
}
