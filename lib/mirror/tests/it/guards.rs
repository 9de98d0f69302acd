//! Tokens, TLS, addresses, and settings that must be refused.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use grainline_mirror::LinkState;
use grainline_test_support::{Process, eventually, grainline, run};

use crate::recovery::own_address;
use crate::support::{
    End, Producer, Replication, Watcher, http, pull_command, rig, serve_command, video,
};

const SECRET: &str = "c0ffee-s3cret";

fn file(directory: &Path, name: &str, text: &str) -> String {
    std::fs::write(directory.join(name), text).unwrap();
    directory.join(name).to_str().unwrap().to_owned()
}

#[test]
fn an_open_address_needs_a_token_or_consent() {
    let host = rig();
    for address in ["0.0.0.0:0", "[::]:0"] {
        run(&mut serve_command(&host, address)).failure_with("--no-auth");
    }
    run(pull_command(&host, "127.0.0.1:1").args(["--all", "--listen", "0.0.0.0:0"]))
        .failure_with("--token-file");
    assert!(
        run(grainline().args(["serve", "--help"]))
            .text()
            .contains("127.0.0.1:7440")
    );
}

#[test]
fn a_token_guards_all_but_the_probes_and_stays_out_of_logs() {
    let (source, target, flow, files) = (rig(), rig(), video(), tempfile::tempdir().unwrap());
    let with_newline = file(files.path(), "a", &format!("{SECRET}  \r\n"));
    let (bare, wrong) = (
        file(files.path(), "b", SECRET),
        file(files.path(), "c", "s3cret-but-wrong"),
    );
    let _producer = Producer::start(&source, [&flow]);
    let server = End::start(
        serve_command(&source, "127.0.0.1:0")
            .args(["--token-file", &with_newline])
            .env("MXL_LOG_LEVEL", "trace"),
    );

    let pull = || {
        let mut command = pull_command(&target, &server.address);
        command.arg("--all").env("MXL_LOG_LEVEL", "trace");
        command
    };
    run(&mut pull()).failure_with("wants a token");
    let refused = run(pull().args(["--token-file", &wrong])).failure_with("refused the token");
    assert_eq!(target.domain.entries(), [""; 0]);
    let puller = End::start(pull().args(["--token-file", &bare, "--listen", "127.0.0.1:0"]));
    Watcher::open(&target, flow.id()).sees_fresh_media();

    let mut shown = refused.stderr;
    for end in [&server, &puller] {
        assert_eq!(end.get("/healthz").status, 200);
        assert_ne!(end.get("/readyz").status, 401);
        for path in ["/", "/v1/flows", "/v1/links", "/metrics"] {
            assert_eq!(end.get(&format!("{path}?token={SECRET}")).status, 401);
            let answer = http::get_with(
                &end.address,
                path,
                &format!("authorization: Bearer {SECRET}\r\n"),
            );
            assert_eq!(answer.status, 200);
            shown += &answer.body;
        }
        shown += &(end.process.stderr() + &end.process.stdout());
    }
    assert!(
        !shown.contains("s3cret") && !shown.contains("secret") && !shown.contains("key"),
        "{shown}"
    );
}

#[test]
fn the_command_makes_tokens_and_the_monitors_opens_no_media() {
    let (source, target) = (rig(), rig());
    for name in ["main", "monitor"] {
        source.run(&format!("token {name}")).success();
    }
    let monitor = String::from_utf8(source.load("monitor")).unwrap();
    assert!(monitor.trim().len() == 64 && source.load("main") != monitor.as_bytes());
    let mode = source.path("main").metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    source.run("token monitor").failure_with("exists");
    assert_eq!(source.load("monitor"), monitor.as_bytes());
    assert_eq!(source.run("token -").success().stdout.len(), 65);

    let serve = "serve --listen 127.0.0.1:0 --token-file main --monitor-token-file";
    (source.run(&format!("{serve} main"))).failure_with("must differ");
    let server = End::start(&mut source.command(&format!("{serve} monitor")));
    let header = format!("authorization: Bearer {}\r\n", monitor.trim());
    for path in ["/v1/links", "/v1/flows", "/metrics"] {
        assert_eq!(http::get_with(&server.address, path, &header).status, 200);
        assert_eq!(server.get(path).status, 401);
    }
    target.save("monitor", monitor);
    let pull = format!("pull {} --all --token-file monitor", server.address);
    target.run(&pull).failure_with("refused the token");
}

#[test]
fn an_older_peer_is_told_to_upgrade_in_both_directions() {
    let host = rig();
    host.save("token", SECRET);
    let server = End::start(&mut host.command("serve --listen 127.0.0.1:0 --token-file token"));
    let upgrade = "connection: upgrade\r\nupgrade: grainline/1\r\n";
    let answer = http::get_with(&server.address, "/v1/session", upgrade);
    assert_eq!(answer.status, 426);
    assert!(answer.body.contains("upgrade the puller"));

    // An older server takes a TLS handshake for a malformed request.
    let old = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut puller = host.spawn(&format!("pull {} --all", old.local_addr().unwrap()));
    let (mut connection, _) = old.accept().unwrap();
    let refusal = b"HTTP/1.1 400 Bad Request\r\ncontent-length: 0\r\n\r\n";
    connection.write_all(refusal).unwrap();
    puller.wait().failure_with("upgrade");
}

