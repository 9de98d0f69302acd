//! Real mounts and other users.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use grainline_test_support::{Process, binary, run};

use crate::doctor::{assert_found, findings};
use crate::support::{End, Producer, Replication, Rig, Watcher, audio, pull_command, rig, video};

/// Runs the command as `nobody`, with `site` mounted read-only. The binary is opened before the
/// user changes, since the build directory may be closed to others.
fn as_guest_of(site: &Rig, arguments: &[&str]) -> Command {
    let script = r#"mount --bind "$1" "$1" && mount -o remount,bind,ro "$1" && exec 3<"$2" && shift 2 &&
        ulimit -l 8192 && exec setpriv --reuid 65534 --regid 65534 --clear-groups /proc/self/fd/3 "$@""#;
    let mut command = Command::new("unshare");
    command
        .args(["--mount", "sh", "-c", script, "sh", site.domain.arg()])
        .arg(binary("grainline"))
        .args(arguments);
    command
}

#[test]
#[ignore = "needs root"]
fn another_user_reads_and_replicates_from_a_read_only_mount() {
    let (source, target, copy, flows) = (rig(), rig(), rig(), [video(), audio()]);
    for (site, mode) in [(&source, 0o755), (&target, 0o777), (&copy, 0o777)] {
        std::fs::set_permissions(site.domain.arg(), PermissionsExt::from_mode(mode)).unwrap();
    }
    let _producer = Producer::start(&source, &flows);
    let guest = |arguments: &[&str]| as_guest_of(&source, arguments);
    let id = flows[0].id().to_string();
    let read = run(&mut guest(&[
        "read",
        "--domain",
        source.domain.arg(),
        &id,
        "--count",
        "2",
        "--output",
        "-",
    ]));
    assert_eq!(read.success().stdout.len(), 2 * 256 * 30);

    let server = End::start(&mut guest(&[
        "serve",
        "--domain",
        source.domain.arg(),
        "--listen",
        "127.0.0.1:0",
    ]));
    let _puller = Process::spawn(&mut guest(&[
        "pull",
        &server.address,
        "--all",
        "--domain",
        target.domain.arg(),
    ]));
    let _copier = Process::spawn(&mut guest(&[
        "pull",
        source.domain.arg(),
        "--all",
        "--domain",
        copy.domain.arg(),
    ]));
    for site in [&target, &copy] {
        flows
            .iter()
            .for_each(|flow| Watcher::open(site, flow.id()).sees_fresh_media());
    }

    run(&mut guest(&[
        "pull",
        &server.address,
        "--all",
        "--domain",
        source.domain.arg(),
    ]))
    .failure_with(source.domain.arg());
    let found = findings(&mut guest(&["doctor", "--domain", source.domain.arg()]));
    assert_found(&found, "is read-only");
    assert_found(
        &found,
        "memlock: locked memory is limited to 8192 KiB; verbs",
    );
}

#[test]
#[ignore = "needs root"]
fn a_full_domain_refuses_the_large_flow_and_carries_the_small_one() {
    let (source, target, small) = (rig(), rig(), video());
    let large = grainline::Definition::video(1920, 1080, grainline::Rate::hz(1))
        .build()
        .unwrap();
    let _producer = Producer::start(&source, [&small, &large]);
    let server = source.serve();
    let pull = pull_command(&target, &server.address);
    let mut command = Command::new("unshare");
    command.args([
        "--mount",
        "sh",
        "-c",
        r#"mount -t tmpfs -o size=1m none "$0" && exec "$@""#,
        target.domain.arg(),
    ]);
    let puller = End::start(command.arg(pull.get_program()).args(pull.get_args()).args([
        "--all",
        "--listen",
        "127.0.0.1:0",
    ]));
    let refused = puller.flow_in(large.id(), grainline_mirror::TransferState::Refused);
    assert!(
        refused.reason.as_ref().unwrap().contains("bytes"),
        "{refused:?}"
    );
    puller.flow_where(small.id(), "media", |flow| flow.totals.grains > 3);
}
