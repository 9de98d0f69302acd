//! Routes outlast the node and its domain.

use grainline_test_support::{DEADLINE, eventually, eventually_within, run};
use serde_json::json;

use crate::support::{Camera, Site, Viewer, video};

#[test]
fn routes_survive_a_crash_with_no_index_lost_and_a_reboot() {
    let mut site = Site::with_node("gallery", "");
    let _cameras = [1, 2].map(|seed| Camera::start(&site, seed, &[video(&seed.to_string())]));
    let out = site.route("Out 1")[0].destination;
    let later = site.route("Out 2 --at +1h").remove(0).scheduled;
    let viewer = Viewer::start(&site, out);
    viewer.shows(1);
    site.node().kill();
    site.start("");
    viewer.shows(1);
    assert_eq!(site.route("--list")[0].scheduled, later);

    site.node().kill();
    drop(viewer);
    std::fs::remove_dir_all(site.domain.flow_path(out)).unwrap();
    // As an editor on Windows saves it, and with the scheduled time past.
    let mut saved = site.rig.load_json("routes.json");
    saved["routes"][0]["scheduled"][0]["at"] = json!(1);
    let text = format!("\u{feff}{saved:#}").replace('\n', "\r\n");
    let utf16 = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    site.rig.save("routes.json", utf16);
    site.start("");
    Viewer::start(&site, out).shows(2);
}

#[test]
fn a_file_that_is_not_understood_is_left_as_it_is() {
    let site = Site::new("gallery");
    let route = format!(r#"{{"definition": {}}}"#, video("Out").json());
    let twice = format!(r#"{{"version": 1, "routes": [{route}, {route}]}}"#);
    for (text, reason) in [
        (r#"{"version": 1, "routes": ["#, "line 1"),
        (r#"{"version": 2}"#, "version 2"),
        (r#"{"version": "1"}"#, r#"version "1""#),
        (&twice, "two routes have the id"),
        (r#"{"name": "mine"}"#, "not a file of routes"),
        (
            r#"{"version": 1, "routes": [{"definition": {}}]}"#,
            "definition",
        ),
    ] {
        site.rig.save("routes.json", text);
        run(&mut site.node_command("")).failure_with(reason);
        assert_eq!(site.rig.load("routes.json"), text.as_bytes());
    }
}

#[test]
fn a_route_that_cannot_be_saved_is_not_made() {
    let site = Site::with_node("gallery", "--routes token/routes.json");
    site.refuses("--create Out --video VIDEO", "--routes FILE");
    assert!(site.domain.flows().unwrap().is_empty());
}

#[test]
fn a_save_that_fails_holds_up_neither_a_lost_destination_nor_the_next_save() {
    let mut site = Site::with_node("gallery", "");
    let _cameras = [1, 2].map(|seed| Camera::start(&site, seed, &[video(&seed.to_string())]));
    let (out, file) = (
        site.route("Out 1")[0].destination,
        site.rig.path("routes.json"),
    );
    let before = site.rig.load("routes.json");
    // As on a full disk, a save can begin but not end.
    std::fs::remove_file(&file).unwrap();
    std::fs::create_dir(&file).unwrap();
    site.refuses("Out 2", "done but not saved");
    let warnings = |site: &mut Site| site.node().stderr().matches("not saved").count();
    eventually("the warning", || warnings(&mut site) > 0);

    std::fs::remove_dir_all(site.domain.flow_path(out)).unwrap();
    eventually_within(DEADLINE / 2, "the destination", || {
        site.has(out).then_some(())
    });
    Viewer::start(&site, out).shows(2);
    std::fs::remove_dir(&file).unwrap();
    eventually_within(DEADLINE / 2, "the save", || file.is_file().then_some(()));
    assert_ne!(site.rig.load("routes.json"), before);
    assert_eq!(warnings(&mut site), 1);
}

#[test]
fn by_default_routes_are_saved_in_the_users_state_folder() {
    let mut site = Site::new("gallery");
    let mut node = site.rig.command("node --listen 127.0.0.1:0");
    node.env_remove("STATE_DIRECTORY")
        .env_remove("XDG_STATE_HOME");
    site.start_as(node.env("HOME", site.rig.path("home")));
    site.route("--create Out --video VIDEO");
    site.start_as(&mut node);
    assert_eq!(site.route("--list").len(), 1);
    assert!(site.rig.path("home/.local/state/grainline").is_dir());
    // Any user of the host can connect to loopback.
    site.refuses(
        &format!("--node {} --remove Out", site.address),
        "without a token",
    );
}
