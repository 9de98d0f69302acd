//! What the Node API shows, and what outlasts a restart.

use std::fs;
use std::mem::discriminant;

use grainline::{Definition, FlowId, Interlace, PixelFormat, Rate, WriterOptions};
use grainline_node::Take;
use grainline_test_support::eventually;
use serde_json::{Value, json};

use crate::support::*;

const COLLECTIONS: [&str; 5] = ["devices", "sources", "flows", "senders", "receivers"];

fn each(site: &Site, collection: &str, pointer: &str) -> Vec<Value> {
    let all = site.get(&format!("{NODE}/{collection}"));
    let part = |one: &Value| one.pointer(pointer).unwrap().clone();
    all.as_array().unwrap().iter().map(part).collect()
}

#[test]
fn flows_of_registered_media_types_come_and_go_as_senders() {
    let site = Site::new(loopback());
    let picture = || Definition::video(48, 4, Rate::hz(25));
    let audio = || Definition::audio(3, Rate::hz(48_000));
    let writers = [
        picture().pixel_format(PixelFormat::Nv12),
        audio().bit_depth(64),
        Definition::opaque(100, RATE),
        picture()
            .interlace(Interlace::TopFieldFirst)
            .label("Fields"),
        picture().pixel_format(PixelFormat::V210a).label("Key"),
        audio().label("\"Sound\" <b>\u{1b}"),
        Definition::ancillary(RATE).label("Captions"),
    ]
    .map(|builder| builder.group("Studio", "same role").build().unwrap())
    .map(|definition| {
        site.domain
            .writer(&definition, &WriterOptions::new())
            .unwrap()
    });

    assert_eq!(
        site.resource("flows", "Captions")["format"],
        "urn:x-nmos:format:data"
    );
    let fields = site.resource("flows", "Fields");
    assert_eq!(
        fields["grain_rate"],
        json!({ "numerator": 25, "denominator": 1 })
    );
    assert_eq!(fields["frame_height"], 4);
    assert_eq!(site.resource("flows", "Key")["components"][3]["name"], "A");
    let sound = site.resource("sources", "\"Sound\" <b>\u{1b}");
    assert_eq!(sound["channels"].as_array().unwrap().len(), 3);
    let hints = each(&site, "senders", "/tags/urn:x-nmos:tag:grouphint~1v1.0/0");
    assert_eq!(hints.len(), 4);
    assert_eq!(
        hints
            .iter()
            .filter(|hint| *hint == "Studio:same role")
            .count(),
        1
    );
    assert_eq!(
        each(&site, "devices", "/senders"),
        [json!(each(&site, "senders", "/id"))]
    );

    drop(writers);
    eventually("the Senders to go", || {
        (COLLECTIONS[1..].iter()).all(|name| each(&site, name, "/id").is_empty())
    });
}

#[test]
fn ids_and_connections_outlast_a_restart_that_empties_the_domain() {
    let (mut site, definition) = (Site::new(loopback()), video("Camera 1"));
    let camera = Camera::with(&site, &definition, 1);
    let (monitor, path) = site.receiver("Monitor");
    let mut request = take(camera.id);
    request["sender_id"] = json!(FlowId::random());
    site.patch(&path, &request).expect(200);
    let sender = site.connection("senders", "Camera 1");
    site.patch(&sender, &enable(false)).expect(200);
    let domain_file = site.domain.path().join("domain_def.json");
    let state = |site: &Site| {
        site.resource("receivers", "Monitor");
        let domain: Value = serde_json::from_slice(&fs::read(&domain_file).unwrap()).unwrap();
        let leg = &site.get(&format!("{path}/active"))["transport_params"][0];
        assert_eq!(leg["mxl_domain_id"], domain["id"]);
        let ids = COLLECTIONS.map(|name| each(site, name, "/id"));
        let subscriptions = ["senders", "receivers"].map(|name| each(site, name, "/subscription"));
        (domain, leg.clone(), ids, subscriptions)
    };
    let before = state(&site);

    drop(camera);
    fs::remove_file(&domain_file).unwrap();
    site.restart(loopback(), None);
    let _camera = Camera::with(&site, &definition, 1);
    assert_eq!(state(&site), before);
    site.wait_for_camera(monitor, 1);
}

#[test]
fn a_domain_keeps_the_definition_that_it_has() {
    let mut site = Site::new(loopback());
    let _camera = Camera::start(&site, 1);
    let (path, id) = (site.domain.path().join("domain_def.json"), FlowId::random());
    let upper_case = id.to_string().to_uppercase();
    let text = format!("\u{feff}{{\r\n\"id\": \"{upper_case}\", \"label\": \"Régie\"}}\r\n");
    let utf16 = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in [text.as_bytes(), &utf16] {
        fs::write(&path, bytes).unwrap();
        site.start_nmos(loopback()).unwrap();
        site.resource("devices", "Régie");
        let constraints = site.get(&(site.connection("senders", "Camera 1") + "/constraints"));
        assert_eq!(constraints[0]["mxl_domain_id"]["enum"], json!([id]));
        assert_eq!(fs::read(&path).unwrap(), bytes);
    }
    for file in [path, site.state.path().join("nmos.json")] {
        fs::write(&file, "{\"id\": ").unwrap();
        let error = site.start_nmos(loopback()).unwrap_err().to_string();
        assert!(error.contains(file.to_str().unwrap()), "{error}");
        assert_eq!(fs::read(&file).unwrap(), b"{\"id\": ");
    }
}

#[test]
fn generated_definitions_have_the_keys_of_an_nmos_flow() {
    let site = Site::new(loopback());
    let camera = Camera::start(&site, 1);
    let routes = site.node().client().take(Take::new("Monitor", camera.id));
    let shown = site.resource("flows", "Camera 1");
    let [source, destination] = [camera.id, routes.unwrap()[0].destination].map(|id| {
        let definition = site.domain.definition(id).unwrap();
        for (key, value) in shown.as_object().unwrap() {
            let written = definition.get(key).unwrap_or_else(|| panic!("no {key}"));
            assert_eq!(discriminant(written), discriminant(value), "{key}");
        }
        let source_id = definition.get("source_id").unwrap().as_str().unwrap();
        source_id.parse::<FlowId>().unwrap()
    });
    assert_ne!(source, destination);
}
