//! `grainline serve`, `pull` and `doctor` as real processes, on real sockets and libfabric.

mod adapters;
mod api;
mod doctor;
mod edits;
mod guards;
mod isolation;
mod lifetime;
mod local;
mod losses;
mod needs_guest;
mod needs_root;
mod networks;
mod recovery;
mod scale;
mod support;
mod transfer;
