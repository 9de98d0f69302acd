//! `grainline serve`, `pull` and `doctor` as real processes, on real libfabric.

mod api;
mod doctor;
mod guards;
mod lifetime;
mod local;
mod losses;
mod needs_guest;
mod needs_root;
mod recovery;
mod scale;
mod support;
mod transfer;
