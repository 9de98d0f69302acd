//! The installed `libmxl-fabrics.so.1`, and the C examples that use it.

use std::process::Command;

use grainline_test_support::{Process, TempDomain};

use crate::c::{Program, succeed};
use crate::examples::{Lookup, example};
use crate::prefix;

const FLOW: &str = "c0de0000-0000-4000-8000-000000000001";

fn the_target_gets_the_writers_grains(lookup: &Lookup) {
    let (source, replica) = (TempDomain::new(), TempDomain::new());
    let programs = [
        ("writer", "libmxl"),
        ("target", "libmxl-fabrics"),
        ("initiator", "libmxl-fabrics"),
    ];
    let [writer, target, initiator] = programs.map(|(name, module)| example(name, module));
    let mut writer = Process::spawn(lookup.command(&writer).args([source.arg(), "100000"]));
    let mut target =
        Process::spawn(
            lookup
                .command(&target)
                .args([replica.arg(), "127.0.0.1", "3"]),
        );
    writer.wait_for_stdout(FLOW);
    let info = target.wait_for_stdout("addressFormat");
    let mut initiator = Process::spawn(lookup.command(&initiator).args([
        source.arg(),
        FLOW,
        "127.0.0.1",
        info.trim_end(),
    ]));

    let text = target.wait().success().text();
    assert_eq!(text.lines().count(), 4, "{text}");
    for line in text.lines().skip(1) {
        let index: u64 = line.split(' ').nth(1).unwrap().parse().unwrap();
        assert_eq!(line, format!("grain {index} ends in {}", index % 256));
    }
    initiator.wait().success();
    assert!(replica.entries().is_empty());
}

#[test]
fn found_by_library_path() {
    the_target_gets_the_writers_grains(&Lookup::LibraryPath);
}

#[test]
#[ignore = "needs root, to give the programs their own /etc/ld.so.cache"]
fn found_through_a_cache_needs_root() {
    the_target_gets_the_writers_grains(&Lookup::cache());
}

#[test]
fn the_thin_library_has_its_own_name_and_passes_on_all_25_calls() {
    let library = prefix::installed().join("lib/libmxl-fabrics.so");
    let dynamic = succeed(Command::new("readelf").arg("--dynamic").arg(&library));
    assert!(
        dynamic.contains("soname: [libmxl-fabrics.so.1]") && dynamic.contains("[libmxl.so.1]"),
        "{dynamic}"
    );
    let defined = succeed(
        Command::new("nm")
            .args(["--dynamic", "--defined-only", "--format=just-symbols"])
            .arg(&library),
    );
    assert_eq!(defined.lines().count(), 25, "{defined}");

    // By path alone, with nothing to tell the loader where libmxl is.
    let program = Program::build(&prefix::in_crate("tests/c/fabrics_symbols.c"), &[]);
    let answers = succeed(
        Command::new(program.path())
            .env_remove("LD_LIBRARY_PATH")
            .arg(&library)
            .args(defined.lines()),
    );
    let invalid_argument = |name| {
        format!(
            "{name} {}\n",
            if name == "mxlFabricsFreeInterfaceList" {
                0
            } else {
                8
            }
        )
    };
    assert_eq!(
        answers,
        defined.lines().map(invalid_argument).collect::<String>()
    );
}
