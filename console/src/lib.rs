//! One web page for a facility, and the small server that an operator runs for it. This crate's
//! Rust API is internal.
//!
//! [`serve`] is `grainline console`. It asks a node about the network, as any command does, and
//! each flow's own node for pictures and levels, which that makes with [`preview::service`].
//! The page is in `page/`, and is embedded as it is.

#![forbid(unsafe_code)]

mod access;
mod api;
mod assets;
mod facility;
mod history;
mod polling;
pub mod preview;
mod routing;
mod server;

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use anyhow::{Context, Result};
use grainline::os::spawn_without_signals;
use grainline::{Domain, Interrupt};
use grainline_node::Client;

/// What a console shows, and where.
#[derive(Debug)]
pub struct ConsoleOptions {
    /// The node that it asks.
    pub client: Client,
    /// What it shows until that node has answered. It is given if the client came through it, and
    /// so may change only that node's routes.
    pub domain: Option<Domain>,
    /// Its port on 127.0.0.1, or 0 for any.
    pub port: u16,
}

/// Serves the page until `interrupt` is raised. Each URL that `announce` gets lets one browser in,
/// and it gets the next when that has happened.
pub fn serve(
    options: ConsoleOptions,
    interrupt: &Interrupt,
    announce: impl Fn(&str) + Send + Sync + 'static,
) -> Result<()> {
    let port = options.port;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .with_context(|| format!("cannot listen on 127.0.0.1:{port}; choose another --port"))?;
    let api = Arc::new(api::Api::new(options.client, options.domain));
    let polled = Arc::downgrade(&api);
    // Never joined, since it may be waiting for a node.
    spawn_without_signals("console-polling", move || polling::run(&polled))?;
    let address = listener.local_addr()?;
    let access = access::Access::new(move |key| announce(&format!("http://{address}/#key={key}")));
    Ok(server::run(listener, access, api, interrupt)?)
}
