//! Routes through the control API.

use std::io::{Read, Write};
use std::net::TcpStream;

use grainline_node::OnAir;
use grainline_test_support::eventually;
use serde_json::Value;

use crate::support::{Camera, Health, Site, Viewer, video};

fn send(site: &Site, request: &str, header: &str, body: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(&site.address).unwrap();
    let length = body.len();
    let head = format!("host: x\r\nconnection: close\r\n{header}\r\ncontent-length: {length}");
    (stream.write_all(format!("{request} HTTP/1.1\r\n{head}\r\n\r\n{body}").as_bytes())).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    let body = answer.split_once("\r\n\r\n").unwrap().1;
    (answer[9..12].parse().unwrap(), body.into())
}

#[test]
fn the_token_changes_routes_and_the_monitor_token_only_shows_them() {
    let mut site = Site::new("gallery");
    site.rig.save("token", "main");
    site.rig.save("monitor", "monitor");
    site.start("--monitor-token-file monitor");
    let [main, _spare] = [1, 2].map(|seed| Camera::start(&site, seed, &[video(&seed.to_string())]));
    let with = |token: &str, request: &str, body: &str| {
        send(
            &site,
            request,
            &format!("authorization: Bearer {token}"),
            body,
        )
    };
    let (path, take) = (
        "/v1/routes/My%20%22Out%22",
        r#"{"source": "1", "backup": "2"}"#,
    );
    let (put, delete) = (format!("PUT {path}"), format!("DELETE {path}"));
    let (status, body) = with("main", &put, take);
    assert_eq!(status, 200, "{body}");
    let route = &serde_json::from_str::<Value>(&body).unwrap()["routes"][0];
    let out = route["destination"].as_str().unwrap().parse().unwrap();
    let viewer = Viewer::start(&site, out);
    viewer.shows(1);

    let definition = video("Other");
    for (token, request, body, expected) in [
        ("monitor", &*put, r#"{"source": "2"}"#, 403),
        ("monitor", &delete, "", 403),
        ("monitor", "POST /v1/routes", definition.json(), 403),
        ("wrong", "GET /v1/routes", "", 401),
        ("monitor", "GET /v1/network", "", 200),
        ("monitor", "GET /v1/reports", "", 200),
        ("main", &put, r#"{"sorce": "2"}"#, 400),
        ("main", &put, "", 400),
        ("main", &put, r#"{"source": "3"}"#, 404),
        ("main", &put, r#"{"source": "My \"Out\""}"#, 409),
        ("main", "PATCH /v1/routes", "", 405),
        ("main", "POST /v1/routes", definition.json(), 200),
    ] {
        assert_eq!(
            with(token, request, body).0,
            expected,
            "{token} {request} {body}"
        );
    }
    main.set(Health::Frozen);
    site.route_where("My \"Out\"", |route| route.status.on_air == OnAir::Backup);
    let labels = format!(r#"destination="{out}",label="My \"Out\"",input="backup""#);
    eventually("the metrics to say what is on air", || {
        let metrics = with("monitor", "GET /metrics", "").1;
        metrics.contains(&format!("grainline_route_on_air{{{labels}}} 1"))
    });
    assert_eq!(with("main", &delete, "").0, 200);
    assert!(
        !with("monitor", "GET /v1/routes", "")
            .1
            .contains(&out.to_string())
    );
}

#[test]
fn without_a_token_changes_take_no_auth_and_come_from_no_web_page() {
    let (mut site, definition) = (Site::new("gallery"), video("Out"));
    for (option, header, expected) in [
        ("", "accept: */*", 403),
        ("--no-auth", "origin: http://example.test", 403),
        ("--no-auth", "accept: */*", 200),
    ] {
        let node = format!("node --listen 127.0.0.1:0 --routes routes.json {option}");
        site.start_as(&mut site.rig.command(&node));
        let answer = send(&site, "POST /v1/routes", header, definition.json());
        assert_eq!(answer.0, expected, "{option} {header}");
    }
}
