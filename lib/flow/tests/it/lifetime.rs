//! Creating, joining, releasing and collecting flows.

use std::fs::File;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::time::{Duration, SystemTime};

use grainline::{
    Definition, Domain, FlowChange, FlowId, FlowState, Rate, ReaderOptions, WriterOptions,
};
use grainline_test_support::{DEADLINE, eventually};

use crate::fixture::*;

#[test]
fn a_new_flow_has_the_contracts_files_and_header() {
    let fixture = Fixture::new();
    let writer = fixture.video_writer();
    assert!(writer.created());
    assert_eq!(fixture.directory.entries(), [format!("{ID}.mxl-flow")]);
    assert_eq!(
        fixture.file("").metadata().unwrap().permissions().mode() & 0o777,
        0o755
    );
    assert_eq!(fixture.file("access").metadata().unwrap().len(), 0);
    assert_eq!(fixture.file("grains").read_dir().unwrap().count(), 5);
    let word = |name, offset| u32::from_ne_bytes(fixture.peek(name, offset));
    let header = [0, 4, 24, 28, 32, 40, 48, 52, 56, 60, 136, 152, 200, 2056]
        .map(|offset| word("data", offset));
    assert_eq!(
        header,
        [1, 2048, 1, 0, 25, 1, 4, 4, 0, u32::MAX, 256, 5, 0, 0]
    );
    assert_eq!(fixture.peek("data", 8), ID.to_bytes());
    assert_eq!(
        fixture.peek("data", 2048),
        fixture.file("data").metadata().unwrap().ino().to_ne_bytes()
    );
    assert_eq!(
        [0, 4, 8, 16, 20, 24].map(|offset| word("grains/data.4", offset)),
        [1, 4096, 0, 0, 1024, 4]
    );
    assert!(
        File::open(fixture.file("data"))
            .unwrap()
            .try_lock()
            .is_err(),
        "stock MXL sees a writer"
    );
}

#[test]
fn the_last_writer_deletes_the_flow_and_held_grains_stay_readable() {
    let fixture = Fixture::new();
    let ((first, reader), second) = (fixture.video(), fixture.sharing_writer());
    assert!(!second.created());
    commit(&first, [1]);
    drop(first);
    assert!(fixture.domain.is_active(ID).unwrap());
    let loan = second.open(2).unwrap();
    drop(second);
    loan.commit().unwrap();
    assert!(fixture.directory.entries().is_empty());
    assert_eq!(reader.try_get(1).unwrap().to_vec().unwrap(), picture(1));
    fails!(reader.try_get(3), Gone);
    fails!(fixture.domain.is_active(ID), NotFound);
    assert!(fails!(fixture.domain.reader(ID), NotFound).contains(&ID.to_string()));
}

#[test]
fn another_layout_conflicts_while_live_and_replaces_afterwards() {
    let frames = |width, height, rate| {
        Definition::video(width, height, Rate::hz(rate))
            .id(ID)
            .build()
            .unwrap()
    };
    let sound = |channels| {
        Definition::audio(channels, Rate::hz(48_000))
            .id(ID)
            .build()
            .unwrap()
    };
    for (held, wanted, difference) in [
        (
            frames(1280, 720, 5),
            frames(1920, 1080, 5),
            "1280x720 progressive v210, not 1920x1080",
        ),
        (
            frames(96, 4, 25),
            frames(90, 4, 25),
            "96x4 progressive v210, not 90x4",
        ),
        (
            frames(96, 4, 25),
            frames(96, 4, 50),
            "25/1, not the rate 50/1",
        ),
        (sound(2), sound(8), "2-channel 32-bit audio, not 8-channel"),
        (video(), sound(2), "v210, not 2-channel"),
    ] {
        let fixture = Fixture::new();
        let writer = fixture
            .domain
            .writer(&held, &WriterOptions::new().keep_on_release(true))
            .unwrap();
        let reader = fixture.domain.reader(ID).unwrap();
        let message = fails!(
            fixture.domain.writer(&wanted, &WriterOptions::new()),
            Conflict
        );
        assert!(message.contains(difference), "{message}");
        drop(writer);
        assert!(!reader.is_gone());
        let replacement = fixture
            .domain
            .writer(&wanted, &WriterOptions::new())
            .unwrap();
        assert!(replacement.created() && reader.is_gone());
        assert_eq!(
            fixture
                .domain
                .reader(ID)
                .unwrap()
                .definition()
                .unwrap()
                .media(),
            wanted.media()
        );
        fails!(reader.definition(), Gone);
    }
}

