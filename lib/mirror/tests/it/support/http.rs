//! Just enough of an HTTP client to send what a proper one would not.

use std::io::{Read, Write};
use std::net::TcpStream;

use grainline_test_support::DEADLINE;

pub struct Answer {
    pub status: u16,
    pub body: String,
}

impl Answer {
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("not JSON: {}", self.body))
    }
}

pub fn connect(address: &str) -> TcpStream {
    let stream = TcpStream::connect(address).expect("connecting to the API");
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream
}

/// `headers` are whole lines.
pub fn get_with(address: &str, path: &str, headers: &str) -> Answer {
    send(
        address,
        format!("GET {path} HTTP/1.1\r\nhost: x\r\nconnection: close\r\n{headers}\r\n"),
    )
}

pub fn send(address: &str, request: impl AsRef<[u8]>) -> Answer {
    let mut stream = connect(address);
    // The server may refuse, and hang up, before all is sent.
    let _ = stream.write_all(request.as_ref());
    read_answer(&mut stream)
}

/// Reads until the server hangs up. The status is 0 if it said nothing.
pub fn read_answer(stream: &mut TcpStream) -> Answer {
    let mut bytes = Vec::new();
    if let Err(error) = stream.read_to_end(&mut bytes) {
        assert_eq!(
            error.kind(),
            std::io::ErrorKind::ConnectionReset,
            "the server did not hang up"
        );
    }
    let text = String::from_utf8_lossy(&bytes);
    Answer {
        status: text
            .split(' ')
            .nth(1)
            .and_then(|code| code.parse().ok())
            .unwrap_or(0),
        body: text.split_once("\r\n\r\n").unwrap_or_default().1.to_owned(),
    }
}
