//! Listeners and dialers over loopback.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use grainline_session::{
    Connection, Dialer, Error, ListenOptions, Listener, Result, Service, Session, TlsIdentity,
    TlsTrust, Token,
};

const WAIT: Duration = Duration::from_secs(60);

struct Server {
    listener: Listener,
    arrivals: mpsc::Receiver<Connection>,
    _service: Service,
}

fn options(token: Option<&str>) -> ListenOptions {
    ListenOptions::new("127.0.0.1:0").token(token.map(|text| Token::new(text).unwrap()))
}

fn serve(options: ListenOptions) -> Server {
    let (listener, (arrived, arrivals)) = (Listener::bind(options).unwrap(), mpsc::channel());
    Server {
        _service: listener.service("test", move |connection| drop(arrived.send(connection))),
        listener,
        arrivals,
    }
}

fn dialer(address: SocketAddr, token: Option<&str>) -> Dialer {
    Dialer::new(address.into()).token(token.map(|text| Token::new(text).unwrap()))
}

fn dial(dialer: &Dialer) -> Result<Connection> {
    dialer.dial("test")?.wait(WAIT).unwrap()
}

fn pair() -> (Connection, Connection) {
    let server = serve(options(None));
    let client = dial(&dialer(server.listener.address(), None)).unwrap();
    (client, server.arrivals.recv_timeout(WAIT).unwrap())
}

#[track_caller]
fn assert_rejected(outcome: Result<Connection>, words: &str) {
    let is_so = matches!(&outcome, Err(Error::Rejected(why)) if why.contains(words));
    assert!(is_so, "{outcome:?}");
}

#[test]
fn the_wire_shows_neither_the_token_nor_a_message() {
    let server = serve(options(Some("sesame")));
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let through = dialer(relay.local_addr().unwrap(), Some("sesame"));
    let dial = through.dial("test").unwrap();
    let near = relay.accept().unwrap().0;
    let far = TcpStream::connect(server.listener.address()).unwrap();
    let copy = |from: &TcpStream, to: &TcpStream| {
        let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
        thread::spawn(move || {
            let (mut seen, mut piece) = (Vec::new(), [0; 4096]);
            while let Ok(length @ 1..) = from.read(&mut piece) {
                seen.extend(&piece[..length]);
                let _ = to.write_all(&piece[..length]);
            }
            let _ = to.shutdown(Shutdown::Write);
            String::from_utf8_lossy(&seen).into_owned()
        })
    };
    let captures = [copy(&near, &far), copy(&far, &near)];
    let client: Session<(), String> = dial.wait(WAIT).unwrap().unwrap().into_session(None);
    let session: Session<String, ()> = server.arrivals.recv().unwrap().into_session(None);
    client.send("headline".into()).unwrap();
    assert_eq!(session.recv_timeout(WAIT).unwrap().unwrap(), "headline");
    drop((client, session));
    for capture in captures.map(|copying| copying.join().unwrap()) {
        assert!(
            capture.len() > 500 && !capture.contains("sesame") && !capture.contains("headline")
        );
    }
}

#[test]
fn ends_with_different_tokens_are_told_why() {
    for (served, presented, words) in [
        (Some("a"), Some("b"), "refused the token"),
        (Some("a"), None, "wants a token"),
        (None, Some("a"), "cannot prove who it is"),
    ] {
        let server = serve(options(served));
        assert_rejected(dial(&dialer(server.listener.address(), presented)), words);
        assert!(server.arrivals.try_recv().is_err());
    }
}

#[test]
fn an_open_port_needs_a_token_or_leave() {
    let refused = Listener::bind(ListenOptions::new("0.0.0.0:0"));
    assert!(matches!(refused, Err(Error::Unguarded(_))));
}

#[test]
fn a_certificate_is_checked_when_there_is_a_trust() {
    let folder = tempfile::tempdir().unwrap();
    let pem = |name: &str, label: &str, der: &[u8]| {
        use base64::Engine;
        let (path, text) = (
            folder.path().join(name),
            base64::prelude::BASE64_STANDARD.encode(der),
        );
        let text = format!("-----BEGIN {label}-----\n{text}\n-----END {label}-----\n");
        std::fs::write(&path, text).unwrap();
        path
    };
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let certificate = pem("cert", "CERTIFICATE", made.cert.der());
    let key = pem("key", "PRIVATE KEY", &made.signing_key.serialize_der());
    let identity = TlsIdentity::from_pem_files(&certificate, key).unwrap();
    let trust = TlsTrust::from_pem_file(&certificate).unwrap();
    let trusting =
        |server: &Server| dialer(server.listener.address(), Some("a")).trust(trust.clone());

    dial(&trusting(&serve(options(Some("a")).tls(identity.clone())))).unwrap();
    dial(&trusting(&serve(options(None).tls(identity.clone())))).unwrap();
    let other_token = serve(options(Some("b")).tls(identity));
    assert_rejected(dial(&trusting(&other_token)), "refused the token");
    assert_rejected(dial(&trusting(&serve(options(Some("a"))))), "--tls-ca");
}

