//! `mxl-info`.

use std::fs;
use std::process::Command;

use grainline_test_support::{Finished, TempDomain, binary, run};

use crate::flows::*;

fn info(arguments: &[&str]) -> Finished {
    run(Command::new(binary("mxl-info")).args(arguments))
}

#[test]
fn lists_flows_by_group() {
    let domain = TempDomain::new();
    assert_eq!(info(&["-d", domain.arg()]).success().text(), "\n");
    let long = format!(
        r#"{VIDEO},"padding":"{}","label":"two\nlines\u001b[2J""#,
        "x".repeat(5000)
    );
    let _writers = [
        create(&domain, 1, "studio:video:node", &long),
        create(&domain, 2, "desk:audio", AUDIO),
        create_with_stored_definition(&domain, 3, "{broken"),
    ];
    let (path, [one, two, three]) = (domain.arg(), [1, 2, 3].map(id));
    let expected = format!(
        "Invalid group name (empty string): mxl://{path}?id={three}\n\tMISSING ROLE : {three} - n/a\n\n\
         desk: mxl://{path}?id={two}\n\taudio : {two} - flow 2\n\n\
         studio: mxl://{path}?id={one}\n\tvideo:node : {one} - two\\nlines\\u{{1b}}[2J\n\n\n"
    );
    assert_eq!(info(&["--domain", path]).success().text(), expected);
    assert_eq!(
        info(&["-l", "-d", "/absent", &format!("mxl://{path}?id={one}")])
            .success()
            .text(),
        expected
    );
}

#[test]
fn a_listed_address_leads_back_to_its_flow() {
    let parent = TempDomain::new();
    let domain = TempDomain::new();
    let _writer = create(&domain, 1, "desk:audio", AUDIO);
    for name in ["what?", "100%20", "a b#c", "plain"] {
        std::os::unix::fs::symlink(domain.path(), parent.path().join(name)).unwrap();
        let mut command = Command::new(binary("mxl-info"));
        let listed = run(command.current_dir(parent.path()).args(["-d", name]))
            .success()
            .text();
        let address = listed.split_whitespace().nth(1).unwrap();
        let described = info(&[address]).success().text();
        assert!(
            described.starts_with(&format!("- Flow [{}]", id(1))),
            "{address}"
        );
    }
}

#[test]
fn a_byte_order_mark_hides_nothing() {
    let domain = TempDomain::new();
    let _writer = create(&domain, 1, "desk:audio", AUDIO);
    let file = domain
        .path()
        .join(format!("{}.mxl-flow/flow_def.json", id(1)));
    let plain = info(&["-d", domain.arg()]).success().text();
    fs::write(
        &file,
        format!("\u{feff}{}", fs::read_to_string(&file).unwrap()),
    )
    .unwrap();
    assert_eq!(info(&["-d", domain.arg()]).success().text(), plain);
}

#[test]
fn describes_a_flow() {
    let domain = TempDomain::new();
    let writer = create(&domain, 1, "a:b", AUDIO).into_samples().unwrap();
    writer.write_interleaved(480, &[0.0f32; 960]).unwrap();
    let text = info(&[
        "-f",
        "overridden",
        &format!("mxl://{}?id={}&id={}", domain.arg(), id(1), id(2)),
    ])
    .success()
    .text();
    assert_eq!(
        without_latency(&text),
        "- Flow [c0ffee00-0000-4000-8000-000000000001]
\t             Version: 1
\t         Struct size: 2048
\t              Format: Audio
\t   Grain/sample rate: 48000/1
\t   Commit batch size: 480
\t     Sync batch size: 480
\t    Payload Location: Host
\t        Device Index: -1
\t               Flags: 00000000
\t       Channel count: 2
\t       Buffer length: 19456

\t          Head index: 480
\tLatency (grains, ms): , [#############.## .. #############.##]
\t              Active: true
"
    );
}

#[test]
fn latency_is_negative_for_a_writer_that_is_ahead() {
    let domain = TempDomain::new();
    let writer = create(&domain, 1, "a:b", VIDEO).into_grains().unwrap();
    writer
        .write_invalid(writer.info().rate.current_index() + 25_000)
        .unwrap();
    let text = info(&["-d", domain.arg(), "-f", &id(1).to_string()])
        .success()
        .text();
    let line = text
        .lines()
        .find_map(|line| line.split_once("ms): "))
        .unwrap()
        .1;
    let figures: Vec<f64> = line
        .split([',', '[', ']', ' '])
        .filter_map(|word| word.parse().ok())
        .collect();
    let [grains, newest, oldest] = figures[..] else {
        panic!("{line}")
    };
    assert!((-25_000.0..-20_000.0).contains(&grains), "{line}");
    assert!(
        (oldest - newest - 40.0).abs() < 0.02 && (oldest - grains * 40.0).abs() < 20.02,
        "{line}"
    );
}

#[test]
fn collects_garbage_and_prints_only_the_domains_definition() {
    let domain = TempDomain::new();
    let _live = create(&domain, 1, "a:b", VIDEO);
    create(&domain, 2, "a:b", VIDEO).set_keep_on_release(true);
    fs::write(
        domain.path().join("domain_def.json"),
        r#"{"id":"one","label":3}"#,
    )
    .unwrap();
    assert_eq!(
        info(&["-g", "-l", "-d", domain.arg()]).success().text(),
        "Domain Definition:\n\tid: one\n\tlabel: -- Invalid type --\n\tdescription: -- Required field missing --\n\n"
    );
    assert_eq!(
        domain.entries(),
        [format!("{}.mxl-flow", id(1)), "domain_def.json".into()]
    );
}

#[test]
fn failures_exit_1_with_the_cause() {
    let domain = TempDomain::new();
    let fails = |arguments: &[&str], cause: &str| {
        let finished = info(arguments).failure_with(cause);
        assert!(
            finished.status.code() == Some(1) && finished.stderr.starts_with("ERROR: "),
            "{}",
            finished.stderr
        );
    };
    fails(&[], "Domain must be specified");
    fails(&["--unknown"], "--unknown");
    fails(&["-d", "/absent"], "/absent");
    fails(&["mxl://host/domain"], "Authority/port");
    fails(&["-d", domain.arg(), "-f", "nonsense"], "nonsense");
    fails(
        &["-d", domain.arg(), "-f", &id(9).to_string()],
        "Failed to create flow reader",
    );
    fs::write(domain.path().join("domain_def.json"), "{broken").unwrap();
    fails(&["-d", domain.arg()], "domain_def.json");
}

#[test]
fn help_and_version() {
    assert!(info(&["-h"]).success().text().contains("--garbage-collect"));
    assert!(info(&["--version"]).success().text().starts_with("1.2.0"));
}
