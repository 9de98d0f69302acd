//! Lets a broadcast controller find a node's flows and switch its routes.
//!
//! [`Nmos`] is an IS-04 v1.3 Node with an IS-05 v1.2 Connection API, as BCP-007-03 defines them for
//! MXL. The domain's own flows are its Senders, and the node's route destinations its Receivers. It
//! decides nothing about routes: it hands each activation to the node, and shows what the node has.
//!
//! ```
//! use grainline_nmos::{Nmos, NmosOptions};
//!
//! # let (directory, state) = (tempfile::tempdir()?, tempfile::tempdir()?);
//! # let node = grainline_node::Node::builder(grainline::Domain::open(&directory)?)
//! #     .api(grainline_mirror::ApiOptions::new("127.0.0.1:0"))
//! #     .routes_file(state.path().join("routes.json"))
//! #     .start()?;
//! let nmos = Nmos::start(&node, state.path().join("nmos.json"), NmosOptions::new("127.0.0.1:0"))?;
//! println!("http://{}/x-nmos/node/v1.3/senders", nmos.address());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod api;
mod connection;
mod discovery;
mod error;
mod http_server;
mod node_model;
mod options;
mod own_flows;
mod registration;
mod resources;
mod saved_ids;
mod threads;
mod time;

pub use error::Error;
pub use options::{NmosOptions, Origin, Registry, Subnet};
pub use threads::Nmos;
