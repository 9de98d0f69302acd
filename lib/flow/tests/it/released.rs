//! A domain that the first release stored, with the hash of the media that it read from each flow.

use std::process::Command;
use std::time::Duration;

use grainline::{Domain, Event, FlowId, Start, WriterOptions};
use grainline_test_support::{TempDomain, run};

fn media_of(domain: &Domain, id: FlowId) -> Vec<u8> {
    let (mut follower, mut media) = (domain.follow(id).start(Start::Oldest), Vec::new());
    let is_interlaced = domain.definition(id).unwrap().label() == "Interlaced";
    let mut top = Vec::new();
    while let Some(event) = follower.next(Duration::ZERO).unwrap() {
        match event {
            Event::Attached(_) => {}
            // The hash is of woven frames, whose top field has the even index.
            Event::Grain(grain) if is_interlaced && grain.index() % 2 == 0 => {
                top = grain.to_vec().unwrap()
            }
            Event::Grain(grain) if is_interlaced => {
                let (bottom, line) = (
                    grain.to_vec().unwrap(),
                    grain.layout().slice_sizes[0] as usize,
                );
                media.extend(
                    top.chunks(line)
                        .zip(bottom.chunks(line))
                        .flat_map(|(a, b)| [a, b].concat()),
                );
            }
            Event::Grain(grain) => media.extend(grain.to_vec().unwrap()),
            Event::Samples(window) => {
                let mut samples = vec![0f32; window.len() * window.layout().channels as usize];
                window.copy_interleaved(&mut samples).unwrap();
                media.extend(samples.into_iter().flat_map(f32::to_le_bytes));
            }
            other => panic!("flow {id}: {other:?}"),
        }
    }
    media
}

#[test]
fn every_flow_reads_whole_before_and_after_a_writer_joins_it() {
    let directory = TempDomain::new();
    let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/domain.tar.gz");
    run(Command::new("tar").args(["-xzf", archive, "-C", directory.arg()])).success();
    let domain = Domain::open(directory.path().join("domain")).unwrap();
    let hashes = include_str!("../released/media.sha256");
    assert_eq!(domain.flows().unwrap().len(), hashes.lines().count());
    for line in hashes.lines() {
        let (hash, id) = line.split_once("  ").unwrap();
        let id = id.parse().unwrap();
        let (media, file) = (media_of(&domain, id), directory.path().join("media"));
        std::fs::write(&file, &media).unwrap();
        let found = run(Command::new("sha256sum").arg(&file)).success().text();
        assert!(found.starts_with(hash), "flow {id}");
        let definition = domain.definition(id).unwrap();
        let writer = domain.writer(&definition, &WriterOptions::new()).unwrap();
        assert!(
            !writer.created() && media_of(&domain, id) == media,
            "flow {id}"
        );
    }
}
