//! Links on each real carrier.

mod adapters;
mod devices;
mod faults;
mod following;
mod idle;
mod lossless;
mod mxl;
mod networks;
mod peer;
mod rig;
mod setup;
mod suite;
mod transfer;
