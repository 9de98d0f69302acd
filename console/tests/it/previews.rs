//! Pictures and levels: their values, and that looking leaves no trace.

use grainline::{Definition, FlowId, Rate, WriterOptions};
use grainline_media::Thumbnail;
use grainline_test_support::{eventually, eventually_some, shared_object};
use serde_json::{Value, json};

use crate::support::{Console, RED, Site};

/// What the console gives for one flow, once that has `key`.
#[track_caller]
fn preview(console: &Console, host: &str, id: FlowId, key: &str) -> Value {
    eventually_some(key, || {
        let answer = console.call("previews", json!({"host": host, "flows": [{"id": id}]}));
        answer.ok()?[0].get(key).cloned()
    })
}

#[test]
fn thumbnails_have_the_colours_and_shape_of_every_format() {
    shared_object("libmxl_payload_test.so");
    check_thumbnails(&[
        ("640x360p1", (64, 36)),
        ("48x16p1", (48, 16)),
        ("128x72i25", (64, 36)),
        ("128x64p1 --aspect 4:3", (48, 36)),
        ("128x72p1 --pixel-format v210a --range full", (64, 36)),
        ("128x72p1 --pixel-format nv12 --colorspace BT601", (64, 36)),
        ("128x72p1 --pixel-format p010 --colorspace BT2020", (64, 36)),
        ("128x72p1 --pixel-format rgba", (64, 36)),
        ("128x72p1 --pixel-format rgba --range narrow", (64, 36)),
        ("128x72p1 --payload test", (64, 36)),
        (
            "128x72p1 --payload test-linear --pixel-format nv12",
            (64, 36),
        ),
    ]);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn needs_gpu_thumbnails_are_made_from_cuda_flows() {
    check_thumbnails(&[
        ("128x72p1 --payload cuda", (64, 36)),
        (
            "128x72p1 --payload cuda-linear --pixel-format nv12",
            (64, 36),
        ),
    ]);
}

/// Each case is the options of `write --video`, and the size of its thumbnail.
fn check_thumbnails(cases: &[(&str, (u16, u16))]) {
    let site = Site::new("studio");
    let bars = [
        [255; 3],
        [191, 191, 0],
        [0, 191, 191],
        [0, 191, 0],
        [191, 0, 191],
    ];
    for &(options, size) in cases {
        let source = site.write("Bars", &format!("--video {options}"));
        let reader = site.domain.grain_reader(source.id).unwrap();
        let definition = reader.definition().unwrap();
        let small = eventually_some(options, || {
            Thumbnail::of(&reader.try_get(reader.head()?).ok()?, &definition, (64, 36)).ok()
        });
        assert_eq!((small.width, small.height), size, "{options}");
        let (width, height) = (usize::from(small.width), usize::from(small.height));
        let has = |x: usize, y: usize, colour: [u8; 3]| {
            let pixel = &small.pixels[(y * width + x) * 4..][..3];
            let is_close = (0..3).all(|i| pixel[i].abs_diff(colour[i]) <= 2);
            assert!(is_close, "{options}: {pixel:?} at {x},{y}");
        };
        for (nth, colour) in bars.into_iter().enumerate() {
            has((2 * nth + 1) * width / 16, height * 11 / 16, colour);
        }
        // The ramp below the bars ends in white, where the last bar is black.
        has(width - 1, 0, [0; 3]);
        has(width - 1, height * 13 / 16, [254; 3]);
    }
}

#[test]
fn levels_are_each_channels_peak_and_tell_their_age() {
    let site = Site::new("studio");
    let audio = Definition::audio(4, Rate::hz(48_000)).build().unwrap();
    let writer = (site.domain.sample_writer(&audio, &WriterOptions::new())).unwrap();
    let mut samples = vec![0f32; 4 * 480];
    samples[400..404].copy_from_slice(&[-0.1, 1.0, 0.0, f32::INFINITY]);
    let end = audio.rate().current_index();
    writer.write_interleaved(end, &samples).unwrap();
    let console = site.console("").signed_in();
    let peaks = preview(&console, "", audio.id(), "peaks");
    assert_eq!(peaks, json!([-20.0, 0.0, -120.0, 120.0]));
    eventually("the levels to grow old", || {
        preview(&console, "", audio.id(), "age_ms").as_u64() > Some(500)
    });
}

#[test]
fn an_older_frame_never_stands_in_for_invalid_ones() {
    let site = Site::new("studio");
    let video = Definition::video(96, 54, Rate::hz(5)).build().unwrap();
    let writer = (site.domain.grain_writer(&video, &WriterOptions::new())).unwrap();
    let (index, console) = (video.rate().current_index(), site.console("").signed_in());
    let nothing = preview(&console, "", video.id(), "error");
    assert_eq!(nothing, "nothing has been written yet");
    (writer.write(index, &vec![0; video.grain_size().unwrap()])).unwrap();
    preview(&console, "", video.id(), "jpeg");
    (1..=2).for_each(|later| writer.write_invalid(index + later).unwrap());
    let invalid = preview(&console, "", video.id(), "error");
    assert!(invalid.as_str().unwrap().contains("flagged invalid"));
}

#[test]
fn looking_makes_no_replica_and_the_node_lets_go_afterwards() {
    let [studio, gallery] = Site::pair("");
    let camera = studio.camera("Camera", RED, "");
    let last_read = || studio.domain.status(camera.id).unwrap().runtime.last_read;
    let (unread, console) = (last_read(), gallery.console("").signed_in());
    console.facility_where("the flow", |it| it["flows"][0]["host"] == "studio");
    // That thread lasts for as long as the node has a reader for previews.
    let threads = format!("/proc/{}/task", studio.node.as_ref().unwrap().id());
    let is_reading = || {
        let threads = std::fs::read_dir(&threads).unwrap().flatten();
        let mut names = threads.flat_map(|thread| std::fs::read(thread.path().join("comm")));
        names.any(|name| name == b"previews\n")
    };
    assert!(!is_reading());
    eventually("the studio's node to read it", || {
        let jpeg = preview(&console, "studio", camera.id, "jpeg");
        assert!(jpeg.as_str().unwrap().starts_with("/9j/"));
        is_reading()
    });
    // Not even a node that is asked for another host's flow fetches it.
    preview(&console, "gallery", camera.id, "error");
    eventually("the reader to be closed", || !is_reading());
    assert_eq!(gallery.domain.flows().unwrap(), []);
    assert_eq!(last_read(), unread);

    studio.client.withhold(camera.id, true).unwrap();
    console.facility_where("it to be withheld", |it| {
        it["flows"][0]["is_withheld"] == true
    });
    let refusal = preview(&console, "studio", camera.id, "error");
    assert_eq!(refusal, "its host withholds it");
    preview(&studio.console("").signed_in(), "studio", camera.id, "jpeg");
}
