//! Each library as the initiator to the other's target, over `tcp`.

use std::path::Path;

use super::peer::{Link, OK};
use super::program;
use crate::c::scratch;
use crate::peer::reference;
use crate::prefix;

const FIRST: u64 = 45_000_000_003;

/// Three laps of each ring, with the shorter history at either end.
fn send_every_kind(from: &Path, to: &Path) {
    let program = program("peer");
    for (kind, count) in [
        ("video", 15),
        ("sliced-v210a", 15),
        ("data", 15),
        ("audio", 125),
    ] {
        for (from_history, to_history) in [(200, 100), (100, 200)] {
            let (link, directory) = (
                Link {
                    program: &program,
                    kind,
                },
                scratch(),
            );
            let mut target = link.target(to, directory.path(), to_history);
            let mut initiator = link.initiator(from, from_history);
            initiator.join(&target);
            initiator.pass(&mut target, FIRST..FIRST + count);
            if kind != "audio" {
                initiator.obey("invalid", FIRST + count);
                target
                    .process
                    .wait_for_stdout(&format!("invalid {};", FIRST + count));
                initiator.pass(&mut target, FIRST + count + 1..FIRST + count + 7);
            }
            initiator.reaches(OK);
        }
    }
}

#[test]
#[ignore = "needs MXL_REFERENCE"]
fn we_send_to_the_reference() {
    send_every_kind(prefix::installed(), &reference());
}

#[test]
#[ignore = "needs MXL_REFERENCE"]
fn the_reference_sends_to_us() {
    send_every_kind(&reference(), prefix::installed());
}

#[test]
#[ignore = "needs MXL_REFERENCE"]
fn slices_whose_header_never_came_are_dropped() {
    let (program, directory) = (program("peer"), scratch());
    let link = Link {
        program: &program,
        kind: "video",
    };
    let mut target = link.target(prefix::installed(), directory.path(), 200);
    let mut initiator = link.initiator(&reference(), 200);
    initiator.join(&target);
    // Into an unused slot, and then onto a complete grain of the lap before.
    initiator.obey("tail", 10);
    initiator.pass(&mut target, 11..16);
    initiator.obey("tail", 16);
    initiator.pass(&mut target, 17..18);
    let heard = target.process.stdout();
    let heard: Vec<_> = heard.lines().skip(1).collect();
    assert_eq!(
        heard,
        [11, 12, 13, 14, 15, 17].map(|index| format!("complete {index};"))
    );
}

#[test]
#[ignore = "needs MXL_REFERENCE"]
fn our_target_outlives_initiators_of_both_libraries() {
    let (program, directory, reference) = (program("peer"), scratch(), reference());
    let link = Link {
        program: &program,
        kind: "sliced-v210a",
    };
    let mut target = link.target(prefix::installed(), directory.path(), 200);
    for (first, library) in [
        (10, &*reference),
        (20, prefix::installed()),
        (30, &reference),
    ] {
        let mut initiator = link.initiator(library, 200);
        initiator.join(&target);
        initiator.pass(&mut target, first..first + 7);
        initiator.process.kill();
    }
}
