//! Flows whose frames live on a device: the test backend's here, and a real GPU's in `needs_gpu`.

use grainline::{Definition, Rate};
use grainline_test_support::{Process, pattern};
use gst::prelude::*;

use crate::programs::{file, testsrc};
use crate::rig::*;

const CAPS: [&str; 5] = [
    "format=v210,width=1920,height=1080",
    "format=v210,width=96,height=16,interlace-mode=interleaved,field-order=bottom-field-first",
    "format=NV12,width=100,height=16",
    "format=P010_10LE,width=100,height=16",
    "format=RGBA,width=33,height=16",
];

fn frame_size(caps: &str) -> usize {
    gst_video::VideoInfo::from_caps(&caps.parse::<gst::Caps>().unwrap())
        .unwrap()
        .size()
}

/// From plain buffers, which are staged, and from the sink's registered pool.
fn round_trip(payload: &str, device: u32) {
    for caps in CAPS {
        let flow = Flow::new();
        let caps = format!("video/x-raw,{caps},framerate=25/1");
        let source = flow.source("zero-copy=true");
        let feeder = flow.sink(&format!("payload={payload} device-index={device}"), &caps);
        let (pool, mut pts) = (feeder.offered_pool().unwrap(), START);
        for number in 0..6 {
            let frame = pattern::bytes(frame_size(&caps), 0, number);
            let mut sent = if number % 2 == 0 {
                buffer(&frame, START)
            } else {
                pool.acquire_buffer(None).unwrap()
            };
            sent.make_mut().copy_from_slice(0, &frame).unwrap();
            // After a stall, the source has sent a gap for the time that went by.
            let now = feeder.sink.element("mxl").current_running_time().unwrap();
            pts = pts.max(now + gst::ClockTime::from_seconds(5)) + FRAME_TIME * 2;
            sent.make_mut().set_pts(pts);
            feeder.push(sent);
            let received = source.pull();
            assert!(
                bytes(&received) == frame,
                "{payload}, {caps}, frame {number}"
            );
            assert!(received.peek_memory(0).is_type("GrainlineMemory"));
        }
        assert_eq!(
            flow.domain().reader(flow.id).unwrap().info().device_index,
            Some(device)
        );
    }
}

/// The writer is another process, so the reader imports its memory, and again after a restart.
fn testsrc_with_options(options: &str) {
    let flow = Flow::new();
    let source = flow.source_through("", "videoconvert ! video/x-raw,format=RGBA");
    for (pattern, channel) in [("red", 0), ("blue", 2)] {
        let mut command = testsrc(&flow, "-v", Definition::video(96, 16, Rate::hz(25)));
        command
            .args(["-p", pattern, "-t", "", "--video-options-file"])
            .arg(file(&flow, "video.json", options));
        let mut program = Process::spawn(&mut command);
        let shows_pattern = |frame: &gst::Buffer| {
            let corner = bytes(frame).split_off(96 * 16 * 4 - 4);
            corner[channel] > 240 && corner[2 - channel] < 10
        };
        assert!(is_discont(
            &std::iter::repeat_with(|| source.pull())
                .find(shows_pattern)
                .unwrap()
        ));
        assert_eq!(
            flow.domain().reader(flow.id).unwrap().info().device_index,
            Some(0)
        );
        program.kill();
    }
}

#[test]
fn frames_cross_a_device_flow() {
    round_trip("test-linear", 0);
    round_trip("test-vmm", 1);
}

