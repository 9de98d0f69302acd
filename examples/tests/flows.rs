//! Runs each flow example as its own documentation says to.

use std::process::Command;
use std::time::Duration;

use grainline_test_support::{Process, TempDomain, example, run};

fn lines_of(name: &str) -> Vec<String> {
    let domain = TempDomain::new();
    let output = run(Command::new(example(name)).arg(&domain))
        .success()
        .text();
    assert!(domain.entries().is_empty());
    output.lines().map(String::from).collect()
}

#[test]
fn the_reader_waits_for_the_writer_and_gets_its_frames() {
    let domain = TempDomain::with_history(Duration::from_secs(2));
    let mut reader = Process::spawn(Command::new(example("reader")).arg(&domain));
    reader.wait_for_stdout("waiting for the writer");
    let _writer = Process::spawn(Command::new(example("writer")).arg(&domain));
    let output = reader.wait().success().text();
    let grains: Vec<_> = output
        .lines()
        .filter_map(|line| line.strip_prefix("grain ")?.split_once(" has level "))
        .collect();
    assert!(grains.len() >= 20, "{output}");
    for (index, level) in grains {
        assert_eq!((index.parse::<u64>().unwrap() % 256).to_string(), level);
    }
}

#[test]
fn slices() {
    let expected: Vec<_> = (0..8)
        .map(|band| format!("line {} is from band {band}", 135 * (band + 1)))
        .collect();
    assert_eq!(lines_of("slices"), expected);
}

#[test]
fn audio() {
    assert_eq!(lines_of("audio"), ["left -6.0 dBFS, right -12.0 dBFS"; 10]);
}

#[test]
fn sync_group() {
    let expected: Vec<_> = (0..5)
        .map(|frame| format!("frame {frame} has 161280 bytes and 1920 samples"))
        .collect();
    assert_eq!(lines_of("sync_group"), expected);
}
