//! Real networks, mounts and users. Multicast stays inside namespaces that have no way out.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Duration;

use grainline::{Definition, WriterOptions};
use grainline_node::{OnAir, State};
use grainline_test_support::network::{Host, Impairment, Path};
use grainline_test_support::{binary, eventually, run};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::support::{Camera, RATE, Site, Viewer, video};

const OPEN: &str = "--listen 0.0.0.0:7440";

#[test]
#[ignore = "needs root"]
fn nodes_find_each_other_by_mdns_and_announce_no_flow() {
    let path = Path::new(Impairment::default());
    let [mut studio, mut gallery] = ["studio", "gallery"].map(Site::new);
    let camera = Camera::start(&studio, 1, &[video("Secret")]);
    let is_mdns = |packet: &&Vec<u8>| packet.windows(10).any(|part| part == b"_grainline");
    let packets = path.capture(|| {
        path.hosts[0].run(|| studio.start(""));
        path.hosts[1].run(|| gallery.start(&format!("{OPEN} --no-mdns")));
        std::thread::sleep(Duration::from_millis(1500));
    });
    assert_eq!(packets.iter().filter(is_mdns).count(), 0);

    let hosts = Host::pair();
    let listener = hosts[1].run(|| std::net::UdpSocket::bind("0.0.0.0:5353").unwrap());
    let [group, own] = ["224.0.0.251", "10.9.0.2"].map(|ip| ip.parse().unwrap());
    listener.join_multicast_v4(&group, &own).unwrap();
    hosts[0].run(|| studio.start(OPEN));
    let mut packet = [0; 9000];
    listener
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    // The top bit of the third byte marks an answer.
    let length = std::iter::repeat_with(|| (listener.recv(&mut packet).unwrap(), packet[2]))
        .find_map(|(length, flags)| (flags > 127).then_some(length));
    let text = String::from_utf8_lossy(&packet[..length.unwrap()]).into_owned();
    assert!(text.contains("_grainline"));
    assert!(!text.contains("Secret") && !text.contains(&camera.id.to_string()));
    drop(listener);

    hosts[1].run(|| gallery.start("--listen 10.9.0.2:7440"));
    Viewer::start(&gallery, camera.id).shows(1);
}

#[test]
#[ignore = "needs root"]
fn either_of_two_cables_can_be_pulled() {
    let hosts = Host::pair();
    hosts[0].join(&hosts[1], "spare", "10.8.0");
    let [studio, gallery] = [(0, "studio"), (1, "gallery")]
        .map(|(at, name)| hosts[at].run(|| Site::with_node(name, OPEN)));
    let camera = Camera::start(&studio, 1, &[video("Camera")]);
    gallery.sees(camera.id, State::Live);
    let take = "Out Camera@10.9.0.1:7440 --backup Camera@10.8.0.1:7440";
    let viewer = Viewer::start(&gallery, gallery.route(take)[0].destination);
    for (cable, other) in [("wire", OnAir::Backup), ("spare", OnAir::Main)] {
        eventually("both paths", || {
            let reports = gallery.client.reports().unwrap();
            let flows = reports
                .iter()
                .flat_map(|one| &one.incoming)
                .flat_map(|link| &link.flows);
            flows
                .filter(|flow| flow.state == grainline_mirror::TransferState::Flowing)
                .count()
                == 2
        });
        viewer.shows(1);
        hosts[0].shell(&format!("ip link set {cable} down"));
        gallery.route_where("Out", |route| {
            let faults = [&route.status.source_fault, &route.status.backup_fault];
            route.status.on_air == other && faults.iter().any(|fault| fault.is_some())
        });
        viewer.shows(1);
        hosts[0].shell(&format!("ip link set {cable} up"));
        gallery.route_where("Out", |route| route.status.source_fault.is_none());
    }
    gallery.route("--remove Out");
    let paths = gallery.domain.path().join(".grainline-node/paths");
    eventually("the paths' replicas to go", || {
        let found = run(Command::new("find")
            .arg(&paths)
            .args(["-name", "*.mxl-flow"]));
        found.stdout.is_empty()
    });
}