#[test]
fn a_dial_waits_for_its_service_but_not_for_ever() {
    let listener = Listener::bind(options(None)).unwrap();
    let dialer = dialer(listener.address(), None);
    let early = dialer.dial("test").unwrap();
    assert!(early.wait(Duration::from_millis(100)).is_none());
    let service = listener.service("test", drop);
    early.wait(WAIT).unwrap().unwrap();
    drop(service);
    assert!(matches!(dial(&dialer), Err(Error::Unavailable(why)) if why.contains("not offer")));
}

#[test]
fn a_dropped_listener_frees_its_port() {
    let address = serve(options(None)).listener.address();
    Listener::bind(ListenOptions::new(address.to_string())).unwrap();
}

#[test]
fn heartbeats_keep_a_session_and_silence_ends_it() {
    let timeout = Some(Duration::from_secs(1));
    let (near, far) = pair();
    let _far: Session<(), ()> = far.into_session(None);
    let lively: Session<(), ()> = near.into_session(timeout);
    let (near, _silent) = pair();
    let unanswered: Session<(), ()> = near.into_session(timeout);
    let error = unanswered.recv_timeout(WAIT).unwrap_err();
    assert_eq!(error.to_string(), "silent for 1s");
    assert_eq!(
        lively.recv_timeout(Duration::from_millis(500)).unwrap(),
        None
    );
}

#[test]
fn messages_sent_just_before_a_drop_arrive_before_the_end() {
    let (near, far) = pair();
    let near: Session<(), u32> = near.into_session(None);
    (0..500).for_each(|number| near.send(number).unwrap());
    drop(near);
    let far: Session<u32, ()> = far.into_session(None);
    let (heard, hear) = mpsc::channel();
    far.forward(move |message| heard.send(message.ok()).unwrap());
    let messages: Vec<_> = hear.iter().collect();
    assert_eq!(
        messages,
        (0..500).map(Some).chain([None]).collect::<Vec<_>>()
    );
}

#[test]
fn a_connection_becomes_a_bare_stream() {
    let ends = <[_; 2]>::from(pair()).map(|end| end.into_parts().unwrap());
    let [(mut near, mut sending), (mut far, mut receiving)] = ends;
    sending.writer().write_all(b"media").unwrap();
    sending.write_tls(&mut near).unwrap();
    far.set_nonblocking(false).unwrap();
    receiving.read_tls(&mut far).unwrap();
    receiving.process_new_packets().unwrap();
    let mut media = [0; 5];
    receiving.reader().read_exact(&mut media).unwrap();
    assert_eq!(&media, b"media");
}

#[test]
fn older_peers_are_told_to_upgrade() {
    let server = serve(options(None));
    let mut old = TcpStream::connect(server.listener.address()).unwrap();
    old.write_all(b"GET /v1/session HTTP/1.1\r\n\r\n").unwrap();
    let mut answer = Vec::new();
    let _ = old.read_to_end(&mut answer);
    assert!(String::from_utf8_lossy(&answer).contains("must be upgraded"));

    let old = TcpListener::bind("127.0.0.1:0").unwrap();
    let dial = dialer(old.local_addr().unwrap(), None)
        .dial("test")
        .unwrap();
    let mut socket = old.accept().unwrap().0;
    socket
        .write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        .unwrap();
    assert_rejected(dial.wait(WAIT).unwrap(), "upgrade both ends");
}

#[test]
fn silent_strangers_are_bounded_and_then_closed() {
    let server = serve(options(Some("a")));
    let address = server.listener.address();
    let strangers: Vec<_> = (0..129)
        .map(|_| TcpStream::connect(address).unwrap())
        .collect();
    let elsewhere = dialer(address, Some("a")).bind([127, 0, 0, 2].into());
    dial(&elsewhere).unwrap();
    for mut stranger in strangers.into_iter().rev() {
        stranger.set_read_timeout(Some(WAIT)).unwrap();
        assert_eq!(stranger.read(&mut [0]).unwrap(), 0);
    }
    dial(&dialer(address, Some("a"))).unwrap();
}
