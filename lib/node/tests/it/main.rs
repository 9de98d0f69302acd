//! Nodes as real processes, with real writers and readers.

mod api;
mod demand;
mod failover;
mod needs_root;
mod network;
mod readers;
mod routes;
mod saved;
#[path = "../../../../tests/support/site.rs"]
mod site;
mod support;
mod systemd;
