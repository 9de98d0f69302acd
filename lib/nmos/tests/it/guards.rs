//! Who may not change a route, and how much anyone may send.

use grainline_nmos::{Error, NmosOptions};
use grainline_test_support::network::Host;
use serde_json::json;

use crate::support::*;

#[test]
fn beyond_loopback_it_does_not_start_unguarded() {
    let mut site = Site::new(loopback());
    let outcome = site.start_nmos(NmosOptions::new("0.0.0.0:0"));
    assert!(matches!(outcome, Err(Error::Unguarded(_))), "{outcome:?}");
}

#[test]
fn only_pages_of_a_listed_site_get_through() {
    let mut options = loopback();
    options.origins = vec!["http://desk.example:8010/admin/".parse().unwrap()];
    let site = Site::new(options);
    let camera = Camera::start(&site, 1);
    let (_, path) = site.receiver("Monitor");
    let (staged, bulk) = (
        format!("{path}/staged"),
        format!("{CONNECTION}/bulk/receivers"),
    );
    let entries = json!([{ "id": path[path.len() - 36..], "params": take(camera.id) }]).to_string();
    let send = |method, path: &str, headers: &[&str]| {
        let body = if method == "POST" { &entries[..] } else { "" };
        http(site.address(), method, path, headers, body)
    };
    let (json, allow) = (
        "Content-Type: application/json",
        "access-control-allow-origin",
    );
    for headers in [
        &["Origin: http://other.example", json][..],
        &["Origin: http://desk.example", json],
        // A form in a sandboxed frame, which a browser sends without asking.
        &["Origin: null", "Content-Type: text/plain; application/json"],
        // Pages whose own name leads here.
        &["Origin: null", "Host: other.local", json],
        &["Host: other.example", json],
    ] {
        let answer = send("POST", &bulk, headers);
        assert_eq!(
            (answer.status, answer.header(allow)),
            (403, None),
            "{headers:?}"
        );
    }
    assert_eq!(
        send("OPTIONS", &staged, &["Origin: http://other.example"]).status,
        403
    );
    let asked = send("OPTIONS", &staged, &["Origin: null"]);
    assert_eq!(asked.header(allow), Some("https://no-page.invalid"));
    let is_enabled = || site.get(&format!("{path}/active"))["master_enable"] == true;
    assert!(!is_enabled());

    let answer = send("POST", &bulk, &["Origin: http://desk.example:8010", json]);
    assert_eq!(answer.header(allow), Some("http://desk.example:8010"));
    assert!(is_enabled());
}

#[test]
fn requests_past_the_limits_are_refused() {
    let site = Site::new(loopback());
    let bulk = format!("{CONNECTION}/bulk/senders");
    let post = |body: String| http(site.address(), "POST", &bulk, &[], &body).status;
    let entries = |count| json!(vec![json!({ "id": "", "params": {} }); count]).to_string();
    assert_eq!([post(entries(1000)), post(entries(1001))], [200, 413]);
    assert_eq!(post(" ".repeat(1 << 20) + "[]"), 413);
    assert_eq!(post(format!("[{{\"params\":{}", "[".repeat(100_000))), 400);
}

#[test]
#[ignore = "needs root"]
fn needs_root_only_the_allowed_network_is_answered() {
    let [host, controller, stranger] = [(); 3].map(|()| Host::new());
    host.join(&stranger, "office", "10.8.0");
    host.join(&controller, "control", "10.9.0");
    let mut options = NmosOptions::new("0.0.0.0:8080");
    options.allow = vec!["10.9.0.0/24".parse().unwrap()];
    let _site = host.run(|| Site::new(options));
    let ask = |to: &str| http(to.parse().unwrap(), "GET", &format!("{NODE}/self"), &[], "");
    stranger.run(|| ask("10.8.0.1:8080")).expect(403);
    let node = controller.run(|| ask("10.9.0.1:8080")).expect(200);
    assert_eq!(node["href"], "http://10.9.0.1:8080/");
}
