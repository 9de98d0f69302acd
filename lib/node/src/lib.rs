//! One daemon a host: it finds the network's flows, fetches them on demand, and routes them.
//!
//! A [`Node`] is a `grainline_mirror` server, with a puller for each host that it fetches from. It
//! watches every other node, and so holds the whole [`Network`]. A [`Client`] asks it questions and
//! changes its routes, from the same process, through its domain, or from another host.
//!
//! ```
//! use grainline::{Definition, Domain, Rate, WriterOptions};
//! use grainline_mirror::ApiOptions;
//! use grainline_node::{Client, Node, Take};
//!
//! # let (directory, state) = (tempfile::tempdir()?, tempfile::tempdir()?);
//! # let routes = state.path().join("routes.json");
//! let domain = Domain::open(&directory)?;
//! let camera = Definition::video(96, 8, Rate::hz(50)).label("Camera 1").build()?;
//! let _writer = domain.writer(&camera, &WriterOptions::new())?;
//! let api = ApiOptions::new("127.0.0.1:0");
//! let _node = Node::builder(domain.clone()).api(api).routes_file(routes).start()?;
//!
//! // Usually in another process.
//! let client = Client::local(&domain);
//! let routes = client.take(Take::new("Monitor", "Camera 1"))?;
//! let _monitor = domain.grain_reader(routes[0].destination)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod builder;
mod client;
mod client_sessions;
mod context;
mod domain_sockets;
mod error;
mod events;
mod fetch;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod host_table;
mod http;
mod messages;
pub mod names;
mod node;
mod peers;
mod requests;
mod route;
mod state;
mod status;

pub use builder::NodeBuilder;
pub use client::Client;
pub use context::ReplicaOptions;
pub use error::{Error, Result};
pub use grainline_mirror::SourceState as State;
pub use messages::Take;
pub use node::Node;
pub use route::default_routes_file;
pub use status::{
    Feed, FlowCounters, Host, HostEvent, HostReport, ListedFlow, Network, OnAir, Route,
    RouteSource, RouteStatus, Scheduled,
};