/// Makes an authority, and a certificate for 127.0.0.1 that it signed.
fn certify(directory: &Path) -> [String; 3] {
    let request = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    for rest in [
        "-subj /CN=authority -keyout ca.key -out ca.pem",
        "-subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ] {
        run(Command::new("openssl")
            .args(request.split(' '))
            .args(rest.split(' '))
            .current_dir(directory))
        .success();
    }
    ["ca.pem", "server.pem", "server.key"]
        .map(|name| directory.join(name).to_str().unwrap().to_owned())
}

#[test]
fn tls_is_spoken_and_checked() {
    let (source, target, flow) = (rig(), rig(), video());
    let directories = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [[ca, certificate, key], [other_ca, _, other_key]] =
        directories.each_ref().map(|d| certify(d.path()));
    let serve = |key: &str| {
        let mut command = serve_command(&source, "127.0.0.1:0");
        command.args(["--tls-cert", &certificate, "--tls-key", key]);
        command
    };
    run(&mut serve(&other_key)).failure_with("TLS certificate and key");
    run(&mut serve(&ca)).failure_with("TLS private key");
    let _producer = Producer::start(&source, [&flow]);
    let server = End::start(&mut serve(&key));
    let url = format!("https://{}", server.address);

    let pull =
        |source: &str, trust: &[&str]| run(pull_command(&target, source).arg("--all").args(trust));
    pull(&url, &["--tls-ca", &other_ca]).failure_with("certificate is not accepted");
    pull(&url.replace("127.0.0.1", "localhost"), &["--tls-ca", &ca])
        .failure_with("must name localhost");
    let plain = source.serve();
    pull(&plain.address, &["--tls-ca", &ca]).failure_with("--tls-cert");

    let _puller = Process::spawn(
        pull_command(&target, &url)
            .arg("--all")
            .env("SSL_CERT_FILE", &ca),
    );
    Watcher::open(&target, flow.id()).sees_fresh_media();
    let listed = run(Command::new("curl").args([
        "-sSf",
        "--noproxy",
        "*",
        "--cacert",
        &ca,
        &format!("{url}/v1/flows"),
    ]));
    assert!(listed.success().text().contains(&flow.id().to_string()));
}

#[test]
fn media_arrives_at_the_advertised_address_and_port_and_strangers_are_turned_away() {
    let (source, target, flow) = (rig(), rig(), video());
    let _producer = Producer::start(&source, [&flow]);
    let server = source.serve();
    let host = own_address().replace(":0", "");
    let _taken = TcpListener::bind((host.as_str(), 27_500)).unwrap();
    let arguments = [
        "--all",
        "--provider",
        "tcp",
        "--advertise",
        &host,
        "--ports",
        "27500-27501",
        "--timeout",
        "60",
    ];
    let puller = target.pull(&server.address, &arguments);
    let replica = Watcher::open(&target, flow.id());

    let sockets = run(Command::new("ss").args(["-Htn", "src", &format!("{host}:27501")]));
    assert!(sockets.success().text().contains("ESTAB"));
    if let Ok(mut stranger) = TcpStream::connect((host.as_str(), 27_501)) {
        let _ = stranger.write_all(&[3; 64]);
    }
    replica.sees_fresh_media();
    assert_eq!(puller.link_in(LinkState::Up).reconnects, 0);
}

#[test]
fn bad_settings_get_a_clear_error_and_leave_nothing() {
    let (host, files) = (rig(), tempfile::tempdir().unwrap());
    let empty = file(files.path(), "empty", "\n");
    for (arguments, complaint) in [
        (&[][..], "--all"),
        (&["5fbec3b1-1b0f-417d-9059-8b94a47197e"], "is no UUID"),
        (&["--all", "--lanes", "0"], "lanes"),
        (&["--all", "--provider", "smoke"], "verbs"),
        (&["--all", "--dscp", "64"], "--dscp"),
        (&["--all", "--max-rate", "100MB/s"], "bits a second"),
        (
            &["--all", "--monitor-token-file", &empty],
            "is for --listen",
        ),
        (&["--all", "--payload", "absent"], "absent"),
        (&["--all", "--ports", "9-1"], "--ports"),
        (&["--all", "--grace", "NaN"], "--grace"),
        (&["--all", "--timeout", "0"], "timeout"),
        (&["--all", "--token-file", &empty], "is empty"),
        (&["--all", "--token-file", "/absent"], "/absent"),
        (&["--all", "--tls-ca", &empty], "no PEM certificate"),
    ] {
        run(pull_command(&host, "127.0.0.1:1").args(arguments)).failure_with(complaint);
    }
    run(grainline().args(["serve", "--domain", "/absent"])).failure_with("/absent");
    run(serve_command(&host, "127.0.0.1:0")
        .args(["--provider", "tcp"])
        .env("GRAINLINE_LIBFABRIC", "/absent"))
    .failure_with("libfabric");
    let server = host.serve();
    run(pull_command(&host, &server.address).arg("--all")).failure_with("both the source and");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    run(&mut serve_command(
        &host,
        &taken.local_addr().unwrap().to_string(),
    ))
    .failure_with("in use");
    assert_eq!(host.domain.entries(), [""; 0]);
}

#[test]
fn past_the_limit_on_requests_a_right_token_is_refused_like_a_wrong_one() {
    let host = rig();
    host.save("token", SECRET);
    let server = End::start(&mut host.command("serve --listen 127.0.0.1:0 --token-file token"));
    let get = |token| format!("GET / HTTP/1.1\r\nauthorization: Bearer {token}\r\n");
    let requests = (get("wrong") + "\r\n").repeat(400) + &get(SECRET) + "connection: close\r\n\r\n";
    eventually("a refusal of the right token", || {
        !(http::send(&server.address, &requests).body).contains("200 OK")
    });
}
