//! `fabrics.h` and `grainline-fabrics.h`.

mod config;
mod failure;
mod handles;
mod initiator;
mod interfaces;
mod target;
mod text;
