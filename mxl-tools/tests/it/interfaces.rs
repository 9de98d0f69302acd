//! `mxl-fabrics-info`.

use std::path::PathBuf;
use std::process::Command;

use grainline_test_support::{Finished, binary, run};

fn list(arguments: &[&str]) -> Finished {
    run(Command::new(binary("mxl-fabrics-info")).args(arguments))
}

#[test]
fn each_interface_has_a_line_or_a_block() {
    assert_eq!(
        list(&["-n", "127.0.0.1", "-p", "tcp"]).success().text(),
        "interface tcp-0 node 127.0.0.1 dev lo\n"
    );
    let verbose = list(&["--provider", "shm", "--verbose"]).success();
    assert_eq!(
        verbose.stderr,
        "Found [  1] interfaces for [  shm] provider.\n"
    );
    let text = verbose.text();
    assert!(
        text.starts_with("interface shm-0\n  provider:      shm\n  node:          "),
        "{text}"
    );
    assert!(
        text.contains("  info:\n    ep_addr_format: FI_ADDR_STR\n    ep_protocol: FI_PROTO_SHM\n"),
        "{text}"
    );
}

#[test]
fn no_match_succeeds_and_errors_give_1() {
    let none = list(&["-n", "127.9.9.9"]).success();
    assert_eq!(
        (&*none.text(), &*none.stderr),
        ("", "No matching interfaces found.\n")
    );
    assert_eq!(
        list(&["-p", "pigeon"]).failure_with("pigeon").status.code(),
        Some(1)
    );
    assert_eq!(
        list(&["-d", "/no/such/domain"])
            .failure_with("/no/such/domain")
            .status
            .code(),
        Some(1)
    );
    run(Command::new(binary("mxl-fabrics-info")).env("GRAINLINE_LIBFABRIC", "/no/such.so"))
        .failure_with("install it");
}

/// The verbose figures depend on the libfabric that each side loads, so only their names are compared.
#[test]
#[ignore = "needs MXL_REFERENCE"]
fn the_output_is_the_references_needs_reference() {
    let reference =
        PathBuf::from(std::env::var_os("MXL_REFERENCE").expect("MXL_REFERENCE is not set"));
    for arguments in [
        &["-p", "shm"][..],
        &["-p", "tcp"],
        &["-v", "-p", "tcp", "-n", "127.0.0.1"],
    ] {
        let theirs =
            run(Command::new(reference.join("bin/mxl-fabrics-info")).args(arguments)).success();
        let ours = list(arguments).success();
        let lines = |finished: &Finished| -> Vec<String> {
            let text = finished.text();
            let lines = text.lines().filter(|line| !line.starts_with('['));
            lines
                .map(|line| line.split("_cnt: ").next().unwrap().to_owned())
                .collect()
        };
        assert_eq!(
            (lines(&ours), &ours.stderr),
            (lines(&theirs), &theirs.stderr)
        );
    }
}
