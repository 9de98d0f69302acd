//! Writers that die, leave and come back, and readers in other containers.

use std::io::Read;

use grainline::payload::Device;
use grainline::{Error, Event, ReaderOptions};
use grainline_test_support::{
    DEADLINE, Process, eventually, eventually_some, pattern, role, role_command, run,
};

use crate::support::{Fixture, SCHEMES, check_pattern, read_by_kernel, write_pattern};

conformance! {
    a_reader_survives_its_writers_death_and_finds_the_next,
    a_reader_survives_its_writers_release,
    an_import_from_a_frozen_writer_can_be_interrupted,
    a_late_import_never_gives_the_successors_memory,
    alone_memory_and_descriptors_return,
}

/// In a child, writes grain 1 and stays until its input ends.
fn is_writer(device: Device) -> bool {
    let Some((fixture, scheme)) = Fixture::of_role(device, "writer") else {
        return false;
    };
    let writer = fixture.writer(&scheme);
    write_pattern(&writer, 1);
    println!("written");
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
    true
}

fn start_writer(fixture: &Fixture, scheme: &str) -> Process {
    let mut writer = Process::spawn_with_stdin(&mut fixture.child("writer", scheme));
    writer.wait_for_stdout("written");
    writer
}

fn a_reader_survives_its_writers_death_and_finds_the_next(device: Device) {
    if is_writer(device) {
        return;
    }
    for scheme in SCHEMES {
        let fixture = Fixture::new(device);
        let mut writer = start_writer(&fixture, scheme);
        let mut follower = fixture
            .domain
            .follow(fixture.video.id())
            .options(ReaderOptions::new().import_at_open(true));
        let mut next_grain = || {
            eventually_some("a grain", || match follower.next(DEADLINE).unwrap() {
                Some(Event::Grain(grain)) => Some(grain),
                _ => None,
            })
        };
        let (held, unimported) = (next_grain(), fixture.reader());

        writer.kill();
        writer.wait();
        pattern::check(&read_by_kernel(device, held.region().unwrap()), 0, 1).unwrap();
        assert!(matches!(
            unimported.payload_region(0),
            Err(Error::Gone { .. })
        ));
        assert!(matches!(
            unimported.get(2, DEADLINE),
            Err(Error::Gone { .. })
        ));
        assert!(matches!(
            fixture.reader_with(&ReaderOptions::new()),
            Err(Error::Gone { .. })
        ));

        let successor = fixture.writer(scheme);
        assert!(successor.created());
        write_pattern(&successor, 5);
        let grain = next_grain();
        assert_eq!(grain.index(), 5);
        check_pattern(&grain);
        check_pattern(&held);
    }
}

fn a_reader_survives_its_writers_release(device: Device) {
    if is_writer(device) {
        return;
    }
    for scheme in SCHEMES {
        let fixture = Fixture::new(device);
        let mut writer = start_writer(&fixture, scheme);
        let grain = fixture.reader().try_get(1).unwrap();
        let region = grain.region().unwrap();
        drop(writer.take_stdin());
        writer.wait().success();
        assert!(!fixture.flow_path().exists());
        write_pattern(&fixture.writer(scheme), 5);
        pattern::check(&read_by_kernel(device, region), 0, 1).unwrap();
    }
}

fn an_import_from_a_frozen_writer_can_be_interrupted(device: Device) {
    if is_writer(device) {
        return;
    }
    let fixture = Fixture::new(device);
    let mut writer = start_writer(&fixture, "vmm");
    let reader = fixture.reader();
    let grain = reader.try_get(1).unwrap();
    writer.stop();
    reader.interrupt().raise();
    assert!(matches!(grain.region(), Err(Error::Interrupted)));
    reader.interrupt().clear();
    writer.resume();
    check_pattern(&grain);
}

fn a_late_import_never_gives_the_successors_memory(device: Device) {
    for scheme in SCHEMES {
        let fixture = Fixture::new(device);
        let writer = fixture.writer(scheme);
        write_pattern(&writer, 1);
        let grain = fixture.reader().try_get(1).unwrap();
        drop(writer);
        let successor = fixture.writer(scheme);
        write_pattern(&successor, 5);
        assert!(
            matches!(grain.to_vec(), Err(Error::Gone { .. })),
            "{scheme}"
        );
    }
}

/// In a child, since other tests open descriptors too. A GPU's free memory counts every process,
/// so there it needs the device to itself.
fn alone_memory_and_descriptors_return(device: Device) {
    if is_writer(device) {
        return;
    }
    if role("counter").is_none() {
        print!("{}", run(&mut role_command("counter", "")).success().text());
        return;
    }
    let cycle = |scheme| {
        let fixture = Fixture::new(device);
        for _ in 0..10 {
            let writer = fixture.writer(scheme);
            write_pattern(&writer, 1);
            check_pattern(&fixture.reader().try_get(1).unwrap());
        }
        let mut writer = start_writer(&fixture, scheme);
        let grain = fixture.reader().try_get(1).unwrap();
        check_pattern(&grain);
        writer.kill();
        writer.wait();
    };
    let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    // The first use makes what lasts as long as the process: the context, the staging stream and
    // the driver's own tables.
    let free = || device.usage().unwrap().free;
    let untouched = free();
    SCHEMES.into_iter().for_each(cycle);
    let (start, open) = (free(), descriptors());
    for scheme in SCHEMES {
        cycle(scheme);
        println!(
            "free bytes: {untouched} untouched, {start} after the first use, {} after {scheme}",
            free()
        );
    }
    eventually("the memory's return", || free() >= start);
    eventually("the descriptors' return", || descriptors() <= open);
}