/// Runs the command with the domain mounted `ro` or `rw`, as a user. The binary is opened first,
/// since the build directory may be closed to others.
fn as_guest(site: &Site, mode: &str, user: u32, arguments: &str) -> Command {
    let script = format!(
        r#"mount --bind "$MXL_DOMAIN" "$MXL_DOMAIN" && mount -o remount,bind,{mode} "$MXL_DOMAIN" &&
        exec 3<"$0" && exec setpriv --reuid {user} --regid {user} --clear-groups /proc/self/fd/3 {arguments}"#
    );
    let mut command = Command::new("unshare");
    command
        .args(["--mount", "sh", "-c", &script])
        .arg(binary("grainline"));
    command.env("MXL_DOMAIN", site.domain.path());
    command
}

#[test]
#[ignore = "needs root"]
fn a_caller_has_the_rights_that_it_has_on_the_domain() {
    let [studio, gallery] = Site::pair("");
    let set_mode =
        |mode| std::fs::set_permissions(&gallery.rig.domain, PermissionsExt::from_mode(mode));
    let camera = Camera::start(&studio, 1, &[video("Camera")]);
    gallery.sees(camera.id, State::Live);
    let guest = |mode, user, arguments| run(&mut as_guest(&gallery, mode, user, arguments));
    set_mode(0o755).unwrap();
    let read = guest("ro", 65534, "read Camera --count 2 --output -");
    assert_eq!(read.success().stdout.len(), 2 * 256 * 8);
    guest("ro", 65534, "route --list").success();
    guest("ro", 0, "route Out Camera").failure_with("the right to write");
    guest("rw", 65534, "route Out Camera").failure_with("the right to write");
    set_mode(0o777).unwrap();
    guest("rw", 65534, "route Out Camera").success();
    set_mode(0o700).unwrap();
    guest("rw", 65534, "route --list").failure_with("denied");
}

#[test]
#[ignore = "needs root"]
fn demand_gives_way_to_local_writers_and_routes() {
    let (studio, mut gallery) = (Site::with_node("studio", ""), Site::new("gallery"));
    let shell =
        |script: &str| run(Command::new("sh").args(["-c", script, gallery.rig.domain.arg()]));
    // SAFETY: it changes no descriptor table. Only this thread and its children see the mount.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.unwrap();
    shell("mount --make-rprivate / && mount -t tmpfs -o size=10m none $0").success();
    gallery.start(&format!("--peer {}", studio.address));
    let flow = |name: &str, bytes: usize| {
        Definition::opaque(bytes / 5, RATE)
            .label(name)
            .build()
            .unwrap()
    };
    let options = WriterOptions::new().slots(2);
    let sources = ["A", "B"].map(|name| {
        studio
            .domain
            .writer(&flow(name, 3_000_000), &options)
            .unwrap()
    });
    (sources.iter()).for_each(|source| gallery.sees(source.id(), State::Stalled));
    let [a, b] = sources.each_ref().map(|source| source.id());

    let reader = gallery.domain.reader(a).unwrap();
    let refusal = gallery.domain.reader(b).unwrap_err().to_string();
    assert!(refusal.contains("routes and local writers"), "{refusal}");
    let local = gallery
        .domain
        .writer(&flow("Local", 6_000_000), &WriterOptions::new())
        .unwrap();
    eventually("demand to give way", || reader.is_gone());
    drop((local, reader));

    let viewer = Viewer::start(&gallery, a);
    eventually("a replica", || gallery.has(a));
    eventually("a route to get its space", || {
        gallery.client.create(&flow("Out", 8_000_000)).is_ok()
    });
    assert!(!gallery.has(a));
    drop(viewer);

    let huge = studio
        .domain
        .writer(&flow("Huge", 20_000_000), &options)
        .unwrap();
    gallery.sees(huge.id(), State::Stalled);
    gallery.refuses("Out Huge --replace", "enlarge");
    let kept = gallery
        .domain
        .definition(gallery.route("--list")[0].destination);
    assert_eq!(kept.unwrap().grain_size(), Some(1_600_000));
    gallery.node = None;
    run(Command::new("umount")
        .arg("--lazy")
        .arg(gallery.domain.path()))
    .success();
}
