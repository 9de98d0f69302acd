//! Each kind of file through `play`, a replica and `record`.

use grainline_test_support::Rig;
use serde_json::{Value, json};

use super::ffmpeg::*;

struct Case {
    clip: Clip,
    /// FFmpeg's options, and the file's name.
    input: &'static str,
    /// `record`'s options, and the file's name.
    output: &'static str,
    /// What FFmpeg must say of the recording's video, and of its audio.
    expected: [Value; 2],
}

fn case(clip: Clip, input: &'static str, output: &'static str, video: Value, audio: Value) -> Case {
    Case {
        clip,
        input,
        output,
        expected: [video, audio],
    }
}

fn check(
    Case {
        clip,
        input,
        output,
        expected,
    }: Case,
) {
    // Long rings of large pictures would take gigabytes.
    let history = std::time::Duration::from_secs(if clip.size == CLIP.size { 20 } else { 2 });
    let [studio, gallery] = [history; 2].map(Rig::with_history);
    let [source, recording] = [input, output].map(|options| options.rsplit(' ').next().unwrap());
    clip.save(&studio, input);
    // An overloaded machine can break a link, so only the long run has cases that cross one.
    let mut server = source
        .ends_with(".ts")
        .then(|| studio.spawn("serve --listen 127.0.0.1:0"));
    let origin = server.as_mut().map(|server| server.listening_address());
    let _puller = gallery.spawn(&format!(
        "pull {} --all",
        origin.as_deref().unwrap_or(studio.domain.arg())
    ));
    let mut player = studio.spawn(&format!("play --loop --group G {source}"));
    let flows = expected.iter().filter(|stream| !stream.is_null()).count();
    grainline_test_support::eventually("the flows' ids", || {
        assert!(player.is_running());
        player.stdout().lines().count() == flows
    });
    let frames = clip.frames() * 3 / 2;
    let (ids, seconds) = (player.stdout(), frames as f64 * clip.period());
    let output = output.replace(recording, &format!("--output {recording}"));
    gallery
        .run(&format!(
            "record {ids} --strict --duration {seconds} {output}"
        ))
        .success();

    for (kind, expected) in ["v", "a"].into_iter().zip(&expected) {
        let mut found = stream(&gallery, recording, kind);
        // The first letter is the first field. The second only tells how a muxer has said so.
        if let Some(Value::String(order)) = found.get_mut("field_order") {
            order.truncate(1);
        }
        assert_eq!(found.is_null(), expected.is_null(), "{found}");
        for (key, value) in expected.as_object().into_iter().flatten() {
            assert_eq!(&found[key], value, "{recording}'s {key}: {found}");
        }
    }
    if !expected[0].is_null() {
        let (found, wanted) = (
            colours(&gallery, recording, MIDDLE),
            colours(&studio, source, MIDDLE),
        );
        assert_eq!((found.len(), wanted.len()), (frames, clip.frames()));
        assert_loops(&found, &wanted);
    }
    match flows {
        2 => assert_in_sync(&gallery, recording),
        _ if expected[0].is_null() => {
            let sound = sound(&gallery, recording, 0);
            assert!(sound.len() == 71_040 && !beeps(&sound).is_empty());
        }
        _ => {}
    }
}

