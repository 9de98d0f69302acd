//! The unit that is shipped. No service manager is started: the test gives the unit's command its
//! user, its environment and its read-only file system.

use std::os::unix::fs::chown;
use std::process::Command;

use grainline_node::State;
use grainline_test_support::network::Host;
use grainline_test_support::{binary, repository_root};

use crate::support::{Camera, Site, Viewer, video};

const UNIT: &str = "packaging/systemd/grainline-node.service";
const NOBODY: u32 = 65534;

fn read(path: &str) -> String {
    std::fs::read_to_string(repository_root().join(path)).unwrap()
}

fn setting(key: &str) -> String {
    let prefix = format!("{key}=");
    let unit = read(UNIT);
    let value = unit.lines().find_map(|line| line.strip_prefix(&prefix));
    value.unwrap().into()
}

/// The unit's command, in a mount namespace in which its paths are those of `site`. The sample
/// settings are switched on, and the shell splits `$OPTIONS` as systemd does.
fn unit_command(site: &Site) -> Command {
    let restrictions = ["ProtectSystem", "ProtectHome", "NoNewPrivileges"].map(setting);
    assert_eq!(restrictions, ["strict", "yes", "yes"]);
    let sample = read("packaging/etc/node.env").replace("#OPTIONS", "OPTIONS");
    site.rig.save("node.env", sample);
    let state = format!("/var/lib/{}", setting("StateDirectory"));
    let (environment, start) = (setting("Environment"), setting("ExecStart"));
    let settings = setting("EnvironmentFile").replace("-/", "/");
    let script = format!(
        r#"set -e; exec 3<"$0" 4<"$1" 5<"$2"
        for folder in /etc /var/lib /dev/shm /usr/local/bin; do mount -t tmpfs none $folder; done
        mkdir /etc/grainline {state} /dev/shm/mxl; touch /usr/local/bin/grainline
        bind() {{ mount --no-canonicalize --bind "$@"; }}
        bind /proc/self/fd/3 /usr/local/bin/grainline; bind /proc/self/fd/4/. /dev/shm/mxl
        bind /proc/self/fd/5/state {state}
        install -m 644 /proc/self/fd/5/node.env /etc/grainline
        install -m 640 -g {NOBODY} /proc/self/fd/5/token /etc/grainline
        exec 3<&- 4<&- 5<&-; cd /
        for folder in /home /root /tmp /var/tmp; do mount -t tmpfs -o ro,mode=0 none $folder; done
        for folder in / /etc; do mount -o remount,bind,ro $folder; done
        set -a; {environment}; STATE_DIRECTORY={state}; . {settings}
        exec setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups --no-new-privs {start}"#
    );
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", &script]);
    command.args([
        binary("grainline"),
        site.domain.path().into(),
        site.rig.path(""),
    ]);
    let path = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
    command.env_clear().env("PATH", path);
    command
}

#[test]
#[ignore = "needs root"]
fn the_units_command_fetches_and_keeps_routes_without_privileges() {
    let hosts = Host::pair();
    let studio = hosts[0].run(|| Site::with_node("studio", "--listen 0.0.0.0:7440"));
    let camera = Camera::start(&studio, 1, &[video("Camera")]);
    let mut gallery = Site::new("gallery");
    std::fs::create_dir(gallery.rig.path("state")).unwrap();
    for owned in [gallery.rig.path("state"), gallery.domain.path().into()] {
        chown(owned, Some(NOBODY), Some(NOBODY)).unwrap();
    }
    let mut command = unit_command(&gallery);
    hosts[1].run(|| gallery.start_as(&mut command));
    gallery.sees(camera.id, State::Live);
    let out = gallery.route("Out Camera")[0].destination;
    let viewer = Viewer::through_outages(&gallery, out);
    viewer.shows(1);

    // `Restart=on-failure` must not undo a stop.
    gallery.node().terminate();
    gallery.node().wait().success();
    hosts[1].run(|| gallery.start_as(&mut command));
    assert_eq!(gallery.route("--list")[0].destination, out);
    viewer.shows(1);
}
