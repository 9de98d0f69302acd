//! The HTTP API: what it tells, and what it refuses.

use std::io::Write;

use grainline::{Definition, Rate};
use grainline_mirror::TransferState;
use grainline_session::{Dialer, Session};
use grainline_test_support::{DEADLINE, eventually, eventually_some};
use serde_json::{Value, json};

use crate::support::{PATIENT, Producer, Replication, Watcher, http, rig, video};

#[test]
fn both_ends_list_flows_links_and_metrics() {
    let (source, target, flow) = (rig(), rig(), video());
    let _producer = Producer::start(&source, [&flow]);
    let server = source.serve();
    let puller = target.pull(&server.address, &["--all", PATIENT[0], PATIENT[1]]);
    assert_eq!(
        server.get(&format!("/v1/flows/{}", flow.id())).body,
        flow.json()
    );
    for end in [&server, &puller] {
        let status = end.flow_where(flow.id(), "media", |flow| flow.totals.grains > 3);
        assert_eq!(
            (status.label.as_str(), status.path.as_deref()),
            (flow.label(), Some("direct"))
        );
        let link = end.link_where("the clock offset", |link| link.clock_offset_ns.is_some());
        assert!(
            link.clock_offset_ns.unwrap().unsigned_abs() <= link.round_trip_ns.unwrap(),
            "one clock: {link:?}"
        );

        let listed = &end.get("/v1/flows").json()["flows"][0];
        assert_eq!(
            [&listed["id"], &listed["media_type"], &listed["rate"]],
            [&flow.id().to_string(), "video/v210", "50/1"]
        );
        assert_eq!(end.get("/").json()["protocol"], 2);
        assert_eq!(
            [end.get("/healthz").status, end.get("/readyz").status],
            [200, 200]
        );
        let metrics = end.get("/metrics").body;
        for name in [
            "bytes_total",
            "grains_total",
            "losses_total",
            "reconnects_total",
            "clock_offset_seconds",
            "link_up",
        ] {
            assert!(
                metrics.contains(&format!("\ngrainline_{name}{{peer=")),
                "no {name} in {metrics}"
            );
        }
    }
    assert!(
        puller
            .get("/metrics")
            .body
            .contains("grainline_latency_seconds_bucket{le=\"+Inf\"")
    );
}

#[test]
fn a_label_stays_text() {
    let label = "../x\"} 1\nforged 1\x1b[2J";
    let (source, target) = (rig(), rig());
    let flow = Definition::video(96, 30, Rate::hz(50))
        .label(label)
        .group("g", "r")
        .build()
        .unwrap();
    let _producer = Producer::start(&source, [&flow]);
    let server = source.serve();
    let mut puller = target.pull(&server.address, &["--all"]);
    assert_eq!(
        puller.flow_in(flow.id(), TransferState::Flowing).label,
        label
    );
    assert!(
        puller
            .process
            .wait_for_stderr("replicating")
            .contains(r"\nforged 1\u{1b}[2J")
    );
    let metrics = puller.get("/metrics").body;
    assert!(
        metrics
            .lines()
            .all(|line| line.starts_with("# ") || line.starts_with("grainline_")),
        "{metrics}"
    );
    assert_eq!(target.domain.entries(), [format!("{}.mxl-flow", flow.id())]);
}

#[test]
fn bad_requests_are_refused_and_media_flows_on() {
    let (source, target, flow) = (rig(), rig(), video());
    let _producer = Producer::start(&source, [&flow]);
    let server = source.serve();
    let _puller = target.pull(&server.address, &["--all"]);
    let replica = Watcher::open(&target, flow.id());
    let mut slow = http::connect(&server.address);
    slow.write_all(b"GET /healthz HTTP/1.1\r\nhost").unwrap();

    let status = |request: &str| http::send(&server.address, request).status;
    assert_eq!(status("\x03\x01 nonsense\r\n\r\n"), 400);
    assert_eq!(
        status(&format!(
            "GET / HTTP/1.1\r\nx: {}\r\n\r\n",
            "a".repeat(40_000)
        )),
        431
    );
    assert_eq!(
        status("POST /v1/flows HTTP/1.1\r\ncontent-length: 9999999999\r\n\r\n"),
        413
    );
    assert_eq!(
        status("GET / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n"),
        413
    );
    assert_eq!(
        status("DELETE /v1/flows HTTP/1.1\r\nconnection: close\r\n\r\n"),
        405
    );
    assert_eq!(server.get("/v2/flows").status, 404);
    assert_eq!(server.get("/v1/flows/../options.json").status, 400);
    assert_eq!(
        server.get(&format!("/v1/flows/{}", video().id())).status,
        404
    );
    let timeless = json!({"type": "subscribe", "selection": {"all": true}, "tag": 0,
        "timeout": {"secs": 0, "nanos": 0}, "media": {}});
    for message in [json!("subscribe"), json!({"type": "invite"}), timeless] {
        let dial = Dialer::new(server.address.parse().unwrap()).dial("replication/2");
        let connection = dial.unwrap().wait(DEADLINE).unwrap().unwrap();
        let session: Session<Value, Value> = connection.into_session(None);
        session.send(message).unwrap();
        assert!(session.recv_timeout(DEADLINE).is_err());
    }
    assert_eq!(http::read_answer(&mut slow).status, 0);
    replica.sees_fresh_media();
}

#[test]
fn too_many_requests_or_connections_are_refused_with_a_few_lines_of_log() {
    let host = rig();
    let server = host.serve();
    let flood = "GET /v1/flows HTTP/1.1\r\n\r\n".repeat(400)
        + "GET / HTTP/1.1\r\nconnection: close\r\n\r\n";
    eventually("a refusal", || {
        http::send(&server.address, &flood)
            .body
            .contains("429 Too Many Requests")
    });
    assert_eq!(server.get("/healthz").status, 200);

    let held = eventually_some("a refusal", || {
        let held: Vec<_> = (0..128).map(|_| http::connect(&server.address)).collect();
        (server.get("/v1/flows").status == 503).then_some(held)
    });
    drop(held);
    eventually("service again", || server.get("/v1/flows").status == 200);
    assert!(
        server.process.stderr().lines().count() <= 15,
        "{}",
        server.process.stderr()
    );
}
