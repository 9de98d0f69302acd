//! Real 1080p video through `write --loop`, `serve`, `pull` and `read`.

use std::process::Command;
use std::time::Duration;

use grainline_test_support::run;

use crate::snapshot::{assert_bars, decode};
use crate::support::{Rig, assert_consecutive, clip};

const FRAME_1080: usize = 5_529_600;
const CLIP_FRAMES: u64 = 7;
/// Slots in each ring.
const DEPTH: u32 = 30;

/// Plays `clip` across libfabric and checks what arrives. Returns a snapshot of the replica.
fn carry(clip: &[u8], payload: &str, rate: u32, wanted: usize) -> Vec<u8> {
    let frames: Vec<&[u8]> = clip.chunks(FRAME_1080).collect();
    assert!(
        frames.len() > 1 && !frames[1..].contains(&frames[0]),
        "the clip must move"
    );
    let history = Duration::from_secs(DEPTH.into()) / rate;
    let (source, replica_rig) = (Rig::with_history(history), Rig::with_history(history));
    source.save("clip.v210", clip);

    // The reader starts first, and the puller before its flow: each waits for what it needs.
    let mut reader = replica_rig.spawn("read ID --count 1 --output first");
    let mut server = source.spawn("serve --listen 127.0.0.1:0");
    let address = server.listening_address();
    let mut puller = replica_rig.spawn(&format!(
        "pull {address} ID --provider tcp --timeout 60 --payload {payload}"
    ));
    let mut writer = source.writer(&format!(
        "--video 1920x1080p{rate} --input clip.v210 --loop --payload {payload}"
    ));
    reader.wait().success();
    assert_consecutive(&replica_rig.load("first"), clip, FRAME_1080, 1);

    // A machine that freezes for half a ring does lose frames. That earns another attempt, as long as
    // the loss is reported and all that came before it is right.
    let complete = (0..4).any(|_| {
        let finished = replica_rig.run(&format!("read ID --count {wanted} --output out --strict"));
        let whole = finished.status.success();
        let count = if whole {
            wanted
        } else {
            replica_rig.size("out") / FRAME_1080
        };
        assert_consecutive(&replica_rig.load("out"), clip, FRAME_1080, count);
        if !whole {
            finished.failure_with("lost");
        }
        whole
    });
    assert!(complete, "every attempt lost frames");
    let replica = replica_rig.json("info ID --json");
    assert!(
        replica["payload"].as_str().unwrap().starts_with(payload),
        "{replica}"
    );
    let picture = replica_rig
        .run("snapshot ID --timeout 60 --output -")
        .success()
        .stdout;

    for process in [&mut puller, &mut server, &mut writer] {
        process.terminate();
        process.wait().success();
    }
    assert_eq!(source.domain.entries(), [""; 0]);
    picture
}

#[test]
fn gstreamer_video_arrives_consecutive_and_byte_identical() {
    let pipeline = format!(
        "-q videotestsrc pattern=smpte75 num-buffers={CLIP_FRAMES} horizontal-speed=6 \
         ! video/x-raw,format=v210,width=1920,height=1080,framerate=25/1,colorimetry=bt709 ! fdsink"
    );
    let clip = run(Command::new("gst-launch-1.0").args(pipeline.split_whitespace()))
        .success()
        .stdout;
    assert_eq!(clip.len(), CLIP_FRAMES as usize * FRAME_1080);

    // At five frames a second, a tenth of a core keeps up. The demo's tests run at fifty.
    let picture = carry(&clip, "host", 5, 16);

    // GStreamer is also the independent check of how `snapshot` unpacks v210. Its bars come from
    // a table of rounded 8-bit values, hence the tolerance.
    let row = &decode(&picture)[500];
    let (on, off) = (191u8, 0);
    let bars = [
        [on, on, on],
        [on, on, off],
        [off, on, on],
        [off, on, off],
        [on, off, on],
        [on, off, off],
        [off, off, on],
    ];
    for (bar, expected) in bars.into_iter().enumerate() {
        let found = &row[(2 * bar + 1) * row.len() / 14];
        assert!(
            expected.iter().zip(found).all(|(a, b)| a.abs_diff(*b) <= 4),
            "bar {bar} is {found:?}"
        );
    }
}

/// GPU hosts often lack GStreamer, so `GRAINLINE_TEST_CLIP` may name raw 1080p v210 made
/// elsewhere. Otherwise the frames are noise.
#[test]
#[ignore = "needs an NVIDIA GPU"]
fn needs_gpu_video_goes_from_cuda_across_the_wire_into_cuda() {
    let clip = match std::env::var_os("GRAINLINE_TEST_CLIP") {
        Some(path) => std::fs::read(path).unwrap(),
        None => clip(CLIP_FRAMES, FRAME_1080),
    };
    assert_eq!(decode(&carry(&clip, "cuda", 50, 100)).len(), 1080);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn needs_gpu_bars_in_either_kind_of_cuda_memory_can_be_pictured() {
    for payload in ["cuda-linear", "cuda-vmm"] {
        let source = Rig::new();
        let _writer = source.writer(&format!("--video 1080p50 --history 1s --payload {payload}"));
        assert_bars(
            &decode(
                &source
                    .run("snapshot ID --timeout 60 --output -")
                    .success()
                    .stdout,
            )[0],
        );
    }
}
