//! What other programs do to a domain while it is in use: removing, cutting and saving files.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use grainline::{Definition, Domain, Error, Event, FlowId, Rate, WriterOptions};
use grainline_test_support::{eventually, role, role_command, run};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::fixture::*;

const HISTORY: &str = "urn:x-mxl:option:history_duration/v1.0";

fn labelled(label: &str) -> Definition {
    let definition = Definition::video(96, 4, Rate::hz(25)).id(ID).label(label);
    definition.build().unwrap()
}

#[test]
fn a_writer_learns_that_its_folder_was_removed() {
    let fixture = Fixture::new();
    let grains = fixture.video_writer();
    fs::remove_dir_all(fixture.file("")).unwrap();
    let (samples, _) = fixture.audio();
    fs::remove_dir_all(fixture.file("")).unwrap();
    let again = fixture.video_writer();
    eventually("both writers fail", || {
        matches!(
            (grains.open(1), samples.open(480, 480)),
            (Err(Error::Gone { .. }), Err(Error::Gone { .. }))
        )
    });
    drop((grains, samples));
    commit(&again, [1]);
    assert_eq!(fixture.domain.reader(ID).unwrap().head(), Some(1));
}

#[test]
fn a_file_that_is_cut_short_damages_its_flow_and_nothing_else() {
    if role("guarded").is_none() {
        return drop(run(&mut role_command("guarded", "")).success());
    }
    grainline::os::guard_against_truncation();
    // Only a cut that takes whole pages raises SIGBUS.
    for (name, len) in [
        ("data", 0),
        ("data", 1000),
        ("grains/data.1", 0),
        ("grains/data.1", 8192),
        ("grains/data.1", 8200),
    ] {
        let (fixture, other) = (Fixture::new(), Fixture::new());
        let ((writer, reader), (other_writer, other_reader)) = (fixture.video(), other.video());
        let mut follower = fixture.domain.follow(ID);
        follower.next(Duration::ZERO).unwrap();
        commit(&writer, [1]);
        let held = reader.try_get(1).unwrap();
        fixture.truncate(name, len);

        let fresh = reader.try_get(1).and_then(|grain| grain.to_vec());
        assert!(fresh.is_err() && held.to_vec().is_err(), "{name} at {len}");
        fails!(reader.try_get(1), Damaged);
        fails!(writer.write(1 + SLOTS, &picture(0)), Damaged);
        eventually("the follower lets go", || {
            match follower.next(Duration::ZERO).unwrap() {
                Some(Event::Grain(grain)) => {
                    grain.to_vec().is_ok_and(|_| panic!("{name} at {len}"))
                }
                event => matches!(event, Some(Event::Detached)),
            }
        });
        commit(&other_writer, [1]);
        assert_eq!(
            other_reader.try_get(1).unwrap().to_vec().unwrap(),
            picture(1)
        );
        drop(writer);
        assert!(fixture.video_writer().created());
    }
    let fixture = Fixture::new();
    let (writer, reader) = fixture.audio();
    play(&writer, 0, 480);
    let held = reader.try_get(480, 480).unwrap();
    fixture.truncate("channels", 0);
    fails!(held.copy_channel(0, &mut [0f32; 480]), Overwritten);
    fails!(reader.try_get(480, 480), Damaged);
    fails!(writer.write_interleaved(960, &sound(480, 960)), Damaged);
}

#[test]
fn the_guard_leaves_any_other_bus_error_fatal() {
    if role("guarded").is_none() {
        let status = role_command("guarded", "").output().unwrap().status;
        return assert_eq!(status.signal(), Some(libc::SIGBUS));
    }
    grainline::os::guard_against_truncation();
    let no_core = Rlimit {
        current: Some(0),
        maximum: Some(0),
    };
    setrlimit(Resource::Core, no_core).unwrap();
    let empty = tempfile::tempfile().unwrap();
    let mapping = memmap2::MmapOptions::new().len(1).map_raw(&empty).unwrap();
    // SAFETY: the address is mapped, and the signal is what the test is for.
    unsafe { mapping.as_ptr().read_volatile() };
}

