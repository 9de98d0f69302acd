//! `demo`

use std::path::PathBuf;

use grainline_test_support::{eventually, run, shared_object};

use crate::support::{Rig, last_json};

#[test]
fn it_checks_every_frame_across_libfabric_and_ends_by_itself() {
    shared_object("libmxl_payload_test.so");
    for payload in ["host", "test"] {
        let outcome = Rig::new().json(&format!("demo --frames 30 --payload {payload} --json"));
        assert_eq!(
            (&outcome["frames"], &outcome["replicated"]),
            (&30.into(), &true.into())
        );
        assert!(
            outcome["latency"]["p50_ms"].as_f64().unwrap() > 0.0,
            "{outcome}"
        );
    }
}

#[test]
fn without_libfabric_it_says_what_to_install_and_shows_the_local_part() {
    let rig = Rig::new();
    let mut demo = rig.command("demo --frames 3 --payload host --json");
    let finished = run(demo.env("GRAINLINE_LIBFABRIC", rig.path("absent.so"))).success();
    assert!(
        finished.stderr.contains("apt-get install libfabric1"),
        "{finished}"
    );
    assert_eq!(last_json(&finished.text())["replicated"], false);
}

#[test]
fn a_stage_that_fails_is_named_with_its_cause() {
    let finished = Rig::new()
        .run("demo --payload nonesuch")
        .failure_with("`grainline write` ended");
    assert!(
        finished.stderr.contains("libmxl-payload-nonesuch.so"),
        "{finished}"
    );
}

#[test]
fn when_interrupted_it_leaves_no_process_and_no_directory() {
    let rig = Rig::new();
    let mut demo = rig.spawn("demo --frames 100000 --payload host");
    demo.wait_for_stdout("$ grainline read");
    let list = format!("/proc/{0}/task/{0}/children", demo.id());
    let children = || {
        let ids = std::fs::read_to_string(&list).unwrap();
        ids.split_whitespace()
            .map(|id| PathBuf::from("/proc").join(id))
            .collect::<Vec<_>>()
    };
    eventually("four processes", || children().len() == 4);
    let children = children();
    let directory = std::fs::read_link(children[0].join("cwd")).unwrap();
    assert!(directory.join("studio").is_dir());
    demo.interrupt();
    demo.wait().success();
    assert!(!directory.exists() && !children.iter().any(|child| child.exists()));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn needs_gpu_it_finds_the_gpu() {
    let outcome = Rig::new().json("demo --frames 50 --json");
    assert_eq!(
        (&outcome["payload"], &outcome["replicated"]),
        (&"cuda".into(), &true.into())
    );
}