#[test]
fn another_label_or_depth_still_joins_a_live_flow() {
    let fixture = Fixture::new();
    let _first = fixture.video_writer();
    let renamed = Definition::video(96, 4, Rate::hz(25))
        .id(ID)
        .label("other")
        .build()
        .unwrap();
    let second = fixture
        .domain
        .grain_writer(&renamed, &sharing().slots(9))
        .unwrap();
    assert_eq!((second.created(), second.layout().slots), (false, 5));
    assert_eq!(
        fixture.domain.definition(ID).unwrap().json(),
        video().json()
    );
}

#[test]
fn readers_of_a_kept_flow_carry_on_with_its_next_writer() {
    let fixture = Fixture::new();
    fixture.orphan(&video());
    let reader = fixture.domain.grain_reader(ID).unwrap();
    assert_eq!(
        fixture.domain.status(ID).unwrap().state,
        FlowState::Writerless
    );
    let writer = fixture.video_writer();
    commit(&writer, [3]);
    assert!(!writer.created() && reader.try_get(3).is_ok());
    writer.set_keep_on_release(true);
    drop(writer);
    assert_eq!(
        fixture
            .domain
            .grain_writer(&video(), &WriterOptions::new().slots(9))
            .unwrap()
            .layout()
            .slots,
        9
    );
}

#[test]
fn a_writer_whose_flow_was_removed_leaves_its_successor_alone() {
    let fixture = Fixture::new();
    let first = fixture.video_writer();
    std::fs::remove_dir_all(fixture.file("")).unwrap();
    let second = fixture.video_writer();
    assert!(first.is_gone() && second.created());
    drop(first);
    assert!(fixture.domain.is_active(ID).unwrap() && !second.is_gone());
}

#[test]
fn an_exclusive_writer_is_alone() {
    let exclusive = WriterOptions::new().exclusive(true);
    for (definition, payload) in [(video(), "grains/data.0"), (audio(), "channels")] {
        let fixture = Fixture::new();
        let ordinary = fixture
            .domain
            .writer(&definition, &WriterOptions::new().keep_on_release(true))
            .unwrap();
        fails!(fixture.domain.writer(&definition, &exclusive), Exclusive);
        drop(ordinary);
        let only = fixture.domain.writer(&definition, &exclusive).unwrap();
        fails!(
            fixture.domain.writer(&definition, &WriterOptions::new()),
            Exclusive
        );
        fails!(fixture.domain.writer(&definition, &sharing()), Exclusive);
        assert!(
            File::open(fixture.file(payload))
                .unwrap()
                .try_lock_shared()
                .is_err(),
            "stock MXL cannot join"
        );
        assert!(!only.is_gone());
    }
}

#[test]
fn joining_and_releasing_leaves_nothing_behind() {
    let fixture = Fixture::new();
    let (writer, _) = fixture.audio();
    for _ in 0..100 {
        assert!(
            !fixture
                .domain
                .writer(&audio(), &sharing())
                .unwrap()
                .created()
        );
    }
    assert_eq!(fixture.directory.entries().len(), 1);
    drop(writer);
    assert!(fixture.directory.entries().is_empty());
}

#[test]
fn racing_writers_and_collectors_never_take_a_live_flow() {
    let fixture = Fixture::new();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..150 {
                    let writer = fixture.sharing_writer();
                    assert!(
                        fixture
                            .domain
                            .collect_garbage()
                            .unwrap()
                            .failures
                            .is_empty()
                    );
                    assert!(fixture.domain.is_active(ID).unwrap() && !writer.is_gone());
                }
            });
        }
    });
    fixture.domain.collect_garbage().unwrap();
    assert_eq!(fixture.directory.entries(), [""; 0]);
}