macro_rules! cases {
    ($($(#[$attribute:meta])* $name:ident: $case:expr;)*) => {
        $(#[test] $(#[$attribute])* fn $name() { check($case) })*
    };
}

const NTSC: Clip = Clip {
    rate: (30_000, 1001),
    ..CLIP
};
const SURROUND: Clip = Clip {
    sound: "|0|0|0|0|0:s=48000:c=5.1",
    ..CLIP
};

cases! {
    mp4_at_29_97_and_44_1_khz: case(
        Clip { sound: "|0:s=44100", ..NTSC }, "-c:v libx264 -crf 10 -c:a aac in.mp4", "out.mp4",
        json!({"codec_name": "h264", "r_frame_rate": "30000/1001", "color_space": "smpte170m"}),
        json!({"codec_name": "aac", "sample_rate": "48000", "channels": 2}),
    );
    wide_interlaced_mov_in_mono: case(
        Clip { sound: ":s=48000", ..CLIP }, "-vf setsar=4/3,setfield=tff -c:v prores_ks -flags +ildct -c:a pcm_s16le in.mov", "--codec v210 out.mov",
        json!({"codec_name": "v210", "sample_aspect_ratio": "4:3", "field_order": "t"}),
        json!({"codec_name": "pcm_s24le", "channels": 1}),
    );
    full_range_mkv_with_5_1: case(
        SURROUND, "-vf scale=out_range=full -pix_fmt yuvj420p -c:v libx264 -crf 10 -c:a flac in.mkv", "--codec ffv1 out.mkv",
        json!({"codec_name": "ffv1", "color_range": "tv"}), json!({"channels": 6}),
    );
    #[ignore = "takes long"]
    full_only_ts: case(NTSC, "-c:v libx264 -crf 10 -c:a aac in.ts", "out.ts", json!({"codec_name": "h264"}), json!({"codec_name": "aac"}));
    #[ignore = "takes long"]
    full_only_mpeg2_ts_at_50: case(
        Clip { rate: (50, 1), ..CLIP }, "-c:v mpeg2video -q:v 2 -c:a mp2 in.ts", "out.mkv", json!({"r_frame_rate": "50/1"}), json!({}),
    );
    #[ignore = "takes long"]
    full_only_mxf_of_mono_tracks: case(
        Clip { sound: ":s=48000", ..CLIP }, "-map 0 -map 1 -map 1 -map 1 -map 1 -c:v mpeg2video -pix_fmt yuv422p -q:v 2 -c:a pcm_s24le in.mxf", "out.mxf",
        json!({"codec_name": "h264", "pix_fmt": "yuv422p10le"}), json!({"channels": 4}),
    );
    #[ignore = "takes long"]
    full_only_interlaced_mxf_at_29_97: case(
        NTSC, "-vf setfield=tff -c:v mpeg2video -flags +ildct+ilme -top 1 -q:v 2 -c:a pcm_s16le in.mxf", "out.mxf",
        json!({"r_frame_rate": "30000/1001", "field_order": "t"}), json!({"channels": 2}),
    );
    #[ignore = "takes long"]
    full_only_1080i: case(
        Clip { size: "1920x1080", ..CLIP }, "-vf setfield=tff -c:v libx264 -preset ultrafast -flags +ildct+ilme -colorspace bt709 -c:a aac in.mp4", "out.mp4",
        json!({"height": 1080, "field_order": "t", "color_space": "bt709"}), json!({}),
    );
    #[ignore = "takes long"]
    full_only_bottom_field_first: case(
        CLIP, "-vf setfield=bff -c:v libx264 -crf 10 -flags +ildct+ilme -top 0 -c:a pcm_s16le in.mov", "out.mkv", json!({"field_order": "b"}), json!({}),
    );
    #[ignore = "takes long"]
    full_only_hlg: case(
        CLIP, "-pix_fmt yuv420p10le -c:v libx264 -crf 10 -colorspace bt2020nc -color_primaries bt2020 -color_trc arib-std-b67 -c:a aac in.mp4", "out.mp4",
        json!({"pix_fmt": "yuv420p10le", "color_space": "bt2020nc", "color_transfer": "arib-std-b67", "color_primaries": "bt2020"}), json!({}),
    );
    #[ignore = "takes long"]
    full_only_5_1_in_mp4: case(SURROUND, "-c:v libx264 -crf 10 -c:a aac in.mp4", "out.mp4", json!({}), json!({"channel_layout": "5.1"}));
    #[ignore = "takes long"]
    full_only_5_1_to_prores: case(
        SURROUND, "-c:v v210 -c:a pcm_s24le in.mov", "--codec prores out.mov", json!({"codec_name": "prores"}), json!({"channels": 6}),
    );
    #[ignore = "takes long"]
    full_only_mkv_with_aac: case(NTSC, "-c:v libx264 -crf 10 -c:a aac in.mkv", "out.mov", json!({"codec_name": "h264"}), json!({}));
    #[ignore = "takes long"]
    full_only_webm: case(CLIP, "-an -c:v libvpx-vp9 -crf 10 in.webm", "out.ts", json!({}), Value::Null);
    #[ignore = "takes long"]
    full_only_y4m_without_audio: case(CLIP, "-an in.y4m", "out.mp4", json!({"width": 96}), Value::Null);
    #[ignore = "takes long"]
    full_only_wav_without_video: case(
        Clip { sound: "|0:s=44100", ..CLIP }, "-vn in.wav", "out.wav", Value::Null, json!({"codec_name": "pcm_s24le", "sample_rate": "48000"}),
    );
}

#[test]
fn video_plays_into_and_records_from_a_device() {
    let rig = Rig::new();
    CLIP.save(&rig, "-c:v libx264 -crf 10 in.mp4");
    let mut player = rig.spawn("play --loop --group G --payload test-linear --device 1 in.mp4");
    player.wait_for_stderr("G:Audio");
    let domain = grainline::Domain::open(rig.domain.path()).unwrap();
    let video = domain
        .reader(grainline::FlowId::from_name("G:Video"))
        .unwrap();
    assert_eq!(video.info().device_index, Some(1));
    rig.run("record --group G --duration 0.4s --output out.mov")
        .success();
    assert_loops(
        &colours(&rig, "out.mov", MIDDLE),
        &colours(&rig, "in.mp4", MIDDLE),
    );
}
