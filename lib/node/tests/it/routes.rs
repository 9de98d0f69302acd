//! Switches are clean, and what does not fit is refused.

use std::time::Instant;

use grainline::{FlowId, time};
use grainline_node::{Error, OnAir, State, Take};
use grainline_test_support::{eventually, eventually_some, pattern};

use crate::support::{Camera, RATE, Site, Viewer, group, video};

#[test]
fn switches_among_early_late_and_remote_sources_lose_nothing() {
    let [studio, gallery] = Site::pair("");
    let cameras = [
        Camera::start(&gallery, 0, &[video("0")]),
        Camera::delayed(&gallery, 1, &[video("1")], 5),
        Camera::start(&studio, 2, &[video("2")]),
    ];
    (cameras.iter()).for_each(|camera| gallery.sees(camera.id, State::Live));
    let monitor = gallery.route("Monitor 0")[0].destination;
    let viewer = Viewer::start(&gallery, monitor);
    let order = [0, 1, 2, 0, 2, 1, 0, 1, 2];
    for seed in order {
        let route = &gallery.client.take(Take::new("Monitor", seed)).unwrap()[0];
        let began = viewer.shows(seed);
        assert_eq!(route.destination, monitor);
        if viewer.seeds().len() > 1 {
            assert_eq!(route.status.switched_at_index, Some(RATE.index_at(began)));
        }
    }
    assert_eq!(viewer.seeds(), order);
    // A destination is a source like any other.
    Viewer::start(&studio, monitor).shows(2);
}

#[test]
fn a_first_take_from_another_host_returns_on_air_and_an_ended_source_keeps_its_name() {
    let [studio, gallery] = Site::pair("");
    let camera = Camera::start(&studio, 1, &[video("Camera")]);
    gallery.sees(camera.id, State::Live);
    let began = Instant::now();
    let route = gallery.client.take(Take::new("Out", "Camera")).unwrap();
    // It waits no longer than that for a source.
    assert!(route[0].status.on_air == OnAir::Main || began.elapsed().as_secs() >= 3);
    drop(camera);
    eventually("the flow to be unlisted", || {
        gallery.client.network().unwrap().flows.len() == 1
    });
    assert!((gallery.rig.run("route --list").success().text()).contains("Camera"));
}

#[test]
fn a_group_switches_at_one_instant_now_or_at_a_time() {
    let [studio, gallery] = Site::pair("");
    let (near, far) = (group("Near"), group("Far"));
    let _cameras = [
        Camera::start(&gallery, 1, &near),
        Camera::start(&studio, 2, &far),
    ];
    (near.iter().chain(&far)).for_each(|flow| gallery.sees(flow.id(), State::Live));
    let routes = gallery.route("Out Near");
    let labels = Vec::from_iter(routes.iter().map(|route| route.label.as_str()));
    assert_eq!(labels, ["Out Audio", "Out Data", "Out Video"]);
    let viewers = Vec::from_iter(
        routes
            .iter()
            .map(|one| Viewer::start(&gallery, one.destination)),
    );
    let cuts = |seed| Vec::from_iter(viewers.iter().map(|viewer| viewer.shows(seed)));
    cuts(1);

    // The old source waits only 3 s for the new one, which a busy machine may need to fetch it.
    let fetching = far
        .each_ref()
        .map(|one| Viewer::through_outages(&gallery, one.id()));
    fetching.iter().for_each(|viewer| _ = viewer.shows(2));
    gallery.route("Out Far");
    let instants = cuts(2);
    assert_eq!(instants, [instants[0]; 3]);

    let mut take = Take::new("Out", "Near");
    let frame = RATE.current_index() + 75;
    take.at = Some(RATE.time_of(frame) - 1_000_000);
    assert_eq!(gallery.client.take(take).unwrap()[0].scheduled.len(), 1);
    assert_eq!(cuts(1), [RATE.time_of(frame); 3]);
    gallery.route_where("Out Video", |route| route.scheduled.is_empty());

    gallery.route("Out:Audio Far");
    viewers[0].shows(2);
    assert_eq!(viewers[2].seeds(), [1, 2, 1]);
}

#[test]
fn a_route_copies_between_host_and_device_memory() {
    let site = Site::with_node("gallery", "--payload test");
    let _camera = Camera::start(&site, 1, &[video("Camera")]);
    site.route("Device Camera");
    let device = site.route("Again Device")[0].destination;
    assert!(
        site.domain
            .status(device)
            .unwrap()
            .info
            .device_index
            .is_some()
    );
    let frame = site
        .rig
        .run("read Again --count 1 --output -")
        .success()
        .stdout;
    let now = RATE.current_index();
    assert!((now - 1500..=now).any(|index| pattern::check(&frame, 1, index).is_ok()));
    assert_eq!(frame.len(), 2048);
}

