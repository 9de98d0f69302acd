//! Several writers of one flow, and a flow that is taken from its writer.

use std::time::Duration;

use grainline_test_support::eventually;

use crate::support::{FRAME, ID, Rig, domain, id, last_json};

#[test]
fn a_second_writer_is_refused() {
    let rig = Rig::new();
    let _first = rig.writer("--video VIDEO");
    for flags in ["", "--exclusive"] {
        let second = rig.run(&format!("write --id ID --video VIDEO {flags}"));
        let second = second.failure_with("already has a writer");
        assert!(second.stderr.contains("--standby"), "{second}");
    }
    rig.run("write --id ID --video 96x4p100 --share")
        .failure_with("another layout");
}

#[test]
fn writers_that_share_a_flow_never_mix_a_frame() {
    // Large enough that two writers' copies would overlap.
    const SIZE: usize = 5120 * 100;
    for media in ["1920x100p50", "1920x100i25"] {
        let rig = Rig::with_history(Duration::from_millis(500));
        let _writers = [1, 2].map(|byte| {
            rig.save(&byte.to_string(), vec![byte; SIZE]);
            rig.writer(&format!("--video {media} --input {byte} --loop --share"))
        });
        rig.run("read ID --count 25 --missing skip --output out")
            .success();
        for frame in rig.load("out").chunks(SIZE) {
            assert!(frame == [1; SIZE] || frame == [2; SIZE], "{media}");
        }
    }
}

#[test]
fn a_standby_writes_nothing_until_the_first_writer_has_gone() {
    let rig = Rig::new();
    rig.save("first", [1; FRAME]);
    rig.save("second", [2; FRAME]);
    let newest = || rig.run("read ID --count 1 --output -").success().stdout;
    let mut first = rig.writer("--video VIDEO --input first --loop");
    let mut standbys = [(); 2].map(|()| {
        let mut standby = rig.spawn("write --id ID --video VIDEO --input second --loop --standby");
        standby.wait_for_stderr("standing by");
        standby
    });
    standbys[1].terminate();
    assert_eq!(standbys[1].wait().success().text(), "");
    assert!(newest() == [1; FRAME] && standbys[0].stdout().is_empty());

    first.kill();
    standbys[0].wait_for_stdout(ID);
    eventually("the standby's frames", || newest() == [2; FRAME]);
}

#[test]
fn a_flow_that_is_removed_or_cut_short_is_made_again() {
    let harms: [fn(&std::path::Path); 2] = [
        // The writer may make it again before the last of it is gone.
        |folder| drop(std::fs::remove_dir_all(folder)),
        |folder| drop(std::fs::File::create(folder.join("data")).unwrap()),
    ];
    for (media, harm) in ["--video VIDEO", "--audio 2x48000"]
        .into_iter()
        .flat_map(|media| harms.map(|harm| (media, harm)))
    {
        let rig = Rig::with_history(Duration::from_secs(1));
        let mut writer = rig.writer(&format!("{media} --json"));
        let mut reader = rig.spawn("read ID --output out");
        eventually("media", || rig.size("out") > 0);
        harm(&domain(&rig).flow_path(id()));
        writer.wait_for_stderr("made again");
        rig.run("read ID --count 3 --output new").success();
        let before = rig.size("out");
        eventually("the old reader to go on", || {
            rig.size("out") > before + 10 * FRAME
        });
        for process in [&mut reader, &mut writer] {
            process.terminate();
        }
        reader.wait().success();
        assert!(last_json(&writer.wait().success().text())["written"].as_u64() > Some(3));
    }
}
