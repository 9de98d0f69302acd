//! A backup covers for the main source, with no index lost.

use std::time::{Duration, Instant};

use grainline_node::{OnAir, State};
use grainline_test_support::eventually;

use crate::support::{Camera, Health, Site, Viewer, group, video};

#[test]
fn the_backup_covers_a_main_that_freezes_flags_grains_or_dies() {
    let mut site = Site::with_node("gallery", "");
    let (flows, spare) = (group("Main"), group("Spare"));
    let (main, _spare) = (
        Camera::start(&site, 1, &flows),
        Camera::start(&site, 2, &spare),
    );
    (flows.iter().chain(&spare)).for_each(|flow| site.sees(flow.id(), State::Live));
    let take = "Out Main --backup Spare --return-after 100ms";
    let routes = site.route(take);
    let viewers = Vec::from_iter(
        routes
            .iter()
            .map(|one| Viewer::start(&site, one.destination)),
    );
    let all_show = |seed| viewers.iter().for_each(|viewer| _ = viewer.shows(seed));
    for fault in [Health::Frozen, Health::Invalid] {
        all_show(1);
        main.set(fault);
        all_show(2);
        site.route_where("Out Video", |route| route.status.on_air == OnAir::Backup);
        main.set(Health::Sound);
    }
    all_show(1);
    drop(main);
    all_show(2);
    site.route_where("Out Audio", |route| route.status.source_fault.is_some());
    // With new ids, as a program that is given none has.
    let _main = Camera::start(&site, 3, &group("Main"));
    all_show(3);
    let log = site.node().stderr();
    assert!(
        log.contains("route Out Video: the backup is on air"),
        "{log}"
    );
}

#[test]
fn a_main_that_keeps_failing_stays_off_air_for_ever_longer() {
    let site = Site::with_node("gallery", "");
    let main = Camera::with_spare(&site, 1, video("1"), video("2"));
    let out = site.route("Out 1 --backup 2 --return-after 1s")[0].destination;
    let viewer = Viewer::start(&site, out);
    viewer.shows(1);
    main.set(Health::Invalid);
    viewer.shows(2);
    // A pause of this thread would make one spell long enough, so such a round does not count.
    eventually("six short spells of health", || {
        viewer.shows(2);
        let (cuts, mut longest) = (viewer.seeds().len(), Duration::ZERO);
        for _ in 0..6 {
            let began = Instant::now();
            main.set(Health::Sound);
            std::thread::sleep(Duration::from_millis(200));
            main.set(Health::Invalid);
            longest = longest.max(began.elapsed());
        }
        viewer.shows(2);
        let were_short = longest < Duration::from_millis(600);
        assert!(!were_short || viewer.seeds().len() == cuts);
        were_short
    });
    for least in [1, 2] {
        main.set(Health::Invalid);
        viewer.shows(2);
        let mended = Instant::now();
        main.set(Health::Sound);
        viewer.shows(1);
        assert!(mended.elapsed() > Duration::from_millis(900 * least));
    }
}

#[test]
fn the_backup_covers_a_host_that_freezes_or_dies() {
    let [mut studio, gallery] = Site::pair("");
    let main = Camera::start(&studio, 1, &[video("Main")]);
    let _spare = Camera::delayed(&gallery, 2, &[video("Spare")], 2);
    gallery.sees(main.id, State::Live);
    let out = gallery.route("Out Main --backup Spare --return-after 100ms")[0].destination;
    let viewer = Viewer::start(&gallery, out);
    viewer.shows(1);
    studio.node().stop();
    viewer.shows(2);
    studio.node().resume();
    viewer.shows(1);
    studio.node().kill();
    viewer.shows(2);
    studio.start("");
    viewer.shows(1);
}

#[test]
fn a_late_main_is_left_once_while_the_backups_short_ring_still_has_the_index() {
    let site = Site::with_node("gallery", "");
    let main = Camera::delayed(&site, 1, &[video("1")], 3);
    let options = r#"{"urn:x-mxl:option:history_duration/v1.0": 200000000}"#;
    std::fs::write(site.domain.path().join("options.json"), options).unwrap();
    let _spare = Camera::start(&site, 2, &[video("2")]);
    site.route("Out 1 --backup 2 --return-after 1ms");
    std::thread::sleep(Duration::from_millis(500));
    let before = site.route_where("Out", |route| route.status.on_air == OnAir::Main);
    main.set(Health::Frozen);
    let after = site.route_where("Out", |route| route.status.source_fault.is_some());
    // A busy machine may add a few.
    assert!(
        after.status.failovers - before.status.failovers < 20,
        "{after:?}"
    );
}

#[test]
fn a_backup_that_is_absent_at_a_take_is_still_followed_by_its_name() {
    let [studio, gallery] = Site::pair("");
    let cameras = ["One", "Two", "Spare"].map(|label| Camera::start(&studio, 1, &[video(label)]));
    (cameras.iter()).for_each(|camera| gallery.sees(camera.id, State::Live));
    gallery.route("Out One --backup Spare");
    let [_one, _two, spare] = cameras;
    let id = spare.id;
    drop(spare);
    eventually("the backup to go", || {
        let flows = gallery.client.network().unwrap().flows;
        flows.iter().all(|flow| flow.id != id)
    });
    gallery.route(&format!("Out Two --backup {id} --allow-absent"));
    let again = Camera::start(&studio, 2, &[video("Spare")]);
    gallery.route_where("Out", |route| {
        (route.feed.backup.iter()).any(|backup| backup.flow == again.id)
    });
}

#[test]
fn a_name_passes_neither_to_another_host_nor_to_the_backup() {
    let [studio, gallery] = Site::pair("");
    let main = Camera::start(&studio, 1, &[video("Mixer")]);
    gallery.sees(main.id, State::Live);
    let spare = video("Mixer");
    gallery.route(&format!("Out Mixer --backup {} --allow-absent", spare.id()));
    let twins = [
        Camera::start(&studio, 2, &[spare]),
        Camera::start(&gallery, 3, &[video("Mixer")]),
    ];
    (twins.iter()).for_each(|twin| gallery.sees(twin.id, State::Live));
    let id = main.id;
    drop(main);
    gallery.route_where("Out", |route| route.status.source_fault.is_some());
    std::thread::sleep(Duration::from_millis(500));
    assert_eq!(
        gallery.route("--list")[0]
            .feed
            .source
            .as_ref()
            .unwrap()
            .flow,
        id
    );
}
