//! Nodes find each other, and list what the network has.

use std::time::Duration;

use grainline_node::{Node, State};
use grainline_test_support::eventually;
use serde_json::json;

use crate::support::{Camera, Health, Site, Viewer, video};

#[test]
fn one_peer_is_enough_for_every_node_to_list_every_flow() {
    let [studio, mut gallery] = Site::pair("");
    let remote = Site::with_node("remote", &format!("--peer {}", studio.address));
    let camera = Camera::start(&gallery, 1, &[video("Camera")]);
    remote.sees(camera.id, State::Live);
    camera.set(Health::Frozen);
    remote.sees(camera.id, State::Stalled);
    camera.set(Health::Sound);

    gallery.node().stop();
    studio.sees(camera.id, State::Gone);
    let listed = studio.rig.json("ls --network --json");
    assert_eq!(listed["hosts"][0]["name"], "gallery");
    assert_eq!(listed["hosts"][0]["is_gone"], true);
    gallery.node().resume();
    studio.sees(camera.id, State::Live);
    gallery.start("");
    gallery.sees(camera.id, State::Live);
    eventually("a restarted node to be told of the others", || {
        gallery.client.network().unwrap().hosts.len() == 3
    });
    drop(camera);
    eventually("the flow to go", || {
        remote.client.network().unwrap().flows.is_empty()
    });
}

#[test]
fn ls_and_top_show_flows_with_their_hosts_and_each_link_once() {
    let [studio, gallery] = Site::pair("");
    let camera = Camera::start(&studio, 1, &[video("Camera\x1b[2J")]);
    let viewer = Viewer::start(&gallery, camera.id);
    viewer.shows(1);
    let elsewhere = Site::new("laptop");
    let top = format!(
        "top --node {} --token-file token --json -n 1",
        gallery.address
    );
    eventually("a rate and a link", || {
        let view = elsewhere.rig.json(&top);
        assert_eq!(view["flows"].as_array().unwrap().len(), 1, "{view}");
        assert!(view["links"].as_array().unwrap().len() <= 1, "{view}");
        let (flow, link) = (&view["flows"][0], &view["links"][0]);
        flow["measured_rate"].as_f64() > Some(0.0)
            && (&link["from"], &link["to"], &link["state"])
                == (&json!("studio"), &json!("gallery"), &json!("up"))
    });
    let table = gallery.rig.run("ls --network").success().text();
    assert!(
        table.contains("studio") && table.contains("96x8p25"),
        "{table}"
    );
    assert!(!table.contains('\x1b'));
    (elsewhere.rig.run("ls --network")).failure_with("start `grainline node`");
}

#[test]
fn a_node_with_another_token_learns_nothing() {
    let studio = Site::with_node("studio", "");
    let _camera = Camera::start(&studio, 1, &[video("Camera")]);
    let mut stranger = Site::new("stranger");
    stranger.rig.save("token", "another");
    stranger.start(&format!("--peer {}", studio.address));
    stranger.node().wait_for_stderr("token");
    assert_eq!(stranger.client.network().unwrap().hosts.len(), 1);
    let ls = format!("ls --node {} --token-file token", studio.address);
    stranger.rig.run(&ls).failure_with("token");
}

#[test]
fn a_domain_has_one_node() {
    let mut studio = Site::with_node("studio", "");
    (studio.rig.run("node --listen 127.0.0.1:0")).failure_with("has a node already");
    studio.client.network().unwrap();
    studio.node().terminate();
    studio.node().wait().success();
    studio.refuses("--list", "start `grainline node`");
}

#[test]
fn a_client_hears_of_changes_and_reaches_the_services_of_other_hosts() {
    let (studio, gallery) = (Site::with_node("studio", ""), Site::new("gallery"));
    let token = grainline_mirror::Token::from_file(studio.rig.path("token")).unwrap();
    let _node = Node::builder(gallery.domain.clone())
        .name("gallery")
        .api(grainline_mirror::ApiOptions::new("127.0.0.1:0").token(token))
        .routes_file(gallery.rig.path("routes.json"))
        .peer(studio.address.parse().unwrap())
        .service("twice", |_, _, input| Ok(json!([input, input])))
        .start()
        .unwrap();
    let mut network = studio.client.network().unwrap();
    while network.hosts.len() < 2 {
        let change = (studio.client).wait_for_change(network.version, Duration::from_secs(60));
        network = change.unwrap().unwrap();
    }
    let quiet = (studio.client).wait_for_change(network.version, Duration::from_millis(50));
    assert!(quiet.unwrap().is_none());
    // The answer comes in several parts.
    let long = json!("é\n".repeat(80_000));
    let answer = studio.client.call("gallery", "twice", long.clone());
    assert!(answer.unwrap() == json!([long, long]));
    assert!(studio.client.call("studio", "twice", json!(1)).is_err());
}
