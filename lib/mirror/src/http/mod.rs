//! The HTTP API that servers and pullers share: status, metrics and probes.

mod extension;
mod handler;
mod metrics;
mod options;
mod server;

pub use extension::{ApiExtension, ApiRequest};
#[cfg(any(test, fuzzing))]
pub(crate) use handler::Client;
pub(crate) use handler::{Handler, StatusSource};
pub use metrics::{Labelled, MetricsPage};
pub use options::ApiOptions;
pub(crate) use server::HttpServer;
#[cfg(any(test, fuzzing))]
pub(crate) use server::serve;
