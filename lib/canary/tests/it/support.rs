//! Traces and reports made by hand, and the command pointed at a domain and a folder.

use std::time::Duration;

use grainline::{Definition, Rate};
pub use grainline_test_support::Rig;
use serde_json::{Value, json};

/// A flow that is there throughout. `commits` are as stored: each relative to the one before.
pub fn flow(definition: &Definition, depth: u32, slices: u16, commits: Vec<Value>) -> Value {
    json!({
        "definition": definition.json(), "depth": depth, "slices": slices,
        "commit_batch": 1, "sync_batch": 1, "on_device": false,
        "appears_us": 0, "leaves_us": null, "estimated": 0, "commits": commits,
    })
}

/// Bytes in one of its grains.
pub const FRAME: u64 = 256 * 8;

/// 100 grains a second, each committed in two halves.
pub fn video(grains: usize, depth: u32) -> Value {
    let definition = Definition::video(96, 8, Rate::hz(100)).build().unwrap();
    let commits = (0..grains).flat_map(|_| [json!([5000, 1, 4]), json!([5000, 0, 8])]);
    flow(&definition, depth, 8, commits.collect())
}

/// Two channels in batches of 10 ms.
pub fn audio(batches: usize, depth: u32) -> Value {
    let definition = Definition::audio(2, Rate::hz(48_000)).build().unwrap();
    flow(
        &definition,
        depth,
        0,
        vec![json!([10_000, 480, 480]); batches],
    )
}

/// A trace, with its hash worked out as docs/internals/formats.md describes.
pub fn trace(duration_us: u64, flows: Vec<Value>) -> Value {
    fn add(bytes: &mut Vec<u8>, value: &Value) {
        let number = value.as_u64().or(value.as_bool().map(u64::from));
        bytes.extend(number.unwrap_or(u64::MAX).to_le_bytes());
    }
    let mut bytes = Vec::new();
    for number in [1, 0, duration_us, flows.len() as u64] {
        add(&mut bytes, &number.into());
    }
    for flow in &flows {
        let definition = flow["definition"].as_str().unwrap();
        add(&mut bytes, &definition.len().into());
        bytes.extend(definition.as_bytes());
        let keys = "depth slices commit_batch sync_batch on_device appears_us leaves_us estimated";
        keys.split(' ').for_each(|key| add(&mut bytes, &flow[key]));
        let commits = flow["commits"].as_array().unwrap();
        add(&mut bytes, &commits.len().into());
        for number in commits.iter().flat_map(|commit| commit.as_array().unwrap()) {
            add(&mut bytes, number);
        }
    }
    let sum = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &bytes);
    let digits: String = sum
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    json!({
        "format": "grainline-trace", "version": 1, "hash": format!("sha256:{digits}"),
        "recorded_unix": 0, "duration_us": duration_us, "flows": flows,
    })
}

pub fn bytes(value: &Value) -> Vec<u8> {
    value.to_string().into_bytes()
}

/// One count of one medium, run by run.
pub fn each_run(report: &Value, medium: &str, count: &str) -> Vec<u64> {
    let runs = report["runs"].as_array().unwrap().iter();
    runs.map(|run| run["media"][medium][count].as_u64().unwrap())
        .collect()
}

/// Runs `grainline canary`. Its replicas are deep enough that no load on the machine causes a loss.
pub fn canary_rig() -> Rig {
    Rig::with_history(Duration::from_secs(5)).subcommand("canary")
}

/// Runs `compare`, asserts its status and last line, and gives its output.
#[track_caller]
pub fn expect(rig: &Rig, outcome: &str, arguments: &str) -> String {
    let finished = rig.run(&format!("compare {arguments}"));
    let statuses = [("pass", 0), ("fail", 3), ("inconclusive", 4)];
    let (_, status) = statuses.iter().find(|(name, _)| *name == outcome).unwrap();
    assert_eq!(finished.status.code(), Some(*status), "{finished}");
    assert_eq!(finished.text().lines().last(), Some(outcome), "{finished}");
    finished.text()
}
