//! What a take and its undoing do to a route.

use grainline_test_support::eventually;
use serde_json::json;

use crate::support::{BLUE, Console, RED, Site, VIDEO};

#[test]
fn undo_restores_the_whole_route_unless_somebody_has_changed_it() {
    let [studio, gallery] = Site::pair("");
    let [red, blue] = [("Red", RED), ("Blue", BLUE)].map(|it| studio.camera(it.0, it.1, ""));
    gallery.sees(&[&red, &blue]);
    let path = &studio.address;
    let destination = gallery.route(&format!(
        "Out Red@{path} --backup {} --return-after 3s",
        blue.id
    ));
    let (before, console) = (
        gallery.route_of(destination).feed,
        gallery.console("").signed_in(),
    );
    let take = || {
        let take = json!({"destination": destination, "source": blue.id});
        console.call("take", take).unwrap();
        console.facility_where("the take", |it| it["last_take"].is_object())["last_take"]["id"]
            .take()
    };

    let first = take();
    let taken = gallery.route_of(destination).feed;
    // By name, so that the route follows a source that starts again.
    assert_eq!(taken.source.unwrap().name.as_deref(), Some("Blue"));
    assert_eq!(taken.backup, None);
    console.call("undo", first.clone()).unwrap();
    assert_eq!(gallery.route_of(destination).feed, before);

    let second = take();
    assert!(
        console
            .call("undo", first)
            .unwrap_err()
            .contains("no longer")
    );
    gallery.route("--clear Out");
    assert!(
        console
            .call("undo", second)
            .unwrap_err()
            .contains("has been changed")
    );
    assert_eq!(gallery.route_of(destination).feed.source, None);
}

#[test]
fn after_an_undo_a_source_that_has_gone_is_still_followed_by_its_name() {
    let [studio, gallery] = Site::pair("");
    let blue = studio.camera("Blue", BLUE, "");
    let mut red = studio.camera("Red", RED, "");
    gallery.sees(&[&red, &blue]);
    let destination = gallery.route("Out Red");
    // Through the other node, which passes the undo on.
    let console = studio.console(&format!("--node {} --token-file token", studio.address));
    let console = console.signed_in();

    for starts_before_the_undo in [false, true] {
        let shows = |flow| {
            eventually("the route", || {
                let routes = studio.client.network().unwrap().routes.into_iter();
                routes
                    .flat_map(|it| it.feed.source)
                    .any(|it| it.flow == flow)
            })
        };
        shows(red.id);
        let before = gallery.route_of(destination).feed;
        let take = json!({"destination": destination, "source": blue.id});
        console.call("take", take).unwrap();
        shows(blue.id);
        let facility = console.facility_where("the take", |it| it["last_take"].is_object());
        let undo = || console.call("undo", facility["last_take"]["id"].clone());

        red.writer.interrupt();
        red.writer.wait().success();
        eventually("the source to go", || {
            let flows = gallery.client.network().unwrap().flows;
            flows.iter().all(|flow| flow.id != red.id)
        });
        if !starts_before_the_undo {
            undo().unwrap();
            assert_eq!(gallery.route_of(destination).feed, before);
        }
        red = studio.camera("Red", RED, "");
        if starts_before_the_undo {
            gallery.sees(&[&red]);
            undo().unwrap();
        }
        shows(red.id);
        gallery.carries(destination, RED);
    }
}

#[test]
fn twins_are_taken_by_id_and_other_hosts_routes_need_the_token() {
    let [studio, gallery] = Site::pair("");
    let [red, blue] = [RED, BLUE].map(|colour| studio.camera("Twin", colour, ""));
    studio.sees(&[&red, &blue]);
    let destination = studio.route(&format!("--create Out --video {VIDEO}"));
    let take = |console: Console| {
        console.facility_where("the route and the twins", |it| {
            it["routes"][0].is_object() && it["flows"][2].is_object()
        });
        console.call(
            "take",
            json!({"destination": destination, "source": blue.id}),
        )
    };
    let refusal = take(gallery.console("").signed_in()).unwrap_err();
    assert!(refusal.contains("--token-file"), "{refusal}");
    let node = format!("--node {}", gallery.address);
    (gallery.rig.run(&format!("console {node}"))).failure_with("token");
    take(
        gallery
            .console(&format!("{node} --token-file token"))
            .signed_in(),
    )
    .unwrap();
    studio.carries(destination, BLUE);
}

#[test]
fn the_demo_has_routes_with_pictures_and_leaves_nothing() {
    let site = Site::new("studio");
    let mut console = Console::start(site.rig.command("demo --console")).signed_in();
    let facility = console.facility_where("sources, routes and a link", |it| {
        it["flows"][9].is_object() && it["routes"][2].is_object() && it["links"][0]["state"] == "up"
    });
    for flow in facility["flows"].as_array().unwrap() {
        let request = json!({"host": flow["host"], "flows": [{"id": flow["id"]}]});
        eventually(&format!("a preview of {flow}"), || {
            let answer = console.call("previews", request.clone());
            answer.is_ok_and(|answer| answer[0]["age_ms"].is_number())
        });
    }
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", console.process.id())).unwrap();
    let mut mapped = maps.split_whitespace();
    let (folder, _) = mapped.find_map(|path| path.split_once("/studio/")).unwrap();
    console.process.interrupt();
    console.process.wait().success();
    assert!(!std::path::Path::new(folder).exists());
}
