//! Frames follow what a controller activates, and the controller sees what others change.

use grainline::{Definition, FlowId, time};
use grainline_node::{Route, Take};
use grainline_test_support::eventually;
use serde_json::{Value, json};

use crate::support::*;

fn route(site: &Site) -> Route {
    site.node().client().network().unwrap().routes.remove(0)
}

fn scheduled(mut request: Value, mode: &str, time: &str) -> Value {
    request["activation"] =
        json!({ "mode": format!("activate_scheduled_{mode}"), "requested_time": time });
    request
}

#[test]
fn an_activation_switches_cleanly_to_a_flow_of_another_host() {
    let far = Site::new(loopback());
    let site = Site::with_peer(loopback(), Some(&far));
    let (near_camera, far_camera) = (Camera::start(&site, 1), Camera::start(&far, 2));
    let (monitor, path) = site.receiver("Monitor");
    site.patch(&path, &take(near_camera.id)).expect(200);
    let reader = site.wait_for_camera(monitor, 1);

    // As a controller does it: the Sender's parameters, its domain included, go to the Receiver.
    let sender = far.get(&(far.connection("senders", "Camera 2") + "/active"));
    let sender_id = &far.resource("senders", "Camera 2")["id"];
    let mut request = enable(true);
    request["transport_params"] = sender["transport_params"].clone();
    request["sender_id"] = sender_id.clone();
    let first = reader.head().unwrap();
    site.patch(&path, &request).expect(200);

    let mut cameras = (first..first + 3000).map(|index| camera_at(&reader, index));
    assert_eq!(cameras.find(|&camera| camera != Some(1)), Some(Some(2)));
    assert!(cameras.take(10).all(|camera| camera == Some(2)));
    assert_eq!(route(&site).feed.source.unwrap().flow, far_camera.id);
    let subscription = || site.resource("receivers", "Monitor")["subscription"].take();
    assert_eq!(
        subscription(),
        json!({ "active": true, "sender_id": sender_id })
    );
    let senders = site.get(&format!("{NODE}/senders"));
    assert_eq!(senders.as_array().unwrap().len(), 2, "no replica is one");

    site.patch(&path, &enable(false)).expect(200);
    assert_eq!(route(&site).feed.source, None);
    assert_eq!(
        subscription(),
        json!({ "active": false, "sender_id": null })
    );
}

#[test]
fn an_absolute_activation_switches_on_the_frame_of_its_time() {
    let site = Site::new(loopback());
    let cameras = [1, 2].map(|number| Camera::start(&site, number));
    let (monitor, path) = site.receiver("Monitor");
    site.patch(&path, &take(cameras[0].id)).expect(200);
    let reader = site.wait_for_camera(monitor, 1);

    let index = RATE.current_index() + 150;
    let leap_seconds = if time::tai_offset() == 0 { 37 } else { 0 };
    let at = format!("{}:{}", index / 50 + leap_seconds, index % 50 * 20_000_000);
    let request = scheduled(take(cameras[1].id), "absolute", &at);
    let answer = site.patch(&path, &request).expect(202);
    assert_eq!(answer["activation"]["activation_time"], at);
    assert_eq!(camera_at(&reader, index - 1), Some(1));
    assert_eq!(camera_at(&reader, index), Some(2));

    let active = site.get(&format!("{path}/active"));
    assert_eq!(active["activation"], answer["activation"]);
    assert_eq!(
        active["transport_params"][0]["mxl_flow_id"],
        json!(cameras[1].id)
    );
    assert!(site.get(&format!("{path}/staged"))["activation"]["mode"].is_null());
}

#[test]
fn a_pending_activation_locks_until_either_side_cancels_it() {
    let site = Site::new(loopback());
    let camera = Camera::start(&site, 1);
    let (monitor, path) = site.receiver("Monitor");
    let (client, mut other) = (site.node().client(), Take::new(monitor, camera.id));
    other.at = Some(time::now() + 7_200_000_000_000);
    let others = client.take(other).unwrap().remove(0).scheduled;

    let later = scheduled(take(camera.id), "relative", "3600:0");
    site.patch(&path, &later).expect(202);
    assert_eq!(route(&site).scheduled.len(), 2);
    site.patch(&path, &json!({})).expect(423);
    site.patch(&path, &take(camera.id)).expect(423);
    let cancel = json!({ "activation": { "mode": null } });
    site.patch(&path, &cancel).expect(200);
    assert_eq!(route(&site).scheduled, others);

    site.patch(&path, &later).expect(202);
    client.cancel(monitor).unwrap();
    site.patch(&path, &json!({})).expect(200);
    assert_eq!(site.get(&format!("{path}/active"))["master_enable"], false);
}

