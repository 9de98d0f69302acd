//! Ends that are killed, stopped and restarted.

use grainline::{Domain, FlowId};

use super::peer::{Link, NO_TARGETS, OK};
use super::program;
use crate::c::scratch;
use crate::prefix;

const FLOW: &str = "fab00000-0000-4000-8000-000000000001";

#[test]
fn either_end_is_killed_and_restarted_under_a_reader() {
    let (program, ours, directory) = (program("peer"), prefix::installed(), scratch());
    let link = Link {
        program: &program,
        kind: "sliced-v210a",
    };
    let (mut target, mut initiator) = (
        link.target(ours, directory.path(), 200),
        link.initiator(ours, 200),
    );
    initiator.join(&target);
    initiator.pass(&mut target, 10..12);
    let replica = Domain::open(directory.path().join("target")).unwrap();
    let reader = replica
        .grain_reader(FLOW.parse::<FlowId>().unwrap())
        .unwrap();

    // The old information still leads to the target.
    initiator.process.kill();
    let mut initiator = link.initiator(ours, 200);
    initiator.join(&target);
    initiator.pass(&mut target, 14..16);
    assert!(reader.try_get(13).unwrap().is_invalid());

    // An idle link says OK, and a broken one does not.
    initiator.reaches(OK);
    target.process.kill();
    initiator.reaches(NO_TARGETS);
    let mut target = link.target(ours, directory.path(), 200);
    initiator.join(&target);
    initiator.pass(&mut target, 20..22);
    assert!(reader.try_get(21).unwrap().is_complete());
    // It has been retrying the old target all this time, and has said so once.
    assert_eq!(
        initiator.process.stderr().lines().count(),
        1,
        "{}",
        initiator.process.stderr()
    );
}

#[test]
fn one_of_three_targets_is_stopped() {
    let (program, ours, directories) = (
        program("peer"),
        prefix::installed(),
        [(); 3].map(|()| scratch()),
    );
    let link = Link {
        program: &program,
        kind: "video",
    };
    let mut targets = directories
        .each_ref()
        .map(|directory| link.target(ours, directory.path(), 200));
    let mut initiator = link.initiator(ours, 200);
    targets.iter().for_each(|target| initiator.join(target));
    let [stopped, second, third] = &mut targets;
    initiator.pass(stopped, 9..10);
    initiator.reaches(OK);

    stopped.process.stop();
    for index in 10..30 {
        initiator.pass(second, index..index + 1);
        third.has(index);
    }
    // A program that waits for OK before each grain is not held up for good either.
    initiator.reaches(OK);

    // Each grain that it missed arrives, right or flagged. The peer checks the bytes.
    stopped.process.resume();
    stopped.has(29);
    let heard = stopped.process.stdout();
    assert!(
        (10..30).all(|index| heard.contains(&format!(" {index};"))),
        "{heard}"
    );
    assert!(heard.contains("invalid 20;"), "{heard}");
}

#[test]
fn a_stopped_initiator_carries_on() {
    let (program, ours, directory) = (program("peer"), prefix::installed(), scratch());
    let link = Link {
        program: &program,
        kind: "audio",
    };
    let (mut target, mut initiator) = (
        link.target(ours, directory.path(), 200),
        link.initiator(ours, 200),
    );
    initiator.join(&target);
    initiator.pass(&mut target, 100..103);
    initiator.process.stop();
    initiator.process.resume();
    initiator.pass(&mut target, 200..203);
}
