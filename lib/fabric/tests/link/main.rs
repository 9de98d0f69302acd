//! Links on real libfabric providers.

mod devices;
mod faults;
mod following;
mod lossless;
mod peer;
mod rig;
mod setup;
mod suite;
mod transfer;
