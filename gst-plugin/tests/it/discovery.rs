//! Finding the elements and their flows: names, addresses and the device provider.

use std::process::Command;

use grainline_test_support::{Process, build_dir, repository_root, run};
use gst::prelude::*;

use crate::rig::*;

#[test]
fn the_installed_plugin_looks_like_the_references() {
    let prefix = tempfile::tempdir().unwrap();
    run(
        Command::new(repository_root().join("scripts/install.d/gst"))
            .arg(build_dir())
            .arg(prefix.path()),
    )
    .success();
    for program in ["bin/mxl-gst-testsrc", "bin/mxl-gst-sink"] {
        assert!(
            run(Command::new(prefix.path().join(program)).arg("-h"))
                .success()
                .text()
                .contains("--domain")
        );
    }
    let mut inspect = with_plugins_in(
        "gst-inspect-1.0",
        prefix.path().join("lib/gstreamer-1.0"),
        "gst-installed-registry.bin",
    );
    let plugin = run(inspect.env("GST_PLUGIN_SYSTEM_PATH", "").arg("mxl"))
        .success()
        .text();
    for text in [
        "libgstmxl.so",
        "Apache-2.0",
        "mxlsrc: MXL Source",
        "mxlsink: MXL Sink",
    ] {
        assert!(plugin.contains(text), "{plugin}");
    }

    init();
    let [source, sink] =
        ["mxlsrc", "mxlsink"].map(|name| gst::ElementFactory::make(name).build().unwrap());
    assert!(source.name().starts_with("rsmxlsrc") && sink.name().starts_with("rsmxlsink"));
    for property in ["video-flow-id", "audio-flow-id", "data-flow-id"] {
        assert_eq!(source.property::<Option<String>>(property), None);
    }
    for property in ["domain", "flow-id", "label", "description", "group-hint"] {
        assert_eq!(sink.property::<String>(property), "");
        sink.set_property(property, "text");
        assert_eq!(sink.property::<String>(property), "text");
        sink.set_property(property, None::<&str>);
        assert_eq!(sink.property::<String>(property), "");
    }
    assert!(sink.property::<bool>("sync"));
}

#[test]
fn an_address_makes_a_source() {
    let flow = Flow::new();
    let uri = format!("mxl://{}?id={}", flow.directory.arg(), flow.id);
    let source = gst::Element::make_from_uri(gst::URIType::Src, &uri, None).unwrap();
    assert_eq!(source.property::<String>("flow-id"), flow.id.to_string());
    assert_eq!(
        source
            .dynamic_cast::<gst::URIHandler>()
            .unwrap()
            .uri()
            .unwrap(),
        uri
    );
    let refusal =
        gst::Element::make_from_uri(gst::URIType::Src, "mxl:///dev/shm/mxl", None).unwrap_err();
    assert!(refusal.message().contains("names no flow"), "{refusal}");
}

#[test]
fn decoders_and_players_open_an_address() {
    for producer in [
        format!("videotestsrc is-live=true ! {VIDEO}"),
        "audiotestsrc is-live=true".into(),
    ] {
        let flow = Flow::new();
        let _producer = Pipeline::play(&format!("{producer} ! mxlsink {}", flow.properties()));
        let uri = format!("uri=mxl://{}?id={}", flow.directory.arg(), flow.id);
        let sinks = "video-sink=\"fakesink num-buffers=3\" audio-sink=\"fakesink num-buffers=3\"";
        for consumer in [
            format!("uridecodebin {uri} ! fakesink num-buffers=3"),
            format!("playbin {uri} {sinks}"),
            format!("playbin3 {uri} {sinks}"),
        ] {
            Pipeline::play(&consumer).wait_for_end();
        }
    }
}

#[test]
fn the_device_monitor_lists_flows_and_follows_them() {
    let flow = Flow::new();
    let video = flow.sink("label=Camera", VIDEO);
    let monitor = || {
        let mut command = with_plugin("gst-device-monitor-1.0");
        // No other provider, which would look for this machine's devices.
        command
            .env("MXL_DOMAIN", flow.directory.path())
            .env("GST_PLUGIN_SYSTEM_PATH", "");
        command.env("GST_REGISTRY", flow.directory.path().join("registry.bin"));
        command
    };
    // Some versions quote the values.
    let listing = (run(monitor().arg("Source/Video")).success().text()).replace('\'', "");
    for text in [
        "Camera",
        "format=v210",
        &format!("flow-id={}", flow.id),
        "gst-launch-1.0 mxlsrc",
    ] {
        assert!(listing.contains(text), "{listing}");
    }
    assert!(
        !run(monitor().arg("Source/Audio"))
            .success()
            .text()
            .contains("Camera")
    );

    let mut following = Process::spawn(monitor().arg("--follow"));
    following.wait_for_stdout("Camera");
    let renamed = flow.definition().to_string().replace("Camera", "Replay");
    std::fs::write(
        flow.domain().flow_path(flow.id).join("flow_def.json"),
        renamed,
    )
    .unwrap();
    following.wait_for_stdout("Replay");
    drop(video);
    following.wait_for_stdout("Device removed");
    let _audio = flow.sink("label=Microphone", &audio_caps(2));
    following.wait_for_stdout("Microphone");
}
