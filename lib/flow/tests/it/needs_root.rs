//! Full and read-only file systems, and other users.

use std::path::Path;
use std::process::Command;

use grainline::{Definition, Domain, FlowId, Rate, WriterOptions};
use grainline_test_support::run;
use rustix::process::Uid;

use crate::fixture::*;

/// Runs `body` on a thread whose mounts nobody else sees.
fn with_private_mounts(body: impl FnOnce() + Send) {
    std::thread::scope(|scope| {
        scope.spawn(|| {
            // SAFETY: it changes only this thread's view of the file system.
            let status = unsafe { libc::unshare(libc::CLONE_NEWNS) };
            assert_eq!(status, 0, "this test needs root");
            mount(&["--make-rprivate"], Path::new("/"));
            body();
        });
    });
}

fn mount(arguments: &[&str], target: &Path) {
    run(Command::new("mount").args(arguments).arg(target)).success();
}

#[test]
#[ignore = "needs root, to mount a small tmpfs"]
fn a_full_tmpfs_refuses_a_new_flow_but_not_a_joiner() {
    let fixture = Fixture::new();
    with_private_mounts(|| {
        mount(
            &["-t", "tmpfs", "-o", "size=1m", "tmpfs"],
            fixture.directory.path(),
        );
        let hd = Definition::video(1920, 1080, Rate::hz(50)).build().unwrap();
        let message = fails!(fixture.domain.writer(&hd, &WriterOptions::new()), NoSpace);
        assert!(
            message.contains("needs 55427072 bytes") && message.contains("1048576 free"),
            "{message}"
        );
        assert!(fixture.directory.entries().is_empty());

        let _creator = fixture.video_writer();
        std::fs::write(fixture.directory.path().join("ballast"), vec![1; 1 << 20]).unwrap_err();
        fails!(
            fixture
                .domain
                .writer(&video().with_id(FlowId::random()), &WriterOptions::new()),
            NoSpace
        );
        let (joiner, reader) = (
            fixture.sharing_writer(),
            fixture.domain.grain_reader(ID).unwrap(),
        );
        commit(&joiner, 0..SLOTS);
        assert_eq!(reader.try_get(4).unwrap().to_vec().unwrap(), picture(4));
    });
}

#[test]
#[ignore = "needs root, to mount a small tmpfs"]
fn running_out_half_way_leaves_nothing() {
    let fixture = Fixture::new();
    with_private_mounts(|| {
        mount(
            &["-t", "tmpfs", "-o", "nr_inodes=8", "tmpfs"],
            fixture.directory.path(),
        );
        fails!(
            fixture.domain.writer(&video(), &WriterOptions::new()),
            NoSpace
        );
        assert!(fixture.directory.entries().is_empty());
    });
}

#[test]
#[ignore = "needs root, to mount and to change user"]
fn another_user_reads_from_a_read_only_mount_and_cannot_write() {
    let (fixture, view) = (Fixture::new(), Fixture::new());
    let writer = fixture.video_writer();
    commit(&writer, [1]);
    run(Command::new("chmod")
        .args(["-R", "a+rX"])
        .arg(&fixture.directory))
    .success();
    with_private_mounts(|| {
        mount(
            &["-o", "bind,ro", fixture.directory.arg()],
            view.directory.path(),
        );
        rustix::thread::set_thread_uid(Uid::from_raw(65_534)).unwrap();
        let domain = Domain::open(&view.directory).unwrap();
        assert_eq!(
            domain
                .grain_reader(ID)
                .unwrap()
                .try_get(1)
                .unwrap()
                .to_vec()
                .unwrap(),
            picture(1)
        );
        assert!(domain.is_active(ID).unwrap());
        assert!(
            fails!(
                domain.writer(&video(), &WriterOptions::new()),
                ReadOnlyDomain
            )
            .contains(view.directory.arg())
        );
    });
}
