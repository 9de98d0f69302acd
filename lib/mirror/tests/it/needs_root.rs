//! Real network namespaces and mounts. Each lives only as long as the process that holds it.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use grainline_mirror::{LinkState, Status};
use grainline_test_support::{Process, binary, eventually, run};

use crate::doctor::{assert_found, findings};
use crate::support::{End, Producer, Site, Watcher, audio, pull_command, serve_command, video};

/// A network namespace.
struct Host(Process);

impl Host {
    fn new() -> Self {
        let script = "ip link set lo up && echo ready && exec sleep 600";
        let mut holder =
            Process::spawn(Command::new("unshare").args(["--net", "sh", "-c", script]));
        holder.wait_for_stdout("ready");
        Self(holder)
    }

    /// Two hosts, 10.9.0.1 and 10.9.0.2, each with an interface named `wire`.
    fn pair() -> [Self; 2] {
        let hosts = [Self::new(), Self::new()];
        hosts[0].shell(&format!(
            "ip link add wire type veth peer name wire netns {}",
            hosts[1].0.id()
        ));
        for (host, n) in hosts.iter().zip(1..) {
            host.shell(&format!(
                "ip address add 10.9.0.{n}/24 dev wire && ip link set wire up"
            ));
        }
        hosts
    }

    fn enter(&self, command: &Command) -> Command {
        let mut entering = Command::new("nsenter");
        entering
            .args(["--net", "--target", &self.0.id().to_string()])
            .arg(command.get_program())
            .args(command.get_args());
        entering
    }

    fn shell(&self, script: &str) -> String {
        run(&mut self.enter(Command::new("sh").args(["-c", script])))
            .success()
            .text()
    }
}

#[test]
#[ignore = "needs root"]
fn the_link_between_two_namespaces_is_cut_and_restored() {
    let [near, far] = Host::pair();
    let (source, target, flows) = (Site::new(), Site::new(), [video(), audio()]);
    let _producer = Producer::start(&source, &flows);
    let _server =
        End::start(&mut near.enter(serve_command(&source, "0.0.0.0:7440").arg("--no-auth")));
    let mut pull = pull_command(&target, "10.9.0.1:7440");
    let _puller = End::start(&mut far.enter(pull.args([
        "--all",
        "--lanes",
        "2",
        "--listen",
        "127.0.0.1:7441",
    ])));
    let replicas = flows
        .each_ref()
        .map(|flow| Watcher::open(&target, flow.id()));
    let link = || {
        let status = far.shell("curl -sSf --noproxy '*' http://127.0.0.1:7441/v1/links");
        serde_json::from_str::<Status>(&status)
            .unwrap()
            .links
            .remove(0)
    };

    // Cut at the server's end the puller hears nothing; at its own, it has no route.
    for host in [&near, &far] {
        replicas.iter().for_each(Watcher::sees_fresh_media);
        host.shell("ip link set wire down");
        eventually("a broken link", || link().state == LinkState::Broken);
        target.wait_until_writerless(flows[0].id());
        host.shell("ip link set wire up");
    }
    replicas.iter().for_each(Watcher::sees_fresh_media);
    eventually("two reconnects", || link().reconnects >= 2);
}

#[test]
#[ignore = "needs root"]
fn a_puller_behind_address_translation_says_what_it_needs_and_then_works() {
    let [near, far] = Host::pair();
    let (source, target, flow) = (Site::new(), Site::new(), video());
    let _producer = Producer::start(&source, [&flow]);
    let _server =
        End::start(&mut near.enter(serve_command(&source, "10.9.0.1:7440").arg("--no-auth")));
    let mut pull = pull_command(&target, "10.9.0.1:7440");
    let mut puller = Process::spawn(&mut far.enter(pull.args([
        "--all",
        "--advertise",
        "10.9.0.99",
        "--ports",
        "7500",
    ])));
    puller.wait_for_stderr("--advertise");
    assert!(!target.has(flow.id()));

    near.shell("nft 'table ip gateway { chain out { type nat hook output priority -100; ip daddr 10.9.0.99 tcp dport 7500 dnat to 10.9.0.2; }; }'");
    Watcher::open(&target, flow.id()).sees_fresh_media();
}

/// Runs the command as `nobody`, with `site` mounted read-only. The binary is opened before the
/// user changes, since the build directory may be closed to others.
fn as_guest_of(site: &Site, arguments: &[&str]) -> Command {
    let script = r#"mount --bind "$1" "$1" && mount -o remount,bind,ro "$1" && exec 3<"$2" && shift 2 &&
        ulimit -l 8192 && exec setpriv --reuid 65534 --regid 65534 --clear-groups /proc/self/fd/3 "$@""#;
    let mut command = Command::new("unshare");
    command
        .args(["--mount", "sh", "-c", script, "sh", site.path()])
        .arg(binary("grainline"))
        .args(arguments);
    command
}

#[test]
#[ignore = "needs root"]
fn another_user_reads_and_replicates_from_a_read_only_mount() {
    let (source, target, copy, flows) = (Site::new(), Site::new(), Site::new(), [video(), audio()]);
    for (site, mode) in [(&source, 0o755), (&target, 0o777), (&copy, 0o777)] {
        std::fs::set_permissions(site.path(), PermissionsExt::from_mode(mode)).unwrap();
    }
    let _producer = Producer::start(&source, &flows);
    let guest = |arguments: &[&str]| as_guest_of(&source, arguments);
    let id = flows[0].id().to_string();
    let read = run(&mut guest(&[
        "read",
        "--domain",
        source.path(),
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
        source.path(),
        "--listen",
        "127.0.0.1:0",
    ]));
    let _puller = Process::spawn(&mut guest(&[
        "pull",
        &server.address,
        "--all",
        "--domain",
        target.path(),
    ]));
    let _copier = Process::spawn(&mut guest(&[
        "pull",
        source.path(),
        "--all",
        "--domain",
        copy.path(),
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
        source.path(),
    ]))
    .failure_with(source.path());
    let found = findings(&mut guest(&["doctor", "--domain", source.path()]));
    assert_found(&found, "is read-only");
    assert_found(
        &found,
        "memlock: locked memory is limited to 8192 KiB; verbs",
    );
}

#[test]
#[ignore = "needs root"]
fn a_full_domain_refuses_the_large_flow_and_carries_the_small_one() {
    let (source, target, small) = (Site::new(), Site::new(), video());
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
        target.path(),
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
