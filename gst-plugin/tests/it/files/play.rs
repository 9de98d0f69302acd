//! What `play` puts into its flows, read back through the library.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use grainline::{Definition, Domain, Event, FlowId, Media, Start};
use grainline_test_support::{DEADLINE, Process, Rig, binary, eventually, run};

use super::ffmpeg::*;

/// A flow from its first media to its end.
pub struct Played {
    pub definition: Definition,
    /// The TAI time at which it starts.
    start: u64,
    pub grains: Vec<Vec<u8>>,
    /// Of the first channel.
    samples: Vec<f32>,
}

impl Played {
    /// The luma at the start of each grain.
    pub fn levels(&self) -> Vec<u32> {
        self.grains.iter().map(|grain| luma(grain, 0)).collect()
    }
}

/// In 8 bits, of the pixel whose v210 group starts at `offset`.
pub fn luma(grain: &[u8], offset: usize) -> u32 {
    ((u32::from_le_bytes(grain[offset..][..4].try_into().unwrap()) >> 10 & 1023) + 2) >> 2
}

fn follow(domain: &Domain, id: FlowId) -> Played {
    let mut follower = domain.follow(id).start(Start::Oldest);
    let (mut definition, mut start, mut grains, mut samples) = (None, None, Vec::new(), Vec::new());
    loop {
        match follower.next(DEADLINE).unwrap().unwrap() {
            Event::Attached(_) => definition = follower.reader().unwrap().definition().ok(),
            Event::Grain(grain) => {
                start.get_or_insert(grain.index());
                grains.push(grain.to_vec().unwrap());
            }
            Event::Samples(window) => {
                start.get_or_insert(window.start());
                let at = samples.len();
                samples.resize(at + window.len(), 0.0);
                window.copy_channel(0, &mut samples[at..]).unwrap();
            }
            Event::Detached => break,
            other => panic!("{other:?}"),
        }
    }
    let definition = definition.unwrap();
    Played {
        start: definition.rate().time_of(start.unwrap()),
        definition,
        grains,
        samples,
    }
}

/// Plays to the end, and gives the flows of `roles` and what was said.
pub fn play<const N: usize>(rig: &Rig, arguments: &str, roles: [&str; N]) -> ([Played; N], String) {
    let domain = &Domain::open(rig.domain.path()).unwrap();
    let ids = roles.map(|role| FlowId::from_name(&format!("G:{role}")));
    std::thread::scope(|scope| {
        let readers = ids.map(|id| scope.spawn(move || follow(domain, id)));
        let finished = rig.run(&format!("play --group G {arguments}")).success();
        assert!(finished.text().lines().eq(ids.map(|id| id.to_string())));
        (
            readers.map(|reader| reader.join().unwrap()),
            finished.stderr,
        )
    })
}

fn size(flow: &Played) -> (u32, u32) {
    match *flow.definition.media() {
        Media::Video { width, height, .. } => (width, height),
        _ => panic!("not video"),
    }
}

#[test]
fn a_list_and_its_loop_lose_no_frame_and_no_sample() {
    let rig = Rig::new();
    // The second's sound goes on from the first's.
    for (name, first) in [("a.mov", 0), ("b.mkv", 19_200)] {
        let inputs = format!(
            "-f lavfi -i nullsrc=s=96x64:r=25:d=0.4,format=yuv420p,geq=50+N*10:128:128 -f lavfi -i aevalsrc=(n+{first})/65536:s=48000:d=0.4"
        );
        ffmpeg(
            &rig,
            &format!("{inputs} -c:v libx264 -qp 0 -c:a pcm_s24le {name}"),
        );
    }
    let ([video, audio], _) = play(
        &rig,
        "--loop --duration 1.4s a.mov b.mkv",
        ["Video", "Audio"],
    );
    assert_eq!(
        video.levels(),
        (0..35).map(|n| 50 + n % 10 * 10).collect::<Vec<_>>()
    );
    let ramp = (0..67_200).map(|n| (n % 38_400) as f32 / 65_536.0);
    assert!(audio.samples.iter().copied().eq(ramp));
    assert_eq!((video.start, size(&video)), (audio.start, (96, 64)));
}

