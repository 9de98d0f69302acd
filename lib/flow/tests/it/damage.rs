//! A flow's files are input: damage is an error, never a crash, and a new writer mends it.

use grainline::{Definition, Error, Rate, WriterOptions};
use proptest::prelude::*;

use crate::fixture::*;

type Harm = fn(&Studio);

fn remove(studio: &Studio, name: &str) {
    std::fs::remove_file(studio.file(name)).unwrap();
}

#[test]
fn a_damaged_flow_is_refused_and_then_replaced() {
    let cases: [(Definition, Harm, &str); 13] = [
        (
            video(),
            |studio| studio.poke("data", 2120, &[1]),
            "marked as deleted",
        ),
        (
            video(),
            |studio| remove(studio, "grains/data.3"),
            "`grains/data.3` is missing",
        ),
        (
            video(),
            |studio| studio.truncate("grains/data.3", 8192 + 1023),
            "9215 bytes",
        ),
        (
            video(),
            |studio| studio.truncate("grains/data.0", 10),
            "10 bytes",
        ),
        (
            video(),
            |studio| studio.truncate("data", 2063),
            "2063 bytes",
        ),
        (video(), |studio| studio.poke("data", 0, &[2]), "version 2"),
        (video(), |studio| studio.poke("data", 24, &[9]), "format 9"),
        (video(), |studio| studio.poke("data", 40, &[0]), "rate 25/0"),
        (video(), |studio| studio.poke("data", 152, &[0]), "0 slots"),
        (
            video(),
            |studio| studio.poke("grains/data.0", 22, &[1]),
            "do not make a grain",
        ),
        (
            video(),
            |studio| studio.poke("grains/data.2", 0, &[2]),
            "version 2",
        ),
        (
            audio(),
            |studio| studio.truncate("channels", 4096),
            "4096 bytes",
        ),
        (
            audio(),
            |studio| remove(studio, "flow_def.json"),
            "`flow_def.json` is missing",
        ),
    ];
    for (definition, harm, cause) in cases {
        let studio = Studio::new();
        studio.orphan(&definition);
        harm(&studio);
        let message = fails!(studio.domain.reader(ID), Damaged);
        assert!(message.contains(cause), "{message:?} lacks {cause:?}");
        let writer = studio
            .domain
            .writer(&definition, &WriterOptions::new())
            .unwrap();
        assert!(writer.created() && studio.domain.reader(ID).is_ok());
        drop(writer);
        assert!(studio.directory.entries().is_empty());
    }
}

#[test]
fn a_half_deleted_flow_does_not_block_its_id() {
    let harms: [Harm; 3] = [
        |studio| remove(studio, "data"),
        |studio| remove(studio, "access"),
        |studio| std::fs::remove_dir_all(studio.file("grains")).unwrap(),
    ];
    for harm in harms {
        let studio = Studio::new();
        studio.orphan(&video());
        let reader = studio.domain.grain_reader(ID).unwrap();
        harm(&studio);
        assert!(studio.video_writer().created());
        fails!(reader.try_get(1), Gone);
    }
}

#[test]
fn a_live_flow_is_never_replaced_for_its_damage() {
    let studio = Studio::new();
    let writer = studio.video_writer();
    remove(&studio, "grains/data.3");
    fails!(
        studio.domain.writer(&video(), &WriterOptions::new()),
        Damaged
    );
    assert!(!writer.is_gone());
}

#[test]
fn a_pipe_in_place_of_a_file_blocks_nobody() {
    let studio = Studio::new();
    studio.orphan(&video());
    remove(&studio, "data");
    rustix::fs::mkfifoat(rustix::fs::CWD, studio.file("data"), 0o644.into()).unwrap();
    fails!(studio.domain.reader(ID), Damaged);
    assert!(studio.video_writer().created());
}

#[test]
fn a_link_in_place_of_a_grain_file_is_not_written_through() {
    let studio = Studio::new();
    studio.orphan(&video());
    let elsewhere = studio.directory.path().join("elsewhere");
    std::fs::rename(studio.file("grains/data.1"), &elsewhere).unwrap();
    std::os::unix::fs::symlink(&elsewhere, studio.file("grains/data.1")).unwrap();
    let before = std::fs::read(&elsewhere).unwrap();
    commit(&studio.video_writer(), [1]);
    assert_eq!(std::fs::read(&elsewhere).unwrap(), before);
}

#[test]
fn sizes_changed_after_opening_are_ignored() {
    let studio = Studio::new();
    let (writer, reader) = studio.video();
    commit(&writer, [1]);
    studio.poke("data", 136, &[0xff; 20]);
    studio.poke("grains/data.1", 20, &[0xff; 8]);
    studio.poke("grains/data.1", 4096, &[0xff; 4096]);
    let grain = reader.try_get(1).unwrap();
    assert_eq!(
        (grain.valid_slices(), grain.to_vec().unwrap()),
        (SLICES, picture(1))
    );
}

#[test]
fn a_short_opaque_grain_is_copied_whatever_planes_the_header_claims() {
    let studio = Studio::new();
    let definition = Definition::opaque(1000, Rate::hz(25))
        .id(ID)
        .build()
        .unwrap();
    let writer = studio
        .domain
        .grain_writer(&definition, &WriterOptions::new())
        .unwrap();
    writer.write(1, b"short").unwrap();
    studio.poke("data", 136, [500u32.to_ne_bytes(); 2].as_flattened());
    let reader = studio.domain.grain_reader(ID).unwrap();
    assert_eq!(reader.try_get(1).unwrap().to_vec().unwrap(), b"short");
}

proptest! {
    #![proptest_config(grainline_property::seeded(256))]

    #[test]
    fn scribbled_headers_give_errors_or_bounded_reads(
        is_audio: bool,
        scribbles in prop::collection::vec((prop_oneof![0u64..56, 136u64..160, 200u64..224, 2048u64..2240], prop_oneof![Just(0xff), any::<u8>()], 1usize..9), 1..6),
    ) {
        let studio = Studio::new();
        let definition = if is_audio { audio() } else { video() };
        studio.orphan(&definition);
        for (offset, byte, len) in scribbles {
            studio.poke("data", offset, &vec![byte; len]);
        }
        let mut follower = studio.domain.follow(ID);
        for _ in 0..4 {
            let event = follower.next(std::time::Duration::ZERO);
            prop_assert!(matches!(event, Ok(_) | Err(Error::Damaged { .. })), "{event:?}");
        }
        let _ = studio.domain.status(ID);
        let writer = studio.domain.writer(&definition, &WriterOptions::new()).unwrap();
        match &writer {
            grainline::Writer::Grains(writer) => commit(writer, [7]),
            grainline::Writer::Samples(writer) => play(writer, 1000, 1100),
        }
        prop_assert_eq!(studio.domain.reader(ID).unwrap().head(), Some(if is_audio { 1100 } else { 7 }));
    }
}
