//! Who may use the console: the browsers that were given one of its keys.
//!
//! Every user of the host can connect to a loopback port, and every site can make a browser do so.
//! A key is in a URL, where histories and process lists keep it, so it works once. The credential
//! that it buys is no cookie, which a browser would also send to other users' ports: the page keeps
//! it in its own origin's storage, and puts it in a header.

use grainline_http::Authority;
use grainline_http::header::{self, HeaderMap, HeaderName};
use grainline_session::Token;
use parking_lot::Mutex;

pub(crate) struct Access {
    key: Mutex<Token>,
    credential: Token,
    announce: Box<dyn Fn(&str) + Send + Sync>,
}

impl Access {
    /// `announce` gets the first key, and another whenever one has been used.
    pub fn new(announce: impl Fn(&str) + Send + Sync + 'static) -> Self {
        let key = Token::generate();
        announce(key.expose());
        Self {
            key: Mutex::new(key),
            credential: Token::generate(),
            announce: Box::new(announce),
        }
    }

    /// The credential, if the request bears the key.
    pub fn exchange(&self, headers: &HeaderMap) -> Option<&str> {
        let mut key = self.key.lock();
        key.matches(bearer(headers)).then(|| {
            *key = Token::generate();
            (self.announce)(key.expose());
            self.credential.expose()
        })
    }

    pub fn admits(&self, headers: &HeaderMap) -> bool {
        self.credential.matches(bearer(headers))
    }
}

/// Refuses a request that another site's page has made.
pub(crate) fn check_site(headers: &HeaderMap) -> Result<(), &'static str> {
    let host = text(headers, header::HOST).unwrap_or_default();
    // A site can point its own name at this host. The port is free, for the sake of tunnels.
    let is_loopback = |host: Authority| matches!(host.host(), "127.0.0.1" | "localhost" | "[::1]");
    if !host.parse().is_ok_and(is_loopback) {
        return Err("the console answers only to 127.0.0.1 and localhost");
    }
    match text(headers, header::ORIGIN) {
        Some(origin) if origin.strip_prefix("http://") != Some(host) => {
            Err("the console answers only its own page")
        }
        _ => Ok(()),
    }
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    Some(headers.get(name)?.to_str().unwrap_or_default())
}

fn bearer(headers: &HeaderMap) -> &[u8] {
    let secret = text(headers, header::AUTHORIZATION).and_then(|it| it.strip_prefix("Bearer "));
    secret.unwrap_or_default().as_bytes()
}