#[test]
fn collection_takes_only_what_nobody_holds() {
    let fixture = Fixture::new();
    let live = fixture
        .domain
        .writer(&video().with_id(FlowId::random()), &WriterOptions::new())
        .unwrap();
    fixture.orphan(&video());
    let reader = fixture.domain.grain_reader(ID).unwrap();
    let without_data = FlowId::from_bytes([0x43; 16]);
    let [fresh, old] = ["fresh0", "old000"].map(|end| format!(".mxl-tmp-XXXXXXXXXX{end}"));
    for name in [&format!("{without_data}.mxl-flow"), &fresh, &old, "notes"] {
        std::fs::create_dir(fixture.directory.path().join(name)).unwrap();
    }
    let long_ago = SystemTime::now() - Duration::from_secs(60);
    File::open(fixture.directory.path().join(old))
        .unwrap()
        .set_modified(long_ago)
        .unwrap();

    let collected = fixture.domain.collect_garbage().unwrap();
    assert_eq!(
        (collected.flows, collected.leftovers),
        (vec![ID, without_data], 1)
    );
    assert_eq!(
        fixture.directory.entries(),
        [fresh, format!("{}.mxl-flow", live.id()), "notes".into()]
    );
    fails!(reader.try_get(1), Gone);
    assert!(
        !fixture.domain.collect_flow(live.id()).unwrap()
            && !fixture.domain.collect_flow(ID).unwrap()
    );
}

#[test]
fn a_watch_sees_flows_come_go_and_be_replaced() {
    let fixture = Fixture::new();
    let first = fixture.video_writer();
    let mut watch = fixture.domain.watch();
    assert_eq!(
        watch.next(Duration::ZERO).unwrap(),
        Some(FlowChange::Added(ID))
    );
    assert_eq!(watch.next(Duration::from_millis(50)).unwrap(), None);
    drop(first);
    let second = fixture.video_writer();
    assert_eq!(fixture.domain.flows().unwrap(), [ID]);
    assert_eq!(watch.next(DEADLINE).unwrap(), Some(FlowChange::Removed(ID)));
    assert_eq!(watch.next(DEADLINE).unwrap(), Some(FlowChange::Added(ID)));
    drop(second);
    assert_eq!(watch.next(DEADLINE).unwrap(), Some(FlowChange::Removed(ID)));
}

#[test]
fn reads_move_the_read_time_unless_they_are_a_monitors() {
    let fixture = Fixture::new();
    let (writer, reader) = fixture.video();
    commit(&writer, [1]);
    let (created, touched) = (reader.runtime().last_read, || {
        fixture
            .file("access")
            .metadata()
            .unwrap()
            .modified()
            .unwrap()
    });
    File::open(fixture.file("access"))
        .unwrap()
        .set_modified(SystemTime::UNIX_EPOCH)
        .unwrap();
    let monitor = fixture
        .domain
        .reader_with(ID, &ReaderOptions::new().record_reads(false))
        .unwrap();
    monitor.into_grains().unwrap().try_get(1).unwrap();
    assert_eq!(touched(), SystemTime::UNIX_EPOCH);
    let before = grainline::time::now();
    reader.try_get(1).unwrap();
    assert_ne!(touched(), SystemTime::UNIX_EPOCH);
    eventually("the read time moves", || {
        reader.runtime().last_read > before.max(created)
    });
}

#[test]
fn a_domain_must_be_an_existing_directory() {
    let fixture = Fixture::new();
    let missing = fixture.directory.path().join("missing");
    assert!(fails!(Domain::open(&missing), Domain).contains("missing"));
    assert!(fixture.directory.entries().is_empty());
    fails!(Domain::open("/dev/null"), Domain);
    assert!(!Domain::open("/proc").unwrap().is_tmpfs().unwrap());
}

#[test]
fn the_clock_is_the_kernels_own_and_its_offset_is_reported() {
    // SAFETY: all-zero is a valid `timex`, and with no mode bits the call only reads.
    let kernel_offset = unsafe {
        let mut state: libc::timex = std::mem::zeroed();
        assert!(libc::adjtimex(&mut state) >= 0);
        state.tai
    };
    assert_eq!(grainline::time::tai_offset(), kernel_offset);
    let utc = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as i128;
    let (before, tai, after) = (utc(), i128::from(grainline::time::now()), utc());
    assert!((before..=after).contains(&(tai - i128::from(kernel_offset) * 1_000_000_000)));
}
