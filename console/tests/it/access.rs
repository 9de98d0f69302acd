//! Who is let in, and what bad requests get.

use serde_json::json;

use crate::http::request;
use crate::support::Site;

#[test]
fn a_key_works_once_and_only_its_credential_opens_the_api() {
    let site = Site::new("studio");
    let mut console = site.console("");
    let (key, address) = (console.key(), console.address.clone());
    let post =
        |name, headers: &[&str]| request(&address, &format!("POST /api/{name}"), headers, "0");
    for name in ["session", "facility", "flow", "previews", "take", "undo"] {
        for headers in [
            &[][..],
            &["Authorization: Bearer "],
            &["Authorization: Bearer 0"],
        ] {
            assert_eq!(post(name, headers).status, 401, "{name} {headers:?}");
        }
    }
    assert_eq!(post("facility", &[&key]).status, 401);

    let session = post("session", &[&key]);
    assert!(!session.head.contains("cookie"), "{}", session.head);
    let secret = session.json().as_str().unwrap().to_owned();
    let credential = format!("Authorization: Bearer {secret}");
    assert_eq!(post("facility", &[&credential]).status, 200);
    assert_eq!(post("session", &[&key]).status, 401);
    assert_eq!(post("session", &[&credential]).status, 401);
    assert_eq!(post("session", &[&console.key()]).status, 200);
    assert!(!(console.process.stdout() + &console.process.stderr()).contains(&secret));

    let another = site.console("");
    let elsewhere = request(&another.address, "POST /api/facility", &[&credential], "0");
    assert_eq!(elsewhere.status, 401);
}

#[test]
fn other_sites_are_refused_even_with_a_key() {
    let site = Site::new("studio");
    let mut console = site.console("");
    let (key, address) = (console.key(), &console.address);
    let port = address.rsplit(':').next().unwrap();
    for header in [
        "Origin: https://example.org".into(),
        "Origin: null".into(),
        "Origin: http://127.0.0.1:1".into(),
        format!("Origin: https://{address}"),
        format!("Host: example.org:{port}"),
        format!("Host: localhost.example.org:{port}"),
    ] {
        for line in ["GET /", "OPTIONS /api/take", "POST /api/session"] {
            let answer = request(address, line, &[&header, &key], "");
            assert_eq!(answer.status, 403, "{line} with {header}");
            assert!(!answer.head.contains("access-control"));
        }
    }
    let tunnel = [
        "Host: localhost:8000",
        "Origin: http://localhost:8000",
        &key,
    ];
    assert_eq!(
        request(address, "POST /api/session", &tunnel, "").status,
        200
    );
    let page = request(address, "GET /", &[], "");
    for rule in ["default-src 'none'", "frame-ancestors 'none'", "nosniff"] {
        assert!(page.head.contains(rule), "{}", page.head);
    }
    assert!(address.starts_with("127.0.0.1:"));
}

#[test]
fn every_file_of_the_page_is_embedded_and_no_other_is_served() {
    let site = Site::new("studio");
    let console = site.console("");
    let get = |path: &str| request(&console.address, &format!("GET /{path}"), &[], "");
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/page")).unwrap() {
        let file = file.unwrap();
        let served = get(file.file_name().to_str().unwrap());
        assert_eq!(served.body, std::fs::read_to_string(file.path()).unwrap());
    }
    for path in ["../Cargo.toml", "token", "api/facility"] {
        assert_eq!(get(path).status, 404, "{path}");
    }
}

#[test]
fn bad_calls_and_arguments_are_told_why() {
    let site = Site::new("studio");
    let console = site.console("").signed_in();
    let id = grainline::FlowId::random();
    let many = json!({"host": "", "flows": vec![json!({ "id": id }); 65]});
    for (name, body, reason) in [
        ("nonesuch", json!(null), "no call"),
        (
            "take",
            json!({ "source": id }),
            "missing field `destination`",
        ),
        (
            "take",
            json!({"source": id, "destination": id}),
            "grainline node",
        ),
        ("undo", json!(id), "no longer the last take"),
        ("flow", json!({"host": "", "id": id}), "has ended"),
        ("previews", many, "at most 64"),
        ("flow", json!("x".repeat(65 << 10)), "64 KiB"),
    ] {
        let refusal = console.call(name, body).unwrap_err();
        assert!(refusal.contains(reason), "{name}: {refusal}");
    }
    let port = console.address.rsplit(':').next().unwrap();
    (site.rig.run(&format!("console --port {port}"))).failure_with("another --port");
}
