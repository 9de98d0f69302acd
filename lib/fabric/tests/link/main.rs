//! Links on real libfabric providers.

mod lossless;
mod rig;
mod suite;
mod transfer;
