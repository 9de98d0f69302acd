//! Domains that the reference wrote, and the answers that its reader gave about them.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use grainline_test_support::TempDomain;

use crate::c::succeed;
use crate::peer::{ALL_SLICES, Peer};
use crate::prefix;

const FLOWS: [&str; 6] = ["v210", "v210a", "v210i", "data", "audio", "v210opts"];
const FIRST_GRAIN: u64 = 45_000_000_003;
const FIRST_SAMPLE: u64 = 86_400_000_005_444;

fn golden() -> PathBuf {
    std::env::var_os("MXL_GOLDEN")
        .expect("MXL_GOLDEN is not set")
        .into()
}

fn id(number: usize) -> String {
    format!("601de000-0000-4000-8000-00000000000{}", number + 1)
}

/// The domain, and the flow's directory in it.
fn unpack(number: usize) -> (TempDomain, PathBuf) {
    let domain = TempDomain::new();
    let archive = golden().join(format!("{}.tar.gz", FLOWS[number]));
    succeed(
        Command::new("tar")
            .args(["--no-same-owner", "-C", domain.arg(), "-xf"])
            .arg(archive),
    );
    let flow = domain.path().join(id(number) + ".mxl-flow");
    let data = File::options().write(true).open(flow.join("data")).unwrap();
    data.write_all_at(&data.metadata().unwrap().ino().to_le_bytes(), 2048)
        .unwrap();
    (domain, flow)
}

/// Our version of a line of `reader-results.txt`, less the flow's name.
fn our_result(peer: &mut Peer, theirs: &str) -> String {
    let head = FIRST_SAMPLE + 1440;
    if theirs.starts_with("first=") {
        assert!(peer.ask("runtime").starts_with(&format!("0 head={head} ")));
        return format!(
            "first={FIRST_SAMPLE} head={head} maxReadLength={}",
            &peer.ask("longest-read")[2..]
        );
    }
    if let Some(call) = theirs.strip_prefix("GetSamplesNonBlocking(head") {
        let (offset, count) = call.split_once(')').unwrap().0.split_once(',').unwrap();
        let (end, first) = (offset.parse::<i64>().unwrap() + 1440, FIRST_SAMPLE as i64);
        let seed = end - count.parse::<i64>().unwrap();
        let answer = peer.ask(&format!("get-samples {} {count} {seed} 0", first + end));
        return format!("GetSamplesNonBlocking(head{offset},{count})={answer}");
    }
    let name = theirs.split(' ').next().unwrap();
    let offset: i64 = name[1..].parse().unwrap();
    let index = FIRST_GRAIN.wrapping_add_signed(offset);
    let [plain, timed, partial] =
        [(ALL_SLICES, 0), (ALL_SLICES, 1_000_000), (1, 0)].map(|(slices, timeout)| {
            peer.ask(&format!("get-grain {index} {slices} {offset} {timeout}"))
        });
    let status = |answer: &str| answer.split(' ').next().unwrap().to_owned();
    let (plain, timed) = (status(&plain), status(&timed));
    format!(
        "{name} GetGrainNonBlocking={plain} GetGrain(1ms)={timed} GetGrainSliceNonBlocking(min=1)={partial}"
    )
}

#[test]
#[ignore = "needs MXL_GOLDEN"]
fn our_reader_answers_as_the_references_did() {
    let (program, results) = (
        Peer::program(),
        fs::read_to_string(golden().join("reader-results.txt")).unwrap(),
    );
    let mut compared = 0;
    for (number, name) in FLOWS.iter().enumerate() {
        let (domain, _) = unpack(number);
        let mut peer = Peer::start(&program, prefix::installed(), domain.path());
        peer.expect(&format!("open {}", id(number)), "0");
        for theirs in results
            .lines()
            .filter_map(|line| line.strip_prefix(name)?.strip_prefix(' '))
        {
            assert_eq!(our_result(&mut peer, theirs), theirs, "{name}");
            compared += 1;
        }
    }
    assert_eq!(compared, results.lines().count());
}

/// Ours may be longer, since our own state follows the reference's.
fn assert_same_bytes(ours: &Path, theirs: &Path) {
    if theirs.is_dir() {
        for entry in fs::read_dir(theirs).unwrap().map(Result::unwrap) {
            assert_same_bytes(&ours.join(entry.file_name()), &entry.path());
        }
        return;
    }
    let (mut our_bytes, their_bytes) = (fs::read(ours).unwrap(), fs::read(theirs).unwrap());
    if theirs.ends_with("data") {
        for differs_each_run in [208..224, 2048..2056] {
            our_bytes[differs_each_run.clone()].copy_from_slice(&their_bytes[differs_each_run]);
        }
    }
    let first_difference =
        (0..their_bytes.len()).find(|&at| our_bytes.get(at) != Some(&their_bytes[at]));
    assert_eq!(first_difference, None, "{ours:?}");
}

#[test]
#[ignore = "needs MXL_GOLDEN"]
fn our_writer_writes_the_references_bytes() {
    let program = Peer::program();
    for (number, name) in FLOWS.into_iter().enumerate() {
        let (_theirs, flow) = unpack(number);
        let (domain, options) = match name {
            "v210opts" => (
                TempDomain::with_history(std::time::Duration::from_millis(320)),
                r#"{"maxCommitBatchSizeHint":1,"maxSyncBatchSizeHint":2}"#,
            ),
            _ => (TempDomain::new(), "{}"),
        };
        let mut peer = Peer::start(&program, prefix::installed(), domain.path());
        let definition = fs::read_to_string(flow.join("flow_def.json")).unwrap();
        peer.expect(&format!("create {options} {definition}"), "0 created=1");
        if name == "audio" {
            for start in [0, 480, 960] {
                peer.expect(
                    &format!("put-samples {} 480 {start}", FIRST_SAMPLE + start + 480),
                    "0",
                );
            }
        } else {
            let half = if name == "data" { 2048 } else { 2 };
            for (k, (slices, flags)) in
                (0..).zip([(ALL_SLICES, 0), (ALL_SLICES, 0), (0, 1), (half, 0)])
            {
                peer.expect(
                    &format!("put-grain {} {slices} {k} {flags}", FIRST_GRAIN + k),
                    "0",
                );
            }
        }
        assert_same_bytes(&domain.path().join(flow.file_name().unwrap()), &flow);
    }
}
