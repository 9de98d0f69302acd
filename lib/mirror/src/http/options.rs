//! Where to listen, and whom to admit.

use std::sync::Arc;

use crate::{ApiExtension, TlsIdentity, Token};

/// The settings of a server's one port, or of a puller's status API.
#[derive(Debug, Clone)]
#[must_use]
pub struct ApiOptions {
    pub(super) address: String,
    pub(crate) token: Option<Token>,
    pub(crate) monitor_token: Option<Token>,
    pub(crate) no_auth: bool,
    pub(super) tls: Option<TlsIdentity>,
    pub(super) dropped_log_lines: fn() -> u64,
    pub(super) extension: Option<Arc<dyn ApiExtension>>,
}

impl ApiOptions {
    /// Listens on `HOST:PORT`. Port 0 takes any free port. An address other than loopback needs
    /// [`token`](Self::token) or [`no_auth`](Self::no_auth).
    pub fn new(address: impl Into<String>) -> Self {
        Self {
            address: address.into(),
            token: None,
            monitor_token: None,
            no_auth: false,
            tls: None,
            dropped_log_lines: || 0,
            extension: None,
        }
    }

    /// The key to the media. It also opens the status, but beyond loopback only over HTTPS.
    pub fn token(mut self, token: Token) -> Self {
        self.token = Some(token);
        self
    }

    /// A token that opens the status and the metrics, and nothing else.
    pub fn monitor_token(mut self, token: Token) -> Self {
        self.monitor_token = Some(token);
        self
    }

    /// Allows listening beyond loopback without a token. Media is still encrypted.
    pub fn no_auth(mut self) -> Self {
        self.no_auth = true;
        self
    }

    /// Presents this certificate in place of a self-signed one, and refuses plain HTTP.
    pub fn tls(mut self, identity: TlsIdentity) -> Self {
        self.tls = Some(identity);
        self
    }

    /// Adds paths, links and metrics.
    pub fn extension(mut self, extension: Arc<dyn ApiExtension>) -> Self {
        self.extension = Some(extension);
        self
    }

    /// What [`token`](Self::token) was given.
    pub fn main_token(&self) -> Option<&Token> {
        self.token.as_ref()
    }

    /// Whether a token, or leave to do without, was given. Otherwise any user of the host connects.
    pub fn trusts_sessions(&self) -> bool {
        self.token.is_some() || self.no_auth
    }

    /// Tells the metrics how many log lines the program has dropped.
    pub fn dropped_log_lines(mut self, count: fn() -> u64) -> Self {
        self.dropped_log_lines = count;
        self
    }
}
