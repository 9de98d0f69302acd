//! The HTTP control API that servers and pullers share.

mod admission;
mod api;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod listener;
mod metrics;

use tokio::io::{AsyncRead, AsyncWrite};

pub(crate) use api::{Ends, Request, Response, Service, json_text, refusal};
pub use listener::ApiOptions;
pub(crate) use listener::Listener;

/// A connection, with or without TLS.
pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}
