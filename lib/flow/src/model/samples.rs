//! Scenarios for a ring of samples, counted in blocks. Each block is filled with a mark: its index,
//! plus 100 if it was written before. Silence is 0.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use grainline_test_support::TempDomain;

use super::fault::Weakening::{Omit, Weaken};
use super::fault::{Fault, Weakening};
use super::memory::read_payload;
use super::scenario::Outcome::{Early, Late, Overwritten};
use super::scenario::{Outcome, Scenario, media};
use crate::{
    Definition, Domain, Rate, Result, SampleLoan, SampleReader, SampleWriter, WriterOptions,
};

const BLOCK: u64 = 256;
const RING_BLOCKS: u64 = 4;
const BLOCK_LEN: usize = BLOCK as usize * size_of::<f32>();

/// A full ring with the blocks 8 to 11, and a reader who asks for `blocks`.
fn scenario<const N: usize>(
    write: fn(&SampleWriter) -> Result<()>,
    blocks: Range<u64>,
    allowed: [Outcome; N],
) -> Scenario {
    let directory = TempDomain::new();
    let domain = Domain::open(directory.path()).unwrap();
    let audio = Definition::audio(1, Rate::hz(48_000)).build().unwrap();
    let options = WriterOptions::new().history(Duration::from_millis(1));
    let writer = domain.sample_writer(&audio, &options).unwrap();
    assert_eq!(u64::from(writer.layout().ring_len), RING_BLOCKS * BLOCK);
    let ring = writer
        .open(0, 0)
        .unwrap()
        .fragments()
        .base
        .expose_provenance();
    put(&writer, 8..10, 0).unwrap();
    put(&writer, 10..12, 0).unwrap();
    let reader = domain.sample_reader(audio.id()).unwrap();
    Scenario {
        write: Arc::new(move || write(&writer)),
        read: Arc::new(move || read(&reader, blocks.clone())),
        payload: (0..RING_BLOCKS as usize)
            .map(|block| ring + block * BLOCK_LEN)
            .collect(),
        allowed: allowed.into(),
        directory,
    }
}

fn read(reader: &SampleReader, blocks: Range<u64>) -> Result<Vec<u32>> {
    let window = reader.try_get(blocks.end * BLOCK, blocks.clone().count() * BLOCK as usize)?;
    let ring = window.fragments().base;
    let marks = blocks
        // SAFETY: the window keeps its ring mapped.
        .map(|block| unsafe { read_payload(ring.add((block % RING_BLOCKS) as usize * BLOCK_LEN)) })
        .collect();
    window.verify().map(|()| marks)
}

fn filled(writer: &SampleWriter, blocks: Range<u64>, added: u32) -> Result<SampleLoan> {
    let mut loan = writer.open(blocks.end * BLOCK, blocks.clone().count() * BLOCK as usize)?;
    let bytes: Vec<_> = blocks
        .map(|block| (block as u32 + added).to_ne_bytes().repeat(BLOCK as usize))
        .collect();
    loan.write_planar_bytes(&bytes.concat())?;
    Ok(loan)
}

fn put(writer: &SampleWriter, blocks: Range<u64>, added: u32) -> Result<()> {
    filled(writer, blocks, added)?.commit()
}

fn new_window() -> Scenario {
    scenario(
        |writer| put(writer, 12..14, 0),
        12..14,
        [Early, media([12, 13])],
    )
}

fn lapped_window() -> Scenario {
    let write =
        |writer: &SampleWriter| put(writer, 12..14, 0).and_then(|()| put(writer, 14..16, 0));
    scenario(write, 10..12, [Late, Overwritten, media([10, 11])])
}

fn window_before_jumps() -> Scenario {
    let write =
        |writer: &SampleWriter| put(writer, 14..15, 0).and_then(|()| put(writer, 30..31, 0));
    scenario(write, 10..11, [Late, Overwritten, media([10])])
}

