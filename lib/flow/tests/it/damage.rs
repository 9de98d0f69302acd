//! A flow's files are input: damage is an error, never a crash, and a new writer mends it.

use grainline::{Definition, Error, Rate, WriterOptions};
use proptest::prelude::*;

use crate::fixture::*;

type Harm = fn(&Fixture);

fn remove(fixture: &Fixture, name: &str) {
    std::fs::remove_file(fixture.file(name)).unwrap();
}

#[test]
fn a_damaged_flow_is_refused_and_then_replaced() {
    let cases: [(Definition, Harm, &str); 13] = [
        (
            video(),
            |fixture| fixture.poke("data", 2120, &[1]),
            "marked as deleted",
        ),
        (
            video(),
            |fixture| remove(fixture, "grains/data.3"),
            "`grains/data.3` is missing",
        ),
        (
            video(),
            |fixture| fixture.truncate("grains/data.3", 8192 + 1023),
            "9215 bytes",
        ),
        (
            video(),
            |fixture| fixture.truncate("grains/data.0", 10),
            "10 bytes",
        ),
        (
            video(),
            |fixture| fixture.truncate("data", 2063),
            "2063 bytes",
        ),
        (
            video(),
            |fixture| fixture.poke("data", 0, &[2]),
            "version 2",
        ),
        (
            video(),
            |fixture| fixture.poke("data", 24, &[9]),
            "format 9",
        ),
        (
            video(),
            |fixture| fixture.poke("data", 40, &[0]),
            "rate 25/0",
        ),
        (
            video(),
            |fixture| fixture.poke("data", 152, &[0]),
            "0 slots",
        ),
        (
            video(),
            |fixture| fixture.poke("grains/data.0", 22, &[1]),
            "do not make a grain",
        ),
        (
            video(),
            |fixture| fixture.poke("grains/data.2", 0, &[2]),
            "version 2",
        ),
        (
            audio(),
            |fixture| fixture.truncate("channels", 4096),
            "4096 bytes",
        ),
        (
            audio(),
            |fixture| remove(fixture, "flow_def.json"),
            "`flow_def.json` is missing",
        ),
    ];
    for (definition, harm, cause) in cases {
        let fixture = Fixture::new();
        fixture.orphan(&definition);
        harm(&fixture);
        let message = fails!(fixture.domain.reader(ID), Damaged);
        assert!(message.contains(cause), "{message:?} lacks {cause:?}");
        let writer = fixture
            .domain
            .writer(&definition, &WriterOptions::new())
            .unwrap();
        assert!(writer.created() && fixture.domain.reader(ID).is_ok());
        drop(writer);
        assert!(fixture.directory.entries().is_empty());
    }
}

#[test]
fn a_half_deleted_flow_does_not_block_its_id() {
    let harms: [Harm; 3] = [
        |fixture| remove(fixture, "data"),
        |fixture| remove(fixture, "access"),
        |fixture| std::fs::remove_dir_all(fixture.file("grains")).unwrap(),
    ];
    for harm in harms {
        let fixture = Fixture::new();
        fixture.orphan(&video());
        let reader = fixture.domain.grain_reader(ID).unwrap();
        harm(&fixture);
        assert!(fixture.video_writer().created());
        fails!(reader.try_get(1), Gone);
    }
}

#[test]
fn a_live_flow_is_never_replaced_for_its_damage() {
    let fixture = Fixture::new();
    let writer = fixture.video_writer();
    remove(&fixture, "grains/data.3");
    fails!(
        fixture.domain.writer(&video(), &WriterOptions::new()),
        Damaged
    );
    assert!(!writer.is_gone());
}

#[test]
fn a_pipe_in_place_of_a_file_blocks_nobody() {
    let fixture = Fixture::new();
    fixture.orphan(&video());
    remove(&fixture, "data");
    rustix::fs::mkfifoat(rustix::fs::CWD, fixture.file("data"), 0o644.into()).unwrap();
    fails!(fixture.domain.reader(ID), Damaged);
    assert!(fixture.video_writer().created());
}

#[test]
fn a_link_in_place_of_a_grain_file_is_not_written_through() {
    let fixture = Fixture::new();
    fixture.orphan(&video());
    let elsewhere = fixture.directory.path().join("elsewhere");
    std::fs::rename(fixture.file("grains/data.1"), &elsewhere).unwrap();
    std::os::unix::fs::symlink(&elsewhere, fixture.file("grains/data.1")).unwrap();
    let before = std::fs::read(&elsewhere).unwrap();
    commit(&fixture.video_writer(), [1]);
    assert_eq!(std::fs::read(&elsewhere).unwrap(), before);
}

#[test]
fn sizes_changed_after_opening_are_ignored() {
    let fixture = Fixture::new();
    let (writer, reader) = fixture.video();
    commit(&writer, [1]);
    fixture.poke("data", 136, &[0xff; 20]);
    fixture.poke("grains/data.1", 20, &[0xff; 8]);
    fixture.poke("grains/data.1", 4096, &[0xff; 4096]);
    let grain = reader.try_get(1).unwrap();
    assert_eq!(
        (grain.valid_slices(), grain.to_vec().unwrap()),
        (SLICES, picture(1))
    );
}

#[test]
fn a_short_opaque_grain_is_copied_whatever_planes_the_header_claims() {
    let fixture = Fixture::new();
    let definition = Definition::opaque(1000, Rate::hz(25))
        .id(ID)
        .build()
        .unwrap();
    let writer = fixture
        .domain
        .grain_writer(&definition, &WriterOptions::new())
        .unwrap();
    writer.write(1, b"short").unwrap();
    fixture.poke("data", 136, [500u32.to_ne_bytes(); 2].as_flattened());
    let reader = fixture.domain.grain_reader(ID).unwrap();
    assert_eq!(reader.try_get(1).unwrap().to_vec().unwrap(), b"short");
}

proptest! {
    #![proptest_config(grainline_property::seeded(256))]

    #[test]
    fn scribbled_headers_give_errors_or_bounded_reads(
        is_audio: bool,
        scribbles in prop::collection::vec((prop_oneof![0u64..56, 136u64..160, 200u64..224, 2048u64..2240], prop_oneof![Just(0xff), any::<u8>()], 1usize..9), 1..6),
    ) {
        let fixture = Fixture::new();
        let definition = if is_audio { audio() } else { video() };
        fixture.orphan(&definition);
        for (offset, byte, len) in scribbles {
            fixture.poke("data", offset, &vec![byte; len]);
        }
        let mut follower = fixture.domain.follow(ID);
        for _ in 0..4 {
            let event = follower.next(std::time::Duration::ZERO);
            prop_assert!(matches!(event, Ok(_) | Err(Error::Damaged { .. })), "{event:?}");
        }
        let _ = fixture.domain.status(ID);
        let writer = fixture.domain.writer(&definition, &WriterOptions::new()).unwrap();
        match &writer {
            grainline::Writer::Grains(writer) => commit(writer, [7]),
            grainline::Writer::Samples(writer) => play(writer, 1000, 1100),
        }
        prop_assert_eq!(fixture.domain.reader(ID).unwrap().head(), Some(if is_audio { 1100 } else { 7 }));
    }
}
