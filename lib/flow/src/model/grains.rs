//! Scenarios for a ring of grains. Each slice is filled with a mark: the grain's index, plus 100 for
//! each time that it was written before.

use std::sync::Arc;

use grainline_test_support::TempDomain;

use super::fault::Weakening::{Omit, Weaken};
use super::fault::{Fault, Weakening};
use super::memory::read_payload;
use super::scenario::Outcome::{Early, Invalid, Late, Overwritten};
use super::scenario::{Outcome, Scenario, media};
use crate::shm::slot::PAYLOAD_OFFSET;
use crate::{
    Definition, Domain, Error, GrainLoan, GrainReader, GrainWriter, Rate, Result, WriterOptions,
};

const SLOTS: u32 = 3;
const SLICES: u16 = 2;
const SLICE_LEN: usize = 128;

/// A full ring with the grains 10, 11 and 12, and a reader who asks for `slices` of grain `index`.
fn scenario<const N: usize>(
    write: fn(&GrainWriter) -> Result<()>,
    (index, slices): (u64, u16),
    allowed: [Outcome; N],
) -> Scenario {
    let directory = TempDomain::new();
    let domain = Domain::open(directory.path()).unwrap();
    let video = Definition::video(48, SLICES.into(), Rate::hz(25))
        .build()
        .unwrap();
    let writer = domain
        .grain_writer(&video, &WriterOptions::new().slots(SLOTS))
        .unwrap();
    for index in 10..=12 {
        put(&writer, index, index as u32).unwrap();
    }
    let reader = domain.grain_reader(video.id()).unwrap();
    let payload = (0..SLOTS)
        .flat_map(|slot| (0..SLICES).map(move |slice| (slot, slice)))
        .map(|(slot, slice)| slice_in(&writer, slot, slice).expose_provenance())
        .collect();
    Scenario {
        write: Arc::new(move || write(&writer)),
        read: Arc::new(move || read(&reader, index, slices)),
        payload,
        allowed: allowed.into(),
        directory,
    }
}

fn slice_in(writer: &GrainWriter, slot: u32, slice: u16) -> *mut u8 {
    let (start, _) = writer.slot_region(slot);
    start.wrapping_add(PAYLOAD_OFFSET + usize::from(slice) * SLICE_LEN)
}

fn read(reader: &GrainReader, index: u64, slices: u16) -> Result<Vec<u32>> {
    let grain = reader.try_get_slices(index, slices)?;
    if grain.is_invalid() {
        return Err(Error::InvalidGrain {
            flow: reader.id(),
            index,
        });
    }
    let payload = grain.as_ptr()?;
    let marks = (0..usize::from(grain.valid_slices()))
        // SAFETY: the grain keeps its slices mapped.
        .map(|slice| unsafe { read_payload(payload.add(slice * SLICE_LEN)) })
        .collect();
    grain.verify().map(|()| marks)
}

fn fill(loan: &mut GrainLoan, slice: usize, mark: u32) -> Result<()> {
    loan.write_at(slice * SLICE_LEN, &mark.to_ne_bytes())
}

fn filled(writer: &GrainWriter, index: u64, mark: u32) -> Result<GrainLoan> {
    let mut loan = writer.open(index)?;
    fill(&mut loan, 0, mark)?;
    fill(&mut loan, 1, mark)?;
    Ok(loan)
}

fn put(writer: &GrainWriter, index: u64, mark: u32) -> Result<()> {
    filled(writer, index, mark)?.commit()
}

fn in_slices(mut loan: GrainLoan, mark: u32) -> Result<()> {
    fill(&mut loan, 0, mark)?;
    loan.commit_slices(1)?;
    fill(&mut loan, 1, mark)?;
    loan.commit()
}

fn new_grain() -> Scenario {
    scenario(
        |writer| put(writer, 13, 13),
        (13, SLICES),
        [Early, media([13, 13])],
    )
}

fn lapped_grain() -> Scenario {
    scenario(
        |writer| put(writer, 13, 13),
        (10, SLICES),
        [Late, Overwritten, media([10, 10])],
    )
}

fn slices() -> Scenario {
    scenario(
        |writer| in_slices(writer.open(13)?, 13),
        (13, 1),
        [Early, media([13]), media([13, 13])],
    )
}

fn rewrite() -> Scenario {
    scenario(
        |writer| put(writer, 12, 112),
        (12, SLICES),
        [Overwritten, media([12, 12]), media([112, 112])],
    )
}

fn cleared_rewrite() -> Scenario {
    let write = |writer: &GrainWriter| {
        let mut loan = writer.open(12)?;
        loan.clear();
        in_slices(loan, 112)
    };
    scenario(
        write,
        (12, 1),
        [
            Early,
            Overwritten,
            media([12, 12]),
            media([112]),
            media([112, 112]),
        ],
    )
}

fn invalid_with_slices() -> Scenario {
    let write = |writer: &GrainWriter| {
        let mut loan = writer.open(13)?;
        loan.commit_slices(0)?;
        loan.set_flags(1);
        loan.commit_slices(SLICES)
    };
    scenario(write, (13, SLICES), [Early, Invalid])
}

#[test]
fn a_new_grain_is_whole_or_early() {
    new_grain().check();
}

#[test]
fn a_lapped_grain_is_whole_or_refused() {
    lapped_grain().check();
}

