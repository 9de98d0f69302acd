//! `bench flow`. Times belong to a quiet machine, but counts hold anywhere.

use grainline_test_support::{Process, TempDomain, eventually, grainline, run, shared_object};
use serde_json::Value;

#[test]
fn steady_reads_and_writes_allocate_nothing_and_reads_make_no_system_call() {
    let scratch = TempDomain::new();
    let mut command = grainline();
    command.args(["bench", "flow", "--quick", "--rounds", "1", "--json"]);
    let output = run(command.env("GRAINLINE_BENCH_DIR", &scratch))
        .success()
        .stdout;
    let report: Value = serde_json::from_slice(&output).unwrap();

    assert_eq!(
        (&report["version"], &report["skipped"]),
        (&1.into(), &Value::Array(vec![]))
    );
    let results = report["results"].as_array().unwrap();
    assert!(
        results.iter().all(|result| result["value"].is_number()),
        "{report:#}"
    );
    let target = |start: &str| {
        let mut targets = report["targets"].as_array().unwrap().iter();
        targets
            .find(|target| target["name"].as_str().unwrap().starts_with(start))
            .unwrap()
    };
    assert_eq!(target("allocations")["measured"], 0.0, "{report:#}");
    assert_eq!(target("system calls")["measured"], 0.0, "{report:#}");
    for measured in ["first lap", "own memory", "paced"] {
        assert!(target(measured)["measured"].as_f64().unwrap() > 0.0);
    }
    assert_eq!(scratch.entries(), [""; 0]);
}

#[test]
fn a_flow_costs_one_descriptor_and_a_reader_none() {
    let scratch = TempDomain::new();
    let mut command = grainline();
    command.args([
        "bench", "flow", "--only", "scale", "--quick", "--rounds", "1", "--json",
    ]);
    command.env("GRAINLINE_BENCH_DIR", &scratch);
    let report: Value = serde_json::from_slice(&run(&mut command).success().stdout).unwrap();
    let descriptors = |load: &str| {
        let name = format!("{load}: descriptors");
        let mut results = report["results"].as_array().unwrap().iter();
        results.find(|result| result["name"] == name).unwrap()["value"]
            .as_f64()
            .unwrap()
    };
    assert_eq!(descriptors("20 flows") - descriptors("2 flows"), 18.0);
    assert_eq!(descriptors("4 readers"), descriptors("2 readers"));
    assert_eq!(scratch.entries(), [""; 0]);
}

#[test]
fn an_interrupted_benchmark_leaves_nothing_behind() {
    let scratch = TempDomain::new();
    let mut command = grainline();
    command.args(["bench", "flow", "--only", "wake", "--rounds", "1000"]);
    let mut bench = Process::spawn(command.env("GRAINLINE_BENCH_DIR", &scratch));
    eventually("its domain", || !scratch.entries().is_empty());
    bench.interrupt();
    assert!(!bench.wait().status.success());
    assert_eq!(scratch.entries(), [""; 0]);
}

#[test]
fn an_unknown_case_is_refused() {
    run(grainline().args(["bench", "flow", "--only", "speed"])).failure_with("the cases are cost");
}

#[test]
fn the_c_library_can_be_its_own_peer() {
    let scratch = TempDomain::new();
    let mut command = grainline();
    command.args([
        "bench", "flow", "--quick", "--rounds", "1", "--json", "--peer",
    ]);
    command
        .arg(shared_object("libmxl.so"))
        .env("GRAINLINE_BENCH_DIR", &scratch);
    let report: Value = serde_json::from_slice(&run(&mut command).success().stdout).unwrap();
    let targets = report["targets"].as_array().unwrap();
    assert_eq!(targets.len(), 7, "{report:#}");
    assert!(
        targets
            .iter()
            .all(|target| target["measured"].as_f64().unwrap() > 0.0)
    );
    assert_eq!(report["skipped"].as_array().unwrap().len(), 0, "{report:#}");
    assert_eq!(scratch.entries(), [""; 0]);

    run(grainline().args(["bench", "flow", "--peer", "/absent/libmxl.so"]))
        .failure_with("/absent/libmxl.so");
}
