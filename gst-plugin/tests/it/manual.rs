//! Every command that docs/gstreamer.md shows, run through the built `libgstmxl.so`.

use std::process::Command;

use grainline_test_support::{Process, TempDomain, build_dir, run};

use crate::rig::{init, with_plugin};

/// Built in, because the GPU tests run from binaries alone.
const MANUAL: &str = include_str!("../../../docs/gstreamer.md");

/// Ends its pipeline once media has reached it.
const COUNTING_SINK: &str = "fakesink num-buffers=3";

/// The commands of each `sh` block.
fn blocks() -> Vec<Vec<String>> {
    let block = |text: &str| {
        let script = text.split("```").next().unwrap().replace("\\\n", " ");
        script
            .lines()
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .map(String::from)
            .collect()
    };
    MANUAL.split("```sh\n").skip(1).map(block).collect()
}

/// Runs the blocks that need a GPU, or all the others. The first block sets up each of them.
///
/// What is changed: the paths, the network address, and sinks that need a screen or speakers.
pub fn run_blocks(gpu: bool) {
    let mut blocks = blocks();
    let setup = blocks.remove(0).join("\n");
    blocks.retain(|block| block.concat().contains("cuda") == gpu);
    assert!(!blocks.is_empty());
    for block in blocks {
        let scratch = TempDomain::new();
        let shell = |line: &str| -> Command {
            let script = format!("{setup}\n{line}").replace("/dev/shm", scratch.arg());
            let mut command = with_plugin("bash");
            let path = format!(
                "{}:{}",
                build_dir().display(),
                std::env::var("PATH").unwrap()
            );
            command
                .args(["-ec", &script])
                .current_dir(scratch.path())
                .env("PATH", path);
            command
        };
        let mut server = String::new();
        let mut background = Vec::new();
        for line in &block {
            let mut line = line
                .replace("autovideosink", COUNTING_SINK)
                .replace("autoaudiosink", COUNTING_SINK)
                .replace("0.0.0.0:7440", "127.0.0.1:0")
                .replace("studio:7440", &server);
            if line.contains("playbin") {
                line += &format!(" video-sink='{COUNTING_SINK}'");
            } else if line.starts_with("mxl-gst-sink") {
                line += &format!(" --video-sink '{COUNTING_SINK}' --audio-sink '{COUNTING_SINK}'");
            } else if line.starts_with("gst-device-monitor") {
                // Only ours, not this machine's cameras and sound cards.
                line = format!(
                    "until GST_PLUGIN_SYSTEM_PATH= GST_REGISTRY=registry {line} | grep \"flow-id=.*$VIDEO\"; do sleep 0.1; done"
                );
            }
            match line.strip_suffix('&') {
                Some(line) => {
                    let mut process = Process::spawn(&mut shell(&format!("exec {line}")));
                    if line.starts_with("grainline serve") {
                        server = process.listening_address();
                    }
                    background.push((line.contains("filesrc"), process));
                }
                None => drop(run(&mut shell(&line)).success()),
            }
        }
        for (may_end, mut process) in background {
            assert!(
                may_end || process.is_running(),
                "{block:?}: {}",
                process.stderr()
            );
        }
    }
}

#[test]
fn every_line_runs() {
    run_blocks(false);
}

#[test]
fn every_property_is_described() {
    use gst::prelude::*;
    init();
    for name in ["mxlsrc", "mxlsink"] {
        let element = gst::ElementFactory::make(name).build().unwrap();
        for property in element
            .list_properties()
            .iter()
            .filter(|property| property.owner_type() == element.type_())
        {
            assert!(
                MANUAL.contains(&format!("`{}`", property.name())),
                "{name}'s {}",
                property.name()
            );
        }
    }
}