#[test]
fn a_phone_clip_comes_out_upright_at_a_steady_rate() {
    let rig = Rig::new();
    // Its left half is white, and some frames are missing.
    let picture = "nullsrc=s=96x48:r=30:d=1,format=yuv420p,geq='if(lt(X,48),235,50+N*4)':128:128,select='not(between(n,5,8))'";
    ffmpeg(
        &rig,
        &format!("-f lavfi -i {picture} -vsync vfr -c:v libx264 -qp 0 flat.mp4"),
    );
    ffmpeg(
        &rig,
        "-i flat.mp4 -c copy -metadata:s:v rotate=90 phone.mp4",
    );
    let is_top_white = colours(&rig, "phone.mp4", "iw:ih/4:0:0")[0] == [255; 3];
    let ([video], _) = play(&rig, "phone.mp4", ["Video"]);
    let (top, bottom) = (0, 95 * 128);
    let (white, grey) = if is_top_white {
        (top, bottom)
    } else {
        (bottom, top)
    };
    assert_eq!(
        (size(&video), luma(&video.grains[0], white)),
        ((48, 96), 235)
    );
    let held = |n| if (5..=8).contains(&n) { 4 } else { n };
    let levels: Vec<_> = video.grains.iter().map(|grain| luma(grain, grey)).collect();
    assert_eq!(
        levels,
        (0..30).map(|n| 50 + held(n) * 4).collect::<Vec<_>>()
    );
}

#[test]
fn the_padding_of_rows_holds_nothing_of_the_players_memory() {
    let rig = Rig::new();
    for format in ["yuv420p", "yuv422p"] {
        ffmpeg(
            &rig,
            &format!(
                "-f lavfi -i testsrc2=s=320x180:r=25:d=0.2 -pix_fmt {format} -c:v libx264 in.mp4"
            ),
        );
        let ([video], _) = play(&rig, "in.mp4 in.mp4", ["Video"]);
        let mut rows = video.grains.iter().flat_map(|grain| grain.chunks(896));
        assert!(rows.all(|row| row[864..] == [0; 32]), "{format}");
        assert!(video.grains[..5] == video.grains[5..], "{format}");
    }
}

#[test]
fn video_and_audio_convert() {
    let rig = Rig::new();
    Clip {
        sound: "|0|0|0|0|0:s=44100:c=5.1",
        ..CLIP
    }
    .save(&rig, "-c:v libx264 -qp 0 -c:a flac in.mkv");
    let ([video, audio], _) = play(
        &rig,
        "--video 192x64p50 --audio 2x96000 in.mkv",
        ["Video", "Audio"],
    );
    // The picture keeps its shape, between black bars.
    assert_eq!(video.levels(), [16; 50]);
    let flashes: Vec<_> = (0..50)
        .filter(|&n| luma(&video.grains[n], 256) > 230)
        .collect();
    assert_eq!(
        (flashes, audio.samples.len()),
        (vec![2 * FLASH, 2 * FLASH + 1], 96_000)
    );
    let beep = audio
        .samples
        .iter()
        .position(|sample| sample.abs() > 0.05)
        .unwrap();
    assert!(beep.abs_diff(38_400) < 10, "{beep}");
}

#[test]
fn stills_keep_their_levels_and_their_transparency() {
    let rig = Rig::new();
    for (name, colour, format, media_type) in [
        ("grey.jpg", "0x101010", "yuvj420p", "video/v210"),
        ("grey.png", "0x101010", "rgba", "video/v210"),
        ("logo.png", "0x101010@0.5", "rgba", "video/v210a"),
    ] {
        ffmpeg(
            &rig,
            &format!(
                "-f lavfi -i color={colour}:s=50x30,format=rgba -frames:v 1 -q:v 1 -pix_fmt {format} {name}"
            ),
        );
        let ([video], _) = play(&rig, &format!("--duration 0.2s {name}"), ["Video"]);
        assert_eq!(
            (video.levels(), video.definition.media().media_type()),
            (vec![30; 5], media_type),
            "{name}"
        );
    }
}

/// It needs no FFmpeg, which a machine with a GPU may lack.
fn plays_to_a_device(payload: &str) {
    let rig = Rig::new();
    let frame = |level: u8| [b"FRAME\n".as_slice(), &[level; 96 * 64], &[128; 96 * 32]].concat();
    let header = b"YUV4MPEG2 W96 H64 F25:1 Ip A1:1 C420jpeg\n".to_vec();
    let frames = [50, 100, 150].map(frame).concat().repeat(25);
    rig.save("in.y4m", [header, frames].concat());
    let mut player = rig.spawn(&format!("play --loop --group G --payload {payload} in.y4m"));
    player.wait_for_stderr("G:Video");
    let domain = Domain::open(rig.domain.path()).unwrap();
    let reader = domain.grain_reader(FlowId::from_name("G:Video")).unwrap();
    assert_eq!(reader.info().device_index, Some(0));
    let first = grainline_test_support::eventually_some("a frame", || reader.head());
    let level = |index| {
        let grain = reader.get(index, DEADLINE).unwrap().to_vec().unwrap();
        assert_eq!(luma(&grain, 0), luma(&grain, grain.len() - 16));
        luma(&grain, 0)
    };
    let levels: Vec<_> = (first..first + 7).map(level).collect();
    assert!(
        levels.windows(2).all(|pair| pair[1] == pair[0] % 150 + 50),
        "{levels:?}"
    );
}