#[test]
fn a_creation_that_runs_out_of_descriptors_leaves_nothing() {
    let Some(path) = role("limited") else {
        let fixture = Fixture::new();
        return drop(run(&mut role_command("limited", fixture.directory.arg())).success());
    };
    let (domain, usual) = (Domain::open(&path).unwrap(), getrlimit(Resource::Nofile));
    let mut outcomes = Vec::new();
    // Each limit fails the creation at a later step.
    for limit in 3..20 {
        for definition in [video(), audio()] {
            setrlimit(
                Resource::Nofile,
                Rlimit {
                    current: Some(limit),
                    ..usual
                },
            )
            .unwrap();
            let outcome =
                domain.writer(&definition.with_id(FlowId::random()), &WriterOptions::new());
            outcomes.push(outcome.map(drop).map_err(|error| error.to_string()));
            setrlimit(Resource::Nofile, usual).unwrap();
            assert_eq!(fs::read_dir(&path).unwrap().count(), 0, "{outcomes:?}");
        }
    }
    assert!(outcomes[0].is_err() && outcomes.last().unwrap().is_ok());
    for message in outcomes.into_iter().filter_map(Result::err) {
        assert!(message.contains("ulimit -n"), "{message}");
    }
}

#[test]
fn a_reader_waits_for_a_definition_that_is_being_saved() {
    let fixture = Fixture::new();
    let (_writer, reader) = fixture.video();
    let saved = labelled("saved");
    for part in ["", &saved.json()[..20]] {
        fs::write(fixture.file("flow_def.json"), part).unwrap();
        std::thread::scope(|scope| {
            let reading = scope.spawn(|| reader.definition());
            std::thread::sleep(Duration::from_millis(300));
            fs::write(fixture.file("flow_def.json"), saved.json()).unwrap();
            assert_eq!(reading.join().unwrap().unwrap().label(), "saved");
        });
    }
}

#[test]
fn an_edited_definition_is_seen_and_can_be_passed_on() {
    let fixture = Fixture::new();
    let writer = fixture.video_writer();
    let edited = |known| Some(fixture.domain.edited_definition(known)?.label().to_owned());
    let (first, second) = (video(), labelled("second"));
    assert_eq!(edited(&first), None);
    fs::write(fixture.file("flow_def.json"), "{").unwrap();
    assert_eq!(edited(&first), None);
    fs::write(fixture.file("flow_def.json"), second.json()).unwrap();
    assert_eq!(edited(&first).unwrap(), "second");
    writer.set_definition(&labelled("third")).unwrap();
    assert_eq!(edited(&second).unwrap(), "third");
    fails!(writer.set_definition(&audio()), InvalidArgument);

    writer.set_keep_on_release(true);
    drop(writer);
    let next = fixture
        .domain
        .writer(&second, &WriterOptions::new())
        .unwrap();
    assert!(!next.created());
    assert_eq!(fixture.domain.definition(ID).unwrap().label(), "second");
}

#[test]
fn options_json_is_read_again_for_each_new_flow() {
    let fixture = Fixture::new();
    let slots_with = |bytes: &[u8]| {
        fs::write(fixture.directory.path().join("options.json"), bytes).unwrap();
        fixture.video_writer().layout().slots
    };
    let history = |millis: u64| format!("\u{feff}{{\"{HISTORY}\": {}}}\r\n", millis * 1_000_000);
    assert_eq!(slots_with(history(400).as_bytes()), 10);
    assert_eq!(slots_with(b"{\"urn"), 10, "half saved");
    let wide: Vec<_> = history(800)
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(slots_with(&wide), 20);
    assert_eq!(slots_with(b"{}"), 5);
}

#[test]
fn a_misspelt_key_is_named_once() {
    if let Some(path) = role("writer") {
        tracing_subscriber::fmt()
            .with_writer(std::io::stderr)
            .init();
        let options = r#"{"maxSyncBatchSize": 2, "grainline": {"keepOnrelease": true}}"#;
        let options = WriterOptions::from_json(options).unwrap();
        let domain = Domain::open(path).unwrap();
        return drop(domain.writer(&video(), &options).unwrap());
    }
    let fixture = Fixture::new();
    fs::write(
        fixture.directory.path().join("options.json"),
        r#"{"history": 1e9}"#,
    )
    .unwrap();
    let output = role_command("writer", fixture.directory.arg())
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    for key in ["history", "maxSyncBatchSize", "keepOnrelease"] {
        assert_eq!(
            log.matches(&format!("unknown key \"{key}\"")).count(),
            1,
            "{log}"
        );
    }
}

#[test]
fn an_opaque_length_survives_a_tool_that_writes_the_last_bytes_of_the_header() {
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
    // As earlier releases read it.
    let magic = u64::from_le_bytes(*b"GLlen\0\0\x01");
    let record = [magic, 1, 5, magic ^ 1 ^ 5 << 32].map(u64::to_ne_bytes);
    assert_eq!(
        fixture.peek::<32>("grains/data.1", 8160),
        record.as_flattened()
    );
    fixture.poke("grains/data.1", 8184, &grainline::time::now().to_ne_bytes());
    let reader = fixture.domain.grain_reader(ID).unwrap();
    assert_eq!(reader.try_get(1).unwrap().to_vec().unwrap(), b"short");
}