mod containers {
    use std::os::unix::fs::PermissionsExt;
    use std::process::Command;

    use super::*;

    /// As a pod would be: other PID, IPC and network namespaces, a private `/dev/shm`, and the
    /// domain mounted read-only at a path too long for a socket's address.
    fn contained(fixture: &Fixture, scheme: &str, mount: &std::path::Path) -> Command {
        let inner = role_command("reader", format!("{scheme} {}", mount.display()));
        let script = r#"mount --bind "$1" "$2" && mount -o remount,bind,ro "$2" &&
            mount -t tmpfs tmpfs /dev/shm && shift 2 && exec "$@""#;
        let mut command = Command::new("unshare");
        command.args([
            "--pid",
            "--ipc",
            "--net",
            "--mount",
            "--fork",
            "--mount-proc",
            "sh",
            "-c",
            script,
            "sh",
        ]);
        command
            .arg(fixture.domain.path())
            .arg(mount)
            .arg(inner.get_program())
            .args(inner.get_args());
        command.envs(
            inner
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        command
    }

    fn a_descriptor_crosses_containers_and_a_handle_says_why_not(device: Device) {
        if let Some((fixture, scheme)) = Fixture::of_role(device, "reader") {
            let grain = fixture.reader().try_get(1).unwrap();
            return match (&*scheme, grain.to_vec()) {
                (_, Ok(bytes)) => pattern::check(&bytes, 0, 1).unwrap(),
                ("linear", Err(error)) => {
                    assert!(error.to_string().contains("namespace"), "{error}")
                }
                (_, Err(error)) => panic!("{error}"),
            };
        }
        let mount = tempfile::Builder::new()
            .prefix(&"m".repeat(100))
            .tempdir_in("/tmp")
            .unwrap();
        for scheme in SCHEMES {
            let fixture = Fixture::new(device);
            let writer = fixture.writer(scheme);
            write_pattern(&writer, 1);
            run(&mut contained(&fixture, scheme, mount.path())).success();
        }
    }

    fn only_users_who_may_read_the_flow_get_its_descriptor(device: Device) {
        const NOBODY: u32 = 65_534;
        if let Some((fixture, expected)) = Fixture::of_role(device, "stranger") {
            // Opened as root, so that only the writer's own check stands in the way.
            let grain = fixture.reader().try_get(1).unwrap();
            device.usage().unwrap();
            rustix::thread::set_thread_groups(&[]).unwrap();
            rustix::thread::set_thread_gid(rustix::fs::Gid::from_raw(NOBODY)).unwrap();
            rustix::thread::set_thread_uid(rustix::fs::Uid::from_raw(NOBODY)).unwrap();
            return match grain.to_vec() {
                Ok(bytes) if expected == "admitted" => pattern::check(&bytes, 0, 1).unwrap(),
                Err(error) if expected == "refused" => {
                    assert!(error.to_string().contains("refused"), "{error}")
                }
                outcome => panic!("expected to be {expected}: {:?}", outcome.map(drop)),
            };
        }
        let fixture = Fixture::new(device);
        let writer = fixture.writer("vmm");
        write_pattern(&writer, 1);
        let set_mode = |path: &std::path::Path, mode| {
            std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap()
        };
        set_mode(fixture.domain.path(), 0o755);
        set_mode(&fixture.flow_path().join("payload"), 0o755);
        for (mode, expected) in [(0o644, "admitted"), (0o640, "refused")] {
            set_mode(&fixture.flow_path().join("data"), mode);
            run(&mut fixture.child("stranger", expected)).success();
        }
    }

    macro_rules! as_root {
        ($module:ident, $reason:literal, $device:expr) => {
            mod $module {
                #[test]
                #[ignore = $reason]
                fn a_descriptor_crosses_containers_and_a_handle_says_why_not() {
                    let _turn = crate::support::gpu_turn();
                    super::a_descriptor_crosses_containers_and_a_handle_says_why_not($device);
                }

                #[test]
                #[ignore = $reason]
                fn only_users_who_may_read_the_flow_get_its_descriptor() {
                    let _turn = crate::support::gpu_turn();
                    super::only_users_who_may_read_the_flow_get_its_descriptor($device);
                }
            }
        };
    }
    as_root!(needs_root, "needs root", crate::support::device("test"));
    as_root!(
        needs_gpu,
        "needs a GPU and root",
        crate::support::real_device()
    );
}
