//! The API without a socket, for property tests and fuzzers.

use std::convert::Infallible;
use std::io::Cursor;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;

use super::admission::Admission;
use super::api::{Api, Ends, Service};
use crate::Token;
use crate::rate::Log;

/// All that a client gets back for `input`. An upgrade is answered but never made, since a session
/// would connect to whatever address the input names.
pub(crate) fn converse(service: Arc<dyn Service>, token: Token, input: &[u8]) -> Vec<u8> {
    let api = Api {
        service,
        token: Some(token),
        log: Log::with_burst(1),
    };
    let local = SocketAddr::from(([127, 0, 0, 1], 1));
    let ends = Ends {
        local,
        remote: local,
    };
    let pass = Admission::default()
        .connect(local.ip(), Instant::now())
        .unwrap();
    let answer = service_fn(|request| {
        std::future::ready(Ok::<_, Infallible>(api.answer(request, ends, &pass)))
    });
    let mut output = Vec::new();
    let stream = TokioIo::new(tokio::io::join(Cursor::new(input), &mut output));
    let serving = http1::Builder::new()
        .half_close(true)
        .serve_connection(stream, answer);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build();
    drop(runtime.unwrap().block_on(serving));
    output
}
