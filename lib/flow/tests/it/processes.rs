//! Writers that are killed, frozen and forked, and what a process keeps open.

use std::process::Command;
use std::time::Duration;

use grainline::{
    Definition, Domain, Error, Event, FlowId, FlowState, Payload, Rate, WriterOptions,
};
use grainline_test_support::{DEADLINE, Process, eventually, role, role_command, run};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::fixture::*;

fn count(directory: &str) -> usize {
    std::fs::read_dir(directory).unwrap().count()
}

#[test]
fn live_stalled_writerless_and_gone_are_told_apart() {
    if let Some(path) = role("writer") {
        let writer = Domain::open(path)
            .unwrap()
            .sample_writer(&audio(), &WriterOptions::new())
            .unwrap();
        println!("ready");
        for batch in 0..100_000 {
            play(&writer, batch * 480, (batch + 1) * 480);
            std::thread::sleep(Duration::from_millis(10));
        }
        return;
    }
    let fixture = Fixture::new();
    let mut writer = fixture.spawn("writer");
    let becomes = |state| {
        eventually(&format!("{state}"), || {
            fixture.domain.status(ID).unwrap().state == state
        })
    };
    becomes(FlowState::Live);
    writer.stop();
    becomes(FlowState::Stalled);
    writer.resume();
    becomes(FlowState::Live);
    writer.kill();
    becomes(FlowState::Writerless);
    assert_eq!(fixture.domain.collect_garbage().unwrap().flows, [ID]);
    fails!(fixture.domain.status(ID), NotFound);
}

#[test]
fn a_writer_killed_at_any_moment_leaves_nothing_that_lasts() {
    let large = || {
        Definition::video(1280, 720, Rate::hz(25))
            .id(ID)
            .build()
            .unwrap()
    };
    if let Some(path) = role("churn") {
        let domain = Domain::open(path).unwrap();
        println!("ready");
        for _ in 0..100_000 {
            domain
                .grain_writer(&large(), &WriterOptions::new())
                .unwrap()
                .open(1)
                .unwrap()
                .commit()
                .unwrap();
        }
        return;
    }
    let fixture = Fixture::new();
    for round in 0..24 {
        let mut churn = fixture.spawn("churn");
        for _ in 0..round * 3 {
            let read = fixture
                .domain
                .grain_reader(ID)
                .and_then(|reader| reader.try_get(1)?.to_vec());
            assert!(
                matches!(
                    read,
                    Ok(_)
                        | Err(Error::NotFound { .. } | Error::TooEarly { .. } | Error::Gone { .. })
                ),
                "{read:?}"
            );
            std::thread::sleep(Duration::from_micros(100));
        }
        churn.kill();
        churn.wait();
        if round % 2 == 0 {
            drop(
                fixture
                    .domain
                    .grain_writer(&large(), &WriterOptions::new())
                    .unwrap(),
            );
        }
        fixture.domain.collect_garbage().unwrap();
        assert_eq!(fixture.directory.entries(), [""; 0]);
    }
}

#[test]
fn a_follower_outlasts_a_killed_writer() {
    if let Some(path) = role("writer") {
        let writer = Domain::open(path)
            .unwrap()
            .grain_writer(&video(), &WriterOptions::new())
            .unwrap();
        commit(&writer, [writer.head().map_or(10, |head| head + 1)]);
        println!("ready");
        return std::thread::sleep(DEADLINE);
    }
    let fixture = Fixture::new();
    let mut follower = fixture.domain.follow(ID);
    for index in 10..13 {
        let mut writer = fixture.spawn("writer");
        if index == 10 {
            assert!(matches!(
                follower.next(DEADLINE).unwrap(),
                Some(Event::Attached(_))
            ));
        }
        let event = follower.next(DEADLINE).unwrap();
        assert!(
            matches!(&event, Some(Event::Grain(grain)) if grain.to_vec().unwrap() == picture(index)),
            "{event:?}"
        );
        writer.kill();
        writer.wait();
    }
}

#[test]
fn a_device_flow_goes_with_its_writer() {
    let options = WriterOptions::new().payload(Payload::placeholder());
    if let Some(path) = role("writer") {
        let _writer = Domain::open(path)
            .unwrap()
            .writer(&video(), &options)
            .unwrap();
        println!("ready");
        return std::thread::sleep(DEADLINE);
    }
    let fixture = Fixture::new();
    let mut writer = fixture.spawn("writer");
    let reader = fixture.domain.grain_reader(ID).unwrap();
    writer.kill();
    fails!(reader.get(1, DEADLINE), Gone);
    fails!(fixture.domain.reader(ID), Gone);
    assert!(fixture.domain.writer(&video(), &options).unwrap().created());
}

#[test]
fn a_forked_child_neither_keeps_the_flow_alive_nor_deletes_it() {
    if let Some(path) = role("parent") {
        let domain = Domain::open(path).unwrap();
        let writer = domain
            .grain_writer(&video(), &WriterOptions::new())
            .unwrap();
        // SAFETY: no other thread is at work, and each child ends with `_exit`.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                drop((writer, domain));
                libc::_exit(0);
            }
            let mut status = -1;
            libc::waitpid(child, &mut status, 0);
            assert!(status == 0 && domain.is_active(ID).unwrap());
            if libc::fork() == 0 {
                // It lives until the test closes the pipe.
                libc::read(0, [0u8].as_mut_ptr().cast(), 1);
                libc::_exit(0);
            }
        }
        println!("ready");
        return std::thread::sleep(DEADLINE);
    }
    let fixture = Fixture::new();
    let mut parent =
        Process::spawn_with_stdin(&mut role_command("parent", fixture.directory.arg()));
    let _pipe = parent.take_stdin();
    parent.wait_for_stdout("ready");
    let id = rustix::process::Pid::from_raw(parent.id() as i32).unwrap();
    rustix::process::kill_process(id, rustix::process::Signal::KILL).unwrap();
    eventually("the flow has no writer", || {
        !fixture.domain.is_active(ID).unwrap()
    });
}

#[test]
fn descriptors_threads_and_mappings_stay_few_and_are_not_inherited() {
    let Some(path) = role("many") else {
        let fixture = Fixture::new();
        run(&mut role_command("many", fixture.directory.arg())).success();
        return assert!(fixture.directory.entries().is_empty());
    };
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: Some(1024),
            maximum: Some(1024),
        },
    )
    .unwrap();
    let usage = || {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        (
            count("/proc/self/fd"),
            count("/proc/self/task"),
            maps.matches(".mxl-").count(),
        )
    };
    let inherited = || {
        run(Command::new("ls").arg("/proc/self/fd"))
            .success()
            .text()
    };
    let (inherited_at_start, at_start) = (inherited(), usage());
    let open = |_| {
        let (domain, id) = (Domain::open(&path).unwrap(), FlowId::random());
        let writer = domain
            .writer(&video().with_id(id), &WriterOptions::new())
            .unwrap();
        (domain.reader(id).unwrap(), writer, domain)
    };
    let flows: Vec<_> = (0..200).map(open).collect();
    assert_eq!(
        usage().0,
        at_start.0 + 200 + 2,
        "one lock a writer, and the read tracker's two"
    );
    let busy = usage();
    let definition = video();
    for _ in 0..10_000 {
        let writer = flows[0].2.writer(&definition, &sharing().slots(2)).unwrap();
        drop((flows[0].2.reader(ID).unwrap(), writer));
    }
    assert_eq!(usage(), busy);
    assert_eq!(inherited(), inherited_at_start);
    drop(flows);
    eventually("everything is given back", || usage() == at_start);
}