#[test]
fn a_scheduled_take_can_be_cancelled() {
    let site = Site::with_node("gallery", "");
    let _cameras = [1, 2].map(|seed| Camera::start(&site, seed, &[video(&seed.to_string())]));
    // Only a cancellation that came in time counts, so a slow attempt is made again.
    let mut names = (0..).map(|number| format!("Out{number}"));
    let (viewer, at) = eventually_some("a cancellation in time", || {
        let name = names.next()?;
        let viewer = Viewer::start(&site, site.route(&format!("{name} 1"))[0].destination);
        viewer.shows(1);
        let mut take = Take::new(&name, 2);
        let at = *take.at.insert(time::now() + 3_000_000_000);
        site.client.take(take).unwrap();
        assert_eq!(site.client.cancel(&name).unwrap()[0].scheduled, []);
        (time::now() + 100_000_000 < at).then_some((viewer, at))
    });
    time::sleep_until(at + 200_000_000);
    viewer.shows(1);
    assert_eq!(viewer.seeds(), [1]);
}

#[test]
fn another_format_is_refused_with_the_difference_unless_it_may_replace() {
    let site = Site::with_node("gallery", "");
    let _camera = Camera::start(&site, 1, &[video("Camera")]);
    let created = site.route("--create Out --video 192x8p25");
    let out = created[0].destination;
    assert_eq!(created[0].status.on_air, OnAir::Nothing);
    let old = site.domain.reader(out).unwrap();
    site.refuses("Out Camera", "192");
    site.refuses("Out Camera --replace --at +1h", "without --at");
    site.refuses("--create Out --audio 2x48000", "exists already");
    assert!(!old.is_gone());

    assert_eq!(site.route("Out Camera --replace")[0].destination, out);
    assert!(old.is_gone());
    Viewer::start(&site, out).shows(1);
    assert_eq!(site.domain.definition(out).unwrap().label(), "Out");
    assert_eq!(site.route("--clear Out")[0].feed.source, None);
    site.route("--remove Out");
    assert!(!site.has(out) && site.route("--list").is_empty());
}

#[test]
fn loops_swapped_arguments_and_unknown_names_are_refused() {
    let [studio, gallery] = Site::pair("");
    let camera = Camera::start(&studio, 1, &[video("Camera")]);
    studio.sees(camera.id, State::Live);
    let first = studio.route("First Camera")[0].destination;
    gallery.sees(first, State::Live);
    let second = gallery.route("Second First")[0].destination;
    studio.sees(second, State::Live);
    studio.refuses("First First", "loop");
    studio.refuses("First Second", "loop");
    studio.refuses("First Camera --backup Second", "loop");
    studio.refuses("First Second --at +1h", "loop");
    studio.refuses("First Camera --backup Camera", "the source itself");
    gallery.refuses("Camera Second", "the destination comes first");
    gallery.refuses(&format!("{} Second", camera.id), "has a writer");
    gallery.refuses(&format!("Second {}", FlowId::random()), "no flow has");
    gallery.refuses("--remove Third", "no route");
    assert_eq!(gallery.route("--list").len(), 2);

    // The right to write in one domain reaches no other host; the token does.
    let refused = gallery.client.remove(first).unwrap_err();
    assert!(matches!(refused, Error::Forbidden(_)), "{refused}");
    let through = format!("--node {} --token-file token", gallery.address);
    assert_eq!(
        gallery.route(&format!("{through} --remove {first}"))[0].host,
        "studio"
    );
    assert!(!studio.has(first));
}

#[test]
fn a_route_waits_for_an_absent_source_and_makes_a_deleted_destination_anew() {
    let [studio, gallery] = Site::pair("");
    let (out, flow) = (FlowId::random(), video("Camera"));
    gallery.route(&format!("--create {out} --video 96x8p25"));
    gallery.route(&format!("{out} {} --allow-absent", flow.id()));
    let _camera = Camera::start(&studio, 1, &[flow]);
    Viewer::start(&gallery, out).shows(1);
    std::fs::rename(
        gallery.domain.flow_path(out),
        gallery.domain.path().join("aside"),
    )
    .unwrap();
    eventually("the destination", || gallery.has(out));
    Viewer::start(&gallery, out).shows(1);
}