#[test]
fn a_grain_between_two_laps_is_never_either_neighbour() {
    let write =
        |writer: &GrainWriter| put(writer, 13, 13).and_then(|()| filled(writer, 16, 16).map(drop));
    scenario(
        write,
        (13, SLICES),
        [Early, Late, Overwritten, media([13, 13])],
    )
    .check();
}

#[test]
fn slices_show_as_they_are_committed() {
    slices().check();
}

#[test]
fn a_rewrite_shows_one_version_whole() {
    rewrite().check();
    cleared_rewrite().check();
}

#[test]
fn a_rewrite_in_slices_never_mixes_versions() {
    let allowed = [
        Overwritten,
        media([12, 12]),
        media([112]),
        media([112, 112]),
    ];
    scenario(|writer| in_slices(writer.open(12)?, 112), (12, 1), allowed).check();
}

#[test]
fn writing_to_a_committed_slice_never_passes_unnoticed() {
    let write = |writer: &GrainWriter| {
        let mut loan = writer.open(13)?;
        fill(&mut loan, 0, 13)?;
        loan.commit_slices(1)?;
        fill(&mut loan, 0, 113)
    };
    scenario(write, (13, 1), [Early, Overwritten, media([13])]).check();
}

#[test]
fn a_cancelled_loan_shows_none_of_its_bytes() {
    let write = |writer: &GrainWriter| filled(writer, 13, 13).map(drop);
    scenario(write, (13, 1), [Early]).check();
    scenario(write, (10, 1), [Late, Overwritten, media([10, 10])]).check();
}

#[test]
fn a_cancelled_rewrite_stays_unreadable_when_opened_again() {
    let write = |writer: &GrainWriter| {
        fill(&mut writer.open(12)?, 0, 112)?;
        writer.open(12).map(drop)
    };
    scenario(write, (12, SLICES), [Overwritten, media([12, 12])]).check();
}

#[test]
fn a_loan_that_is_overtaken_is_waited_for() {
    let committed = |writer: &GrainWriter| {
        let loan = filled(writer, 13, 13)?;
        put(writer, 14, 14)?;
        loan.commit()
    };
    scenario(committed, (13, SLICES), [Early, media([13, 13])]).check();
    let cancelled = |writer: &GrainWriter| {
        let _loan = filled(writer, 13, 13)?;
        put(writer, 14, 14)
    };
    scenario(cancelled, (13, SLICES), [Early, Invalid]).check();
}

#[test]
fn a_skipped_grain_is_invalid_until_it_is_written() {
    scenario(|writer| put(writer, 14, 14), (13, 1), [Early, Invalid]).check();
    let write = |writer: &GrainWriter| put(writer, 14, 14).and_then(|()| put(writer, 13, 13));
    scenario(write, (13, 1), [Early, Invalid, media([13, 13])]).check();
}

#[test]
fn an_invalid_grain_never_shows_its_slices() {
    invalid_with_slices().check();
}

#[test]
fn a_head_that_moves_back_brings_no_later_grain() {
    scenario(
        |writer| put(writer, 9, 9),
        (9, SLICES),
        [Late, media([9, 9])],
    )
    .check();
}

#[test]
fn a_slot_between_two_grains_is_not_taken_for_the_largest_index() {
    let write = |writer: &GrainWriter| {
        put(writer, u64::MAX, 7)?;
        put(writer, 15, 15)?;
        writer.open(18).map(drop)
    };
    let allowed = [Early, Invalid, Overwritten, media([7, 7])];
    scenario(write, (u64::MAX, SLICES), allowed).check();
}

#[test]
fn a_grain_from_a_fabric_is_whole_or_refused() {
    let write = |writer: &GrainWriter| {
        let slot = writer.layout().slot_of(13);
        let writer = &writer.slot_writer()?;
        writer.retire_slot(slot, 13);
        for slice in 0..SLICES {
            // SAFETY: the writer keeps its slices mapped.
            unsafe { slice_in(writer, slot, slice).cast::<u32>().write(13) };
        }
        writer.land(slot, 0, SLICES)?;
        writer.open(13)?.commit()
    };
    scenario(write, (13, SLICES), [Early, media([13, 13])]).check();
    scenario(write, (10, SLICES), [Late, Overwritten, media([10, 10])]).check();
}

#[test]
fn planted_faults_are_caught() {
    let fault = |harm: Weakening, function, text| Fault {
        file: "shm/slot_state.rs",
        function,
        text,
        harm,
    };
    lapped_grain().catches(fault(Omit, "retire", "fence("));
    lapped_grain().catches(fault(Omit, "retire", "CHANGING,"));
    lapped_grain().catches(fault(Omit, "still_holds", "fence("));
    slices().catches(fault(Weaken, "commit", "valid_slices.store"));
    slices().catches(fault(Weaken, "snapshot", "valid_slices.load"));
    rewrite().catches(fault(Omit, "reopen", "rewriting.store"));
    rewrite().catches(fault(Omit, "reopen", "fence("));
    rewrite().catches(fault(Omit, "end_rewrite", "writes."));
    rewrite().catches(fault(Weaken, "end_rewrite", "rewriting.store"));
    cleared_rewrite().catches(fault(Omit, "retire", "valid_slices.store"));
    invalid_with_slices().catches(fault(Omit, "commit", "flags.store"));
}
