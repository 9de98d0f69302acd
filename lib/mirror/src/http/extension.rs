//! What a program adds to its server's API.

use std::fmt;

use crate::{LinkStatus, MetricsPage};

/// Further paths, links and metrics. Only clients that the API admits reach it, and it may block.
pub trait ApiExtension: Send + Sync + fmt::Debug {
    /// The paths that it answers, each with all below it.
    fn paths(&self) -> &'static [&'static str];

    /// The JSON that answers a request, or a status and the reason for it.
    fn answer(&self, request: &ApiRequest) -> Result<serde_json::Value, (u16, String)>;

    /// Links to list beside the server's own.
    fn links(&self) -> Vec<LinkStatus>;

    /// Adds its metrics.
    fn add_metrics(&self, page: &mut MetricsPage) -> fmt::Result;
}

/// A request for one of an [`ApiExtension`]'s paths.
#[derive(Debug)]
#[non_exhaustive]
pub struct ApiRequest {
    /// Such as `GET`, which stands for `HEAD` too.
    pub method: String,
    /// As it was sent, without the query.
    pub path: String,
    /// At most 1 MiB.
    pub body: Vec<u8>,
    /// Whether it has the main token, or the server takes anyone and no web page has sent it.
    pub may_change: bool,
}
