//! A reader that asks for a flow of another host gets it, within limits.

use std::time::Duration;

use grainline::ReaderOptions;
use grainline_node::State;
use grainline_test_support::{eventually, pattern};

use crate::support::{Camera, Site, Viewer, group, video};

#[test]
fn a_replica_lasts_as_long_as_a_reader_and_the_grace_time() {
    let [studio, gallery] = Site::pair("--grace 200ms");
    let camera = Camera::start(&studio, 1, &[video("Camera")]);
    gallery.sees(camera.id, State::Live);
    let monitor = ReaderOptions::new().fetch(false);
    gallery.domain.reader_with(camera.id, &monitor).unwrap_err();

    let mut reader = gallery.rig.spawn("read Camera --output copy");
    eventually("frames", || gallery.rig.size("copy") > 0);
    // Past the time for which a request alone keeps it, and with no read to show for the reader.
    reader.stop();
    std::thread::sleep(Duration::from_millis(4500));
    assert!(gallery.has(camera.id));
    reader.kill();
    eventually("the replica to go", || !gallery.has(camera.id));

    let reader = gallery.domain.grain_reader(camera.id).unwrap();
    let grain = reader.get(reader.head().unwrap(), Duration::from_secs(60));
    let grain = grain.unwrap();
    pattern::check(&grain.to_vec().unwrap(), 1, grain.index()).unwrap();
}

#[test]
fn a_follower_waits_for_the_flow_and_outlasts_both_nodes() {
    let [mut studio, mut gallery] = Site::pair("");
    let flows = group("Camera");
    let viewers = flows
        .each_ref()
        .map(|flow| Viewer::through_outages(&gallery, flow.id()));
    let _camera = Camera::start(&studio, 1, &flows);
    let all_show = || viewers.iter().for_each(|viewer| _ = viewer.shows(1));
    all_show();
    gallery.start(&format!("--peer {}", studio.address));
    all_show();
    studio.start("");
    all_show();
}

#[test]
fn demand_is_bounded_and_leaves_routes_alone() {
    let [studio, mut gallery] = Site::pair("--max-replicas 1 --fetch-group A --fetch-group B");
    let [a, b, c] = ["A", "B", "C"].map(|name| Camera::start(&studio, 1, &[video(name)]));
    for camera in [&a, &b, &c] {
        gallery.sees(camera.id, State::Live);
    }
    let refusal = |site: &Site, id| site.domain.reader(id).unwrap_err().to_string();
    let first = Viewer::start(&gallery, a.id);
    first.shows(1);
    assert!(refusal(&gallery, b.id).contains("--max-replicas"));
    assert!(refusal(&gallery, c.id).contains("--fetch-group"));
    gallery.refuses("Monitor C", "--fetch-group");
    let monitor = gallery.route("Monitor B")[0].destination;
    Viewer::start(&gallery, monitor).shows(1);
    first.shows(1);

    gallery.start(&format!("--peer {} --max-space 1MB", studio.address));
    gallery.sees(c.id, State::Live);
    assert!(refusal(&gallery, c.id).contains("--max-space"));
}

#[test]
fn the_groups_to_fetch_hold_for_a_flow_that_is_named_through_an_address() {
    // They are no peers, so only the link can tell the gallery a flow's group.
    let studio = Site::with_node("studio", "");
    let mut gallery = Site::with_node("gallery", "--fetch-group A");
    let [a, b] =
        [(1, "A"), (2, "B")].map(|(seed, name)| Camera::start(&studio, seed, &[video(name)]));
    for camera in [&a, &b] {
        studio.sees(camera.id, State::Live);
    }
    let out = gallery.client.create(&video("Out")).unwrap()[0].destination;
    let at = &studio.address;
    gallery.route(&format!("Out {}@{at} --backup {}@{at}", b.id, a.id));
    let viewer = Viewer::start(&gallery, out);
    viewer.shows(1);
    eventually("the link to find no B", || {
        let links = gallery.client.reports().unwrap().remove(0).incoming;
        let mut flows = links.iter().flat_map(|link| &link.flows);
        flows.any(|one| {
            one.id == b.id && one.reason.as_deref() == Some("the source has no such flow")
        })
    });
    assert_eq!(viewer.seeds(), [1]);

    drop(viewer);
    gallery.start(&format!("--fetch-group A --peer {at}"));
    gallery.sees(b.id, State::Live);
    gallery.refuses(&format!("Out B@{at}"), "--fetch-group");
}

#[test]
fn a_withheld_flow_reaches_no_other_host() {
    let [mut studio, gallery] = Site::pair("--pull Camera");
    let camera = Camera::start(&studio, 1, &[video("Camera")]);
    let is_filled = || gallery.domain.is_active(camera.id).unwrap_or(false);
    eventually("--pull to fetch it unasked", is_filled);
    studio.client.withhold(camera.id, true).unwrap();
    eventually("the transfer to end", || !is_filled());
    studio.start("");
    let plain = Site::new("plain");
    let mut puller = (plain.rig).spawn(&format!(
        "pull {} {} --token-file token",
        studio.address, camera.id
    ));
    puller.wait_for_stderr("no such flow");
    studio.client.withhold(camera.id, false).unwrap();
    eventually("both to get it", || is_filled() && plain.has(camera.id));
}

#[test]
fn names_work_without_a_node_and_an_ambiguous_one_lists_its_matches() {
    let site = Site::new("studio");
    let flows = group("A");
    let cameras =
        [&flows[..], &[video("B")], &[video("B")]].map(|one| Camera::start(&site, 1, one));
    for (name, flow) in [("A", &flows[0]), ("A:Audio", &flows[1])] {
        let shown = site.rig.json(&format!("info {name} --json"));
        assert_eq!(shown["id"], flow.id().to_string());
    }
    let refused = site
        .rig
        .run("info B")
        .failure_with(&cameras[1].id.to_string());
    refused.failure_with(&cameras[2].id.to_string());
    site.rig.run("info C").failure_with("no flow has");
    (site.rig.run("snapshot C --timeout 200ms --output c")).failure_with("no flow has");

    let waiting = [
        "read C --count 1 --output raw",
        "snapshot C --timeout 1min --output png",
    ];
    let mut waiting = waiting.map(|command| site.rig.spawn(command));
    (waiting.iter_mut()).for_each(|command| drop(command.wait_for_stderr("waiting")));
    let _late = Camera::start(&site, 1, &[video("C")]);
    (waiting.iter_mut()).for_each(|command| drop(command.wait().success()));
    assert_eq!(site.rig.size("raw"), 2048);
}
