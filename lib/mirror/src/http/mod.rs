//! The HTTP API that servers and pullers share: status, metrics and probes.

mod extension;
mod metrics;
mod options;
mod routes;
mod server;

pub use extension::{ApiExtension, ApiRequest};
pub use metrics::metric_label;
pub use options::ApiOptions;
#[cfg(any(test, fuzzing))]
pub(crate) use routes::Client;
pub(crate) use routes::{Daemon, Routes};
pub(crate) use server::HttpServer;
#[cfg(any(test, fuzzing))]
pub(crate) use server::serve;