#[test]
fn testsrc_takes_a_payload_from_its_options() {
    testsrc_with_options(r#"{"payload": {"location": "device", "backend": "test-vmm"}}"#);
}

#[test]
fn a_missing_device_is_named() {
    let flow = Flow::new();
    Pipeline::new(&format!(
        "videotestsrc ! mxlsink {} payload=test device-index=77",
        flow.properties()
    ))
    .fails_with("77");
}

mod needs_gpu {
    use super::*;

    #[test]
    #[ignore = "needs a GPU"]
    fn frames_cross_a_cuda_flow() {
        for payload in ["cuda", "cuda-linear", "cuda-vmm"] {
            round_trip(payload, 0);
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn testsrc_takes_a_cuda_payload_from_its_options() {
        testsrc_with_options(r#"{"payload": {"location": "device", "deviceIndex": 0}}"#);
        testsrc_with_options(r#"{"payload": {"location": "device", "backend": "cuda-vmm"}}"#);
    }
}

/// These also need GStreamer 1.24 or later, with its CUDA library and elements.
mod needs_gpu_and_needs_gstcuda {
    use super::*;

    fn is_cuda(pad: &gst::Pad) -> bool {
        pad.current_caps()
            .unwrap()
            .features(0)
            .unwrap()
            .contains("memory:CUDAMemory")
    }

    #[test]
    #[ignore = "needs a GPU, and GStreamer 1.24 with the nvcodec plugin"]
    fn cuda_memory_goes_in_and_comes_out() {
        for payload in ["cuda-linear", "cuda-vmm"] {
            for caps in CAPS[2..]
                .iter()
                .chain(&["format=NV12,width=3840,height=2160"])
            {
                let flow = Flow::new();
                let caps = format!("video/x-raw,{caps},framerate=25/1");
                // Downstream's pool, and the source's own.
                let (downloaded, kept) = (
                    flow.source_through("", "cudadownload ! video/x-raw"),
                    flow.source_through("", "video/x-raw(memory:CUDAMemory)"),
                );
                let sink = format!(
                    "cudaupload name=upload ! mxlsink name=mxl sync=false async=false payload={payload} {}",
                    flow.properties()
                );
                let feeder = Feeder::new(Pipeline::play(&sink), "upload", &caps);
                for number in 0..6 {
                    let frame = pattern::bytes(frame_size(&caps), 0, number);
                    let index = feeder.push_frame(number, &frame);
                    assert!(flow.grain(index) == frame, "{payload}, {caps}: in the flow");
                    assert!(
                        bytes(&downloaded.pull()) == frame,
                        "{payload}, {caps}: downloaded"
                    );
                    let on_gpu = kept.pull();
                    assert!(on_gpu.peek_memory(0).is_type("gst.cuda.memory"));
                    assert_eq!(bytes(&on_gpu)[..100], frame[..100]);
                }
                assert!(
                    is_cuda(&feeder.sink.pad("sink"))
                        && is_cuda(&downloaded.pad("src"))
                        && is_cuda(&kept.pad("src"))
                );
            }
        }
    }

    #[test]
    #[ignore = "needs a GPU, and GStreamer 1.24 with the nvcodec plugin"]
    fn a_relay_between_gpu_flows_stays_on_the_gpu() {
        let interlaced = ",interlace-mode=interleaved,field-order=top-field-first";
        for caps in CAPS[2..].iter().flat_map(|caps| {
            ["", interlaced].map(|scan| format!("video/x-raw,{caps},framerate=25/1{scan}"))
        }) {
            let (from, to) = (Flow::new(), Flow::new());
            let source = to.source_through("", "video/x-raw");
            let relay = Pipeline::play(&format!(
                "mxlsrc {} ! mxlsink name=mxl sync=false payload=cuda {}",
                from.properties(),
                to.properties()
            ));
            let feeder = from.sink("payload=cuda", &caps);
            for number in 0..6 {
                let frame = pattern::bytes(frame_size(&caps), 0, number);
                feeder.push_frame(number, &frame);
                assert!(
                    bytes(&source.pull()) == frame,
                    "{caps}: {:?}",
                    relay.errors()
                );
            }
            assert!(is_cuda(&relay.pad("sink")));
        }
    }

    #[test]
    #[ignore = "needs a GPU, and GStreamer 1.24 with the nvcodec plugin"]
    fn the_manuals_gpu_lines_run() {
        crate::manual::run_blocks(true);
    }
}