#[test]
fn a_route_that_a_command_changes_shows_and_keeps_its_backup() {
    let site = Site::new(loopback());
    let cameras = [1, 2].map(|number| Camera::start(&site, number));
    let (_, path) = site.receiver("Monitor");
    let before = site.resource("receivers", "Monitor");
    let mut command = Take::new("Monitor", "Camera 1");
    command.backup = Some("Camera 2".into());
    site.node().client().take(command).unwrap();

    let after = site.resource("receivers", "Monitor");
    let sender_id = &site.resource("senders", "Camera 1")["id"];
    assert_eq!(
        after["subscription"],
        json!({ "active": true, "sender_id": sender_id })
    );
    assert_ne!(after["version"], before["version"]);
    assert_eq!(after["caps"], before["caps"]);
    for document in ["active", "staged"] {
        let leg = &site.get(&format!("{path}/{document}"))["transport_params"][0];
        assert_eq!(leg["mxl_flow_id"], json!(cameras[0].id));
    }
    site.patch(&path, &enable(true)).expect(200);
    assert_eq!(route(&site).feed.backup.unwrap().flow, cameras[1].id);
    assert_ne!(
        site.resource("receivers", "Monitor")["version"],
        after["version"]
    );
}

#[test]
fn a_receiver_waits_for_a_flow_that_no_host_has_yet() {
    let (site, definition) = (Site::new(loopback()), video("Late"));
    let (monitor, path) = site.receiver("Monitor");
    site.patch(&path, &take(definition.id())).expect(200);
    let _camera = Camera::with(&site, &definition, 1);
    site.wait_for_camera(monitor, 1);
}

#[test]
fn what_is_refused_changes_nothing() {
    let site = Site::new(loopback());
    let camera = Camera::start(&site, 1);
    let wide = Definition::video(96, 2, RATE)
        .label("Wide")
        .build()
        .unwrap();
    let wide = Camera::with(&site, &wide, 2);
    let (monitor, path) = site.receiver("Monitor");
    site.patch(&path, &take(camera.id)).expect(200);
    let state = || ["staged", "active"].map(|part| site.get(&format!("{path}/{part}")));
    let before = state();
    let leg = |leg| json!({ "master_enable": false, "transport_params": leg });
    for (request, cause) in [
        (take(wide.id), "96x2"),
        (scheduled(take(wide.id), "relative", "60:0"), "96x2"),
        (take(monitor), "loop"),
        (
            scheduled(enable(false), "relative", "1.5"),
            "seconds:nanoseconds",
        ),
        (leg(json!([{ "mxl_flow_id": "auto" }])), "UUID"),
        (leg(json!([{ "mxl_flow_id": "Camera 1" }])), "UUID"),
        (leg(json!([{ "rtp_enabled": true }])), "rtp_enabled"),
        (leg(json!([{}, {}])), "one leg"),
        (json!({ "master_enable": null }), "boolean"),
        (json!({ "activation": {} }), "mode"),
        (json!({ "receiver_id": null }), "receiver_id"),
        (
            json!({ "transport_file": { "data": "v=0", "type": "application/sdp" } }),
            "file",
        ),
        (json!([false]), "objects"),
    ] {
        let refusal = site.patch(&path, &request).expect(400);
        assert!(
            refusal["error"].as_str().unwrap().contains(cause),
            "{refusal}"
        );
        assert_eq!(state(), before);
    }
    site.wait_for_camera(monitor, 1);
    let sender = site.connection("senders", "Camera 1");
    site.patch(&sender, &take(wide.id)).expect(400);
}

#[test]
fn a_bulk_request_switches_its_receivers_on_one_frame() {
    let site = Site::new(loopback());
    let camera = Camera::start(&site, 1);
    let monitors = ["Left", "Right"].map(|label| site.receiver(label));
    let params = scheduled(take(camera.id), "relative", "3600:0");
    let ids = monitors
        .iter()
        .map(|(_, path)| path[path.len() - 36..].to_owned());
    let ids = ids.chain([FlowId::random().to_string()]);
    let entries = ids
        .map(|id| json!({ "id": id, "params": params }))
        .collect();
    let answer = site.request("POST", &format!("{CONNECTION}/bulk/receivers"), &entries);
    let results = answer.expect(200);
    assert_eq!(
        [0, 1, 2].map(|n| results[n]["code"].clone()),
        [202, 202, 404]
    );
    let routes = site.node().client().network().unwrap().routes;
    assert_eq!(routes[0].scheduled[0], routes[1].scheduled[0]);
}

#[test]
fn a_disabled_sender_reaches_no_other_host_until_it_is_enabled() {
    let far = Site::new(loopback());
    let site = Site::with_peer(loopback(), Some(&far));
    let camera = Camera::start(&far, 1);
    let (monitor, path) = site.receiver("Monitor");
    site.patch(&path, &take(camera.id)).expect(200);
    let reader = site.wait_for_camera(monitor, 1);

    let sender = far.connection("senders", "Camera 1");
    far.patch(&sender, &enable(false)).expect(200);
    assert_eq!(
        far.resource("senders", "Camera 1")["subscription"]["active"],
        false
    );
    eventually("the frames to stop", || {
        let head = reader.head().unwrap();
        head + 50 < RATE.current_index()
    });
    let last = reader.head();
    far.wait_for_camera(camera.id, 1);
    assert_eq!(reader.head(), last);
    assert_eq!(site.get(&format!("{path}/active"))["master_enable"], true);

    far.patch(&sender, &enable(true)).expect(200);
    site.wait_for_camera(monitor, 1);
}