fn rewrite() -> Scenario {
    scenario(
        |writer| put(writer, 10..12, 100),
        10..12,
        [Overwritten, media([10, 11]), media([110, 111])],
    )
}

#[test]
fn a_new_window_is_whole_or_early() {
    new_window().check();
}

#[test]
fn a_lapped_window_is_whole_or_refused() {
    lapped_window().check();
}

#[test]
fn a_window_that_the_writer_jumps_past_is_whole_or_refused() {
    window_before_jumps().check();
}

#[test]
fn a_lapped_window_is_refused_though_the_writer_jumps_during_the_check() {
    let write = |writer: &SampleWriter| {
        drop(filled(writer, 14..15, 0)?);
        put(writer, 12..14, 0)?;
        writer.open(31 * BLOCK, 1).map(drop)
    };
    scenario(write, 10..11, [Late, Overwritten, media([10])]).check();
}

#[test]
fn a_gap_is_silent() {
    scenario(
        |writer| put(writer, 13..14, 0),
        12..14,
        [Early, media([0, 13])],
    )
    .check();
}

#[test]
fn a_gap_is_recorded_before_it_can_be_read() {
    let mut scenario = scenario(
        |writer| put(writer, 13..14, 0),
        12..14,
        [Early, media([12, 13])],
    );
    let domain = Domain::open(scenario.directory.path()).unwrap();
    let reader = domain.sample_reader(domain.flows().unwrap()[0]).unwrap();
    scenario.read = Arc::new(move || {
        reader.try_get(14 * BLOCK, 1)?;
        let ends = reader
            .next_gap(0)
            .into_iter()
            .flat_map(|gap| [gap.start, gap.end]);
        Ok(ends.map(|end| (end / BLOCK) as u32).collect())
    });
    scenario.check();
}

#[test]
fn a_rewrite_shows_one_version_whole() {
    rewrite().check();
}

#[test]
fn a_rewrite_leaves_earlier_samples_readable() {
    scenario(|writer| put(writer, 11..12, 100), 10..11, [media([10])]).check();
}

#[test]
fn a_second_rewrite_does_not_hide_the_first() {
    let write = |writer: &SampleWriter| {
        put(writer, 10..12, 100).and_then(|()| writer.open(12 * BLOCK, 1).map(drop))
    };
    scenario(write, 10..11, [Overwritten, media([10]), media([110])]).check();
}

#[test]
fn a_cancelled_loan_shows_none_of_its_samples() {
    let ahead = |writer: &SampleWriter| filled(writer, 14..16, 0).map(drop);
    scenario(ahead, 10..12, [Late, Overwritten, media([10, 11])]).check();
    let rewrite = |writer: &SampleWriter| {
        drop(filled(writer, 11..12, 100)?);
        put(writer, 12..13, 0)
    };
    scenario(rewrite, 11..12, [Late, Overwritten, media([11])]).check();
}

#[test]
fn a_restart_shows_nothing_of_the_other_time() {
    let write = |writer: &SampleWriter| put(writer, 3..4, 0);
    scenario(write, 10..12, [Early, Overwritten, media([10, 11])]).check();
    scenario(write, 2..4, [Late, Overwritten, media([0, 3])]).check();
}

#[test]
fn planted_faults_are_caught() {
    let fault = |harm: Weakening, function, text| Fault {
        file: "samples/overwrite.rs",
        function,
        text,
        harm,
    };
    lapped_window().catches(fault(Omit, "announce", "fence("));
    lapped_window().catches(fault(Omit, "announce", "intact_from.store"));
    lapped_window().catches(fault(Omit, "holds", "fence("));
    window_before_jumps().catches(fault(Weaken, "holds", "intact_from.load"));
    rewrite().catches(fault(Omit, "announce", "rewrites.store"));
    rewrite().catches(fault(Weaken, "end_rewrite", "fetch_update"));
    rewrite().catches(fault(Weaken, "rewrites", "rewrites.load"));
    new_window().catches(Fault {
        file: "shm/header.rs",
        ..fault(Weaken, "publish", "head.store")
    });
}
