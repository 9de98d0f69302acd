//! The GPU example scripts and `bench gpu`, on the test backend.

use std::process::Command;

use grainline_test_support::{Finished, binary, grainline, repository_root, run};

fn example(name: &str, variables: &[(&str, &str)]) -> Finished {
    let small = [
        ("PAYLOAD", "test"),
        ("WIDTH", "320"),
        ("HEIGHT", "18"),
        ("FRAMES", "10"),
        ("HISTORY", "10s"),
    ];
    let mut script = Command::new(repository_root().join("examples/gpu").join(name));
    run(script
        .env("GRAINLINE", binary("grainline"))
        .envs(small)
        .envs(variables.iter().copied()))
}

#[track_caller]
fn assert_checked(finished: Finished) {
    let text = finished.success().text();
    assert!(
        text.contains("10 consecutive frames are byte-identical"),
        "{text}"
    );
    assert_eq!(text.matches("grains a second").count(), 2, "{text}");
}

#[test]
fn the_examples_on_one_host_check_their_bytes() {
    assert_checked(example("same-gpu.sh", &[]));
    assert_checked(example("two-gpus.sh", &[("PAYLOAD", "test-linear")]));
    example("two-gpus.sh", &[("DST_GPU", "2")]).failure_with("no peer access");
}

#[test]
fn the_two_domain_example_checks_its_bytes() {
    let script = "fabrics-cuda-two-domain.sh";
    assert_checked(example(script, &[("DST_GPU", "1")]));
    assert_checked(example(
        script,
        &[("SRC_GPU", "2"), ("DST_GPU", "3"), ("HMEM", "require")],
    ));
}

#[test]
fn the_benchmark_runs_every_case_that_needs_no_cuda() {
    let arguments = "bench gpu --backend test --lines 36 --quick --rounds 1 --json";
    let report = run(grainline().args(arguments.split(' '))).success().text();
    for case in [
        "host to device",
        "hand-off: vmm",
        "device flow over tcp",
        "f16 to v210",
        "steady state",
    ] {
        assert!(report.contains(case), "{case} is missing from {report}");
    }
}