#[test]
fn frames_play_to_a_device() {
    plays_to_a_device("test-vmm");
}

#[test]
#[ignore = "needs a GPU"]
fn needs_gpu_frames_play_to_cuda() {
    plays_to_a_device("cuda");
}

#[test]
fn a_file_that_is_cut_short_plays_as_far_as_it_goes() {
    let rig = Rig::new();
    CLIP.save(
        &rig,
        "-c:v v210 -c:a pcm_s16le -movflags faststart whole.mov",
    );
    rig.save(
        "cut.mov",
        &rig.load("whole.mov")[..rig.size("whole.mov") * 2 / 5],
    );
    let ([video, _], said) = play(&rig, "cut.mov", ["Video", "Audio"]);
    assert!(
        said.contains("cut short") && (8..=10).contains(&video.grains.len()),
        "{said}"
    );
}

#[test]
fn a_name_is_only_ever_a_name() {
    let rig = Rig::new();
    CLIP.save(&rig, "-t 0.2 in.wav");
    for name in [&b"a ! fakesink \"name=%d: \x1b[2J.wav"[..], b"caf\xe9.wav"] {
        std::fs::copy(
            rig.path("in.wav"),
            rig.path("").join(OsStr::from_bytes(name)),
        )
        .unwrap();
        let said = run(rig.command("play").arg(OsStr::from_bytes(name)))
            .success()
            .stderr;
        assert!(
            said.contains("played 0:00:00.2") && !said.contains('\x1b'),
            "{said}"
        );
    }
}

#[test]
fn what_cannot_be_played_is_refused_before_any_flow_exists() {
    let rig = Rig::new();
    CLIP.save(&rig, "-c:v libx264 good.mp4");
    rig.save("empty.mp4", "");
    rig.save("notes.mp4", "These are notes, and no film.\n".repeat(10));
    rig.save("unfinished.mp4", &rig.load("good.mp4")[..2000]);
    for (name, cause) in [
        ("absent.mp4", "No such file"),
        ("empty.mp4", "it is empty"),
        (".", "not a regular file"),
        ("notes.mp4", "notes.mp4"),
        ("unfinished.mp4", "unfinished.mp4"),
    ] {
        assert_eq!(
            rig.run(&format!("play good.mp4 {name}"))
                .failure_with(cause)
                .text(),
            ""
        );
    }
    let mut without_decoders = rig.command("play good.mp4");
    without_decoders.env(
        "GST_PLUGIN_FEATURE_RANK",
        "avdec_h264:0,openh264dec:0,nvh264dec:0,vah264dec:0",
    );
    run(&mut without_decoders).failure_with("video/x-h264; install gstreamer1.0-libav");

    let mut first = rig.spawn("play --loop good.mp4");
    first.wait_for_stderr("good:Audio");
    rig.run("play good.mp4")
        .failure_with("already has a writer");
}

#[test]
fn the_command_says_what_to_install() {
    let rig = Rig::new();
    let alone = tempfile::tempdir_in(grainline_test_support::build_dir()).unwrap();
    std::fs::hard_link(binary("grainline"), alone.path().join("grainline")).unwrap();
    let command = |arguments: [&str; 2]| {
        run(Command::new(alone.path().join("grainline"))
            .current_dir(rig.path(""))
            .args(arguments))
    };
    assert!(
        command(["play", "--help"])
            .success()
            .text()
            .contains("--loop")
    );
    command(["play", "clip.mp4"]).failure_with("gstreamer1.0-libav");
    assert!(
        !run(Command::new("ldd").arg(binary("grainline")))
            .success()
            .text()
            .contains("libgst")
    );
}

#[test]
fn mxls_looping_filesrc_loops() {
    let (rig, id) = (Rig::new(), FlowId::random());
    CLIP.save(&rig, "-t 0.2 -c:v libx264 in.ts");
    let domain = rig.domain.path().join("new");
    let mut command = Command::new(binary("mxl-gst-looping-filesrc"));
    command
        .arg("-d")
        .arg(&domain)
        .arg("-i")
        .arg(rig.path("in.ts"));
    let mut program = Process::spawn(command.args(["--video-id", &id.to_string()]));
    program.wait_for_stdout(&id.to_string());
    let reader = Domain::open(domain).unwrap().reader(id).unwrap();
    let later = reader.info().rate.current_index() + 25;
    eventually("a second of frames", || reader.head() > Some(later));
    program.terminate();
    program.wait().success();
}
