//! Links on real libfabric providers.

mod faults;
mod following;
mod lossless;
mod rig;
mod setup;
mod suite;
mod transfer;
